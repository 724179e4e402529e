use proptest::{prelude::*, test_runner::RngSeed};

use crate::{
    layers::Mode,
    policy::{Command, Form, Mistake},
    run::PlanOptions,
};

fn parse(comment: &str) -> Option<Command> {
    Command::parse(comment, "acme-terrace")
}

fn words(words: &[&str]) -> Vec<String> {
    words.iter().map(|word| word.to_string()).collect()
}

fn mistake(comment: &str) -> Mistake {
    match parse(comment) {
        Some(Command::Mistyped(mistake)) => mistake,
        other => panic!("{comment:?} was read as {other:?}"),
    }
}

#[test]
fn decoration_makes_no_difference() {
    for comment in [
        "terrace apply app",
        "TERRACE Apply app",
        "\u{feff}\r\n\r\n  terrace   apply\u{a0}app  \r\nThanks",
        "`terrace apply app`",
        "`terrace apply app`.",
        "```terrace apply app!```",
        "/terrace apply app.",
        "@Acme-Terrace apply `app`",
        "@acme-terrace[bot]: apply “app”",
    ] {
        assert_eq!(parse(comment), Some(Command::Apply { selectors: words(&["app"]) }), "{comment:?}");
    }
}

#[test]
fn habits_from_other_tools_are_translated() {
    let usage = |command: &str| Mistake::Usage(command.to_owned());
    for (comment, advice) in [
        ("Atlantis Plan\r\n", usage("terrace plan")),
        ("atlantis apply -p api --verbose", usage("terrace apply api")),
        ("digger plan --dir=app -w default", usage("terrace plan app")),
        ("atlantis plan -d app -w prod -- -destroy", usage("terrace plan app:prod -destroy")),
        ("atlantis import aws_s3_bucket.logs logs", Mistake::Import),
    ] {
        assert_eq!(parse(comment), Some(Command::ForOtherTool(advice)), "{comment:?}");
    }
    assert_eq!(mistake("terrace plan -d app"), usage("terrace plan app"));
    assert_eq!(mistake("terrace state rm aws_s3_bucket.logs"), Mistake::StateCommand);
}

#[test]
fn conversation_is_no_command() {
    for comment in [
        "",
        "> approve",
        "```\napprove\n```",
        "```text\nterrace apply",
        "~~~\napprove",
        "    approve",
        "I approve",
        "Hm\napprove",
        "apply",
        "Terrace is slow today",
        "terraces apply",
        "Atlantis plan was faster",
        "atlantis",
        "@someone-else apply",
        "`approve` is what you type",
    ] {
        assert_eq!(parse(comment), None, "{comment:?}");
    }
}

#[test]
fn a_dot_that_stands_alone_is_the_root() {
    let approve = |selectors| Some(Command::Approve { selectors: words(selectors), form: Form::Bare });
    assert_eq!(parse("approve."), approve(&[]));
    assert_eq!(parse("approve ."), approve(&["."]));
    assert_eq!(parse("approve .!"), approve(&["."]));
    assert_eq!(parse("`approve .`"), approve(&["."]));
    assert_eq!(parse("approved . dns."), approve(&[".", "dns"]));
    assert_eq!(parse("approve \"my layer\", dns"), approve(&["my layer", "dns"]));
}

#[test]
fn text_after_a_bare_approve_is_noticed_and_a_quotation_is_not() {
    let approve = |selectors, form| Some(Command::Approve { selectors: words(selectors), form });
    for comment in [
        "Approved.\n\nBut please hold off until Saturday.",
        "approve\r\n> Is this fine?\r\nNot before Saturday",
        "Approved. But please hold off until Saturday.",
        "approved, but wait for Saturday",
        "Approve - on Saturday",
        "Approved but hold off until Saturday",
        "approve\n```\nnot yet\n```",
    ] {
        assert_eq!(parse(comment), approve(&[], Form::BeforeText), "{comment:?}");
    }
    assert_eq!(parse("approve prod, dns! Not today, though"), approve(&["prod", "dns"], Form::BeforeText));
    assert_eq!(parse("approve prod, but not before Saturday"), approve(&["prod"], Form::BeforeText));
    assert_eq!(parse("approve: prod"), approve(&["prod"], Form::Bare));
    assert_eq!(parse("approve\r\n\r\n> Could you look?\r\n  > Now?\r\n \r\n"), approve(&[], Form::Bare));
    assert_eq!(parse("terrace approve\n\nThanks"), approve(&[], Form::Addressed));
    assert_eq!(parse("aprove prod"), approve(&["prod"], Form::Misspelt));
    assert_eq!(parse("Deny. This drops the table."), Some(Command::Deny { selectors: vec![], form: Form::BeforeText }));
}

#[test]
fn an_address_stays_one_argument() {
    let comment = r#"terrace plan app --target a.b["x y"] --TARGET='c.d["-z"]' -replace=e.f["k=\"v"] —target g.h"#;
    let options = PlanOptions {
        mode: Mode::Normal,
        targets: words(&[r#"a.b["x y"]"#, r#"c.d["-z"]"#, "g.h"]),
        replace: words(&[r#"e.f["k=\"v"]"#]),
    };
    assert_eq!(parse(comment), Some(Command::Plan { selectors: words(&["app"]), options }));
}

#[test]
fn a_mistake_is_named() {
    assert_eq!(mistake("terrace plan --auto-approve"), Mistake::UnknownFlag("--auto-approve".into()));
    assert_eq!(mistake("terrace plan --destroy=false"), Mistake::UnknownFlag("--destroy=false".into()));
    assert_eq!(mistake("terrace apply -x app"), Mistake::UnknownFlag("-x".into()));
    assert_eq!(mistake("terrace plan --target"), Mistake::MissingAddress("--target".into()));
    assert_eq!(mistake("terrace plan --target -state=x.y"), Mistake::BadAddress("-state=x.y".into()));
    assert_eq!(mistake("terrace plan \"app"), Mistake::UnclosedQuote);
    assert_eq!(mistake("terrace force-unlock app"), Mistake::Usage("terrace force-unlock <layer> <lock id>".into()));
    assert_eq!(mistake(&format!("terrace plan {}", "x".repeat(5000))), Mistake::TooLong { limit: 4000 });
    assert!(matches!(mistake("terrace plan --destroy --refresh-only"), Mistake::ClashingFlags(..)));
    assert_eq!(
        mistake("terrace aplly app"),
        Mistake::UnknownCommand { word: "aplly".into(), nearest: Some("apply".into()) }
    );
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn no_address_can_pass_for_a_flag(rest in r#"( |,|=|-|—|"|'|`|“|\[|\]|\\|\.|é|a|--target|--replace){0,16}"#) {
        if let Some(Command::Plan { options, .. }) = parse(&format!("terrace plan {rest}")) {
            prop_assert!(options.targets.iter().chain(&options.replace).all(|address| !address.starts_with('-')));
        }
    }

    #[test]
    fn only_the_first_line_counts(rest in any::<String>()) {
        prop_assert_eq!(parse(&format!("terrace cancel\r\n{rest}")), Some(Command::Cancel));
    }
}
