//! Remembers, for a layer of a change, the new powers that its plan waits with and those that have had a go-ahead.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::ChangeLayer;
use crate::{common::ids::Digest, layers::powers::Power, policy::state::Phase};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Powers {
    /// The ids of the powers that have had a go-ahead. A power that changes gets another id.
    allowed: BTreeSet<Digest>,
    /// What the last run was held for. It is kept while the layer is looked at again, so that a go-ahead that is given
    /// just then is not lost.
    awaiting: Vec<Power>,
}

impl Powers {
    pub(super) fn is_empty(&self) -> bool {
        self.allowed.is_empty() && self.awaiting.is_empty()
    }

    /// A run has got past the comparison, so no power is waiting.
    pub(super) fn stop_awaiting(&mut self) {
        self.awaiting.clear();
    }
}

impl ChangeLayer {
    pub fn allowed_powers(&self) -> &BTreeSet<Digest> {
        &self.powers.allowed
    }

    pub fn powers_awaiting_go_ahead(&self) -> &[Power] {
        &self.powers.awaiting
    }

    /// The plan did not run, because of these new powers. An earlier plan is of other code, and is dropped.
    pub fn plan_held(&mut self, mut powers: Vec<Power>) {
        let Phase::Planning { run, .. } = &self.phase else { return };
        self.history.last_run = Some(run.id);
        self.enter(Phase::Held { basis: run.basis.clone(), source: run.source.clone() });
        powers.retain(|power| !self.powers.allowed.contains(&power.id));
        (self.powers.awaiting, self.earlier_plan) = (powers, None);
        self.stop_speculating();
    }

    pub fn allow_powers(&mut self, ids: Vec<Digest>) {
        let Powers { allowed, awaiting } = &mut self.powers;
        allowed.extend(ids);
        awaiting.retain(|power| !allowed.contains(&power.id));
    }
}
