//! Keeps the list of repositories true, whatever was or was not delivered.

use std::collections::BTreeSet;

use anyhow::Result;

use crate::{
    github::Installed,
    server::Server,
    store::{self, tasks::Task},
};

/// Also has the branches of every repository with layers read afresh, in case a push was never heard of.
pub async fn sweep(server: &Server) -> Result<()> {
    let app = server.github().await;
    let owner = &app.identity().await?.owner;
    // Read first, so that a repository which is installed meanwhile is not taken for removed.
    let mut gone = BTreeSet::from_iter(store::repos::installed(&server.db).await?);
    for installation in app.installations().await?.iter().filter(|installation| installation.suspended_at.is_none()) {
        for Installed { repo, .. } in app.repositories(installation.id).await? {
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
    Ok(store::repos::uninstall(&server.db, &Vec::from_iter(gone)).await?)
}
