//! Reads a pull request from GitHub's API, and holds the answer against git and the webhooks. The three can disagree
//! for some seconds, in which case the read fails and is repeated.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use chrono::{TimeDelta, Utc};

use super::Reconciler;
use crate::{
    common::ids::{IssueNumber, Oid, Person},
    github,
    policy::{ChangeKey, Pull, PullState, Push},
    store,
};

/// How long GitHub's git servers may take to show a merge that its API has reported.
const MERGE_LAG: TimeDelta = TimeDelta::minutes(5);
/// How long a webhook about a new head is believed against both the API and git.
const HEAD_LAG: TimeDelta = TimeDelta::seconds(10);
const MERGE_QUEUE_BOT: &str = "github-merge-queue[bot]";

impl Reconciler<'_> {
    /// `known` is the pull request as it was last read. This comes after fetching the branches, so that the pull
    /// request is at least as new as they are.
    pub async fn read_pull(&self, number: IssueNumber, known: Option<Pull>) -> Result<Pull> {
        let details = self.github.pull(number).await?;
        self.ensure_branch_agrees(number, &details.pull, known.as_ref()).await?;
        self.ensure_head_is_current(number, &details.pull.head).await?;

        let is_new = known.is_none();
        let (known_pushes, mut contributions) = known.map(|it| (it.pushes, it.contributions)).unwrap_or_default();
        // What is known stays, because a force-push can take the traces away and leave the code.
        contributions.extend(self.requests_to_agents(&details).await?);
        contributions.extend(self.contributions_below(&details).await?);
        let mut pull = Pull { contributions, ..details.pull };
        pull.pushes = self.pushes(number, &pull, known_pushes).await?;
        // No webhook will ever say who pushed to a pull request that is older than the App's installation.
        if is_new && pull.pushes.is_empty() {
            pull.pushes.push(Push { by: pull.author.id, head: pull.head.clone(), paths: Some(BTreeSet::new()) });
        }

        // GitHub credits a merge through the queue to whoever enqueued it, which may have been several pushes ago.
        if let PullState::Merged { by, commit, .. } = &mut pull.state
            && let Some(merger) = by.as_ref().filter(|merger| !merger.is_bot())
            && self.was_merged_by_queue(number, &pull.base, commit.as_ref(), merger).await?
        {
            *by = None;
        }
        Ok(pull)
    }

    /// Fails while the API and the base branch disagree on whether the pull request is merged.
    async fn ensure_branch_agrees(&self, number: IssueNumber, pull: &Pull, known: Option<&Pull>) -> Result<()> {
        let repo_state = &self.ledger.repo;
        let was_merged = known.is_some_and(|known| matches!(known.state, PullState::Merged { .. }));
        match (&pull.state, repo_state.tips.get(&pull.base)) {
            (PullState::Merged { at, commit: Some(commit), .. }, Some(tip))
                if !was_merged && repo_state.broken.is_none() =>
            {
                let landed = commit == tip || self.git.is_ancestor(commit, tip).await.unwrap_or(false);
                ensure!(
                    landed || Utc::now() - *at > MERGE_LAG,
                    github::Error::lagging("the merge is not on its branch yet")
                );
            }
            (PullState::Open | PullState::Closed, _) => {
                let merged = self.ledger.records().any(|(_, record)| record.pending() == Some(ChangeKey::Pull(number)));
                ensure!(
                    !merged,
                    github::Error::lagging("the branch has its merge, and the pull request does not say so yet")
                );
            }
            _ => {}
        }
        Ok(())
    }

    /// Fails if the API shows a head that a webhook has since reported as replaced.
    async fn ensure_head_is_current(&self, number: IssueNumber, shown: &Oid) -> Result<()> {
        let reference = format!("refs/pull/{number}/head");
        let pushes = store::pushes::to_refs(&self.server.db, self.repo.id, &[reference]).await?;
        let last_mention = pushes.iter().rfind(|push| push.after == *shown || push.before.as_ref() == Some(shown));
        let Some(replacement) = last_mention.filter(|push| push.after != *shown) else { return Ok(()) };
        // A force-push may have brought the head back, with a webhook that is late. Git then agrees with the API.
        let in_git = self.git.refs(&format!("refs/pull/{number}/")).await?.remove("head");
        ensure!(
            in_git.is_none_or(|head| head == *shown) && Utc::now() - replacement.received_at > HEAD_LAG,
            github::Error::lagging("it still shows the pull request's previous head")
        );
        Ok(())
    }

    /// The webhook of the merge's push tells at no cost. Without that webhook, a pull request that was ever in the
    /// queue counts as merged by it.
    async fn was_merged_by_queue(
        &self,
        number: IssueNumber,
        base: &str,
        commit: Option<&Oid>,
        merger: &Person,
    ) -> Result<bool> {
        let reference = format!("refs/heads/{base}");
        let pusher = match commit {
            Some(commit) => store::pushes::pusher(&self.server.db, self.repo.id, &reference, commit).await?,
            None => None,
        };
        Ok(match pusher {
            Some(pusher) if pusher.login == MERGE_QUEUE_BOT => true,
            Some(pusher) if pusher.id == merger.id => false,
            _ => self.github.was_ever_enqueued(number).await?,
        })
    }
}
