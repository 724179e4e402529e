//! Keeps the list of repositories in step with the App's installations, even if a webhook was never delivered.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};

use crate::{
    github::{self, Installed},
    server::Server,
    store::{
        self,
        tasks::{Claim, Task},
    },
};

/// Retries come 30 seconds apart, so this many take as long as the usual interval between two runs of this task.
const TRIES_PER_INTERVAL: u32 = 30;

/// Registers the repositories that the App is installed on, and marks the others as uninstalled. Also has the branches
/// of every repository with layers read afresh, in case a push was never delivered. Most retries skip that part, which
/// would otherwise use up the rate limit.
pub async fn sync_installations(server: &Server, claim: &Claim) -> Result<()> {
    let reads_afresh = claim.failures.is_multiple_of(TRIES_PER_INTERVAL);
    let mut unavailable = 0;
    let app = server.github().await;
    let owner = &app.identity().await?.owner;
    // Read first, so that a repository which is installed meanwhile is not taken for removed.
    let mut gone = BTreeMap::from_iter(store::repos::installed(&server.db).await?);
    let account_names = store::account_names::all(&server.db).await?;
    for installation in app.installations().await?.iter().filter(|installation| installation.suspended_at.is_none()) {
        let repos = match app.repositories(installation.id).await {
            Ok(repos) => repos,
            // One account's rate limit, or its list of allowed addresses, must not hold up the others.
            Err(error) => {
                tracing::warn!(installation.account, "cannot list an installation's repositories: {error}");
                unavailable += u32::from(matches!(error, github::Error::Unavailable { .. }));
                gone.retain(|_, of| *of != installation.id);
                continue;
            }
        };
        for Installed { repo, .. } in repos {
            let repo = account_names.complete(repo);
            if !server.settings.serves(&repo, owner) {
                continue;
            }
            gone.remove(&repo.id);
            let mut tx = server.db.begin().await?;
            if store::account_names::record(&mut *tx, &repo).await? && !repo.account_names.is_empty() {
                tracing::warn!(
                    "the account {} is now called {}; settings and rules that name it by an old name still hold",
                    repo.account_names.join(" or "),
                    repo.account(),
                );
            }
            if store::repos::register(&mut *tx, &repo).await?
                || (reads_afresh && store::layers::any(&mut *tx, repo.id).await?)
            {
                store::repos::request_refresh(&mut *tx, repo.id).await?;
                store::tasks::schedule(&mut *tx, Task::Reconcile(repo.id)).await?;
            }
            tx.commit().await?;
        }
    }
    store::repos::uninstall(&server.db, &Vec::from_iter(gone.into_keys())).await?;
    ensure!(unavailable == 0, "{unavailable} of the installations could not be listed");
    Ok(())
}
