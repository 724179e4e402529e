//! Parses HCL's JSON form, as in `.tf.json` files, into the same blocks and expressions as the native syntax. Also
//! turns plain JSON and YAML data into expressions.

use std::{collections::BTreeMap, fmt, sync::Arc};

use serde::{
    Deserialize, Deserializer,
    de::{MapAccess, SeqAccess, Visitor},
};
use serde_json::{Value, value::RawValue};

use super::{
    Attribute, Block, Expr, ParseProblem, Source, TOP, native,
    weight::{MAX_FILE_WEIGHT, NODE},
};
use crate::layers::Limit;

/// Parses a file of HCL's JSON form. JSON does not tell labels from attributes, so the number of labels is given here
/// for each kind of block. Any other key is a top-level attribute.
pub fn parse(text: &str) -> Source {
    if has_too_many_values(text) {
        return native::guess(text, ParseProblem::TooLarge(Limit::Values));
    }
    // Parsing a raw value does not limit the nesting, which the functions below rely on.
    let is_object = matches!(serde_json::from_str(text), Ok(Data(Expr::Object(_))));
    let Some(top) = serde_json::from_str(text).ok().filter(|_| is_object) else {
        return native::guess(text, ParseProblem::Syntax);
    };
    let mut file = File { text, line_ends: text.match_indices('\n').map(|(at, _)| at).collect(), blocks: Vec::new() };
    for (kind, value) in members(top) {
        let labels = match kind.as_str() {
            "resource" | "data" | "ephemeral" | "action" => 2,
            "module" | "variable" | "output" | "provider" | "check" | "dependency" | "generate" | "feature" | "run" => {
                1
            }
            "include" => usize::from(members(value).iter().all(|(key, _)| key != "path")),
            "terraform" | "language" | "locals" | "import" | "remote_state" | "dependencies" | "exclude" => 0,
            _ => {
                let attribute = file.attribute(kind, value);
                file.blocks.push(Arc::new(Block::at(attribute.line, TOP, Vec::new(), [attribute])));
                continue;
            }
        };
        file.add_blocks(&kind, &[], labels, value);
    }
    Source { blocks: file.blocks, ..Source::default() }
}

/// Parses JSON whose strings are no templates.
pub fn data(text: &str) -> Source {
    if has_too_many_values(text) {
        return Source::unparsed(ParseProblem::TooLarge(Limit::Values));
    }
    serde_json::from_str(text).map_or(Source::unparsed(ParseProblem::Syntax), |Data(value)| Source::of_value(value))
}

/// Wraps parsed YAML. None stands for a file that did not parse.
pub fn of_yaml(value: Option<Value>) -> Source {
    let data = value.and_then(|value| Data::deserialize(value).ok());
    data.map_or(Source::unparsed(ParseProblem::Syntax), |Data(value)| Source::of_value(value))
}

/// Counts the marks that a key or a value can follow. Those within strings count too, since a template has values.
fn has_too_many_values(text: &str) -> bool {
    text.bytes().filter(|byte| b"[{,:".contains(byte)).count() > MAX_FILE_WEIGHT / NODE
}

/// Plain data as an expression. It is read directly, because `Value` takes over 600 bytes for the smallest object.
struct Data(Expr);

impl<'de> Deserialize<'de> for Data {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(AnyData).map(Self)
    }
}

struct AnyData;

impl<'de> Visitor<'de> for AnyData {
    type Value = Expr;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any value")
    }

    fn visit_unit<E>(self) -> Result<Expr, E> {
        Ok(Expr::Null)
    }

    fn visit_bool<E>(self, flag: bool) -> Result<Expr, E> {
        Ok(Expr::Text(flag.to_string()))
    }

    fn visit_i64<E>(self, number: i64) -> Result<Expr, E> {
        Ok(Expr::Text(number.to_string()))
    }

    fn visit_u64<E>(self, number: u64) -> Result<Expr, E> {
        Ok(Expr::Text(number.to_string()))
    }

    fn visit_f64<E>(self, number: f64) -> Result<Expr, E> {
        Ok(Expr::Text(Value::from(number).to_string()))
    }

    fn visit_str<E>(self, text: &str) -> Result<Expr, E> {
        Ok(Expr::Text(text.to_owned()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Expr, A::Error> {
        let items = std::iter::from_fn(|| items.next_element().transpose()).map(|item| item.map(|Data(item)| item));
        Ok(Expr::List(items.collect::<Result<Box<[_]>, _>>()?.into()))
    }

    /// Of a key that is given twice, the last value counts.
    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Expr, A::Error> {
        let entries: BTreeMap<String, Data> =
            std::iter::from_fn(|| map.next_entry().transpose()).collect::<Result<_, _>>()?;
        Ok(Expr::Object(
            entries.into_iter().map(|(key, Data(value))| (Expr::Text(key), value)).collect::<Box<[_]>>().into(),
        ))
    }
}

struct File<'a> {
    text: &'a str,
    /// The offset of each line's end.
    line_ends: Vec<usize>,
    blocks: Vec<Arc<Block>>,
}

impl File<'_> {
    /// Adds the blocks in `value`, which have `wanted` labels in all, of which `labels` are read already. Each label is
    /// one more level of objects, and any level may be a list of them.
    fn add_blocks(&mut self, kind: &str, labels: &[String], wanted: usize, value: &RawValue) {
        if !value.get().starts_with('{') {
            return items(value).into_iter().for_each(|item| self.add_blocks(kind, labels, wanted, item));
        }
        let members = members(value).into_iter().filter(|(key, _)| key != "//");
        if labels.len() == wanted {
            let attributes: Vec<_> = members.map(|(name, value)| self.attribute(name, value)).collect();
            return self.blocks.push(Arc::new(Block::at(self.line_of(value), kind, labels.to_vec(), attributes)));
        }
        for (label, body) in members {
            // Every block below a label gets a copy of the label, so a long label is cut short.
            self.add_blocks(kind, &[labels, &[label.chars().take(200).collect()]].concat(), wanted, body);
        }
    }

    fn attribute(&self, name: String, value: &RawValue) -> Attribute {
        Attribute::new(name, expr(value), self.line_of(value))
    }

    /// A raw value is a slice of the file's text, so its address tells where it stands.
    fn line_of(&self, value: &RawValue) -> u32 {
        let offset = value.get().as_ptr().addr() - self.text.as_ptr().addr();
        1 + self.line_ends.partition_point(|end| *end < offset) as u32
    }
}

/// Converts a value whose strings are templates.
fn expr(value: &RawValue) -> Expr {
    match value.get().as_bytes().first() {
        Some(b'{') => {
            Expr::Object(members(value).into_iter().map(|(key, value)| (native::template(&key), expr(value))).collect())
        }
        Some(b'[') => Expr::List(items(value).into_iter().map(expr).collect()),
        _ => match serde_json::from_str(value.get()) {
            Ok(Data(Expr::Text(text))) => native::template(&text),
            _ => Expr::Null,
        },
    }
}

/// Empty for anything but an array.
fn items(value: &RawValue) -> Vec<&RawValue> {
    serde_json::from_str(value.get()).unwrap_or_default()
}

/// An object's members in their order, and none for any other value. A key may come twice, and the engines then take
/// both blocks, where a map would keep only the last.
fn members(value: &RawValue) -> Vec<(String, &RawValue)> {
    struct Members;
    impl<'de> Visitor<'de> for Members {
        type Value = Vec<(String, &'de RawValue)>;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("an object")
        }

        fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
            std::iter::from_fn(|| map.next_entry().transpose()).collect()
        }
    }
    serde_json::Deserializer::from_str(value.get()).deserialize_map(Members).unwrap_or_default()
}
