//! The survey, which makes up for webhooks that were never delivered. It keeps the list of repositories in step with
//! the App's installations, and has the repositories fetched that have changed.

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Result, ensure};

use super::branches::platform_rules_digest;
use crate::{
    common::ids::{Digest, RepoId},
    github::{self, Installed},
    server::Server,
    store::{self, tasks::Task},
};

/// GitHub gives the time of a repository's last push in whole seconds.
const PUSH_TIME_RESOLUTION: Duration = Duration::from_secs(1);

/// Registers the repositories that the App is installed on, and marks the others as uninstalled. One call lists a
/// hundred repositories, and an idle one costs nothing more.
pub async fn sync_installations(server: &Server) -> Result<()> {
    let (surveyed, mut changed) = (BTreeMap::from_iter(store::repos::surveyed(&server.db).await?), Vec::new());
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
        for Installed { repo, revision, .. } in repos {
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
            if store::repos::register(&mut *tx, &repo).await? {
                store::tasks::schedule(&mut *tx, Task::Reconcile(repo.id)).await?;
            }
            tx.commit().await?;
            let found = Digest::of([&*serde_json::to_string(&revision)?, &platform_rules_digest(server, &repo)]);
            changed.extend((surveyed.get(&repo.id) != Some(&found)).then_some((repo.id, found)));
        }
    }
    store::repos::uninstall(&server.db, &Vec::from_iter(gone.into_keys())).await?;
    request_refreshes(server, &changed).await?;
    ensure!(unavailable == 0, "{unavailable} of the installations could not be listed");
    Ok(())
}

async fn request_refreshes(server: &Server, changed: &[(RepoId, Digest)]) -> Result<()> {
    // A further push in the same second would never change the listing, so the fetch has to come after that second.
    if !changed.is_empty() {
        tokio::time::sleep(PUSH_TIME_RESOLUTION).await;
    }
    for (repo, found) in changed {
        let mut tx = server.db.begin().await?;
        store::repos::mark_surveyed(&mut *tx, *repo, found).await?;
        store::tasks::schedule(&mut *tx, Task::Reconcile(*repo)).await?;
        tx.commit().await?;
    }
    Ok(())
}
