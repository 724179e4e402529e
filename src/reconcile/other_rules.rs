//! Binds a decision by the platform rules of every running process, and not only by this one's. They differ while a
//! changed `TERRACE_CONFIG` is rolled out, or if a process was started with the wrong one (see `server/agreement.rs`).

use std::sync::Arc;

use anyhow::Result;

use super::Reconciler;
use crate::{
    layers::Catalog,
    policy::Facts,
    run::Source,
    server::{
        agreement,
        code::{self, CodeError},
    },
    settings::Platform,
};

impl Reconciler<'_> {
    /// Has to come after the change was found due: a process that starts later makes the change due again, and keeps
    /// its applies in the queue until then.
    pub async fn bind_by_other_processes(&self, facts: &mut Facts) -> Result<()> {
        for other in agreement::other_platforms(self.server).await? {
            let (code, other) = (&mut facts.code, other.as_ref());
            code.catalog = self.bound_by(other, &code.catalog, &code.source).await?;
            code.base = self.bound_by(other, &code.base, &code.source.without_head()).await?;
            for removed in code.removed_layers.values_mut() {
                removed.catalog = self.bound_by(other, &removed.catalog, &removed.source).await?;
                removed.layer = removed.catalog.get(&removed.layer.name).unwrap_or(&removed.layer).clone();
            }
            facts.other_emergency.push(other.map(|other| other.emergency.clone()).unwrap_or_default());
        }
        Ok(())
    }

    /// `catalog` holds the layers of `source`. Rules that cannot be read, or under which the layers cannot be worked out,
    /// allow nothing.
    async fn bound_by(&self, other: Option<&Platform>, catalog: &Catalog, source: &Source) -> Result<Arc<Catalog>> {
        let theirs = match other.filter(|_| !catalog.layers().is_empty()) {
            None => Arc::default(),
            Some(other) => match code::load_under(other, self.server, &self.repo, source).await {
                Ok(code) => code.catalog.clone(),
                Err(CodeError::Unavailable(error)) => return Err(error),
                Err(_) => Arc::default(),
            },
        };
        Ok(Arc::new(catalog.bound_by(&theirs)))
    }
}
