# Lets Terrace's runs sign in with no stored key: plans as an identity that only reads, and applies as one that writes.
#
# 1. Save this as main.tf in an empty folder, and apply it as an administrator, once for each account.
# 2. Add what `terraform output -raw terrace_config` prints to the file that TERRACE_CONFIG names, and restart Terrace.

variable "terrace_url" {
  description = "The server's TERRACE_PUBLIC_URL, from which the cloud reads the keys that sign its tokens."
  type        = string
  default     = "https://terrace.example.com"

  validation {
    condition     = can(regex("^https://[^/]+$", var.terrace_url))
    error_message = "Give an https address with no slash at its end."
  }
}

variable "repository" {
  description = "The repository whose layers may sign in, as GitHub spells it, such as acme/infra."
  type        = string

  validation {
    condition     = can(regex("^[\\w.-]+/[\\w.-]+$", var.repository))
    error_message = "Give one repository as owner/name."
  }
}

variable "environments" {
  description = "The environments that deploy here, as `terrace layers` shows them, such as [\"prod\"]. \"\" stands for layers with none."
  type        = set(string)

  validation {
    condition     = length(var.environments) > 0 && alltrue([for name in var.environments : can(regex("^[\\w.-]*$", name))])
    error_message = "Give at least one name, of letters, digits, dots, dashes and underscores."
  }
}

variable "name" {
  description = "What the names of the new resources start with."
  type        = string
  default     = "terrace"
}

locals {
  # The `sub` claims of the tokens, by environment. The phase in them keeps a plan from signing in as an apply.
  plan_subjects  = { for name in var.environments : name => "repo:${var.repository}:environment:${name}:phase:plan" }
  apply_subjects = { for name in var.environments : name => "repo:${var.repository}:environment:${name}:phase:apply" }

  # No selector picks only the layers that have no environment.
  match = contains(var.environments, "") ? jsonencode("**") : jsonencode(var.environments)
}
