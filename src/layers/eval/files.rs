//! Records the files that a layer's code names as the layer's inputs: the files whose change calls for a new plan.
//!
//! To "follow" a path is to record it, with the symbolic links on the way, and `why` is the chain of reasons that is
//! kept with it. A path may hold `WILDCARD` for a part that is not known, and every file that fits then counts. An
//! absolute path into the repository starts with `CHECKOUT`. `bases` are the folders where a relative path may start.
//! `spend` counts work against a limit, and returns false once the limit is passed.

use std::collections::HashSet;

use super::{
    Branches, CHECKOUT, Evaluator, OriginChain, Position, UnitSource, Value, WILDCARD, may_equal, with_origin,
};
use crate::layers::{
    Fault, Kind, Problem,
    hcl::{Expr, Format, ParseProblem, TOP},
    module::Module,
    path,
    script::may_be_script,
};

/// Larger data files are inputs like any other, but paths within them are not followed.
const MAX_DATA_BYTES: usize = 1 << 20;

impl Evaluator<'_, '_> {
    /// Records the file or submodule at `path` as an input, and each link on the way to it. Returns the path without
    /// links, which need not exist, or None if the path leaves the repository or its links go in a circle.
    pub(super) fn follow(&mut self, path: &str, why: &OriginChain) -> Option<String> {
        if self.record(path, why).is_some_and(|kind| !matches!(kind, Kind::Link(_))) {
            return Some(path.to_owned());
        }
        let resolved = self.tree.resolve(path);
        self.spend(path.len() / 8 + resolved.links.len() * 20);
        let mut why = why.clone();
        for link in &resolved.links {
            self.record(link, &why);
            why = with_origin(format!("link {link}"), &why);
        }
        match (&resolved.target, resolved.links.first()) {
            (Some(target), _) => drop(self.record(target, &why)),
            (None, Some(link)) => self.fault(Fault::BadLink { path: link.clone() }),
            // The path climbs out of the repository by `..` alone, so there is no link to blame.
            (None, None) => {}
        }
        resolved.target
    }

    /// Records exactly `path` as an input, and returns its kind. None if the tree has no such entry, as for a folder.
    fn record(&mut self, path: &str, why: &OriginChain) -> Option<Kind> {
        let (path, entry) = self.tree.entry(path)?;
        self.spend(1);
        self.findings.inputs.entry(path.clone()).or_insert_with(|| (entry.clone(), why.clone()));
        Some(entry.kind.clone())
    }

    /// Records a module's own files. A file that cannot be parsed might name anything in its folder, so the whole
    /// folder then counts.
    pub(super) fn follow_code(&mut self, module: &Module, why: &OriginChain) {
        for file in &module.files {
            self.follow(file, why);
        }
        for (file, problem) in &module.problems {
            match problem {
                ParseProblem::TooLarge(limit) => {
                    self.fault(Fault::TooComplex { path: file.to_string(), limit: *limit })
                }
                ParseProblem::Syntax => {
                    self.findings.problems.insert(Problem::SyntaxError { path: file.to_string() });
                    self.note(format!("`{file}` cannot be parsed, so every file in its folder counts as an input"))
                }
            }
            self.follow_folder(path::parent(file), &with_origin(format!("{file} cannot be parsed"), why));
        }
    }

    /// The paths from the repository's root that a string may mean. They may still hold links and `..`.
    pub(super) fn candidate_paths(&self, text: &str, bases: &[String]) -> Vec<String> {
        match text.strip_prefix(CHECKOUT) {
            Some(rest) => {
                let candidate = rest.trim_start_matches('/');
                self.copied_from(candidate).into_iter().chain([candidate.to_owned()]).collect()
            }
            None if text.is_empty() || text.len() > 4096 || text.starts_with(['/', '~']) => Vec::new(),
            None => bases.iter().map(|base| path::child(base, text)).collect(),
        }
    }

    /// Terragrunt copies a unit's folder over the unit's source before it runs. For a path within a local source, this
    /// gives the path in the unit's folder that would be copied there. None for any other path.
    pub(super) fn copied_from(&self, candidate: &str) -> Option<String> {
        let UnitSource::Local(code) = &self.unit_source else { return None };
        let candidate =
            path::join(".", candidate).filter(|candidate| path::is_within(candidate, code) && candidate != code)?;
        Some(path::child(&self.dir, &path::relative(code, &candidate)))
    }

    /// The chain of reasons for a file that `what`, such as `file()`, names at the position `at`.
    pub(super) fn origin_at(&self, what: &str, at: &Position) -> OriginChain {
        with_origin(format!("{what} in {}", at.file), &self.scopes[at.scope].why)
    }

    /// Records what a function such as `file` reads, and returns the content.
    pub(super) fn read(&mut self, function: &str, file: &Value, at: &Position) -> Value {
        let (why, bases) = (self.origin_at(&format!("{function}()"), at), self.scopes[at.scope].bases.clone());
        let mut contents = Vec::from_iter(file.may_be_null().then_some(Value::Null));
        for text in file.texts() {
            self.note_choice(&text, &bases);
            if text.contains(WILDCARD) {
                self.read_pattern(&text, at, &why);
                contents.push(Value::Unknown);
                continue;
            }
            let found: Vec<_> = self
                .candidate_paths(&text, &bases)
                .iter()
                .filter_map(|candidate| self.follow(candidate, &why))
                .collect();
            let files: Vec<_> = found.iter().filter(|file| self.tree.get(file).is_some()).collect();
            // A file that is not in the repository may be made by a hook.
            contents.extend(files.is_empty().then_some(Value::Unknown));
            contents.extend(files.into_iter().map(|file| Value::Content(file.as_str().into())));
        }
        Value::any(contents)
    }

    /// Records every file that a partly known path may mean, and tells the user so in a note. If too little is known to
    /// search by, the whole folders of the module and the layer count.
    pub(super) fn read_pattern(&mut self, text: &str, at: &Position, why: &OriginChain) {
        let bases = self.scopes[at.scope].bases.clone();
        let candidates = self.candidate_paths(text, &bases);
        let matched: Vec<_> = candidates.iter().flat_map(|candidate| self.follow_pattern(candidate, why)).collect();
        let climbs = text.split_once(WILDCARD).is_some_and(|(_, rest)| rest.contains(".."));
        if text.chars().all(|c| c == WILDCARD) || climbs || text.starts_with(WILDCARD) && matched.is_empty() {
            self.note(format!(
                "a path in `{}` is not known, so every file in its folder and the layer's counts as an input",
                at.file
            ));
            let module = self.scopes[at.scope].module.dir.clone();
            bases.iter().chain([&module]).for_each(|base| self.follow_folder(base, why));
        } else if let Some(pattern) = candidates.first().and_then(|candidate| path::join(".", candidate)) {
            self.note(format!("a path in `{}` is only partly known, so all of `{pattern}` count as inputs", at.file));
        }
    }

    /// Records the files that fit a path with wildcards. Returns them, or just their folder if the pattern takes all of
    /// it.
    pub(super) fn follow_pattern(&mut self, candidate: &str, why: &OriginChain) -> Vec<String> {
        let dir = path::parent(candidate.split(WILDCARD).next().unwrap_or_default());
        let pattern =
            candidate.strip_prefix(&path::child(dir, "")).or(candidate.strip_prefix("./")).unwrap_or(candidate);
        let pattern = path::segments(pattern).collect::<Vec<_>>().join("/");
        let Some(dir) = self.follow(dir, why) else { return Vec::new() };
        if pattern.chars().all(|c| c == WILDCARD) {
            self.follow_folder(&dir, why);
            return vec![dir];
        }
        // The unknown part may be `.`, or empty.
        let fits = |name: &str| {
            may_equal(&pattern, name) || pattern.starts_with(WILDCARD) && may_equal(&pattern, &format!("/{name}"))
        };
        self.follow_matches(&dir, why, &fits).iter().map(|name| path::child(&dir, name)).collect()
    }

    /// Records every file in a folder, except the files of other layers within that folder.
    pub(super) fn follow_folder(&mut self, dir: &str, why: &OriginChain) {
        if self.searched.insert(dir.to_owned()) {
            let (roots, own) = (self.roots, self.dir.clone());
            let is_foreign = |name: &str| {
                let file = path::child(dir, name);
                path::upwards(&file)
                    .take_while(|above| *above != dir)
                    .any(|above| above != own && roots.contains(above))
            };
            self.follow_matches(dir, why, &|name| !is_foreign(name));
        }
    }

    /// Records the files below `dir` whose paths from there satisfy `fits`, looking into linked folders too. Returns
    /// those relative paths.
    pub(super) fn follow_matches(&mut self, dir: &str, why: &OriginChain, fits: &dyn Fn(&str) -> bool) -> Vec<String> {
        let (tree, mut matches) = (self.tree, Vec::new());
        let (mut pending, mut seen) = (vec![(dir.to_owned(), ".".to_owned())], HashSet::new());
        while let Some((real, known_as)) = pending.pop() {
            let skip = path::child(&real, "").len();
            for (file, entry) in tree.below(&real) {
                if !self.spend(1) {
                    return matches;
                }
                let name = path::child(&known_as, &file[skip..]);
                if let Kind::Link(_) = entry.kind {
                    self.spend(20);
                    match tree.resolve(file).target {
                        Some(target) if tree.is_folder(&target) => {
                            // Following a link to a folder above the link would never end.
                            if !path::is_within(file, &target) && seen.insert(file) {
                                pending.push((target, name));
                            }
                            continue;
                        }
                        Some(_) => {}
                        None => continue,
                    }
                }
                if fits(&name) {
                    self.follow(&path::child(dir, &name), why);
                    matches.push(name);
                }
            }
        }
        matches
    }

    /// Evaluates `fileset(dir, pattern)`: records the matching files, and returns the set of their names.
    pub(super) fn fileset(&mut self, dir: &Value, pattern: &Value, at: &Position) -> Value {
        let (why, bases) = (self.origin_at("fileset()", at), self.scopes[at.scope].bases.clone());
        let Some(pattern) = pattern.pattern() else { return Value::Null };
        let mut names = Vec::new();
        for dir in dir.texts() {
            // The folders that a pattern starts with are no part of the search, and may be `..`.
            let start = pattern.find(['*', '?', '[', '{', WILDCARD]).map_or(&*pattern, |wild| &pattern[..wild]);
            let (start, rest) = pattern.split_at(start.rfind('/').map_or(0, |slash| slash + 1));
            let dir = format!("{}/{start}", if dir.is_empty() { "." } else { &dir });
            let glob = self.sources.globs.entry(rest.to_owned()).or_insert_with(|| {
                let glob = globset::GlobBuilder::new(rest).literal_separator(true).build().ok();
                // What does not compile as a set would panic as a matcher.
                glob.filter(|glob| rest.len() < 500 && globset::GlobSet::new([glob]).is_ok())
                    .map(|glob| glob.compile_matcher())
            });
            match glob.clone().filter(|_| !dir.contains(WILDCARD) && !rest.contains(WILDCARD)) {
                Some(glob) => {
                    self.spend(200);
                    for candidate in self.candidate_paths(&dir, &bases) {
                        let Some(real) = self.follow(&candidate, &why) else { continue };
                        let found = self.follow_matches(&real, &why, &|name| glob.is_match(name));
                        names.extend(
                            found.iter().map(|name| Value::text(&format!("{}{name}", start.trim_start_matches("./")))),
                        );
                        names.extend(self.tree.get(&real).map(|_| Value::Unknown));
                    }
                }
                None => {
                    let end =
                        rest.rsplit(['*', '?', ']', '}', WILDCARD]).next().unwrap_or_default().trim_start_matches('/');
                    let dir =
                        if dir.trim_end_matches('/').ends_with(WILDCARD) { dir.trim_end_matches('/') } else { &dir };
                    self.read_pattern(&format!("{dir}{WILDCARD}{end}"), at, &why);
                    names.push(Value::text(&format!("{WILDCARD}{end}")));
                }
            }
        }
        Value::set(names)
    }

    /// Records the template, and the files that the template itself reads.
    pub(super) fn templatefile(&mut self, file: &Value, variables: &Value, at: &Position) -> Value {
        let contents = self.read("templatefile", file, at);
        for content in contents.options() {
            let Value::Content(template) = content else { continue };
            let source = self.sources.parse(template, Format::Template);
            let Some(body) = source.value().filter(|body| !matches!(body, Expr::Null | Expr::Text(_))) else {
                continue;
            };
            // The entry in `searched` keeps a template that includes itself from being evaluated without end.
            if self.searched.insert(format!("{WILDCARD}{template}")) {
                let named = variables.entries().into_iter().filter_map(|(name, value)| Some((name.known()?, value)));
                self.eval(
                    body,
                    &Position { scope: at.scope, file: (**template).into(), bound: named.take(64).collect() },
                );
                self.searched.remove(&format!("{WILDCARD}{template}"));
            }
        }
        // What a template makes is not known. A script's template still names the script's paths, if a command runs it.
        match contents {
            Value::Content(template) if path::name(&template).contains('.') && may_be_script(&template) => {
                Value::Content(template)
            }
            _ => Value::Unknown,
        }
    }

    /// Evaluates `jsondecode` or `yamldecode`. The result is known only where `content` is that of a file.
    pub(super) fn decode(&mut self, content: &Value, format: Format, at: &Position) -> Value {
        let decoded = content.options().iter().map(|option| match option {
            // Terragrunt's `read_tfvars_file` gives a var file as JSON.
            Value::Content(file) if file.ends_with(".tfvars") => self.var_file(file, at),
            Value::Content(file) => self.data(file, format, at),
            Value::Null => Value::Null,
            _ => Value::Unknown,
        });
        Value::any(decoded.collect::<Vec<_>>())
    }

    /// The variables that a var file sets, or the settings of a backend config file.
    pub(super) fn var_file(&mut self, file: &str, at: &Position) -> Value {
        self.data(file, if file.ends_with(".json") { Format::Json } else { Format::Hcl }, at)
    }

    /// The parsed content of a data file. Unknown if the file is invalid or too large.
    fn data(&mut self, file: &str, format: Format, at: &Position) -> Value {
        let key = (file.to_owned(), format);
        if let Some(value) = self.sources.data.get(&key) {
            return value.clone();
        }
        let source = self.sources.parse(file, format);
        // The result is cached for all layers, so it must not depend on this layer's steps or on how it treats
        // conditions.
        let spent = (std::mem::take(&mut self.findings.steps), std::mem::take(&mut self.depth));
        let branches = std::mem::replace(&mut self.branches, Branches::All);
        let attributes =
            source.blocks.iter().flat_map(|block| block.attributes.iter().map(move |attribute| (block, attribute)));
        let value = match source.value() {
            _ if source.problem.is_some() || source.bytes > MAX_DATA_BYTES => Value::Unknown,
            Some(whole) => self.eval(whole, at),
            None => {
                let entries: Vec<_> = attributes
                    .map(|(block, attribute)| {
                        let value = if attribute.value.is_constant() {
                            self.eval(&attribute.value, at)
                        } else {
                            Value::Unknown
                        };
                        match block.kind.as_str() {
                            TOP => (&*attribute.name, value),
                            kind => (kind, Value::map([(&*attribute.name, value)])),
                        }
                    })
                    .collect();
                Value::map(entries)
            }
        };
        (self.findings.steps, self.depth) = spent;
        self.branches = branches;
        self.sources.data.insert(key, value.clone());
        value
    }
}
