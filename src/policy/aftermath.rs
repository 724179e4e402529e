//! Has the layers that depend on an applied one planned again.

use super::{
    Renewal, Stop,
    change::{Aftermath, Joined, Phase},
    round::Round,
};
use crate::{layers::Mode, run::PlanOptions};

impl Round<'_> {
    pub fn follow_applies(&mut self) {
        // A stop hides which layers those are, so they are seen to when it ends.
        if !self.facts.code.stop.as_ref().is_none_or(Stop::allows_runs) {
            return;
        }
        for apply in std::mem::take(&mut self.change.aftermaths) {
            self.revisit_followers(&apply);
            if apply.new_outputs {
                self.revisit_readers(&apply);
            }
        }
    }

    /// Plans that are not applied yet expire by their generations. This sees to the layers that have none open.
    fn revisit_followers(&mut self, apply: &Aftermath) {
        let catalog = &self.facts.code.catalog;
        let follows = |layer| catalog.predecessors(layer).iter().any(|first| first.state == apply.state);
        let finished = self.change.items.iter().filter(|(name, item)| {
            matches!(item.phase, Phase::Applied(_) | Phase::Settled) && catalog.get(name).is_some_and(|it| follows(it))
        });
        for name in Vec::from_iter(finished.map(|(name, _)| name.clone())) {
            self.reopen(&name, apply);
        }
    }

    fn revisit_readers(&mut self, apply: &Aftermath) {
        let catalog = &self.facts.code.catalog;
        for reader in catalog.by_state(&apply.state).into_iter().flat_map(|applied| catalog.readers(applied)) {
            match self.change.items.get(&reader.name).map(|item| &item.phase) {
                _ if !self.is_tracked_here(reader) => {}
                None => self.join(reader, Joined::Reader { of: apply.layer.clone(), on_trial: true }),
                // The change that took it over may have finished before this apply.
                Some(Phase::Superseded) => self.reopen(&reader.name, apply),
                Some(_) => {}
            }
        }
    }

    fn reopen(&mut self, name: &str, after: &Aftermath) {
        let request = self.merge_request();
        self.edit(name, |item| {
            if item.plan.as_ref().is_none_or(|plan| plan.options.mode != Mode::Destroy) {
                (item.phase, item.renewal, item.request) = (Phase::Outdated, Some(Renewal::StateMoved), request);
                item.joined = Joined::Reader { of: after.layer.clone(), on_trial: false };
                // Flags that someone once gave must not come back under a request that nobody made for them.
                item.flags = PlanOptions::default();
            }
        });
    }
}
