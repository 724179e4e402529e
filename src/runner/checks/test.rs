//! The engine's `test`, for a layer and the changed modules that it calls. The engine keeps a test's state in memory.

use std::{ffi::OsStr, fs, path::Path};

use anyhow::{Context as _, ensure};
use serde::Deserialize;

use super::{
    desk::{Desk, copy_code},
    place::Place,
    results::{Verdict, crashed, remark},
    validate::Diagnostic,
};
use crate::{
    layers::path,
    run::{Finding, Level},
};

const ENDINGS: [&str; 4] = [".tftest.hcl", ".tftest.json", ".tofutest.hcl", ".tofutest.json"];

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

pub(super) async fn run(desk: &Desk<'_>, changed: &[String]) -> anyhow::Result<Verdict> {
    let layer = desk.layer;
    let is_changed = |module: &&String| changed.iter().any(|file| path::is_within(file, module));
    let folders =
        [&layer.dir].into_iter().chain(layer.modules.iter().filter(is_changed).filter(|it| **it != layer.dir));
    let tests = desk.check.test_directory();
    let folders: Vec<_> = folders.filter(|folder| has_tests(&desk.code().join(folder), tests)).collect();
    if folders.is_empty() {
        return Ok(vec![remark(Level::Warning, "Neither this layer nor a changed module of it has tests.")].into());
    }
    let mut findings = Vec::new();
    for folder in folders {
        findings.extend(test(desk, folder, tests).await.with_context(|| format!("The tests of {folder}"))?);
    }
    Ok(findings.into())
}

fn has_tests(folder: &Path, tests: &str) -> bool {
    let mut entries = [folder, &folder.join(tests)].map(fs::read_dir).into_iter().flatten().flatten().flatten();
    entries.any(|entry| ENDINGS.iter().any(|ending| entry.file_name().to_string_lossy().ends_with(ending)))
}

async fn test(desk: &Desk<'_>, folder: &str, tests: &str) -> anyhow::Result<Vec<Finding>> {
    let (initialised, mut session) = (desk.place()?.dir, desk.session.clone());
    let is_layer = folder == desk.layer.dir;
    // Terragrunt would connect to the unit's backend, and to those of its dependencies.
    session.toolchain.terragrunt = None;
    session.env.retain(|name, _| name != OsStr::new("TF_WORKSPACE"));
    session.dir = if is_layer { initialised.clone() } else { desk.code().join(folder) };
    let (var_files, early_var_files) = match is_layer {
        true => (desk.session.var_files(), desk.session.early_var_files()),
        false => Default::default(),
    };
    if !is_layer {
        // A module is tested with the very providers that the layer uses, which also saves downloading them.
        let module = session.dir.clone();
        let is_other = |file: &str| !file.starts_with(".terraform/providers/") && file != ".terraform.lock.hcl";
        let lend = move || copy_code(&initialised, &module, is_other);
        session.workspace.visit_whole(lend).await?;
    }

    let init = session.engine(&["init", "-backend=false", "-input=false", "-no-color"]);
    let init = init.arg(format!("-test-directory={tests}")).args(early_var_files).run().await?;
    ensure!(init.status.success(), "{}", init.complaint());
    let output = session.engine(&["test", "-json"]).args(var_files).args(&desk.check.args).data().run().await?;

    let place = Place { layer: desk.layer, root: desk.code(), dir: session.dir.clone() };
    let (mut findings, mut summary) = (Vec::new(), None);
    for event in output.text().lines().filter_map(|line| serde_json::from_str::<Event>(line).ok()) {
        let error = event.diagnostic.filter(Diagnostic::is_error);
        findings.extend(error.map(|error| Finding { rule: event.run, ..error.finding(&place) }));
        summary = event.test_summary.or(summary);
    }
    if findings.is_empty() {
        ensure!(output.status.success(), "{}", crashed("test", &output));
        ensure!(summary.is_some_and(|summary| summary.passed > 0), "there are test files, but no test ran.");
    }
    Ok(findings)
}
