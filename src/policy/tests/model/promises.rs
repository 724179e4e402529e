//! What must hold of every apply, judged by what people did and saw.

use std::collections::BTreeSet;

use chrono::{DateTime, Utc};

use super::{
    World,
    engine::Run,
    people::{READER, overlay, person, team},
    repository::{LAYERS, differing, inputs, owning_team, reads},
};
use crate::{
    layers::Trigger,
    policy::{Audit, AuditEvent, ChangeKey, PullState, RequestKind, ReviewVerdict},
    run::Outcome,
};

/// Who said yes or no to a layer, and when.
struct Word {
    by: String,
    at: DateTime<Utc>,
    approves: bool,
    names_it: bool,
}

impl World {
    pub fn note_audit(&mut self, change: ChangeKey, audit: &[Audit]) {
        for entry in audit {
            if let AuditEvent::UnlockRequested { layers } = &entry.event {
                self.unmerged
                    .retain(|(layer, holder)| *holder != change || !layers.iter().any(|it| it.as_str() == *layer));
            }
        }
    }

    pub fn assert_may_start(&mut self, apply: &Run, audit: &[Audit]) {
        let Some(plan) = apply.plan().map(|plan| self.run(plan)) else { return };
        let (layer, rules) = (apply.layer(), &self.repository.rules[apply.layer()]);
        let pull = apply.change.pull().map(|number| &self.pulls[&number]);
        let open = pull.filter(|pull| pull.facts.state == PullState::Open);

        assert_eq!((plan.change, plan.layer()), (apply.change, layer), "it is another's plan");
        assert!(!self.runs.iter().any(|run| run.plan() == apply.plan()), "a plan is applied twice");
        let live = |run: &&Run| run.plan().is_some() && run.layer() == layer && run.outcome().is_none();
        assert!(self.runs.iter().find(live).is_none(), "two applies of one layer are live");

        let code = open.map_or(self.tip().clone(), |pull| overlay(self.tip(), pull.heads.last().unwrap()));
        let (found, wanted) = plan.saved.as_ref().unwrap();
        assert_eq!(found.value, self.live[layer].value, "the state has moved under the plan");
        if !plan.destroys() {
            assert_eq!(inputs(layer, &self.files(&plan.new.spec.source)), inputs(layer, &code), "the code has moved");
            let whole = wanted.as_deref().map(|value| value.trim_start_matches("part of "));
            assert_eq!(whole, self.wanted(layer, &code).as_deref(), "a predecessor has moved under the plan");
        }

        assert!(pull.is_none_or(|pull| pull.facts.state != PullState::Closed), "it is closed");
        assert!(
            rules.apply != Trigger::Never && (open.is_none() || rules.apply == Trigger::Approval),
            "it is too early"
        );
        assert!(rules.require.is_empty() || pull.is_none_or(|pull| pull.has_linked_issue), "it has no linked issue");
        let undone = self.unmerged.iter().find(|(its, holder)| *its == layer && *holder != apply.change);
        assert!(undone.is_none_or(|(_, holder)| !self.has_changed(*holder, layer)), "it would undo {undone:?}");

        let overridden = audit.iter().any(|entry| {
            let by_override = matches!(entry.event, AuditEvent::ApplyStarted { request: RequestKind::Override, .. });
            by_override && entry.run == Some(apply.new.id) && entry.actor == Some(person("olga"))
        });
        if overridden {
            let (shown, command) = (self.first_shown(plan), format!("terrace override {layer} "));
            let mut overrides =
                self.comments.iter().filter(|it| it.change == apply.change && it.text.starts_with(&command));
            let seen = overrides.any(|comment| shown.is_some_and(|shown| shown < comment.said.at));
            assert!(seen, "an override applies a plan that its giver could not see");
        } else {
            assert!(
                self.terrace
                    .ledger
                    .standing
                    .freezes
                    .iter()
                    .all(|it| !it.states.contains(&apply.new.state) || it.lifted.contains(&apply.new.state))
            );
            self.assert_approved(plan);
        }
        if open.is_some() {
            self.unmerged.insert((layer, apply.change));
        }
    }

    fn applies_of(&self, change: ChangeKey, layer: &'static str) -> impl Iterator<Item = &Run> {
        let took_effect = |run: &Run| !matches!(run.outcome(), Some(Outcome::Stale | Outcome::Withdrawn));
        self.runs
            .iter()
            .filter(move |run| run.plan().is_some() && run.change == change && run.layer() == layer && took_effect(run))
    }

    fn has_changed(&self, change: ChangeKey, layer: &'static str) -> bool {
        let since = self.pulls[&change.pull().unwrap()].facts.updated_at;
        self.applies_of(change, layer).any(|run| run.queued_at > since)
    }

    /// When people could first see a plan that does the same, for the same code of the change's own, and is not used up.
    fn first_shown(&self, plan: &Run) -> Option<DateTime<Utc>> {
        let position = |id| self.runs.iter().position(|run| run.new.id == id);
        let used_up = self.applies_of(plan.change, plan.layer()).last().and_then(|apply| position(apply.new.id));
        let own_code = |run: &Run| {
            let (files, base) = (self.files(&run.new.spec.source), self.files(&run.new.spec.source.without_head()));
            let own = differing(&files, &base).into_iter().filter(|path| reads(run.layer(), path));
            own.map(|path| (path, files.get(path).copied())).collect::<Vec<_>>()
        };
        let now = self.files(&plan.new.spec.source);
        let same = self.runs.iter().skip(used_up.unwrap_or(0)).filter(|run| {
            let still_there = || own_code(run).into_iter().all(|(path, content)| now.get(path).copied() == content);
            run.change == plan.change && run.fingerprint() == plan.fingerprint() && still_there()
        });
        same.filter_map(|run| self.shown.get(&run.new.id).copied()).min()
    }

    fn words(&self, change: ChangeKey, layer: &str) -> Vec<Word> {
        let mut obeyed = self.terrace.obeyed.clone();
        obeyed.sort();
        let comments = obeyed.into_iter().map(|index| &self.comments[index]).filter(|it| it.change == change);
        let comments = comments.filter_map(|comment| {
            let (verb, selector) = comment.text.split_once(' ').unwrap_or((&comment.text, ""));
            let (by, at, names_it) = (comment.said.by.login.clone(), comment.said.at, selector == layer);
            let concerns = matches!(verb, "approve" | "deny") && (names_it || selector.is_empty());
            concerns.then(|| Word { by, at, approves: verb == "approve", names_it })
        });
        let pull = change.pull().map(|number| &self.pulls[&number].facts);
        let reviews = pull.iter().flat_map(|pull| &pull.reviews).map(|review| Word {
            by: review.by.login.clone(),
            at: review.at,
            approves: review.verdict == ReviewVerdict::Approved,
            names_it: false,
        });
        let merge = pull.and_then(|pull| match &pull.state {
            PullState::Merged { by, at, .. } => {
                Some(Word { by: by.clone()?.login, at: *at, approves: true, names_it: false })
            }
            _ => None,
        });
        comments.chain(reviews).chain(merge).filter(|word| word.by != READER).collect()
    }

    fn assert_approved(&self, plan: &Run) {
        let (layer, rules) = (plan.layer(), &self.repository.rules[plan.layer()]);
        let words = self.words(plan.change, layer);
        let lifted = |no: &Word| words.iter().any(|yes| yes.approves && yes.by == no.by && yes.at >= no.at);
        assert!(words.iter().filter(|word| !word.approves).all(lifted), "a denial stands");

        let pull = plan.change.pull().map(|number| &self.pulls[&number].facts);
        let wrote_it = |login: &str| {
            let (id, touches) =
                (person(login).id, |paths: &BTreeSet<String>| paths.iter().any(|path| reads(layer, path)));
            pull.is_some_and(|pull| {
                pull.author.id == id
                    || pull.pushes.iter().any(|it| it.by == id && it.paths.as_ref().is_some_and(touches))
            })
        };
        let shown = self.first_shown(plan);
        let counts = |word: &&Word| {
            word.approves && shown.is_some_and(|shown| shown < word.at) && (rules.self_approval || !wrote_it(&word.by))
        };
        let approvers: BTreeSet<_> = words.iter().filter(counts).map(|word| word.by.as_str()).collect();
        let unasked = matches!(plan.change, ChangeKey::WayBack(_) | ChangeKey::Drift(_));
        assert!(approvers.len() as u32 >= rules.approvals.max(unasked.into()), "only {approvers:?} approved");
        assert!(!plan.destroys() || words.iter().filter(counts).any(|word| word.names_it), "nobody named the destroy");
        assert!(
            rules.github_environment.is_none() || approvers.contains("erin"),
            "the environment's reviewer is missing"
        );
        if rules.approvals == 0 {
            return;
        }
        assert!(rules.approvers.is_empty() || approvers.contains("olga"), "none of the approvers approved");

        // Whatever differs in meaning from what is live must have been seen by its owners, whoever brought it in.
        let code = inputs(layer, &self.files(&plan.new.spec.source)).unwrap_or_default();
        let live = self.live[layer].value.as_deref().and_then(|value| value.split_once('|')).map(|(own, _)| own);
        let live =
            live.filter(|own| !own.starts_with("part") && !plan.destroys()).into_iter().flat_map(|own| own.split(','));
        for ((path, _), _) in code.iter().zip(live).filter(|((_, content), live)| (**content / 2).to_string() != *live)
        {
            for slug in [owning_team(path), owning_team(layer)] {
                assert!(team(slug).iter().any(|login| approvers.contains(login)), "{slug} did not approve {path}");
            }
        }
    }

    /// Once no conversation asks for anything, nothing on the branch may be left unapplied.
    pub fn assert_main_is_live(&self) {
        for (_, record) in self.terrace.ledger.records() {
            assert!(record.lock.is_none() && record.busy.is_none() && !record.differs(), "{record:?}");
        }
        for layer in LAYERS.into_iter().filter(|layer| self.repository.rules[layer].apply != Trigger::Never) {
            let live = self.live[layer].value.as_deref().map(|value| value.split('|').next().unwrap_or_default());
            let last = self
                .runs
                .iter()
                .rfind(|run| run.layer() == layer && matches!(run.outcome(), Some(Outcome::Applied { .. })));
            let destroyed = live.is_none() && last.and_then(Run::plan).is_some_and(|plan| self.run(plan).destroys());
            assert!(destroyed || live == Self::meaning(layer, self.tip()).as_deref(), "{layer} is left at {live:?}");
        }
    }
}
