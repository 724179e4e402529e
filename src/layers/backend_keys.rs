//! Lists, for each type of backend, the settings that say where a state is kept.

/// The settings without which `init` fails, unless an environment variable stands in for them.
pub fn required(kind: &str) -> &'static [&'static str] {
    match kind {
        "s3" => &["bucket", "key"],
        "gcs" | "oss" | "cos" => &["bucket"],
        "oci" => &["bucket", "namespace"],
        "azurerm" => &["storage_account_name", "container_name", "key"],
        "http" => &["address"],
        "pg" => &["conn_str"],
        "consul" => &["path"],
        "kubernetes" => &["secret_suffix"],
        "remote" => &["organization", "workspaces"],
        _ => &[],
    }
}

/// The settings that have defaults, and that lead to another state if they are given.
pub fn optional(kind: &str) -> &'static [&'static str] {
    match kind {
        "gcs" => &["prefix"],
        "oss" | "cos" => &["prefix", "key"],
        "oci" => &["key"],
        "pg" => &["schema_name", "table_name"],
        "consul" => &["address"],
        "kubernetes" => &["namespace"],
        "local" => &["path"],
        _ => &[],
    }
}

/// The settings that tell apart the states of one store, so that two root modules cannot share their values.
pub const NAMING: [&str; 7] = ["key", "prefix", "address", "path", "secret_suffix", "schema_name", "workspaces"];
/// The settings that name the store, which many states may share.
const STORING: [&str; 6] =
    ["bucket", "storage_account_name", "container_name", "conn_str", "organization", "namespace"];

/// Whether an item of a backend config, `key=value`, says as whom to sign in. Another program's identity is not Terrace's.
pub fn is_sign_in(item: &str) -> bool {
    const SIGNS: [&str; 12] = [
        "role",
        "profile",
        "session",
        "external_id",
        "access_key",
        "secret_key",
        "token",
        "password",
        "username",
        "credentials",
        "client_",
        "impersonate",
    ];
    item.split_once('=').is_some_and(|(key, _)| SIGNS.iter().any(|sign| key.contains(sign)))
}

/// The settings of all types of backend that say where a state is.
pub fn all() -> impl Iterator<Item = &'static str> {
    NAMING.into_iter().chain(STORING)
}
