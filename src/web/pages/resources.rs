//! The search for resources: its box, its results, and the list of one layer's resources.

use axum::http::Uri;
use maud::{Markup, html};

use super::{Frame, parts};
use crate::{
    common::text::count,
    web::{
        Refusal, Viewer,
        views::{LayerResources, Resource, ResourceQuery, SearchResults},
    },
};

const HINT: &str = "Give a resource's address, type, name or cloud id, or a part of one.";

/// The box at the top of every page.
pub fn search_box() -> Markup {
    html! {
        form.search action="/resources" role="search" aria-label="Resources" {
            input type="search" name="q" placeholder="Find a resource" aria-label="Find a resource" autocapitalize="none";
        }
    }
}

pub async fn page(viewer: Viewer, uri: Uri) -> Result<Markup, Refusal> {
    let asked = ResourceQuery::of(&uri)?;
    let results = match asked.text.is_empty() {
        true => None,
        false => Some(SearchResults::of(&viewer.server, &viewer.repos().await?, &asked, "").await?),
    };
    Ok(Frame { viewer: &viewer, title: "Find a resource", within: None }.around(html! {
        h1 { "Find a resource" }
        form.filters action="/resources" {
            label { "Address, type, name or cloud id" input type="search" name="q" value=(asked.text) autocapitalize="none"; }
            .actions { button { "Find" } }
        }
        @match &results {
            None => (parts::empty("Which layer manages it?", HINT)),
            Some(results) => (found(results)),
        }
    }))
}

fn found(results: &SearchResults) -> Markup {
    let rows = html! {
        @for resource in &results.items {
            tr {
                th scope="row" { (address_and_id(resource)) }
                td.wide {
                    a.name href=(parts::layer_path(&resource.repository, &resource.state)) { (resource.layer) }
                    small { (resource.repository) }
                }
                td.wide { (last_change(resource)) }
            }
        }
    };
    let layers = |number: i64| count(number as usize, "layer");
    html! {
        @if results.items.is_empty() {
            (parts::empty("No live resource matches", &format!("{HINT} Other attributes are not searched.")))
        } @else {
            (parts::table("resources", &["Resource", "Layer", "Last touched by"], rows))
        }
        @if let Some(next) = &results.next { nav.actions.pager aria-label="Pages" { a.button href=(next) rel="next" { "More" } } }
        @if results.layers_unread > 0 {
            p.callout.warn { "The newest state backup of " (layers(results.layers_unread)) " has not been read yet, so this may be out of date." }
        }
        @if results.layers_without_backup > 0 {
            p.quiet {
                (layers(results.layers_without_backup)) " could not be searched. A layer's resources are known once Terrace has applied it."
            }
        }
    }
}

/// The section of a layer's page.
pub fn of_layer(resources: &LayerResources) -> Markup {
    let rows = html! {
        @for resource in &resources.items { tr { th scope="row" { (address_and_id(resource)) } td.wide { (last_change(resource)) } } }
    };
    html! {
        section #resources {
            .heading {
                h2 { "Resources " @if resources.as_of.is_some() { span.count { (resources.total) } } }
                @if let Some(at) = resources.as_of { small { "From the state backup taken " (parts::ago(at)) } }
            }
            @match resources.as_of {
                None => (parts::rows_or(html! {}, "Not known yet. They are read from the state backup after an apply.")),
                Some(_) if resources.items.is_empty() => (parts::rows_or(html! {}, "None.")),
                Some(_) => (parts::table("resources", &["Resource", "Last touched by"], rows)),
            }
            @if let Some(next) = &resources.next { p.more { a href={ (next) "#resources" } rel="next" { "More resources" } } }
        }
    }
}

fn address_and_id(resource: &Resource) -> Markup {
    html! {
        code { (resource.address) }
        @if let Some(id) = &resource.id { small { (id) } }
        @if resource.retired { small.warn { "Terrace no longer manages this state." } }
        @else if resource.outdated { small.warn { "A later apply may have changed or destroyed it." } }
    }
}

fn last_change(resource: &Resource) -> Markup {
    html! {
        @match &resource.last_change {
            Some(last) => { (parts::change(&last.change)) small { "applied " (parts::ago(last.applied_at)) } }
            None => span.quiet { "no change that Terrace knows of" },
        }
    }
}
