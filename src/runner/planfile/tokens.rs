//! Data sources that fetch a short-lived token. A saved plan keeps the token, so its apply has to come soon, and uses
//! the identity that made the plan.

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct TokenSource {
    pub data_source: &'static str,
    /// The provider's way to fetch the same token anew at the apply, if it has one.
    pub ephemeral_resource: Option<&'static str>,
}

const fn with_ephemeral_twin(name: &'static str) -> TokenSource {
    TokenSource { data_source: name, ephemeral_resource: Some(name) }
}

/// Each token stops working within an hour.
const TOKEN_SOURCES: &[TokenSource] = &[
    TokenSource { data_source: "aws_codeartifact_authorization_token", ephemeral_resource: None },
    with_ephemeral_twin("aws_ecr_authorization_token"),
    with_ephemeral_twin("aws_ecrpublic_authorization_token"),
    with_ephemeral_twin("aws_eks_cluster_auth"),
    TokenSource { data_source: "github_app_token", ephemeral_resource: None },
    with_ephemeral_twin("google_client_config"),
    with_ephemeral_twin("google_service_account_access_token"),
    with_ephemeral_twin("google_service_account_id_token"),
    with_ephemeral_twin("vault_aws_access_credentials"),
    with_ephemeral_twin("vault_azure_access_credentials"),
    TokenSource { data_source: "vault_kubernetes_service_account_token", ephemeral_resource: None },
];

impl TokenSource {
    /// The source that a resource of the state is, if it is one. `mode` is `managed` or `data`.
    pub(super) fn of(mode: &str, resource_type: &str) -> Option<&'static Self> {
        TOKEN_SOURCES.iter().find(|source| mode == "data" && source.data_source == resource_type)
    }
}
