//! Reports to render, and a way to read the result as GitHub would.

mod limits;
mod safety;
mod wording;

use std::collections::HashMap;

use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd};
use uuid::Uuid;

use super::{
    Context,
    summary::{LIMIT, Layout, PlanText, Scope, Summary},
};
use crate::{
    common::ids::{Digest, LayerName, Oid, RunId, StateKey},
    owners::Owner,
    policy::{
        ApprovalRule, Approver, IssueState, MissingApproval, PublicationKey, Report, Row, ShownPlan, Stage, Status, Why,
    },
    run::{CheckResult, Counts, Finding, Level, Loss, LossKind, PlanOptions, PlanSummary},
};

const CONTEXT: Context = Context {
    repo: "acme/infra",
    dashboard: "https://terrace.example",
    run_url: &|run| format!("https://terrace.example/runs/{run}"),
};

const PLAN: &str = r#"  # aws_instance.web will be updated in-place
  ~ resource "aws_instance" "web" {
      ~ instance_type = "t3.small" -> "t3.large"
      + monitoring    = true
    }

Plan: 0 to add, 1 to change, 0 to destroy.
"#;

fn run_of(layer: &str) -> RunId {
    RunId(Uuid::parse_str(&Digest::of([layer])[..32]).unwrap())
}

pub fn report(rows: Vec<Row>) -> Report {
    Report {
        edits: Vec::new(),
        stage: Stage::Open,
        branch: "main".into(),
        commit: Oid::new("3f2a9c1d5e7b8a90123456789abcdef012345678"),
        head_publication_key: None,
        stop: None,
        notes: Vec::new(),
        rows,
        checks: None,
        queue_commit: None,
        issue: None,
        automerge: crate::policy::Automerge::Asked,
        public_plans: Default::default(),
    }
}

/// A row without a plan.
pub fn bare(layer: &str, status: Status) -> Row {
    Row {
        layer: LayerName::new(layer),
        state: StateKey::new(layer),
        status,
        why: Why::Inputs { chains: vec![vec![format!("{layer}/main.tf")]], more: 0 },
        run: Some(run_of(layer)),
        plan: None,
        failure: None,
        blockers: Vec::new(),
        stopped_by: None,
        missing: Vec::new(),
        approved_by: Vec::new(),
        routine: None,
        awaits: None,
        renewal: None,
        superseded_by: None,
        remarks: Vec::new(),
        approval_issue: IssueState::Unneeded,
    }
}

fn planned(layer: &str, status: Status) -> Row {
    let summary = PlanSummary {
        fingerprint: Digest::of(["plan", layer]),
        counts: Counts { change: (status != Status::NoChanges).into(), ..Counts::default() },
        losses: Vec::new(),
        holds_expiring_token: false,
        engine: "tofu 1.11.5".into(),
        checks: Vec::new(),
        cost: None,
        cautions: Vec::new(),
        changes: None,
    };
    let run = run_of(layer);
    let plan = ShownPlan {
        preview: false,
        run,
        publication_key: PublicationKey::plan(run),
        options: PlanOptions::default(),
        partial: false,
        summary,
    };
    let basis = ApprovalRule::ChangedInput { line: 3, path: format!("{layer}/main.tf") };
    let missing = (status == Status::NeedsApproval).then(|| need(Approver::OneOf(vec![sre()]), basis));
    Row { plan: Some(plan), missing: missing.into_iter().collect(), ..bare(layer, status) }
}

fn with_plan(mut row: Row, edit: impl FnOnce(&mut PlanSummary)) -> Row {
    edit(&mut row.plan.as_mut().unwrap().summary);
    row
}

fn destroying(row: Row, addresses: impl IntoIterator<Item = String>) -> Row {
    with_plan(row, |plan| {
        plan.losses.extend(addresses.into_iter().map(|address| Loss { address, kind: LossKind::Destroyed }));
        plan.counts.destroy = plan.losses.len() as u32;
    })
}

fn sre() -> Owner {
    Owner::Team { org: "acme".into(), slug: "sre".into() }
}

fn need(from: Approver, rule: ApprovalRule) -> MissingApproval {
    MissingApproval { from, rule, earlier: false }
}

fn tflint(path: &str, message: &str, findings: u32) -> CheckResult {
    let finding = |line| Finding {
        level: Level::Failure,
        rule: Some("terraform_unused_declarations".into()),
        message: message.into(),
        path: Some(path.into()),
        lines: Some((line, line)),
    };
    CheckResult { name: "tflint".into(), blocking: true, findings: (1..=findings).map(finding).collect(), error: None }
}

/// Also returns how many characters of plan text it asked for.
fn summarise<'a>(report: &Report, scope: Scope, text_of: impl Fn(RunId) -> &'a str) -> (Summary, usize) {
    let text = |run| PlanText { size: text_of(run).chars().take(LIMIT).count(), digest: None };
    let sizes = scope.plans(report).into_iter().map(|run| (run, text(run))).collect();
    let layout = Layout::new(report, scope, &sizes, &CONTEXT);
    let load = |(run, size)| (run, text_of(run).chars().take(size).collect());
    let texts: HashMap<RunId, String> = layout.wanted().into_iter().map(load).collect();
    (layout.finish(&texts), texts.values().map(|text| text.chars().count()).sum())
}

fn summary(report: &Report) -> String {
    summarise(report, Scope::Change, |_| PLAN).0.text
}

/// What a Markdown parser makes of a text.
#[derive(Debug, Default)]
struct Read {
    /// All text outside code, which is where a mention notifies.
    prose: String,
    html: String,
    links: Vec<String>,
    /// The cells of each table row.
    rows: Vec<Vec<String>>,
    blocks: Vec<String>,
}

fn read(markdown: &str) -> Read {
    let (mut read, mut in_block, mut in_row) = (Read::default(), false, false);
    for event in Parser::new_ext(markdown, Options::ENABLE_TABLES | Options::ENABLE_STRIKETHROUGH) {
        if let (true, Event::Text(text) | Event::Code(text)) = (in_row, &event) {
            read.rows.last_mut().unwrap().last_mut().unwrap().push_str(text);
        }
        match event {
            Event::Start(Tag::CodeBlock(_)) => {
                in_block = true;
                read.blocks.push(String::new());
            }
            Event::Start(Tag::TableRow) => {
                in_row = true;
                read.rows.push(Vec::new());
            }
            Event::End(TagEnd::CodeBlock | TagEnd::TableRow) => (in_block, in_row) = (false, false),
            Event::Start(Tag::TableCell) if in_row => read.rows.last_mut().unwrap().push(String::new()),
            Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) => read.links.push(dest_url.into()),
            Event::Text(text) if in_block => read.blocks.last_mut().unwrap().push_str(&text),
            Event::Text(text) => read.prose.push_str(&text),
            Event::Html(html) | Event::InlineHtml(html) => read.html.push_str(&html),
            _ => read.prose.push(' '),
        }
    }
    read
}
