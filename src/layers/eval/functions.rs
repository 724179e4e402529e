//! Evaluates the Terraform functions that people build paths and state keys with, so that Terrace can tell which files
//! and states the code reads. The result of any other function is unknown. Arguments may be only partly known:
//! `WILDCARD` in a text stands for any run of characters.

use std::collections::HashSet;

use super::{Branches, CHECKOUT, Evaluator, Position, Purpose, ScopeKind, Value, WILDCARD, absolute, value::Shape};
use crate::layers::{
    hcl::{Call, Format, is_file_function},
    path,
};

impl Evaluator<'_, '_> {
    /// Evaluates a function call. A function that reads files also records them as inputs of the layer.
    pub(super) fn call(&mut self, call: &Call, at: &Position) -> Value {
        let mut arguments = self.eval_all(&call.arguments, at);
        // Whether the number and order of the arguments are known, which `list...` can leave open.
        let mut is_certain = true;
        if let Some(last) = arguments.pop_if(|_| call.spread) {
            is_certain = last.shape() == Some(Shape::List);
            arguments.extend(last.items());
        }
        let cost = if call.name == "flatten" { Value::size } else { Value::width };
        if !self.spend(arguments.iter().map(cost).sum()) {
            return Value::Unknown;
        }
        let name = call.name.as_str();
        if let ScopeKind::Terragrunt(context) = self.scopes[at.scope].kind.clone()
            && let Some(value) = self.terragrunt_function(name, &arguments, &context, at)
        {
            return value;
        }
        if self.branches == Branches::Decided
            && is_certain
            && let Some(value) = self.condition_function(name, &arguments, at)
        {
            return value;
        }
        match (name, &arguments[..]) {
            ("fileset", [dir, pattern]) => self.fileset(dir, pattern, at),
            ("templatefile", [file, variables]) => self.templatefile(file, variables, at),
            ("file" | "sops_decrypt_file", [file]) => self.read(name, file, at),
            (_, [file]) if is_file_function(name) => {
                self.read(name, file, at);
                if name == "mark_as_read" { file.clone() } else { Value::Unknown }
            }
            ("jsondecode", [content]) => self.decode(content, Format::Json, at),
            // Generated code often has its tags so. A state's stored key may rest on this being unknown to discovery.
            ("jsonencode", [value]) if matches!(self.purpose, Purpose::Powers(_)) => {
                to_json(value).map_or(Value::Unknown, |json| Value::text(&json.to_string()))
            }
            ("yamldecode", [content]) => self.decode(content, Format::Yaml, at),
            ("abspath", [file]) => {
                let base = &self.scopes[at.scope].bases[0];
                file.map_text(|text| abspath(base, text))
            }
            ("merge", maps) => merge(maps, is_certain),
            ("concat", lists) if is_certain && lists.iter().all(|list| list.shape() == Some(Shape::List)) => {
                Value::list(lists.iter().flat_map(Value::items))
            }
            ("concat" | "coalescelist", lists) => Value::unordered(lists.iter().flat_map(Value::items)),
            ("setunion", sets) => Value::set(sets.iter().flat_map(Value::items)),
            _ if is_certain => {
                on_groups(name, &arguments).or_else(|| on_texts(name, &arguments)).unwrap_or(Value::Unknown)
            }
            _ => Value::Unknown,
        }
    }
}

/// The result of a function that converts, rearranges or picks from collections. None for any other function.
fn on_groups(name: &str, arguments: &[Value]) -> Option<Value> {
    Some(match (name, arguments) {
        ("tostring" | "tonumber" | "tomap" | "sensitive" | "nonsensitive", [value]) => value.clone(),
        ("toset", [list]) => Value::set(list.items()),
        ("tolist" | "sort" | "distinct" | "compact" | "reverse" | "values" | "slice", [list, ..]) => {
            Value::unordered(list.items())
        }
        ("keys", [map]) => Value::unordered(map.entries().into_iter().map(|(key, _)| key)),
        ("flatten", [list]) => Value::unordered(flatten(list)),
        ("one", [list]) => Value::any(list.items()),
        ("element", [list, index]) => match list.index(index) {
            item if item.may_be_null() => Value::any(list.items()),
            item => item,
        },
        ("lookup", [map, key, default @ ..]) => first_usable(&[&[map.index(key)], default].concat(), |_| true),
        ("try", options) => first_usable(options, |_| true),
        ("coalesce", options) => first_usable(options, |text| !text.is_empty()),
        _ => return None,
    })
}

/// The result of a string function. None for any other function, or if an argument that it needs is not known.
fn on_texts(name: &str, arguments: &[Value]) -> Option<Value> {
    // `each` is for changes that keep a wildcard's meaning. The others need `if_known`.
    let each = |value: &Value, change: &dyn Fn(&str) -> String| value.map_text(|text| Value::text(&change(text)));
    let if_known = |value: &Value, change: &dyn Fn(&str) -> Value| {
        value.map_text(|text| if text.contains(WILDCARD) { Value::Unknown } else { change(text) })
    };
    Some(match (name, arguments) {
        ("format", [layout, values @ ..]) => format(&layout.known()?, values)?,
        ("formatlist", [layout, list]) => Value::unordered([format(&layout.known()?, &[Value::any(list.items())])?]),
        ("join", [separator, list]) if list.shape() == Some(Shape::List) => {
            let parts: Vec<_> = list.items().into_iter().flat_map(|item| [separator.clone(), item]).skip(1).collect();
            Value::concat(&parts)
        }
        ("split", [separator, text]) => {
            let separator = separator.known().filter(|separator| !separator.is_empty())?;
            Value::list(text.known()?.split(&*separator).map(Value::text))
        }
        ("lower", [text]) => each(text, &str::to_lowercase),
        ("upper", [text]) => each(text, &str::to_uppercase),
        ("trimspace" | "chomp", [text]) => each(text, &|text| text.trim().to_owned()),
        ("pathexpand", [text]) => text.clone(),
        ("basename", [text]) => {
            each(text, &|text| match path::name(text.trim_end_matches('/')).rsplit_once(WILDCARD) {
                Some((_, end)) => format!("{WILDCARD}{end}"),
                None => path::name(text.trim_end_matches('/')).to_owned(),
            })
        }
        ("dirname", [text]) => each(text, &|text| match text.split_once(WILDCARD) {
            Some((start, _)) if path::name(text).contains(WILDCARD) => {
                format!("{}{WILDCARD}", start.rsplit_once('/').map_or("", |(dir, _)| dir))
            }
            _ if path::parent(text).is_empty() => "/".to_owned(),
            _ => path::parent(text).to_owned(),
        }),
        ("trimprefix", [text, start]) => {
            let start = start.known()?;
            if_known(text, &|text| Value::text(text.strip_prefix(&*start).unwrap_or(text)))
        }
        ("trimsuffix", [text, end]) => {
            let end = end.known()?;
            if_known(text, &|text| Value::text(text.strip_suffix(&*end).unwrap_or(text)))
        }
        ("replace", [text, old, new]) => {
            let is_plain = |old: &str| old == "/" || !(old.is_empty() || old.starts_with('/') && old.ends_with('/'));
            let (old, new) = (old.known().filter(|old| is_plain(old))?, new.known().filter(|new| new.len() < 100)?);
            if_known(text, &|text| Value::text(&text.replace(&*old, &new)))
        }
        _ => return None,
    })
}

/// For `try`, `lookup` and `coalesce`: every option up to the first that is certain to be usable.
fn first_usable(options: &[Value], is_usable: fn(&str) -> bool) -> Value {
    let mut found = Vec::new();
    for option in options {
        found.retain(|earlier| !matches!(earlier, Value::Null));
        found.extend(option.options().iter().cloned());
        if !option.may_be_null() && option.texts().iter().all(|text| is_usable(text) && !text.contains(WILDCARD)) {
            break;
        }
    }
    Value::any(found)
}

/// Terraform's `merge`. A later map hides an earlier entry only if it is sure to have the key; otherwise both values
/// stay possible. `is_certain` says that `maps` are exactly the arguments, in their order.
pub(super) fn merge(maps: &[Value], is_certain: bool) -> Value {
    let (mut entries, mut settled) = (Vec::new(), HashSet::new());
    for map in maps.iter().rev() {
        let own = map.entries();
        entries.extend(own.iter().filter(|(key, _)| key.known().is_none_or(|key| !settled.contains(&key))).cloned());
        if is_certain && map.shape() == Some(Shape::Map) {
            settled.extend(own.iter().filter_map(|(key, _)| key.known()));
        }
    }
    let is_certain = is_certain && maps.iter().all(|map| map.shape() == Some(Shape::Map));
    Value::group(if is_certain { Shape::Map } else { Shape::Partial }, entries)
}

/// None unless the value is known in full. Numbers and booleans become strings.
fn to_json(value: &Value) -> Option<serde_json::Value> {
    match value.shape() {
        Some(Shape::List) => value.items().iter().map(to_json).collect(),
        Some(Shape::Map) => {
            value.entries().iter().map(|(key, it)| Some((key.known()?.to_string(), to_json(it)?))).collect()
        }
        _ => Some((*value.known()?).into()),
    }
}

fn flatten(list: &Value) -> Vec<Value> {
    let flat = |item: &Value| match item.shape() {
        Some(Shape::List | Shape::Unordered) => flatten(item),
        _ => vec![item.clone()],
    };
    list.items().iter().flat_map(Value::options).flat_map(flat).collect()
}

/// Terraform's `format`. Only `%s`, `%d` and `%v` give a value as it is, and other verbs give an unknown part. None if
/// the layout numbers its arguments, is cut short, or has more verbs than values.
fn format(layout: &str, values: &[Value]) -> Option<Value> {
    let (mut parts, mut values, mut rest) = (Vec::new(), values.iter(), layout);
    while let Some((text, after)) = rest.split_once('%') {
        let (verb, after) = after.split_at(after.find(|c: char| c.is_ascii_alphabetic() || c == '%')? + 1);
        parts.push(Value::text(text));
        parts.push(match verb {
            "%" => Value::text("%"),
            "s" | "d" | "v" => values.next()?.clone(),
            _ if verb.contains('[') => return None,
            _ => values.next().map(|_| Value::Unknown)?,
        });
        rest = after;
    }
    parts.push(Value::text(rest));
    Some(Value::concat(&parts))
}

/// Terraform's `abspath`, from the folder `base`. A path that climbs out of the repository becomes `/`.
fn abspath(base: &str, text: &str) -> Value {
    let inside = match text.strip_prefix(CHECKOUT) {
        Some(rest) => path::join(".", rest),
        None if text.starts_with(['/', WILDCARD]) => return Value::text(text),
        None => path::join(base, text),
    };
    inside.map_or(Value::text("/"), |path| absolute(&path))
}
