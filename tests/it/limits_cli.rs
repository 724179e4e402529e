//! Files that are as dense as their size allows, read under a cap on memory and on processor time. Each has to be read
//! whole, or refused with the name of its limit.

use std::os::unix::process::CommandExt as _;

use nix::sys::resource::{Resource, setrlimit};

use crate::kit::{Output, git::pipe, prelude::*, tools};

const MB: usize = 1 << 20;
/// The 200 MB that a file may take, and the address space that the threads' stacks and the program reserve.
const MEMORY: u64 = 280 << 20;
/// Generous for a debug build, and far too little for work that grows faster than its input.
const PROCESSOR_SECONDS: u64 = 120;

/// What `terrace check` printed. The system kills it at either cap.
#[track_caller]
fn check(checkout: &Checkout) -> String {
    let mut command = checkout.command(tools::TERRACE);
    let cap = || {
        setrlimit(Resource::RLIMIT_DATA, MEMORY, MEMORY)?;
        Ok(setrlimit(Resource::RLIMIT_CPU, PROCESSOR_SECONDS, PROCESSOR_SECONDS)?)
    };
    // SAFETY: between fork and exec, the closure makes only system calls, and allocates nothing.
    unsafe { command.pre_exec(cap) };
    let Output { stdout, stderr, .. } = Output::of(command.arg("check").env("TOKIO_WORKER_THREADS", "2"));
    stdout + &stderr
}

/// Each case has a name, the files beside the layer `app`, and words of the answer.
#[track_caller]
fn assert_answers<const N: usize>(cases: [(&str, Files, &str); N]) {
    let answers =
        cases.map(|(name, files, expected)| (name, check(&Checkout::new(layer("app", "v1") + files)), expected));
    let wrong = answers.iter().filter(|(_, answer, expected)| !answer.contains(expected));
    let wrong: Vec<_> = wrong.map(|(name, answer, _)| format!("{name}: {answer:.400}")).collect();
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

fn numbered(count: usize, item: impl Fn(usize) -> String) -> String {
    (0..count).map(item).collect()
}

/// `unit` as often as fits into so many bytes.
fn filled(bytes: usize, unit: &str) -> String {
    unit.repeat(bytes / unit.len() - 100)
}

#[test]
fn settings_are_read_or_refused_whatever_their_aliases_expand_to() {
    let globs = |count| numbered(count, |number| format!("'**/x{number}/*.y',"));
    let aliased = |anchor: &str, key: &str, count| {
        config(&format!(
            "rules:\n- {{match: app, {key}: &it {anchor}}}\n{}",
            format!("- {{match: app, {key}: *it}}\n").repeat(count)
        ))
    };
    let many_layers = numbered(2_000, |number| format!("- {{dir: app, environment: e{number}}}\n"));
    let large_rule = format!("rules: [{{match: '**', env: {{A: {}}}}}]", "a".repeat(MB / 2));
    assert_answers([
        ("one anchor for all", aliased("['@acme/sre']", "approvers", 150), "is valid"),
        ("aliased patterns", aliased(&format!("[{}]", globs(2_000)), "inputs", 90), "is valid"),
        ("more of them", aliased(&format!("[{}]", globs(2_000)), "inputs", 900), "250,000 keys and values"),
        ("an aliased text", aliased(&"a".repeat(MB / 2), "workspace", 10_000), "8 MB of text"),
        ("different patterns", config(&format!("ignore: [{}]", globs(50_000))), "2,000 different patterns"),
        ("a long pattern", config(&format!("ignore: ['{}']", "*a".repeat(50_000))), "500 characters"),
        ("many small rules", config(&format!("rules:\n{}", filled(MB, "- match: app\n"))), "is valid"),
        ("a large rule", config(&format!("layers:\n{many_layers}{large_rule}")), "32 MB of rules"),
        ("a large file", config(&"#".repeat(MB + 1)), "limit of 1 MB"),
        ("another tool's", file("atlantis.yaml", format!("projects: [{}]", filled(4 * MB, "{a: 1},"))), "250,000 keys"),
    ]);
}

#[test]
fn codeowners_is_read_whole_or_refused() {
    assert_answers([
        (
            "a large file",
            owners(&filled(17 * MB, "/services/team/** @acme/sre\n")),
            "CODEOWNERS is over the limit of 3 MB",
        ),
        ("short lines", owners(&filled(3 * MB, "a\n")), "CODEOWNERS is over the limit of 100,000 patterns"),
        ("one long pattern", owners(&filled(3 * MB, "a/")), "Found 1 layer"),
        ("many owners", owners(&format!("* {}", filled(3 * MB, "@a "))), "Found 1 layer"),
    ]);
}

#[test]
fn dense_code_is_read_or_refused_by_the_limit_that_it_passes() {
    let code = |text: String| file("app/dense.tf", text);
    let list = |bytes, item| format!("locals {{\n  a = [{}]\n}}\n", filled(bytes, item));
    let modules =
        (0..150).map(|number| file(&format!("m{number}/main.tf"), hcl::uses("next", &format!("../m{}", number + 1))));
    let data = |name: &str, text: String| {
        code(hcl::resource("it", &format!("file({name}decode(file(\"data\")).a)"))) + file("app/data", text)
    };
    assert_answers([
        ("a large file", code("#".repeat(4 * MB + 1)), "4 MB for a file"),
        ("a dense block", code(list(4 * MB, "1,")), "has a block that is over"),
        ("a block of brackets", code(list(MB, "[[]],")), "has a block that is over"),
        ("dense blocks", code(list(30_000, "1,").repeat(130)), "values for one file"),
        (
            "dense JSON",
            file("app/dense.tf.json", format!(r#"{{"locals": {{"a": [{}1]}}}}"#, filled(4 * MB, r#"{"":1},"#))),
            "values for one file",
        ),
        ("JSON data", data("json", format!("[{}1]", filled(MB, r#"{"":1},"#))), "Found 1 layer"),
        ("YAML data", data("yaml", format!("[{}]", filled(MB, "{a: 1},"))), "Found 1 layer"),
        (
            "deep brackets",
            code(hcl::resource("it", &("[".repeat(99) + &"]".repeat(99)))),
            "levels of blocks or brackets",
        ),
        (
            "deep modules",
            code(hcl::uses("first", "../m0")) + modules.collect::<Files>(),
            "100 modules within each other",
        ),
    ]);
}

#[test]
fn dense_files_together_are_refused() {
    let dense = |number| format!("locals {{\n  a{number} = [{}]\n}}\n", filled(30_000, "1,")).repeat(20);
    let files = (0..12).map(|number| file(&format!("app/dense{number}.tf"), dense(number)));

    assert_answers([("dense files", files.collect(), "about a million values")]);
}

#[test]
fn dense_scripts_are_read_within_the_caps() {
    let runs =
        |script: &str| file("app/runs.tf", format!("data \"external\" \"it\" {{\n  program = [\"./{script}\"]\n}}\n"));
    assert_answers([
        ("shell", runs("a.sh") + file("app/a.sh", filled(4 * MB, "a b;")), "Found 1 layer"),
        ("Python", runs("a.py") + file("app/a.py", filled(4 * MB, "'a',")), "Found 1 layer"),
        (
            "make",
            file("Makefile", "plan:\n".to_owned() + &filled(MB / 2, "\tterraform plan -var-file=$(A)\n")),
            "Found 1 layer",
        ),
    ]);
}

#[test]
fn a_tree_that_names_one_folder_over_and_over_is_refused() {
    let checkout = Checkout::new(layer("app", "v1"));
    let make_tree = |inner: String| {
        let mut command = checkout.command("git");
        command.arg("mktree");
        let entries = numbered(10, |number| format!("040000 tree {}\tfolder-{number}\n", inner.trim()));
        String::from_utf8(pipe(command, entries.as_bytes())).unwrap()
    };
    let tree = (0..9).fold(checkout.git(&["rev-parse", "HEAD:app"]), |inner, _| make_tree(inner));

    let repository = terrace::git::Repository::open_bare(checkout.path().join(".git"));
    let listed = crate::kit::wait::block_on(repository.tree(&tree.trim().to_owned().into()));

    assert!(matches!(listed, Err(terrace::git::Error::TooManyFiles)));
}
