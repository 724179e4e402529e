//! Ends a decision about a change (a pull request or an issue) by working out two things: the report from which its
//! summary comment and checks are written, and when the change has to be decided again.

use std::collections::BTreeSet;

use super::{
    checks::checks,
    rows::{likely_row, row},
};
use crate::{
    common::ids::{Oid, StateKey},
    policy::{
        Automerge, Blocker, EditStatus, LookAgain, Note, PublicationKey, Report, Row, Stage, Status, Stop,
        edits::review::{EditView, edits},
        gates::{clearance, handover},
        state::Phase,
        view::{LayerView, View},
    },
};

/// The report as far as the layers decide it. `notifications::complete_report` adds the issues and the merge.
pub fn report(view: View) -> Report {
    let facts = view.facts;
    // A speculative layer is planned only to see whether changed outputs affect it. It is counted, but gets no row.
    let is_shown = |name: &&_| view.change.layer(name).is_some_and(|layer| !layer.is_speculative());
    let names = view.names_in_apply_order();
    let mut rows: Vec<_> =
        names.iter().map(|name| name.as_str()).filter(is_shown).filter_map(|it| row(view, it)).collect();
    let edits: Vec<_> = edits(view).map(EditView::review).collect();
    let (is_open, stop) = (view.stage == Stage::Open, view.scope.stop());
    let speculative = names.len() - rows.len();
    let likely = facts.code.likely_layers.iter().filter(|it| view.is_tracked_here(it) && !names.contains(&it.name));
    rows.extend(likely.map(|layer| likely_row(view, layer)));
    let is_unread_code = |path: &&String| is_open && facts.code.catalog.unread.code.contains(path.as_str());
    let unread_code: Vec<_> = facts.code.own_files.keys().filter(is_unread_code).cloned().collect();
    let notes = [
        (facts.code.edits_rules && is_open).then_some(Note::RulesChangeAfterMerge),
        (speculative > 0).then_some(Note::CheckingReaders(speculative)),
        (!unread_code.is_empty()).then_some(Note::UnreadCode(unread_code)),
        Some(readers_elsewhere(view, &rows)).filter(|count| *count > 0).map(Note::ReadersElsewhere),
    ];
    // A writer can vouch for a fork's head only after the summary has named it. The time of that is recorded under the
    // head's publication key.
    let untrusted_head = view.change.head().filter(|_| stop == Some(&Stop::Untrusted));
    Report {
        stage: view.stage,
        branch: facts.code.branch.clone(),
        commit: shown_commit(view).clone(),
        head_publication_key: untrusted_head.map(|head| PublicationKey::head(head.count)),
        stop: stop.filter(|_| view.stage != Stage::Closed && !view.is_on_untracked_branch()).cloned(),
        notes: notes.into_iter().flatten().collect(),
        checks: checks(view, &rows, &edits),
        queue_commit: facts.queue_commit.clone().filter(|_| is_open),
        issue: None,
        automerge: Automerge::Unasked,
        public_plans: view.layers().filter(has_public_plans).map(|layer| layer.name.clone()).collect(),
        rows,
        edits,
    }
}

/// How many layers of other repositories read outputs that these rows' plans change.
fn readers_elsewhere(view: View, rows: &[Row]) -> usize {
    let changes_outputs = |row: &&Row| row.plan.as_ref().is_some_and(|plan| plan.summary.counts.outputs > 0);
    let written: BTreeSet<_> = rows.iter().filter(changes_outputs).map(|row| &row.state).collect();
    view.facts.readers_elsewhere.iter().filter(|reads| reads.iter().any(|state| written.contains(state))).count()
}

/// Both names of a layer that moves need the rule, so that a pull request cannot show a state by moving its folder.
fn has_public_plans(layer: &LayerView) -> bool {
    layer.code.current_and_former().all(|named| named.rules.public_plans)
}

/// An issue names the commit that was planned, so that the issue is not edited whenever the branch moves in other files.
fn shown_commit(view: View<'_>) -> &Oid {
    let planned = view.change.layers().find_map(|(_, layer)| layer.last_plan()).map(|plan| &plan.source.base);
    view.facts.pull.as_ref().map(|pull| &pull.head).or(planned).unwrap_or(&view.facts.code.source.base)
}

/// The Terraform states that the change's unfinished layers rely on. When the stored record of one is edited, for
/// example by another change's apply, this change is decided again.
pub fn watched_states(view: View) -> BTreeSet<StateKey> {
    let is_watched = |layer: &LayerView| match layer.phase() {
        // A layer without drift is woken by its schedule.
        Phase::Settled { .. } if view.stage == Stage::Drift => false,
        _ if view.is_responsible_for(layer.state()) => true,
        // A speculative reader with `apply: never`, and a layer that shares a state, have no pending change.
        phase => {
            view.is_on_branch()
                && !phase.is_finished()
                && (layer.progress.is_speculative() || layer.code.shares_state())
        }
    };
    let states = view.layers().filter(is_watched).flat_map(|layer| {
        layer.code.states_relied_on().chain(handover::possible_importers(view, layer).map(LayerView::state))
    });
    states.cloned().collect()
}

/// When to decide again without a webhook.
pub fn look_again(view: View, report: &Report) -> LookAgain {
    let rows = &report.rows;
    let edit_waits = report.edits.iter().any(|edit| edit.status == EditStatus::AwaitsPusher);
    let waiting = rows.iter().filter(|row| row.status == Status::Waiting).filter_map(|row| view.layer(&row.layer));
    let ends_of_waits = waiting.filter_map(|layer| clearance::wait(view, layer)?.until);
    // An apply that is still in the queue when its window closes is taken back.
    let queued = view.change.live_applies().filter(|apply| !view.facts.has_started(apply.run));
    let ends_of_windows = queued.filter_map(|apply| apply.spec.start_by).filter(|end| view.facts.now < *end);
    let may_end_unreported = |blocker: &Blocker| {
        use Blocker::{BranchNotAllowed, ChecksNotPassed, MissingPermission, NoLinkedIssue, OpenThreads};
        matches!(
            blocker,
            NoLinkedIssue | OpenThreads(_) | ChecksNotPassed(_) | BranchNotAllowed { .. } | MissingPermission(_)
        )
    };
    let is_unfinished =
        view.stage != Stage::Closed && (!report.edits.is_empty() || rows.iter().any(|row| !row.status.is_done()));
    LookAgain {
        at: ends_of_waits.chain(ends_of_windows).chain(clearance::pusher_deadline(view).filter(|_| edit_waits)).min(),
        periodically: rows.iter().flat_map(|row| &row.blockers).any(may_end_unreported)
            || (is_unfinished && view.facts.answers.are_inconclusive()),
    }
}
