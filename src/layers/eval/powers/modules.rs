//! Follows the calls of modules. A module from elsewhere is recorded as an import, and is gone through like any other
//! once it has been downloaded.

use std::sync::Arc;

use super::{Inspector, blocks_of, references::keys_of, site::Site, trace::Trace};
use crate::{
    common::ids::Digest,
    layers::{
        Kind,
        eval::{CHECKOUT, Evaluator, Position, Purpose, ScopeKind, UnitSource, Value, WILDCARD},
        hcl::{Block, Expr},
        module::{code_file, is_local_source, is_tofu_file},
        path,
        powers::{Download, Import, ModuleAddress, PowerKind},
    },
};

/// The endings of files that a module cannot run, or whose bearing on a module's call is traced exactly.
const NO_COMPANIONS: [&str; 4] = [".md", ".terraform.lock.hcl", ".tfvars", ".tfvars.json"];

impl Evaluator<'_, '_> {
    /// Where the module with a remote `source` lies in the tree, if it has been downloaded. `call` is its `module`
    /// block, which a Terragrunt unit's source has not.
    pub(in crate::layers::eval) fn downloaded_module(
        &mut self,
        source: &str,
        call: Option<(&Block, &Position)>,
    ) -> Option<String> {
        let Purpose::Powers(downloads) = self.purpose else { return None };
        let version = call.and_then(|(block, at)| self.attribute(block, "version", at).pattern());
        match ModuleAddress::parse(source, version.as_deref()) {
            ModuleAddress::Remote { package, folder, .. } => downloads.locate(&package, &folder),
            ModuleAddress::Path => None,
        }
    }
}

impl Inspector<'_, '_, '_> {
    /// Returns the scopes of the called modules whose code is at hand.
    pub(super) fn inspect_module_calls(&mut self, scope: usize) -> Vec<usize> {
        let (module, mut called) = (self.module(scope), Vec::new());
        for (index, (file, block)) in module.blocks.iter().enumerate().filter(|(_, (_, block))| block.kind == "module")
        {
            let Some(code) = block.get("source") else { continue };
            let site = Site::in_block(scope, file, block);
            let version = block.get("version").and_then(|version| self.value(version, &site).pattern());
            let source = self.value(code, &site);
            let own = self.evaluator.called(scope, index);
            let arguments = |inspector: &mut Self| {
                let mut trace = Trace::default();
                inspector.trace_block(scope, file, block, &mut trace);
                trace
            };
            match source.known() {
                Some(local) if is_local_source(&local) => {
                    let folder = path::child(&module.dir, &local.replace('\\', "/"));
                    let from_root = Value::text(&format!("{CHECKOUT}/{folder}"));
                    self.inspect_read_of(&from_root, &format!("the module `{}`", block.label()), code, &site);
                    if let Some(submodule) = own.and_then(|own| self.submodule_at(&self.module(own).dir)) {
                        let arguments = arguments(self);
                        self.add_import(submodule, None, None, &site, arguments);
                    }
                }
                _ => {
                    let (arguments, key) = (arguments(self), self.module_key(scope, block.label()));
                    self.inspect_remote_source(&source, version.as_deref(), key, code, &site, arguments);
                }
            }
            called.extend(own);
        }
        called
    }

    /// `source` is the value of the expression `code`, and `arguments` describes what the module is given.
    pub(super) fn inspect_remote_source(
        &mut self,
        source: &Value,
        version: Option<&str>,
        module_key: Option<String>,
        code: &Expr,
        site: &Site,
        mut arguments: Trace,
    ) {
        let known = source.known().filter(|_| !version.is_some_and(|version| version.contains(WILDCARD)));
        match known.map(|source| ModuleAddress::parse(&source, version)) {
            None if source.texts().is_empty() => {}
            Some(ModuleAddress::Path) => {
                let trace = self.trace_of(code, site);
                self.add(PowerKind::Read, "a module whose source lies outside the repository".into(), site, trace);
            }
            Some(ModuleAddress::Remote { package, folder, host }) if !folder.contains(['*', '?', '[']) => {
                let host = host.map(|host| self.add_host("a module's source", host, code, site));
                // Terragrunt mixes a source with other files, so a run cannot confirm that it got the one that was read.
                let is_unit_source = matches!(self.evaluator.scopes[site.scope].kind, ScopeKind::Terragrunt(_));
                if let Some(place) = package.changeable_at().filter(|_| is_unit_source) {
                    let trace = self.trace_of_value(vec![place.to_owned()], code, site);
                    let what = "a source from a new place, at a branch or tag that can move after Terrace has read it";
                    self.add(PowerKind::Unknown, what.into(), site, trace);
                }
                self.add_import(Download::Package(package), host, module_key, site, arguments);
            }
            _ => {
                // The source may turn out to be a folder of the repository, whose code nobody has looked at.
                let folders = [self.module(site.scope).dir.clone()];
                let local =
                    source.texts().into_iter().filter(|text| text.starts_with('.') || text.starts_with(CHECKOUT));
                let mut candidates: Vec<_> =
                    local.flat_map(|text| self.evaluator.candidate_paths(&text, &folders)).collect();
                candidates.retain(|candidate| !self.is_inspected_source(candidate, site));
                arguments.write_files(self.files_recorded_by(|evaluator| {
                    candidates.iter().for_each(|it| drop(evaluator.follow_pattern(&format!("{it}/{WILDCARD}"), &None)));
                }));
                self.add(PowerKind::Unknown, "a module whose source only the plan can know".into(), site, arguments);
            }
        }
    }

    /// Whether `site` is a unit's `source`, and `folder` the one of its possible values whose code is gone through.
    fn is_inspected_source(&self, folder: &str, site: &Site) -> bool {
        let UnitSource::Local(inspected) = &self.evaluator.unit_source else { return false };
        matches!(self.evaluator.scopes[site.scope].kind, ScopeKind::Terragrunt(_))
            && self.evaluator.tree.resolve(folder).target.as_ref() == Some(inspected)
    }

    /// None for a module that the layer's own `init` does not install.
    fn module_key(&self, caller: usize, label: &str) -> Option<String> {
        let scopes = &self.evaluator.scopes;
        let callers: Vec<_> = self.callers_of(caller).collect();
        let outermost = callers.last().map_or(caller, |(scope, _)| *scope);
        let root = scopes.iter().position(|scope| matches!(scope.kind, ScopeKind::Root(_)));
        let labels = callers.iter().rev().map(|(scope, index)| scopes[*scope].module.blocks[*index].1.label());
        (self.is_own && root == Some(outermost)).then(|| Vec::from_iter(labels.chain([label])).join("."))
    }

    /// Code, templates and scripts in a submodule are as much out of sight as those of a remote module.
    pub(super) fn import_submodules_read(&mut self) {
        let read: Vec<Arc<str>> = self.evaluator.findings.inputs.keys().cloned().collect();
        for file in read {
            if let Some(submodule) = self.submodule_at(&file) {
                self.add_import(submodule, None, None, &Site::new(0, &file, 1), Trace::default());
            }
        }
    }

    pub(super) fn submodule_at(&self, path: &str) -> Option<Download> {
        let entry = self.evaluator.tree.get(path).filter(|entry| entry.kind == Kind::Submodule)?;
        Some(Download::Submodule { path: path.to_owned(), commit: entry.oid.clone() })
    }

    pub(super) fn add_import(
        &mut self,
        download: Download,
        host: Option<Digest>,
        module_key: Option<String>,
        site: &Site,
        mut arguments: Trace,
    ) {
        arguments.write(&format!("{download:?} {} {}", self.companion_files(), self.is_applied_by_test(site.scope)));
        let (id, place) = (Digest::of(self.finish(arguments).0), self.place_of(&site.file, site.line));
        self.analysis.imports.push(Import { id, download, host, module_key, place });
    }

    /// A hash of the layer's files that are no code. A downloaded module may run any of them, unseen in its call.
    pub(super) fn companion_files(&mut self) -> Digest {
        let (tree, layer, dir) = (self.evaluator.tree, self.layer, &self.evaluator.dir);
        let companions = self.companions.get_or_insert_with(|| {
            let files = layer.inputs.paths().chain(tree.below(dir).map(|(file, _)| &**file));
            let is_companion = |file: &&str| {
                code_file(path::name(file)).is_none() && !NO_COMPANIONS.iter().any(|ending| file.ends_with(ending))
            };
            let files = files.filter(is_companion).filter(|file| super::is_in_repository(file));
            Digest::of(files.filter_map(|file| Some([path::name(file), tree.get(file)?.oid.as_str()])).flatten())
        });
        companions.clone()
    }

    /// Only OpenTofu reads `.tofu` files. Where one defines a name anew, the value depends on which engine plans.
    pub(super) fn inspect_engine_twins(&mut self, scope: usize) {
        let module = self.module(scope);
        let has_value = |block: &Block| matches!(block.kind.as_str(), "locals" | "variable" | "module" | "output");
        for (file, block) in blocks_of(&module).filter(|(file, block)| is_tofu_file(file) && has_value(block)) {
            for key in keys_of(block) {
                if self.definitions_of(scope, &key).iter().any(|(file, _)| !is_tofu_file(file)) {
                    let mut trace = Trace::default();
                    self.trace_definitions(scope, &key, &mut trace);
                    let what = format!("`{key}`, which OpenTofu and Terraform each read in their own way");
                    self.add(PowerKind::Unknown, what, &Site::new(scope, file, block.line), trace);
                }
            }
        }
    }
}
