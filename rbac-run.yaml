# What `noderoll run` needs beside rbac.yaml:   kubectl apply -f rbac.yaml -f rbac-run.yaml
#
# Put the caller in both groups, `noderoll` and `noderoll-run`. A cluster admin needs neither file.
apiVersion: v1
kind: Namespace
metadata:
  name: noderoll
---
# The records of rollouts. Deleting the namespace deletes them, open ones included.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: noderoll-run
  namespace: noderoll
rules:
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get, list, create, update, delete, deletecollection]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: noderoll-run
  namespace: noderoll
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: noderoll-run}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: noderoll-run}
