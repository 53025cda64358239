# Each Pod gets the lowest free address.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: intranet
spec:
  replicas: 2
  selector:
    matchLabels:
      app: intranet
  template:
    metadata:
      labels:
        app: intranet
      annotations:
        flatnetwork.pandaria.io/subnet: office
        flatnetwork.pandaria.io/ip: auto
        k8s.v1.cni.cncf.io/networks: rancher-flat-network@eth1
    spec:
      containers:
      - name: web
        image: nginx:1.29
---
# It gets a twin, intranet-flat-network, whose name resolves to the Pods' addresses in the subnet.
apiVersion: v1
kind: Service
metadata:
  name: intranet
spec:
  selector:
    app: intranet
  ports:
  - port: 80
---
# The dash joins a list. These two addresses are reserved for this workload.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: printers
spec:
  replicas: 2
  selector:
    matchLabels:
      app: printers
  template:
    metadata:
      labels:
        app: printers
      annotations:
        flatnetwork.pandaria.io/subnet: office
        flatnetwork.pandaria.io/ip: 192.0.2.100-192.0.2.110
        flatnetwork.pandaria.io/mac: 0a:00:00:00:01:00-0a:00:00:00:01:10
        k8s.v1.cni.cncf.io/networks: rancher-flat-network@eth1
    spec:
      containers:
      - name: web
        image: nginx:1.29
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: probes
spec:
  selector:
    matchLabels:
      app: probes
  template:
    metadata:
      labels:
        app: probes
      annotations:
        flatnetwork.pandaria.io/subnet: lab
        flatnetwork.pandaria.io/ip: auto
        k8s.v1.cni.cncf.io/networks: rancher-flat-network@eth1
    spec:
      containers:
      - name: web
        image: nginx:1.29
