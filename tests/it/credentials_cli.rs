//! `terrace credentials`. `make test-cloud` tries its code with the real providers.

use regex::Regex;

use crate::kit::{Output, prelude::*, tools};

const CLOUDS: [&str; 3] = ["aws", "azure", "google"];

#[test]
fn the_code_is_formatted_and_names_the_server_if_that_is_known() {
    let folder = Checkout::new(file("README.md", ""));
    for cloud in CLOUDS {
        let known = folder.terrace(&["credentials", cloud, "--public-url", "https://Terrace.acme.example/"]).succeeds();
        let unknown = folder.terrace(&["credentials", cloud]).succeeds();

        assert!(known.stdout.contains("default     = \"https://terrace.acme.example\"\n") && known.stderr.is_empty());
        assert!(!unknown.stdout.contains(".example") && unknown.stderr.contains("TERRACE_PUBLIC_URL is not set"));
        folder.write(file(&format!("{cloud}-known.tf"), known.stdout) + file(&format!("{cloud}.tf"), unknown.stdout));
    }
    Output::of(folder.command(tools::default_engine()).args(["fmt", "-check", "-diff"])).succeeds();

    let plain = folder.terrace(&["credentials", "aws", "--public-url", "http://127.0.0.1:4680"]);
    assert!(plain.stderr.contains("only an issuer with an https address"));
    assert!(folder.terrace(&["credentials", "oracle"]).fails().stderr.contains("aws, azure, google"));
}

#[test]
fn the_server_accepts_the_entry_that_the_code_gives() {
    let (folder, world) = (Checkout::new(file("README.md", "")), World::create());
    let interpolation = Regex::new(r"\$\{[^}]*\}").unwrap();
    for cloud in CLOUDS {
        let code = folder.terrace(&["credentials", cloud]).succeeds().stdout;
        let template = code.split("YAML\n").nth(1).unwrap();
        let entry = interpolation.replace_all(template, "acme/infra");

        let findings = world.server().config(&entry).run(&["doctor"]).stdout;

        assert!(entry.contains("credentials:") && findings.contains("ok       config"), "{findings}");
    }
}
