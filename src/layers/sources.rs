//! Reads and parses the files of one commit while its layers are being found. Each file is parsed once, and the total
//! size is limited. Parsed files are also cached across commits by git object id, since most files do not change.

use std::{collections::HashMap, io, rc::Rc, sync::Arc};

use super::{
    Cache, DiscoveryError, Engine, Tree,
    eval::Value,
    hcl::{Format, ParseProblem, Source},
    module::{self, Module},
    path,
    script::{self, Script},
};
use crate::common::ids::Oid;

/// The parsed files of all repositories, pruned and whole. The capacities are in bytes of memory.
static PRUNED: Cache<(Oid, Format), Arc<Source>> = Cache::new(MAX_TOTAL_WEIGHT);
static WHOLE: Cache<(Oid, Format), Arc<Source>> = Cache::new(2 * MAX_WEIGHT_KEPT_WHOLE);
const MAX_WEIGHT_KEPT_WHOLE: usize = 8 << 20;
/// The parsed scripts, by the blob and the file's name, which tells the language.
static SCRIPTS: Cache<(Oid, String), Arc<Script>> = Cache::new(8 << 20);

/// The limits on all files that one discovery reads: on their text, which takes time, and on what is kept of them.
const MAX_TOTAL_BYTES: usize = 64 << 20;
const MAX_TOTAL_WEIGHT: usize = 96 << 20;

/// How much of Terraform's code is kept.
#[derive(Clone, Copy, PartialEq)]
pub enum Detail {
    /// What can lead to a file or a state.
    Pruned,
    /// Also `Source::unpruned`.
    Whole,
}

pub type ReadBlob<'a> = &'a mut dyn FnMut(&Oid) -> io::Result<Vec<u8>>;

pub struct Sources<'a> {
    pub tree: &'a Tree,
    read: ReadBlob<'a>,
    parsed: HashMap<(Oid, Format), Arc<Source>>,
    scripts: HashMap<(Oid, String), Arc<Script>>,
    modules: HashMap<(String, Option<Engine>), Rc<Module>>,
    /// What data files hold, by path.
    pub data: HashMap<(String, Format), Value>,
    /// The `values` that Terragrunt's stacks give each folder that they generate.
    pub values: HashMap<String, Value>,
    /// The compiled patterns of `fileset` calls. None for a pattern that is invalid or too large.
    pub globs: HashMap<String, Option<globset::GlobMatcher>>,
    /// The size of all files parsed so far, which `MAX_TOTAL_BYTES` limits.
    bytes: usize,
    /// The memory that they take, which `MAX_TOTAL_WEIGHT` limits.
    weight: usize,
    detail: Detail,
    failure: Option<DiscoveryError>,
}

impl<'a> Sources<'a> {
    pub fn new(tree: &'a Tree, read: ReadBlob<'a>, detail: Detail) -> Self {
        Self {
            tree,
            read,
            parsed: HashMap::new(),
            scripts: HashMap::new(),
            modules: HashMap::new(),
            data: HashMap::new(),
            values: HashMap::new(),
            globs: HashMap::new(),
            bytes: 0,
            weight: 0,
            detail,
            failure: None,
        }
    }

    /// Reports a failed read or an exceeded limit. After either, files parse as empty, so whatever was found since the
    /// last check must be discarded.
    pub fn check(&mut self) -> Result<(), DiscoveryError> {
        self.failure.take().map_or(Ok(()), Err)
    }

    /// A path that leads to no file gives an empty source with a syntax problem.
    pub fn parse(&mut self, path: &str, format: Format) -> Arc<Source> {
        let unreadable = || Arc::new(Source::unparsed(ParseProblem::Syntax));
        let Some(entry) = self.tree.file(path).filter(|_| self.failure.is_none()) else { return unreadable() };
        let key = (entry.oid.clone(), format);
        if let Some(source) = self.parsed.get(&key) {
            return source.clone();
        }
        let cache = if self.detail == Detail::Pruned { &PRUNED } else { &WHOLE };
        let source = match cache.get(&key) {
            Some(source) => source,
            None => {
                let Some(bytes) = self.read_blob(path, &entry.oid) else { return unreadable() };
                parse_and_cache(&key, &bytes, self.detail)
            }
        };
        self.count(source.bytes, source.weight());
        self.parsed.insert(key, source.clone());
        source
    }

    /// The module in a folder, as `engine` (Terraform or OpenTofu) reads it. While the engine is not known, the files
    /// of both count.
    pub fn module(&mut self, dir: &str, engine: Option<Engine>) -> Rc<Module> {
        let engine = engine.filter(|engine| *engine != Engine::Terragrunt);
        let key = (dir.to_owned(), engine);
        if let Some(module) = self.modules.get(&key) {
            return module.clone();
        }
        let module = Rc::new(Module::new(dir, self.code_files(dir, engine), engine));
        self.modules.insert(key, module.clone());
        module
    }

    /// The parsed files of the module in a folder.
    pub fn code_files(&mut self, dir: &str, engine: Option<Engine>) -> Vec<(Arc<str>, Arc<Source>)> {
        let tree = self.tree;
        let code = tree.children(dir).filter(|file| module::code_file(path::name(file)).is_some());
        let mut code: Vec<_> = code.filter_map(|file| Some(tree.entry(file)?.0)).collect();
        let names = code.iter().map(|file| path::name(file)).collect();
        code.retain(|file| engine.is_none_or(|engine| module::is_read_by(engine, file, &names)));
        code.into_iter().map(|file| (file.clone(), self.parse(file, module::format_of(file)))).collect()
    }

    /// None for a file that is no script.
    pub fn script(&mut self, file: &str) -> Option<Arc<Script>> {
        let entry = self.tree.file(file).filter(|_| self.failure.is_none() && script::may_be_script(file))?;
        let key = (entry.oid.clone(), path::name(file).to_owned());
        if let Some(script) = self.scripts.get(&key) {
            return Some(script.clone());
        }
        let script = match SCRIPTS.get(&key) {
            Some(script) => script,
            None => {
                let script = Arc::new(Script::parse(file, &self.read_blob(file, &entry.oid)?));
                SCRIPTS.put(key.clone(), script.clone(), script.bytes + 256);
                script
            }
        };
        self.count(script.bytes, script.bytes);
        self.scripts.insert(key, script.clone());
        Some(script)
    }

    fn read_blob(&mut self, path: &str, oid: &Oid) -> Option<Vec<u8>> {
        (self.read)(oid)
            .map_err(|error| self.failure = Some(DiscoveryError::Read { path: path.to_owned(), error }))
            .ok()
    }

    fn count(&mut self, bytes: usize, weight: usize) {
        (self.bytes, self.weight) = (self.bytes + bytes, self.weight + weight);
        if self.bytes > MAX_TOTAL_BYTES {
            self.failure = Some(DiscoveryError::TooLarge("64 MB of code"));
        } else if self.weight > MAX_TOTAL_WEIGHT {
            self.failure = Some(DiscoveryError::TooLarge(
                "about a million values in its variables, locals, module calls and data",
            ));
        }
    }

    /// Makes room for the next layer's files, for a caller that keeps nothing of the earlier layers'.
    pub fn forget_if_half_full(&mut self) {
        if self.bytes > MAX_TOTAL_BYTES / 2 || self.weight > MAX_TOTAL_WEIGHT / 2 {
            (self.parsed, self.scripts, self.modules, self.data, self.bytes, self.weight) = Default::default();
        }
    }

    /// One file of HCL that is not a module's code.
    pub fn file(&mut self, file: &str) -> Rc<Module> {
        let key = (file.to_owned(), Some(Engine::Terragrunt));
        if let Some(module) = self.modules.get(&key) {
            return module.clone();
        }
        let source = self.parse(file, if file.ends_with(".json") { Format::HclJson } else { Format::Hcl });
        let module = Rc::new(Module::new(path::parent(file), vec![(file.into(), source)], None));
        self.modules.insert(key, module.clone());
        module
    }
}

/// Caches both forms, since a layer that discovery finds changed is next read whole, for its powers.
fn parse_and_cache(key: &(Oid, Format), bytes: &[u8], detail: Detail) -> Arc<Source> {
    let whole = Arc::new(Source::parse(bytes, key.1));
    let pruned = Arc::new(Source { unpruned: Vec::new(), ..Source::clone(&whole) });
    PRUNED.put(key.clone(), pruned.clone(), pruned.weight());
    if whole.weight() <= MAX_WEIGHT_KEPT_WHOLE {
        WHOLE.put(key.clone(), whole.clone(), whole.weight());
    }
    if detail == Detail::Pruned { pruned } else { whole }
}
