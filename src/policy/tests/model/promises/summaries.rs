//! What summaries, checks and issues must say, given what is live.

use super::{
    super::{
        adapter::{ChangeKey, Status},
        engine::Resources,
        people::{PullState, Row, Summary},
        repository::Layer,
        world::World,
    },
    Judgement, Promise,
};

impl World {
    /// For the summary of any decision. A change answers at once for the outputs that it wrote itself.
    pub fn judge_check(&self, change: ChangeKey, summary: &Summary) -> Judgement {
        if !summary.is_green || !summary.takes_commands {
            return Ok(());
        }
        let passes_for_current = |row: &&Row| matches!(row.status, Status::Applied | Status::NoChanges);
        let mut readers = summary.rows.iter().filter(passes_for_current).map(|row| row.layer);
        let is_left_behind = |reader| self.writer_of_unseen_outputs(reader) == Some(change);
        Promise::GreenMeansReadersAreCurrent.holds_if(!readers.any(is_left_behind))
    }

    /// For when Terrace has heard, decided, run and published all that there is.
    pub fn judge_at_rest(&self) -> Judgement {
        for (change, summary) in self.summaries.iter().filter(|(_, summary)| summary.takes_commands) {
            summary.rows.iter().try_for_each(|row| self.judge_shared_state(*change, summary, row))?;
            self.judge_rules_edit(*change, summary)?;
        }
        // A stop hides which layers a pull request has, so its readers are seen to when the stop ends.
        let is_any_stopped = self.summaries.values().any(|summary| summary.is_stopped);
        Promise::StaleReaderIsOffered
            .holds_if(is_any_stopped || Layer::ORIGINALS.into_iter().all(|it| self.is_seen_to(it)))
    }

    /// The change whose outputs the layer has yet to be applied with, if it is for Terrace to apply the layer.
    fn writer_of_unseen_outputs(&self, reader: Layer) -> Option<ChangeKey> {
        let tip = self.tracked_tip(reader);
        let can_be_applied = tip.has(reader) && !tip.shares_state(reader) && !self.setup.is_plan_only(reader);
        self.state(self.setup.upstream(reader).filter(|_| can_be_applied && self.is_stale(reader))?).outputs_written_by
    }

    /// Whether the layer is current, is offered, or has reason to wait.
    fn is_seen_to(&self, reader: Layer) -> bool {
        let Some(writer) = self.writer_of_unseen_outputs(reader) else { return true };
        let upstreams = || std::iter::successors(self.setup.upstream(reader), |it| self.setup.upstream(*it)).take(2);
        let is_offered = |layer: Layer| self.unfinished().any(|(_, row)| row.layer.original() == layer);
        if is_offered(reader) || upstreams().any(is_offered) {
            return true;
        }
        // Outputs that are not merged may yet be taken back, so they need not be offered on another branch.
        self.open_pull(writer).is_some_and(|pull| pull.base != self.setup.of(reader).branch)
    }

    fn judge_shared_state(&self, change: ChangeKey, summary: &Summary, row: &Row) -> Judgement {
        let Some(PullState::Merged { commit, .. }) = self.pull(change).map(|pull| pull.state) else { return Ok(()) };
        let (layer, merge) = (row.layer, &self.commits[commit]);
        if !merge.tree.shares_state(layer) || !self.alters(merge, layer) || self.setup.is_plan_only(layer) {
            return Ok(());
        }
        let mut later = self.commits[commit + 1..].iter().filter(|later| later.branch == merge.branch);
        let is_taken_over = later.any(|later| self.alters(later, Layer::Dns) || self.alters(later, Layer::DnsCopy))
            || self.unfinished().any(|(other, row)| other != change && row.layer.original() == Layer::Dns);
        let was_live_before = matches!(row.status, Status::Applied | Status::NoChanges);
        let is_blocked = row.status != Status::Superseded && !summary.is_green;
        Promise::SharedStateStaysBlocked.holds_if(is_blocked || is_taken_over || was_live_before)
    }

    /// Once no conversation asks for anything, nothing on a tracked branch may be left unapplied.
    pub fn judge_end(&self) -> Judgement {
        for layer in Layer::ORIGINALS.into_iter().filter(|layer| !self.setup.is_plan_only(*layer)) {
            Promise::BranchesAreLiveInTheEnd.holds_if(match self.state(layer).resources {
                // Only a destroy plan leaves nothing, and that it was asked for and approved has been judged.
                Resources::Absent => true,
                Resources::Whole(value) => Some(value.code) == self.tracked_tip(layer).meaning(layer),
                Resources::Part(_) | Resources::Broken(_) => false,
            })?;
            Promise::StaleReaderIsOffered.holds_if(!self.is_stale(layer))?;
        }
        Promise::NothingIsHeldInTheEnd.holds_if(self.terrace.lists_every_layer_as_settled())
    }
}
