terraform {
  required_providers {
    azurerm = {
      source  = "hashicorp/azurerm"
      version = ">= 4.65"
    }
  }
}

# Works on the subscription that ARM_SUBSCRIPTION_ID names.
provider "azurerm" {
  features {}
}

variable "location" {
  description = "The region of the two identities, such as westeurope."
  type        = string
}

variable "state_container_id" {
  description = "The container that holds the states: /subscriptions/…/storageAccounts/<account>/blobServices/default/containers/<name>."
  type        = string
}

variable "apply_roles" {
  description = "The roles that let applies change what your code manages, such as [\"Network Contributor\"]."
  type        = set(string)
}

variable "scope" {
  description = "The id of the resource group or management group that plans read and applies change. By default, the subscription."
  type        = string
  default     = null
}

data "azurerm_subscription" "current" {}

locals {
  audience = "api://AzureADTokenExchange"
  scope    = coalesce(var.scope, data.azurerm_subscription.current.id)
}

resource "azurerm_resource_group" "identities" {
  name     = "${var.name}-identities"
  location = var.location
}

# The identity for plans, which run code that nobody has reviewed. Terrace plans without the state's lease.

resource "azurerm_user_assigned_identity" "plan" {
  name                = "${var.name}-plan"
  location            = azurerm_resource_group.identities.location
  resource_group_name = azurerm_resource_group.identities.name
}

# Azure allows an identity 20 of these: one for each environment.
resource "azurerm_federated_identity_credential" "plan" {
  for_each                  = local.plan_subjects
  name                      = replace("plan-${each.key}", ".", "_")
  user_assigned_identity_id = azurerm_user_assigned_identity.plan.id
  issuer                    = var.terrace_url
  audience                  = [local.audience]
  subject                   = each.value
}

# Reader cannot list a storage account's keys, with which a plan could write the state.
resource "azurerm_role_assignment" "plan" {
  principal_id         = azurerm_user_assigned_identity.plan.principal_id
  principal_type       = "ServicePrincipal"
  role_definition_name = "Reader"
  scope                = local.scope
}

resource "azurerm_role_assignment" "plan_state" {
  principal_id         = azurerm_user_assigned_identity.plan.principal_id
  principal_type       = "ServicePrincipal"
  role_definition_name = "Storage Blob Data Reader"
  scope                = var.state_container_id
}

# The identity for applies of approved plans

resource "azurerm_user_assigned_identity" "apply" {
  name                = "${var.name}-apply"
  location            = azurerm_resource_group.identities.location
  resource_group_name = azurerm_resource_group.identities.name
}

resource "azurerm_federated_identity_credential" "apply" {
  for_each                  = local.apply_subjects
  name                      = replace("apply-${each.key}", ".", "_")
  user_assigned_identity_id = azurerm_user_assigned_identity.apply.id
  issuer                    = var.terrace_url
  audience                  = [local.audience]
  subject                   = each.value
}

resource "azurerm_role_assignment" "apply" {
  for_each             = setunion(["Reader"], var.apply_roles)
  principal_id         = azurerm_user_assigned_identity.apply.principal_id
  principal_type       = "ServicePrincipal"
  role_definition_name = each.value
  scope                = local.scope
}

resource "azurerm_role_assignment" "apply_state" {
  principal_id         = azurerm_user_assigned_identity.apply.principal_id
  principal_type       = "ServicePrincipal"
  role_definition_name = "Storage Blob Data Contributor"
  scope                = var.state_container_id
}

# ARM_USE_AZUREAD has the backend reach the state as the identity itself, and not with the storage account's keys.
# Neither identity may register resource providers, which the provider would otherwise try on every run.
output "terrace_config" {
  value = <<-YAML
    credentials:
      - repos: ${var.repository}
        match: ${local.match}
        plan:
          env:
            ARM_CLIENT_ID: "${azurerm_user_assigned_identity.plan.client_id}"
            ARM_TENANT_ID: "${azurerm_user_assigned_identity.plan.tenant_id}"
            ARM_SUBSCRIPTION_ID: "${data.azurerm_subscription.current.subscription_id}"
            ARM_USE_OIDC: "true"
            ARM_USE_AZUREAD: "true"
            ARM_RESOURCE_PROVIDER_REGISTRATIONS: none
          oidc: { audience: "${local.audience}", file_env: ARM_OIDC_TOKEN_FILE_PATH, subject: environment }
        apply:
          env:
            ARM_CLIENT_ID: "${azurerm_user_assigned_identity.apply.client_id}"
            ARM_TENANT_ID: "${azurerm_user_assigned_identity.apply.tenant_id}"
            ARM_SUBSCRIPTION_ID: "${data.azurerm_subscription.current.subscription_id}"
            ARM_USE_OIDC: "true"
            ARM_USE_AZUREAD: "true"
            ARM_RESOURCE_PROVIDER_REGISTRATIONS: none
          oidc: { audience: "${local.audience}", file_env: ARM_OIDC_TOKEN_FILE_PATH, subject: environment }
  YAML
}
