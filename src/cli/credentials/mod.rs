//! `terrace credentials`: prints the Terraform by which a cloud trusts Terrace's OIDC tokens, with one identity for plans
//! and one for applies. Its output is the matching entry of `credentials` in `TERRACE_CONFIG`.

use std::process::ExitCode;

use clap::ValueEnum;
use url::Url;

use super::output;
use crate::settings;

/// The variables that every cloud's code has.
const COMMON: &str = include_str!("common.tf");
/// The line of `common.tf` that is given the server's address, or taken out if that is not known.
const DEFAULT_URL: &str = "  default     = \"https://terrace.example.com\"\n";

#[derive(clap::Args)]
pub struct Args {
    #[arg(ignore_case = true)]
    cloud: Cloud,

    /// Where the cloud reaches the server, which issues the tokens [default: Terraform asks]
    #[arg(long, env = "TERRACE_PUBLIC_URL", value_name = "TERRACE_PUBLIC_URL", value_parser = settings::origin)]
    public_url: Option<Url>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Cloud {
    Aws,
    Azure,
    #[value(alias = "gcp")]
    Google,
}

pub fn run(Args { cloud, public_url }: Args) -> anyhow::Result<ExitCode> {
    let default_url = match public_url {
        Some(url) => {
            if url.scheme() != "https" {
                eprintln!(
                    "warning: clouds trust only an issuer with an https address, and TERRACE_PUBLIC_URL has none"
                );
            }
            let quoted = serde_json::to_string(&url.origin().ascii_serialization())?.replace("${", "$${");
            format!("  default     = {quoted}\n")
        }
        None => {
            eprintln!("note: TERRACE_PUBLIC_URL is not set, so the variable `terrace_url` has no default");
            String::new()
        }
    };
    let code = match cloud {
        Cloud::Aws => include_str!("aws.tf"),
        Cloud::Azure => include_str!("azure.tf"),
        Cloud::Google => include_str!("google.tf"),
    };
    output::print(format!("{}\n{code}", COMMON.replace(DEFAULT_URL, &default_url)))?;
    Ok(ExitCode::SUCCESS)
}
