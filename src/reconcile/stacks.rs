//! Works out who wrote the lower part of a stack of pull requests. An upper pull request is judged against the stack's
//! base, so it holds the work of those below it, whose authors must not be able to approve that work there.

use std::collections::BTreeSet;

use anyhow::Result;

use super::Reconciler;
use crate::{
    github::PullDetails,
    policy::{Contribution, PullState},
};

impl Reconciler<'_> {
    /// The work of everyone who opened, pushed to or asked for an open pull request below this one.
    pub async fn contributions_below(&self, upper: &PullDetails) -> Result<Vec<Contribution>> {
        let is_open_upper = upper.stacked_on.is_some() && upper.pull.state == PullState::Open;
        let Some(tip) = self.ledger.repo.tips.get(&upper.pull.base).filter(|_| is_open_upper) else {
            return Ok(Vec::new());
        };
        let open = self.github.open_pulls(&upper.pull.base).await?;
        let below = |above: &PullDetails| {
            open.iter().find(|it| !it.pull.from_fork && Some(&it.pull.head_branch) == above.stacked_on.as_ref())
        };
        let lower: Vec<_> = std::iter::successors(below(upper), |above| below(above)).take(open.len()).collect();

        let (mut contributions, mut base) = (Vec::new(), tip);
        for details @ PullDetails { number, pull, .. } in lower.into_iter().rev() {
            let own_paths: Option<BTreeSet<String>> = match self.fetch_commit(&pull.head).await? {
                true => Some(
                    self.own_paths(&pull.head, std::mem::replace(&mut base, &pull.head)).await?.unwrap_or_default(),
                ),
                false => None,
            };
            let pushes = self.pushes(*number, pull, Vec::new()).await?.into_iter().map(|push| (push.by, push.paths));
            let requests = self.requests_to_agents(details).await?.into_iter().map(|it| (it.by, it.paths));
            for (by, paths) in pushes.chain(requests).chain([(pull.author.id, None)]) {
                contributions.push(Contribution { by, paths: paths.or_else(|| own_paths.clone()) });
            }
        }
        Ok(contributions)
    }
}
