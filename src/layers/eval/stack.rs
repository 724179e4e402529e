//! Evaluates a `terragrunt.stack.hcl`, to find the units and further stacks that Terragrunt generates from it.

use super::{CHECKOUT, Evaluator, Value, conditions::truth};
use crate::layers::path;

pub const STACK_FILE: &str = "terragrunt.stack.hcl";
/// The folder, beside the stack's file, into which Terragrunt generates.
pub const GENERATED: &str = ".terragrunt-stack";

/// A `unit` or `stack` block.
pub struct Component {
    pub is_stack: bool,
    /// The folder that is generated.
    pub dir: String,
    /// The folder that is copied there. None if the source is not in the repository.
    pub source: Option<String>,
    pub values: Value,
}

impl Evaluator<'_, '_> {
    /// The components of the stack in this evaluator's folder.
    pub fn stack(&mut self) -> Vec<Component> {
        let (dir, mut components) = (self.dir.clone(), Vec::new());
        let file = path::child(&dir, STACK_FILE);
        let scopes = self.open_file(&file, None);
        for (at, block) in [self.blocks(&scopes, "unit"), self.blocks(&scopes, "stack")].concat() {
            let is_beside = truth(&self.attribute(&block, "no_dot_terragrunt_stack", &at)) == Some(true);
            let above = if is_beside { dir.clone() } else { path::child(&dir, GENERATED) };
            let generated = self.attribute(&block, "path", &at).known().and_then(|it| path::join(&above, &it));
            let Some(generated) = generated.filter(|generated| *generated != dir && path::is_within(generated, &dir))
            else {
                self.note(format!("the path of `{}` in `{file}` is not known, so it gives no layer", block.label()));
                continue;
            };
            let source = self.attribute(&block, "source", &at).known();
            let source = source.filter(|source| source.starts_with(CHECKOUT) || !source.contains(':'));
            let candidate = source.and_then(|source| self.candidate_paths(&source, std::slice::from_ref(&dir)).pop());
            let source = candidate.and_then(|it| self.follow(&it, &None)).filter(|it| self.tree.is_folder(it));
            let values = self.attribute(&block, "values", &at);
            components.push(Component { is_stack: block.kind == "stack", dir: generated, source, values });
        }
        components
    }
}
