# Two accounts in the namespace `shop`: one patches Deployments, the other reads them.
apiVersion: v1
kind: ServiceAccount
metadata: {name: effectgate-writer, namespace: shop}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: effectgate-writer, namespace: shop}
rules: [{apiGroups: [apps], resources: [deployments], verbs: [patch]}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: effectgate-writer, namespace: shop}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: effectgate-writer}
subjects: [{kind: ServiceAccount, name: effectgate-writer, namespace: shop}]
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: effectgate-reader, namespace: shop}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: effectgate-reader, namespace: shop}
rules: [{apiGroups: [apps], resources: [deployments], verbs: [get]}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: effectgate-reader, namespace: shop}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: effectgate-reader}
subjects: [{kind: ServiceAccount, name: effectgate-reader, namespace: shop}]
