# Subnets count only in this namespace.
apiVersion: v1
kind: Namespace
metadata:
  name: cattle-flat-network
---
apiVersion: flatnetwork.pandaria.io/v1
kind: FlatNetworkSubnet
metadata:
  name: office
  namespace: cattle-flat-network
spec:
  flatMode: macvlan
  master: eth1
  vlan: 10
  cidr: 192.0.2.0/24
  gateway: 192.0.2.1
  mode: bridge
  ranges:
  - from: 192.0.2.32
    to: 192.0.2.127
  routeSettings:
    addServiceCIDR: true
---
apiVersion: flatnetwork.pandaria.io/v1
kind: FlatNetworkSubnet
metadata:
  name: lab
  namespace: cattle-flat-network
spec:
  flatMode: ipvlan
  master: eth1
  vlan: 20
  cidr: 2001:db8:20::/64
  gateway: 2001:db8:20::1
  mode: l2
  ranges:
  - from: 2001:db8:20::100
    to: 2001:db8:20::ffff:ffff
  routes:
  - dev: eth1
    dst: 2001:db8:30::/48
    via: 2001:db8:20::2
    priority: 50
