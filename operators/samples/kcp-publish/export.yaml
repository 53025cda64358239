# For the kcp workspace.
apiVersion: apis.kcp.io/v1alpha1
kind: APIExport
metadata:
  name: databases.example.com
