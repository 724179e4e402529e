//! Sums up the parts of a layer's code that no plan shows, so that a change to any of them keeps a plan from being
//! routine. Each part is traced, which takes in the variables, locals and files that it refers to.

use std::collections::BTreeSet;

use super::{Inspector, blocks_of, entries_of, site::Site, trace::Trace};
use crate::{
    common::ids::Digest,
    layers::{
        Engine, TOOL_VERSIONS,
        eval::ScopeKind,
        hcl::{Block, Expr, TOP},
        path,
        powers::UnseenCode,
    },
};

/// The arguments of a resource, a data source or a module call that a plan does not print.
const UNSEEN_ARGUMENTS: [&str; 5] = ["connection", "lifecycle", "provider", "providers", "provisioner"];

impl Inspector<'_, '_, '_> {
    /// Has to follow `run`, which opens the scopes and finds the powers.
    pub(super) fn unseen_code(&mut self) -> UnseenCode {
        let (mut parts, mut import_blocks) = (BTreeSet::new(), BTreeSet::new());
        let mut runs_commands = !self.layer.settings.after_apply.is_empty();
        let mut scope = 0;
        while scope < self.evaluator.scopes.len() && self.evaluator.spend(1) {
            for (file, block) in blocks_of(&self.module(scope)) {
                let site = Site::in_block(scope, file, block);
                parts.extend(self.unseen_part(block, &site));
                runs_commands |=
                    block.attributes.iter().any(|it| it.name == "provisioner" || it.name.ends_with("_hook"));
                if block.kind == "import" {
                    let mut trace = Trace::default();
                    let chosen_by = entries_of(block).into_iter().filter(|(name, _)| *name != "to");
                    self.trace_arguments(&Vec::from_iter(chosen_by), &site, &mut trace);
                    import_blocks.insert(Digest::of(self.finish(trace).0));
                }
            }
            scope += 1;
        }
        if self.evaluator.scopes.iter().all(|scope| blocks_of(&scope.module).next().is_none()) {
            // No code was found, so nothing is known about what a change does.
            parts.insert(self.layer.inputs.digest());
        }
        // A command may run any of the layer's files.
        parts.extend(runs_commands.then(|| self.companion_files()));
        self.admit_if_too_complex(0);
        parts.extend(self.analysis.powers.keys().cloned());
        let imports = &self.analysis.imports;
        parts.extend(
            imports.iter().map(|import| Digest::of([format!("{:?} {:?}", import.module_key, import.download)])),
        );
        let pins = self.layer.inputs.paths().filter(|file| pins_versions(path::name(file)));
        parts.extend(pins.filter_map(|file| Some(Digest::of([file, &self.evaluator.tree.get(file)?.oid]))));
        UnseenCode {
            own: Digest::of(parts.iter().map(Digest::as_str)),
            module_arguments: Digest::of(BTreeSet::from_iter(imports.iter().map(|import| import.id.as_str()))),
            runs_commands,
            import_blocks,
        }
    }

    /// None if a plan shows all that the block does.
    fn unseen_part<'e>(&mut self, block: &'e Block, site: &Site<'e>) -> Option<Digest> {
        let is_terragrunts = matches!(self.evaluator.scopes[site.scope].kind, ScopeKind::Terragrunt(_));
        let mut arguments = entries_of(block);
        match block.kind.as_str() {
            "locals" | "variable" | "output" => return None,
            TOP if is_terragrunts => arguments.retain(|(name, _)| *name != "inputs"),
            "resource" | "data" | "ephemeral" | "module" | "import" => {
                arguments.retain(|(name, _)| UNSEEN_ARGUMENTS.contains(name));
            }
            // The `lifecycle` of a `removed` block chooses between two actions that a plan shows.
            "removed" => arguments.retain(|(name, _)| matches!(*name, "connection" | "provisioner")),
            "moved" | "check" => return None,
            _ => {}
        }
        if arguments.is_empty() {
            return None;
        }
        let callers = self.callers_of(site.scope);
        let callers = callers.map(|(scope, index)| self.evaluator.scopes[scope].module.blocks[index].1.label().into());
        let mut trace = Trace::of(callers.chain([block.kind.clone()]).chain(block.labels.iter().cloned()));
        trace.takes_whole_resources = true;
        for (name, code) in arguments {
            trace.write(name);
            self.trace(code, &[], &site.within(name, code), &mut trace);
            if code.contains(&|part| matches!(part, Expr::Name(name) if name == "self")) && name != "lifecycle" {
                self.trace_block(site.scope, &site.file, block, &mut trace);
            }
        }
        Some(Digest::of(self.finish(trace).0))
    }
}

/// Whether a file of this name chooses the version of an engine or of providers.
fn pins_versions(name: &str) -> bool {
    matches!(name, ".terraform.lock.hcl" | TOOL_VERSIONS) || Engine::ALL.iter().any(|engine| engine.pin_file() == name)
}
