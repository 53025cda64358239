# Replace these with an IAM user's keys, and the ID of the project in the cluster's region.
apiVersion: v1
kind: Secret
metadata:
  name: huawei
  namespace: default
stringData:
  huaweicredentialConfig-accessKey: dummy-ak
  huaweicredentialConfig-secretKey: dummy-sk
  huaweicredentialConfig-projectID: dummy-project
