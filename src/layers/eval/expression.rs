//! Evaluates HCL expressions as far as the repository decides them, and records the files that they read along the way.
//! What only a real run could tell becomes `Value::Unknown`.
//!
//! A scope is one use of a module, and a `Position` is the scope, file and loop variables around an expression. `spend`
//! counts work against a limit, and returns false once the limit is passed.

use super::{APPROXIMATE_AFTER_STEPS, Branches, Evaluator, Position, ScopeKind, Value, absolute, value::Shape};
use crate::layers::{
    Fault, Limit,
    hcl::{Block, Expr, For},
    path,
};

/// Counts nested expressions and the references that are followed. This depth fits the stack of any thread.
const MAX_DEPTH: usize = 250;

impl Evaluator<'_, '_> {
    pub(super) fn eval(&mut self, expr: &Expr, at: &Position) -> Value {
        if self.depth > MAX_DEPTH {
            self.fault(Fault::TooComplex { path: at.file.to_string(), limit: Limit::ReferenceDepth });
        }
        if self.depth > MAX_DEPTH || !self.spend(1) {
            return Value::Unknown;
        }
        self.depth += 1;
        let value = match expr {
            Expr::Null => Value::Null,
            Expr::Text(text) => Value::text(text),
            Expr::Template(parts) => Value::concat(&self.eval_all(parts, at)),
            Expr::List(items) => Value::list(self.eval_all(items, at)),
            Expr::Object(entries) => self.object(entries, at),
            Expr::Name(name) => self.reference(name, &[], at),
            Expr::Steps(start, steps) => self.steps(start, steps, at),
            Expr::Call(call) => self.call(call, at),
            Expr::Conditional { cases, otherwise } => self.conditional(cases, otherwise, at),
            Expr::For(each) => self.for_expr(each, at),
            Expr::Verbatim(_) => Value::Unknown,
            // The result cannot be worked out, but the parts may still read files.
            Expr::Opaque(parts) => {
                self.eval_all(parts, at);
                Value::Unknown
            }
        };
        self.depth -= 1;
        if !matches!(expr, Expr::Name(_) | Expr::Steps(..)) {
            self.spend(value.width());
        }
        value
    }

    pub(super) fn eval_all(&mut self, exprs: &[Expr], at: &Position) -> Vec<Value> {
        exprs.iter().map(|expr| self.eval(expr, at)).collect()
    }

    /// The value of a block's attribute. Null if the block does not set the attribute.
    pub(super) fn attribute(&mut self, block: &Block, name: &str, at: &Position) -> Value {
        self.spend(block.attributes.len() / 8);
        block.get(name).map_or(Value::Null, |expr| self.eval(expr, at))
    }

    fn object(&mut self, entries: &[(Expr, Expr)], at: &Position) -> Value {
        let entries: Vec<_> = entries.iter().map(|(key, value)| (self.eval(key, at), self.eval(value, at))).collect();
        let is_certain = entries.iter().all(|(key, _)| key.known().is_some());
        Value::group(if is_certain { Shape::Map } else { Shape::Partial }, entries)
    }

    /// Evaluates a `for` expression. Its `if` filters nothing, so the result holds every item that may be there.
    fn for_expr(&mut self, each: &For, at: &Position) -> Value {
        let collection = self.eval(&each.collection, at);
        let mut is_certain = each.condition.is_none() && matches!(collection.shape(), Some(Shape::List | Shape::Map));
        let mut results = Vec::new();
        for (key, value) in collection.entries() {
            // Once much work has been done, one turn with an unknown item stands for all the remaining turns.
            let is_last = self.findings.steps > APPROXIMATE_AFTER_STEPS;
            let (key, value) = if is_last { (Value::Unknown, Value::Unknown) } else { (key, value) };
            let at = at.clone().with(each.key_name.as_deref().unwrap_or_default(), key).with(&each.value_name, value);
            each.condition.iter().for_each(|condition| drop(self.eval(condition, &at)));
            let key = each.key.as_ref().map_or(Value::Null, |key| self.eval(key, &at));
            results.push((key, self.eval(&each.value, &at)));
            if is_last {
                is_certain = false;
                break;
            }
        }
        self.spend(collection.width());
        match each.key {
            Some(_) => Value::group(Shape::Partial, results),
            None if is_certain && collection.shape() == Some(Shape::List) => {
                Value::list(results.into_iter().map(|(_, item)| item))
            }
            None => Value::unordered(results.into_iter().map(|(_, item)| item)),
        }
    }

    /// Evaluates `start` followed by attribute accesses and indexes, as in `local.files[0].name`.
    fn steps(&mut self, start: &Expr, steps: &[Expr], at: &Position) -> Value {
        if let Expr::Name(name) = start {
            return self.reference(name, steps, at);
        }
        let value = self.eval(start, at);
        self.descend(value, steps, at)
    }

    /// Looks up each of `steps`, an attribute's name or an index, in the result of the step before.
    pub(super) fn descend(&mut self, start: Value, steps: &[Expr], at: &Position) -> Value {
        steps.iter().fold(start, |value, step| {
            let key = self.eval(step, at);
            if self.spend(value.width() / 4) { value.index(&key) } else { Value::Unknown }
        })
    }

    /// Evaluates a reference that starts with `name`: a loop variable, a keyword such as `var`, or a resource's type.
    fn reference(&mut self, name: &str, steps: &[Expr], at: &Position) -> Value {
        if let Some((_, value)) = at.bound.iter().rfind(|(bound, _)| **bound == *name) {
            return self.descend(value.clone(), steps, at);
        }
        let Some((Expr::Text(first), rest)) = steps.split_first() else {
            return self.descend(Value::Unknown, steps, at);
        };
        let scope = &self.scopes[at.scope];
        let value = match (name, first.as_str()) {
            ("local", _) => self.local(at.scope, first),
            ("var", _) => self.variable(at.scope, first),
            ("path", "root") => Value::text("."),
            ("path", "cwd") => absolute(&scope.bases[0]),
            ("path", "module") => match scope.kind {
                ScopeKind::Called { .. } => {
                    Value::text(&format!("./{}", path::relative(&scope.bases[0], &scope.module.dir)))
                }
                _ => Value::text("."),
            },
            ("terraform" | "tofu", "workspace") => self.workspace().map_or(Value::Unknown, Value::text),
            ("values", _) if matches!(scope.kind, ScopeKind::Terragrunt(_)) => {
                self.sources.values.get(&self.dir).map_or(Value::Unknown, |values| values.get(first))
            }
            ("include", _) => return self.included(steps, at),
            ("feature", _) if self.branches == Branches::Decided => self.feature(at.scope, first),
            ("module", _) => return self.module_output(first, rest, at),
            ("data", _) => return self.argument_of(&format!("data.{first}"), rest, at),
            _ => return self.argument_of(&format!("resource.{name}"), steps, at),
        };
        self.descend(value, rest, at)
    }

    pub(super) fn workspace(&self) -> Option<&str> {
        self.settings.workspace.as_deref()
    }

    pub(super) fn local(&mut self, scope: usize, name: &str) -> Value {
        self.memoize(scope, format!("local.{name}"), |evaluator| {
            let module = evaluator.scopes[scope].module.clone();
            module.local(name).map_or(Value::Unknown, |(file, expr)| evaluator.eval(expr, &Position::new(scope, file)))
        })
    }

    /// The value of a reference such as `data.archive_file.code[0].output_path`, which is known if the block sets that
    /// argument.
    fn argument_of(&mut self, kind: &str, steps: &[Expr], at: &Position) -> Value {
        // The indexes among the steps are evaluated only for the files that they may read.
        self.descend(Value::Unknown, steps, at);
        let module = self.scopes[at.scope].module.clone();
        let ([Expr::Text(name), Expr::Text(argument)] | [Expr::Text(name), _, Expr::Text(argument)]) = steps else {
            return Value::Unknown;
        };
        let Some(index) = module.index_of(&format!("{kind}.{name}")) else { return Value::Unknown };
        let (file, block) = &module.blocks[index];
        // Objects and lists are not trusted, since the parser drops those of their parts that cannot name a file.
        let Some(expr) = block.get(argument).filter(|expr| !matches!(expr, Expr::Object(_) | Expr::List(_))) else {
            return Value::Unknown;
        };
        self.memoize(at.scope, format!("{kind}.{name}.{argument}"), |evaluator| {
            let at = evaluator.inside_block(block, Position::new(at.scope, file));
            evaluator.eval(expr, &at)
        })
    }
}
