# Opens one port of that node to one network.
apiVersion: kubestatic.quortex.io/v1alpha1
kind: FirewallRule
metadata:
  name: ingest
spec:
  nodeName: ip-10-0-0-17.eu-west-1.compute.internal
  description: Lets the studio send video
  direction: Ingress
  protocol: tcp
  fromPort: 1935
  ipRanges:
    - cidr: 198.51.100.0/24
      description: The studio
