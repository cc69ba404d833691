AWSTemplateFormatVersion: "2010-09-09"
Description: Self-managed Windows workers on EKS. noderoll drains and replaces them when the launch configuration changes.

Parameters:
  NoderollStack:
    Type: String
    Default: noderoll
    Description: The noderoll stack. It needs access to the cluster, and an AutoScalingGroupScope that covers this group.
  ClusterName:
    Type: String
  Subnets:
    Type: List<AWS::EC2::Subnet::Id>
  SecurityGroups:
    Type: List<AWS::EC2::SecurityGroup::Id>
    Description: Groups that reach the cluster, such as the cluster's own security group.
  ImageParameter:
    Type: AWS::SSM::Parameter::Value<AWS::EC2::Image::Id>
    Default: /aws/service/ami-windows-latest/Windows_Server-2022-English-Core-EKS_Optimized-1.34/image_id
    Description: Read again at each deployment, so a new AMI starts a rollout.
  ImageId:
    Type: String
    Default: ""
    Description: An AMI to use instead.
  InstanceType:
    Type: String
    Default: m6i.xlarge
  HttpProxy:
    Type: String
    Default: ""
    AllowedPattern: '(https?://[A-Za-z0-9.:-]+)?'
  NoProxy:
    Type: String
    Default: localhost,127.0.0.1,169.254.169.254,.internal
    AllowedPattern: '[A-Za-z0-9.,:/*-]*'

Conditions:
  HasImageId: !Not [!Equals [!Ref ImageId, ""]]

Resources:
  NodeRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement: [{Effect: Allow, Action: sts:AssumeRole, Principal: {Service: !Sub "ec2.${AWS::URLSuffix}"}}]
      ManagedPolicyArns:
        - !Sub arn:${AWS::Partition}:iam::aws:policy/AmazonEKSWorkerNodePolicy
        - !Sub arn:${AWS::Partition}:iam::aws:policy/AmazonEC2ContainerRegistryPullOnly

  # With the role's name, so that noderoll can tell which mapping is this group's.
  NodeProfile:
    Type: AWS::IAM::InstanceProfile
    Properties:
      InstanceProfileName: !Ref NodeRole
      Roles: [!Ref NodeRole]

  NodeMapping:
    Type: Custom::EKSAuthMap
    Properties:
      ServiceToken: {Fn::ImportValue: !Sub "${NoderollStack}-authmap-service-token"}
      ClusterName: !Ref ClusterName
      NodeRoles: [{arn: !GetAtt NodeRole.Arn, type: windows}]

  # For groups that still use one. New AWS accounts cannot create launch configurations: use a launch
  # template there, as in ../kops.
  Launch:
    Type: AWS::AutoScaling::LaunchConfiguration
    Metadata: {cfn-lint: {config: {ignore_checks: [W3697]}}}
    Properties:
      ImageId: !If [HasImageId, !Ref ImageId, !Ref ImageParameter]
      InstanceType: !Ref InstanceType
      IamInstanceProfile: !Ref NodeProfile
      SecurityGroups: !Ref SecurityGroups
      MetadataOptions: {HttpTokens: required, HttpPutResponseHopLimit: 2}
      BlockDeviceMappings:
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 80, VolumeType: gp3, Encrypted: true}}
      UserData:
        Fn::Base64: !Sub |
          <powershell>
          if ('${HttpProxy}') {
            $proxy = @{HTTP_PROXY = '${HttpProxy}'; HTTPS_PROXY = '${HttpProxy}'; NO_PROXY = '${NoProxy}'}
            foreach ($name in $proxy.Keys) {
              [Environment]::SetEnvironmentVariable($name, $proxy[$name], 'Machine')
              Set-Item "env:$name" $proxy[$name]
            }
          }
          & "$env:ProgramFiles\Amazon\EKS\Start-EKSBootstrap.ps1" -EKSClusterName '${ClusterName}'
          </powershell>

  # No UpdatePolicy: CloudFormation only points the group at the new launch configuration.
  Workers:
    Type: AWS::AutoScaling::AutoScalingGroup
    DependsOn: NodeMapping
    Properties:
      LaunchConfigurationName: !Ref Launch
      MinSize: "1"
      DesiredCapacity: "3"
      MaxSize: "4"
      VPCZoneIdentifier: !Ref Subnets
      Tags:
        - {Key: !Sub "kubernetes.io/cluster/${ClusterName}", Value: owned, PropagateAtLaunch: true}

  Rollout:
    Type: Custom::EKSNodeUpdate
    Properties:
      ServiceToken: {Fn::ImportValue: !Sub "${NoderollStack}-nodeupdate-service-token"}
      ClusterName: !Ref ClusterName
      AutoScalingGroups: [!Ref Workers]
      Trigger: !Ref Launch

Outputs:
  NodeInstanceRole:
    Value: !GetAtt NodeRole.Arn
  UpdateID:
    Value: !GetAtt Rollout.UpdateID
