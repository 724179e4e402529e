//! The `conftest` check: applies the default branch's Rego policies to the plan's JSON.

use anyhow::ensure;
use serde::Deserialize;

use super::{
    context::CheckContext,
    results::{Verdict, describe_exit, general_finding, parse_report},
};
use crate::{layers::trusted::POLICY_DIR, run::Level};

/// One entry of conftest's JSON report: the results of one Rego package.
#[derive(Deserialize)]
struct Namespace {
    successes: usize,
    #[serde(default)]
    warnings: Vec<Message>,
    #[serde(default)]
    failures: Vec<Message>,
    #[serde(default)]
    exceptions: Vec<Message>,
}

#[derive(Deserialize)]
struct Message {
    msg: String,
}

pub(super) async fn run(context: &CheckContext<'_>, plan_json: Option<&[u8]>) -> anyhow::Result<Verdict> {
    let mut command =
        context.tool("conftest")?.arg("test").args(context.config_arg(&["--config-file", "-c"], &["conftest.toml"]));
    if !context.has_flag(&["--policy", "-p"]) {
        let policy = context.code().join(POLICY_DIR);
        ensure!(
            policy.is_dir(),
            "conftest has no policy to apply: the default branch has no {POLICY_DIR}/ folder at its top."
        );
        command = command.arg("--policy").arg(policy);
    }
    if !context.has_flag(&["--namespace", "-n"]) {
        command = command.arg("--all-namespaces");
    }
    let command = command.args(&context.check.args).args(["--parser=json", "--output=json", "--no-color"]);
    let output = command.arg(context.write_plan(plan_json).await?).run().await?;
    let namespaces: Option<Vec<Namespace>> = parse_report("conftest", &output)?;

    let (mut findings, mut rules) = (Vec::new(), 0);
    for Namespace { successes, warnings, failures, exceptions } in namespaces.into_iter().flatten() {
        rules += successes + warnings.len() + failures.len() + exceptions.len();
        findings.extend(failures.into_iter().map(|failure| general_finding(Level::Failure, failure.msg)));
        findings.extend(warnings.into_iter().map(|warning| general_finding(Level::Warning, warning.msg)));
    }
    ensure!(rules > 0, "conftest has no policy to apply: it found no `deny`, `violation` or `warn` rule.");
    if !output.status.success() && findings.iter().all(|finding| finding.level == Level::Warning) {
        // Only `--fail-on-warn` makes conftest exit with 1 for warnings alone, and then they count as failures.
        ensure!(output.status.code() == Some(1) && !findings.is_empty(), "{}", describe_exit("conftest", &output));
        findings.iter_mut().for_each(|finding| finding.level = Level::Failure);
    }
    Ok(findings.into())
}
