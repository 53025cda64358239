# A public cluster in a network of its own, whose nodes reach the internet through a NAT gateway.
apiVersion: cce.pandaria.io/v1
kind: CCEClusterConfig
metadata:
  name: shop
  namespace: default
spec:
  huaweiCredentialSecret: default:huawei
  regionID: ap-southeast-1
  name: shop
  type: VirtualMachine
  flavor: cce.s1.small
  version: v1.28
  containerNetwork:
    cidr: 172.20.0.0/16
  kubernetesSvcIPRange: 10.247.0.0/16
  tags:
    team: shop
  publicAccess: true
  publicIP:
    createEIP: true
    eip:
      ipType: 5_bgp
      bandwidth: {chargeMode: traffic, size: 2, shareType: PER}
  natGateway:
    enabled: true
    snatRuleEIP:
      ipType: 5_bgp
      bandwidth: {chargeMode: traffic, size: 20, shareType: PER}
  nodePools:
    - name: web
      initialNodeCount: 2
      nodeTemplate:
        flavor: c7.large.2
        availableZone: ap-southeast-1a
        operatingSystem: Huawei Cloud EulerOS 2.0
        sshKey: shop-nodes
        runtime: containerd
        rootVolume: {size: 50, type: SSD}
        dataVolumes:
          - {size: 100, type: SSD}
