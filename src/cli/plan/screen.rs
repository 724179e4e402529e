//! The output of `terrace plan`. Plans go to standard output. Progress goes to standard error: spinners on a terminal,
//! and plain lines elsewhere.

use std::{
    io::{self, Write},
    time::Duration,
};

use indicatif::{MultiProgress, ProgressBar, ProgressFinish};

use crate::{
    common::ids::LayerName,
    layers::{Layer, Mode, routine_entries},
    report,
    run::{CheckResult, Cost, Failure, Finding, Level, LossKind, PlanSummary},
    runner::{Error, Planned},
};

pub struct Screen {
    spinners: MultiProgress,
    layers: usize,
}

pub struct Row {
    pub layer: LayerName,
    verdict: String,
}

impl Screen {
    pub fn new(layers: usize) -> Self {
        Self { spinners: MultiProgress::new(), layers }
    }

    /// Shows that the layer is being planned, until the returned spinner is dropped.
    pub fn start(&self, layer: &Layer) -> ProgressBar {
        let message = format!("Planning {}", layer.name);
        if self.spinners.is_hidden() {
            eprintln!("{message}");
        }
        let spinner =
            self.spinners.add(ProgressBar::new_spinner().with_message(message).with_finish(ProgressFinish::AndClear));
        spinner.enable_steady_tick(Duration::from_millis(100));
        spinner
    }

    pub fn show(&self, layer: &Layer, result: &Result<Planned, Error>) -> io::Result<Row> {
        let verdict = match result {
            Ok(planned) if Failure::of_checks(&planned.summary).is_some() => "failed".to_owned(),
            Ok(planned) if planned.summary.counts.is_empty() => "no changes".to_owned(),
            Ok(planned) => report::counts(&planned.summary.counts),
            Err(Error::Failed(_)) => "failed".to_owned(),
            Err(Error::Stopped) => "cancelled".to_owned(),
        };
        self.spinners.suspend(|| {
            for fault in &layer.faults {
                eprintln!("warning: {} cannot be applied: {fault}", layer.name);
            }
            let mut out = io::stdout().lock();
            writeln!(out, "== {}: {verdict}\n", layer.name)?;
            for paragraph in paragraphs(layer, result).iter().filter(|paragraph| !paragraph.is_empty()) {
                writeln!(out, "{}\n", printable(paragraph))?;
            }
            Ok(Row { layer: layer.name.clone(), verdict })
        })
    }

    /// Prints one line for each layer, if there was more than one layer.
    pub fn finish(&self, rows: &[Row]) -> io::Result<()> {
        let width = rows.iter().map(|row| row.layer.chars().count()).max().unwrap_or(0);
        let mut rows = rows.iter().filter(|_| self.layers > 1);
        rows.try_for_each(|row| writeln!(io::stdout(), "{:width$}  {}", row.layer.as_str(), row.verdict))
    }
}

fn paragraphs(layer: &Layer, result: &Result<Planned, Error>) -> Vec<String> {
    match result {
        Ok(Planned { summary, text, .. }) => {
            let losses = summary.losses.iter().map(|loss| match loss.kind {
                LossKind::Destroyed => format!("Destroys {}", loss.address),
                LossKind::Replaced => format!("Replaces {}", loss.address),
            });
            let cost = summary.cost.iter().map(|cost| match cost {
                Cost::Monthly { difference, currency } => format!("Monthly cost: {difference:+.2} {currency}"),
                Cost::Unknown { why } => format!("Monthly cost: unknown ({why})"),
            });
            let text = if summary.counts.is_empty() { String::new() } else { text.clone() };
            let failure = Failure::of_checks(summary).map(|failure| failure.message).unwrap_or_default();
            vec![
                text,
                losses.collect::<Vec<_>>().join("\n"),
                under_rules(layer, summary),
                failure,
                findings(&summary.checks),
                cost.collect(),
            ]
        }
        Err(Error::Failed(failure)) => vec![failure.message.clone(), findings(&failure.checks)],
        Err(Error::Stopped) => Vec::new(),
    }
}

/// The guards that the plan sets off, and whether it is routine. Empty for a layer with neither rule.
fn under_rules(layer: &Layer, summary: &PlanSummary) -> String {
    let Some(changes) = summary.changes.as_ref().filter(|_| !summary.counts.is_empty()) else { return String::new() };
    let guards = layer.rules.guards.iter().filter_map(|guard| {
        let found = guard.check(changes)?;
        let more = if found.more > 0 { format!(" and {} more", found.more) } else { String::new() };
        Some(format!("Sets off the guard {{ {guard} }} with {}{more}", found.resources.join(", ")))
    });
    let mut lines: Vec<_> = guards.collect();
    if !layer.rules.routine.is_empty() {
        let may_be_routine = lines.is_empty() && layer.settings.mode == Mode::Normal;
        lines.push(match routine_entries(&layer.rules.routine, changes).filter(|_| may_be_routine) {
            Some(entries) => format!(
                "Routine by {}, unless the code also changes what no plan shows, such as a provisioner",
                Vec::from_iter(entries.iter().map(|entry| format!("{{ {entry} }}"))).join(" and ")
            ),
            None => "Not routine, so it needs its approvals".to_owned(),
        });
    }
    lines.join("\n")
}

/// The findings as `path:line: level: message`, which editors and terminals link to the file.
fn findings(checks: &[CheckResult]) -> String {
    let mut lines = Vec::new();
    for check in checks {
        lines.extend(check.error.iter().map(|error| format!("{}: {error}", check.name)));
        for Finding { level, rule, message, path, lines: range } in &check.findings {
            let line = range.map(|(first, _)| format!(":{first}")).unwrap_or_default();
            let place = path.as_ref().map(|path| format!("{path}{line}: ")).unwrap_or_default();
            let level = if check.blocking && *level == Level::Failure { "error" } else { "warning" };
            let rule = rule.as_ref().map(|rule| format!(" {rule}")).unwrap_or_default();
            lines.push(format!("{place}{level}: {message} [{}{rule}]", check.name));
        }
    }
    lines.join("\n")
}

/// Removes control characters, so that code from someone else's branch cannot drive the terminal.
fn printable(text: &str) -> String {
    text.replace(|letter: char| letter.is_control() && letter != '\n' && letter != '\t', "")
}
