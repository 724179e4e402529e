//! Finds the tests that the `test` check runs. A test can apply its module with the plan's credentials, so each test
//! file is a power, and so are the provisioners of what it applies. Even without that check, `init` installs the
//! providers and modules of the root module's tests.

use std::{collections::BTreeSet, rc::Rc, sync::Arc};

use super::{Inspector, is_in_repository, site::Site, trace::Trace};
use crate::layers::{
    Tool,
    eval::{ScopeKind, Value},
    hcl::{Block, Expr},
    module::{is_local_source, is_test_file},
    path,
    powers::PowerKind,
};

impl Inspector<'_, '_, '_> {
    /// Records the tests of a scope's module, and returns the scopes of the helper modules that they run.
    pub(super) fn inspect_tests(&mut self, scope: usize) -> Vec<usize> {
        let (tree, settings, module) = (self.evaluator.tree, self.evaluator.settings, self.module(scope));
        let is_root = matches!(self.evaluator.scopes[scope].kind, ScopeKind::Root(_));
        // A unit runs in a copy of its source, with its own files on top.
        let dirs = if is_root { self.evaluator.scopes[scope].bases.to_vec() } else { vec![module.dir.clone()] };
        if self.evaluator.visited.contains(&module.dir) || !(is_root || is_in_repository(&module.dir)) {
            return Vec::new();
        }
        let checks = settings.checks.iter().filter(|check| check.tool == Tool::Test);
        let folders = checks.flat_map(|check| [".", check.test_directory()]);
        let folders = BTreeSet::from_iter(folders.chain([".", "tests"].into_iter().filter(|_| is_root)));
        let folders = folders.into_iter();
        let folders = folders.flat_map(|folder| dirs.iter().map(move |dir| path::child(dir, folder)));
        let files = folders.filter_map(|folder| tree.resolve(&folder).target).flat_map(|folder| tree.children(&folder));
        let tests: Vec<_> = files.filter(|file| is_test_file(file)).collect();
        tests.into_iter().flat_map(|file| self.inspect_test(&file.into(), scope)).collect()
    }

    fn inspect_test(&mut self, file: &Arc<str>, tested: usize) -> Vec<usize> {
        let (test, dir) = (self.evaluator.sources.file(file), self.module(tested).dir.clone());
        let bases: Rc<[String]> = Rc::new([dir.clone()]);
        let unknown_variables = || ScopeKind::Root(Rc::new([Value::Unknown]));
        let scope = self.evaluator.open(test.clone(), unknown_variables(), bases.clone(), None);
        self.inspect_unparsed_files(scope);
        self.inspect_providers(scope);

        let is_run = self.evaluator.settings.checks.iter().any(|check| check.tool == Tool::Test);
        let (mut trace, mut helpers) = (Trace::default(), Vec::new());
        for (_, block) in &test.blocks {
            trace.write(&format!("{} {:?}", block.kind, block.labels));
            self.trace_block(scope, file, block, &mut trace);
            let helper =
                helper_of(block).and_then(|source| self.evaluator.tree.resolve(&path::child(&dir, source)).target);
            let only_plans = matches!(block.get("command"), Some(Expr::Name(it) | Expr::Text(it)) if it == "plan");
            if is_run && (block.kind == "run" && !only_plans || !test.problems.is_empty()) {
                self.applied_by_tests.insert(helper.clone().unwrap_or(dir.clone()));
            }
            if let Some(helper) = helper.filter(|helper| *helper != dir) {
                let module = self.evaluator.sources.module(&helper, self.evaluator.settings.engine);
                helpers.push(self.evaluator.open(module, unknown_variables(), bases.clone(), None));
            }
        }
        if is_run && test.problems.is_empty() {
            let line = test.of_kind("run").next().map_or(1, |(_, run)| run.line);
            self.add(
                PowerKind::Program,
                "a test that the `test` check runs".into(),
                &Site::new(tested, file, line),
                trace,
            );
        }
        helpers
    }

    /// Whether a test applies the scope's module, or one that calls it.
    pub(super) fn is_applied_by_test(&self, scope: usize) -> bool {
        let mut scopes = self.callers_of(scope).map(|(caller, _)| caller).chain([scope]);
        scopes.any(|scope| self.applied_by_tests.contains(&self.evaluator.scopes[scope].module.dir))
    }
}

/// The source of the local module that a `run` block runs in place of the tested one.
fn helper_of(run: &Block) -> Option<&str> {
    run.get("module")?.get("source")?.text().filter(|source| is_local_source(source))
}
