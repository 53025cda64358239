# An Elastic IP for one node.
apiVersion: kubestatic.quortex.io/v1alpha1
kind: ExternalIP
metadata:
  name: gateway
spec:
  nodeName: ip-10-0-0-17.eu-west-1.compute.internal
