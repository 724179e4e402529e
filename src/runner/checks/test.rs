//! The `test` check: runs the engine's `test` for a layer and for the changed modules that the layer calls. The engine
//! keeps a test's state in memory, so no backend is involved.

use std::{ffi::OsStr, fs, path::Path};

use anyhow::{Context as _, ensure};
use serde::Deserialize;

use super::{
    context::CheckContext,
    copy::copy_code,
    results::{Verdict, describe_exit, general_finding},
    tool_dir::ToolDir,
    validate::Diagnostic,
};
use crate::{
    layers::{is_test_file, path},
    run::{Finding, Level},
    runner::Subcommand,
};

/// One line of the output of `test -json`.
#[derive(Deserialize)]
struct Event {
    #[serde(rename = "@testrun")]
    run: Option<String>,
    diagnostic: Option<Diagnostic>,
    test_summary: Option<Summary>,
}

#[derive(Deserialize)]
struct Summary {
    passed: u32,
}

pub(super) async fn run(context: &CheckContext<'_>, changed: &[String]) -> anyhow::Result<Verdict> {
    let layer = context.layer;
    let is_changed = |module: &&String| changed.iter().any(|file| path::is_within(file, module));
    let folders =
        [&layer.dir].into_iter().chain(layer.modules.iter().filter(is_changed).filter(|module| **module != layer.dir));
    let test_dir = context.check.test_directory();
    let folders: Vec<_> = folders.filter(|folder| has_tests(&context.code().join(folder), test_dir)).collect();
    if folders.is_empty() {
        let message = "Neither this layer nor a changed module of it has tests.";
        return Ok(vec![general_finding(Level::Warning, message)].into());
    }
    let mut findings = Vec::new();
    for folder in folders {
        let failures = test_folder(context, folder, test_dir).await;
        findings.extend(failures.with_context(|| format!("The tests of {folder}"))?);
    }
    Ok(findings.into())
}

fn has_tests(folder: &Path, test_dir: &str) -> bool {
    let mut entries = [folder, &folder.join(test_dir)].map(fs::read_dir).into_iter().flatten().flatten().flatten();
    entries.any(|entry| is_test_file(&entry.file_name().to_string_lossy()))
}

/// Runs the tests of one folder, which is the layer's or a module's.
async fn test_folder(context: &CheckContext<'_>, folder: &str, test_dir: &str) -> anyhow::Result<Vec<Finding>> {
    let (initialised, mut session) = (context.terraform_dir()?.path, context.session.clone());
    let is_layer = folder == context.layer.dir;
    // The engine runs directly, because Terragrunt would connect to the unit's and its dependencies' backends.
    session.bypass_terragrunt(if is_layer { initialised.clone() } else { context.code().join(folder) });
    session.env.retain(|name, _| name != OsStr::new("TF_WORKSPACE"));
    if !is_layer {
        session.var_files.clear();
        // A module is tested with the very providers that the layer uses, which also saves downloading them.
        let module = session.dir.clone();
        let is_other = |file: &str| !file.starts_with(".terraform/providers/") && file != ".terraform.lock.hcl";
        let copy_providers = move || copy_code(&initialised, &module, is_other);
        session.workspace.visit_whole(copy_providers).await?;
    }

    let init = session.engine(Subcommand::Init).arg("-backend=false");
    let init = init.arg(format!("-test-directory={test_dir}")).run().await?;
    ensure!(init.status.success(), "{}", init.complaint());
    let output = session.engine(Subcommand::Test).arg("-json").args(&context.check.args).data().run().await?;

    let tool_dir = ToolDir { layer: context.layer, root: context.code(), path: session.dir.clone() };
    let (mut findings, mut summary) = (Vec::new(), None);
    for event in output.text().lines().filter_map(|line| serde_json::from_str::<Event>(line).ok()) {
        let error = event.diagnostic.filter(Diagnostic::is_error);
        findings.extend(error.map(|error| Finding { rule: event.run, ..error.finding(&tool_dir) }));
        summary = event.test_summary.or(summary);
    }
    if findings.is_empty() {
        ensure!(output.status.success(), "{}", describe_exit("test", &output));
        ensure!(summary.is_some_and(|summary| summary.passed > 0), "there are test files, but no test ran.");
    }
    Ok(findings)
}
