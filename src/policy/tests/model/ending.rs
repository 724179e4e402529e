//! How every history ends: people of good will do whatever the summaries ask. That this ends shows that no changes
//! block each other for good.

use super::{
    adapter::{ChangeKey, Status, Webhook},
    engine::{Flags, Luck, Resources},
    gates::Gate,
    history::{Backlog, Edit},
    people::{Person, PullState, Remark, Row},
    promises::{Judgement, Promise},
    repository::{Branch, File, Layer},
    world::World,
};

impl World {
    pub fn finish(&mut self) -> Judgement {
        self.count_steps_played();
        tell!(self, "everyone finishes");
        self.let_terrace_hear_everything()?;
        self.without_access = [Person::Rita].into();
        self.terrace.forget_access();
        self.merge_everything()?;
        self.settle()?;
        if self.tracked_tip(Layer::DnsCopy).has(Layer::DnsCopy) {
            self.push_directly(Person::Dave, self.setup.of(Layer::DnsCopy).branch, Edit::Delete(File::CopyMain))?;
        }
        self.do_as_asked()?;
        self.judge_end()?;

        let runs = self.runs.len();
        self.push_directly(Person::Dave, Branch::Main, Edit::Change(File::Readme))?;
        self.settle()?;
        Promise::NoNeedlessPlan.holds_if(self.runs.len() == runs)?;

        // Drift comes last, since a drift plan would also bring a forgotten reader up to date.
        if self.has_drift_to_find() {
            self.pass_an_hour();
            self.do_as_asked()?;
        }
        Promise::DriftIsOffered.holds_if(!self.has_drift_to_find())
    }

    fn settle(&mut self) -> Judgement {
        self.catch_up(Backlog::Everything, Luck::Good)
    }

    fn has_drift_to_find(&self) -> bool {
        Layer::ORIGINALS.into_iter().any(|layer| {
            let is_watched = self.setup.of(layer).drift && !self.setup.is_plan_only(layer);
            let state = self.state(layer);
            is_watched
                && self.tracked_tip(layer).has(layer)
                && state.has_drifted
                && state.resources != Resources::Absent
        })
    }

    fn merge_everything(&mut self) -> Judgement {
        self.environments_are_mended = true;
        for change in Vec::from_iter(self.unfinished().map(|(change, _)| change)) {
            self.terrace.send(Webhook::Change(change));
        }
        for pull in 0..self.pulls.len() {
            self.pulls[pull].meets_requirements = true;
        }
        for pull in self.pulls_that_are(PullState::Open) {
            self.pulls[pull].draft = false;
            if self.pulls[pull].head().flaw.is_some() {
                self.push(pull, self.pulls[pull].author, Edit::Change(File::Readme), None);
            }
            self.merge(pull, Person::Dave)?;
        }
        Ok(())
    }

    fn do_as_asked(&mut self) -> Judgement {
        for _ in 0..20 {
            self.settle()?;
            // The copy is deleted by now, and nothing can be done about a row that is left of it.
            let unfinished = self.unfinished().filter(|(_, row)| row.layer != Layer::DnsCopy);
            let unfinished = Vec::from_iter(unfinished.map(|(change, row)| (change, row.clone())));
            if unfinished.is_empty() {
                return Ok(());
            }
            unfinished.iter().for_each(|(change, row)| self.help_along(*change, row));
        }
        Promise::EveryChangeCanFinish.holds_if(false)
    }

    fn help_along(&mut self, change: ChangeKey, row: &Row) {
        let layer = row.layer;
        let ended_badly =
            matches!(row.status, Status::Failed | Status::ApplyFailed | Status::Interrupted | Status::Cancelled);
        let needs_plan = [Gate::Removed, Gate::CostTooHigh, Gate::CostUnknown];
        if ended_badly || needs_plan.iter().any(|gate| row.held_by.contains(gate)) {
            let flags = if self.tracked_tip(layer).has(layer) { Flags::Full } else { Flags::Destroy };
            self.say(change, Person::Bob, Remark::Plan(layer, flags));
        }
        if row.held_by.contains(&Gate::Frozen) {
            self.say(change, Person::Olga, Remark::Unfreeze(layer));
        }
        self.say(change, Person::Bob, Remark::Approve(Some(layer)));
        self.say(change, Person::Erin, Remark::Approve(Some(layer)));
        // Everyone who could approve may have become an author.
        self.say(change, Person::Olga, Remark::Override(layer));
    }
}
