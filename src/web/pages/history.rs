//! The dashboard's pages for the runs, the applies and the audit trail, with their filter forms.

use axum::{
    extract::Path,
    http::{StatusCode, Uri},
};
use chrono::{DateTime, Utc};
use maud::{Markup, html};

use super::{Frame, Tab, parts};
use crate::web::{
    Refusal, Viewer,
    api::{self, RepoPath},
    views::{Apply, AuditEntry, Listed, Listing, Page, Run, Scope},
};

type Answer = Result<(StatusCode, Markup), Refusal>;

pub async fn runs(viewer: Viewer, Path(name): RepoPath, uri: Uri) -> Answer {
    let list = List::<Run>::load(&viewer, &name, &uri).await?;
    let (scope, listing) = (&list.scope, &list.listing);
    let title = match list.items().first().filter(|_| listing.text("state").is_some()) {
        Some(newest) => format!("Runs of {}", newest.layer),
        None => "Runs".to_owned(),
    };
    let fields = html! {
        @match listing.text("state") {
            Some(state) => input type="hidden" name="state" value=(state);,
            None => (layer_field(listing)),
        }
        (choice(listing, "kind", "Kind", Run::KINDS))
        (choice(listing, "result", "Result", Run::RESULTS))
        (field(listing, "change", "Pull request or issue", "number"))
    };
    let rows = html! {
        @for run in list.items() {
            tr {
                th scope="row" { a href={ "/runs/" (run.id) } { (run.layer) } }
                td { (run.kind.replace('_', "-")) }
                td { (parts::badge(&run.result)) @if let Some(counts) = &run.counts { " " (parts::counts(counts)) } }
                td.wide { (parts::change(&run.change)) }
                td { (parts::commit(scope, &run.commit)) }
                td.quiet { (parts::ago(run.queued_at)) }
                td.quiet { (parts::duration(run).unwrap_or_default()) }
            }
        }
    };
    let table = parts::table("runs", &["Layer", "Run", "Result", "Change", "Commit", "Queued", "Took"], rows);
    Ok(list.show(&viewer, &title, Tab::Runs, fields, table))
}

pub async fn applies(viewer: Viewer, Path(name): RepoPath, uri: Uri) -> Answer {
    let list = List::<Apply>::load(&viewer, &name, &uri).await?;
    let (scope, listing) = (&list.scope, &list.listing);
    let fields = html! {
        (layer_field(listing))
        (choice(listing, "result", "Result", Apply::RESULTS))
        (who_and_when_fields(listing))
    };
    let rows = html! {
        @for apply in list.items() {
            tr {
                th scope="row" {
                    a href={ "/runs/" (apply.run) } { (apply.layer) }
                    @if let Some(environment) = &apply.environment { small { (environment) } }
                }
                td { (parts::badge(&apply.result)) }
                td.quiet { (time(apply.at)) }
                td.wide { (parts::change(&apply.change)) }
                td {
                    @if let Some(counts) = &apply.counts { (parts::counts(counts)) }
                    small { "plan " code { (apply.plan_id) } " of " (parts::commit(scope, &apply.commit)) }
                }
                td.wide {
                    span.on-phone.quiet { "Approved by " }
                    @if apply.approvers.is_empty() { span.quiet { "nobody" } } @else { (apply.approvers.join(", ")) }
                    @if let Some(by) = &apply.r#override { div { span.badge.bad { "override by " (by.by) } small { (by.reason) } } }
                }
            }
        }
    };
    let table = parts::table("runs", &["Layer", "Result", "Time (UTC)", "Change", "Plan", "Approved by"], rows);
    Ok(list.show(&viewer, "Applies", Tab::Applies, fields, table))
}

pub async fn audit(viewer: Viewer, Path(name): RepoPath, uri: Uri) -> Answer {
    let list = List::<AuditEntry>::load(&viewer, &name, &uri).await?;
    let (listing, events) = (&list.listing, AuditEntry::events(&list.scope).await?);
    let fields = html! {
        (layer_field(listing))
        (choice(listing, "event", "Event", &events))
        (who_and_when_fields(listing))
    };
    let rows = html! {
        @for entry in list.items() {
            tr {
                th scope="row" { (time(entry.at)) }
                td { (parts::badge(&entry.event)) }
                td { (entry.actor.as_deref().unwrap_or_default()) }
                td.wide { @if let Some(change) = &entry.change { (parts::change(change)) } }
                td.wide {
                    @match (&entry.layer, &entry.run) {
                        (layer, Some(run)) => a href={ "/runs/" (run) } { (layer.as_deref().unwrap_or("run")) },
                        (layer, None) => (layer.as_deref().unwrap_or_default()),
                    }
                    " " span.quiet[entry.layer.is_some()] { (entry.summary) }
                }
            }
        }
    };
    let table = parts::table("audit", &["Time (UTC)", "Event", "Person", "Change", "Details"], rows);
    Ok(list.show(&viewer, "Audit trail", Tab::Audit, fields, table))
}

/// One page of a list, as a request asks for it.
struct List<T> {
    scope: Scope,
    listing: Listing,
    /// The error says which filter is wrong. It is shown under the form, where it can be put right.
    page: Result<Page<T>, String>,
}

impl<T: Listed> List<T> {
    async fn load(viewer: &Viewer, name: &(String, String), uri: &Uri) -> Result<Self, Refusal> {
        let (scope, listing) = (viewer.repo(name).await?, Listing::of::<T>(uri)?);
        let page = match listing.page(&scope, "").await {
            Err(Refusal::BadRequest(why)) => Err(why),
            page => Ok(page?),
        };
        Ok(Self { scope, listing, page })
    }

    fn items(&self) -> &[T] {
        self.page.as_ref().map_or(&[], |page| &page.items)
    }

    fn show(&self, viewer: &Viewer, title: &str, tab: Tab, fields: Markup, table: Markup) -> (StatusCode, Markup) {
        let Self { scope, listing, page } = self;
        let (path, query) = (format!("{}/{}", scope.path(), T::NAME), listing.query(None));
        let content = html! {
            .heading {
                h1 { (title) }
                @if page.is_ok() {
                    .actions {
                        a.button href={ (api::BASE) (path) ".csv" (query) } { "Export CSV" }
                        a.button href={ (api::BASE) (path) ".json" (query) } { "Export JSON" }
                    }
                }
            }
            form.filters action=(path) role="search" aria-label="Filters" {
                (fields)
                .actions { button { "Filter" } @if listing.is_filtered() { a href=(path) { "Clear" } } }
            }
            @match page {
                Err(why) => p.callout.bad role="alert" { (why) },
                Ok(page) => {
                    @if !page.ignored.is_empty() {
                        p.quiet { "Ignored, since this list has no such filter: " (page.ignored.join(", ")) }
                    }
                    @match (page.items.is_empty(), listing.is_filtered()) {
                        (true, true) => (parts::empty("Nothing matches", "Take a filter away to see more.")),
                        (true, false) => (parts::empty("Nothing yet", "Open a pull request that changes a layer.")),
                        (false, _) => (table),
                    }
                    nav.actions.pager aria-label="Pages" {
                        @if listing.before.is_some() { a.button href={ (path) (query) } { "Newest" } }
                        @if let Some(next) = &page.next { a.button href=(next) rel="next" { "Older" } }
                    }
                }
            }
        };
        let status = if page.is_ok() { StatusCode::OK } else { StatusCode::BAD_REQUEST };
        (status, Frame { viewer, title, within: Some((scope, tab)) }.around(content))
    }
}

fn time(at: DateTime<Utc>) -> Markup {
    html! { time datetime=(at.to_rfc3339()) { (at.format("%Y-%m-%d %H:%M:%S")) } }
}

fn layer_field(listing: &Listing) -> Markup {
    field(listing, "layer", "Layer or environment", "text")
}

fn who_and_when_fields(listing: &Listing) -> Markup {
    html! {
        (field(listing, "actor", "Person", "text"))
        (field(listing, "change", "Pull request or issue", "number"))
        (field(listing, "since", "From", "date"))
        (field(listing, "until", "To", "date"))
    }
}

fn field(listing: &Listing, name: &str, label: &str, kind: &str) -> Markup {
    html! { label { (label) input type=(kind) name=(name) value=[listing.text(name)] autocapitalize="none"; } }
}

fn choice(listing: &Listing, name: &str, label: &str, words: &[impl AsRef<str>]) -> Markup {
    html! {
        label {
            (label)
            select name=(name) {
                option value="" { "any" }
                @for word in words.iter().map(AsRef::as_ref) {
                    option value=(word) selected[listing.word(name).as_deref() == Some(word)] { (word.replace('_', " ")) }
                }
            }
        }
    }
}
