//! Keeps the list of repositories true, whatever was or was not delivered.

use std::collections::BTreeMap;

use anyhow::Result;

use crate::{
    github::{self, Installed},
    server::Server,
    store::{self, tasks::Task},
};

/// Also has the branches of every repository with layers read afresh, in case a push was never heard of.
pub async fn sweep(server: &Server) -> Result<()> {
    let app = server.github().await;
    let owner = &app.identity().await?.owner;
    // Read first, so that a repository which is installed meanwhile is not taken for removed.
    let mut gone = BTreeMap::from_iter(store::repos::installed(&server.db).await?);
    for installation in app.installations().await?.iter().filter(|installation| installation.suspended_at.is_none()) {
        let repos = match app.repositories(installation.id).await {
            Ok(repos) => repos,
            Err(error @ github::Error::Unavailable { .. }) => return Err(error.into()),
            // One account's refusal, as by its list of allowed addresses, must not keep the others from being surveyed.
            Err(error) => {
                tracing::warn!(installation.account, "cannot list an installation's repositories: {error}");
                gone.retain(|_, of| *of != installation.id);
                continue;
            }
        };
        for Installed { repo, .. } in repos {
            if !server.settings.serves(&repo.full_name, owner) {
                continue;
            }
            gone.remove(&repo.id);
            let mut tx = server.db.begin().await?;
            if store::repos::register(&mut *tx, &repo).await? || store::layers::any(&mut *tx, repo.id).await? {
                store::repos::hear(&mut *tx, repo.id).await?;
                store::tasks::want(&mut *tx, Task::Reconcile(repo.id)).await?;
            }
            tx.commit().await?;
        }
    }
    Ok(store::repos::uninstall(&server.db, &Vec::from_iter(gone.into_keys())).await?)
}
