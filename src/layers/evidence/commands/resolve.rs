//! Turns a command of the engine, whose folder and flags may hold parameters, into the variants that it can stand for.
//! The repository's roots and files tell which values the parameters can have: `-var-file=env/$ENV.tfvars` is one
//! variant for each such file.

use std::{collections::BTreeMap, ops::Bound};

use super::engine::{Invocation, change_dir};
use crate::layers::{
    environments,
    evidence::{
        label::{self, Label},
        root_module::{self, RootModule},
        variant::{Variant, unknown_name_of_state},
    },
    parameters::{Bindings, Parameters, Range, bind, bind_to_files, fill, has_parameter, is_parameter},
    path,
    sources::Sources,
};

/// How many ways to fill one command's parameters are followed, for one root.
const MAX_SOLUTIONS: usize = 500;

/// A variant that a command stands for.
#[derive(Clone)]
pub struct Resolved {
    pub variant: Variant,
    /// The command selects a workspace whose name the repository's files do not give.
    pub open_workspace: Option<OpenWorkspace>,
}

#[derive(Clone)]
pub struct OpenWorkspace {
    /// The name that the command has unless its caller gives another.
    pub default: Option<String>,
}

pub struct Resolver<'a, 's> {
    pub parameters: &'a Parameters,
    pub sources: &'a mut Sources<'s>,
    pub steps: &'a mut usize,
}

impl Resolver<'_, '_> {
    /// The variants of the roots that the command may run in, each with its root's folder.
    pub fn resolve<'r>(
        &mut self,
        invocation: &Invocation,
        roots: &BTreeMap<&'r str, RootModule>,
    ) -> Vec<(&'r str, Resolved)> {
        let start = invocation.dir.split(is_parameter).next().unwrap_or_default();
        let limit = if has_parameter(&invocation.dir) { usize::MAX } else { 1 };
        let mut found = Vec::new();
        for (dir, root) in roots
            .range::<str, _>((Bound::Included(start), Bound::Unbounded))
            .take_while(|(dir, _)| dir.starts_with(start))
            .take(limit)
        {
            *self.steps += 1;
            if let Some(bindings) = bind(&invocation.dir, dir, &Bindings::new()).filter(|it| self.parameters.allow(it))
            {
                found.extend(self.resolve_in(invocation, root, bindings).into_iter().map(|resolved| (*dir, resolved)));
            }
        }
        found
    }

    fn resolve_in(&mut self, invocation: &Invocation, root: &RootModule, bindings: Bindings) -> Vec<Resolved> {
        let is_open = |parameter: &char| !matches!(self.parameters.range(*parameter), Range::OneOf(_));
        let is_folder_guessed = bindings.keys().any(is_open);
        let mut solutions = vec![bindings.clone()];
        let backend_files = invocation.backend_config.iter().filter(|item| !item.contains('='));
        for file in backend_files.chain(&invocation.var_files).filter(|file| is_telling(file)) {
            let Some(pattern) = change_dir(root.dir(), file) else { continue };
            let mut narrowed = Vec::new();
            for known in solutions.iter().take(MAX_SOLUTIONS) {
                let found = bind_to_files(self.sources.tree, &pattern, known, self.steps);
                narrowed
                    .extend(found.into_iter().filter(|it| self.is_plausible(it, &bindings, root)).take(MAX_SOLUTIONS));
            }
            // A file that is nowhere to be found is made or fetched by the commands, and rules nothing out.
            if !narrowed.is_empty() {
                solutions = narrowed;
            }
        }
        if solutions == [bindings] {
            solutions = self.listed_values(invocation, &solutions[0], root);
        }
        *self.steps += solutions.len() * 20;
        let resolved = solutions.iter().take(MAX_SOLUTIONS).map(|bindings| self.filled(invocation, root, bindings));
        let resolved = Vec::from_iter(resolved);
        resolved.into_iter().filter(|it| !is_folder_guessed || self.has_files_of(&it.variant, root)).collect()
    }

    /// Whether the values that files have given the parameters are names of one environment, which is the root's.
    fn is_plausible(&self, found: &Bindings, of_folder: &Bindings, root: &RootModule) -> bool {
        let mut values = found.iter().filter(|(parameter, _)| !of_folder.contains_key(parameter)).map(|(_, it)| it);
        let labels = Vec::from_iter(found.values().map(|value| Label::of(value)).chain(root.environment()));
        self.parameters.allow(found)
            && values.all(|value| label::may_be_environment(value))
            && labels.iter().all(|a| labels.iter().all(|b| !a.contradicts(b)))
    }

    /// Where no file has a say, a parameter of the state whose values are listed gives one variant for each.
    fn listed_values(&self, invocation: &Invocation, known: &Bindings, root: &RootModule) -> Vec<Bindings> {
        let state = invocation.workspace.iter().chain(&invocation.backend_config).flat_map(|text| text.chars());
        let listed = state.filter(|c| is_parameter(*c) && !known.contains_key(c)).find_map(|parameter| {
            let Range::OneOf(values) = self.parameters.range(parameter) else { return None };
            let with = |value: &String| known.clone().into_iter().chain([(parameter, value.clone())]).collect();
            Some(values.iter().map(with).filter(|it| self.is_plausible(it, known, root)).collect())
        });
        listed.unwrap_or_else(|| vec![known.clone()])
    }

    /// The variant for one set of values. What is still unknown, or not in the repository, is left out.
    fn filled(&self, invocation: &Invocation, root: &RootModule, bindings: &Bindings) -> Resolved {
        let with_defaults = |text: &str| {
            let defaults = text.chars().filter_map(|c| match self.parameters.range(c) {
                Range::Default(value) => Some((c, value.clone())),
                Range::Any | Range::OneOf(_) => None,
            });
            Some(fill(&fill(text, bindings), &defaults.collect())).filter(|text| !has_parameter(text))
        };
        let mut variant = Variant::default();
        let mut file = |written: &String| {
            let file = change_dir(root.dir(), &with_defaults(written)?)?;
            if self.sources.tree.file(&file).is_none() {
                variant.notes.push(format!("its commands also name `{file}`, which is not in the repository"));
                return None;
            }
            Some(path::relative(root.dir(), &file))
        };
        let var_files = invocation.var_files.iter().filter_map(&mut file).collect();
        let item = |item: &String| if item.contains('=') { with_defaults(item) } else { file(item) };
        let backend_config = invocation.backend_config.iter().filter_map(item).collect();
        (variant.var_files, variant.backend_config) = (var_files, backend_config);
        let unknown = invocation.backend_config.iter().filter(|item| with_defaults(item).is_none());
        variant.problems.extend(unknown_name_of_state(unknown));

        let workspace = invocation.workspace.as_ref().map(|name| fill(name, bindings));
        let open_workspace = workspace.as_deref().filter(|name| has_parameter(name));
        let open_workspace = open_workspace.map(|name| OpenWorkspace { default: with_defaults(name) });
        variant.workspace = workspace.filter(|_| open_workspace.is_none());
        Resolved { variant: variant.labelled(&root.label), open_workspace }
    }

    /// Whether files show that a command which could run in any folder is meant for this root.
    fn has_files_of(&mut self, variant: &Variant, root: &RootModule) -> bool {
        let files = |names: Vec<&String>| Vec::from_iter(names.into_iter().filter_map(|it| path::join(root.dir(), it)));
        let (var_files, backend_files) =
            (files(variant.var_files.iter().collect()), files(variant.backend_files().collect()));
        let mut fits = |file: &String| {
            !environments::is_backend_config(file)
                && root_module::variables_in(file, self.sources).is_some_and(|keys| root.declared_among(&keys) > 0)
        };
        var_files.iter().any(&mut fits) || (var_files.is_empty() && !backend_files.is_empty() && !root.open.is_empty())
    }
}

/// Whether a path says enough to look for files by. One that ends in a parameter could be any file of its folder.
fn is_telling(file: &str) -> bool {
    !path::name(file).chars().all(is_parameter)
}
