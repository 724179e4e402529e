//! Makes one decision about one change, which is a pull request or the issue of a direct push, drift or the like. A
//! decision says what to store, which runs to start and what to show. This file lists its steps, the passes, in order.
//!
//! A pass is a function that reads a [`View`] and returns what it decided. Only then is that result recorded in the
//! [`Draft`], so a pass cannot edit what it is reading, and the next pass sees a complete state.

use std::collections::BTreeSet;

use chrono::{DateTime, Utc};

use super::{
    Change, Command, Effects, Facts, Ledger, Question, Report, Stage, commands,
    draft::{Decided, Draft},
    edits,
    facts::Inquiry,
    gates::{environment, handover, self_approval, teams},
    output::{notifications, summary},
    runs::{applies, expiry, locks, plans, previews, requests, results, settle},
    scope::{Scope, lifecycle, on_branch, open_pull, pushes, readers, rediscovery},
    view::{LayerView, View},
};
use crate::common::ids::StateKey;

/// The change and the ledger as they are to be stored, what people are shown, and what is to be done.
pub struct Decision {
    pub change: Change,
    pub ledger: Ledger,
    pub report: Report,
    pub effects: Effects,
    /// The states whose records bear on this change. The change is due again when one of those records is edited.
    pub watching: BTreeSet<StateKey>,
    /// Whether the change is due again when a tracked branch moves.
    pub active: bool,
    pub look_again: LookAgain,
}

/// When to decide again although no webhook has arrived.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LookAgain {
    /// The end of the earliest timed wait of a layer.
    pub at: Option<DateTime<Utc>>,
    /// Whether the decision rests on something that can change without any webhook saying so.
    pub periodically: bool,
}

/// Why no decision could be made from the facts that were given.
#[derive(Debug, PartialEq, Eq)]
pub enum Undecided {
    /// Decide again with GitHub's answers to these questions.
    Ask(BTreeSet<Question>),
    /// An apply is due. Decide again with everything read afresh.
    ReadAfresh,
}

/// Decides from what is remembered of the `change`, from the `ledger` (the records of layers that all the repository's
/// changes share), and from the `facts` (what was read from GitHub, git and the database).
pub fn decide(change: &Change, ledger: &Ledger, facts: &Facts) -> Result<Decision, Undecided> {
    let mut passes = Passes::new(change, ledger, facts);

    // Results come first, because they describe the world that every later pass reasons about.
    passes.run(results::ended_plans);
    passes.run(results::ended_applies);
    passes.run(results::ended_force_unlocks);
    passes.run(lifecycle::follow);
    passes.run(edits::review::follow);
    passes.update_scope();

    for comment in &facts.commands {
        if matches!(comment.command, Command::Unfreeze { .. }) {
            // Requests that the freeze blocks end first, so that lifting the freeze starts nothing.
            passes.run(requests::review);
        }
        passes.run(|view| commands::handle_command(view, comment));
        // A command can add a layer to the change, or end a lock and with it a layer's part in the change.
        passes.update_scope();
    }
    passes.run(teams::outsiders);
    passes.run(commands::new_reviews);
    // After the reviews are taken in, so that a go-ahead is not also answered as an approval that came too early.
    passes.run(commands::go_ahead::by_reviews);

    // A layer that settles no longer holds up the layers after it, and gives up its state, which ends requests.
    passes.run_in_apply_order(settle::settle);
    passes.run(requests::review);
    passes.run(environment::timers);
    // Locks that only a request was holding end with the request.
    passes.run(locks::releases);

    passes.run(applies::withdrawals);
    // An apply that starts makes the layers after it wait.
    passes.run_in_apply_order(applies::start_if_cleared);
    if passes.draft.needs_fresh_facts && passes.github.is_answered() {
        return Err(Undecided::ReadAfresh);
    }
    // The applies that have just started have outdated the plans of the layers after them, and a layer that has settled
    // may be stale or another change's now. Either can end a request.
    passes.update_scope();
    passes.run(requests::review);
    passes.run(locks::releases);
    passes.run(plans::due_plans);
    // After the commands and reviews, which were given for the plan that a preview would replace.
    passes.run(previews::new_previews);
    passes.draft.ledger.assign_pending_changes();
    passes.run(handover::awaited_importers);

    let mut report = summary::report(passes.view());
    passes.run(|view| notifications::due(view, &report));
    notifications::complete_report(passes.view(), &mut report);
    passes.finish(change, report)
}

/// Runs passes, and holds what lasts from one pass to the next.
struct Passes<'a> {
    facts: &'a Facts,
    stage: Stage,
    github: Inquiry<'a>,
    scope: Scope,
    draft: Draft,
}

impl<'a> Passes<'a> {
    fn new(change: &Change, ledger: &Ledger, facts: &'a Facts) -> Self {
        Self {
            facts,
            stage: lifecycle::stage_of(change, ledger, facts),
            github: Inquiry::new(&facts.answers),
            scope: Scope::default(),
            draft: Draft::new(change, ledger, facts),
        }
    }

    fn view(&self) -> View<'_> {
        let Self { facts, stage, github, scope, draft } = self;
        View { facts, stage: *stage, github, scope, change: &draft.change, ledger: &draft.ledger }
    }

    fn run<D: Decided>(&mut self, pass: impl FnOnce(View) -> D) {
        pass(self.view()).record(&mut self.draft);
    }

    /// Runs a pass for one layer at a time, so that each layer is judged by what was decided for those before it.
    fn run_in_apply_order<D: Decided>(&mut self, pass: impl Fn(View, LayerView) -> D) {
        for name in self.view().names_in_apply_order() {
            self.run(|view| view.layer(&name).map(|layer| pass(view, layer)));
        }
    }

    /// Works out which layers the change has, and which of their plans still hold.
    fn update_scope(&mut self) {
        // A lock that ends can hand its layer to another change.
        self.run(locks::releases);
        self.run(rediscovery::relisted_inputs);
        self.run(readers::destroyed_readers);
        self.draft.ledger.assign_pending_changes();

        // Without readable code there is no telling which layers are affected, so the change keeps those that it has.
        let follows_code = self.stage != Stage::Closed && self.facts.code.is_readable();
        if follows_code && self.stage == Stage::Open {
            self.run(open_pull::membership);
            self.run(readers::layers_to_reopen);
        } else if follows_code {
            self.run(on_branch::assigned_layers);
            // Before the hand-overs, because a layer that is reopened has to be claimed or handed over in turn.
            self.run(readers::layers_to_reopen);
            self.run(on_branch::hand_overs);
        }
        self.scope = Scope::resolve(self.view());
        self.run(self_approval::follow);
        if follows_code {
            self.run(pushes::compare_code);
        }
        self.run(expiry::expired_plans);
        // After the expiry, so that only a plan that still holds can vouch for a reader.
        self.run(readers::empty_plans);
    }

    /// Returns the decision, unless a pass has put a question to GitHub that has no answer yet.
    fn finish(self, before: &Change, report: Report) -> Result<Decision, Undecided> {
        let watching = summary::watched_states(self.view());
        let look_again = summary::look_again(self.view(), &report);
        let active = self.stage == Stage::Open || !watching.is_empty() || report.stop.is_some();
        let questions = self.github.into_open_questions();
        if !questions.is_empty() {
            return Err(Undecided::Ask(questions));
        }
        let (change, ledger, effects) = self.draft.finish(before, self.facts);
        Ok(Decision { change, ledger, report, effects, watching, active, look_again })
    }
}
