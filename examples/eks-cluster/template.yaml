AWSTemplateFormatVersion: "2010-09-09"
Description: An EKS cluster with a node group, its admins, and rollouts by noderoll. Replaces AWSQS::EKS::Cluster.

Parameters:
  NoderollStack:
    Type: String
    Default: noderoll
    Description: A noderoll stack with this cluster's name as EksClusterName, no groups, ClusterAccess=manual and AuthMap=true.
  ClusterName:
    Type: String
    AllowedPattern: '[0-9A-Za-z][0-9A-Za-z_-]{0,99}'
  SubnetIds:
    Type: List<AWS::EC2::Subnet::Id>
    Description: Subnets in at least two zones, with a route to the internet.
  AdminRoleArn:
    Type: String
    AllowedPattern: 'arn:[a-z-]+:iam::[0-9]{12}:role/.+'
    Description: The role that administers the cluster.
  KubernetesVersion:
    Type: String
    Default: "1.34"
    Description: Raising it upgrades the control plane, then rolls the nodes.
  InstanceType:
    Type: String
    Default: m6i.large
    Description: An x86 type. Changing it rolls the nodes.
  NodeCount:
    Type: Number
    Default: 3
    MinValue: 1
  RbacApplied:
    Type: String
    Default: "false"
    AllowedValues: ["true", "false"]
    Description: Set it once rbac.yaml is applied, and noderoll's functions stop being cluster admins.
  PermissionsBoundary:
    Type: String
    Default: ""
    Description: The ARN of a boundary for the roles that this stack makes.

Conditions:
  HasRbac: !Equals [!Ref RbacApplied, "true"]
  HasBoundary: !Not [!Equals [!Ref PermissionsBoundary, ""]]

Resources:
  ClusterRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement: [{Effect: Allow, Action: sts:AssumeRole, Principal: {Service: eks.amazonaws.com}}]
      PermissionsBoundary: !If [HasBoundary, !Ref PermissionsBoundary, !Ref AWS::NoValue]
      ManagedPolicyArns:
        - !Sub arn:${AWS::Partition}:iam::aws:policy/AmazonEKSClusterPolicy

  Cluster:
    Type: AWS::EKS::Cluster
    Properties:
      Name: !Ref ClusterName
      Version: !Ref KubernetesVersion
      RoleArn: !GetAtt ClusterRole.Arn
      ResourcesVpcConfig: {SubnetIds: !Ref SubnetIds, EndpointPublicAccess: true, EndpointPrivateAccess: true}
      AccessConfig: {AuthenticationMode: API, BootstrapClusterCreatorAdminPermissions: false}

  # The nodes

  NodeRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement: [{Effect: Allow, Action: sts:AssumeRole, Principal: {Service: !Sub "ec2.${AWS::URLSuffix}"}}]
      PermissionsBoundary: !If [HasBoundary, !Ref PermissionsBoundary, !Ref AWS::NoValue]
      ManagedPolicyArns:
        - !Sub arn:${AWS::Partition}:iam::aws:policy/AmazonEC2ContainerRegistryPullOnly
        - !Sub arn:${AWS::Partition}:iam::aws:policy/AmazonEKS_CNI_Policy
        - !Sub arn:${AWS::Partition}:iam::aws:policy/AmazonEKSWorkerNodePolicy

  NodeTemplate:
    Type: AWS::EC2::LaunchTemplate
    Properties:
      LaunchTemplateData:
        InstanceType: !Ref InstanceType
        MetadataOptions: {HttpTokens: required, HttpPutResponseHopLimit: 2}

  # It names no Kubernetes version and only the template's first version. Otherwise CloudFormation
  # would replace the nodes itself, before noderoll had checked anything.
  Nodes:
    Type: AWS::EKS::Nodegroup
    Properties:
      ClusterName: !Ref Cluster
      NodeRole: !GetAtt NodeRole.Arn
      Subnets: !Ref SubnetIds
      AmiType: AL2023_x86_64_STANDARD
      LaunchTemplate: {Id: !Ref NodeTemplate, Version: "1"}
      ScalingConfig: {MinSize: !Ref NodeCount, DesiredSize: !Ref NodeCount, MaxSize: !Ref NodeCount}

  # With no WaitHandle, this resource itself waits for the nodes, for up to an hour.
  Rollout:
    Type: Custom::EKSNodeUpdate
    DependsOn: [NodeUpdateEntry, StatusEntry]
    Properties:
      ServiceToken: {Fn::ImportValue: !Sub "${NoderollStack}-nodeupdate-service-token"}
      ClusterName: !Ref Cluster
      NodeGroups: !GetAtt Nodes.NodegroupName
      LaunchTemplate: !Ref NodeTemplate
      LaunchTemplateVersion: !GetAtt NodeTemplate.LatestVersionNumber
      KubernetesVersion: !Ref KubernetesVersion
      # A change to Nodes may put the group back on version 1, so each one is followed by a check.
      Trigger: !Ref NodeCount

  # Who gets in

  Admins:
    Type: Custom::EKSAuthMap
    DependsOn: AuthMapEntry
    Properties:
      ServiceToken: {Fn::ImportValue: !Sub "${NoderollStack}-authmap-service-token"}
      ClusterName: !Ref Cluster
      RoleMappings:
        - arn: !Ref AdminRoleArn
          username: "admin:{{SessionName}}"
          groups: [system:masters]

  # noderoll's stack came before the cluster, so its functions get their access here. They are
  # admins only until the cluster has rbac.yaml, which a new one cannot.

  NodeUpdateEntry:
    Type: AWS::EKS::AccessEntry
    Properties:
      ClusterName: !Ref Cluster
      PrincipalArn: {Fn::ImportValue: !Sub "${NoderollStack}-nodeupdate-role-arn"}
      KubernetesGroups: [noderoll]
      AccessPolicies: !If
        - HasRbac
        - []
        - - PolicyArn: !Sub arn:${AWS::Partition}:eks::aws:cluster-access-policy/AmazonEKSClusterAdminPolicy
            AccessScope: {Type: cluster}

  StatusEntry:
    Type: AWS::EKS::AccessEntry
    Properties:
      ClusterName: !Ref Cluster
      PrincipalArn: {Fn::ImportValue: !Sub "${NoderollStack}-status-role-arn"}
      KubernetesGroups: [noderoll]
      AccessPolicies: !If
        - HasRbac
        - []
        - - PolicyArn: !Sub arn:${AWS::Partition}:eks::aws:cluster-access-policy/AmazonEKSClusterAdminPolicy
            AccessScope: {Type: cluster}

  AuthMapEntry:
    Type: AWS::EKS::AccessEntry
    Properties:
      ClusterName: !Ref Cluster
      PrincipalArn: {Fn::ImportValue: !Sub "${NoderollStack}-authmap-role-arn"}
      KubernetesGroups: [noderoll-authmap]
      AccessPolicies: !If
        - HasRbac
        - []
        - - PolicyArn: !Sub arn:${AWS::Partition}:eks::aws:cluster-access-policy/AmazonEKSClusterAdminPolicy
            AccessScope: {Type: cluster}

Outputs:
  UpdateID:
    Value: !GetAtt Rollout.UpdateID
  HowToConnect:
    Value: !Sub aws eks update-kubeconfig --name ${Cluster} --region ${AWS::Region} --role-arn ${AdminRoleArn}
