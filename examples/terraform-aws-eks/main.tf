# terraform-aws-eks, whose groups cannot be given ignore_changes. So the managed group is asked for
# what it runs at this moment, and Terraform never finds a version to change.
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
  description = "The EKS cluster to make."
  type        = string
}

variable "kubernetes_version" {
  description = "Of the control plane."
  type        = string
  default     = "1.34"
}

variable "vpc_id" {
  description = "For the cluster."
  type        = string
}

variable "subnet_ids" {
  description = "For the cluster and its nodes."
  type        = list(string)
}

variable "volume_size" {
  description = "Of the nodes, in GiB. A change adds a version to each launch template."
  type        = number
  default     = 20
}

# The first apply finds neither the cluster nor the group.
data "aws_eks_clusters" "all" {}

data "aws_eks_node_groups" "all" {
  count        = contains(data.aws_eks_clusters.all.names, var.cluster_name) ? 1 : 0
  cluster_name = var.cluster_name
}

data "aws_eks_node_group" "general" {
  # The module adds a suffix to the name.
  for_each        = toset([for name in try(data.aws_eks_node_groups.all[0].names, []) : name if can(regex("^general-[0-9a-f]{26}$", name))])
  cluster_name    = var.cluster_name
  node_group_name = each.key
}

locals {
  running = one(values(data.aws_eks_node_group.general))
  disks   = { root = { device_name = "/dev/xvda", ebs = { volume_size = var.volume_size } } }
}

module "eks" {
  source  = "terraform-aws-modules/eks/aws"
  version = "~> 21.19"

  name               = var.cluster_name
  kubernetes_version = var.kubernetes_version
  vpc_id             = var.vpc_id
  subnet_ids         = var.subnet_ids

  eks_managed_node_groups = {
    general = {
      block_device_mappings = local.disks

      # Left out, these follow the template's newest version, the control plane and AWS's newest AMI.
      launch_template_version        = try(local.running.launch_template[0].version, null)
      kubernetes_version             = try(local.running.version, null)
      use_latest_ami_release_version = false
    }
  }

  self_managed_node_groups = {
    workers = {
      block_device_mappings = local.disks

      # By default the module starts an instance refresh, which drains nothing.
      instance_refresh = {}
    }
  }
}

locals {
  general = module.eks.eks_managed_node_groups["general"]
}

output "target" {
  description = "The arguments of noderoll plan and noderoll run."
  value = join(" ", [
    "--cluster ${var.cluster_name}",
    "--nodegroup ${split(":", local.general.node_group_id)[1]}:${local.general.launch_template_latest_version}",
    # The module sets this group's version itself, which moves no node.
    "--asg ${module.eks.self_managed_node_groups["workers"].autoscaling_group_name}",
  ])
}
