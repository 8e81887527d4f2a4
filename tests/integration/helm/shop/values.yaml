kind: Deployment
spec: {}
