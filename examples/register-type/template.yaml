AWSTemplateFormatVersion: "2010-09-09"
Description: Registers a CloudFormation resource type, with the roles that its handlers run and log as.

Parameters:
  NoderollStack:
    Type: String
    Default: noderoll
    Description: A noderoll stack with TypeRegistrar=true.
  TypeName:
    Type: String
    AllowedPattern: '[A-Za-z0-9]{2,64}::[A-Za-z0-9]{2,64}::[A-Za-z0-9]{2,64}'
    ConstraintDescription: must read Organization::Service::Name
  PackageBucket:
    Type: String
    AllowedPattern: '[a-z0-9][a-z0-9.-]{1,61}[a-z0-9]'
    ConstraintDescription: must be a bucket's name, without s3://
  PackageKey:
    Type: String
    AllowedPattern: '[^/*?][^*?]*'
    ConstraintDescription: must be an object's key, without a leading slash or a wildcard
    Description: The zip from cfn submit --dry-run. A new key registers a new version.
  SetAsDefault:
    Type: String
    Default: "true"
    AllowedValues: ["true", "false"]
    Description: Make stacks in this account and region use the new version.
  ExecutionPolicyArns:
    Type: CommaDelimitedList
    Default: ""
    Description: Managed policies with the permissions that the type's schema lists for its handlers.
  PassableRoleArns:
    Type: CommaDelimitedList
    Default: ""
    AllowedPattern: '(arn:[^*?]+)?'
    ConstraintDescription: must be roles' ARNs, without wildcards
    Description: Roles that the handlers may pass to AWS, such as a cluster's role.
  CreateClusterAccessRole:
    Type: String
    Default: "true"
    AllowedValues: ["true", "false"]
    Description: Make CloudFormation-Kubernetes-VPC, which Kubernetes types use to reach private clusters. An account can have only one.
  PermissionsBoundary:
    Type: String
    Default: ""
    Description: The ARN of a boundary for every role that this stack makes.

Conditions:
  HasBoundary: !Not [!Equals [!Ref PermissionsBoundary, ""]]
  HasPolicies: !Not [!Equals [!Join ["", !Ref ExecutionPolicyArns], ""]]
  PassesRoles: !Not [!Equals [!Join ["", !Ref PassableRoleArns], ""]]
  MakesClusterAccessRole: !Equals [!Ref CreateClusterAccessRole, "true"]

Resources:
  Registration:
    Type: Custom::RegisterType
    DependsOn: RegistrarGrant
    Properties:
      ServiceToken: {Fn::ImportValue: !Sub "${NoderollStack}-registrar-service-token"}
      TypeName: !Ref TypeName
      SchemaHandlerPackage: !Sub s3://${PackageBucket}/${PackageKey}
      ExecutionRoleArn: !GetAtt ExecutionRole.Arn
      LogRoleArn: !GetAtt LogDeliveryRole.Arn
      LogGroupName: !Ref HandlerLogs
      SetAsDefault: !Ref SetAsDefault

  # By itself the registrar can pass no role and read no package.
  RegistrarGrant:
    Type: AWS::IAM::Policy
    Properties:
      Roles:
        - Fn::ImportValue: !Sub ${NoderollStack}-registrar-role-name
      PolicyName: !Ref AWS::StackName
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: iam:PassRole
            Resource: [!GetAtt ExecutionRole.Arn, !GetAtt LogDeliveryRole.Arn]
          - Effect: Allow
            Action: s3:GetObject
            Resource: !Sub arn:${AWS::Partition}:s3:::${PackageBucket}/${PackageKey}
          - Effect: Allow
            Action: s3:ListBucket
            Resource: !Sub arn:${AWS::Partition}:s3:::${PackageBucket}
          # For a bucket with a KMS key, whichever that is: only through S3, and only for this package.
          - Effect: Allow
            Action: kms:Decrypt
            Resource: !Sub arn:${AWS::Partition}:kms:${AWS::Region}:*:key/*
            Condition:
              StringLike:
                kms:ViaService: s3.*.amazonaws.com
                kms:EncryptionContext:aws:s3:arn:
                  - !Sub arn:${AWS::Partition}:s3:::${PackageBucket}
                  - !Sub arn:${AWS::Partition}:s3:::${PackageBucket}/${PackageKey}

  ExecutionRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: sts:AssumeRole
            Principal: {Service: resources.cloudformation.amazonaws.com}
            Condition: {StringEqualsIfExists: {aws:SourceAccount: !Ref AWS::AccountId}}
      # A handler may run for two hours.
      MaxSessionDuration: 8400
      PermissionsBoundary: !If [HasBoundary, !Ref PermissionsBoundary, !Ref AWS::NoValue]
      ManagedPolicyArns: !If [HasPolicies, !Ref ExecutionPolicyArns, !Ref AWS::NoValue]
      Policies:
        # Named, not referenced: another stack may have made the role.
        - PolicyName: pass-cluster-access-role
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: iam:PassRole
                Resource: !Sub arn:${AWS::Partition}:iam::${AWS::AccountId}:role/CloudFormation-Kubernetes-VPC
        - !If
          - PassesRoles
          - PolicyName: pass-listed-roles
            PolicyDocument:
              Version: "2012-10-17"
              Statement: [{Effect: Allow, Action: iam:PassRole, Resource: !Ref PassableRoleArns}]
          - !Ref AWS::NoValue

  HandlerLogs:
    Type: AWS::Logs::LogGroup
    Properties:
      RetentionInDays: 90

  LogDeliveryRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Allow
            Action: sts:AssumeRole
            Principal: {Service: [cloudformation.amazonaws.com, resources.cloudformation.amazonaws.com]}
            Condition: {StringEqualsIfExists: {aws:SourceAccount: !Ref AWS::AccountId}}
      PermissionsBoundary: !If [HasBoundary, !Ref PermissionsBoundary, !Ref AWS::NoValue]
      Policies:
        - PolicyName: deliver
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: [logs:CreateLogGroup, logs:CreateLogStream, logs:DescribeLogStreams, logs:PutLogEvents]
                Resource: !GetAtt HandlerLogs.Arn
              - Effect: Allow
                Action: [cloudwatch:ListMetrics, cloudwatch:PutMetricData, logs:DescribeLogGroups]
                Resource: "*"

  ClusterAccessRole:
    Type: AWS::IAM::Role
    Condition: MakesClusterAccessRole
    Properties:
      RoleName: CloudFormation-Kubernetes-VPC
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement: [{Effect: Allow, Action: sts:AssumeRole, Principal: {Service: lambda.amazonaws.com}}]
      PermissionsBoundary: !If [HasBoundary, !Ref PermissionsBoundary, !Ref AWS::NoValue]
      ManagedPolicyArns:
        - !Sub arn:${AWS::Partition}:iam::aws:policy/service-role/AWSLambdaVPCAccessExecutionRole

Outputs:
  TypeArn:
    Value: !GetAtt Registration.TypeArn
  TypeVersionArn:
    Value: !GetAtt Registration.TypeVersionArn
  VersionId:
    Value: !GetAtt Registration.VersionId
  ExecutionRoleArn:
    Value: !GetAtt ExecutionRole.Arn
  LogGroup:
    Value: !Ref HandlerLogs
