//! Finds paths among the arguments of providers, provisioners, hooks and remote modules. Terrace cannot know what they
//! do with a string, so a string counts as a path if it looks like one and the repository has something of that name.
//!
//! To "follow" a path is to record it as an input of the layer, so that a change to it calls for a new plan. A
//! `PathHint` is what an argument's name suggests about its value. `bases` are the folders where a relative path may
//! start, `why` is the chain of reasons kept with an input, and `WILDCARD` stands for an unknown part of a text.

use super::{CHECKOUT, Evaluator, OriginChain, Position, Purpose, Value, WILDCARD, value::Shape};
use crate::layers::{
    hcl::{Expr, PathHint},
    path,
};

/// The texts that count as a file's name.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Named {
    /// Those that start as only a path would.
    ByPath,
    ByPathOrName,
}

impl Evaluator<'_, '_> {
    /// Follows the existing files that `value`, of the local, variable or argument `name`, names exactly. Terrace does
    /// not evaluate every argument of every resource, so it would not see where such a value ends up.
    pub(super) fn follow_named_files(&mut self, value: &Value, named: Named, name: &str, at: &Position) {
        if PathHint::of(name) == PathHint::Unread || !self.spend(value.width()) {
            return;
        }
        for option in value.options() {
            match option {
                Value::Text(text)
                    if !text.contains(WILDCARD) && (named == Named::ByPathOrName || is_anchored(text)) =>
                {
                    for candidate in self.candidate_paths(text, &self.scopes[at.scope].bases) {
                        if self.tree.resolve(&candidate).target.is_some_and(|file| self.tree.get(&file).is_some()) {
                            self.follow(&candidate, &self.origin_at(&format!("`{name}`"), at));
                        }
                    }
                }
                Value::Group(group) => {
                    for (key, item) in &group.entries {
                        let is_unread = key.known().is_some_and(|key| PathHint::of(&key) == PathHint::Unread);
                        if !is_unread {
                            self.follow_named_files(item, named, name, at);
                        }
                    }
                }
                _ => {}
            }
        }
    }

    /// Follows the paths in the arguments of a block, or in the entries of an object.
    pub(super) fn arguments(&mut self, arguments: &[(&str, &Expr)], at: &Position) {
        let mut bases = self.scopes[at.scope].bases.to_vec();
        if let Some((_, dir)) = arguments.iter().find(|(name, _)| *name == "working_dir")
            && let Some(dir) = self.eval(dir, at).known()
        {
            let candidates = self.candidate_paths(&dir, &bases);
            let folders = candidates.iter().filter_map(|candidate| self.tree.resolve(candidate).target);
            let folders: Vec<_> = folders.filter(|folder| !self.holds_code(folder)).collect();
            self.findings.script_folders.extend(folders);
            bases.extend(candidates);
        }
        for (name, expr) in arguments {
            match (*name, PathHint::of(name), expr) {
                ("dynamic", ..) => expr.entries().into_iter().for_each(|(label, body)| self.dynamic(label, body, at)),
                ("for_each" | "iterator", ..) => drop(self.eval(expr, at)),
                (_, _, Expr::Object(entries)) if entries.iter().all(|(key, _)| key.text().is_some()) => {
                    self.arguments(&expr.entries(), at);
                }
                (_, PathHint::None, Expr::List(items)) => {
                    items.iter().for_each(|item| self.arguments(&[(name, item)], at))
                }
                (_, hint, _) => {
                    let (value, why) = (self.eval(expr, at), self.origin_at(&format!("`{name}`"), at));
                    let is_read_whole = |text: &str| match *name {
                        "source_dir" | "source_file" => true,
                        // `source` and `source_path` may also hold a URL, or the name of something remote.
                        "source" | "source_path" => is_anchored(text),
                        _ => false,
                    };
                    for text in value.texts().iter().filter(|text| text.contains(WILDCARD) && is_read_whole(text)) {
                        self.read_pattern(text, at, &why);
                    }
                    self.follow_mentions(&value, hint, &bases, &why);
                }
            }
        }
    }

    /// Follows the paths in the `content` of a `dynamic` block, with its iterator standing for any of the items.
    fn dynamic(&mut self, label: &str, body: &Expr, at: &Position) {
        let name = match body.get("iterator") {
            Some(Expr::Name(name) | Expr::Text(name)) => name,
            _ => label,
        };
        let each = body.get("for_each").map_or(Value::Unknown, |collection| self.each(collection, at));
        if let Some(content) = body.get("content") {
            self.arguments(&content.entries(), &at.clone().with(name, each));
        }
    }

    /// Follows the paths among all strings in `value`, at any depth. A command is also tried word by word.
    pub(super) fn follow_mentions(&mut self, value: &Value, hint: PathHint, bases: &[String], why: &OriginChain) {
        if hint == PathHint::Unread || !self.spend(value.width()) {
            return;
        }
        for option in value.options() {
            match option {
                Value::Text(text) if hint == PathHint::Command => {
                    let quoted = text.split(['"', '\'']).skip(1).step_by(2);
                    let words = text.split(|c: char| c.is_whitespace() || "\"'`;&|=<>(),@".contains(c));
                    [&**text]
                        .into_iter()
                        .chain(quoted)
                        .chain(words)
                        .for_each(|word| self.follow_if_path(word, hint, bases, why));
                    // Only with these does a command name more than its words say.
                    if ["cd ", "make", "://", "{"].iter().any(|sign| text.contains(sign)) {
                        self.inline_script(text, bases, why);
                    }
                }
                Value::Content(file) if hint == PathHint::Command => self.script(file, bases, why),
                Value::Text(text) => {
                    self.follow_if_path(text.strip_prefix("file://").unwrap_or(text), hint, bases, why)
                }
                Value::Group(group) => {
                    for (key, item) in &group.entries {
                        let hint = match (group.shape, key.known().map(|key| PathHint::of(&key))) {
                            (Shape::List | Shape::Unordered, _) => hint,
                            (_, None | Some(PathHint::None)) if hint == PathHint::Path => hint,
                            (_, own) => own.unwrap_or(PathHint::None),
                        };
                        self.follow_mentions(item, hint, bases, why);
                    }
                }
                _ => {}
            }
        }
    }

    /// Follows `text` if it names something in the repository. Without a hint, only a text that starts like a path
    /// counts. A file that a command names is also read as a script, for the paths within it.
    pub(super) fn follow_if_path(&mut self, text: &str, hint: PathHint, bases: &[String], why: &OriginChain) {
        let is_anchored = is_anchored(text);
        if !is_anchored && (hint == PathHint::None || text.starts_with(WILDCARD)) || !self.spend(2 + text.len() / 16) {
            return;
        }
        let text = &text.replace('*', &WILDCARD.to_string());
        for candidate in self.candidate_paths(text, bases) {
            if let Some((start, _)) = candidate.split_once(WILDCARD) {
                let has_extension = candidate.rsplit(WILDCARD).next().is_some_and(|end| path::name(end).contains('.'));
                let dir = self.tree.resolve(path::parent(start)).target;
                if (is_anchored || text.contains('/')) && dir.is_some_and(|dir| has_extension || !self.holds_code(&dir))
                {
                    let matches = self.follow_pattern(&candidate, why);
                    if hint == PathHint::Command && has_extension {
                        matches.iter().for_each(|file| self.script(file, bases, why));
                    }
                }
                continue;
            }
            let Some(target) = self.tree.resolve(&candidate).target else { continue };
            if self.tree.get(&target).is_some() {
                self.follow(&candidate, why);
                if hint == PathHint::Command && path::parent(&target) != "." {
                    self.findings.script_folders.insert(path::parent(&target).to_owned());
                }
                if hint == PathHint::Command {
                    self.script(&target, bases, why);
                }
            } else if self.tree.is_folder(&target)
                && matches!(self.purpose, Purpose::Inputs)
                && (hint == PathHint::Package
                    || !self.holds_code(&target) && (hint != PathHint::Command || text.contains('/')))
            {
                self.follow(&candidate, why);
                self.follow_folder(&target, why);
            }
        }
    }

    /// Whether a folder is a layer's or a module's, or lies above this layer. Such a folder is mostly named as a place
    /// to start from, and seldom to be read whole.
    fn holds_code(&self, dir: &str) -> bool {
        path::is_within(&self.dir, dir) || self.findings.modules.contains(dir) || self.roots.contains(dir)
    }
}

/// Whether a text starts as only a path would: with `./`, `../` or the checkout's absolute path.
fn is_anchored(text: &str) -> bool {
    ["./", "../", CHECKOUT].iter().any(|start| text.starts_with(start))
}
