//! Puts together the summary of a pull request or an issue: what to do next, the table of layers, the resources that
//! would be destroyed or replaced, and the plans. A room is the number of characters that a part may take.
//!
//! It is laid out first, from the sizes of the plans, so that no more of their text is loaded than can be shown.

use std::collections::HashMap;

use super::{
    Context, edits, go_ahead, losses,
    markdown::{clip, code, size},
    section::{self, Diff, Fold},
    steps, table, words,
};
use crate::{
    common::{
        ids::{Digest, IssueNumber, RunId},
        text::count,
    },
    layers::Config,
    policy::{EditReview, PublicationKey, Report, Row, Stage, Status},
};

/// Starts every summary, so that Terrace can find its own comment again.
pub const MARKER: &str = "<!-- terrace:summary -->";

/// GitHub's limit, less room for the mark by which a new issue is recognised.
pub const LIMIT: usize = 65_536 - 100;

/// Characters kept for the line that stands in for sections without a link, and for the hidden hash of what is shown.
const RESERVE: usize = 300;

/// Less of a plan than this is not worth a section.
const LEAST_TEXT: usize = 400;

/// The whole change, or one of its layers for that layer's approval issue.
#[derive(Clone, Copy)]
pub enum Scope<'a> {
    Change,
    Layer { row: &'a Row, pull: IssueNumber },
}

impl<'a> Scope<'a> {
    fn rows(self, report: &'a Report) -> &'a [Row] {
        match self {
            Self::Change => &report.rows,
            Self::Layer { row, .. } => std::slice::from_ref(row),
        }
    }

    fn edits(self, report: &'a Report) -> &'a [EditReview] {
        match self {
            Self::Change => &report.edits,
            Self::Layer { .. } => &[],
        }
    }

    /// The runs whose plans' sizes `Layout::new` needs.
    pub fn plans(self, report: &'a Report) -> Vec<RunId> {
        self.rows(report).iter().filter_map(section::plan).map(|plan| plan.run).collect()
    }
}

/// What the layout has to know of a plan's text.
pub struct PlanText {
    pub size: usize,
    /// Equal for equal texts. None if the text is not to be compared.
    pub digest: Option<Digest>,
}

pub struct Summary {
    pub text: String,
    /// Names each plan and head commit that the text shows, so that the time at which it was first shown can be stored.
    pub publication_keys: Vec<PublicationKey>,
}

/// A summary whose room is shared out, and that lacks only the text of its plans.
pub struct Layout<'a> {
    top: String,
    /// Each with the room for its error and for its plan.
    sections: Vec<(&'a Row, Diff<'a>, (usize, usize))>,
    bottom: String,
    publication_keys: Vec<PublicationKey>,
    context: &'a Context<'a>,
}

impl<'a> Layout<'a> {
    /// Shares out the room.
    pub fn new(
        report: &'a Report,
        scope: Scope<'a>,
        texts: &HashMap<RunId, PlanText>,
        context: &'a Context<'a>,
    ) -> Self {
        let (rows, edits) = (scope.rows(report), scope.edits(report));
        let steps = steps::opening(report, rows, edits, context);
        let edit_sections: String = edits.iter().map(edits::section).collect();
        let opening = format!("{MARKER}\n{steps}{}{edit_sections}", background(report, scope));
        let powers = go_ahead::list(rows);
        let below_table = table::total_cost(rows) + &losses::warning(rows) + &powers.text;
        let footer = footer(report, scope);
        let mut left = LIMIT.saturating_sub(RESERVE + size(&opening) + size(&below_table) + size(&footer));
        let table = table::table(rows, left);
        left = left.saturating_sub(size(&table.text));

        // Every plan gets a link before any gets more, and the names of what is lost come before all diffs.
        let mut rows_with_sections: Vec<_> =
            table.rows.iter().copied().filter(|row| section::exists(row)).enumerate().collect();
        rows_with_sections.sort_by_key(|(_, row)| (steps::urgency(row.status), losses::of(row).is_empty()));
        let diffs = diffs(&rows_with_sections, texts);
        let candidate = |((place, row), diff)| Candidate::new(place, row, diff, texts, context);
        let mut candidates: Vec<Candidate> = rows_with_sections.into_iter().zip(diffs).map(candidate).collect();
        let total = candidates.len();
        candidates.retain(|one| spend(&mut left, size(&one.link)));
        let unlinked = total - candidates.len();
        let loss_list = losses::full_list(rows, left);
        left -= size(&loss_list);
        let (mut unfolded, mut linked): (Vec<_>, Vec<_>) =
            candidates.into_iter().partition(|one| spend(&mut left, one.least_section()));
        unfolded.sort_by_key(|one| one.place);
        linked.sort_by_key(|one| one.place);

        let wants: Vec<usize> = unfolded.iter().flat_map(|one| one.wants).collect();
        let level = fair_level(&wants, left + wants.iter().map(|want| LEAST_TEXT.min(*want)).sum::<usize>());
        let rooms = |one: &Candidate| (one.wants[0].min(level), one.wants[1].min(level));

        let plans = table.rows.iter().filter_map(|row| row.plan.as_ref().map(|plan| plan.publication_key.clone()));
        let head = report.head_publication_key.clone().filter(|_| matches!(scope, Scope::Change));
        Self {
            top: [opening, table.text, below_table, loss_list].concat(),
            sections: unfolded.iter().map(|one| (one.row, one.diff.clone(), rooms(one))).collect(),
            bottom: links(&linked, unlinked, context) + &footer,
            publication_keys: plans
                .chain(powers.publication_keys)
                .chain(head)
                .chain(edits.iter().map(|edit| edit.publication_key.clone()))
                .collect(),
            context,
        }
    }

    /// How many characters of each plan `finish` needs. One more than fits shows that a line goes on.
    pub fn wanted(&self) -> Vec<(RunId, usize)> {
        let with_text = self.sections.iter().filter(|(_, diff, _)| !matches!(diff, Diff::SameAs(_)));
        with_text.filter_map(|(row, _, (_, room))| Some((section::plan(row)?.run, room + 1))).collect()
    }

    pub fn finish(self, texts: &HashMap<RunId, String>) -> Summary {
        let mut text = self.top;
        // Layers often fail alike, so one error in view is enough.
        let failed =
            self.sections.iter().position(|(row, ..)| matches!(row.status, Status::Failed | Status::ApplyFailed));
        for (place, (row, diff, rooms)) in self.sections.into_iter().enumerate() {
            let fold = if Some(place) == failed { Fold::Open } else { Fold::Closed };
            let plan = section::plan(row).and_then(|plan| texts.get(&plan.run)).map_or("", String::as_str);
            text += &section::section(row, (plan, &diff), rooms, fold, self.context);
        }
        // A newly published plan or head has to cause an edit even if the words stay, since only an edit gets a time from GitHub.
        let publication_keys = Digest::of([serde_json::json!(self.publication_keys).to_string()]);
        text += &format!("{}\n<!-- terrace:shows {} -->", self.bottom, &publication_keys[..16]);
        Summary { text, publication_keys: self.publication_keys }
    }
}

/// Of the rows whose plans read the same, the first shows the diff for all.
fn diffs<'a>(rows: &[(usize, &'a Row)], texts: &HashMap<RunId, PlanText>) -> Vec<Diff<'a>> {
    let (mut diffs, mut first_with) = (vec![Diff::Own; rows.len()], HashMap::new());
    for (index, (_, row)) in rows.iter().enumerate() {
        let Some(digest) = section::plan(row).and_then(|plan| texts.get(&plan.run)?.digest.as_ref()) else { continue };
        let first = *first_with.entry(digest).or_insert(index);
        if first != index {
            diffs[index] = Diff::SameAs(&rows[first].1.layer);
            match &mut diffs[first] {
                Diff::SharedWith(others) => others.push(row.layer.clone()),
                own => *own = Diff::SharedWith(vec![row.layer.clone()]),
            }
        }
    }
    diffs
}

/// A layer that gets a folded section if there is room, and else only a link.
struct Candidate<'a> {
    /// The layer's position among those that have a section.
    place: usize,
    row: &'a Row,
    diff: Diff<'a>,
    link: String,
    /// The size of its section without the text of the error and the plan.
    frame: usize,
    /// The room that its error and its plan would fill.
    wants: [usize; 2],
}

impl<'a> Candidate<'a> {
    fn new(place: usize, row: &'a Row, diff: Diff<'a>, texts: &HashMap<RunId, PlanText>, context: &Context) -> Self {
        // Rendering lengthens a few lines.
        let padded = |size: Option<usize>| size.map_or(0, |size| size + size / 16 + 16);
        let plan = section::plan(row)
            .filter(|_| !matches!(diff, Diff::SameAs(_)))
            .and_then(|plan| Some(texts.get(&plan.run)?.size));
        let wants = [padded(section::error(row).map(size)), padded(plan)];
        Self {
            place,
            row,
            link: section::link(row, context),
            frame: section::frame_size(row, &diff, context),
            diff,
            wants,
        }
    }

    /// What its shortest section takes beyond its link.
    fn least_section(&self) -> usize {
        let text: usize = self.wants.iter().map(|want| LEAST_TEXT.min(*want)).sum();
        (self.frame + text).saturating_sub(size(&self.link))
    }
}

/// Takes `cost` from the room that is `left`. Returns false, and takes nothing, if there is not enough.
fn spend(left: &mut usize, cost: usize) -> bool {
    left.checked_sub(cost).map(|rest| *left = rest).is_some()
}

/// The most that any one may take so that all fit: the short get all that they want, and the long equal shares.
fn fair_level(wants: &[usize], mut room: usize) -> usize {
    let mut wants = wants.to_vec();
    wants.sort_unstable();
    for (served, want) in wants.iter().enumerate() {
        let share = room / (wants.len() - served);
        if *want > share {
            return share;
        }
        room -= want;
    }
    usize::MAX
}

fn links(linked: &[Candidate], unlinked: usize, context: &Context) -> String {
    let mut text: String = linked.iter().map(|one| one.link.as_str()).collect();
    if unlinked > 0 {
        text += &format!("- {} on [the dashboard]({})\n", count(unlinked, "layer"), context.dashboard);
    }
    if text.is_empty() { text } else { format!("These plans do not fit here. Read them in full:\n{text}\n") }
}

/// Why an issue exists, and the notes.
fn background(report: &Report, scope: Scope) -> String {
    let branch = code(&report.branch);
    let origin = match (scope, report.stage) {
        (Scope::Layer { pull, .. }, _) => Some(format!("This is one layer of #{pull}. Commands here act on it alone.")),
        (_, Stage::Push) if report.rows.is_empty() => None,
        (_, Stage::Push) => Some(format!("A direct push to {branch} changed this layer.")),
        (_, Stage::WayBack(pull)) => {
            Some(format!("#{pull} applied this layer and was not merged. This plan puts back what {branch} says."))
        }
        (_, Stage::Drift) => Some(format!("This comes from a scheduled plan of {branch}, which looks for drift.")),
        (_, Stage::Outputs) => Some(format!("Outputs that this layer reads have changed. This is a plan of {branch}.")),
        (_, Stage::Open | Stage::Merged | Stage::Closed) => None,
    };
    origin.into_iter().chain(report.notes.iter().map(words::note)).map(|line| line + "\n\n").collect()
}

/// An approval issue names no commit, or every push would edit them all.
fn footer(report: &Report, scope: Scope) -> String {
    let commit = match scope {
        Scope::Change => format!("For commit {} · ", words::short(&report.commit)),
        Scope::Layer { .. } => String::new(),
    };
    format!("<sub>{commit}`terrace help` lists the commands</sub>\n")
}

/// What is left in an approval issue when its layer is no longer part of the pull request.
pub fn left_the_change(pull: IssueNumber) -> Summary {
    let text = format!("{MARKER}\n### Nothing to do\nThis layer is no longer part of #{pull}.");
    Summary { text, publication_keys: Vec::new() }
}

/// Titles are plain text, and mention nobody.
pub fn issue_title(stage: Stage, layer: &str, pull: Option<IssueNumber>) -> String {
    let layer = clip(layer, 200);
    match (pull, stage) {
        (Some(pull), _) => format!("Approve {layer} for #{pull}"),
        (None, Stage::Drift) => format!("Drift in {layer}"),
        (None, Stage::Outputs) => format!("Apply {layer} after outputs that it reads changed"),
        (None, Stage::WayBack(pull)) => format!("Undo #{pull} in {layer}"),
        (None, _) if layer == Config::PATH => format!("Repair {layer}"),
        (None, _) => format!("Apply {layer} after a direct push"),
    }
}
