terraform {
  required_providers {
    google = {
      source  = "hashicorp/google"
      version = ">= 5.0"
    }
  }
}

variable "project" {
  description = "The id of the project that plans read and applies change."
  type        = string
}

variable "state_bucket" {
  description = "The name of the Cloud Storage bucket that holds the states."
  type        = string
}

variable "plan_roles" {
  description = "The roles that let plans read what your code manages. Viewer also reads some data, such as BigQuery's; services' own viewer roles are narrower."
  type        = set(string)
  default     = ["roles/viewer", "roles/iam.securityReviewer"]
}

variable "apply_roles" {
  description = "The roles that let applies change what your code manages, such as [\"roles/compute.networkAdmin\"]."
  type        = set(string)
}

# The trust

resource "google_project_service" "sign_in" {
  for_each           = toset(["iam.googleapis.com", "iamcredentials.googleapis.com", "sts.googleapis.com"])
  project            = var.project
  service            = each.value
  disable_on_destroy = false
}

resource "google_iam_workload_identity_pool" "terrace" {
  project                   = var.project
  workload_identity_pool_id = var.name
  depends_on                = [google_project_service.sign_in]
}

resource "google_iam_workload_identity_pool_provider" "terrace" {
  project                            = var.project
  workload_identity_pool_id          = google_iam_workload_identity_pool.terrace.workload_identity_pool_id
  workload_identity_pool_provider_id = var.name
  attribute_condition                = "assertion.repository == '${var.repository}'"

  # google.subject may be 127 bytes at most, which a token's subject can pass.
  attribute_mapping = {
    "google.subject"  = "assertion.run"
    "attribute.scope" = "assertion.sub"
  }

  oidc {
    issuer_uri = var.terrace_url
  }
}

locals {
  audience = "//iam.googleapis.com/${google_iam_workload_identity_pool_provider.terrace.name}"
  holders  = "principalSet://iam.googleapis.com/${google_iam_workload_identity_pool.terrace.name}/attribute.scope"
}

# The service account for plans, which run code that nobody has reviewed. Terrace plans without the state's lock.

resource "google_service_account" "plan" {
  project    = var.project
  account_id = "${var.name}-plan"
  depends_on = [google_project_service.sign_in]
}

resource "google_service_account_iam_member" "plan" {
  for_each           = local.plan_subjects
  service_account_id = google_service_account.plan.name
  role               = "roles/iam.workloadIdentityUser"
  member             = "${local.holders}/${each.value}"
}

resource "google_project_iam_member" "plan" {
  for_each = var.plan_roles
  project  = var.project
  role     = each.value
  member   = google_service_account.plan.member
}

resource "google_storage_bucket_iam_member" "plan_state" {
  bucket = var.state_bucket
  role   = "roles/storage.objectViewer"
  member = google_service_account.plan.member
}

# The service account for applies of approved plans

resource "google_service_account" "apply" {
  project    = var.project
  account_id = "${var.name}-apply"
  depends_on = [google_project_service.sign_in]
}

resource "google_service_account_iam_member" "apply" {
  for_each           = local.apply_subjects
  service_account_id = google_service_account.apply.name
  role               = "roles/iam.workloadIdentityUser"
  member             = "${local.holders}/${each.value}"
}

resource "google_project_iam_member" "apply" {
  for_each = setunion(var.plan_roles, var.apply_roles)
  project  = var.project
  role     = each.value
  member   = google_service_account.apply.member
}

# The lock is an object beside the state.
resource "google_storage_bucket_iam_member" "apply_state" {
  bucket = var.state_bucket
  role   = "roles/storage.objectUser"
  member = google_service_account.apply.member
}

output "terrace_config" {
  value = <<-YAML
    credentials:
      - repos: ${var.repository}
        match: ${local.match}
        plan:
          env: { GOOGLE_IMPERSONATE_SERVICE_ACCOUNT: "${google_service_account.plan.email}" }
          oidc: { audience: "${local.audience}", file_env: GOOGLE_APPLICATION_CREDENTIALS, subject: environment }
        apply:
          env: { GOOGLE_IMPERSONATE_SERVICE_ACCOUNT: "${google_service_account.apply.email}" }
          oidc: { audience: "${local.audience}", file_env: GOOGLE_APPLICATION_CREDENTIALS, subject: environment }
  YAML
}
