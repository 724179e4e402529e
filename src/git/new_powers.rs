//! Finds the new powers of a user's checkout, for `terrace layers --since`. Nothing is downloaded.

use std::sync::Arc;

use anyhow::Result;

use super::{Fetched, WorkingTree};
use crate::{
    common::ids::Oid,
    layers::{
        Layer, ServerRules,
        powers::{Comparison, Hosts, Known, Place, Power},
    },
};

/// What one layer could do that the code it is compared with could not.
#[derive(Default)]
pub struct NewPowers {
    pub powers: Vec<Power>,
    /// Where it calls a module from elsewhere in a new way. Only the module's code can tell what that adds.
    pub unread_modules: Vec<Place>,
}

impl WorkingTree {
    /// For each of `layers`. The checkout is not merged with `reference`, so whatever that branch has now, or had where
    /// the checkout left it, is known. Whether the plans have credentials is not, so new hosts count.
    pub async fn new_powers(&self, reference: &str, layers: &[Arc<Layer>]) -> Result<Vec<NewPowers>> {
        let (repository, nothing) = (&self.repository, Fetched::default());
        let analyses = repository.powers(&repository.tree(&self.tree).await?, layers, &nothing).await?;
        let mut comparison = Comparison::new(Hosts::Count, &"https://github.com".parse()?);
        let tip = Oid::new(reference);
        for commit in repository.merge_base(&tip, &Oid::new("HEAD")).await?.into_iter().chain([tip]) {
            if analyses.iter().all(|analysis| comparison.knows_all_of(analysis)) {
                break;
            }
            let catalog = repository.catalog(&commit, &*self.config().await?, &ServerRules::default()).await?;
            let (tree, catalog) = (repository.tree(&commit).await?, catalog.unwrap_or_default());
            comparison.add(Known::of(&repository.powers(&tree, catalog.layers(), &nothing).await?));
        }
        let new = analyses.iter().map(|analysis| NewPowers {
            powers: comparison.new_powers(analysis).into_iter().cloned().collect(),
            unread_modules: analysis
                .imports
                .iter()
                .filter(|it| comparison.is_new(it))
                .map(|it| it.place.clone())
                .collect(),
        });
        Ok(new.collect())
    }
}
