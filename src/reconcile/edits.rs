//! Finds the edits of a pull request that the policy has approved before the merge although no plan shows them: those
//! to the rules (`.terrace.yml`, CODEOWNERS, and the policies and settings of checks), and those to var files and backend
//! files that no layer reads.

use std::{collections::BTreeMap, sync::Arc};

use anyhow::Result;

use super::Reconciler;
use crate::{
    common::ids::{Digest, Oid},
    layers::{Cache, Catalog, Config, Layer, Tree, owner_files, rule_files},
    policy::{self, Code, EditDetails, FileEdit, LayerEffect, Rulebook},
    run::Source,
};

/// The edits of each pull request's code, up to so many files and layers in all. Every run that ends asks again.
static EDITS: Cache<EditsKey, Vec<Arc<FileEdit>>> = Cache::new(20_000);

/// The code, the base branch with the default branch, the tracked branches' tips, and the hash of the platform's rules.
type EditsKey = (Source, [String; 2], BTreeMap<String, Oid>, Option<Digest>);

/// A pull request's base branch, and the result of merging its head.
pub(super) struct Merge<'a> {
    pub source: &'a Source,
    pub base: &'a Tree,
    pub merged: &'a Tree,
    pub merged_id: &'a Oid,
}

impl Reconciler<'_> {
    /// The edits in `merge`. `code` has the base branch's owners, the pull request's own files, and the layers that the
    /// rules in force find in the base and in the merge.
    pub(super) async fn edits(&self, code: &Code, merge: Merge<'_>) -> Result<Vec<Arc<FileEdit>>> {
        let repo = &self.ledger.repo;
        let branches = [code.branch.clone(), repo.default_branch.clone()];
        let key = (merge.source.clone(), branches, repo.tips.clone(), repo.platform_rules.clone());
        if let Some(edits) = EDITS.get(&key) {
            return Ok(edits);
        }
        let (rules, catalog_after_merge) = self.rules_edit(code, &merge).await?.unzip();
        let unread = edit_of_unread_values(code, catalog_after_merge.as_deref());
        let edits: Vec<_> = rules.into_iter().chain(unread).map(Arc::new).collect();
        let weight: usize = edits.iter().map(|edit| edit.files.len() + edit.details.effects().len()).sum();
        EDITS.put(key, edits.clone(), weight + 10);
        Ok(edits)
    }

    /// The edit to the rules, with the layers that the edited rules find.
    async fn rules_edit(&self, code: &Code, merge: &Merge<'_>) -> Result<Option<(FileEdit, Arc<Catalog>)>> {
        let default_branch = &self.ledger.repo.default_branch;
        let is_default = code.branch == *default_branch;
        let rules_in =
            |tree: &Tree, catalog: &Catalog| if is_default { rule_files(tree, catalog) } else { owner_files(tree) };
        let mut rule_paths = rules_in(merge.base, &code.base);
        rule_paths.extend(rules_in(merge.merged, &code.catalog));
        if !code.own_files.keys().any(|path| rule_paths.contains(path)) {
            return Ok(None);
        }

        let config = self.config_or_default(merge.merged_id).await?;
        let catalog = if is_default { self.catalog_by(merge.merged_id, &config).await? } else { code.catalog.clone() };
        // The edited rules may name policies or scripts that the old ones do not.
        rule_paths.extend(rules_in(merge.merged, &catalog));
        let edited = code.own_files.iter().filter(|(path, _)| rule_paths.contains(*path));
        let files: BTreeMap<_, _> = edited.map(|(path, content)| (path.clone(), content.clone())).collect();
        let owners = self.owners_in(merge.merged, merge.merged_id).await?;
        let before = Rulebook { catalog: &code.catalog, owners: &code.owners };
        let reads_owners = |layer: &Layer| policy::tracked_branch(layer, default_branch) == code.branch;
        let mut effects =
            policy::effects_of_rules(before, Rulebook { catalog: &catalog, owners: &owners }, reads_owners);
        if is_default {
            let mut elsewhere = self.effects_on_other_branches(code, &merge.source.rules, &config).await?;
            elsewhere.retain(|effect| code.catalog.get(&effect.layer).or(catalog.get(&effect.layer)).is_none());
            effects.extend(elsewhere);
        }
        Ok(Some((FileEdit { files, details: EditDetails::Rules(effects) }, catalog)))
    }

    /// The default branch's rules also hold for layers whose code is on another tracked branch alone. `in_force` is the
    /// commit with the rules before the edit.
    async fn effects_on_other_branches(
        &self,
        code: &Code,
        in_force: &Oid,
        edited: &Config,
    ) -> Result<Vec<LayerEffect>> {
        let (repo, mut effects) = (&self.ledger.repo, Vec::new());
        for (branch, tip) in repo.tips.iter().filter(|(branch, _)| **branch != repo.default_branch) {
            if !self.fetch_commit(tip).await? {
                continue;
            }
            let before = self.catalog_by(tip, &*self.config_or_default(in_force).await?).await?;
            let after = self.catalog_by(tip, edited).await?;
            let [old, new] = [&before, &after].map(|catalog| Rulebook { catalog, owners: &code.owners });
            let deploys_from_there = |effect: &LayerEffect| {
                let mut layers = [&before, &after].into_iter().filter_map(|catalog| catalog.get(&effect.layer));
                layers.any(|layer| policy::tracked_branch(layer, &repo.default_branch) == branch)
            };
            effects.extend(policy::effects_of_rules(old, new, |_| false).into_iter().filter(deploys_from_there));
        }
        Ok(effects)
    }

    /// The edits of a pull request that repairs a broken branch. They are judged against the last rules that worked.
    pub(super) async fn edits_of_repair(&self, code: &Code, merge: Merge<'_>) -> Result<Vec<Arc<FileEdit>>> {
        let repo = &self.ledger.repo;
        let config = match repo.tips.get(&repo.default_branch) {
            Some(last_working) if self.fetch_commit(last_working).await? => {
                self.config_or_default(last_working).await?
            }
            _ => Arc::default(),
        };
        let catalog = self.catalog_by(merge.merged_id, &config).await?;
        let own_files = self.own_files(merge.source, merge.base, merge.merged).await?;
        self.edits(&Code { base: catalog.clone(), catalog, own_files, ..code.clone() }, merge).await
    }

    async fn config_or_default(&self, tree: &Oid) -> Result<Arc<Config>> {
        Ok(self.git.config(tree).await?.unwrap_or_default())
    }

    /// The layers that `config` finds in the tree. If they cannot be worked out there are none, so that every layer of
    /// the other side counts as changed.
    async fn catalog_by(&self, tree: &Oid, config: &Config) -> Result<Arc<Catalog>> {
        let platform_rules = self.server.platform.rules_for(&self.repo);
        Ok(self.git.catalog(tree, config, &platform_rules).await?.unwrap_or_default())
    }
}

/// A file that the pull request's own edit to the rules gives to a layer is left out, since the merge has it planned.
fn edit_of_unread_values(code: &Code, catalog_after_merge: Option<&Catalog>) -> Option<FileEdit> {
    let layers_after_merge = catalog_after_merge.map_or(&[][..], Catalog::layers);
    let is_read_after_merge = |path: &str| layers_after_merge.iter().any(|layer| layer.inputs.contains(path));
    let (files, unread): (BTreeMap<_, _>, Vec<_>) = (code.own_files.iter())
        .filter_map(|(path, content)| {
            let unread = code.catalog.unread.values.get(path).filter(|_| !is_read_after_merge(path))?;
            Some(((path.clone(), content.clone()), unread.clone()))
        })
        .unzip();
    (!files.is_empty()).then_some(FileEdit { files, details: EditDetails::UnreadValues(unread) })
}
