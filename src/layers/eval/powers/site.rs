//! Says where an expression stands, and what the names of the loops around it stand for.

use std::{
    borrow::Cow,
    sync::{Arc, LazyLock},
};

use regex::Regex;

use super::Inspector;
use crate::layers::{
    eval::{Position, Value},
    hcl::{Block, Expr},
};

/// Unlike a `Position`, a site keeps the code behind each loop variable, and evaluates it only on demand.
#[derive(Clone)]
pub struct Site<'e> {
    pub scope: usize,
    pub file: Arc<str>,
    pub line: u32,
    /// Innermost last.
    pub bindings: Vec<Binding<'e>>,
}

/// A name that stands for a part of the expression `source`.
#[derive(Clone, Copy)]
pub struct Binding<'e> {
    pub name: &'e str,
    pub part: Part,
    pub source: &'e Expr,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Part {
    /// The `key` and `value` of any instance, as `each` and the iterator of a `dynamic` block have them.
    Instance,
    Key,
    Item,
    /// Within a template, every name is an entry of the template's variables.
    Variables,
}

impl<'e> Site<'e> {
    pub fn new(scope: usize, file: &Arc<str>, line: u32) -> Self {
        Self { scope, file: file.clone(), line, bindings: Vec::new() }
    }

    pub fn in_block(scope: usize, file: &Arc<str>, block: &'e Block) -> Self {
        let site = Self::new(scope, file, block.line);
        match block.get("for_each").filter(|_| block.kind != "locals") {
            Some(collection) => site.with("each", Part::Instance, collection),
            None => site,
        }
    }

    pub fn on_line(&self, line: u32) -> Self {
        Self { line, ..self.clone() }
    }

    pub fn with(mut self, name: &'e str, part: Part, source: &'e Expr) -> Self {
        self.bindings.push(Binding { name, part, source });
        self
    }

    /// The site of the argument `name`. If that holds `dynamic` blocks, their iterators are bound there.
    pub fn within(&self, name: &str, value: &'e Expr) -> Cow<'_, Self> {
        let mut site = Cow::Borrowed(self);
        for (label, body) in if name == "dynamic" { value.entries() } else { Vec::new() } {
            let iterator = match body.get("iterator") {
                Some(Expr::Name(name) | Expr::Text(name)) => name,
                _ => label,
            };
            if let Some(collection) = body.get("for_each") {
                site = Cow::Owned(site.into_owned().with(iterator, Part::Instance, collection));
            }
        }
        site
    }

    /// A template's `%{ for }` is not parsed, so its variables stand for anything in the `whole` code.
    fn within_directives(&self, whole: &'e Expr) -> Self {
        static LOOP: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r"%\{~?\s*for\s+([\w-]+)(?:\s*,\s*([\w-]+))?").expect("the pattern is valid"));
        let Expr::Verbatim(code) = whole else { return self.clone() };
        let names = LOOP.captures_iter(code).flat_map(|found| [found.get(1), found.get(2)]).flatten();
        names.fold(self.clone(), |site, name| site.with(name.as_str(), Part::Key, whole))
    }

    /// The direct parts of an expression that stands here, each with its own site.
    pub fn parts_of(&self, expr: &'e Expr) -> Vec<(&'e Expr, Cow<'_, Self>)> {
        let here = |part: &'e Expr| (part, Cow::Borrowed(self));
        match expr {
            Expr::Null | Expr::Text(_) | Expr::Name(_) | Expr::Verbatim(_) => Vec::new(),
            Expr::Template(parts) | Expr::List(parts) => parts.iter().map(here).collect(),
            Expr::Opaque(parts) => {
                let inside = parts.first().map_or(self.clone(), |whole| self.within_directives(whole));
                let site_of =
                    |part: &Expr| if matches!(part, Expr::Verbatim(_)) { self.clone() } else { inside.clone() };
                parts.iter().map(|part| (part, Cow::Owned(site_of(part)))).collect()
            }
            Expr::Call(call) => call.arguments.iter().map(here).collect(),
            Expr::Steps(start, steps) => [&**start].into_iter().chain(steps).map(here).collect(),
            Expr::Object(entries) => {
                let entry = |(key, value): &'e (Expr, Expr)| {
                    [here(key), (value, self.within(key.text().unwrap_or_default(), value))]
                };
                entries.iter().flat_map(entry).collect()
            }
            Expr::Conditional { cases, otherwise } => {
                let cases = cases.iter().flat_map(|(condition, result)| [condition, result]);
                cases.chain([&**otherwise]).map(here).collect()
            }
            Expr::For(each) => {
                let inside =
                    self.clone().with(each.key_name.as_deref().unwrap_or_default(), Part::Key, &each.collection);
                let inside = inside.with(&each.value_name, Part::Item, &each.collection);
                let repeated = [&each.value].into_iter().chain(&each.key).chain(&each.condition);
                repeated.map(|part| (part, Cow::Owned(inside.clone()))).chain([here(&each.collection)]).collect()
            }
        }
    }
}

impl Inspector<'_, '_, '_> {
    /// What an expression may be, for any turn of the loops around it.
    pub(super) fn value(&mut self, expr: &Expr, site: &Site) -> Value {
        let at = if expr.is_constant() { Position::new(site.scope, &site.file) } else { self.position(site) };
        self.evaluator.eval(expr, &at)
    }

    pub(super) fn position(&mut self, site: &Site) -> Position {
        let evaluator = &mut self.evaluator;
        site.bindings.iter().fold(Position::new(site.scope, &site.file), |at, Binding { name, part, source }| {
            let value = match part {
                Part::Instance => evaluator.each(source, &at),
                Part::Key => Value::any(evaluator.eval(source, &at).entries().into_iter().map(|(key, _)| key)),
                Part::Item => Value::any(evaluator.eval(source, &at).items()),
                Part::Variables => {
                    let variables = evaluator.eval(source, &at);
                    let names = variables.entries().into_iter().filter_map(|(name, _)| name.known());
                    let bound = names.map(|name| (name.clone(), variables.get(&name))).collect();
                    return Position { bound, ..at };
                }
            };
            at.with(name, value)
        })
    }
}
