# What an upgrade of the whole cluster needs beside rbac.yaml:   kubectl apply -f rbac-upgrade.yaml
#
# It does not let noderoll read Secrets, so Helm releases are not checked. See docs/upgrade.md.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: noderoll-upgrade-checks
rules:
  - apiGroups: [karpenter.sh]
    resources: [nodepools]
    verbs: [list]
  - apiGroups: [karpenter.k8s.aws]
    resources: [ec2nodeclasses]
    verbs: [list]
  # To find the uses of APIs that are about to be removed.
  - apiGroups: [flowcontrol.apiserver.k8s.io]
    resources: [flowschemas, prioritylevelconfigurations]
    verbs: [list]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingadmissionpolicies, validatingadmissionpolicybindings]
    verbs: [list]
  - apiGroups: [networking.k8s.io]
    resources: [ipaddresses, servicecidrs]
    verbs: [list]
  - apiGroups: [storage.k8s.io]
    resources: [volumeattributesclasses]
    verbs: [list]
  - apiGroups: [resource.k8s.io]
    resources: [deviceclasses, resourceclaims, resourceclaimtemplates, resourceslices]
    verbs: [list]
  - nonResourceURLs: [/metrics]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: noderoll-upgrade-checks
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: noderoll-upgrade-checks}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: noderoll}
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: noderoll-plan}
---
# To hold and release drift.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: noderoll-upgrade
rules:
  - apiGroups: [karpenter.sh]
    resources: [nodepools]
    verbs: [patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: noderoll-upgrade
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: noderoll-upgrade}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: noderoll}
