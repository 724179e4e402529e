//! Finds the powers in the files of a Terragrunt stack, which Terragrunt evaluates and fetches from before a unit's plan.

use std::sync::Arc;

use super::{Inspector, blocks_of, site::Site};
use crate::layers::{
    eval::{CHECKOUT, Position, STACK_FILE},
    hcl::Expr,
    module::has_unit_file,
    path,
    powers::PowerKind,
};

impl Inspector<'_, '_, '_> {
    /// The stack files that generate the layer's folder, and those of the units beside it.
    pub(super) fn stack_files(&self) -> Vec<Arc<str>> {
        let files = self.layer.stack.iter().flat_map(|stack| &stack.files);
        files.filter(|file| path::name(file) == STACK_FILE).cloned().collect()
    }

    /// Opens the stack's files, so that `inspect_terragrunt_files` sees their calls of functions too.
    pub(super) fn inspect_stack(&mut self, root: usize) {
        for file in self.stack_files() {
            self.evaluator.read_config(&file, &Position::new(root, &file));
            let Some(scope) = self.evaluator.scopes.iter().position(|it| it.module.files.contains(&file)) else {
                continue;
            };
            for (file, block) in blocks_of(&self.module(scope)) {
                if let Some(source) = block.get("source").filter(|_| matches!(&*block.kind, "unit" | "stack")) {
                    self.inspect_stack_source(source, &Site::new(scope, file, block.line));
                }
            }
        }
    }

    fn inspect_stack_source(&mut self, code: &Expr, site: &Site) {
        let in_repository = self.value(code, site).known().and_then(|source| match source.strip_prefix(CHECKOUT) {
            Some(rest) => path::join(".", rest),
            None => path::join(path::parent(&site.file), &source).filter(|_| source.starts_with('.')),
        });
        if in_repository.is_some() {
            return;
        }
        let mut trace = self.trace_of(code, site);
        // A unit from elsewhere may run anything, with its `values` and the files that it includes as arguments.
        let tree = self.evaluator.tree;
        if !has_unit_file(tree, &self.layer.dir) {
            trace.write(&self.layer.inputs.digest());
            trace.files.extend(self.layer.inputs.paths().map(Arc::from));
        }
        self.add(PowerKind::Unknown, "a stack's source outside the repository".into(), site, trace);
    }
}
