//! The page of one repository's layers.

use std::collections::BTreeMap;

use axum::extract::Path;
use maud::{Markup, html};

use super::{Frame, Tab, graph, parts};
use crate::web::{
    Refusal, Viewer,
    api::RepoPath,
    views::{Condition, Layer, Overview, Scope},
};

/// Environments are shown in the order in which changes usually reach them. Any other name comes in the middle.
const EARLY: [&str; 9] = ["sandbox", "dev", "development", "test", "qa", "uat", "stage", "staging", "stg"];
const LATE: [&str; 4] = ["preprod", "prod", "prd", "production"];
const CHANGES_SHOWN: usize = 4;

pub type Environments<'a> = Vec<(Option<&'a str>, Vec<&'a Layer>)>;

pub async fn overview(viewer: Viewer, Path(name): RepoPath) -> Result<Markup, Refusal> {
    let scope = viewer.repo(&name).await?;
    let Overview { layers, fault, .. } = Overview::of(&scope).await?;
    let environments = by_environment(&layers);
    Ok(Frame { viewer: &viewer, title: "Layers", within: Some((&scope, Tab::Layers)) }.around(html! {
        .heading { h1 { "Layers" } (totals(&layers)) }
        @if let Some(fault) = fault { p.callout.bad role="alert" { strong { "All applies are stopped. " } (fault) } }
        @if layers.is_empty() {
            (parts::empty("No layers yet", "In a checkout, the command “terrace layers” shows what Terrace finds."))
        }
        (graph::draw(&scope, &environments))
        @for (environment, layers) in &environments {
            section {
                h2 { (environment.unwrap_or("No environment")) }
                (parts::table("layers", &["Layer", "Condition", "Last apply", "Open changes"], html! {
                    @for layer in layers { (row(&scope, layer)) }
                }))
            }
        }
    }))
}

fn by_environment(layers: &[Layer]) -> Environments<'_> {
    let rank = |name: &str| {
        let place = |names: &[&str]| names.iter().position(|known| known.eq_ignore_ascii_case(name));
        (place(&LATE), place(&EARLY).unwrap_or(EARLY.len()))
    };
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for layer in layers {
        groups.entry(layer.environment.as_deref().map(|name| (rank(name), name))).or_default().push(layer);
    }
    groups.into_iter().map(|(key, layers)| (key.map(|(_, name)| name), layers)).collect()
}

fn totals(layers: &[Layer]) -> Markup {
    let count =
        |condition| (layers.iter().filter(|layer| layer.condition == condition).count(), parts::condition(condition));
    let conditions =
        [Condition::Applied, Condition::Applying, Condition::Pending, Condition::Drifting, Condition::Locked];
    let frozen = (layers.iter().filter(|layer| layer.frozen.is_some()).count(), "frozen");
    html! {
        ul.totals {
            li { strong { (layers.len()) } " in all" }
            @for (count, word) in conditions.map(count).into_iter().chain([frozen]).filter(|(count, _)| *count > 0) {
                li { strong class=(parts::tone(word)) { (count) } " " (word) }
            }
        }
    }
}

fn row(scope: &Scope, layer: &Layer) -> Markup {
    html! {
        tr {
            th scope="row" {
                a href=(parts::layer_path(&scope.repo.full_name, &layer.state)) { (layer.name) }
                @if !layer.after.is_empty() { span.for-readers { ", after " (layer.after.join(", ")) } }
            }
            td {
                (parts::badge(parts::condition(layer.condition)))
                @if let Some(holder) = &layer.locked_by {
                    // The holder's title and author need not be in one row twice.
                    @match holder.number.filter(|_| layer.changes.iter().take(CHANGES_SHOWN).any(|open| open.change == *holder)) {
                        Some(number) => span.quiet { " by #" (number) },
                        None => small { "by " (parts::change(holder)) },
                    }
                }
                @if let Some(freeze) = &layer.frozen { " " (parts::badge("frozen")) small { (freeze.by) ": " (freeze.reason) } }
            }
            td {
                @if let Some(last) = &layer.last_apply {
                    a href={ "/runs/" (last.run) } { (parts::ago(last.at)) } " " (parts::commit(scope, &last.commit))
                }
            }
            td {
                @for open in layer.changes.iter().take(CHANGES_SHOWN) {
                    .open { (parts::change(&open.change)) " " (parts::badge(&open.status)) }
                }
                @if layer.changes.len() > CHANGES_SHOWN { small { "and " (layer.changes.len() - CHANGES_SHOWN) " more" } }
            }
        }
    }
}
