//! Writes the title, the text and the file annotations of the check runs `terrace/plan` and `terrace/apply`. The
//! policy's report, with one row for each layer, has already decided whether they pass.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::{
    Context, edits, go_ahead, losses,
    markdown::{clip, code, sentence},
    section, steps, table, words,
};
use crate::{
    common::{ids::IssueNumber, text::count},
    layers::Config,
    policy::{Blocker, CheckState, Checks, Report, Row, Stage, Status, Stop},
    run::{CheckResult, Counts, Failure, Finding, Level},
};

/// GitHub counts a check's text in bytes.
const LIMIT: usize = 65_535;
const FINDINGS_PER_CHECK: usize = 20;
/// How many characters of one layer's error are shown.
const ROOM_FOR_ERROR: usize = 4_000;
/// Annotations are limited because every 50 of them cost a request.
pub const MOST_ANNOTATIONS: usize = 1_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Check {
    Plan,
    Apply,
}

impl Check {
    pub fn name(self) -> &'static str {
        match self {
            Self::Plan => "terrace/plan",
            Self::Apply => "terrace/apply",
        }
    }

    pub fn state(self, checks: Checks) -> CheckState {
        match self {
            Self::Plan => checks.plan,
            Self::Apply => checks.apply,
        }
    }
}

#[derive(Debug)]
pub struct Output {
    pub title: String,
    pub summary: String,
    pub annotations: Vec<Annotation>,
}

/// In the shape that GitHub takes. Its texts are not read as Markdown.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Annotation {
    /// First, so that failures sort before warnings.
    pub annotation_level: &'static str,
    pub path: String,
    pub start_line: u32,
    pub end_line: u32,
    pub title: String,
    pub message: String,
}

impl Output {
    fn plain(title: &str, summary: &str) -> Self {
        Self { title: title.into(), summary: summary.into(), annotations: Vec::new() }
    }

    /// The text for a check that would pass, if it had also passed for the pull request `twin` with the same head.
    pub fn held_by(twin: IssueNumber) -> Self {
        let summary = format!(
            "GitHub shows the same checks on every pull request with this head, and this one has not passed for #{twin}. \
             See to that pull request, close it, or push a commit to only one of the two."
        );
        Self::plain(&format!("#{twin} has the same head"), &summary)
    }

    /// The text for a check run on a commit that the pull request has left.
    pub fn abandoned() -> Self {
        Self::plain("No longer needed", "The pull request has moved on from this commit.")
    }
}

/// The text of one check. That of a check in progress says nothing that would need keeping current.
pub fn output(check: Check, state: CheckState, report: &Report, context: &Context) -> Output {
    if state == CheckState::InProgress {
        let title = match check {
            Check::Plan => "Planning",
            Check::Apply if report.rows.is_empty() && !report.edits.is_empty() => {
                "Waiting for GitHub to report who pushed"
            }
            Check::Apply => "Plans or applies are running",
        };
        return Output::plain(title, "The summary comment in the pull request shows each layer.");
    }
    if state == CheckState::Success && report.stop.is_some() {
        return Output::plain("Repairs .terrace.yml", "Its layers are planned after the merge, under the new rules.");
    }
    let mut parts: Vec<String> = Vec::new();
    let mut annotations = Vec::new();
    let advice = |step: steps::Step| step.line() + "\n\n";
    let title = match check {
        Check::Plan => {
            parts.extend(report.stop.iter().map(|stop| advice(words::stop(stop).into())));
            let powers = go_ahead::list(&report.rows).text;
            parts.extend((!powers.is_empty()).then(|| advice(go_ahead::unblock().into()) + &powers));
            annotations = all_annotations(report);
            if annotations.len() > MOST_ANNOTATIONS {
                let total = annotations.len();
                parts.push(format!("Of {total} findings, the first {MOST_ANNOTATIONS} are marked in the files.\n\n"));
                annotations.truncate(MOST_ANNOTATIONS);
            }
            let plans = report.rows.iter().filter_map(|row| row.plan.as_ref());
            with_losses(plan_title(state, report), losses::in_brief(plans.flat_map(|plan| &plan.summary.losses)))
        }
        Check::Apply => {
            parts.extend(steps::steps(report, &report.rows, &report.edits, context).into_iter().map(advice));
            parts.extend(report.edits.iter().map(edits::section));
            with_losses(apply_title(report), losses::in_brief(report.rows.iter().flat_map(losses::of)))
        }
    };
    parts.extend(report.notes.iter().map(|note| words::note(note) + "\n\n"));
    let mut rows: Vec<&Row> = report.rows.iter().collect();
    rows.sort_by_key(|row| plan_failure(row).is_none());
    match check {
        Check::Plan => parts.extend(rows.into_iter().flat_map(|row| planned(row, context))),
        Check::Apply => parts.push(table::table(&report.rows, LIMIT / 4).text),
    }
    if report.rows.is_empty() && report.stop.is_none() {
        parts.push("This change touches no file that a layer reads.".into());
    }
    Output { title, summary: within_limit(parts), annotations }
}

/// A title is all that shows beside the merge button.
fn with_losses(title: String, losses: Option<String>) -> String {
    losses.map_or(title.clone(), |losses| format!("{title} · {losses}"))
}

fn within_limit(parts: Vec<String>) -> String {
    const CUT: &str = "\nThe rest does not fit here. The summary comment links to every run.";
    let mut text = String::new();
    for part in parts {
        if text.len() + part.len() + CUT.len() > LIMIT {
            return text + CUT;
        }
        text += &part;
    }
    text
}

fn plan_failure(row: &Row) -> Option<&Failure> {
    row.failure.as_ref().filter(|_| row.status == Status::Failed)
}

/// The paragraphs on one layer's plan. They leave out approvals and applies, so that those cause no write to this
/// check.
fn planned(row: &Row, context: &Context) -> Vec<String> {
    let (run, result) = match (plan_failure(row), &row.plan) {
        (Some(failure), _) => (row.run, format!("failed {}", words::cause(failure))),
        (None, Some(plan)) => (Some(plan.run), words::counts(&plan.summary.counts)),
        (None, None) => (None, "has no plan".to_owned()),
    };
    let layer = code(&row.layer);
    let layer = run.map_or(layer.clone(), |run| format!("[{layer}]({})", (context.run_url)(run)));
    let faults = row.blockers.iter().filter_map(|blocker| match blocker {
        Blocker::Fault(fault) => Some(format!("**Set-up:** {}", sentence(fault))),
        _ => None,
    });
    let verdicts = table::checks(row).iter().filter_map(|check| section::verdict(check, FINDINGS_PER_CHECK));
    let mut parts = vec![format!("\n{layer} {result}\n")];
    parts.extend(faults.chain(verdicts).map(|item| format!("- {item}\n")));
    let error = plan_failure(row).and(section::error(row));
    parts.extend(error.map(|message| format!("\n{}", section::error_block(message, ROOM_FOR_ERROR).text)));
    parts
}

fn stop_title(report: &Report) -> Option<String> {
    report.stop.as_ref().map(|stop| words::stop(stop).title.replace('`', ""))
}

fn plan_title(state: CheckState, report: &Report) -> String {
    let total = count(report.rows.len(), "layer");
    let plans = || report.rows.iter().filter_map(|row| row.plan.as_ref()).map(|plan| plan.summary.counts);
    stop_title(report).unwrap_or_else(|| match (state, report.rows.iter().filter_map(plan_failure).count()) {
        _ if report.rows.is_empty() => "No layer is affected".into(),
        (CheckState::Cancelled, _) => "Planning was cancelled".into(),
        (CheckState::ActionRequired, _) => "A second person has to give the go-ahead to plan".into(),
        (CheckState::Success, _) => {
            let sum = |part: fn(Counts) -> u32| plans().map(part).map(u64::from).sum::<u64>();
            format!("{total}: +{} ~{} -{}", sum(|c| c.add), sum(|c| c.change), sum(|c| c.destroy))
        }
        (_, 0) => "A layer's set-up has to be corrected".into(),
        (_, failed) => format!("{failed} of {total} failed"),
    })
}

fn apply_title(report: &Report) -> String {
    let mut tally: BTreeMap<(u8, Status), usize> = BTreeMap::new();
    for row in &report.rows {
        *tally.entry((steps::urgency(row.status), row.status)).or_default() += 1;
    }
    let tally: Vec<String> = tally.iter().map(|((_, status), number)| format!("{status}: {number}")).collect();
    let edit_title = report.edits.iter().find_map(edits::title).filter(|_| report.stop != Some(Stop::Untrusted));
    edit_title.map(String::from).or_else(|| stop_title(report)).unwrap_or_else(|| match report.stage {
        Stage::Closed => "Closed without a merge".into(),
        _ if tally.is_empty() => "Nothing to apply".into(),
        _ => tally.join(" · "),
    })
}

/// A finding in a shared module comes from every layer that calls it, and is marked once.
fn all_annotations(report: &Report) -> Vec<Annotation> {
    let checks = report.rows.iter().flat_map(table::checks);
    let findings = checks.flat_map(|check| check.findings.iter().filter_map(move |finding| annotation(check, finding)));
    let mut all: BTreeSet<Annotation> = findings.collect();
    if let Some(Stop::BreaksRules { line, message } | Stop::BrokenRules { line, message }) = &report.stop {
        let line = line.unwrap_or(1).max(1);
        all.insert(Annotation {
            annotation_level: "failure",
            path: Config::PATH.into(),
            start_line: line,
            end_line: line,
            title: "Terrace cannot read this file".into(),
            message: plain(message),
        });
    }
    all.into_iter().collect()
}

fn annotation(check: &CheckResult, finding: &Finding) -> Option<Annotation> {
    let (first, last) = finding.lines.unwrap_or((1, 1));
    let title = finding.rule.as_ref().map_or(check.name.clone(), |rule| format!("{}: {rule}", check.name));
    Some(Annotation {
        annotation_level: if check.blocking && finding.level == Level::Failure { "failure" } else { "warning" },
        path: finding.path.clone().filter(|path| !path.is_empty())?,
        start_line: first.max(1),
        end_line: last.max(first).max(1),
        title: clip(&title, 255),
        message: plain(&finding.message),
    })
}

/// GitHub refuses an empty message, and one past 64 KB.
fn plain(message: &str) -> String {
    if message.trim().is_empty() { "No message was given.".into() } else { message.chars().take(4_000).collect() }
}
