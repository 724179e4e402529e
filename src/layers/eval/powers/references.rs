//! Finds the code that a reference such as `var.size` or `module.net.id` stands for, and adds it to a `Trace`. The
//! steps in `wanted` are those that will be applied to the value.

use std::{collections::HashMap, rc::Rc, sync::Arc};

use super::{
    Inspector, blocks_of, entries_of,
    site::Site,
    trace::{ANY, CONFIGURATION, Trace},
};
use crate::layers::{
    eval::ScopeKind,
    hcl::{Block, Expr, Format, TOP},
    module::key_of,
};

/// A module's blocks by keys such as `data.http.page` and `local.name`. Override files give a key several.
pub type Definitions = HashMap<String, Vec<(Arc<str>, Arc<Block>)>>;

impl Inspector<'_, '_, '_> {
    pub(super) fn trace_reference(&mut self, scope: usize, path: &[&str], trace: &mut Trace) {
        match path {
            ["local"] | ["local", ANY, ..] => self.trace_kind(scope, "locals", trace),
            ["local", name, rest @ ..] => self.trace_argument(scope, &format!("local.{name}"), name, rest, trace),
            ["var", name, rest @ ..] => self.trace_variable(scope, name, rest, trace),
            ["module", name, rest @ ..] => self.trace_output(scope, name, rest, trace),
            ["data" | "ephemeral", kind, name, ..] => {
                self.trace_definitions(scope, &format!("{}.{kind}.{name}", path[0]), trace);
            }
            ["include", rest @ ..] => self.trace_include(scope, rest, trace),
            ["dependency" | "feature", name, ..] => {
                for scope in [scope].into_iter().chain(self.unit.clone()) {
                    self.trace_definitions(scope, &format!("{}.{name}", path[0]), trace);
                }
            }
            ["values", ..] => trace.write_files(self.stack_values()),
            [CONFIGURATION, rest @ ..] => self.trace_configuration(scope, rest, trace),
            [kind, name, rest @ ..] => self.trace_resource(scope, &format!("resource.{kind}.{name}"), rest, trace),
            _ => {}
        }
    }

    /// An attribute that the code does not set comes from the state, which only an approved apply writes.
    fn trace_resource(&mut self, scope: usize, key: &str, wanted: &[&str], trace: &mut Trace) {
        let blocks = self.definitions_of(scope, key);
        let is_repeated = blocks.iter().any(|(_, block)| is_repeated(block));
        match wanted.get(usize::from(is_repeated)..) {
            Some([name, ..]) if *name != ANY && !trace.takes_whole_resources => {
                self.trace_argument(scope, key, name, &[], trace)
            }
            _ => self.trace_definitions(scope, key, trace),
        }
    }

    fn trace_variable(&mut self, scope: usize, name: &str, wanted: &[&str], trace: &mut Trace) {
        let key = format!("variable.{name}");
        self.trace_argument(scope, &key, "default", wanted, trace);
        let has_default = |part: &Expr| matches!(part, Expr::Call(call) if call.arguments.len() > 1);
        let types = self.definitions_of(scope, &key);
        if types.iter().filter_map(|(_, block)| block.get("type")).any(|shape| shape.contains(&has_default)) {
            self.trace_argument(scope, &key, "type", &[], trace);
        }
        if let ScopeKind::Called { caller, index } = self.evaluator.scopes[scope].kind {
            let module = self.module(caller);
            let (file, block) = &module.blocks[index];
            return self.trace_attributes(caller, file, block, name, wanted, trace);
        }
        self.trace_found_variable(&format!("TF_VAR_{name}"), trace);
        for file in self.var_files.clone() {
            let format = if file.ends_with(".json") { Format::Json } else { Format::Hcl };
            let source = self.evaluator.sources.parse(&file, format);
            if source.problem.is_some() {
                trace.write_files(self.files_recorded_by(|evaluator| drop(evaluator.follow(&file, &None))));
            }
            let in_json = source.value().and_then(|values| values.get(name));
            for value in source.blocks.iter().flat_map(|block| block.all(name)).chain(in_json) {
                trace.files.insert(file.clone());
                self.trace(value, wanted, &Site::new(scope, &file, 1), trace);
            }
        }
        for scope in self.unit.clone() {
            self.trace_top_level(scope, TOP, "inputs", &[&[name], wanted].concat(), trace);
            self.trace_top_level(scope, "terraform", "extra_arguments", &[], trace);
        }
    }

    /// Of a module that has not been downloaded, only the call is known.
    fn trace_output(&mut self, scope: usize, name: &str, wanted: &[&str], trace: &mut Trace) {
        let (module, key) = (self.module(scope), format!("module.{name}"));
        let Some(index) = module.index_of(&key) else { return };
        let Some(called) = self.evaluator.called(scope, index) else {
            return self.trace_definitions(scope, &key, trace);
        };
        match wanted.get(usize::from(is_repeated(&module.blocks[index].1))..) {
            Some([output, rest @ ..]) if *output != ANY => {
                self.trace_argument(called, &format!("output.{output}"), "value", rest, trace);
            }
            _ => self.trace_kind(called, "output", trace),
        }
    }

    fn trace_include(&mut self, scope: usize, wanted: &[&str], trace: &mut Trace) {
        let ScopeKind::Terragrunt(context) = &self.evaluator.scopes[scope].kind else { return };
        for (label, included) in context.includes.iter() {
            let rest = match wanted {
                _ if label.is_empty() => wanted,
                [first, rest @ ..] if first == label || *first == ANY => rest,
                [] => wanted,
                _ => continue,
            };
            trace.refer_to(*included, &[&[CONFIGURATION], rest].concat());
        }
    }

    fn trace_configuration(&mut self, scope: usize, wanted: &[&str], trace: &mut Trace) {
        if let ["locals", rest @ ..] = wanted {
            return trace.refer_to(scope, &[&["local"], rest].concat());
        }
        for scope in self.evaluator.merged_scopes(scope) {
            match wanted {
                ["inputs", rest @ ..] => self.trace_top_level(scope, TOP, "inputs", rest, trace),
                _ => {
                    blocks_of(&self.module(scope)).for_each(|(file, block)| self.trace_block(scope, file, block, trace))
                }
            }
        }
    }

    /// Traces one argument of the blocks that have this key.
    fn trace_argument(&mut self, scope: usize, key: &str, name: &str, wanted: &[&str], trace: &mut Trace) {
        for (file, block) in self.definitions_of(scope, key) {
            self.trace_attributes(scope, &file, &block, name, wanted, trace);
        }
    }

    /// Traces one argument of the blocks of a kind that has no labels.
    fn trace_top_level(&mut self, scope: usize, kind: &str, name: &str, wanted: &[&str], trace: &mut Trace) {
        for (file, block) in blocks_of(&self.module(scope)).filter(|(_, block)| block.kind == kind) {
            self.trace_attributes(scope, file, block, name, wanted, trace);
        }
    }

    fn trace_attributes(
        &mut self,
        scope: usize,
        file: &Arc<str>,
        block: &Block,
        name: &str,
        wanted: &[&str],
        trace: &mut Trace,
    ) {
        self.evaluator.spend(block.attributes.len() / 8);
        for attribute in block.attributes.iter().filter(|attribute| attribute.defines().contains(&name)) {
            trace.files.insert(file.clone());
            let site = Site::in_block(scope, file, block);
            self.trace(&attribute.value, wanted, &site.within(&attribute.name, &attribute.value), trace);
        }
    }

    pub(super) fn trace_definitions(&mut self, scope: usize, key: &str, trace: &mut Trace) {
        self.definitions_of(scope, key).iter().for_each(|(file, block)| self.trace_block(scope, file, block, trace));
    }

    fn trace_kind(&mut self, scope: usize, kind: &str, trace: &mut Trace) {
        let module = self.module(scope);
        let mut blocks: Vec<_> = blocks_of(&module).filter(|(_, block)| block.kind == kind).collect();
        blocks.sort_by_key(|(_, block)| block.label());
        for (file, block) in blocks {
            trace.write(block.label());
            self.trace_block(scope, file, block, trace);
        }
    }

    pub(super) fn trace_block(&mut self, scope: usize, file: &Arc<str>, block: &Block, trace: &mut Trace) {
        let site = Site::in_block(scope, file, block);
        self.trace_arguments(&entries_of(block), &site, trace);
        // These give the content of a file, as `file()` does.
        if let ("local_file" | "local_sensitive_file", Some(name)) = (block.label(), block.get("filename")) {
            let (name, at) = (self.value(name, &site), self.position(&site));
            trace.write_files(self.files_recorded_by(|evaluator| drop(evaluator.read("file", &name, &at))));
        }
    }

    pub(super) fn definitions_of(&mut self, scope: usize, key: &str) -> Vec<(Arc<str>, Arc<Block>)> {
        let module = self.module(scope);
        let definitions = self.definitions.entry(Rc::as_ptr(&module)).or_insert_with(|| {
            let mut definitions = Definitions::new();
            for (file, block) in blocks_of(&module) {
                for key in keys_of(block) {
                    definitions.entry(key).or_default().push((file.clone(), block.clone()));
                }
            }
            definitions
        });
        definitions.get(key).cloned().unwrap_or_default()
    }
}

/// What a block defines, such as `local.name` or `module.network`.
pub fn keys_of(block: &Block) -> Vec<String> {
    match block.kind.as_str() {
        "locals" => block.attributes.iter().map(|local| format!("local.{}", local.name)).collect(),
        _ => Vec::from_iter(key_of(block)),
    }
}

fn is_repeated(block: &Block) -> bool {
    block.get("count").or(block.get("for_each")).is_some()
}
