//! Puts a layer's open plan to the rules that look at it: which guards it sets off, and whether it is routine.

use crate::{
    layers::{ChangePattern, Guard, GuardMatch, Mode, routine_entries},
    policy::{
        LayerRecord, Routine, Stage, UnseenVersions,
        view::{LayerView, View},
    },
    run::PlanChanges,
};

/// The layer's open plan, as `guards` and `routine` see it. Without a plan, no guard is set off and nothing is routine.
#[derive(Clone, Copy, Default)]
pub struct PlanUnderRules<'a> {
    changes: Option<&'a PlanChanges>,
    eligibility: Eligibility,
}

/// Whether the plan can be routine at all, whatever its changes are.
#[derive(Clone, Copy, Default, PartialEq)]
enum Eligibility {
    Eligible,
    HasUnseenCode,
    #[default]
    NeedsApproval,
}

impl<'a> PlanUnderRules<'a> {
    pub fn of(view: View, layer: LayerView<'a>) -> Self {
        let Some(plan) = layer.progress.open_plan() else { return Self::default() };
        let Some(changes) = &plan.summary.changes else { return Self::default() };
        let is_asked_for = matches!(view.stage, Stage::Open | Stage::Merged | Stage::Push);
        let is_ordinary = plan.options.mode == Mode::Normal && !layer.destroys() && !layer.has_new_settings();
        let eligibility = match is_asked_for && is_ordinary {
            false => Eligibility::NeedsApproval,
            true if shows_all_that_changed(view, layer, changes) => Eligibility::Eligible,
            true => Eligibility::HasUnseenCode,
        };
        Self { changes: Some(changes), eligibility }
    }

    pub fn guards_set_off(self, guards: &[Guard]) -> Vec<(&Guard, GuardMatch)> {
        guards.iter().filter_map(|guard| Some((guard, guard.check(self.changes?)?))).collect()
    }

    /// None if the plan has a change that is not routine, or that sets a guard off.
    pub fn routine(self, entries: &[ChangePattern], guards: &[Guard]) -> Option<Routine> {
        if entries.is_empty() || !self.guards_set_off(guards).is_empty() {
            return None;
        }
        let used = routine_entries(entries, self.changes?)?;
        match self.eligibility {
            Eligibility::Eligible => Some(Routine::By(used.iter().map(ToString::to_string).collect())),
            Eligibility::HasUnseenCode => Some(Routine::ButForUnseenCode),
            Eligibility::NeedsApproval => None,
        }
    }
}

/// Whether the layer's code equals what was last applied in all that no plan shows. The base branch would not do for
/// this comparison, since unapproved code on it would ride along.
fn shows_all_that_changed(view: View, layer: LayerView, changes: &PlanChanges) -> bool {
    let Some(UnseenVersions { old, new, .. }) = view.unseen_code(layer) else { return false };
    layer.progress.allowed_powers().is_empty()
        && layer.code.former.is_none()
        && old.own == new.own
        && (!changes.modules_may_act || old.module_arguments == new.module_arguments)
}

/// How the layer's own rules judge its plan. None also if they need no approval in any case.
pub fn routine(view: View, layer: LayerView) -> Option<Routine> {
    let rules = &layer.code.layer.rules;
    (rules.approvals > 0).then(|| PlanUnderRules::of(view, layer).routine(&rules.routine, &rules.guards))?
}

pub fn is_routine(view: View, layer: LayerView) -> bool {
    matches!(routine(view, layer), Some(Routine::By(_)))
}

/// The guards of all the rules that hold for the layer.
fn guards(layer: LayerView<'_>) -> impl Iterator<Item = &Guard> {
    let earlier = layer.record.into_iter().flat_map(LayerRecord::earlier_approvals).flat_map(|it| &it.guards);
    layer.code.current_and_former().flat_map(|named| &named.rules.guards).chain(earlier)
}

pub fn sets_off_a_guard(layer: LayerView) -> bool {
    let changes = layer.progress.open_plan().and_then(|plan| plan.summary.changes.as_ref());
    changes.is_some_and(|changes| guards(layer).any(|guard| guard.check(changes).is_some()))
}

/// Whether the open plan was stored without its changes, and a rule needs them. Such a plan has to be made again.
pub fn cannot_be_judged(layer: LayerView) -> bool {
    layer.progress.open_plan().is_some_and(|plan| plan.summary.changes.is_none() && plan.has_changes())
        && (guards(layer).next().is_some() || !layer.code.layer.rules.routine.is_empty())
}
