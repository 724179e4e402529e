//! Text from outside stays text, whatever it holds and wherever it goes.

use proptest::{prelude::*, test_runner::RngSeed};

use super::*;
use crate::{
    common::ids::Digest,
    layers::powers::{Place, Power, PowerKind},
    policy::{Action, Blocker, CheckState, EndedApply, Mistake, Reply, Stop},
    report::render::{
        checks::{self, Check},
        comments,
    },
    run::{Cause, Cost, Failure, Outcome},
};

fn hostile() -> impl Strategy<Value = String> {
    let pieces = "@olga,@acme/ops,`,``,```,~~~,\n,\r,\r\n,\n\n,\u{2028},\u{b}, ,    ,\t,|,\\,\\|,**,_,#,> ,- ,é,x,\
                  </details>,<!--,-->,<img src=x>,</code>,&#64;olga,[a](//evil.example),<https://evil.example>";
    let mut pieces: Vec<String> = pieces.split(',').map(str::to_owned).collect();
    pieces.push("`".repeat(300));
    prop::collection::vec(prop::sample::select(pieces), 1..12).prop_map(|pieces| pieces.concat())
}

fn failure(text: &str) -> Failure {
    let check = CheckResult { name: text.into(), error: Some(text.into()), ..tflint(text, text, 1) };
    Failure { checks: vec![check], ..Failure::new(Cause::Check, text) }
}

/// Has the text wherever a report can hold any.
fn hostile_report(text: &str) -> Report {
    let owner = Owner::User(text.into());
    let mut approving = with_plan(destroying(planned(text, Status::NeedsApproval), [text.to_owned()]), |plan| {
        plan.cost = Some(Cost::Monthly { difference: 1.0, currency: text.into() });
    });
    approving.missing = vec![need(Approver::OneOf(vec![owner.clone()]), ApprovalRule::Environment(text.into()))];
    approving.missing.push(need(Approver::Writers(1), ApprovalRule::Destroy));
    (approving.remarks, approving.approved_by) = (vec![text.into()], vec![text.into()]);
    let blockers = vec![
        Blocker::Frozen { by: text.into(), reason: text.into() },
        Blocker::Fault(text.into()),
        Blocker::Removed,
        Blocker::NewPowers(vec![Power {
            id: Digest::of([text]),
            kind: PowerKind::Program,
            what: text.into(),
            place: Place { file: text.into(), line: 1 },
            called_at: Some(Place { file: text.into(), line: 1 }),
            files: Default::default(),
        }]),
        Blocker::NoSuchEnvironment(text.into()),
        Blocker::NoSuchOwner { owner, named_in: ApprovalRule::LayerOwner { line: 1, path: text.into() } },
    ];
    let rows = vec![
        approving,
        Row { blockers, ..planned(text, Status::Blocked) },
        Row { failure: Some(failure(text)), ..bare(text, Status::Failed) },
        bare(text, Status::Interrupted),
    ];
    let stop = Some(Stop::BreaksRules { line: None, message: text.into() });
    Report { stop, branch: text.into(), stage: Stage::Push, ..report(rows) }
}

/// Returns how a parser reads it.
fn stays_text(markdown: &str) -> Read {
    let read = read(&format!("{markdown}\n\nThe end"));
    assert!(read.prose.trim_end().ends_with("The end"), "a block was left open: {markdown}");
    assert!(!read.prose.contains('@') && !read.html.contains('@'), "it mentions someone: {markdown}");
    assert!(read.links.iter().all(|link| link.starts_with(CONTEXT.dashboard)), "it links elsewhere: {markdown}");
    assert!(!read.html.contains("<img"), "{markdown}");
    assert_eq!(read.html.matches("<details").count(), read.html.matches("</details>").count(), "{markdown}");
    read
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 200, rng_seed: RngSeed::Fixed(7), ..ProptestConfig::default() })]

    #[test]
    fn a_summary_keeps_its_shape(text in hostile()) {
        let (summary, _) = summarise(&hostile_report(&text), Scope::Change, |_| &text);
        let read = stays_text(&summary.text);
        let statuses = ["needs approval", "blocked", "failed", "interrupted"];
        prop_assert_eq!(read.rows.len(), statuses.len());
        prop_assert!(read.rows.iter().zip(statuses).all(|(row, status)| row[2].starts_with(status)));
        prop_assert_eq!(read.html.matches("<details").count(), 3);
    }

    #[test]
    fn a_check_keeps_its_shape(text in hostile()) {
        for check in [Check::Plan, Check::Apply] {
            stays_text(&checks::output(check, CheckState::Failure, &hostile_report(&text), &CONTEXT).summary);
        }
    }

    #[test]
    fn a_comment_mentions_only_those_it_is_for(text in hostile()) {
        let (layer, rows) = (LayerName::new(&text), hostile_report(&text).rows);
        let end = |outcome| EndedApply { layer: layer.clone(), run: run_of(""), outcome, counts: Counts::default() };
        let ended = vec![end(Outcome::Failed(failure(&text))), end(Outcome::Applied { warnings: vec![text.clone()] })];
        let reply = |reply| Action::Reply { to: "ben".into(), issue: None, reply };
        let owners = vec![Owner::User("ben".into())];
        for action in [
            reply(Reply::NoSuchLayer { word: text.clone(), nearest: vec![text.clone()] }),
            reply(Reply::Mistyped(Mistake::UnknownFlag(text.clone()))),
            reply(Reply::NothingToApply(rows)),
            Action::Outcome { ended, left: vec![layer.clone()], call: Vec::new() },
            Action::Overridden { layer: layer.clone(), by: text.clone(), reason: text.clone(), owners },
            Action::ForceUnlocked { layer: layer.clone(), error: Some(text.clone()) },
        ] {
            stays_text(&comments::comment(&action, Stage::Open, &CONTEXT).unwrap().replacen("@ben", "ben", 1));
        }
    }
}

#[test]
fn the_plan_id_is_the_only_word_of_eight_hex_digits_outside_links() {
    let row = planned("app", Status::NeedsApproval);
    let text =
        regex::Regex::new(r"https://\S+").unwrap().replace_all(&summary(&report(vec![row.clone()])), "").into_owned();
    let words: Vec<_> = regex::Regex::new(r"\b[0-9a-f]{8}\b").unwrap().find_iter(&text).map(|m| m.as_str()).collect();
    assert_eq!(words, [row.plan.unwrap().summary.id()]);
}

#[test]
fn a_head_that_comes_back_is_shown_anew() {
    let untrusted = |count| Report { head_publication_key: Some(PublicationKey::head(count)), ..report(Vec::new()) };
    assert_ne!(summary(&untrusted(1)), summary(&untrusted(3)));
}
