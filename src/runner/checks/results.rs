//! Turns a tool's output into a check's result, with secrets masked and the size limited.

use anyhow::Context as _;
use serde::de::DeserializeOwned;

use super::CheckResults;
use crate::{
    layers::{Check, Layer, Tool},
    run::{CheckResult, Cost, Finding, Level},
    runner::{Output, Session},
};

const MAX_FINDINGS: usize = 1000;
const MAX_MESSAGE_BYTES: usize = 2000;

/// What one check found. A verdict may quote secrets, so it passes through [`mask_and_limit`] before anyone sees it.
#[derive(Default)]
pub(super) struct Verdict {
    pub findings: Vec<Finding>,
    /// Why the tool could not finish its check.
    pub error: Option<String>,
    pub cost: Option<Cost>,
}

impl From<Vec<Finding>> for Verdict {
    fn from(findings: Vec<Finding>) -> Self {
        Self { findings, ..Self::default() }
    }
}

impl From<anyhow::Error> for Verdict {
    fn from(error: anyhow::Error) -> Self {
        Self { error: Some(format!("{error:#}")), ..Self::default() }
    }
}

impl Verdict {
    /// For a tool that decides by its own settings whether findings fail the check. After exit code 0 they are
    /// warnings, and after one of `failing_codes` they are failures. Any other outcome is an error of the tool.
    pub fn by_exit_status(tool: &str, mut findings: Vec<Finding>, output: &Output, failing_codes: &[i32]) -> Self {
        let is_expected = match output.status.code() {
            Some(0) => {
                findings.iter_mut().for_each(|finding| finding.level = Level::Warning);
                true
            }
            code => code.is_some_and(|code| failing_codes.contains(&code)) && !findings.is_empty(),
        };
        Self { findings, error: (!is_expected).then(|| describe_exit(tool, output)), cost: None }
    }
}

/// A finding that belongs to no file or line.
pub(super) fn general_finding(level: Level, message: impl Into<String>) -> Finding {
    Finding { level, rule: None, message: message.into(), path: None, lines: None }
}

/// The message for a tool that ended in an unexpected way: its exit status, and what it printed.
pub(super) fn describe_exit(tool: &str, output: &Output) -> String {
    let printed = [output.errors(), output.text()].into_iter().find(|text| !text.trim().is_empty()).unwrap_or_default();
    format!("{tool} ended with {}.\n{}", output.status, printed.trim()).trim().to_owned()
}

/// Reads a tool's JSON report.
pub(super) fn parse_report<T: DeserializeOwned>(tool: &str, output: &Output) -> anyhow::Result<T> {
    serde_json::from_slice(&output.stdout).ok().with_context(|| match output.status.success() {
        true => format!("{tool} printed no report that Terrace can read.\n{}", output.text().trim()),
        false => describe_exit(tool, output),
    })
}

/// Makes the verdicts safe to publish: masks the run's secrets and the plan's sensitive values, and applies the limits.
pub(super) fn mask_and_limit(session: &Session<'_>, layer: &Layer, verdicts: Vec<(&Check, Verdict)>) -> CheckResults {
    let sanitize = |text: &str| shorten(session.mask(text).trim().replace('\0', ""));
    let mut checked = CheckResults { results: Vec::new(), cost: None };
    for (check, verdict) in verdicts {
        let mut findings = limit_findings(verdict.findings);
        for finding in &mut findings {
            finding.message = sanitize(&finding.message);
            finding.rule = finding.rule.as_deref().map(sanitize);
        }
        checked.cost = match verdict.cost {
            Some(Cost::Unknown { why }) => Some(Cost::Unknown { why: sanitize(&why) }),
            known => known.or(checked.cost),
        };
        // `max_monthly_increase` already blocks a layer that has no estimate, and leaves the plan on show.
        let has_cost_limit = check.tool == Tool::Infracost && layer.rules.max_monthly_increase.is_some();
        let (name, blocking) = (check.name.clone(), check.blocking && !has_cost_limit);
        checked.results.push(CheckResult { name, blocking, findings, error: verdict.error.as_deref().map(sanitize) });
    }
    checked
}

/// Failures come first, so that warnings never crowd one out.
fn limit_findings(mut findings: Vec<Finding>) -> Vec<Finding> {
    findings.sort_by(|a, b| (b.level, &a.path, a.lines).cmp(&(a.level, &b.path, b.lines)).then_with(|| a.cmp(b)));
    findings.dedup();
    if let Some(level) = findings.get(MAX_FINDINGS).map(|first_left_out| first_left_out.level) {
        let more = findings.len() - MAX_FINDINGS;
        findings.truncate(MAX_FINDINGS);
        findings.push(general_finding(
            level,
            format!("{more} more findings are left out: a check shows {MAX_FINDINGS} at most."),
        ));
    }
    findings
}

/// Cuts out the middle of a long message, since tools say at the end why they gave up.
fn shorten(text: String) -> String {
    if text.len() <= MAX_MESSAGE_BYTES {
        return text;
    }
    let half = MAX_MESSAGE_BYTES / 2;
    format!("{}\n…\n{}", &text[..text.floor_char_boundary(half)], &text[text.ceil_char_boundary(text.len() - half)..])
}
