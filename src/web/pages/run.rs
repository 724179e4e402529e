//! The dashboard's page for one run, with its plan, checks, approvals and log.

use axum::extract::Path;
use maud::{Markup, html};

use super::{
    Frame, Tab, assets,
    parts::{self, fact},
};
use crate::{
    report::diff::{self, Mark},
    web::{
        Refusal, Viewer, api,
        views::{Check, Log, Plan, Progress, Run, RunDetails, Scope, Shown},
    },
};

const LOG_SHOWN: usize = 256 << 10;

pub async fn page(viewer: Viewer, Path(id): Path<String>) -> Result<Markup, Refusal> {
    let (scope, id, shown) = viewer.run(&id).await?;
    let RunDetails { run, progress, error, warnings, plan, preview, checks, .. } =
        RunDetails::of(&scope, id, shown).await?;
    let log = match shown {
        Shown::Whole => log(&run, &Log::tail(&scope, id, LOG_SHOWN).await?),
        Shown::WithoutValues => html! {
            section { h2 { "Log" } (parts::empty("For writers only", "This repository is public, so only its writers see logs and values.")) }
        },
    };
    let kind = parts::kind(&run.kind);
    let head = html! {
        @if run.ended_at.is_none() && shown == Shown::Whole {
            script type="module" src=(assets::LIVE.url()) {}
            noscript { meta http-equiv="refresh" content="5"; }
        }
    };
    let content = html! {
        div {
            h1 { (kind) " of " a href=(parts::layer_path(&scope.repo.full_name, &run.state)) { (run.layer) } " " (parts::badge(&run.result)) }
            p.subtitle { (parts::change(&run.change)) }
        }
        (facts(&scope, &run, plan.as_ref()))
        @if let Some(progress) = &progress { (what_it_waits_for(progress)) }
        @if let Some(error) = &error { pre.callout.bad { (error) } }
        @for warning in &warnings { p.callout.warn { (warning) } }
        @if let Some(plan) = &plan { (losses(plan)) (approvals(plan)) }
        @if !checks.is_empty() { section { h2 { "Checks" } ul.card.rows { @for result in &checks { (check(result)) } } } }
        // The log matters most for an apply, and the printed plan for a plan, so that comes first.
        @if run.kind != "plan" { (log) }
        @if let Some(text) = plan.as_ref().and_then(|plan| plan.text.as_deref()) { (plan_text("Plan", text)) }
        @if let Some(text) = &preview { (plan_text("Preview, without the refresh", text)) }
        @if run.kind == "plan" { (log) }
    };
    let title = format!("{kind} of {}", run.layer);
    Ok(Frame { viewer: &viewer, title: &title, within: Some((&scope, Tab::Runs)) }.with_head(head, content))
}

fn facts(scope: &Scope, run: &Run, plan: Option<&Plan>) -> Markup {
    html! {
        dl.card.facts {
            (fact("Commit", parts::commit(scope, &run.commit)))
            @if let Some(plan) = plan {
                (fact("Plan", html! { a href={ "/runs/" (plan.run) } { code { (plan.id) } } }))
                (fact("Changes", parts::counts(&plan.counts)))
                @if let Some(cost) = &plan.cost { (fact("Monthly cost", html! { (cost) })) }
                @if run.kind == "plan" {
                    @if let Some(status) = &plan.status { (fact("Status", parts::badge(status))) }
                    @if let Some(apply) = &plan.apply_run { (fact("Apply", html! { a href={ "/runs/" (apply) } { "See the run" } })) }
                }
                (fact("Engine", html! { (plan.engine) }))
            }
            @match run.started_at {
                Some(at) => (fact("Started", parts::ago(at))),
                None => (fact("Queued", parts::ago(run.queued_at))),
            }
            @if let Some(duration) = parts::duration(run) { (fact("Took", html! { (duration) })) }
        }
    }
}

fn what_it_waits_for(progress: &Progress) -> Markup {
    html! {
        section class={ "callout progress " (parts::tone(&progress.status)) } aria-label="What it waits for" {
            p { span.status { (progress.status) } " " (progress.detail) }
            @if !progress.missing_approvals.is_empty() {
                h2 { "Approval is missing from" }
                ul { @for missing in &progress.missing_approvals { li { (missing.text) } } }
            }
            @if let Some(powers) = &progress.new_powers { div { (powers) } }
            @if !progress.next_steps.is_empty() {
                h2 { "What to do" }
                ul { @for step in &progress.next_steps { li { (step) } } }
            }
        }
    }
}

fn losses(plan: &Plan) -> Markup {
    html! {
        @for (verb, addresses) in [("Destroys", &plan.destroys), ("Replaces", &plan.replaces)] {
            @if !addresses.is_empty() {
                .callout.bad { strong { (verb) } ul { @for address in addresses { li { code { (address) } } } } }
            }
        }
    }
}

fn approvals(plan: &Plan) -> Markup {
    html! {
        @if plan.overridden { p.callout.warn { "Applied by " code { "terrace override" } ". The audit trail has the reason." } }
        @if !plan.approvals.is_empty() {
            section {
                h2 { "Approvals" }
                ul.card.rows {
                    @for approval in &plan.approvals {
                        li {
                            strong { (approval.by) }
                            @if let (Some(means), Some(at)) = (approval.means, approval.at) {
                                span.quiet { " by " (means) ", " (parts::exact_time(at)) }
                            }
                            @if !approval.satisfies.is_empty() { small { "Meets " (approval.satisfies.join("; ")) } }
                        }
                    }
                }
            }
        }
    }
}

fn check(check: &Check) -> Markup {
    let verdict = match (check.passed, check.blocking) {
        (true, _) if check.findings.is_empty() => "passed",
        (false, true) => "failed",
        _ => "warned",
    };
    html! {
        li {
            (parts::badge(verdict)) " " strong { (check.name) }
            @if let Some(error) = &check.error { pre.finding { (error) } }
            @for finding in &check.findings {
                .finding {
                    @if let Some(path) = &finding.path { code { (path) @if let Some(line) = finding.line { ":" (line) } } " " }
                    (finding.message)
                    @if let Some(rule) = &finding.rule { " " span.quiet { "(" (rule) ")" } }
                }
            }
        }
    }
}

fn plan_text(title: &str, text: &str) -> Markup {
    let tone = |mark| match mark {
        Mark::Added => "good",
        Mark::Removed | Mark::Replaced => "bad",
        Mark::Changed => "warn",
    };
    html! {
        section {
            h2 { (title) }
            pre.card.plan tabindex="0" {
                code {
                    @for line in diff::lines(text.trim_matches('\n')) {
                        @match line.mark {
                            Some(mark) => span class=(tone(mark)) { (line.text) "\n" },
                            None => { (line.text) "\n" }
                        }
                    }
                }
            }
        }
    }
}

fn log(run: &Run, log: &Log) -> Markup {
    let (path, live) = (format!("{}/runs/{}/log", api::BASE, run.id), run.ended_at.is_none());
    html! {
        section {
            .heading {
                h2 { "Log" @if live { " " span.badge.busy { "live" } } }
                a href={ (path) ".txt" } { (if log.text.len() < LOG_SHOWN { "As text" } else { "This is its end. See all of it" }) }
            }
            @if live || !log.text.is_empty() {
                .card.log tabindex="0" {
                    pre data-follow=[live.then_some(&path)] data-position=(log.position) data-result=(run.result) { (log.text) }
                }
            } @else {
                (parts::empty("No log", "The run printed nothing, or its log is no longer kept."))
            }
        }
    }
}
