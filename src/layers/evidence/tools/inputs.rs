//! Finds the files that another tool is told to plan a project for, beyond those that Terrace sees the code read.

use std::{
    collections::{BTreeSet, HashMap},
    rc::Rc,
    sync::Arc,
};

use crate::layers::{Tree, environments, glob::Glob, module, path};

/// After this many comparisons of a path with a glob, further globs match nothing.
const MAX_STEPS: usize = 20_000_000;

/// Remembers what each glob matches, since projects mostly share theirs.
#[derive(Default)]
pub struct ExtraInputs {
    matches: HashMap<String, Rc<[Arc<str>]>>,
    steps: usize,
}

impl ExtraInputs {
    /// The files that a project's globs select. A glob with a leading `!` takes out what the earlier ones selected.
    pub fn of(&mut self, globs: &[String], tree: &Tree) -> BTreeSet<Arc<str>> {
        let mut files = BTreeSet::new();
        for glob in globs {
            match glob.strip_prefix('!') {
                Some(_) if files.is_empty() => {}
                Some(glob) => files = &files - &self.matching(glob, tree).iter().cloned().collect(),
                None => files.extend(self.matching(glob, tree).iter().cloned()),
            }
        }
        files
    }

    pub fn is_over_limit(&self) -> bool {
        self.steps > MAX_STEPS
    }

    fn matching(&mut self, text: &str, tree: &Tree) -> Rc<[Arc<str>]> {
        if self.is_over_limit() || is_followed(text.trim_end_matches('*')) {
            return Rc::new([]);
        }
        let steps = &mut self.steps;
        let matches = self.matches.entry(text.to_owned()).or_insert_with(|| {
            let Ok(glob) = text.parse::<Glob>() else { return Rc::new([]) };
            let files = tree.entry(glob.base()).into_iter().chain(tree.below(glob.base())).inspect(|_| *steps += 1);
            let files = files.filter(|(file, entry)| entry.kind.is_file() && !is_followed(file) && glob.covers(file));
            files.map(|(file, _)| file.clone()).collect()
        });
        self.steps += matches.len();
        matches.clone()
    }
}

/// Whether Terrace tells exactly which layers read a file of this name. The other tools cannot, so their globs take in
/// the code of every module, and the var files of every environment.
fn is_followed(file: &str) -> bool {
    let name = path::name(file);
    module::code_file(name).is_some()
        || environments::holds_values(name)
        || [".hcl", ".md"].iter().any(|extension| name.ends_with(extension))
}
