//! Decides what everyone may read of a public repository's runs: counts, addresses and the places of errors, and no values.
//! Comments, checks and issues show that much, and so does the dashboard to people who cannot write to the repository.
//!
//! All that an engine, a hook or a tool has printed may hold values. So nothing of it is passed on but what the patterns
//! here pick out.

use std::{
    collections::{BTreeSet, HashSet},
    sync::LazyLock,
};

use regex::Regex;

use crate::{
    common::ids::{LayerName, RunId},
    policy::{Action, Awaits, Reply, Report, Row},
    run::{Cause, CheckResult, Cost, Failure, Outcome, PlanSummary},
    runner::planfile::text::ADDRESS,
};

const ON_DASHBOARD: &str = "This repository is public. Its writers can read the rest on the dashboard.";
const MOST_PLACES: usize = 20;

/// The engine's heading above a resource's change.
static HEADING: LazyLock<Regex> = LazyLock::new(|| {
    let events = [
        "will be (?:created|destroyed|imported|updated in-place|read during apply|replaced(?:, as requested| due to changes in replace_triggered_by)?)",
        "(?:is tainted, so (?:it )?)?must be replaced",
        "will be removed from the \\w+ state but will not be destroyed",
        "will no longer be managed by \\w+(?:, but will not be destroyed)?",
        &format!("has (?:changed|been deleted|moved to {ADDRESS})"),
    ];
    pattern(&format!(r"(?m)^ ? # ({ADDRESS}(?: \(deposed object \w+\))?) ({})$", events.join("|")))
});
/// Where an error is, as the engines say it (by its resource, and by its file and line) and as Terragrunt does.
static PLACE: LazyLock<Regex> = LazyLock::new(|| {
    let file = r"[\w./-]+\.(?:tf|tofu|tfvars|hcl)(?:\.json)?";
    pattern(&format!(
        r#"(?m)  with ({ADDRESS}),$|  on ({file} line \d+(?:, in \w+(?: "[\w-]+"){{0,2}})?)|({file}:\d+),\d+-"#
    ))
});

/// Which layers of one change have their values withheld.
pub enum Audience {
    /// Only people who were let into the repository read its comments, so nothing is withheld.
    Members,
    /// Anyone reads them. `public_plans` has the layers whose rule of that name shows their plans all the same.
    Everyone { public_plans: BTreeSet<LayerName> },
}

impl Audience {
    /// A layer that the change's report does not have is withheld, since its rules are not known.
    pub fn of(is_public: bool, report: Option<&Report>) -> Self {
        match is_public {
            true => Self::Everyone { public_plans: report.map(|it| it.public_plans.clone()).unwrap_or_default() },
            false => Self::Members,
        }
    }

    pub fn withholds(&self, layer: &str) -> bool {
        matches!(self, Self::Everyone { public_plans } if !public_plans.contains(layer))
    }

    /// The runs of the report's plans that are shown only as their [`outline`].
    pub fn withheld_plans(&self, report: &Report) -> BTreeSet<RunId> {
        report
            .rows
            .iter()
            .filter(|row| self.withholds(&row.layer))
            .flat_map(|row| &row.plan)
            .map(|plan| plan.run)
            .collect()
    }

    /// Takes the values out of these rows. Their plans' texts are stored apart.
    pub fn redact_rows(&self, rows: &mut [Row]) {
        for row in rows.iter_mut().filter(|row| self.withholds(&row.layer)) {
            row.plan.iter_mut().for_each(|plan| redact_summary(&mut plan.summary));
            row.failure.iter_mut().for_each(redact_failure);
            row.remarks.iter_mut().for_each(redact_remark);
            match &mut row.awaits {
                Some(Awaits::StateLock(lock)) => lock.holder = None,
                Some(Awaits::Pool { delayed_by: Some(cause), .. }) => *cause = ON_DASHBOARD.to_owned(),
                _ => {}
            }
        }
    }

    pub fn redact_action(&self, action: &mut Action) {
        match action {
            Action::Reply { reply: Reply::NothingToApply(rows), .. } | Action::Call { rows, .. } => {
                self.redact_rows(rows)
            }
            Action::Outcome { ended, .. } => {
                let withheld = ended.iter_mut().filter(|apply| self.withholds(&apply.layer));
                withheld.for_each(|apply| redact_outcome(&mut apply.outcome));
            }
            Action::ForceUnlocked { layer, error: Some(error) } if self.withholds(layer) => *error = places(error),
            // These hold nothing that a run printed.
            Action::React(_)
            | Action::Reply { .. }
            | Action::Overridden { .. }
            | Action::ForceUnlocked { .. }
            | Action::RequestReviews(_)
            | Action::Deployment { .. }
            | Action::Merge { .. }
            | Action::Notify { .. } => {}
        }
    }
}

/// What a plan's text says happens to which resource, with a marker on each line for its colour.
pub fn outline(plan_text: &str) -> String {
    let mut text = String::new();
    for heading in HEADING.captures_iter(plan_text) {
        let (address, event) = (&heading[1], &heading[2]);
        let marker = match event {
            "will be created" => "  +",
            "will be destroyed" => "  -",
            "will be updated in-place" => "  ~",
            _ if event.contains(" be replaced") => "-/+",
            _ => "  #",
        };
        text += &format!("{marker} {address} {event}\n");
    }
    format!("{text}\n{ON_DASHBOARD}").trim_start_matches('\n').to_owned()
}

/// Whether an error's own words have been taken out of this message.
pub fn is_redacted(message: &str) -> bool {
    message.ends_with(ON_DASHBOARD)
}

pub fn redact_outcome(outcome: &mut Outcome) {
    match outcome {
        Outcome::Planned(summary) => redact_summary(summary),
        Outcome::Applied { warnings } => warnings.iter_mut().for_each(redact_remark),
        Outcome::Failed(failure) => redact_failure(failure),
        Outcome::Interrupted { cause } => *cause = None,
        Outcome::Held { .. } | Outcome::Unlocked | Outcome::Stale | Outcome::Cancelled | Outcome::Withdrawn => {}
    }
}

fn redact_summary(summary: &mut PlanSummary) {
    summary.checks.iter_mut().for_each(redact_check);
    if let Some(Cost::Unknown { why }) = &mut summary.cost {
        *why = ON_DASHBOARD.to_owned();
    }
}

fn redact_failure(failure: &mut Failure) {
    failure.message = match failure.cause {
        // The first paragraph of these is Terrace's own, and names the way out.
        Cause::Timeout | Cause::Check => format!("{}\n{}", first_paragraph(&failure.message), places(&failure.message)),
        _ => places(&failure.message),
    };
    failure.checks.iter_mut().for_each(redact_check);
    failure.plan.iter_mut().for_each(|plan| redact_summary(plan));
}

/// A finding keeps its file, its lines and its rule.
fn redact_check(check: &mut CheckResult) {
    let messages = check.findings.iter_mut().map(|finding| &mut finding.message);
    messages.chain(&mut check.error).for_each(|message| *message = ON_DASHBOARD.to_owned());
}

/// The first paragraph of a remark is Terrace's own. What a failed `after_apply` command printed comes after it.
fn redact_remark(remark: &mut String) {
    if first_paragraph(remark) != remark {
        *remark = format!("{} {ON_DASHBOARD}", first_paragraph(remark));
    }
}

/// The refused addresses do not count, since they are values.
fn first_paragraph(text: &str) -> &str {
    text.split("\n\n").find(|paragraph| !paragraph.starts_with(Failure::REFUSALS)).unwrap_or_default()
}

/// The places that an error's message names. Even an error's title may quote a value, as providers' often do.
fn places(message: &str) -> String {
    let mut seen = HashSet::new();
    let places = PLACE.captures_iter(message).filter_map(|found| found.iter().skip(1).flatten().next());
    let places = places.map(|place| place.as_str()).filter(|place| seen.insert(*place)).take(MOST_PLACES);
    places.map(|place| format!("Error at {place}\n")).collect::<String>() + ON_DASHBOARD
}

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("the pattern is a constant")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_plans_outline_has_what_happens_to_each_address_and_no_value() {
        let plan = r#"OpenTofu will perform the following actions:

  # module.shop["eu"].aws_s3_bucket.logs[0] will be created
  + resource "aws_s3_bucket" "logs" {
      + bucket = "a-value"
      + script = <<-EOT
            # looks.like_an_address will be created
        EOT
    }

  # aws_instance.web is tainted, so it must be replaced
  # aws_instance.web (deposed object 1a2b) will be destroyed
  # aws_instance.old has moved to aws_instance.new
  # aws_instance.found will be updated in-place
  # (imported from "a-value")
  # aws_instance.forged will be a-value
"#;
        insta::assert_snapshot!(outline(plan), @r#"
          + module.shop["eu"].aws_s3_bucket.logs[0] will be created
        -/+ aws_instance.web is tainted, so it must be replaced
          - aws_instance.web (deposed object 1a2b) will be destroyed
          # aws_instance.old has moved to aws_instance.new
          ~ aws_instance.found will be updated in-place

        This repository is public. Its writers can read the rest on the dashboard.
        "#);
    }

    #[test]
    fn of_an_error_only_its_places_are_left() {
        let error = r#"Error: creating S3 Bucket (a-value): BucketAlreadyExists

  with module.shop.aws_s3_bucket.logs["eu"],
  on ../modules/shop/main.tf line 12, in resource "aws_s3_bucket" "logs":
  12:   bucket = "a-value"

Failed on a-value line 3, with a-value,
ERROR  ./terragrunt.hcl:4,3-10: Unsupported argument; a-value"#;
        insta::assert_snapshot!(places(error), @r#"
        Error at module.shop.aws_s3_bucket.logs["eu"]
        Error at ../modules/shop/main.tf line 12, in resource "aws_s3_bucket" "logs"
        Error at ./terragrunt.hcl:4
        This repository is public. Its writers can read the rest on the dashboard.
        "#);
    }
}
