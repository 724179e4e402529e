//! How code is laid out, and whether it is HCL or JSON, has no bearing on its powers.

use std::collections::BTreeSet;

use fastrand::Rng;
use serde_json::{Value, json};

use super::*;

/// A block's kind and labels, and its body in JSON form. An argument that starts with `#` is a nested block.
type Block = (&'static [&'static str], Value);

/// Blocks with and without powers. `word` goes into each power.
fn blocks(word: &str) -> Vec<Block> {
    let host = format!("https://{word}.example");
    vec![
        (&["locals"], json!({ "word": word, "sum": "${1 + var.size}" })),
        (&["variable", "size"], json!({ "default": 2 })),
        (
            &["data", "external", "a"],
            json!({ "program": ["sh", "a.sh", "${local.word}"], "query": { "a": "${local.sum}", "b": "" } }),
        ),
        (&["provider", "kubernetes"], json!({ "host": host, "#exec": { "command": word, "args": ["a", "b"] } })),
        (&["resource", "terraform_data", "a"], json!({ "input": "${file(\"/${local.word}\")}" })),
        (&["resource", "terraform_data", "b"], json!({ "input": "${file(md5(local.word))}" })),
        (&["resource", "helm_release", "a"], json!({ "name": "${var.size}" })),
        (&["module", "a"], json!({ "source": format!("git::{host}/a.git"), "size": "${var.size}" })),
    ]
}

fn native_body(body: &Value, rng: &mut Rng) -> String {
    let mut arguments: Vec<_> = body.as_object().unwrap().iter().collect();
    rng.shuffle(&mut arguments);
    let lines = arguments.into_iter().map(|(name, value)| match name.strip_prefix('#') {
        Some(kind) => format!("{kind} {}", native_body(value, rng)),
        None => format!("{name}{} = {}\n", " ".repeat(rng.usize(..3)), native_value(value)),
    });
    format!("{{\n{}}}\n", lines.collect::<String>())
}

fn native_value(value: &Value) -> String {
    let interpolated = value.as_str().and_then(|text| text.strip_prefix("${")?.strip_suffix('}'));
    interpolated.map_or_else(|| value.to_string(), String::from)
}

/// Spreads the blocks over files in any order and in either form, with comments and either kind of line end.
fn laid_out(blocks: Vec<Block>, rng: &mut Rng) -> Repo {
    let (mut repo, mut native) = (repo().root("app", "").files("app/a.sh"), vec![String::new(); 3]);
    let mut blocks: Vec<_> = blocks.into_iter().enumerate().collect();
    rng.shuffle(&mut blocks);
    for (index, (names, body)) in blocks {
        if rng.bool() {
            let body = if rng.bool() { json!([body]) } else { body };
            let block = names.iter().rev().fold(body, |inner, name| json!({ *name: inner }));
            repo = repo.file(&format!("app/{}{index}.tf.json", rng.lowercase()), format!("{block:#}").replace('#', ""));
        } else {
            let labels: String = names[1..].iter().map(|label| format!(" \"{label}\"")).collect();
            let block =
                format!("{}{}{labels} {}", "# why\n\n".repeat(rng.usize(..3)), names[0], native_body(&body, rng));
            native[rng.usize(..3)] += &block;
        }
    }
    for (index, text) in native.into_iter().enumerate() {
        repo = repo.file(&format!("app/{index}.tf"), if rng.bool() { text.replace('\n', "\r\n") } else { text });
    }
    repo
}

fn ids(repo: &Repo) -> BTreeSet<Digest> {
    let analysis = repo.analyses(&Downloads::default()).remove(0);
    analysis.powers.into_keys().chain(analysis.imports.into_iter().map(|import| import.id)).collect()
}

#[test]
fn moving_lines_or_writing_json_changes_no_power_and_hides_none() {
    let first = ids(&laid_out(blocks("old"), &mut Rng::with_seed(0)));
    // Three providers and a script, and six that hold the word: two programs, two reads, a host and a module's call.
    assert_eq!(first.len(), 10);
    for seed in 1..60 {
        let mut rng = Rng::with_seed(seed);
        assert_eq!(ids(&laid_out(blocks("old"), &mut rng)), first, "seed {seed}");
        // Only the providers stay. The script is new as a file of a new program.
        assert_eq!(ids(&laid_out(blocks("new"), &mut rng)).intersection(&first).count(), 3, "seed {seed}");
    }
}
