AWSTemplateFormatVersion: "2010-09-09"
Transform: AWS::Serverless-2016-10-31
Description: noderoll replaces the nodes of Kubernetes node groups, and waits until they are done.

Metadata:
  AWS::CloudFormation::Interface:
    ParameterGroups:
      - Label: {default: "Cluster and groups (noderoll init prints these)"}
        Parameters: [EksClusterName, EksNodeGroup, AutoScalingGroups, EKSNodeGroupTemplateVersion, ClusterAccess]
      - Label: {default: "Upgrading the whole cluster"}
        Parameters: [ClusterVersion, Addons, DowngradeClusterTo]
      - Label: {default: "Other targets"}
        Parameters: [KubernetesVersion, ReleaseVersion, MoveTo, EKSNodeGroupTemplateName, GroupTag, AllowDowngrade]
      - Label: {default: "Pace and health"}
        Parameters: [MaxUnavailable, MaxSurge, BakeSeconds, Alarms, OnFailure, JoinTimeoutSeconds, PodReadyTimeoutSeconds, AllowControlPlaneDowntime, Wait, WaitSlot]
      - Label: {default: "Checks and draining"}
        Parameters: [Preflight, Waive, Force, MoveSingleReplicas, BarePods, EmptyDirPods, DrainTimeoutSeconds, VolumeWaitSeconds]
      - Label: {default: "Permissions"}
        Parameters: [AutoScalingGroupScope, NodeRoleScope, AuthMap, PermissionsBoundary, IAMStackName]
      - Label: {default: "Private endpoints, and clusters that are not EKS"}
        Parameters: [SubnetIds, SecurityGroupIds, HttpsProxy, NoProxy, KubeconfigSecret, KubernetesClusterName]
      - Label: {default: "Draining on lifecycle, Spot and health events"}
        Parameters: [NodeEvents, NodeEventsQueueArn, OnRebalance, OnScheduledChange, ManagedTag, RequireManagedTag, TaintNodes, ExcludeFromLoadBalancers, OutOfServiceTaint]
      - Label: {default: "Patching and notifications"}
        Parameters: [PatchSchedule, PatchTimeZone, PatchWindowMinutes, NotificationTopicArn]
      - Label: {default: "Images, logs and types"}
        Parameters: [ImageRepository, Version, LogRetentionDays, TypeRegistrar]
    ParameterLabels:
      EksClusterName: {default: EKS cluster}
      EksNodeGroup: {default: Managed node groups}
      AutoScalingGroups: {default: Self-managed groups}
      EKSNodeGroupTemplateVersion: {default: Launch template version}
      ClusterAccess: {default: Cluster access}
      KubernetesVersion: {default: Kubernetes version}
      ReleaseVersion: {default: AMI release}
      MoveTo: {default: Group to move to}
      ClusterVersion: {default: Cluster version}
      Addons: {default: Add-on versions}
      DowngradeClusterTo: {default: Version to go back to}
      EKSNodeGroupTemplateName: {default: Launch template}
      GroupTag: {default: Tag of more groups}
      AllowDowngrade: {default: Allow a lower version}
      MaxUnavailable: {default: Nodes out at once}
      MaxSurge: {default: Extra nodes at once}
      BakeSeconds: {default: Bake time}
      Alarms: {default: Alarms}
      OnFailure: {default: On failure}
      JoinTimeoutSeconds: {default: Time to join}
      PodReadyTimeoutSeconds: {default: Time for pods to be ready}
      AllowControlPlaneDowntime: {default: Allow control plane downtime}
      Wait: {default: Wait for the rollout}
      WaitSlot: {default: Retry switch}
      Preflight: {default: Blockers}
      Waive: {default: Waived findings}
      Force: {default: Override disruption budgets}
      MoveSingleReplicas: {default: Move single replicas first}
      BarePods: {default: Pods with no controller}
      EmptyDirPods: {default: Pods with emptyDir data}
      DrainTimeoutSeconds: {default: Time to drain}
      VolumeWaitSeconds: {default: Time for volumes to detach}
      AutoScalingGroupScope: {default: Groups that may be changed}
      NodeRoleScope: {default: Node roles that may be passed}
      AuthMap: {default: Manage cluster access}
      PermissionsBoundary: {default: Permissions boundary}
      IAMStackName: {default: Stack of an imported role}
      SubnetIds: {default: Subnets}
      SecurityGroupIds: {default: Security groups}
      HttpsProxy: {default: Proxy}
      NoProxy: {default: Hosts without the proxy}
      KubeconfigSecret: {default: Kubeconfig secret}
      KubernetesClusterName: {default: Cluster name in tags}
      NodeEvents: {default: Drain on events}
      NodeEventsQueueArn: {default: Existing queue}
      OnRebalance: {default: On a rebalance recommendation}
      OnScheduledChange: {default: On scheduled maintenance}
      ManagedTag: {default: Instance tag}
      RequireManagedTag: {default: Require that tag}
      TaintNodes: {default: Taint nodes}
      ExcludeFromLoadBalancers: {default: Exclude from load balancers}
      OutOfServiceTaint: {default: Taint stopped nodes}
      PatchSchedule: {default: Maintenance window}
      PatchTimeZone: {default: Its time zone}
      PatchWindowMinutes: {default: Its length}
      NotificationTopicArn: {default: SNS topic}
      ImageRepository: {default: Repository of your own images}
      Version: {default: Their tag}
      LogRetentionDays: {default: Days to keep logs}
      TypeRegistrar: {default: Register CloudFormation types}

Parameters:
  # What to roll
  EksClusterName:
    Type: String
    Default: ""
    AllowedPattern: '[0-9A-Za-z._-]*'
    ConstraintDescription: must be a cluster's name, not its ARN
    Description: The EKS cluster. Empty for another cluster, which needs KubeconfigSecret.
  EksNodeGroup:
    Type: String
    Default: ""
    Description: Managed node groups, as NAME or NAME:VERSION, separated by commas.
  AutoScalingGroups:
    Type: String
    Default: ""
    Description: Self-managed Auto Scaling groups, as NAME or NAME:VERSION, separated by commas.
  GroupTag:
    Type: String
    Default: ""
    Description: Also roll this cluster's Auto Scaling groups with this tag, as key or key=value.

  # What to roll it to. Empty keeps what the group has.
  EKSNodeGroupTemplateName:
    Type: String
    Default: ""
    Description: The name or id of the launch template that the groups use. Empty means each group's own.
  EKSNodeGroupTemplateVersion:
    Type: String
    Default: ""
    AllowedPattern: '([1-9][0-9]*|\$Latest|\$Default)?'
    ConstraintDescription: must be a version number, $Latest or $Default
    Description: A number, $Latest or $Default, for the groups with no version of their own. Changing it starts a rollout.
  KubernetesVersion:
    Type: String
    Default: ""
    AllowedPattern: '(v?1\.[1-9][0-9]*)?'
    ConstraintDescription: must be a minor version such as 1.34
    Description: A minor version such as 1.34, for managed groups on EKS's AMIs. Empty keeps each group's.
  ReleaseVersion:
    Type: String
    Default: ""
    Description: An EKS AMI release, or latest. Empty keeps each group's.
  MoveTo:
    Type: String
    Default: ""
    AllowedPattern: '[^:]*'
    ConstraintDescription: must be one group's name, with no version
    Description: A group of either kind that you have created. The groups' workloads move to it, and they go to zero.
  ClusterVersion:
    Type: String
    Default: ""
    AllowedPattern: '(v?1\.[1-9][0-9]*|current)?'
    ConstraintDescription: must be a minor version such as 1.34, or current
    Description: Takes the control plane, the add-ons and all nodes to this minor. With current, they catch up with the control plane. It needs rbac-upgrade.yaml.
  Addons:
    Type: String
    Default: ""
    AllowedPattern: '( *[^,= ]+=[^,=]+(, *[^,= ]+=[^,=]+)*)?'
    ConstraintDescription: must be NAME=VERSION or NAME=keep, separated by commas
    Description: Add-on versions in place of EKS's defaults, as NAME=VERSION or NAME=keep, separated by commas.
  DowngradeClusterTo:
    Type: String
    Default: ""
    AllowedPattern: '(v?1\.[1-9][0-9]*)?'
    ConstraintDescription: must be a minor version such as 1.33
    Description: Takes the cluster back one minor, with ClusterVersion set to the same. It counts only in the update that changes it.

  # How to wait
  Wait:
    Type: String
    Default: "true"
    AllowedValues: ["true", "false"]
    Description: With false the stack completes at once and does not follow the rollout.
  WaitSlot:
    Type: String
    Default: a
    AllowedValues: [a, b]
    Description: Flip it to retry a rollout, or to resolve $Latest, $Default and latest again.

  # How to roll
  MaxUnavailable:
    Type: String
    Default: ""
    AllowedPattern: '([0-9]{1,5}|([0-9]{1,2}|100)%)?'
    ConstraintDescription: must be a count such as 2, or a percentage up to 100%
    Description: Nodes that may be out at once, as a count or a percentage. Empty means a managed group's own setting, and for self-managed nodes 0, or 1 if there is no surge.
  MaxSurge:
    Type: String
    Default: ""
    AllowedPattern: '([0-9]{1,5}|([0-9]{1,2}|100)%)?'
    ConstraintDescription: must be a count such as 2, or a percentage up to 100%
    Description: Extra self-managed nodes at once, as a count or a percentage. Empty means 10%, and at least one for each zone.
  Force:
    Type: String
    Default: "false"
    AllowedValues: ["true", "false"]
    Description: Remove pods that their disruption budgets would keep.
  Preflight:
    Type: String
    Default: enforce
    AllowedValues: [enforce, warn, "off"]
    Description: What a blocker found before the start does.
  Waive:
    Type: String
    Default: ""
    Description: Findings to accept, as CODE:Kind/namespace/name or CODE, separated by commas.
  AllowDowngrade:
    Type: String
    Default: "false"
    AllowedValues: ["true", "false"]
    Description: Let one version number take some of several groups back to a lower version.
  MoveSingleReplicas:
    Type: String
    Default: "true"
    AllowedValues: ["true", "false"]
    Description: Start a single-replica Deployment's replacement before its pod goes.
  BarePods:
    Type: String
    Default: wait
    AllowedValues: [evict, wait]
    Description: What a drain does with pods that no controller would start again.
  EmptyDirPods:
    Type: String
    Default: evict
    AllowedValues: [evict, wait]
    Description: What a drain does with pods whose emptyDir data would be lost.
  DrainTimeoutSeconds:
    Type: String
    Default: ""
    AllowedPattern: '([1-9][0-9]{0,3}|[1-3][0-9]{4}|4[0-2][0-9]{3}|43[01][0-9]{2}|43200)?'
    ConstraintDescription: must be 1 to 43200 seconds
    Description: The limit on one node's drain. Empty means 900.
  VolumeWaitSeconds:
    Type: String
    Default: ""
    AllowedPattern: '([0-9]{1,4}|[1-3][0-9]{4}|4[0-2][0-9]{3}|43[01][0-9]{2}|43200)?'
    ConstraintDescription: must be 0 to 43200 seconds
    Description: The limit on waiting for a drained node's volumes to detach. Empty means 120.
  JoinTimeoutSeconds:
    Type: String
    Default: ""
    AllowedPattern: '([1-9][0-9]{0,3}|[1-3][0-9]{4}|4[0-2][0-9]{3}|43[01][0-9]{2}|43200)?'
    ConstraintDescription: must be 1 to 43200 seconds
    Description: The limit on a new self-managed node becoming ready. Empty means 900, or 1800 for Windows.
  PodReadyTimeoutSeconds:
    Type: String
    Default: ""
    AllowedPattern: '([1-9][0-9]{0,3}|[1-3][0-9]{4}|4[0-2][0-9]{3}|43[01][0-9]{2}|43200)?'
    ConstraintDescription: must be 1 to 43200 seconds
    Description: The limit on moved workloads becoming ready. Empty means 600.
  BakeSeconds:
    Type: String
    Default: ""
    AllowedPattern: '([0-9]{1,4}|[1-3][0-9]{4}|4[0-2][0-9]{3}|43[01][0-9]{2}|43200)?'
    ConstraintDescription: must be 0 to 43200 seconds
    Description: How long the canary, or an updated managed group, must stay healthy. Empty means 60.
  Alarms:
    Type: String
    Default: ""
    Description: CloudWatch alarms that fail the rollout, separated by commas.
  OnFailure:
    Type: String
    Default: rollback
    AllowedValues: [rollback, halt]
    Description: What to do when new self-managed nodes fail their gate.
  AllowControlPlaneDowntime:
    Type: String
    Default: "false"
    AllowedValues: ["true", "false"]
    Description: Roll a control plane of one or two nodes.

  # Reaching the cluster
  ClusterAccess:
    Type: String
    Default: rbac
    AllowedValues: [rbac, admin, manual, none]
    Description: >-
      rbac makes access entries, and needs rbac.yaml applied first. admin makes them cluster admins.
      With manual you map the roles yourself. none also rolls managed groups that it cannot check.
  KubeconfigSecret:
    Type: String
    Default: ""
    AllowedPattern: '(arn:.+)?'
    ConstraintDescription: must be the secret's full ARN
    Description: The ARN of a Secrets Manager secret with the kubeconfig of a cluster that is not EKS.
  SubnetIds:
    Type: CommaDelimitedList
    Default: ""
    Description: Subnets for the functions, to reach a private endpoint. They need a route to S3 and the AWS APIs.
  SecurityGroupIds:
    Type: CommaDelimitedList
    Default: ""
    Description: Security groups for the functions, with SubnetIds.
  HttpsProxy:
    Type: String
    NoEcho: true
    Default: ""
    Description: The functions' HTTPS_PROXY.
  NoProxy:
    Type: String
    Default: ""
    Description: The functions' NO_PROXY.

  # Permissions
  IAMStackName:
    Type: String
    Default: ""
    Description: Run every function as the role in this stack's export, which needs imported-role-policy.json.
  PermissionsBoundary:
    Type: String
    Default: ""
    Description: The ARN of a boundary for the roles that this stack makes.
  AutoScalingGroupScope:
    Type: String
    Default: ""
    AllowedPattern: '([^,:]+(,[^,:]+)*)?'
    ConstraintDescription: must be group names or patterns such as shop-*, separated by commas
    Description: Names or patterns of the Auto Scaling groups that noderoll may change, separated by commas. Empty means those with this cluster's tag, and only if this stack names self-managed groups or MoveTo.
  NodeRoleScope:
    Type: String
    Default: ""
    AllowedPattern: '\*?|[^,\s]*\w[^,\s]*(,[^,\s]*\w[^,\s]*)*'
    ConstraintDescription: must be role names or patterns such as shop-nodes-*, separated by commas
    Description: The node roles in self-managed launch templates, with their paths, separated by commas. A lone * names none.
  AuthMap:
    Type: String
    Default: "false"
    AllowedValues: ["true", "false"]
    Description: Give the function behind Custom::EKSAuthMap its rights, with which it can make anyone a cluster admin.

  # Draining on lifecycle, Spot and health events. See docs/node-events.md.
  NodeEvents:
    Type: String
    Default: "false"
    AllowedValues: ["true", "false"]
    Description: Deploy the nodeevents function.
  NodeEventsQueueArn:
    Type: String
    Default: ""
    Description: A queue that already gets the events. Empty makes the queue and its rules.
  KubernetesClusterName:
    Type: String
    Default: ""
    AllowedPattern: '[0-9A-Za-z._-]*'
    ConstraintDescription: must be a cluster's name, not its ARN
    Description: The name in the groups' kubernetes.io/cluster tag, for a cluster that is not EKS.
  OnRebalance:
    Type: String
    Default: drain
    AllowedValues: [drain, cordon, ignore]
    Description: What a Spot rebalance recommendation does.
  OnScheduledChange:
    Type: String
    Default: drain
    AllowedValues: [drain, cordon, ignore]
    Description: What scheduled EC2 maintenance does.
  ManagedTag:
    Type: String
    Default: aws-node-termination-handler/managed
    Description: The tag that marks the instances to act on.
  RequireManagedTag:
    Type: String
    Default: "true"
    AllowedValues: ["true", "false"]
    Description: Leave instances without ManagedTag alone.
  TaintNodes:
    Type: String
    Default: "false"
    AllowedValues: ["true", "false"]
    Description: Taint a node with the event's kind.
  ExcludeFromLoadBalancers:
    Type: String
    Default: "false"
    AllowedValues: ["true", "false"]
    Description: Label a node out of Service load balancers.
  OutOfServiceTaint:
    Type: String
    Default: "false"
    AllowedValues: ["true", "false"]
    Description: Taint a stopped node out of service, which frees its volumes.

  # Other optional parts
  PatchSchedule:
    Type: String
    Default: ""
    AllowedPattern: '(cron\(.+\))?'
    ConstraintDescription: must be a cron expression such as cron(0 2 ? * SAT *)
    Description: When the maintenance window opens, such as cron(0 2 ? * SAT *). The groups then go to their newest AMI.
  PatchTimeZone:
    Type: String
    Default: UTC
    Description: The IANA time zone of PatchSchedule, such as Europe/Berlin.
  PatchWindowMinutes:
    Type: Number
    Default: 240
    MinValue: 15
    MaxValue: 10080
    Description: How long the maintenance window stays open.
  TypeRegistrar:
    Type: String
    Default: "false"
    AllowedValues: ["true", "false"]
    Description: Deploy the function behind Custom::RegisterType.
  NotificationTopicArn:
    Type: String
    Default: ""
    Description: An SNS topic for rollout events and alarms. Its policy must let events.amazonaws.com and cloudwatch.amazonaws.com publish.

  # Images and logs
  ImageRepository:
    Type: String
    Default: ""
    Description: The ECR prefix of images that you pushed, such as ACCOUNT.dkr.ecr.REGION.amazonaws.com/dataplane. Empty uses the images from sam build.
  Version:
    Type: String
    Default: 2.0.0
    Description: The tag of the images under ImageRepository.
  LogRetentionDays:
    Type: Number
    Default: 90
    AllowedValues: [1, 3, 5, 7, 14, 30, 60, 90, 120, 150, 180, 365, 400, 545, 731, 1096, 1827, 3653]
    Description: How long logs are kept.

Rules:
  PatchingMovesTheRelease:
    RuleCondition: !Not [!Equals [!Ref PatchSchedule, ""]]
    Assertions:
      - Assert: !Contains [["", latest], !Ref ReleaseVersion]
        AssertDescription: With PatchSchedule, ReleaseVersion must be empty or latest.
      - Assert: !Not [!And [!Equals [!Ref EksNodeGroup, ""], !Equals [!Ref AutoScalingGroups, ""], !Equals [!Ref GroupTag, ""]]]
        AssertDescription: PatchSchedule has no groups to patch. Set EksNodeGroup, AutoScalingGroups or GroupTag, or leave it empty.
  MovesHaveSources:
    RuleCondition: !Not [!Equals [!Ref MoveTo, ""]]
    Assertions:
      - Assert: !Not [!And [!Equals [!Ref EksNodeGroup, ""], !Equals [!Ref AutoScalingGroups, ""], !Equals [!Ref GroupTag, ""]]]
        AssertDescription: MoveTo has no groups to empty. Name them in EksNodeGroup, AutoScalingGroups or GroupTag.
      - Assert: !Equals [!Ref PatchSchedule, ""]
        AssertDescription: PatchSchedule would patch the groups that MoveTo empties. Leave it empty until the stack names the new group.
  UpgradesHaveAVersion:
    RuleCondition: !Equals [!Ref ClusterVersion, ""]
    Assertions:
      - Assert: !And [!Equals [!Ref Addons, ""], !Equals [!Ref DowngradeClusterTo, ""]]
        AssertDescription: Addons and DowngradeClusterTo need ClusterVersion. Set it, or leave them empty.
  UpgradesAreOfEks:
    RuleCondition: !Not [!Equals [!Ref ClusterVersion, ""]]
    Assertions:
      - Assert: !Not [!Equals [!Ref EksClusterName, ""]]
        AssertDescription: ClusterVersion upgrades an EKS cluster. Set EksClusterName.
  NodeRolesAreNamed:
    RuleCondition: !And [!Equals [!Ref NodeRoleScope, "*"], !Equals [!Ref IAMStackName, ""]]
    Assertions:
      - Assert: !And [!Equals [!Ref AutoScalingGroups, ""], !Equals [!Ref GroupTag, ""], !Equals [!Ref AutoScalingGroupScope, ""]]
        AssertDescription: NodeRoleScope=* would let noderoll pass any role to EC2. Name the node roles, or leave it empty to be told which they are.
  GroupsHaveAScope:
    RuleCondition: !And
      - !Equals [!Ref IAMStackName, ""]
      - !Equals [!Ref AutoScalingGroupScope, ""]
      - !Equals [!Ref EksClusterName, ""]
      - !Equals [!Ref KubernetesClusterName, ""]
    Assertions:
      - Assert: !And [!Equals [!Ref AutoScalingGroups, ""], !Equals [!Ref GroupTag, ""]]
        AssertDescription: Nothing limits which groups noderoll may change. Set KubernetesClusterName to the name in their kubernetes.io/cluster tag, or set AutoScalingGroupScope.

Conditions:
  OwnRoles: !Equals [!Ref IAMStackName, ""]
  HasBoundary: !Not [!Equals [!Ref PermissionsBoundary, ""]]
  PushedImages: !Not [!Equals [!Ref ImageRepository, ""]]
  OnEks: !Not [!Equals [!Ref EksClusterName, ""]]
  HasKubeconfig: !Not [!Equals [!Ref KubeconfigSecret, ""]]
  HasProxy: !Not [!Equals [!Ref HttpsProxy, ""]]
  HasTopic: !Not [!Equals [!Ref NotificationTopicArn, ""]]
  HasScope: !Not [!Equals [!Ref AutoScalingGroupScope, ""]]
  InVpc: !Not [!Equals [!Join ["", !Ref SubnetIds], ""]]
  # A move drains, protects and terminates the instances of managed groups too.
  NamesScalingGroups: !Not [!Equals [!Sub "${AutoScalingGroups}${GroupTag}${MoveTo}", ""]]
  NamesGroups: !Or [!Condition NamesScalingGroups, !Not [!Equals [!Ref EksNodeGroup, ""]]]
  UpgradesCluster: !Not [!Equals [!Ref ClusterVersion, ""]]
  HasTarget: !Or [!Condition NamesGroups, !Condition UpgradesCluster]
  GrantsUpgrade: !And [!Condition OwnRoles, !Condition UpgradesCluster]
  GrantsSelfManaged: !And [!Condition OwnRoles, !Or [!Condition NamesScalingGroups, !Condition HasScope]]
  GrantsByName: !And [!Condition OwnRoles, !Condition HasScope]
  GrantsByTag: !And [!Condition GrantsSelfManaged, !Not [!Condition HasScope]]
  NamesNodeRoles: !Not [!Or [!Equals [!Ref NodeRoleScope, ""], !Equals [!Ref NodeRoleScope, "*"]]]
  IsClusterAdmin: !Equals [!Ref ClusterAccess, admin]
  MakesAccessEntries: !And [!Condition OwnRoles, !Condition OnEks, !Or [!Condition IsClusterAdmin, !Equals [!Ref ClusterAccess, rbac]]]
  HasAuthMap: !Equals [!Ref AuthMap, "true"]
  MakesAuthMapAccess: !And [!Condition HasAuthMap, !Condition MakesAccessEntries]
  HasNodeEvents: !Equals [!Ref NodeEvents, "true"]
  DrainsOnlyOnEvents: !And [!Condition HasNodeEvents, !Not [!Condition NamesScalingGroups]]
  HasOtherQueue: !Not [!Equals [!Ref NodeEventsQueueArn, ""]]
  MakesQueue: !And [!Condition HasNodeEvents, !Not [!Condition HasOtherQueue]]
  MakesNodeEventsRole: !And [!Condition HasNodeEvents, !Condition OwnRoles]
  GrantsHooksByName: !And [!Condition MakesNodeEventsRole, !Condition HasScope]
  GrantsHooksByTag: !And [!Condition MakesNodeEventsRole, !Not [!Condition HasScope]]
  MakesNodeEventsAccess: !And [!Condition HasNodeEvents, !Condition MakesAccessEntries]
  Patches: !And [!Condition NamesGroups, !Not [!Equals [!Ref PatchSchedule, ""]]]
  HasRegistrar: !Equals [!Ref TypeRegistrar, "true"]
  MakesRegistrarRole: !And [!Condition OwnRoles, !Condition HasRegistrar]

  # A WaitCondition waits only once, so the version's last digit picks one of ten, and WaitSlot=b
  # shifts the pick by five. A version that does not end in a digit counts as 0.
  Waits: !And [!Condition HasTarget, !Equals [!Ref Wait, "true"]]
  WaitsInA: !And [!Condition Waits, !Equals [!Ref WaitSlot, a]]
  WaitsInB: !And [!Condition Waits, !Equals [!Ref WaitSlot, b]]
  EndsIn1: !Not [!Equals [!Select [0, !Split ["1#", !Sub "${EKSNodeGroupTemplateVersion}#"]], !Sub "${EKSNodeGroupTemplateVersion}#"]]
  EndsIn2: !Not [!Equals [!Select [0, !Split ["2#", !Sub "${EKSNodeGroupTemplateVersion}#"]], !Sub "${EKSNodeGroupTemplateVersion}#"]]
  EndsIn3: !Not [!Equals [!Select [0, !Split ["3#", !Sub "${EKSNodeGroupTemplateVersion}#"]], !Sub "${EKSNodeGroupTemplateVersion}#"]]
  EndsIn4: !Not [!Equals [!Select [0, !Split ["4#", !Sub "${EKSNodeGroupTemplateVersion}#"]], !Sub "${EKSNodeGroupTemplateVersion}#"]]
  EndsIn5: !Not [!Equals [!Select [0, !Split ["5#", !Sub "${EKSNodeGroupTemplateVersion}#"]], !Sub "${EKSNodeGroupTemplateVersion}#"]]
  EndsIn6: !Not [!Equals [!Select [0, !Split ["6#", !Sub "${EKSNodeGroupTemplateVersion}#"]], !Sub "${EKSNodeGroupTemplateVersion}#"]]
  EndsIn7: !Not [!Equals [!Select [0, !Split ["7#", !Sub "${EKSNodeGroupTemplateVersion}#"]], !Sub "${EKSNodeGroupTemplateVersion}#"]]
  EndsIn8: !Not [!Equals [!Select [0, !Split ["8#", !Sub "${EKSNodeGroupTemplateVersion}#"]], !Sub "${EKSNodeGroupTemplateVersion}#"]]
  EndsIn9: !Not [!Equals [!Select [0, !Split ["9#", !Sub "${EKSNodeGroupTemplateVersion}#"]], !Sub "${EKSNodeGroupTemplateVersion}#"]]
  EndsIn0: !Not
    - !Or
      - !Condition EndsIn1
      - !Condition EndsIn2
      - !Condition EndsIn3
      - !Condition EndsIn4
      - !Condition EndsIn5
      - !Condition EndsIn6
      - !Condition EndsIn7
      - !Condition EndsIn8
      - !Condition EndsIn9
  Slot0: !Or [!And [!Condition WaitsInA, !Condition EndsIn0], !And [!Condition WaitsInB, !Condition EndsIn5]]
  Slot1: !Or [!And [!Condition WaitsInA, !Condition EndsIn1], !And [!Condition WaitsInB, !Condition EndsIn6]]
  Slot2: !Or [!And [!Condition WaitsInA, !Condition EndsIn2], !And [!Condition WaitsInB, !Condition EndsIn7]]
  Slot3: !Or [!And [!Condition WaitsInA, !Condition EndsIn3], !And [!Condition WaitsInB, !Condition EndsIn8]]
  Slot4: !Or [!And [!Condition WaitsInA, !Condition EndsIn4], !And [!Condition WaitsInB, !Condition EndsIn9]]
  Slot5: !Or [!And [!Condition WaitsInA, !Condition EndsIn5], !And [!Condition WaitsInB, !Condition EndsIn0]]
  Slot6: !Or [!And [!Condition WaitsInA, !Condition EndsIn6], !And [!Condition WaitsInB, !Condition EndsIn1]]
  Slot7: !Or [!And [!Condition WaitsInA, !Condition EndsIn7], !And [!Condition WaitsInB, !Condition EndsIn2]]
  Slot8: !Or [!And [!Condition WaitsInA, !Condition EndsIn8], !And [!Condition WaitsInB, !Condition EndsIn3]]
  Slot9: !Or [!And [!Condition WaitsInA, !Condition EndsIn9], !And [!Condition WaitsInB, !Condition EndsIn4]]

Globals:
  Function:
    # sam build reads this, so it cannot be a parameter. Change it to arm64 if you prefer that.
    Architectures: [x86_64]
    LoggingConfig: {LogFormat: JSON, LogGroup: !Ref Logs}
    VpcConfig: !If
      - InVpc
      - {SubnetIds: !Ref SubnetIds, SecurityGroupIds: !Ref SecurityGroupIds}
      - !Ref AWS::NoValue
    Environment:
      Variables:
        STACK_NAME: !Ref AWS::StackName
        TABLE_NAME: !Ref Rollouts
        SCHEDULE_RULE: !Sub ${AWS::StackName}-upgrade-event
        CLUSTER_ACCESS: !Ref ClusterAccess
        NODE_ROLE_SCOPE: !If [OwnRoles, !If [NamesNodeRoles, !Ref NodeRoleScope, "*"], !Ref AWS::NoValue]
        GROUP_SCOPE: !Ref AutoScalingGroupScope
        CLUSTER_NAME: !If [OnEks, !Ref EksClusterName, !Ref KubernetesClusterName]
        HTTPS_PROXY: !If [HasProxy, !Ref HttpsProxy, !Ref AWS::NoValue]
        NO_PROXY: !If [HasProxy, !Ref NoProxy, !Ref AWS::NoValue]

Resources:
  # The rollout

  EKSNodeUpdateFunction:
    Type: Custom::EKSNodeUpdate
    Condition: HasTarget
    DependsOn: StackGuard
    Properties:
      ServiceToken: !GetAtt NodeUpdateFunction.Arn
      ClusterName: !Ref EksClusterName
      NodeGroups: !Ref EksNodeGroup
      LaunchTemplate: !Ref EKSNodeGroupTemplateName
      LaunchTemplateVersion: !Ref EKSNodeGroupTemplateVersion
      AutoScalingGroups: !Ref AutoScalingGroups
      GroupTag: !Ref GroupTag
      KubeconfigSecret: !Ref KubeconfigSecret
      KubernetesVersion: !Ref KubernetesVersion
      ReleaseVersion: !Ref ReleaseVersion
      MoveTo: !Ref MoveTo
      ClusterVersion: !Ref ClusterVersion
      Addons: !Ref Addons
      DowngradeClusterTo: !Ref DowngradeClusterTo
      MaxUnavailable: !Ref MaxUnavailable
      MaxSurge: !Ref MaxSurge
      Force: !Ref Force
      Preflight: !Ref Preflight
      Waive: !Ref Waive
      AllowDowngrade: !Ref AllowDowngrade
      MoveSingleReplicas: !Ref MoveSingleReplicas
      BarePods: !Ref BarePods
      EmptyDirPods: !Ref EmptyDirPods
      DrainTimeoutSeconds: !If [DrainsOnlyOnEvents, "", !Ref DrainTimeoutSeconds]
      VolumeWaitSeconds: !If [DrainsOnlyOnEvents, "", !Ref VolumeWaitSeconds]
      JoinTimeoutSeconds: !Ref JoinTimeoutSeconds
      PodReadyTimeoutSeconds: !Ref PodReadyTimeoutSeconds
      BakeSeconds: !Ref BakeSeconds
      Alarms: !Ref Alarms
      OnFailure: !Ref OnFailure
      AllowControlPlaneDowntime: !Ref AllowControlPlaneDowntime
      Wait: !Ref Wait
      WaitSlot: !Ref WaitSlot
      WaitChain: !Ref Wait
      WaitHandle: !If
        - Slot0
        - !Ref WaitHandle0
        - !If
          - Slot1
          - !Ref WaitHandle1
          - !If
            - Slot2
            - !Ref WaitHandle2
            - !If
              - Slot3
              - !Ref WaitHandle3
              - !If
                - Slot4
                - !Ref WaitHandle4
                - !If
                  - Slot5
                  - !Ref WaitHandle5
                  - !If
                    - Slot6
                    - !Ref WaitHandle6
                    - !If
                      - Slot7
                      - !Ref WaitHandle7
                      - !If
                        - Slot8
                        - !Ref WaitHandle8
                        - !If
                          - Slot9
                          - !Ref WaitHandle9
                          - ""

  WaitHandle0:
    Type: AWS::CloudFormation::WaitConditionHandle
    Condition: Slot0
  NodesUpdated0:
    Type: AWS::CloudFormation::WaitCondition
    Condition: Slot0
    DependsOn: EKSNodeUpdateFunction
    Properties: {Handle: !Ref WaitHandle0, Timeout: "39600"}

  WaitHandle1:
    Type: AWS::CloudFormation::WaitConditionHandle
    Condition: Slot1
  NodesUpdated1:
    Type: AWS::CloudFormation::WaitCondition
    Condition: Slot1
    DependsOn: EKSNodeUpdateFunction
    Properties: {Handle: !Ref WaitHandle1, Timeout: "39600"}

  WaitHandle2:
    Type: AWS::CloudFormation::WaitConditionHandle
    Condition: Slot2
  NodesUpdated2:
    Type: AWS::CloudFormation::WaitCondition
    Condition: Slot2
    DependsOn: EKSNodeUpdateFunction
    Properties: {Handle: !Ref WaitHandle2, Timeout: "39600"}

  WaitHandle3:
    Type: AWS::CloudFormation::WaitConditionHandle
    Condition: Slot3
  NodesUpdated3:
    Type: AWS::CloudFormation::WaitCondition
    Condition: Slot3
    DependsOn: EKSNodeUpdateFunction
    Properties: {Handle: !Ref WaitHandle3, Timeout: "39600"}

  WaitHandle4:
    Type: AWS::CloudFormation::WaitConditionHandle
    Condition: Slot4
  NodesUpdated4:
    Type: AWS::CloudFormation::WaitCondition
    Condition: Slot4
    DependsOn: EKSNodeUpdateFunction
    Properties: {Handle: !Ref WaitHandle4, Timeout: "39600"}

  WaitHandle5:
    Type: AWS::CloudFormation::WaitConditionHandle
    Condition: Slot5
  NodesUpdated5:
    Type: AWS::CloudFormation::WaitCondition
    Condition: Slot5
    DependsOn: EKSNodeUpdateFunction
    Properties: {Handle: !Ref WaitHandle5, Timeout: "39600"}

  WaitHandle6:
    Type: AWS::CloudFormation::WaitConditionHandle
    Condition: Slot6
  NodesUpdated6:
    Type: AWS::CloudFormation::WaitCondition
    Condition: Slot6
    DependsOn: EKSNodeUpdateFunction
    Properties: {Handle: !Ref WaitHandle6, Timeout: "39600"}

  WaitHandle7:
    Type: AWS::CloudFormation::WaitConditionHandle
    Condition: Slot7
  NodesUpdated7:
    Type: AWS::CloudFormation::WaitCondition
    Condition: Slot7
    DependsOn: EKSNodeUpdateFunction
    Properties: {Handle: !Ref WaitHandle7, Timeout: "39600"}

  WaitHandle8:
    Type: AWS::CloudFormation::WaitConditionHandle
    Condition: Slot8
  NodesUpdated8:
    Type: AWS::CloudFormation::WaitCondition
    Condition: Slot8
    DependsOn: EKSNodeUpdateFunction
    Properties: {Handle: !Ref WaitHandle8, Timeout: "39600"}

  WaitHandle9:
    Type: AWS::CloudFormation::WaitConditionHandle
    Condition: Slot9
  NodesUpdated9:
    Type: AWS::CloudFormation::WaitCondition
    Condition: Slot9
    DependsOn: EKSNodeUpdateFunction
    Properties: {Handle: !Ref WaitHandle9, Timeout: "39600"}

  # These wait when the WaitCondition is one that has waited before. Each has an hour to answer, so
  # after 50 minutes it hands the rollout to the next. Together they outlast the 11 hours.

  RolloutWait1:
    Type: Custom::RolloutWait
    Condition: Waits
    Properties:
      ServiceToken: !GetAtt NodeUpdateFunction.Arn
      Rollout: !GetAtt EKSNodeUpdateFunction.Pending
      HandOnSeconds: 3000
      After:
        - !If [Slot0, !Ref NodesUpdated0, ""]
        - !If [Slot1, !Ref NodesUpdated1, ""]
        - !If [Slot2, !Ref NodesUpdated2, ""]
        - !If [Slot3, !Ref NodesUpdated3, ""]
        - !If [Slot4, !Ref NodesUpdated4, ""]
        - !If [Slot5, !Ref NodesUpdated5, ""]
        - !If [Slot6, !Ref NodesUpdated6, ""]
        - !If [Slot7, !Ref NodesUpdated7, ""]
        - !If [Slot8, !Ref NodesUpdated8, ""]
        - !If [Slot9, !Ref NodesUpdated9, ""]
  RolloutWait2:
    Type: Custom::RolloutWait
    Condition: Waits
    Properties: {ServiceToken: !GetAtt NodeUpdateFunction.Arn, Rollout: !GetAtt RolloutWait1.Pending, HandOnSeconds: 3000}
  RolloutWait3:
    Type: Custom::RolloutWait
    Condition: Waits
    Properties: {ServiceToken: !GetAtt NodeUpdateFunction.Arn, Rollout: !GetAtt RolloutWait2.Pending, HandOnSeconds: 3000}
  RolloutWait4:
    Type: Custom::RolloutWait
    Condition: Waits
    Properties: {ServiceToken: !GetAtt NodeUpdateFunction.Arn, Rollout: !GetAtt RolloutWait3.Pending, HandOnSeconds: 3000}
  RolloutWait5:
    Type: Custom::RolloutWait
    Condition: Waits
    Properties: {ServiceToken: !GetAtt NodeUpdateFunction.Arn, Rollout: !GetAtt RolloutWait4.Pending, HandOnSeconds: 3000}
  RolloutWait6:
    Type: Custom::RolloutWait
    Condition: Waits
    Properties: {ServiceToken: !GetAtt NodeUpdateFunction.Arn, Rollout: !GetAtt RolloutWait5.Pending, HandOnSeconds: 3000}
  RolloutWait7:
    Type: Custom::RolloutWait
    Condition: Waits
    Properties: {ServiceToken: !GetAtt NodeUpdateFunction.Arn, Rollout: !GetAtt RolloutWait6.Pending, HandOnSeconds: 3000}
  RolloutWait8:
    Type: Custom::RolloutWait
    Condition: Waits
    Properties: {ServiceToken: !GetAtt NodeUpdateFunction.Arn, Rollout: !GetAtt RolloutWait7.Pending, HandOnSeconds: 3000}
  RolloutWait9:
    Type: Custom::RolloutWait
    Condition: Waits
    Properties: {ServiceToken: !GetAtt NodeUpdateFunction.Arn, Rollout: !GetAtt RolloutWait8.Pending, HandOnSeconds: 3000}
  RolloutWait10:
    Type: Custom::RolloutWait
    Condition: Waits
    Properties: {ServiceToken: !GetAtt NodeUpdateFunction.Arn, Rollout: !GetAtt RolloutWait9.Pending, HandOnSeconds: 3000}
  RolloutWait11:
    Type: Custom::RolloutWait
    Condition: Waits
    Properties: {ServiceToken: !GetAtt NodeUpdateFunction.Arn, Rollout: !GetAtt RolloutWait10.Pending, HandOnSeconds: 3000}
  RolloutWait12:
    Type: Custom::RolloutWait
    Condition: Waits
    Properties: {ServiceToken: !GetAtt NodeUpdateFunction.Arn, Rollout: !GetAtt RolloutWait11.Pending, HandOnSeconds: 3000}
  RolloutWait13:
    Type: Custom::RolloutWait
    Condition: Waits
    Properties: {ServiceToken: !GetAtt NodeUpdateFunction.Arn, Rollout: !GetAtt RolloutWait12.Pending, HandOnSeconds: 3000}
  RolloutWait14:
    Type: Custom::RolloutWait
    Condition: Waits
    Properties: {ServiceToken: !GetAtt NodeUpdateFunction.Arn, Rollout: !GetAtt RolloutWait13.Pending}

  # Created after, and deleted before, everything that a rollout needs. It waits for new access
  # entries to work, and its Delete stops every open rollout, whoever started it.
  StackGuard:
    Type: Custom::StackGuard
    DependsOn: [RouteCheck, TickPermission, WakePermission, DailyStatusPermission]
    Properties:
      ServiceToken: !GetAtt NodeUpdateFunction.Arn
      AwaitAccessTo: !If [MakesAccessEntries, !Ref EksClusterName, ""]
      # DependsOn cannot name a resource that may not exist, but a reference can.
      After:
        - !If [GrantsSelfManaged, !Ref SelfManagedPolicy, ""]
        - !If [GrantsUpgrade, !Ref UpgradePolicy, ""]
        - !If [GrantsByName, !Ref NamedGroupsPolicy, ""]
        - !If [GrantsByTag, !Ref TaggedGroupsPolicy, ""]
        - !If [MakesAccessEntries, !Ref NodeUpdateAccess, ""]
        - !If [MakesAccessEntries, !Ref StatusAccess, ""]
        - !If [MakesAuthMapAccess, !Ref AuthMapAccess, ""]
        - !If [MakesNodeEventsAccess, !Ref NodeEventsAccess, ""]
        - !If [GrantsHooksByName, !Ref HookPolicy, ""]
        - !If [GrantsHooksByTag, !Ref TaggedHookPolicy, ""]

  # A function that cannot start, or has no route to S3, cannot answer. This finds that out in two
  # minutes, and is retained because its Delete could not be answered either.
  RouteCheck:
    Type: Custom::RouteCheck
    DeletionPolicy: Retain
    UpdateReplacePolicy: Retain
    Properties:
      ServiceToken: !GetAtt NodeUpdateFunction.Arn
      ServiceTimeout: 120
      Route: !Join [" ", [!Join [",", !Ref SubnetIds], !Join [",", !Ref SecurityGroupIds]]]
      Proxy: !Ref HttpsProxy
      Images: !Sub ${ImageRepository}:${Version}
      # An image from sam build changes no property, so the check also comes before each new target.
      Target: !Sub ${EksNodeGroup} ${AutoScalingGroups} ${GroupTag} ${EKSNodeGroupTemplateVersion} ${KubernetesVersion} ${ReleaseVersion} ${MoveTo} ${ClusterVersion} ${WaitSlot}

  # State and logs

  Rollouts:
    Type: AWS::DynamoDB::Table
    DeletionPolicy: Delete
    UpdateReplacePolicy: Delete
    Properties:
      BillingMode: PAY_PER_REQUEST
      AttributeDefinitions:
        - {AttributeName: pk, AttributeType: S}
        - {AttributeName: sk, AttributeType: S}
      KeySchema:
        - {AttributeName: pk, KeyType: HASH}
        - {AttributeName: sk, KeyType: RANGE}
      TimeToLiveSpecification: {AttributeName: expires, Enabled: true}

  # Retained, so that a failed Create can be read about. Unnamed, so that the next Create is free.
  Logs:
    Type: AWS::Logs::LogGroup
    DeletionPolicy: Retain
    UpdateReplacePolicy: Retain
    Properties:
      RetentionInDays: !Ref LogRetentionDays

  # Functions. Renaming one that backs a service token would break every stack that uses it.

  NodeUpdateFunction:
    Type: AWS::Serverless::Function
    Metadata: {Dockerfile: !If [PushedImages, "", Dockerfile], DockerContext: ., DockerBuildTarget: nodeupdate}
    Properties:
      FunctionName: !Sub ${AWS::StackName}-eks-nodeupdate
      PackageType: Image
      ImageUri: !If [PushedImages, !Sub "${ImageRepository}/nodegroup:${Version}", nodeupdate]
      Role: !If [OwnRoles, !GetAtt NodeUpdateRole.Arn, Fn::ImportValue: !Sub "${IAMStackName}-lambda-execution-role-arn"]
      MemorySize: 1024
      Timeout: 900

  StatusFunction:
    Type: AWS::Serverless::Function
    Metadata: {Dockerfile: !If [PushedImages, "", Dockerfile], DockerContext: ., DockerBuildTarget: status}
    Properties:
      FunctionName: !Sub ${AWS::StackName}-eks-nodeupdatestatus
      PackageType: Image
      ImageUri: !If [PushedImages, !Sub "${ImageRepository}/status:${Version}", status]
      Role: !If [OwnRoles, !GetAtt StatusRole.Arn, Fn::ImportValue: !Sub "${IAMStackName}-lambda-execution-role-arn"]
      # Lambda gives CPU in proportion. At 256 MB, 5,000 nodes would use half of it, in bursts.
      MemorySize: 512
      Timeout: 900

  AuthMapFunction:
    Type: AWS::Serverless::Function
    Metadata: {Dockerfile: !If [PushedImages, "", Dockerfile], DockerContext: ., DockerBuildTarget: authmap}
    Properties:
      FunctionName: !Sub ${AWS::StackName}-authmap
      PackageType: Image
      ImageUri: !If [PushedImages, !Sub "${ImageRepository}/authmap:${Version}", authmap]
      Role: !If [OwnRoles, !GetAtt AuthMapRole.Arn, Fn::ImportValue: !Sub "${IAMStackName}-lambda-execution-role-arn"]
      MemorySize: 256
      Timeout: 300
      Environment:
        Variables:
          ROLE_ARN: !If [OwnRoles, !GetAtt AuthMapRole.Arn, Fn::ImportValue: !Sub "${IAMStackName}-lambda-execution-role-arn"]

  NodeEventsFunction:
    Type: AWS::Serverless::Function
    Condition: HasNodeEvents
    Metadata: {Dockerfile: !If [PushedImages, "", Dockerfile], DockerContext: ., DockerBuildTarget: nodeevents}
    Properties:
      FunctionName: !Sub ${AWS::StackName}-nodeevents
      PackageType: Image
      ImageUri: !If [PushedImages, !Sub "${ImageRepository}/nodeevents:${Version}", nodeevents]
      Role: !If [OwnRoles, !GetAtt NodeEventsRole.Arn, Fn::ImportValue: !Sub "${IAMStackName}-lambda-execution-role-arn"]
      MemorySize: 512
      # No longer than the visibility timeout of the queue that kops makes.
      Timeout: 30
      Environment:
        Variables:
          KUBECONFIG_SECRET: !Ref KubeconfigSecret
          ON_REBALANCE: !Ref OnRebalance
          ON_SCHEDULED_CHANGE: !Ref OnScheduledChange
          MANAGED_TAG: !Ref ManagedTag
          REQUIRE_MANAGED_TAG: !Ref RequireManagedTag
          TAINT_NODES: !Ref TaintNodes
          EXCLUDE_FROM_LOAD_BALANCERS: !Ref ExcludeFromLoadBalancers
          OUT_OF_SERVICE_TAINT: !Ref OutOfServiceTaint
          DRAIN_TIMEOUT_SECONDS: !Ref DrainTimeoutSeconds
          MOVE_SINGLE_REPLICAS: !Ref MoveSingleReplicas
          VOLUME_WAIT_SECONDS: !Ref VolumeWaitSeconds
          BARE_PODS: !Ref BarePods
          EMPTY_DIR_PODS: !Ref EmptyDirPods
          WAIVE: !Ref Waive

  RegistrarFunction:
    Type: AWS::Serverless::Function
    Condition: HasRegistrar
    Metadata: {Dockerfile: !If [PushedImages, "", Dockerfile], DockerContext: ., DockerBuildTarget: registrar}
    Properties:
      FunctionName: !Sub ${AWS::StackName}-registrar
      PackageType: Image
      ImageUri: !If [PushedImages, !Sub "${ImageRepository}/registrar:${Version}", registrar]
      Role: !If [OwnRoles, !GetAtt RegistrarRole.Arn, Fn::ImportValue: !Sub "${IAMStackName}-lambda-execution-role-arn"]
      MemorySize: 256
      Timeout: 900

  # Waking

  # The functions switch it on while work is open.
  Tick:
    Type: AWS::Events::Rule
    Properties:
      Name: !Sub ${AWS::StackName}-upgrade-event
      ScheduleExpression: rate(1 minute)
      State: DISABLED
      Targets: [{Id: status, Arn: !GetAtt StatusFunction.Arn}]

  Wake:
    Type: AWS::Events::Rule
    Properties:
      EventPattern:
        source: [noderoll]
        detail-type: [Work Waiting]
        detail: {stack: [!Ref AWS::StackName]}
      Targets: [{Id: status, Arn: !GetAtt StatusFunction.Arn}]

  # Lambda deactivates an image function that is idle for weeks, and rejects its next call.
  Daily:
    Type: AWS::Events::Rule
    Properties:
      ScheduleExpression: rate(1 day)
      Targets:
        - {Id: nodeupdate, Arn: !GetAtt NodeUpdateFunction.Arn, Input: '{"occasion": "daily"}'}
        - {Id: status, Arn: !GetAtt StatusFunction.Arn, Input: '{"occasion": "daily"}'}
        - {Id: authmap, Arn: !GetAtt AuthMapFunction.Arn, Input: '{"occasion": "daily"}'}
        - !If
          - HasNodeEvents
          - {Id: nodeevents, Arn: !GetAtt NodeEventsFunction.Arn, Input: '{"occasion": "daily"}'}
          - !Ref AWS::NoValue
        - !If
          - HasRegistrar
          - {Id: registrar, Arn: !GetAtt RegistrarFunction.Arn, Input: '{"occasion": "daily"}'}
          - !Ref AWS::NoValue

  PatchWindow:
    Type: AWS::Scheduler::Schedule
    Condition: Patches
    Properties:
      ScheduleExpression: !Ref PatchSchedule
      ScheduleExpressionTimezone: !Ref PatchTimeZone
      FlexibleTimeWindow: {Mode: "OFF"}
      Target:
        Arn: !GetAtt StatusFunction.Arn
        RoleArn: !GetAtt PatchWindowRole.Arn
        Input: !Sub >-
          {"occasion": "patch", "resource": "${EKSNodeUpdateFunction}",
          "opened": "<aws.scheduler.scheduled-time>", "minutes": ${PatchWindowMinutes}}

  # Made even with IAMStackName, because a Lambda role does not trust the scheduler.
  PatchWindowRole:
    Type: AWS::IAM::Role
    Condition: Patches
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: sts:AssumeRole
            Principal: {Service: scheduler.amazonaws.com}
            Condition: {StringEquals: {aws:SourceAccount: !Ref AWS::AccountId}}
      PermissionsBoundary: !If [HasBoundary, !Ref PermissionsBoundary, !Ref AWS::NoValue]
      Policies:
        - PolicyName: own
          PolicyDocument:
            Version: "2012-10-17"
            Statement: [{Effect: Allow, Action: lambda:InvokeFunction, Resource: !GetAtt StatusFunction.Arn}]

  TickPermission:
    Type: AWS::Lambda::Permission
    Properties:
      Action: lambda:InvokeFunction
      FunctionName: !Ref StatusFunction
      Principal: events.amazonaws.com
      SourceArn: !GetAtt Tick.Arn

  WakePermission:
    Type: AWS::Lambda::Permission
    Properties:
      Action: lambda:InvokeFunction
      FunctionName: !Ref StatusFunction
      Principal: events.amazonaws.com
      SourceArn: !GetAtt Wake.Arn

  DailyStatusPermission:
    Type: AWS::Lambda::Permission
    Properties:
      Action: lambda:InvokeFunction
      FunctionName: !Ref StatusFunction
      Principal: events.amazonaws.com
      SourceArn: !GetAtt Daily.Arn

  DailyNodeUpdatePermission:
    Type: AWS::Lambda::Permission
    Properties:
      Action: lambda:InvokeFunction
      FunctionName: !Ref NodeUpdateFunction
      Principal: events.amazonaws.com
      SourceArn: !GetAtt Daily.Arn

  DailyAuthMapPermission:
    Type: AWS::Lambda::Permission
    Properties:
      Action: lambda:InvokeFunction
      FunctionName: !Ref AuthMapFunction
      Principal: events.amazonaws.com
      SourceArn: !GetAtt Daily.Arn

  DailyRegistrarPermission:
    Type: AWS::Lambda::Permission
    Condition: HasRegistrar
    Properties:
      Action: lambda:InvokeFunction
      FunctionName: !Ref RegistrarFunction
      Principal: events.amazonaws.com
      SourceArn: !GetAtt Daily.Arn

  DailyNodeEventsPermission:
    Type: AWS::Lambda::Permission
    Condition: HasNodeEvents
    Properties:
      Action: lambda:InvokeFunction
      FunctionName: !Ref NodeEventsFunction
      Principal: events.amazonaws.com
      SourceArn: !GetAtt Daily.Arn

  # Node events

  EventSource:
    Type: AWS::Lambda::EventSourceMapping
    Condition: HasNodeEvents
    DependsOn: EventQueueCheck
    Properties:
      FunctionName: !Ref NodeEventsFunction
      EventSourceArn: !If [HasOtherQueue, !Ref NodeEventsQueueArn, !GetAtt EventQueue.Arn]
      BatchSize: 10
      FunctionResponseTypes: [ReportBatchItemFailures]

  EventQueueCheck:
    Type: Custom::NodeEventsQueue
    Condition: HasNodeEvents
    DependsOn: StackGuard
    Properties:
      ServiceToken: !GetAtt NodeEventsFunction.Arn
      ServiceTimeout: 300
      QueueArn: !If [HasOtherQueue, !Ref NodeEventsQueueArn, !GetAtt EventQueue.Arn]

  EventQueue:
    Type: AWS::SQS::Queue
    Condition: MakesQueue
    DeletionPolicy: Delete
    UpdateReplacePolicy: Delete
    Properties:
      VisibilityTimeout: 30
      MessageRetentionPeriod: 3600
      SqsManagedSseEnabled: true
      RedrivePolicy: {deadLetterTargetArn: !GetAtt DeadLetters.Arn, maxReceiveCount: 10}

  DeadLetters:
    Type: AWS::SQS::Queue
    Condition: MakesQueue
    DeletionPolicy: Delete
    UpdateReplacePolicy: Delete
    Properties:
      MessageRetentionPeriod: 1209600
      SqsManagedSseEnabled: true

  EventQueuePolicy:
    Type: AWS::SQS::QueuePolicy
    Condition: MakesQueue
    Properties:
      Queues: [!Ref EventQueue]
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Principal: {Service: events.amazonaws.com}
            Action: sqs:SendMessage
            Resource: !GetAtt EventQueue.Arn
            Condition: {ArnEquals: {aws:SourceArn: [!GetAtt InstanceEvents.Arn, !GetAtt HealthEvents.Arn]}}

  InstanceEvents:
    Type: AWS::Events::Rule
    Condition: MakesQueue
    Properties:
      EventPattern:
        source: [aws.autoscaling, aws.ec2]
        detail-type:
          - EC2 Instance-terminate Lifecycle Action
          - EC2 Instance Launch Successful
          - EC2 Spot Instance Interruption Warning
          - EC2 Instance Rebalance Recommendation
          - EC2 Instance State-change Notification
      Targets: [{Id: queue, Arn: !GetAtt EventQueue.Arn}]

  HealthEvents:
    Type: AWS::Events::Rule
    Condition: MakesQueue
    Properties:
      EventPattern:
        source: [aws.health]
        detail-type: [AWS Health Event]
        detail: {service: [EC2], eventTypeCategory: [scheduledChange]}
      Targets: [{Id: queue, Arn: !GetAtt EventQueue.Arn}]

  # Telling people

  DeadLettersAlarm:
    Type: AWS::CloudWatch::Alarm
    Condition: MakesQueue
    Properties:
      AlarmDescription: A node event could not be handled. The nodeevents function's log says why.
      Namespace: AWS/SQS
      MetricName: ApproximateNumberOfMessagesVisible
      Dimensions: [{Name: QueueName, Value: !GetAtt DeadLetters.QueueName}]
      Statistic: Maximum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: !If [HasTopic, [!Ref NotificationTopicArn], !Ref AWS::NoValue]

  Notifications:
    Type: AWS::Events::Rule
    Condition: HasTopic
    Properties:
      EventPattern:
        source: [noderoll]
        detail-type: [Rollout Phase Changed, Rollout Finished]
        detail: {stack: [!Ref AWS::StackName]}
      Targets: [{Id: topic, Arn: !Ref NotificationTopicArn}]

  FailedAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: !Sub A rollout failed. Run noderoll history --stack ${AWS::StackName}
      Namespace: noderoll
      MetricName: RolloutsFailed
      Dimensions: [{Name: Stack, Value: !Ref AWS::StackName}]
      Statistic: Maximum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanOrEqualToThreshold
      Threshold: 1
      TreatMissingData: notBreaching
      AlarmActions: !If [HasTopic, [!Ref NotificationTopicArn], !Ref AWS::NoValue]

  StalledAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      AlarmDescription: !Sub A rollout has made no progress for 30 minutes. Run noderoll status --stack ${AWS::StackName}
      Namespace: noderoll
      MetricName: SecondsWithoutProgress
      Dimensions: [{Name: Stack, Value: !Ref AWS::StackName}]
      Statistic: Maximum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanOrEqualToThreshold
      Threshold: 1800
      TreatMissingData: notBreaching
      AlarmActions: !If [HasTopic, [!Ref NotificationTopicArn], !Ref AWS::NoValue]

  # Permissions. None depends on which groups are named, so a rollback can still clean them up.

  RuntimePolicy:
    Type: AWS::IAM::ManagedPolicy
    Condition: OwnRoles
    Properties:
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: [logs:CreateLogStream, logs:PutLogEvents]
            Resource: !GetAtt Logs.Arn
          - !If
            - InVpc
            - Effect: Allow
              Action:
                - ec2:AssignPrivateIpAddresses
                - ec2:CreateNetworkInterface
                - ec2:DeleteNetworkInterface
                - ec2:DescribeNetworkInterfaces
                - ec2:DescribeSubnets
                - ec2:UnassignPrivateIpAddresses
              Resource: "*"
            - !Ref AWS::NoValue

  RecordPolicy:
    Type: AWS::IAM::ManagedPolicy
    Condition: OwnRoles
    Properties:
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: [dynamodb:DeleteItem, dynamodb:GetItem, dynamodb:PutItem, dynamodb:Query]
            Resource: !GetAtt Rollouts.Arn
          - Effect: Allow
            Action: events:EnableRule
            Resource: !Sub arn:${AWS::Partition}:events:${AWS::Region}:${AWS::AccountId}:rule/${AWS::StackName}-upgrade-event
          - Effect: Allow
            Action: events:PutEvents
            Resource: !Sub arn:${AWS::Partition}:events:${AWS::Region}:${AWS::AccountId}:event-bus/default
            # The key is a list, which a plain StringEquals need not match.
            Condition: {ForAllValues:StringEquals: {events:source: noderoll}, "Null": {events:source: "false"}}
          - !If
            - OnEks
            - Effect: Allow
              Action: eks:DescribeCluster
              Resource: !Sub arn:${AWS::Partition}:eks:${AWS::Region}:${AWS::AccountId}:cluster/${EksClusterName}
            - !Ref AWS::NoValue
          - !If
            - HasKubeconfig
            - {Effect: Allow, Action: secretsmanager:GetSecretValue, Resource: !Ref KubeconfigSecret}
            - !Ref AWS::NoValue

  RolloutPolicy:
    Type: AWS::IAM::ManagedPolicy
    Condition: OwnRoles
    Properties:
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action:
              - autoscaling:DescribeAutoScalingGroups
              - autoscaling:DescribeInstanceRefreshes
              - autoscaling:DescribeWarmPool
              - cloudwatch:DescribeAlarms
              - ec2:DescribeInstances
              - ec2:DescribeLaunchTemplateVersions
              - ec2:DescribeSubnets
              - elasticloadbalancing:DescribeTargetGroupAttributes
              - elasticloadbalancing:DescribeTargetHealth
              - iam:GetInstanceProfile
            Resource: "*"
          - Effect: Allow
            Action: ssm:GetParameter
            Resource: !Sub arn:${AWS::Partition}:ssm:${AWS::Region}::parameter/aws/service/*
          - !If
            - OnEks
            - Effect: Allow
              Action:
                - eks:DescribeNodegroup
                - eks:DescribeUpdate
                - eks:ListInsights
                - eks:ListUpdates
                - eks:UpdateNodegroupConfig
                - eks:UpdateNodegroupVersion
              Resource:
                - !Sub arn:${AWS::Partition}:eks:${AWS::Region}:${AWS::AccountId}:cluster/${EksClusterName}
                - !Sub arn:${AWS::Partition}:eks:${AWS::Region}:${AWS::AccountId}:nodegroup/${EksClusterName}/*
            - !Ref AWS::NoValue
          # We never call these, and cannot. EKS and Auto Scaling check, in our name, that whoever
          # names a launch template could launch from it, and read its SSM image parameter.
          - Sid: CheckedByAwsLaunch
            Effect: Allow
            Action: ec2:RunInstances
            Resource: "*"
            Condition:
              ArnLike: {ec2:LaunchTemplate: !Sub "arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:launch-template/*"}
              Bool: {aws:ViaAWSService: "true"}
          # These kinds do not carry that key, and cannot launch anything by themselves.
          - Sid: CheckedByAwsLaunchExtras
            Effect: Allow
            Action: ec2:RunInstances
            Resource:
              - !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:*:spot-instances-request/*
              - !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:*:secondary-interface/*
              - !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:*:secondary-subnet/*
              - !Sub arn:${AWS::Partition}:license-manager:${AWS::Region}:*:license-configuration:*
              - !Sub arn:${AWS::Partition}:resource-groups:${AWS::Region}:*:group/*
            Condition: {Bool: {aws:ViaAWSService: "true"}}
          - Sid: CheckedByAwsRole
            Effect: Allow
            Action: iam:GetRole
            Resource: !Sub arn:${AWS::Partition}:iam::${AWS::AccountId}:role/*
            Condition: {Bool: {aws:ViaAWSService: "true"}}
          - Sid: CheckedByAwsTags
            Effect: Allow
            Action: ec2:CreateTags
            Resource: "*"
            Condition: {StringEquals: {ec2:CreateAction: RunInstances}}
          - Sid: CheckedByAwsImage
            Effect: Allow
            Action: ssm:GetParameters
            Resource: !Sub arn:${AWS::Partition}:ssm:${AWS::Region}:*:parameter/*
            Condition: {Bool: {aws:ViaAWSService: "true"}}

  SelfManagedPolicy:
    Type: AWS::IAM::ManagedPolicy
    Condition: GrantsSelfManaged
    Properties:
      Roles: [!Ref StatusRole]
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: autoscaling:DescribeScalingActivities
            Resource: "*"
          - Effect: Allow
            Action: [elasticloadbalancing:DeregisterTargets, elasticloadbalancing:RegisterTargets]
            Resource: !Sub arn:${AWS::Partition}:elasticloadbalancing:${AWS::Region}:${AWS::AccountId}:targetgroup/*
          # Join's delimiter must be literal, so the account is *. IAM passes no role of another account.
          - !If
            - NamesNodeRoles
            - Sid: CheckedByAwsNodeRole
              Effect: Allow
              Action: iam:PassRole
              Resource: !Split
                - ","
                - !Join ["", ["arn:*:iam::*:role/", !Join [",arn:*:iam::*:role/", !Split [",", !Ref NodeRoleScope]]]]
              Condition: {StringEquals: {iam:PassedToService: !Sub "ec2.${AWS::URLSuffix}"}}
            - !Ref AWS::NoValue

  UpgradePolicy:
    Type: AWS::IAM::ManagedPolicy
    Condition: GrantsUpgrade
    Properties:
      Roles: [!Ref NodeUpdateRole, !Ref StatusRole]
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: [eks:DescribeAddonVersions, eks:DescribeClusterVersions]
            Resource: "*"
          - Effect: Allow
            Action: [eks:DescribeAddon, eks:DescribeUpdate, eks:ListAddons, eks:ListNodegroups, eks:UpdateAddon, eks:UpdateClusterVersion]
            Resource:
              - !Sub arn:${AWS::Partition}:eks:${AWS::Region}:${AWS::AccountId}:cluster/${EksClusterName}
              - !Sub arn:${AWS::Partition}:eks:${AWS::Region}:${AWS::AccountId}:addon/${EksClusterName}/*
              - !Sub arn:${AWS::Partition}:eks:${AWS::Region}:${AWS::AccountId}:podidentityassociation/${EksClusterName}/*
          # An add-on loses its role unless each update names it again. The role's own trust policy
          # decides which service account may use it.
          - Sid: CheckedByAwsAddonRole
            Effect: Allow
            Action: iam:PassRole
            Resource: !Sub arn:${AWS::Partition}:iam::${AWS::AccountId}:role/*
            Condition: {StringEquals: {iam:PassedToService: eks.amazonaws.com}}

  NamedGroupsPolicy:
    Type: AWS::IAM::ManagedPolicy
    Condition: GrantsByName
    Properties:
      Roles: [!Ref StatusRole]
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action:
              - autoscaling:ResumeProcesses
              - autoscaling:SetInstanceProtection
              - autoscaling:SuspendProcesses
              - autoscaling:TerminateInstanceInAutoScalingGroup
              - autoscaling:UpdateAutoScalingGroup
            Resource: !Split
              - ","
              - !Join ["", ["arn:*:autoscaling:*:*:autoScalingGroup:*:autoScalingGroupName/", !Join [",arn:*:autoscaling:*:*:autoScalingGroup:*:autoScalingGroupName/", !Split [",", !Ref AutoScalingGroupScope]]]]
            Condition: {StringEquals: {aws:RequestedRegion: !Ref AWS::Region}}
          - Effect: Allow
            Action: ec2:TerminateInstances
            Resource: !Sub arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:instance/*
            Condition:
              StringLike:
                aws:ResourceTag/aws:autoscaling:groupName: !Split [",", !Ref AutoScalingGroupScope]

  # The cluster's name is part of a condition's key, and only text can have a value put there.
  TaggedGroupsPolicy:
    Type: AWS::IAM::ManagedPolicy
    Condition: GrantsByTag
    Properties:
      Roles: [!Ref StatusRole]
      PolicyDocument: !Sub
        - |
          {"Version": "2012-10-17", "Statement": [
            {"Effect": "Allow",
             "Action": ["autoscaling:ResumeProcesses", "autoscaling:SetInstanceProtection", "autoscaling:SuspendProcesses",
                        "autoscaling:TerminateInstanceInAutoScalingGroup", "autoscaling:UpdateAutoScalingGroup"],
             "Resource": "arn:${AWS::Partition}:autoscaling:${AWS::Region}:${AWS::AccountId}:autoScalingGroup:*:autoScalingGroupName/*",
             "Condition": {"Null": {"aws:ResourceTag/kubernetes.io/cluster/${Cluster}": "false"}}},
            {"Effect": "Allow",
             "Action": "ec2:TerminateInstances",
             "Resource": "arn:${AWS::Partition}:ec2:${AWS::Region}:${AWS::AccountId}:instance/*",
             "Condition": {"Null": {"aws:ResourceTag/kubernetes.io/cluster/${Cluster}": "false", "aws:ResourceTag/aws:autoscaling:groupName": "false"}}}]}
        - Cluster: !If [OnEks, !Ref EksClusterName, !Ref KubernetesClusterName]

  HookPolicy:
    Type: AWS::IAM::ManagedPolicy
    Condition: GrantsHooksByName
    Properties:
      Roles: [!Ref NodeEventsRole, !Ref StatusRole]
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: [autoscaling:CompleteLifecycleAction, autoscaling:RecordLifecycleActionHeartbeat]
            Resource: !Split
              - ","
              - !Join ["", ["arn:*:autoscaling:*:*:autoScalingGroup:*:autoScalingGroupName/", !Join [",arn:*:autoscaling:*:*:autoScalingGroup:*:autoScalingGroupName/", !Split [",", !Ref AutoScalingGroupScope]]]]
            Condition: {StringEquals: {aws:RequestedRegion: !Ref AWS::Region}}

  TaggedHookPolicy:
    Type: AWS::IAM::ManagedPolicy
    Condition: GrantsHooksByTag
    Properties:
      Roles: [!Ref NodeEventsRole, !Ref StatusRole]
      PolicyDocument: !Sub
        - |
          {"Version": "2012-10-17", "Statement": [
            {"Effect": "Allow",
             "Action": ["autoscaling:CompleteLifecycleAction", "autoscaling:RecordLifecycleActionHeartbeat"],
             "Resource": "arn:${AWS::Partition}:autoscaling:${AWS::Region}:${AWS::AccountId}:autoScalingGroup:*:autoScalingGroupName/*",
             "Condition": {"Null": {"aws:ResourceTag/kubernetes.io/cluster/${Cluster}": "false"}}}]}
        - Cluster: !If [OnEks, !Ref EksClusterName, !Ref KubernetesClusterName]

  NodeUpdateRole:
    Type: AWS::IAM::Role
    Condition: OwnRoles
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement: [{Effect: Allow, Action: sts:AssumeRole, Principal: {Service: lambda.amazonaws.com}}]
      PermissionsBoundary: !If [HasBoundary, !Ref PermissionsBoundary, !Ref AWS::NoValue]
      ManagedPolicyArns: [!Ref RuntimePolicy, !Ref RecordPolicy, !Ref RolloutPolicy]
      Policies:
        - PolicyName: own
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: cloudformation:DescribeStacks
                Resource: !Sub arn:${AWS::Partition}:cloudformation:${AWS::Region}:${AWS::AccountId}:stack/*

  StatusRole:
    Type: AWS::IAM::Role
    Condition: OwnRoles
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement: [{Effect: Allow, Action: sts:AssumeRole, Principal: {Service: lambda.amazonaws.com}}]
      PermissionsBoundary: !If [HasBoundary, !Ref PermissionsBoundary, !Ref AWS::NoValue]
      ManagedPolicyArns: [!Ref RuntimePolicy, !Ref RecordPolicy, !Ref RolloutPolicy]
      Policies:
        - PolicyName: own
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: events:DisableRule
                Resource: !Sub arn:${AWS::Partition}:events:${AWS::Region}:${AWS::AccountId}:rule/${AWS::StackName}-upgrade-event

  AuthMapRole:
    Type: AWS::IAM::Role
    Condition: OwnRoles
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement: [{Effect: Allow, Action: sts:AssumeRole, Principal: {Service: lambda.amazonaws.com}}]
      PermissionsBoundary: !If [HasBoundary, !Ref PermissionsBoundary, !Ref AWS::NoValue]
      ManagedPolicyArns: [!Ref RuntimePolicy]
      Policies:
        - PolicyName: own
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: cloudformation:DescribeStacks
                Resource: !Sub arn:${AWS::Partition}:cloudformation:${AWS::Region}:${AWS::AccountId}:stack/*
              - Effect: Allow
                Action: [eks:DescribeAccessEntry, eks:DescribeCluster, eks:ListAccessEntries, eks:ListAssociatedAccessPolicies]
                Resource:
                  - !Sub arn:${AWS::Partition}:eks:${AWS::Region}:${AWS::AccountId}:cluster/${EksClusterName}
                  - !Sub arn:${AWS::Partition}:eks:${AWS::Region}:${AWS::AccountId}:access-entry/${EksClusterName}/*
              - Effect: Allow
                Action: [ec2:DescribeInstances, iam:GetInstanceProfile]
                Resource: "*"
              # These alone make it a cluster admin, so they come only with AuthMap.
              - !If
                - HasAuthMap
                - Effect: Allow
                  Action:
                    - eks:AssociateAccessPolicy
                    - eks:CreateAccessEntry
                    - eks:DeleteAccessEntry
                    - eks:DisassociateAccessPolicy
                    - eks:TagResource
                    - eks:UntagResource
                    - eks:UpdateAccessEntry
                  Resource:
                    - !Sub arn:${AWS::Partition}:eks:${AWS::Region}:${AWS::AccountId}:cluster/${EksClusterName}
                    - !Sub arn:${AWS::Partition}:eks:${AWS::Region}:${AWS::AccountId}:access-entry/${EksClusterName}/*
                - !Ref AWS::NoValue

  NodeEventsRole:
    Type: AWS::IAM::Role
    Condition: MakesNodeEventsRole
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement: [{Effect: Allow, Action: sts:AssumeRole, Principal: {Service: lambda.amazonaws.com}}]
      PermissionsBoundary: !If [HasBoundary, !Ref PermissionsBoundary, !Ref AWS::NoValue]
      ManagedPolicyArns: [!Ref RuntimePolicy, !Ref RecordPolicy]
      Policies:
        - PolicyName: own
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: [sqs:DeleteMessage, sqs:GetQueueAttributes, sqs:GetQueueUrl, sqs:ReceiveMessage]
                Resource: !If [HasOtherQueue, !Ref NodeEventsQueueArn, !GetAtt EventQueue.Arn]
              # For a queue with a KMS key, whichever that is: only through SQS, and only for this queue.
              - Effect: Allow
                Action: kms:Decrypt
                Resource: !Sub arn:${AWS::Partition}:kms:${AWS::Region}:*:key/*
                Condition:
                  StringEquals:
                    kms:ViaService: !Sub sqs.${AWS::Region}.amazonaws.com
                    kms:EncryptionContext:aws:sqs:arn: !If [HasOtherQueue, !Ref NodeEventsQueueArn, !GetAtt EventQueue.Arn]
              - Effect: Allow
                Action: [autoscaling:DescribeAutoScalingGroups, autoscaling:DescribeLifecycleHooks, ec2:DescribeInstances]
                Resource: "*"

  RegistrarRole:
    Type: AWS::IAM::Role
    Condition: MakesRegistrarRole
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement: [{Effect: Allow, Action: sts:AssumeRole, Principal: {Service: lambda.amazonaws.com}}]
      PermissionsBoundary: !If [HasBoundary, !Ref PermissionsBoundary, !Ref AWS::NoValue]
      ManagedPolicyArns: [!Ref RuntimePolicy]
      Policies:
        - PolicyName: own
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              # The stack that registers a type lets this role pass its roles and read its package.
              - Effect: Allow
                Action:
                  - cloudformation:DeregisterType
                  - cloudformation:DescribeType
                  - cloudformation:DescribeTypeRegistration
                  - cloudformation:ListTypeVersions
                  - cloudformation:RegisterType
                  - cloudformation:SetTypeDefaultVersion
                Resource: "*"

  NodeUpdateAccess:
    Type: AWS::EKS::AccessEntry
    Condition: MakesAccessEntries
    Properties:
      ClusterName: !Ref EksClusterName
      PrincipalArn: !GetAtt NodeUpdateRole.Arn
      KubernetesGroups: [noderoll]
      AccessPolicies: !If
        - IsClusterAdmin
        - - PolicyArn: !Sub arn:${AWS::Partition}:eks::aws:cluster-access-policy/AmazonEKSClusterAdminPolicy
            AccessScope: {Type: cluster}
        - !Ref AWS::NoValue

  StatusAccess:
    Type: AWS::EKS::AccessEntry
    Condition: MakesAccessEntries
    Properties:
      ClusterName: !Ref EksClusterName
      PrincipalArn: !GetAtt StatusRole.Arn
      KubernetesGroups: [noderoll]
      AccessPolicies: !If
        - IsClusterAdmin
        - - PolicyArn: !Sub arn:${AWS::Partition}:eks::aws:cluster-access-policy/AmazonEKSClusterAdminPolicy
            AccessScope: {Type: cluster}
        - !Ref AWS::NoValue

  AuthMapAccess:
    Type: AWS::EKS::AccessEntry
    Condition: MakesAuthMapAccess
    Properties:
      ClusterName: !Ref EksClusterName
      PrincipalArn: !GetAtt AuthMapRole.Arn
      KubernetesGroups: [noderoll-authmap]
      AccessPolicies: !If
        - IsClusterAdmin
        - - PolicyArn: !Sub arn:${AWS::Partition}:eks::aws:cluster-access-policy/AmazonEKSClusterAdminPolicy
            AccessScope: {Type: cluster}
        - !Ref AWS::NoValue

  NodeEventsAccess:
    Type: AWS::EKS::AccessEntry
    Condition: MakesNodeEventsAccess
    Properties:
      ClusterName: !Ref EksClusterName
      PrincipalArn: !GetAtt NodeEventsRole.Arn
      KubernetesGroups: [noderoll]
      AccessPolicies: !If
        - IsClusterAdmin
        - - PolicyArn: !Sub arn:${AWS::Partition}:eks::aws:cluster-access-policy/AmazonEKSClusterAdminPolicy
            AccessScope: {Type: cluster}
        - !Ref AWS::NoValue

Outputs:
  UpdateID:
    Condition: HasTarget
    Description: EKS's id for the latest update, or else noderoll's.
    Value: !GetAtt EKSNodeUpdateFunction.UpdateID
  Warnings:
    Condition: HasTarget
    Description: What the checks warned of when the rollout resource last changed.
    Value: !GetAtt EKSNodeUpdateFunction.Warnings
  HowToWatch:
    Value: !Sub noderoll watch --stack ${AWS::StackName} --region ${AWS::Region}
  HowToSteer:
    Value: !Sub noderoll status | pause | resume | abort | history --stack ${AWS::StackName}
  LogGroup:
    Value: !Ref Logs
  TableName:
    Value: !Ref Rollouts
  ScheduleRule:
    Value: !Ref Tick
  NodeEventsQueueArn:
    Condition: HasNodeEvents
    Value: !If [HasOtherQueue, !Ref NodeEventsQueueArn, !GetAtt EventQueue.Arn]
  NodeEventsQueueAdvice:
    Condition: HasNodeEvents
    Value: !GetAtt EventQueueCheck.Advice
  NodeUpdateServiceToken:
    Value: !GetAtt NodeUpdateFunction.Arn
    Export: {Name: !Sub "${AWS::StackName}-nodeupdate-service-token"}
  AuthMapServiceToken:
    Value: !GetAtt AuthMapFunction.Arn
    Export: {Name: !Sub "${AWS::StackName}-authmap-service-token"}
  RegistrarServiceToken:
    Condition: HasRegistrar
    Value: !GetAtt RegistrarFunction.Arn
    Export: {Name: !Sub "${AWS::StackName}-registrar-service-token"}
  NodeUpdateRoleArn:
    Condition: OwnRoles
    Value: !GetAtt NodeUpdateRole.Arn
    Export: {Name: !Sub "${AWS::StackName}-nodeupdate-role-arn"}
  StatusRoleArn:
    Condition: OwnRoles
    Value: !GetAtt StatusRole.Arn
    Export: {Name: !Sub "${AWS::StackName}-status-role-arn"}
  AuthMapRoleArn:
    Condition: OwnRoles
    Value: !GetAtt AuthMapRole.Arn
    Export: {Name: !Sub "${AWS::StackName}-authmap-role-arn"}
  RegistrarRoleName:
    Condition: MakesRegistrarRole
    Value: !Ref RegistrarRole
    Export: {Name: !Sub "${AWS::StackName}-registrar-role-name"}
  NodeEventsRoleArn:
    Condition: MakesNodeEventsRole
    Value: !GetAtt NodeEventsRole.Arn
