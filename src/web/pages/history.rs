//! The dashboard's pages for the run history and the audit trail, with their filter forms.

use axum::{extract::Path, http::Uri};
use maud::{Markup, html};

use super::{Frame, Tab, parts};
use crate::web::{
    Refusal, Viewer,
    api::{self, RepoPath},
    views::{AuditEntry, Listed, Listing, Page, Run, Scope},
};

const KINDS: &str = "plan apply force_unlock";
const RESULTS: &str = "queued running planned held applied unlocked failed stale cancelled withdrawn interrupted";
const EVENTS: &str = "approved edit_approved denied plan_requested apply_requested cancelled planned apply_started apply_ended \
    locked unlocked unlock_requested force_unlock_requested overridden frozen unfrozen go_ahead_given";

pub async fn runs(viewer: Viewer, Path(name): RepoPath, uri: Uri) -> Result<Markup, Refusal> {
    let (scope, listing) = (viewer.repo(&name).await?, Listing::of::<Run>(&uri)?);
    let page = listing.page::<Run>(&scope, "").await?;
    let title = match page.items.first().filter(|_| listing.text("state").is_some()) {
        Some(newest) => format!("Runs of {}", newest.layer),
        None => "Runs".to_owned(),
    };
    let fields = html! {
        @match listing.text("state") {
            Some(state) => input type="hidden" name="state" value=(state);,
            None => (field(&listing, "layer", "Layer", "text")),
        }
        (choice(&listing, "kind", "Kind", KINDS))
        (choice(&listing, "result", "Result", RESULTS))
        (field(&listing, "change", "Pull request or issue", "number"))
    };
    let table = parts::table(
        "runs",
        &["Layer", "Run", "Result", "Change", "Commit", "Queued", "Took"],
        html! {
            @for run in &page.items {
                tr {
                    th scope="row" { a href={ "/runs/" (run.id) } { (run.layer) } }
                    td { (run.kind.replace('_', "-")) }
                    td { (parts::badge(&run.result)) @if let Some(counts) = &run.counts { " " (parts::counts(counts)) } }
                    td { (parts::change(&run.change)) }
                    td { (parts::commit(&scope, &run.commit)) }
                    td.quiet { (parts::ago(run.queued_at)) }
                    td.quiet { (parts::duration(run).unwrap_or_default()) }
                }
            }
        },
    );
    let content = list(&scope, &title, &listing, &page, fields, table);
    Ok(Frame { viewer: &viewer, title: &title, within: Some((&scope, Tab::Runs)) }.around(content))
}

pub async fn audit(viewer: Viewer, Path(name): RepoPath, uri: Uri) -> Result<Markup, Refusal> {
    let (scope, listing) = (viewer.repo(&name).await?, Listing::of::<AuditEntry>(&uri)?);
    let page = listing.page::<AuditEntry>(&scope, "").await?;
    let fields = html! {
        (field(&listing, "layer", "Layer", "text"))
        (choice(&listing, "event", "Event", EVENTS))
        (field(&listing, "actor", "Person", "text"))
        (field(&listing, "change", "Pull request or issue", "number"))
        (field(&listing, "since", "From", "date"))
        (field(&listing, "until", "To", "date"))
    };
    let table = parts::table(
        "audit",
        &["Time (UTC)", "Event", "Person", "Change", "Details"],
        html! {
            @for entry in &page.items {
                tr {
                    th scope="row" { time datetime=(entry.at.to_rfc3339()) { (entry.at.format("%Y-%m-%d %H:%M:%S")) } }
                    td { (parts::badge(&entry.event)) }
                    td { (entry.actor.as_deref().unwrap_or_default()) }
                    td { @if let Some(change) = &entry.change { (parts::change(change)) } }
                    td {
                        @match (&entry.layer, &entry.run) {
                            (layer, Some(run)) => a href={ "/runs/" (run) } { (layer.as_deref().unwrap_or("run")) },
                            (layer, None) => (layer.as_deref().unwrap_or_default()),
                        }
                        " " span.quiet[entry.layer.is_some()] { (entry.summary) }
                    }
                }
            }
        },
    );
    let content = list(&scope, "Audit trail", &listing, &page, fields, table);
    Ok(Frame { viewer: &viewer, title: "Audit trail", within: Some((&scope, Tab::Audit)) }.around(content))
}

fn list<T: Listed>(
    scope: &Scope,
    title: &str,
    listing: &Listing,
    page: &Page<T>,
    fields: Markup,
    table: Markup,
) -> Markup {
    let (path, query) = (format!("{}/{}", scope.path(), T::NAME), listing.query(None));
    html! {
        .heading {
            h1 { (title) }
            .actions {
                a.button href={ (api::BASE) (path) ".csv" (query) } { "Export CSV" }
                a.button href={ (api::BASE) (path) ".json" (query) } { "Export JSON" }
            }
        }
        form.filters action=(path) role="search" {
            (fields)
            .actions { button { "Filter" } @if listing.is_filtered() { a href=(path) { "Clear" } } }
        }
        @match (page.items.is_empty(), listing.is_filtered()) {
            (true, true) => (parts::empty("Nothing matches", "A layer's name or a login has to be given in full.")),
            (true, false) => (parts::empty("Nothing yet", "Open a pull request that changes a layer.")),
            (false, _) => (table),
        }
        nav.actions.pager aria-label="Pages" {
            @if listing.before.is_some() { a.button href={ (path) (query) } { "Newest" } }
            @if let Some(next) = &page.next { a.button href=(next) rel="next" { "Older" } }
        }
    }
}

fn field(listing: &Listing, name: &str, label: &str, kind: &str) -> Markup {
    html! { label { (label) input type=(kind) name=(name) value=[listing.text(name)] autocapitalize="none"; } }
}

fn choice(listing: &Listing, name: &str, label: &str, words: &str) -> Markup {
    html! {
        label {
            (label)
            select name=(name) {
                option value="" { "any" }
                @for word in words.split(' ') {
                    option value=(word) selected[listing.text(name) == Some(word)] { (word.replace('_', " ")) }
                }
            }
        }
    }
}
