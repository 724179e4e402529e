//! Snapshots of everything that people read.

use insta::assert_snapshot;

use super::*;
use crate::{
    common::ids::IssueNumber,
    layers::Opening,
    layers::{MergeMethod, Mode},
    policy::{
        Action, Awaits, Blocker, ChangeKey, CheckState, DeploymentState, DestroyedImport, EndedApply, Event, Mistake,
        NotCounted, Note, Renewal, Reply, Stop,
    },
    report::render::{
        checks::{self, Check},
        comments, notices,
        summary::{issue_title, left_the_change},
    },
    run::{Cause, Cost, Failure, Outcome},
};

const ERROR: &str =
    "Error: creating EC2 Instance: UnauthorizedOperation\n\n  with aws_instance.web,\n  on main.tf line 4";

fn joined(texts: impl IntoIterator<Item = String>) -> String {
    texts.into_iter().collect::<Vec<_>>().join("\n\n========\n\n")
}

fn awaiting(layer: &str, status: Status, awaits: Awaits) -> Row {
    Row { awaits: Some(awaits), approved_by: vec!["ben".into()], ..planned(layer, status) }
}

fn everyday() -> Report {
    let cost = |difference| Some(Cost::Monthly { difference, currency: "USD".into() });
    let why = Why::Inputs { chains: vec![vec!["modules/web/main.tf".into(), "modules/web".into()]], more: 2 };
    let staging = with_plan(awaiting("envs/staging/web", Status::Ready, Awaits::Merge), |plan| plan.cost = cost(45.5));
    let mut prod = with_plan(planned("envs/prod/web", Status::NeedsApproval), |plan| {
        plan.counts = Counts { add: 1, change: 1, destroy: 2, moved: 1, ..Counts::default() };
        plan.losses = vec![
            Loss { address: "aws_db_instance.main".into(), kind: LossKind::Replaced },
            Loss { address: "aws_s3_bucket.logs".into(), kind: LossKind::Destroyed },
        ];
        plan.cost = cost(182.0);
        plan.checks =
            vec![CheckResult { blocking: false, ..tflint("modules/web/main.tf", "local.zone is not used", 1) }];
    });
    let basis = ApprovalRule::LayerOwner { line: 7, path: "envs/prod/web/main.tf".into() };
    prod.missing =
        vec![need(Approver::OneOf(vec![sre()]), basis), need(Approver::Writers(1), ApprovalRule::Approvals(1))];
    let rows = [staging, prod, planned("envs/prod/dns", Status::NoChanges)];
    report(rows.map(|row| Row { why: why.clone(), ..row }).into())
}

fn failures() -> Report {
    let failed = |layer, status, cause| Row { failure: Some(Failure::new(cause, ERROR)), ..bare(layer, status) };
    let crashed = CheckResult { name: "trivy".into(), error: Some("it is not installed".into()), ..tflint("", "", 0) };
    let checks = vec![tflint("lint/main.tf", "local.zone is not used", 5), crashed];
    report(vec![
        failed("app", Status::Failed, Cause::Invalid),
        Row { failure: Some(Failure { checks, ..Failure::new(Cause::Check, "") }), ..bare("lint", Status::Failed) },
        Row { plan: planned("db", Status::Ready).plan, ..failed("db", Status::ApplyFailed, Cause::StateNotStored) },
        planned("net", Status::Interrupted),
        bare("dns", Status::Cancelled),
        Row {
            awaits: Some(Awaits::Layers(vec![LayerName::new("net")])),
            ..failed("eks", Status::Waiting, Cause::Engine)
        },
    ])
}

fn stops() -> [Stop; 6] {
    let message = || "unknown key `ignroe`; did you mean `ignore`?".to_owned();
    [
        Stop::Conflict(vec!["app/main.tf".into(), "dns/main.tf".into()]),
        Stop::Untrusted,
        Stop::BrokenRules { line: None, message: message() },
        Stop::BreaksRules { line: Some(4), message: message() },
        Stop::Discovery("`after` makes a cycle: app -> dns -> app".into()),
        Stop::Unreadable("GitHub is unavailable: it answered 503".into()),
    ]
}

#[test]
fn an_everyday_summary() {
    assert_snapshot!(summary(&everyday()));
}

#[test]
fn a_summary_of_failures() {
    assert_snapshot!(summary(&failures()));
}

#[test]
fn special_plans() {
    let options = |mut row: Row, mode, targets: &[&str]| {
        let plan = row.plan.as_mut().unwrap();
        plan.options = PlanOptions { mode, targets: targets.iter().map(|&t| t.into()).collect(), replace: Vec::new() };
        plan.partial = !targets.is_empty();
        row
    };
    let old = destroying(planned("old app", Status::NeedsApproval), (0..14).map(|n| format!("aws_instance.web[{n}]")));
    let old = Row { why: Why::Removed, missing: vec![need(Approver::Writers(1), ApprovalRule::Destroy)], ..old };
    let renewed = Row { renewal: Some(Renewal::StateMoved), why: Why::Named, ..planned("dns", Status::NeedsApproval) };
    let unknown = |plan: &mut PlanSummary| plan.cost = Some(Cost::Unknown { why: "no API key is set".into() });
    let rows =
        vec![options(old, Mode::Destroy, &[]), with_plan(options(renewed, Mode::Normal, &["module.zone"]), unknown)];
    assert_snapshot!(summary(&Report {
        notes: vec![Note::RulesChangeAfterMerge, Note::CheckingReaders(2)],
        ..report(rows)
    }));
}

#[test]
fn every_blocker() {
    let (by, pull) = (|| "ben".to_owned(), IssueNumber(12));
    let blockers = [
        Blocker::Draft,
        Blocker::Denied { by: by() },
        Blocker::ChangesRequested { by: by() },
        Blocker::Locked { by: pull },
        Blocker::SiblingLocked { layer: LayerName::new("net"), by: pull },
        Blocker::Frozen { by: by(), reason: "holiday sales".into() },
        Blocker::Removed,
        Blocker::Fault(crate::layers::Fault::LocalState.to_string()),
        Blocker::NoLinkedIssue,
        Blocker::OpenThreads(2),
        Blocker::ChecksNotPassed(vec!["lint".into(), "test".into()]),
        Blocker::CostTooHigh { increase: 275.0, limit: 100.0, currency: "USD".into() },
        Blocker::CostUnknown { limit: 100.0 },
        Blocker::NoSuchOwner { owner: sre(), named_in: ApprovalRule::Approvers },
        Blocker::NoSuchEnvironment("aws-prod".into()),
        Blocker::MissingPermission("members=read".into()),
        Blocker::BranchNotAllowed { environment: "aws-prod".into(), branch: "main".into() },
        Blocker::MovesBothWays(LayerName::new("net")),
        Blocker::DestroysImported(vec![DestroyedImport {
            address: r#"aws_db_instance.main["orders"]"#.into(),
            imported_by: LayerName::new("orders"),
        }]),
    ];
    let row = |(n, blocker)| Row { blockers: vec![blocker], ..bare(&format!("app{n}"), Status::Blocked) };
    assert_snapshot!(summary(&report(blockers.into_iter().enumerate().map(row).collect())));
}

#[test]
fn every_stop() {
    assert_snapshot!(joined(stops().map(|stop| {
        let row =
            Row { blockers: vec![Blocker::Stopped], stopped_by: Some(stop.kind()), ..bare("app", Status::Blocked) };
        summary(&Report { stop: Some(stop), ..report(vec![row]) })
    })));
}

#[test]
fn what_one_approval_satisfies_reads_as_one_need() {
    let owners =
        |line| need(Approver::OneOf(vec![sre()]), ApprovalRule::LayerOwner { line, path: "app/main.tf".into() });
    let writers = |people| need(Approver::Writers(people), ApprovalRule::Approvals(people));
    let named = need(Approver::OneOf(vec![sre()]), ApprovalRule::Approvers);
    let cases = [vec![owners(7), writers(1)], vec![owners(7), named, writers(2)], vec![writers(1), writers(3)]];
    assert_snapshot!(joined(cases.map(|missing| crate::report::render::words::needs(&missing).join("\n"))));
}

#[test]
fn every_opening() {
    let open = |status| report(vec![bare("app", status)]);
    let at = |stage, status| Report { stage, ..open(status) };
    let awaits = |status, awaits| report(vec![Row { awaits: Some(awaits), ..bare("app", status) }]);
    let unasked = |stage| {
        let missing = vec![need(Approver::Writers(1), ApprovalRule::Unasked)];
        Report { stage, ..report(vec![Row { missing, ..bare("app", Status::NeedsApproval) }]) }
    };
    let reports = [
        report(vec![bare("app", Status::Planning), bare("dns", Status::Queued)]),
        open(Status::Applying),
        open(Status::Applied),
        open(Status::NoChanges),
        report(Vec::new()),
        awaits(Status::Ready, Awaits::CommentOrMerge),
        awaits(Status::Ready, Awaits::MergeThenComment),
        awaits(Status::Ready, Awaits::Comment),
        awaits(Status::Ready, Awaits::Nothing),
        awaits(Status::Waiting, Awaits::Apply(ChangeKey::Pull(IssueNumber(12)))),
        awaits(Status::Waiting, Awaits::Pusher),
        awaits(Status::Ready, Awaits::MergeForEnvironment("aws-prod".into())),
        awaits(Status::Waiting, Awaits::WaitTimer { environment: "aws-prod".into(), until: Default::default() }),
        awaits(
            Status::Waiting,
            Awaits::Window(Opening { at: Default::default(), time_zone: chrono_tz::Europe::Paris }),
        ),
        awaits(Status::Waiting, Awaits::ApplyElsewhere),
        awaits(Status::Waiting, Awaits::PlansOfImports(vec![LayerName::new("orders")])),
        at(Stage::Merged, Status::Applied),
        at(Stage::Merged, Status::Superseded),
        at(Stage::Closed, Status::Cancelled),
        unasked(Stage::Push),
        unasked(Stage::WayBack(IssueNumber(12))),
        unasked(Stage::Drift),
        at(Stage::Drift, Status::NoChanges),
    ];
    let opening = |report: &Report| summary(report).split("\n<sub>").next().unwrap().trim_end().to_owned();
    assert_snapshot!(joined(reports.iter().map(opening)));
}

#[test]
fn issues() {
    let (report, pull) = (everyday(), IssueNumber(12));
    let (own, _) = summarise(&report, Scope::Layer { row: &report.rows[1], pull }, |_| PLAN);
    assert_eq!(own.publication_keys, [report.rows[1].plan.clone().unwrap().publication_key]);
    let titles = [(Stage::Open, Some(pull)), (Stage::Push, None), (Stage::WayBack(pull), None), (Stage::Drift, None)];
    let titles = titles.map(|(stage, pull)| issue_title(stage, "envs/prod/web", pull)).join("\n");
    assert_snapshot!(joined([titles, own.text, left_the_change(pull).text]));
}

#[test]
fn every_reply() {
    let (app, word) = (|| LayerName::new("app"), |word: &str| word.to_owned());
    let mistakes = [
        Mistake::UnknownCommand { word: word("aply"), nearest: Some(word("apply")) },
        Mistake::UnknownCommand { word: word("dance"), nearest: None },
        Mistake::UnknownFlag(word("--auto-approve")),
        Mistake::MissingAddress(word("--target")),
        Mistake::BadAddress(word("-lock=false")),
        Mistake::ClashingFlags(word("--destroy"), word("--refresh-only")),
        Mistake::UnclosedQuote,
        Mistake::Usage(word("terrace force-unlock <layer> <lock id>")),
        Mistake::TooLong { limit: 4_000 },
    ];
    let causes = [NotCounted::TooEarly, NotCounted::OwnChange, NotCounted::NoPlan];
    let replies = [
        Reply::Help,
        Reply::NeedsWriteAccess,
        Reply::AccessUnknown,
        Reply::NoSuchLayer { word: word("ap"), nearest: vec![word("app"), word("api")] },
        Reply::NoSuchLayer { word: word("0badcafe"), nearest: Vec::new() },
        Reply::NoLayers,
        Reply::UntrackedBase(word("release")),
        Reply::Closed,
        Reply::Stopped(Stop::Untrusted),
        Reply::HeadNotSeen,
        Reply::NotCounted(causes.map(|cause| (app(), cause)).into()),
        Reply::NothingToApply(everyday().rows),
        Reply::NothingToApply(vec![planned("app", Status::Applied)]),
        Reply::Overtaken,
        Reply::AlreadyDenied,
        Reply::Applying(vec![app()]),
        Reply::Superseded(vec![app()]),
        Reply::OnlyDestroy(vec![app()]),
        Reply::NothingRunning,
        Reply::NothingLocked,
        Reply::NotOwner { layer: app(), owners: vec![sre()] },
        Reply::NoApprovedCode(app()),
        Reply::NotEmergency(vec![sre()]),
        Reply::NotEmergency(Vec::new()),
        Reply::NeedsOneLayer,
        Reply::NeedsReason,
        Reply::NothingFrozen,
    ];
    let text =
        |reply| comments::comment(&Action::Reply { to: "ben".into(), issue: None, reply }, Stage::Open, &CONTEXT);
    assert_snapshot!(joined(replies.into_iter().chain(mistakes.map(Reply::Mistyped)).filter_map(text)));
}

#[test]
fn every_other_comment() {
    let app = || LayerName::new("app");
    let counts = Counts { add: 2, outputs: 1, ..Counts::default() };
    let end = |layer, outcome| EndedApply { layer: LayerName::new(layer), run: run_of(layer), outcome, counts };
    let outcome = |ended| Action::Outcome { ended, left: Vec::new(), call: Vec::new() };
    let warned = Outcome::Applied { warnings: vec!["`after_apply` failed: ./smoke.sh exited with 1".into()] };
    let mixed = vec![end("net", warned), end("app", Outcome::Failed(Failure::new(Cause::Engine, ERROR)))];
    let actions = [
        outcome(vec![end("app", Outcome::Applied { warnings: Vec::new() })]),
        Action::Outcome { ended: mixed, left: vec![LayerName::new("dns")], call: Vec::new() },
        outcome(vec![end("app", Outcome::Interrupted { cause: None }), end("dns", Outcome::Cancelled)]),
        outcome(vec![end("app", Outcome::Failed(Failure::new(Cause::StateNotStored, "")))]),
        Action::Call {
            rows: vec![planned("app", Status::NeedsApproval)],
            others: vec![Owner::User("ana".into()), sre()],
        },
        Action::Overridden { layer: app(), by: "olga".into(), reason: "checkout is down".into(), owners: vec![sre()] },
        Action::ForceUnlocked { layer: app(), error: None },
        Action::ForceUnlocked {
            layer: app(),
            error: Some("Failed to unlock state: the lock id does not match".into()),
        },
    ];
    let (commit, state) = (Oid::new("3f2a9c1"), DeploymentState::Success);
    let refused = [
        Action::Merge { head: commit.clone(), method: MergeMethod::Squash },
        Action::RequestReviews(vec![sre()]),
        Action::Deployment { run: run_of("app"), layer: app(), environment: "prod".into(), commit, state },
    ];
    let comments = actions.iter().map(|action| comments::comment(action, Stage::Merged, &CONTEXT).unwrap());
    let refusals = refused.iter().map(|action| comments::refusal(action, "GitHub refused with 403: no").unwrap());
    assert_snapshot!(joined(comments.chain(refusals)));
}

#[test]
fn every_check() {
    let stopped = Report { stop: stops().into_iter().nth(3), ..report(Vec::new()) };
    let unaffected = Report { notes: vec![Note::RulesChangeAfterMerge], ..report(Vec::new()) };
    let cases = [
        (everyday(), [CheckState::InProgress; 2]),
        (everyday(), [CheckState::Success, CheckState::ActionRequired]),
        (failures(), [CheckState::Failure; 2]),
        (Report { stop: stops().into_iter().nth(2), ..report(Vec::new()) }, [CheckState::Success; 2]),
        (stopped, [CheckState::Failure, CheckState::ActionRequired]),
        (unaffected, [CheckState::Success; 2]),
    ];
    let texts = cases.iter().flat_map(|(report, states)| {
        [Check::Plan, Check::Apply].into_iter().zip(*states).map(move |(check, state)| {
            let checks::Output { title, summary, annotations } = checks::output(check, state, report, &CONTEXT);
            let annotations: String = annotations.iter().map(|one| format!("\n{}", serde_json::json!(one))).collect();
            format!("{}, {state:?}: {title}\n\n{}{annotations}", check.name(), summary.trim_end())
        })
    });
    assert_snapshot!(joined(texts));
}

#[test]
fn notices_outside_github() {
    let url = "https://github.com/acme/infra/issues/12";
    let events = [Event::Applied, Event::ApplyFailed, Event::Interrupted, Event::Drift];
    let chat = events.map(|event| notices::chat(event, "acme/infra", "app", url)).join("\n");
    let notices::Ticket { summary, description } = notices::ticket("acme/infra", "app", url);
    assert_snapshot!(joined([
        chat,
        notices::chat(Event::Drift, "acme/infra", "`<!channel>", url),
        summary,
        description
    ]));
}
