# The least that noderoll needs in a cluster:   kubectl apply -f rbac.yaml
#
# Group `noderoll` checks, drains and rolls nodes. Group `noderoll-authmap` edits aws-auth, and so
# can make anyone a cluster admin. See docs/access.md.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: noderoll
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, watch, patch]
  # patch: the single-replica move. delete: Force, and the end of a Spot warning.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch, patch, delete]
  - apiGroups: [""]
    resources: [pods/eviction]
    verbs: [create]
  - apiGroups: [""]
    resources: [namespaces, persistentvolumeclaims, persistentvolumes, services]
    verbs: [list]
  # patch: the single-replica move.
  - apiGroups: [apps]
    resources: [deployments]
    verbs: [list, watch, patch]
  - apiGroups: [apps]
    resources: [daemonsets]
    verbs: [list, watch]
  - apiGroups: [apps]
    resources: [replicasets, statefulsets]
    verbs: [list]
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [list]
  - apiGroups: [autoscaling]
    resources: [horizontalpodautoscalers]
    verbs: [list]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [list, watch]
  - apiGroups: [storage.k8s.io]
    resources: [volumeattachments]
    verbs: [list, watch]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingwebhookconfigurations, mutatingwebhookconfigurations]
    verbs: [list]
  - nonResourceURLs: [/readyz, /version]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: noderoll
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: noderoll}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: noderoll}
---
# Events on nodes live in the default namespace.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: noderoll
  namespace: default
rules:
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  # To learn the port of each API server.
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    resourceNames: [kubernetes]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: noderoll
  namespace: default
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: noderoll}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: noderoll}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: noderoll
  namespace: kube-system
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, create, update]
  # To check the role mapping of Windows nodes.
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [aws-auth]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: noderoll
  namespace: kube-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: noderoll}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: noderoll}
---
# To learn which roles running nodes use, and which groups are admins.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: noderoll-authmap
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list]
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [clusterrolebindings]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: noderoll-authmap
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: noderoll-authmap}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: noderoll-authmap}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: noderoll-authmap
  namespace: kube-system
rules:
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [aws-auth, noderoll-aws-auth-previous]
    verbs: [get, update]
  # RBAC cannot limit `create` to a name.
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: noderoll-authmap
  namespace: kube-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: noderoll-authmap}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: noderoll-authmap}
