//! Makes the units of Terragrunt's stacks visible to discovery. A `terragrunt.stack.hcl` has Terragrunt copy units into
//! folders that are not committed. This file makes the same copies in the list of files, so that each unit is found and
//! evaluated like any other, and afterwards traces what it read back to the files of the repository.

use std::{
    borrow::Cow,
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use serde::{Deserialize, Serialize};

use super::{
    DiscoveryError, Layer, RunSettings, Tree,
    discover::Budget,
    eval::{Component, Evaluator, Findings, GENERATED, STACK_FILE, Value},
    hcl::Expr,
    layer::Origin,
    path,
    powers::Analysis,
    roots::{DOWNLOADED, Root},
    sources::{Detail, ReadBlob, Sources},
    state::Address,
};

/// How deep stacks may generate stacks.
const MAX_DEPTH: usize = 8;
const STEPS_PER_COPY: usize = 200;
const NOT_DEPLOYED: [&str; 5] = ["example", "examples", "fixtures", "testdata", GENERATED];

/// A stack whose file is committed, and from which a layer's folder has to be generated before a run.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Stack {
    pub dir: String,
    /// What generating reads. Terragrunt generates all of a stack's units at once, so these are the files of all.
    pub files: BTreeSet<Arc<str>>,
}

#[derive(Default)]
pub struct Stacks {
    /// The `values` of each generated folder.
    pub values: HashMap<String, Value>,
    /// The committed file that each generated one is a copy of.
    originals: HashMap<Arc<str>, Arc<str>>,
    units: BTreeMap<String, Generated>,
    /// The folders that stacks copy, which are not deployed where they lie.
    sources: BTreeSet<String>,
    by_dir: HashMap<String, Arc<Stack>>,
}

/// Where a generated folder comes from.
#[derive(Clone)]
struct Generated {
    /// The folder of the committed stack.
    top: String,
    /// The stack files on the way to the folder, and what they read.
    inputs: Arc<BTreeSet<Arc<str>>>,
    is_remote: bool,
}

impl Stacks {
    /// Returns the stacks of `tree`, and the tree with their folders generated.
    pub fn generate<'t>(
        tree: &'t Tree,
        read: ReadBlob<'_>,
        budget: &mut Budget,
        notes: &mut Vec<String>,
    ) -> Result<(Self, Cow<'t, Tree>), DiscoveryError> {
        let (mut stacks, mut tree) = (Self::default(), Cow::Borrowed(tree));
        let mut pending = stacks.deployed(&tree, read, budget)?;
        for _ in 0..MAX_DEPTH {
            let (mut sources, mut components) = (Sources::new(&tree, &mut *read, Detail::Pruned), Vec::new());
            sources.values = stacks.values.clone();
            for (dir, from) in std::mem::take(&mut pending) {
                let (found, findings) = evaluate(&dir, &mut sources, budget)?;
                notes.extend(findings.notes);
                let read = findings.inputs.into_keys().map(|file| stacks.original(&file));
                let from = Generated { inputs: Arc::new(from.inputs.iter().cloned().chain(read).collect()), ..from };
                let stack = stacks.by_dir.entry(from.top.clone()).or_default();
                Arc::make_mut(stack).dir = from.top.clone();
                Arc::make_mut(stack).files.extend(from.inputs.iter().cloned());
                components.extend(
                    found.into_iter().map(|it| (Generated { is_remote: it.source.is_none(), ..from.clone() }, it)),
                );
            }
            for (from, component) in components {
                stacks.copy(&component, &from.top, tree.to_mut(), budget)?;
                match (component.is_stack, from.is_remote) {
                    (false, _) => drop(stacks.units.insert(component.dir.clone(), from)),
                    (true, false) => pending.push((component.dir.clone(), from)),
                    (true, true) => notes.push(format!(
                        "the stack `{}` comes from outside the repository, so its units are not found",
                        component.dir
                    )),
                }
                stacks.values.insert(component.dir, component.values);
            }
        }
        Ok((stacks, tree))
    }

    /// The committed stacks that are deployed where they lie: no other stack copies them, and they take no `values`.
    fn deployed(
        &mut self,
        tree: &Tree,
        read: ReadBlob<'_>,
        budget: &mut Budget,
    ) -> Result<Vec<(String, Generated)>, DiscoveryError> {
        let is_skipped =
            |dir: &&str| path::segments(dir).any(|name| NOT_DEPLOYED.contains(&name) || DOWNLOADED.contains(&name));
        let files = tree.iter().map(|(file, _)| &**file).filter(|file| path::name(file) == STACK_FILE);
        let mut dirs = Vec::from_iter(files.map(path::parent).filter(|dir| !is_skipped(dir)));
        let mut sources = Sources::new(tree, read, Detail::Pruned);
        for dir in &dirs {
            self.sources.extend(evaluate(dir, &mut sources, budget)?.0.into_iter().filter_map(|it| it.source));
        }
        let is_values = |part: &Expr| matches!(part, Expr::Name(name) if name == "values");
        dirs.retain(|dir| {
            !self.sources.contains(*dir) && !sources.file(&path::child(dir, STACK_FILE)).contains(&is_values)
        });
        let at_top = |dir: &str| Generated { top: dir.to_owned(), inputs: Arc::default(), is_remote: false };
        Ok(dirs.into_iter().map(|dir| (dir.to_owned(), at_top(dir))).collect())
    }

    fn copy(
        &mut self,
        component: &Component,
        top: &str,
        tree: &mut Tree,
        budget: &mut Budget,
    ) -> Result<(), DiscoveryError> {
        let Some(source) = &component.source else { return Ok(()) };
        self.sources.insert(source.clone());
        let files = Vec::from_iter(tree.below(source).map(|(file, _)| file.clone()));
        budget.spend(files.len() * STEPS_PER_COPY)?;
        for file in files {
            let (Some(entry), Some(real)) = (tree.file(&file).cloned(), tree.resolve(&file).target) else { continue };
            let copy = path::child(&component.dir, &path::relative(source, &file));
            let needed = [self.original(&file), self.original(&real.into())];
            tree.insert(&copy, entry);
            self.originals.insert(copy.into(), needed[1].clone());
            self.by_dir.entry(top.to_owned()).and_modify(|stack| Arc::make_mut(stack).files.extend(needed));
        }
        Ok(())
    }

    fn original(&self, file: &Arc<str>) -> Arc<str> {
        self.originals.get(file).unwrap_or(file).clone()
    }

    /// Puts the generated units among the roots, in place of the folders that they are copied from.
    pub fn replace_sources(&self, roots: &mut BTreeMap<String, Root>, is_ignored: impl Fn(&str) -> bool) {
        roots.retain(|dir, _| self.units.contains_key(dir) || !path::upwards(dir).any(|it| self.sources.contains(it)));
        let remote = self.units.iter().filter(|(dir, unit)| unit.is_remote && !is_ignored(dir));
        roots.extend(remote.map(|(dir, _)| (dir.clone(), Root::TerragruntUnit)));
    }

    /// Gives a generated unit's layer its stack.
    pub fn assign(&self, layer: &mut Layer) {
        if let Some(unit) = self.units.get(&layer.dir) {
            layer.stack = self.by_dir.get(&unit.top).cloned();
            layer.evidence = vec![path::child(&unit.top, STACK_FILE)];
        }
    }

    /// Has the powers of generated units name the committed files, by which people find them and their authors are known.
    pub fn trace_powers_back(&self, analysis: &mut Analysis) {
        let original = |file: &str| self.originals.get(file).map_or(file, |original| original).to_owned();
        for power in analysis.powers.values_mut() {
            power.files = power.files.iter().map(|file| original(file)).collect();
            for place in power.called_at.iter_mut().chain([&mut power.place]) {
                place.file = original(&place.file);
            }
        }
        analysis.imports.iter_mut().for_each(|import| import.place.file = original(&import.place.file));
        analysis.unparsed.values_mut().for_each(|file| *file = self.original(file));
    }

    /// Rewrites what the unit in `dir` was found to read, so that it names only files of `tree`, the real one.
    pub fn trace_back(&self, dir: &str, found: &mut Findings, tree: &Tree) {
        if self.originals.is_empty() && self.units.is_empty() {
            return;
        }
        let why = Some(Arc::new(Origin { step: "stack".to_owned(), next: None }));
        let mut inputs = Vec::from_iter(
            std::mem::take(&mut found.inputs).into_iter().map(|(file, (_, why))| (self.original(&file), why)),
        );
        if let Some(unit) = self.units.get(dir) {
            inputs.extend(unit.inputs.iter().map(|file| (file.clone(), why.clone())));
            if unit.is_remote {
                // The unit may include any of these, and its backend is as good as always in one of them.
                let above = path::upwards(&unit.top).flat_map(|dir| tree.children(dir));
                let settings = above.filter(|file| [".hcl", ".yml", ".yaml"].iter().any(|end| file.ends_with(end)));
                let settings = settings.filter(|file| !path::name(file).starts_with('.'));
                inputs.extend(settings.map(|file| (file.into(), why.clone())));
                found.address = Some(Address::new("", &Value::Unknown, None));
                found.notes.insert("its source is not in the repository, so what it reads and follows is not known; `inputs` and `after` rules can say".into());
            }
        }
        for (file, why) in inputs {
            if let Some(entry) = tree.get(&file) {
                found.inputs.entry(file).or_insert_with(|| (entry.clone(), why));
            }
        }
    }
}

fn evaluate(
    dir: &str,
    sources: &mut Sources<'_>,
    budget: &mut Budget,
) -> Result<(Vec<Component>, Findings), DiscoveryError> {
    let (no_roots, settings) = (BTreeSet::new(), RunSettings::default());
    let mut evaluator = Evaluator::new(sources, &no_roots, dir, &settings);
    let (components, findings) = (evaluator.stack(), evaluator.findings);
    sources.check()?;
    budget.spend(findings.steps)?;
    Ok((components, findings))
}
