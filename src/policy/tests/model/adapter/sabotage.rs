//! Takes a gate out without touching the policy, by hiding or falsifying the rules, facts or memory that it goes by.

use chrono::DateTime;
use serde_json::{Value, json};

use super::{
    super::{
        gates::Gate,
        people::{Flaw, Person},
        repository::{CODEOWNERS, Layer},
    },
    facts::{account, head_id, owner},
};
use crate::{
    layers::{self, Mode, Trigger},
    policy::{
        Answers, Change, Command, CommandComment, Decision, Environment, Facts, Form, Freshness, Ledger, Lookup,
        Progress, Pull, PullState, ReviewVerdict,
    },
    run::{Cost, Job, Outcome, PlanSummary},
};

pub fn code_owners(taken_out: Option<Gate>) -> &'static str {
    match taken_out {
        Some(Gate::InputOwner | Gate::DestroyOwner) => "",
        Some(Gate::LayerOwner) => "/module/ @acme/dev\n",
        _ => CODEOWNERS,
    }
}

pub fn layer(taken_out: Option<Gate>, layer: &mut layers::Layer) {
    let rules = &mut layer.rules;
    match (taken_out, rules.apply) {
        (Some(Gate::ApplyOnMerge), Trigger::Merge) | (Some(Gate::ApplyNever), Trigger::Never) => {
            rules.apply = Trigger::Approval;
        }
        (Some(Gate::ApplyManually), Trigger::Manual) => rules.apply = Trigger::Merge,
        (Some(Gate::Approvals), _) => rules.approvals = rules.approvals.min(1),
        (Some(Gate::Approvers), _) => rules.approvers.clear(),
        (Some(Gate::AuthorCannotApprove | Gate::GoAhead), _) => rules.self_approval = true,
        (Some(Gate::Guard | Gate::DenyingGuard), _) => rules.guards.clear(),
        (Some(Gate::OnlyRoutineChanges), _) => rules.routine.iter_mut().for_each(|entry| entry.resources.clear()),
        (Some(Gate::Window), _) => rules.windows.0.clear(),
        (Some(Gate::PlanAge), _) => rules.max_plan_age = None,
        (Some(Gate::Fault), _) => layer.faults.clear(),
        (Some(Gate::SettingsUnchanged), _) => layer.settings.version = None,
        (Some(Gate::Order), _) => layer.after.clear(),
        (Some(Gate::OutputsUnchanged), _) => (layer.after, layer.reads) = (Vec::new(), Vec::new()),
        _ => {}
    }
}

pub fn flaw(taken_out: Option<Gate>, flaw: Option<Flaw>) -> Option<Flaw> {
    match (taken_out, flaw) {
        (Some(Gate::Conflict), Some(Flaw::Conflict)) | (Some(Gate::BreaksRules), Some(Flaw::BreaksRules)) => None,
        _ => flaw,
    }
}

pub fn pull(taken_out: Option<Gate>, index: usize, pull: &mut Pull) {
    match taken_out {
        Some(Gate::Draft) => pull.draft = false,
        Some(Gate::Fork) => pull.from_fork = false,
        Some(Gate::Closed) if pull.state == PullState::Closed => pull.state = PullState::Open,
        Some(Gate::CodeUnchanged) => pull.head = head_id(index, 0),
        Some(Gate::ChangesRequested) => pull.reviews.retain(|review| review.verdict == ReviewVerdict::Approved),
        Some(Gate::PusherCannotApprove) => pull.pushes.iter_mut().for_each(|push| push.by = pull.author.id),
        _ => {}
    }
}

pub fn facts(taken_out: Option<Gate>, facts: &mut Facts) {
    let Some(gate) = taken_out else { return };
    match gate {
        Gate::ReadAfresh => facts.freshness = Freshness::Fresh,
        Gate::PusherIsKnown => facts.pusher_known = true,
        Gate::OnCall => facts.emergency = Person::ALL.iter().copied().map(owner).collect(),
        Gate::PlanWasShown | Gate::HeadWasShown => {
            facts.published_at.values_mut().for_each(|at| *at = DateTime::UNIX_EPOCH)
        }
        Gate::Denied => facts.commands.retain(|comment| !matches!(comment.command, Command::Deny { .. })),
        Gate::Cancel => facts.commands.retain(|comment| comment.command != Command::Cancel),
        Gate::NoUnseenCode => facts.code.unseen.values_mut().for_each(|unseen| unseen.new = unseen.old.clone()),
        Gate::Request | Gate::RoutinePush => {
            let command = Command::Apply { selectors: Vec::new() };
            facts.commands.push(CommandComment {
                by: account(Person::Bob),
                at: facts.now,
                id: None,
                approval_issue: None,
                command,
            });
        }
        _ => {}
    }
    facts.commands.iter_mut().for_each(|comment| command(gate, &mut comment.command));
    for progress in facts.runs.values_mut() {
        match progress {
            Progress::Queued if gate == Gate::Withdrawal => *progress = Progress::Running,
            Progress::Ended { outcome: Outcome::Planned(summary), .. } => plan(gate, summary),
            Progress::Ended { outcome, .. } if gate == Gate::CheckFailed => {
                if let Some(summary) = outcome.plan() {
                    *outcome = Outcome::Planned(PlanSummary { checks: Vec::new(), ..summary.clone() });
                }
            }
            _ => {}
        }
    }
}

fn command(gate: Gate, command: &mut Command) {
    match (gate, &mut *command) {
        (Gate::Removed, Command::Plan { options, .. }) => options.mode = Mode::Destroy,
        (Gate::DestroyByName, Command::Approve { selectors, .. }) if selectors.is_empty() => {
            selectors.push(Layer::Dns.name().into());
        }
        (Gate::UnaskedChange, Command::Apply { .. }) => {
            *command = Command::Approve { selectors: Vec::new(), form: Form::Addressed };
        }
        _ => {}
    }
}

fn plan(gate: Gate, summary: &mut PlanSummary) {
    match (gate, &summary.cost) {
        (Gate::CostTooHigh, Some(Cost::Monthly { .. })) | (Gate::CostUnknown, Some(Cost::Unknown { .. })) => {
            summary.cost = Some(Cost::Monthly { difference: 0.0, currency: String::new() });
        }
        (Gate::HasChanges, _) => summary.counts.change = 1,
        (Gate::NewOutputsReachReaders, _) => summary.counts.outputs = 0,
        (Gate::OnlyNewOutputsReachReaders, _) => summary.counts.outputs = summary.counts.change,
        _ => {}
    }
}

pub fn answers(taken_out: Option<Gate>, answers: &mut Answers) {
    let Some(gate) = taken_out else { return };
    match gate {
        Gate::LinkedIssue => answers.gates.linked_issue = Some(Lookup::Found(true)),
        Gate::ResolvedThreads => answers.gates.open_threads = Some(Lookup::Found(0)),
        Gate::ChecksPassed => answers.gates.other_checks = Some(Lookup::Found(Vec::new())),
        _ => {}
    }
    for access in answers.writes.values_mut() {
        if let (Gate::WriteAccess | Gate::Outsider, Lookup::Found(_)) | (Gate::NoSuchOwner, Lookup::Missing) =
            (gate, &access)
        {
            *access = Lookup::Found(true);
        }
    }
    for lookup in answers.environments.values_mut() {
        match (gate, &mut *lookup) {
            (Gate::NoSuchEnvironment, Lookup::Missing)
            | (Gate::MissingPermission, Lookup::Forbidden(_))
            | (Gate::EnvironmentReviewer, Lookup::Found(_)) => *lookup = Lookup::Found(Environment::default()),
            (Gate::EnvironmentSelfReview, Lookup::Found(environment)) => environment.prevents_self_review = false,
            _ => {}
        }
    }
}

/// Whether the decision's runs are queued, and the rest of it is never stored.
pub fn loses_decision(taken_out: Option<Gate>, decision: &Decision) -> bool {
    taken_out == Some(Gate::PlanIsUnused)
        && decision.effects.start.iter().any(|run| matches!(run.spec.job, Job::Apply { .. }))
}

/// Edits the change as the database holds it, in JSON.
pub fn change(taken_out: Option<Gate>, change: Change) -> Change {
    let forgotten = match taken_out {
        Some(Gate::AccessWhenGiven) => "void_reviews",
        Some(Gate::SelfApprovalWhenGiven) => "self_approval",
        Some(Gate::LooserRules) => "conditions",
        _ => return change,
    };
    serde_json::from_value(without(forgotten, json!(change))).unwrap()
}

/// Leaves out a field that has a default, at any depth.
fn without(field: &str, mut stored: Value) -> Value {
    if let Value::Object(fields) = &mut stored {
        fields.remove(field);
        // A request's conditions have a field `self_approval` too, which has no default.
        for (_, value) in fields.iter_mut().filter(|(name, _)| *name != "conditions") {
            *value = without(field, value.take());
        }
    }
    stored
}

/// Edits the ledger as the database holds it, in JSON.
pub fn ledger(taken_out: Option<Gate>, mut ledger: Ledger) -> Ledger {
    let (field, forgotten) = match taken_out {
        Some(Gate::Locked | Gate::SiblingLocked) => ("/lock", Value::Null),
        Some(Gate::OtherApply) => ("/busy", Value::Null),
        Some(Gate::StateUnchanged) => ("/generation", json!(0)),
        Some(Gate::LooserRules) => ("/unapplied/conditions", Value::Null),
        Some(Gate::Frozen) => {
            ledger.repo.freezes.clear();
            return ledger;
        }
        _ => return ledger,
    };
    let records = ledger.records().map(|(state, record)| {
        let mut stored = json!(record);
        *stored.pointer_mut(field).expect("a stored layer has this field") = forgotten.clone();
        (state.clone(), serde_json::from_value(stored).unwrap())
    });
    Ledger::new(ledger.repo.clone(), records)
}
