# For someone who only looks, such as a pull request's job:   kubectl apply -f rbac-plan.yaml
#
# The group `noderoll-plan` can run init, plan, rehearse and snapshot, and can change nothing.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: noderoll-plan
rules:
  - apiGroups: [""]
    resources: [namespaces, nodes, persistentvolumeclaims, persistentvolumes, pods, services]
    verbs: [list]
  - apiGroups: [apps]
    resources: [daemonsets, deployments, replicasets, statefulsets]
    verbs: [list]
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [list]
  - apiGroups: [autoscaling]
    resources: [horizontalpodautoscalers]
    verbs: [list]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [list]
  - apiGroups: [storage.k8s.io]
    resources: [volumeattachments]
    verbs: [list]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingwebhookconfigurations, mutatingwebhookconfigurations]
    verbs: [list]
  - nonResourceURLs: [/version]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: noderoll-plan
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: noderoll-plan}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: noderoll-plan}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: noderoll-plan
  namespace: kube-system
rules:
  # To see that another rollout has a group.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [aws-auth]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: noderoll-plan
  namespace: kube-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: noderoll-plan}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: noderoll-plan}
