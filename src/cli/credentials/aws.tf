terraform {
  required_providers {
    aws = {
      source  = "hashicorp/aws"
      version = ">= 5.81"
    }
  }
}

variable "state_bucket" {
  description = "The name of the S3 bucket that holds the states."
  type        = string
}

variable "state_lock_table" {
  description = "The name of the DynamoDB table, if the backend has a `dynamodb_table`. `use_lockfile` needs none."
  type        = string
  default     = null
}

variable "state_kms_key_arn" {
  description = "The KMS key that encrypts the states, if it is one of your own."
  type        = string
  default     = null
}

variable "plan_readable_objects" {
  description = "The S3 objects that your code manages or reads, and so plans have to, such as [\"acme-assets/site/*\"]."
  type        = list(string)
  default     = []
}

variable "apply_policy_arns" {
  description = "The policies that let applies change what your code manages, such as [\"arn:aws:iam::aws:policy/AmazonVPCFullAccess\"]."
  type        = set(string)
}

data "aws_partition" "current" {}

data "aws_caller_identity" "current" {}

locals {
  audience = "sts.amazonaws.com"
  issuer   = trimprefix(var.terrace_url, "https://")
  arn      = "arn:${data.aws_partition.current.partition}"

  bucket      = "${local.arn}:s3:::${var.state_bucket}"
  lock_tables = [for name in compact([var.state_lock_table]) : "${local.arn}:dynamodb:*:${data.aws_caller_identity.current.account_id}:table/${name}"]
  kms_keys    = compact([var.state_kms_key_arn])
}

# The trust

resource "aws_iam_openid_connect_provider" "terrace" {
  url            = var.terrace_url
  client_id_list = [local.audience]
}

data "aws_iam_policy_document" "trust" {
  for_each = { plan = local.plan_subjects, apply = local.apply_subjects }

  statement {
    actions = ["sts:AssumeRoleWithWebIdentity"]

    principals {
      type        = "Federated"
      identifiers = [aws_iam_openid_connect_provider.terrace.arn]
    }

    condition {
      test     = "StringEquals"
      variable = "${local.issuer}:aud"
      values   = [local.audience]
    }

    condition {
      test     = "StringEquals"
      variable = "${local.issuer}:sub"
      values   = values(each.value)
    }
  }
}

# The role for plans, which run code that nobody has reviewed. Terrace plans without the state's lock.

resource "aws_iam_role" "plan" {
  name               = "${var.name}-plan"
  assume_role_policy = data.aws_iam_policy_document.trust["plan"].json
}

resource "aws_iam_role_policy_attachment" "plan" {
  role       = aws_iam_role.plan.name
  policy_arn = "${local.arn}:iam::aws:policy/ReadOnlyAccess"
}

resource "aws_iam_role_policy" "plan" {
  name   = "terrace"
  role   = aws_iam_role.plan.name
  policy = data.aws_iam_policy_document.plan.json
}

data "aws_iam_policy_document" "plan" {
  # Without ListBucket, the backend cannot tell a state that is missing from one that it may not read.
  statement {
    sid       = "ReadStates"
    actions   = ["s3:ListBucket", "s3:GetObject"]
    resources = [local.bucket, "${local.bucket}/*"]
  }

  dynamic "statement" {
    for_each = local.kms_keys
    content {
      sid       = "DecryptStates"
      actions   = ["kms:Decrypt"]
      resources = [statement.value]
    }
  }

  # ReadOnlyAccess also reads your data, takes messages off queues, and signs in as your application's users.
  statement {
    sid    = "ReadNoOtherObjectsOrItems"
    effect = "Deny"
    actions = [
      "s3:GetObject", "s3:GetObjectVersion",
      "dynamodb:GetItem", "dynamodb:BatchGetItem", "dynamodb:Query", "dynamodb:Scan", "dynamodb:PartiQLSelect", "dynamodb:GetRecords",
    ]
    # The backend reads each state's checksum from the lock table.
    not_resources = concat(["${local.bucket}/*"], local.lock_tables, formatlist("${local.arn}:s3:::%s", var.plan_readable_objects))
  }

  statement {
    sid    = "ReadNoMessagesLogsOrSignIns"
    effect = "Deny"
    actions = [
      "sqs:ReceiveMessage", "kinesis:GetRecords",
      "logs:GetLogEvents", "logs:FilterLogEvents", "logs:StartQuery", "logs:StartLiveTail",
      "ec2:GetPasswordData", "ec2:GetConsoleOutput", "ec2:GetConsoleScreenshot",
      "cognito-identity:GetCredentialsForIdentity", "cognito-identity:GetOpenIdToken*",
    ]
    resources = ["*"]
  }
}

# The role for applies of approved plans

resource "aws_iam_role" "apply" {
  name               = "${var.name}-apply"
  assume_role_policy = data.aws_iam_policy_document.trust["apply"].json
}

resource "aws_iam_role_policy_attachment" "apply" {
  for_each   = var.apply_policy_arns
  role       = aws_iam_role.apply.name
  policy_arn = each.value
}

resource "aws_iam_role_policy" "apply" {
  name   = "terrace"
  role   = aws_iam_role.apply.name
  policy = data.aws_iam_policy_document.apply.json
}

data "aws_iam_policy_document" "apply" {
  statement {
    sid       = "WriteStates"
    actions   = ["s3:ListBucket", "s3:GetObject", "s3:PutObject"]
    resources = [local.bucket, "${local.bucket}/*"]
  }

  statement {
    sid       = "ReleaseLockFiles"
    actions   = ["s3:DeleteObject"]
    resources = ["${local.bucket}/*.tflock"]
  }

  dynamic "statement" {
    for_each = local.lock_tables
    content {
      sid       = "LockInTable"
      actions   = ["dynamodb:DescribeTable", "dynamodb:GetItem", "dynamodb:PutItem", "dynamodb:DeleteItem"]
      resources = [statement.value]
    }
  }

  dynamic "statement" {
    for_each = local.kms_keys
    content {
      sid       = "EncryptStates"
      actions   = ["kms:Decrypt", "kms:Encrypt", "kms:GenerateDataKey"]
      resources = [statement.value]
    }
  }
}

output "terrace_config" {
  value = <<-YAML
    credentials:
      - repos: ${var.repository}
        match: ${local.match}
        plan:
          env: { AWS_ROLE_ARN: "${aws_iam_role.plan.arn}" }
          oidc: { audience: ${local.audience}, file_env: AWS_WEB_IDENTITY_TOKEN_FILE, subject: environment }
        apply:
          env: { AWS_ROLE_ARN: "${aws_iam_role.apply.arn}" }
          oidc: { audience: ${local.audience}, file_env: AWS_WEB_IDENTITY_TOKEN_FILE, subject: environment }
  YAML
}
