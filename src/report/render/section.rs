//! Writes a section: the folded part of a summary comment that holds one layer's plan or error. A `Row` is all that is
//! to be shown of the layer, and a room is the number of characters that a text may take.

use super::{
    Context, handover,
    markdown::{Fenced, clip, code, codes, fenced, html_code, lines_within, list, person, prose, sentence, size},
    table, words,
};
use crate::{
    common::{ids::LayerName, text::count},
    layers::Mode,
    policy::{Routine, Row, ShownPlan, Status, Why},
    report::diff,
    run::{CheckResult, Cost, Finding},
};

const ROOM_FOR_FACTS: usize = 4_000;
const FINDINGS_PER_CHECK: usize = 3;
const LONGEST_ERROR_LINE: usize = 1_000;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Fold {
    Open,
    Closed,
}

/// Whether other layers' plans read the same as this one. Such a diff is shown once.
#[derive(Clone, Default)]
pub enum Diff<'a> {
    #[default]
    Own,
    SharedWith(Vec<LayerName>),
    SameAs(&'a LayerName),
}

/// Whether the row has anything to unfold.
pub fn exists(row: &Row) -> bool {
    let noted = !row.remarks.is_empty() || table::checks(row).iter().any(|check| !check.findings.is_empty());
    row.status != Status::Superseded && (plan(row).is_some() || row.failure.is_some() || noted)
}

/// The plan whose text is worth showing.
pub fn plan(row: &Row) -> Option<&ShownPlan> {
    row.plan.as_ref().filter(|plan| row.status != Status::Superseded && !plan.summary.counts.is_empty())
}

pub fn error(row: &Row) -> Option<&str> {
    row.failure.as_ref().map(|failure| failure.message.trim_end()).filter(|message| !message.is_empty())
}

pub fn error_block(message: &str, room: usize) -> Fenced {
    fenced("text", message.lines().map(|line| clip(line, LONGEST_ERROR_LINE)), room)
}

/// A list item that stands in for a section that does not fit.
pub fn link(row: &Row, context: &Context) -> String {
    let id = plan(row).map(|plan| format!(" {} `{}`", kind(plan), plan.summary.id())).unwrap_or_default();
    let run = if row.failure.is_some() { row.run } else { row.plan.as_ref().map(|plan| plan.run) };
    match run {
        Some(run) => format!("- [{}]({}){id}\n", code(&row.layer), (context.run_url)(run)),
        None => format!("- {}\n", code(&row.layer)),
    }
}

/// The section's size without any text in its blocks.
pub fn frame_size(row: &Row, diff: &Diff, context: &Context) -> usize {
    size(&section(row, ("-", diff), (0, 0), Fold::Open, context))
}

/// Renders the section. `rooms` limits the error's text and the plan's, in that order.
pub fn section(
    row: &Row,
    (plan_text, shared): (&str, &Diff),
    rooms: (usize, usize),
    fold: Fold,
    context: &Context,
) -> String {
    let open = if fold == Fold::Open { " open" } else { "" };
    let mut text = format!("<details{open}><summary>{}", html_code(&row.layer));
    match plan(row) {
        Some(plan) => {
            text += &format!(
                " {} · {} <code>{}</code>",
                words::counts(&plan.summary.counts),
                kind(plan),
                plan.summary.id()
            );
        }
        None => text += &format!(" {}", row.status),
    }
    text += &format!("</summary>\n\n{}\n", lines_within(facts(row).into_iter().map(item), ROOM_FOR_FACTS));
    text += &handover::code_to_add(row);
    let ending = |cut, what, run| match cut {
        true => format!("**Cut to fit.** [Read the full {what}]({}).\n\n", (context.run_url)(run)),
        false => format!("[Full {what}]({})\n\n", (context.run_url)(run)),
    };
    if let Some(message) = error(row) {
        let block = error_block(message, rooms.0);
        text += &block.text;
        text.extend(row.run.map(|run| ending(block.cut, "log", run)));
    }
    if let Some(plan) = plan(row) {
        match shared {
            Diff::Own => {}
            Diff::SharedWith(others) => text += &format!("The diff is the same for {}.\n\n", codes(others)),
            Diff::SameAs(other) => text += &format!("The diff is the same as for {}. ", code(other)),
        }
        // A text that passes its room was read only that far, and rendering may shorten it enough for all of that to fit.
        let goes_on = plan_text.chars().nth(rooms.1).is_some();
        let whole_lines = if goes_on { plan_text.rsplit_once('\n').map_or("", |(lines, _)| lines) } else { plan_text };
        let block = fenced("diff", diff::for_github(whole_lines), rooms.1);
        if !plan_text.is_empty() {
            text += &block.text;
        }
        text += &ending(block.cut || goes_on, kind(plan), plan.run);
    }
    text + "</details>\n\n"
}

fn kind(plan: &ShownPlan) -> &'static str {
    if plan.preview { "preview" } else { "plan" }
}

fn item(fact: String) -> String {
    format!("- {fact}")
}

/// The list items above the plan: why the layer is here, its options, its approvals, remarks and findings.
fn facts(row: &Row) -> Vec<String> {
    let mut facts = vec![format!("**Why:** {}", why(row))];
    facts.extend(row.plan.iter().flat_map(options));
    if row.status != Status::Applied {
        facts.extend(plan(row).iter().flat_map(|plan| &plan.summary.cautions).map(words::caution));
    }
    if let Some(renewal) = row.renewal.filter(|_| !row.missing.is_empty()) {
        facts.push(format!("**New plan,** as {}. Earlier approvals do not cover it.", words::renewal(renewal)));
    }
    facts.extend(row.routine.iter().map(|routine| {
        match routine {
            Routine::By(entries) => format!("**Routine:** it needs no approval, by the entry {}.", codes(entries)),
            Routine::ButForUnseenCode => {
                "**Not routine:** the code also changes something that no plan shows, such as a \
            provisioner, the backend or a provider's settings."
                    .to_owned()
            }
        }
    }));
    facts.extend(words::needs(&row.missing).into_iter().map(|need| format!("**Needs:** {need}")));
    if !row.approved_by.is_empty() {
        facts.push(format!("**Approved by:** {}", list(row.approved_by.iter().map(|login| person(login)), "and")));
    }
    if let Some(Cost::Unknown { why }) = table::cost(row) {
        facts.push(format!("**Cost unknown:** {}", sentence(why)));
    }
    facts.extend(row.remarks.iter().map(|remark| format!("**Note:** {}", sentence(remark))));
    facts.extend(table::checks(row).iter().filter_map(|check| verdict(check, FINDINGS_PER_CHECK)));
    facts
}

fn why(row: &Row) -> String {
    match &row.why {
        Why::Inputs { chains, more } => {
            // Every chain ends at the layer, which the section already names.
            let chain = |chain: &Vec<String>| {
                let links = chain.iter().enumerate().filter(|(place, link)| *place == 0 || **link != *row.layer);
                links.map(|(_, link)| code(link)).collect::<Vec<_>>().join(" → ")
            };
            let more = (*more > 0).then(|| count(*more, "more file"));
            format!("changes to {}", chains.iter().map(chain).chain(more).collect::<Vec<_>>().join(", "))
        }
        Why::Reads(layer) => format!("it reads the outputs of {}, which changed", code(layer)),
        Why::ReadsElsewhere => "it reads the outputs of a layer in another repository, which changed".into(),
        Why::Named => "`terrace plan` named it".into(),
        Why::Settings => "its var files, backend config, workspace or variables have changed".into(),
        Why::Applied => "what an earlier apply left live differs from this code".into(),
        Why::Removed => "its code was removed".into(),
        Why::Drift => "what is live differs from the code".into(),
    }
}

fn options(plan: &ShownPlan) -> Vec<String> {
    let mode = match plan.options.mode {
        Mode::Normal => None,
        Mode::Destroy => Some("**Destroy plan:** it removes what the layer manages.".to_owned()),
        Mode::RefreshOnly => Some("**Refresh only:** it updates the state, and changes no resource.".to_owned()),
    };
    let listed = |label, addresses: &[String]| (!addresses.is_empty()).then(|| format!("{label} {}", codes(addresses)));
    let partial = plan.partial.then(|| {
        "**Partial:** this plan leaves some of the code out. A full plan follows once it is applied.".to_owned()
    });
    [mode, listed("**Only:**", &plan.options.targets), listed("**Replacing:**", &plan.options.replace), partial]
        .into_iter()
        .flatten()
        .collect()
}

/// What a check has to say, with its first findings as a nested list. None if it simply passed.
pub fn verdict(check: &CheckResult, shown: usize) -> Option<String> {
    let label = format!("**Check** {}{}", code(&check.name), if check.blocking { "" } else { " (advisory)" });
    let mut text = match (&check.error, check.findings.len()) {
        (Some(error), _) => format!("{label} could not run: {}", sentence(error)),
        (None, 0) => return None,
        (None, findings) if findings > shown => format!("{label} has {findings} findings, among them:"),
        (None, findings) => format!("{label} has {}:", count(findings, "finding")),
    };
    text.extend(check.findings.iter().take(shown).map(|one| format!("\n  - {}", finding(one))));
    Some(text)
}

fn finding(finding: &Finding) -> String {
    let place = match (&finding.path, finding.lines) {
        (Some(path), Some((line, _))) => code(&format!("{path}:{line}")),
        (Some(path), None) => code(path),
        (None, _) => "In the layer".to_owned(),
    };
    let rule = finding.rule.as_ref().map(|rule| format!(" ({})", code(rule))).unwrap_or_default();
    format!("{place}: {}{rule}", prose(&clip(&finding.message, 240)))
}
