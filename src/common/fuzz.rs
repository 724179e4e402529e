//! A seeded fuzzer for the parsers that Terrace has written itself. `FUZZ_CASES` sets how many cases each test tries, and
//! `FUZZ_SEED` the first one.

use std::panic::{AssertUnwindSafe, catch_unwind};

use fastrand::Rng;

/// What parsers count, nest by, or cut text at.
const FRAGMENTS: [&str; 36] = [
    "(",
    ")",
    "[",
    "]",
    "{",
    "}",
    "${",
    "%{",
    "$(",
    "${{",
    "\"",
    "'",
    "`",
    "\\",
    "\n",
    "\r",
    "\t",
    " ",
    "\0",
    "é",
    "İ",
    "🦀",
    "\u{feff}",
    "../",
    "/",
    "*",
    "**/",
    ",",
    "=",
    ":",
    "-",
    "!",
    "not ",
    "<<A\n",
    "99999999999999999999",
    "-1",
];

/// Calls `parse` with the index of a sample and a damaged copy of it. A panic fails the test, and names the seed.
pub fn run(samples: &[&str], parse: impl Fn(usize, &[u8])) {
    let number = |name, default| std::env::var(name).map_or(default, |text| text.parse::<u64>().unwrap());
    let (first, cases) = (number("FUZZ_SEED", 0), number("FUZZ_CASES", 300));
    for seed in first..first + cases {
        let mut dice = Rng::with_seed(seed);
        let index = dice.usize(..samples.len());
        let mut bytes = samples[index].as_bytes().to_vec();
        (0..dice.usize(1..5)).for_each(|_| damage(&mut bytes, samples, &mut dice));
        let is_fine = catch_unwind(AssertUnwindSafe(|| parse(index, &bytes))).is_ok();
        assert!(is_fine, "FUZZ_SEED={seed} fails on:\n{:.2000}", String::from_utf8_lossy(&bytes));
    }
}

fn damage(bytes: &mut Vec<u8>, samples: &[&str], dice: &mut Rng) {
    let span = |length: usize, dice: &mut Rng| {
        let start = dice.usize(..=length);
        start..length.min(start + dice.usize(..24))
    };
    let (at, fragment) = (span(bytes.len(), dice), FRAGMENTS[dice.usize(..FRAGMENTS.len())].as_bytes());
    let replacement = match dice.usize(..20) {
        0 => return bytes.truncate(at.start),
        1 => fragment.repeat(dice.usize(..5_000)),
        2 => bytes[at.clone()].repeat(dice.usize(..2_000)),
        3 => vec![dice.u8(..)],
        4..7 => Vec::new(),
        7..11 => {
            let other = samples[dice.usize(..samples.len())].as_bytes();
            other[span(other.len(), dice)].to_vec()
        }
        _ => return drop(bytes.splice(at.start..at.start, fragment.iter().copied())),
    };
    bytes.splice(at, replacement);
}

#[test]
fn no_damaged_text_brings_a_small_parser_down() {
    use crate::{
        github::LfsPointer, layers::Config, owners::CodeOwners, policy::Command, report::public, runner::planfile::text,
    };

    let samples = [
        "/apps/**/*.tf @acme/sre a@b.example # why\n\\ a?b/ @bob\n",
        "> quoted\r\n@terrace plan 'envs/{a,b}/*' --target=module.a[\"x y\"].b --destroy\nmore",
        "terrace override app: the site is down",
        "approved prod. But wait",
        "atlantis plan -d app -w prod -- -target=a.b",
        "ignore: ['a/{b,c}/**']\nlayers: [{ dir: ./a, environment: b }]\nrules:\n- { match: &m [a, '[a-z]*'], after: *m, \
         version: '~> 1.5', drift: '0 9 * * 1-5', timeout: 2h, checks: [fmt, { command: sh -c 'a b' }], approvers: '@a/b' }\n",
        "version https://git-lfs.github.com/spec/v1\noid sha256:4d7a214614ab2935c943f9e0ff69d22eadbb8f32b1258daaa5e2ca24d17e2393\nsize 12\n",
        "OpenTofu will perform the following actions:\n  # a.b[\"c\"] will be created\n  + resource \"a\" \"b\" {\nPlan: 1 to add.\n",
    ];
    run(&samples, |_, bytes| {
        let words = String::from_utf8_lossy(bytes);
        let _ = CodeOwners::parse(bytes).line_for("apps/a/main.tf");
        let _ = (Config::parse(bytes), Command::parse(&words, "terrace"), LfsPointer::parse(&words));
        let _ = (public::outline(&words), text::mask_values(text::clean(&words), str::to_owned));
    });
}
