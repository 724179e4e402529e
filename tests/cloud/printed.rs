//! The code that `terrace credentials` prints, with the real providers.

use std::fs;

use tempfile::TempDir;

use crate::{
    BUCKET, PUBLIC_URL,
    kit::{Output, prelude::*, tools},
    moto::{Moto, REGION},
};

/// The engines' own configuration, which has them take providers from `.tools` and from nowhere else.
pub struct Providers(TempDir);

impl Providers {
    pub fn installed() -> Self {
        let mirror = |name| {
            let path = tools::project(&format!(".tools/{name}/plugins")).canonicalize().unwrap();
            format!("  filesystem_mirror {{ path = {path:?} }}\n")
        };
        let providers = Self(tools::scratch());
        let mirrors = ["aws", "clouds"].map(mirror).concat();
        fs::write(providers.cli_config(), format!("provider_installation {{\n{mirrors}}}\n")).unwrap();
        providers
    }

    pub fn cli_config(&self) -> String {
        self.0.path().join("cli.tfrc").display().to_string()
    }
}

/// A folder with the code for this cloud, after `init`.
fn initialised(cloud: &str, providers: &Providers) -> Checkout {
    let folder = Checkout::new(file("README.md", "")).env("TF_CLI_CONFIG_FILE", &providers.cli_config());
    let code = folder.terrace(&["credentials", cloud, "--public-url", PUBLIC_URL]).succeeds().stdout;
    // Both engines find the mirrored providers under this name.
    folder.write(file("main.tf", code.replace("\"hashicorp/", "\"registry.terraform.io/hashicorp/")));
    engine(&folder, &["init"]);
    folder
}

#[track_caller]
fn engine(folder: &Checkout, arguments: &[&str]) -> String {
    Output::of(folder.command(tools::default_engine()).args(arguments).arg("-no-color")).succeeds().stdout
}

/// There is no stand-in for Azure or Google Cloud, so this only checks the code against the provider's schema.
pub fn validate(cloud: &str, providers: &Providers) {
    let report = engine(&initialised(cloud, providers), &["validate"]);
    assert!(!report.contains("Warning"), "{report}");
}

/// Applies the code for AWS as an administrator would. Returns the entry for `TERRACE_CONFIG` that it gives.
pub fn apply_for_aws(moto: &Moto, providers: &Providers) -> String {
    let variables = [
        ("AWS_ACCESS_KEY_ID", "administrator"),
        ("AWS_SECRET_ACCESS_KEY", "administrator"),
        ("AWS_REGION", REGION),
        ("AWS_ENDPOINT_URL", &moto.url),
        // A call that missed the endpoint would end at moto too.
        ("HTTPS_PROXY", &moto.url),
        ("TF_VAR_repository", "acme/infra"),
        ("TF_VAR_environments", r#"["staging", "prod"]"#),
        ("TF_VAR_state_bucket", BUCKET),
        ("TF_VAR_state_lock_table", "acme-locks"),
        ("TF_VAR_state_kms_key_arn", "arn:aws:kms:us-east-1:123456789012:key/states"),
        ("TF_VAR_apply_policy_arns", r#"["arn:aws:iam::aws:policy/AmazonVPCFullAccess"]"#),
    ];
    let folder = variables.into_iter().fold(initialised("aws", providers), |it, (name, value)| it.env(name, value));
    engine(&folder, &["apply", "-auto-approve"]);
    let entry = Output::of(folder.command(tools::default_engine()).args(["output", "-raw", "terrace_config"]));

    let [plan, apply] = ["terrace-plan", "terrace-apply"].map(|name| moto.role(name));
    let state = format!("arn:aws:s3:::{BUCKET}/prod/app.tfstate");
    assert_eq!(moto.policies_attached_to("terrace-plan"), ["ReadOnlyAccess"]);
    assert_eq!(moto.policies_attached_to("terrace-apply"), ["AmazonVPCFullAccess"]);
    assert!(!plan.allows("s3:PutObject", &state) && !plan.allows("s3:PutObject", &format!("{state}.tflock")));
    assert!(!apply.allows("s3:DeleteObject", &state));
    entry.succeeds().stdout
}
