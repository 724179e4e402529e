//! The page of the pools, with their runners and their queues.

use maud::{Markup, html};

use super::{Frame, parts};
use crate::{
    common::text::count,
    web::{Refusal, Viewer, views::Pool},
};

/// The rest of a long queue is only counted.
const RUNS_SHOWN: usize = 50;

pub async fn page(viewer: Viewer) -> Result<Markup, Refusal> {
    let pools = Pool::serving(&viewer, &viewer.repos().await?).await?;
    Ok(Frame { viewer: &viewer, title: "Runner pools", within: None }.around(html! {
        h1 { "Runner pools" }
        @if pools.is_empty() { (parts::empty("No pools", "Terrace's own workers take all runs of your repositories.")) }
        @for pool in &pools { (in_full(pool)) }
    }))
}

/// A list item for the home page.
pub fn in_brief(pool: &Pool) -> Markup {
    html! {
        li {
            .heading { a.name href={ "/pools#pool-" (pool.name) } { (pool.name) } small { (runners(pool)) } }
            .badges {
                @if pool.lacks_runners() { span.badge.bad { "its runs wait" } }
                @if pool.running > 0 { span.badge.busy { (pool.running) " running" } }
                @if pool.queued > 0 { span.badge.warn { (pool.queued) " queued" } }
                @if pool.running + pool.queued == 0 && !pool.lacks_runners() { span.badge.quiet { "idle" } }
            }
        }
    }
}

fn runners(pool: &Pool) -> String {
    match pool.connected {
        _ if pool.kubernetes => "a Kubernetes Job for each run".to_owned(),
        0 => "no runner".to_owned(),
        connected => count(connected, "runner"),
    }
}

fn in_full(pool: &Pool) -> Markup {
    let shown = &pool.runs[..pool.runs.len().min(RUNS_SHOWN)];
    let others = ((pool.running + pool.queued) as usize).saturating_sub(shown.len());
    html! {
        section.cards id={ "pool-" (pool.name) } {
            h2 { (pool.name) }
            @if pool.lacks_runners() {
                p.callout.bad {
                    "No runner is connected, so this pool's runs wait. Whoever runs Terrace can start one with "
                    code { "terrace runner" } "."
                }
            }
            dl.card.facts {
                (parts::fact("Runners", html! { (runners(pool)) @for runner in &pool.runners { small { (runner) } } }))
                (parts::fact("Running", html! { (pool.running) }))
                (parts::fact("Queued", html! { (pool.queued) }))
                @if let Some(at) = pool.oldest_queued_at { (parts::fact("Oldest was queued", parts::ago(at))) }
            }
            @if !shown.is_empty() {
                (parts::table("runs", &["Layer", "Run", "Status", "Change", "Since"], html! {
                    @for run in shown {
                        tr {
                            th scope="row" { a href={ "/runs/" (run.id) } { (run.layer) } small { (run.repository) } }
                            td { (run.kind.replace('_', "-")) }
                            td { (parts::badge(&run.status)) }
                            td.wide { (parts::change(&run.change)) }
                            td.quiet { (parts::ago(run.since)) }
                        }
                    }
                }))
            }
            @if others > 0 {
                p.quiet { "Not listed: " (count(others, "run")) " far down the queue or in repositories that you cannot read." }
            }
        }
    }
}
