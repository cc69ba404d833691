# A managed and a self-managed group whose launch templates Terraform writes, and noderoll rolls out.
#
#   tofu apply                                     adds template versions, and moves no node
#   noderoll run $(tofu output -raw target)        replaces the nodes

terraform {
  required_providers {
    aws = {
      source  = "hashicorp/aws"
      version = ">= 6.28"
    }
  }
}

variable "cluster_name" {
  description = "An EKS cluster that exists."
  type        = string
}

variable "subnet_ids" {
  description = "For the nodes."
  type        = list(string)
}

variable "node_role_name" {
  description = "A role that the cluster takes as a node, with an instance profile of the same name."
  type        = string
}

variable "image_id" {
  description = "The AL2023 AMI of the self-managed nodes."
  type        = string
}

variable "instance_type" {
  description = "For both groups."
  type        = string
  default     = "m6i.large"
}

data "aws_eks_cluster" "this" {
  name = var.cluster_name
}

data "aws_iam_role" "node" {
  name = var.node_role_name
}

resource "aws_launch_template" "general" {
  name          = "${var.cluster_name}-general"
  instance_type = var.instance_type
}

resource "aws_eks_node_group" "general" {
  cluster_name    = var.cluster_name
  node_group_name = "general"
  node_role_arn   = data.aws_iam_role.node.arn
  subnet_ids      = var.subnet_ids
  ami_type        = "AL2023_x86_64_STANDARD"

  launch_template {
    id      = aws_launch_template.general.id
    version = aws_launch_template.general.latest_version
  }

  scaling_config {
    min_size     = 1
    desired_size = 3
    max_size     = 6
  }

  # Terraform would otherwise start EKS's update itself, or undo noderoll's.
  lifecycle {
    ignore_changes = [launch_template[0].version, release_version, version, scaling_config[0].desired_size]
  }
}

resource "aws_launch_template" "workers" {
  name          = "${var.cluster_name}-workers"
  image_id      = var.image_id
  instance_type = var.instance_type

  iam_instance_profile {
    name = var.node_role_name
  }

  vpc_security_group_ids = [data.aws_eks_cluster.this.vpc_config[0].cluster_security_group_id]
  user_data = base64encode(yamlencode({
    apiVersion = "node.eks.aws/v1alpha1"
    kind       = "NodeConfig"
    spec = {
      cluster = {
        name                 = var.cluster_name
        apiServerEndpoint    = data.aws_eks_cluster.this.endpoint
        certificateAuthority = data.aws_eks_cluster.this.certificate_authority[0].data
        cidr                 = data.aws_eks_cluster.this.kubernetes_network_config[0].service_ipv4_cidr
      }
    }
  }))
}

# It has no instance_refresh block, which would replace the nodes without draining them.
resource "aws_autoscaling_group" "workers" {
  name                = "workers"
  min_size            = 1
  desired_capacity    = 3
  max_size            = 3
  vpc_zone_identifier = var.subnet_ids

  launch_template {
    id      = aws_launch_template.workers.id
    version = aws_launch_template.workers.latest_version
  }

  # caller-policy.json allows changes only to groups with this tag.
  tag {
    key                 = "kubernetes.io/cluster/${var.cluster_name}"
    value               = "owned"
    propagate_at_launch = true
  }

  # noderoll sets the version, so that it can set the old one again if the new nodes fail.
  lifecycle {
    ignore_changes = [launch_template[0].version, desired_capacity]
  }
}

output "target" {
  description = "The arguments of noderoll plan and noderoll run."
  value = join(" ", [
    "--cluster ${var.cluster_name}",
    "--nodegroup ${aws_eks_node_group.general.node_group_name}:${aws_launch_template.general.latest_version}",
    "--asg ${aws_autoscaling_group.workers.name}:${aws_launch_template.workers.latest_version}",
  ])
}
