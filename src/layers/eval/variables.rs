//! Works out the values that `var.<name>` may have, since paths and state keys are often built from variables. A root
//! module gets them from var files and the like, and a called module from its `module` block. A scope is one use of a
//! module, given by its index.

use std::collections::HashSet;

use super::{Evaluator, Position, ScopeKind, Value};
use crate::layers::{
    Problem,
    hcl::{Block, Expr},
};

impl Evaluator<'_, '_> {
    /// The value of `var.<name>`: what was given, or else the default, converted to the variable's type.
    pub(super) fn variable(&mut self, scope: usize, name: &str) -> Value {
        self.scopes[scope].used_arguments = true;
        self.memoize(scope, format!("var.{name}"), |evaluator| {
            let module = evaluator.scopes[scope].module.clone();
            let declared = module.index_of(&format!("variable.{name}")).map(|index| &module.blocks[index]);
            let mut options = evaluator.given(scope, name);
            // Null also gives way to the default where a variable is not nullable.
            if options.last().is_none_or(Value::may_be_null) {
                let default = declared.and_then(|(file, block)| Some((file, block.get("default")?)));
                match default {
                    Some((file, default)) => {
                        options = options
                            .iter()
                            .flat_map(Value::options)
                            .filter(|option| !matches!(option, Value::Null))
                            .cloned()
                            .collect();
                        options.push(evaluator.eval(default, &Position::new(scope, file)));
                    }
                    None if matches!(evaluator.scopes[scope].kind, ScopeKind::Root(_)) => options.push(Value::Unknown),
                    None => {}
                }
            }
            let value = Value::any(options);
            match declared.and_then(|(file, block)| Some((file, block.get("type")?))) {
                Some((file, shape)) => evaluator.convert(&value, shape, &Position::new(scope, file)),
                None => value,
            }
        })
    }

    /// Records as a problem the root module's variables that are sure to have no value. Secrets are expected from the
    /// server, and a hook may write any variable.
    pub(super) fn find_unset_variables(&mut self, scope: usize) {
        let module = self.scopes[scope].module.clone();
        let has_flags = self.settings.env.keys().any(|name| name.starts_with("TF_CLI_ARGS"));
        if has_flags || !self.settings.before_init.is_empty() || !module.problems.is_empty() {
            return;
        }
        let is_secret = |block: &Block| {
            ["sensitive", "ephemeral"].iter().any(|it| block.get(it).and_then(Expr::text) == Some("true"))
        };
        let ScopeKind::Root(maps) = &self.scopes[scope].kind else { return };
        let Some(given) =
            maps.iter().flat_map(Value::entries).map(|(name, _)| name.known()).collect::<Option<HashSet<_>>>()
        else {
            return;
        };
        let required =
            module.of_kind("variable").map(|(_, it)| it).filter(|it| it.get("default").is_none() && !is_secret(it));
        let unset: Vec<_> =
            required.map(Block::label).filter(|name| !given.contains(*name)).map(str::to_owned).collect();
        self.findings.problems.extend((!unset.is_empty()).then_some(Problem::UnsetVariables(unset)));
    }

    /// The values that may have been given for a variable. The last value is null if possibly none was given.
    fn given(&mut self, scope: usize, name: &str) -> Vec<Value> {
        match self.scopes[scope].kind.clone() {
            ScopeKind::Root(maps) => {
                let mut options = Vec::new();
                for map in maps.iter().rev() {
                    self.spend(map.width() / 4);
                    options.retain(|option| !matches!(option, Value::Null));
                    options.extend(map.get(name).options().iter().cloned());
                    // A var file that cannot be read may or may not set the variable.
                    options.extend(matches!(map, Value::Unknown).then_some(Value::Null));
                    if !options.last().is_some_and(Value::may_be_null) {
                        break;
                    }
                }
                options
            }
            ScopeKind::Called { caller, index } => {
                let module = self.scopes[caller].module.clone();
                let (file, block) = &module.blocks[index];
                let Some(argument) = block.get(name) else { return Vec::new() };
                let at = self.inside_block(block, Position::new(caller, file));
                vec![self.eval(argument, &at)]
            }
            ScopeKind::Terragrunt(_) => vec![Value::Unknown],
        }
    }

    /// Applies the type constraint `shape` to a value: turns lists into sets, and fills in the defaults of optional
    /// attributes.
    fn convert(&mut self, value: &Value, shape: &Expr, at: &Position) -> Value {
        let Expr::Call(call) = shape else { return value.clone() };
        if !self.spend(value.width()) {
            return Value::Unknown;
        }
        let converted = value.options().iter().map(|option| match (call.name.as_str(), &call.arguments[..], option) {
            ("optional", [inner, default], Value::Null) => {
                let default = self.eval(default, at);
                self.convert(&default, inner, at)
            }
            ("optional", [inner, ..], _) => self.convert(option, inner, at),
            ("object", [fields], Value::Group(_)) => {
                let fields = fields
                    .entries()
                    .into_iter()
                    .map(|(name, field)| (name, self.convert(&option.get(name), field, at)));
                Value::map(fields.collect::<Vec<_>>())
            }
            ("set", [inner], Value::Group(_)) => {
                Value::set(Vec::from_iter(option.items().iter().map(|item| self.convert(item, inner, at))))
            }
            ("list" | "map", [inner], Value::Group(group)) => {
                let entries = group.entries.iter().map(|(key, item)| (key.clone(), self.convert(item, inner, at)));
                Value::group(group.shape, entries.collect::<Vec<_>>())
            }
            _ => option.clone(),
        });
        Value::any(converted.collect::<Vec<_>>())
    }
}
