//! Tells people what they would otherwise miss, since an edit of the summary notifies nobody: how applies ended, that
//! a layer is stuck, that their review is wanted. Also opens issues, and asks for the merge under `automerge`.
//!
//! The change (the pull request or issue) remembers in `Notified` what people were told, so that nothing is said twice.
//! A batch is the applies that have ended since the last comment about applies. A row is one layer in the summary.

use std::collections::{BTreeMap, BTreeSet};

use super::blockers::missing_owners;
use crate::{
    common::ids::{LayerName, StateKey},
    layers::Config,
    owners::Owner,
    policy::{
        Action, Automerge, Awaits, Blocker, EditStatus, Event, Issue, IssueState, LayerRecord, Pull, Report, Row,
        Stage, Status,
        draft::{Decided, Draft},
        gates::{Subject, layer_owners, order, standing_opinions},
        state::{Generations, Notified, Phase, Stance},
        view::View,
    },
    run::Outcome,
};

pub struct Notifications {
    actions: Vec<Action>,
    /// What people will have been told once the actions are carried out.
    notified: Notified,
    /// Whether the applies that have ended are announced now.
    ends_batch: bool,
    /// The layer that needs a person, if the change's issue is opened now. It need not be the layer that was pushed.
    issue_title: Option<LayerName>,
    end_of_drift: Option<EndOfDrift>,
}

/// Works out the notifications that the report calls for and that have not been sent yet.
pub fn due(view: View, report: &Report) -> Notifications {
    let (rows, before) = (&report.rows, view.change.notified());
    let (mut actions, mut notified) = (Vec::new(), before.clone());
    // A scheduled drift plan does not count, because the issue is shown as it was meanwhile.
    let is_planning =
        view.change.layers().any(|(_, layer)| matches!(layer.phase(), Phase::Planning { shown_meanwhile: None, .. }));

    let mut issue_title = None;
    if !before.issue_opened && needs_issue(view, rows) {
        notified.issue_opened = true;
        issue_title = rows.iter().find(|row| is_stuck(view, row)).map(|row| row.layer.clone());
        actions.extend(drift_notification(view));
    }
    notified
        .approval_issues
        .extend(rows.iter().filter(|row| needs_approval_issue(view, row)).map(|it| it.layer.clone()));

    let ends_batch = is_batch_over(view, is_planning);
    if ends_batch {
        let unsuccessful = unsuccessful_on_branch(view, rows);
        notified.stuck.extend(unsuccessful.iter().map(|row| (row.layer.clone(), row.status)));
        let has_conversation = view.facts.pull.is_some() || notified.issue_opened;
        actions.extend(has_conversation.then(|| batch_outcome(view, rows, &unsuccessful)));
    }

    if let Some(pull) = reviewable_pull(view).filter(|_| !is_planning) {
        // People who are no longer wanted are forgotten, and so are asked again if a push undoes their approval.
        notified.reviewers = wanted_reviewers(view, pull, report);
        let new: Vec<_> = notified.reviewers.difference(&before.reviewers).cloned().collect();
        actions.extend((!new.is_empty()).then_some(Action::RequestReviews(new)));
        if let Some(merge) = automerge(view, pull, report) {
            notified.merge = Some(pull.head.clone());
            actions.push(merge);
        }
    } else if view.is_on_branch() && !is_planning {
        notified.stuck.retain(|layer, _| rows.iter().any(|row| row.layer == *layer && !row.status.is_done()));
        let stuck = newly_stuck(view, rows, &notified.stuck, ends_batch);
        notified.stuck.extend(stuck.iter().map(|row| (row.layer.clone(), row.status)));
        actions.extend(call_for_help(view, stuck));
    }

    let end_of_drift = end_of_drift(view, rows, notified.issue_opened);
    Notifications { actions, notified, issue_title, ends_batch, end_of_drift }
}

impl Decided for Notifications {
    fn record(self, draft: &mut Draft) {
        self.actions.record(draft);
        draft.change.mark_notified(self.notified);
        self.issue_title.into_iter().for_each(|layer| draft.change.rename_after(layer));
        if self.ends_batch {
            draft.change.mark_applies_announced();
        }
        self.end_of_drift.record(draft);
    }
}

/// Adds to the report what follows from the notifications: which issues are open, and whether a merge is wanted.
pub fn complete_report(view: View, report: &mut Report) {
    let notified = view.change.notified();
    if view.facts.pull.is_none() {
        let state = match (notified.issue_opened, is_finished(view, &report.rows)) {
            (false, _) => IssueState::Unneeded,
            (true, false) => IssueState::Open,
            (true, true) => IssueState::Done,
        };
        // An issue without a layer is about rules that cannot be read.
        let layer = view.change.title().cloned().unwrap_or_else(|| LayerName::new(Config::PATH));
        report.issue = Some(Issue { layer, state });
    }
    for row in report.rows.iter_mut().filter(|row| notified.approval_issues.contains(&row.layer)) {
        row.approval_issue = if is_over(view, row) { IssueState::Done } else { IssueState::Open };
    }
    report.automerge = match notified.merge {
        Some(_) if view.stage == Stage::Open && is_denied(view) => Automerge::Denied,
        Some(_) => Automerge::Asked,
        None => Automerge::Unasked,
    };
}

/// Whether the layer stays as it is until a person acts. A layer with `apply: never` is nobody's concern.
fn is_stuck(view: View, row: &Row) -> bool {
    let is_plan_only = view.layer(&row.layer).is_some_and(|layer| layer.code.is_plan_only());
    !(is_plan_only || row.status.is_running() || row.status.is_done() || row.status == Status::Waiting)
}

fn reports_broken_rules(view: View) -> bool {
    view.ledger.repo.broken.as_ref().is_some_and(|broken| broken.reported_in == view.facts.key)
}

/// A change that is no pull request gets its issue only once a person has to act.
fn needs_issue(view: View, rows: &[Row]) -> bool {
    // A drift plan that was under way when a pull request took the lock has seen that pull request's work, not drift.
    let is_locked = |row: &Row| row.blockers.iter().any(|blocker| matches!(blocker, Blocker::Locked { .. }));
    // A layer shows its blockers while its plan is renewed, even if the last plan had found nothing.
    let has_found_nothing =
        |row: &Row| row.status == Status::Blocked && row.plan.as_ref().is_some_and(|it| it.summary.counts.is_empty());
    let is_false_drift = |row: &Row| view.stage == Stage::Drift && (is_locked(row) || has_found_nothing(row));
    view.facts.pull.is_none()
        && (reports_broken_rules(view) || rows.iter().any(|row| is_stuck(view, row) && !is_false_drift(row)))
}

/// Whether the change's issue can be closed. A speculative reader, a layer that is still being planned unseen because
/// outputs changed, keeps it open.
fn is_finished(view: View, rows: &[Row]) -> bool {
    let has_speculative_readers = view.change.layers().any(|(_, layer)| layer.is_speculative());
    rows.iter().all(|row| row.status.is_done()) && !has_speculative_readers && !reports_broken_rules(view)
}

fn needs_approval_issue(view: View, row: &Row) -> bool {
    let has_rule =
        view.layer(&row.layer).is_some_and(|it| it.code.layer.rules.approval_issue && !it.code.is_plan_only());
    view.facts.pull.is_some() && has_rule && has_plan_to_approve(row) && !is_over(view, row)
}

fn has_plan_to_approve(row: &Row) -> bool {
    row.plan.is_some() && row.status != Status::Failed
}

fn is_over(view: View, row: &Row) -> bool {
    row.status.is_done() || view.stage == Stage::Closed
}

/// The webhook event for the layer that a drift issue is about. None for any other kind of change.
fn drift_notification(view: View) -> Option<Action> {
    let layer = view.layer(view.change.title()?).filter(|_| view.stage == Stage::Drift)?;
    let (dir, environment) = (layer.code.layer.dir.clone(), layer.code.layer.environment.clone());
    let run = layer.progress.last_run()?;
    Some(Action::Notify { event: Event::Drift, layer: layer.name.clone(), dir, environment, run })
}

/// A drift change serves round after round until it has had an issue. When that is over, new drift gets a new issue.
struct EndOfDrift {
    states: Vec<StateKey>,
    /// The layers that nothing more will happen to: their plan is empty, or a scheduled one is no longer needed.
    settled: Vec<(LayerName, Generations)>,
}

fn end_of_drift(view: View, rows: &[Row], issue_opened: bool) -> Option<EndOfDrift> {
    if view.stage != Stage::Drift {
        return None;
    }
    // `terrace plan` can bring other layers into the issue, and what becomes of those does not end the drift.
    let states = view.ledger.states_where(|record| record.drift_change() == Some(view.facts.key));
    let drifted: Vec<_> = rows.iter().filter(|row| states.contains(&row.state)).collect();
    let is_superseded = !drifted.is_empty() && drifted.iter().all(|row| row.status == Status::Superseded);
    if !(is_superseded || (issue_opened && is_finished(view, rows))) {
        return None;
    }
    let settled = view.layers().filter(|layer| {
        let is_only_drift = layer.record.is_some_and(|record| record.pending().is_none() && !record.differs());
        // A stale reader that this change has taken on still needs its plan.
        let is_pending_here = layer.record.is_some_and(|record| record.pending() == Some(view.facts.key));
        (matches!(layer.phase(), Phase::Planning { shown_meanwhile: Some(_), .. }) && !is_pending_here)
            || (is_only_drift && layer.progress.has_nothing_to_do())
    });
    Some(EndOfDrift {
        states,
        settled: settled.map(|layer| (layer.name.clone(), layer.code.generations(view.ledger))).collect(),
    })
}

impl Decided for EndOfDrift {
    fn record(self, draft: &mut Draft) {
        for (name, generations) in self.settled {
            draft.update_layer(&name, |layer| layer.settle(generations));
        }
        for state in &self.states {
            draft.ledger.update(state, LayerRecord::end_drift_change);
        }
    }
}

/// Applies are announced in one comment, once nothing more will be applied or planned unless a person acts. Only an
/// interrupted apply is too urgent to wait for that.
fn is_batch_over(view: View, is_planning: bool) -> bool {
    let batch = view.change.unannounced_applies();
    let is_urgent = batch.iter().any(|apply| matches!(apply.outcome, Outcome::Interrupted { .. }));
    is_urgent || !(batch.is_empty() || is_planning || view.change.is_applying())
}

fn is_in_batch(view: View, row: &Row) -> bool {
    view.change.unannounced_applies().iter().any(|apply| apply.layer == row.layer)
}

/// The batch's unsuccessful applies of merged code, which someone has to be called to.
fn unsuccessful_on_branch<'r>(view: View, rows: &'r [Row]) -> Vec<&'r Row> {
    let is_unsuccessful =
        |row: &Row| matches!(row.status, Status::ApplyFailed | Status::Interrupted | Status::Cancelled);
    rows.iter().filter(|row| view.is_on_branch() && is_unsuccessful(row) && is_in_batch(view, row)).collect()
}

/// The comment that lists the batch's applies and the layers that are left.
fn batch_outcome(view: View, rows: &[Row], unsuccessful: &[&Row]) -> Action {
    let is_left = |row: &&Row| !row.status.is_done() && row.awaits != Some(Awaits::Nothing) && !is_in_batch(view, row);
    Action::Outcome {
        ended: view.change.unannounced_applies().to_vec(),
        left: rows.iter().filter(is_left).map(|row| row.layer.clone()).collect(),
        call: people_in_charge(view, unsuccessful.iter().copied()),
    }
}

/// The stuck layers whose present status nobody has been `told` of.
fn newly_stuck(view: View, rows: &[Row], told: &BTreeMap<LayerName, Status>, ends_batch: bool) -> Vec<Row> {
    // The comment on a batch that is still going on will call people to the layers in it.
    let is_left_to_batch = |row: &Row| !ends_batch && is_in_batch(view, row);
    let is_news = |row: &Row| told.get(&row.layer) != Some(&row.status);
    rows.iter().filter(|row| is_stuck(view, row) && is_news(row) && !is_left_to_batch(row)).cloned().collect()
}

/// Nobody watches a pull request that is merged, so a layer that is stuck there gets a comment with mentions.
fn call_for_help(view: View, rows: Vec<Row>) -> Option<Action> {
    let others = people_in_charge(view, rows.iter().filter(|row| missing_owners(&row.missing).is_empty()));
    (!rows.is_empty()).then_some(Action::Call { rows, others })
}

/// Whom to call when no particular approval is missing: the layers' own owners, and the pull request's author.
fn people_in_charge<'r>(view: View, rows: impl Iterator<Item = &'r Row>) -> Vec<Owner> {
    let author = view.facts.pull.as_ref().map(|pull| &pull.author).filter(|author| !author.is_bot());
    let mut people = BTreeSet::new();
    for row in rows {
        people
            .extend(view.layer(&row.layer).iter().flat_map(|it| layer_owners(&it.code.layer, &view.facts.code.owners)));
        people.extend(author.map(|author| Owner::User(author.login.clone())));
    }
    people.into_iter().collect()
}

/// The pull request, if it is open, no draft, and not stopped.
fn reviewable_pull(view: View<'_>) -> Option<&Pull> {
    view.facts.pull.as_ref().filter(|pull| view.stage == Stage::Open && !pull.draft && view.scope.stop().is_none())
}

/// The owners whose approval is missing and the people in `reviewers` rules, without the pull request's author.
fn wanted_reviewers(view: View, pull: &Pull, report: &Report) -> BTreeSet<Owner> {
    let mut wanted: BTreeSet<_> = report.edits.iter().flat_map(|edit| missing_owners(&edit.missing)).collect();
    for row in report.rows.iter().filter(|row| has_plan_to_approve(row) && !row.status.is_done()) {
        if let Some(layer) = view.layer(&row.layer).filter(|layer| !layer.code.is_plan_only()) {
            wanted.extend(missing_owners(&row.missing));
            wanted.extend(layer.code.layer.rules.reviewers.iter().cloned());
        }
    }
    wanted.retain(|owner| !matches!(owner, Owner::User(login) if login.eq_ignore_ascii_case(&pull.author.login)));
    wanted
}

/// Merges once for each head, when nothing is left to apply or approve and every applied layer has an `automerge` rule.
fn automerge(view: View, pull: &Pull, report: &Report) -> Option<Action> {
    let applied = report.rows.iter().filter(|row| row.status == Status::Applied);
    let methods: Option<Vec<_>> = applied.map(|row| view.layer(&row.layer)?.code.layer.rules.automerge).collect();
    let method = *methods?.first()?;
    let is_due = !view.layers().any(|layer| order::is_outstanding(view, layer))
        && report.edits.iter().all(|edit| edit.status == EditStatus::Approved)
        && view.change.notified().merge.as_ref() != Some(&pull.head);
    (is_due && !is_denied(view)).then(|| Action::Merge { head: pull.head.clone(), method })
}

fn is_denied(view: View) -> bool {
    view.layers()
        .flat_map(|layer| standing_opinions(view, Subject::Layer(layer)))
        .any(|opinion| opinion.stance == Stance::Deny)
}
