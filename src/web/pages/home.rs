//! The home page: what needs attention, beside the viewer's repositories and pools.

use std::collections::HashMap;

use maud::{Markup, html};

use super::{Frame, parts, pools};
use crate::{
    common::text::count,
    web::{
        Refusal, Viewer,
        views::{Attention, Entry, Group, Pool, Reason, Repository},
    },
};

/// The other layers of a change are folded away.
const LAYERS_SHOWN: usize = 5;
/// Of the resources that a plan would lose, and of edited files.
const NAMES_SHOWN: usize = 3;

pub async fn page(viewer: Viewer) -> Result<Markup, Refusal> {
    let scopes = viewer.repos().await?;
    let attention = Attention::of(&viewer, &scopes).await?;
    let repos = Repository::all(&viewer, &scopes, &attention).await?;
    let pools = Pool::serving(&viewer, &scopes).await?;
    Ok(Frame { viewer: &viewer, title: "What needs attention", within: None }.around(html! {
        h1 { "What needs attention" }
        .columns {
            .stack {
                @if repos.is_empty() {
                    (parts::empty("No repositories yet", "Those that the App is installed on, and that you can read, appear here."))
                } @else if attention.items.is_empty() {
                    (parts::empty("Nothing needs attention", "Nothing waits, has failed or is running, and no layer is locked or frozen."))
                }
                @for entries in attention.items.chunk_by(|a, b| a.group() == b.group()) {
                    @let subjects = by_subject(entries);
                    section {
                        h2 { (heading(entries[0].group())) " " span.count { (subjects.len()) } }
                        .cards { @for entries in &subjects { (card(entries)) } }
                    }
                }
            }
            aside.stack {
                @if !repos.is_empty() {
                    section { h2 { "Repositories" } ul.card.rows { @for repo in &repos { (repository(repo)) } } }
                }
                @if !pools.is_empty() {
                    section { h2 { "Runner pools" } ul.card.rows { @for pool in &pools { (pools::in_brief(pool)) } } }
                }
            }
        }
    }))
}

fn heading(group: Group) -> &'static str {
    match group {
        Group::Yours => "Waiting for you",
        Group::Wrong => "Failed or drifted",
        Group::Waiting => "Waiting",
        Group::Running => "Running",
        Group::Held => "Locked or frozen",
    }
}

/// The entries of each change or freeze, in the order of their first entries.
fn by_subject(entries: &[Entry]) -> Vec<Vec<&Entry>> {
    let (mut subjects, mut places) = (Vec::<Vec<_>>::new(), HashMap::new());
    for entry in entries {
        let place = *places.entry((&entry.github_url, &entry.title, &entry.author)).or_insert(subjects.len());
        match subjects.get_mut(place) {
            Some(subject) => subject.push(entry),
            None => subjects.push(vec![entry]),
        }
    }
    // What would lose resources must not be among the layers that are folded away.
    let order = |entry: &Entry| (entry.destroys.is_empty() && entry.replaces.is_empty(), entry.layer.clone());
    subjects.iter_mut().for_each(|subject| subject.sort_by_cached_key(|entry| order(entry)));
    subjects
}

fn card(entries: &[&Entry]) -> Markup {
    let (first, (shown, folded)) = (entries[0], entries.split_at(entries.len().min(LAYERS_SHOWN)));
    html! {
        article.card.subject {
            header {
                h3 { @if first.reason == Reason::Frozen { "Freeze: " } (first.title) }
                small {
                    a href={ "/repos/" (first.repository) } { (first.repository) } " "
                    (parts::number_and_author(first.change.as_ref().and_then(|it| it.number), first.author.as_deref()))
                }
                a.button href=(first.github_url) aria-label={ "Open on GitHub: " (first.title) } { "Open on GitHub" }
            }
            ul.rows { @for entry in shown { (line(entry)) } }
            @if !folded.is_empty() {
                details { summary { (count(folded.len(), "more layer")) } ul.rows { @for entry in folded { (line(entry)) } } }
            }
        }
    }
}

fn line(entry: &Entry) -> Markup {
    html! {
        li.entry {
            div {
                @if let (Some(layer), Some(state)) = (&entry.layer, &entry.state) {
                    a.name href=(parts::layer_path(&entry.repository, state)) { (layer) } " "
                } @else if !entry.files.is_empty() {
                    span.name { "Edit to " (parts::codes(&entry.files, NAMES_SHOWN)) } " "
                }
                (status(entry))
            }
            (run_and_age(entry))
        }
    }
}

/// The entry's status in words, and what it would destroy.
pub fn status(entry: &Entry) -> Markup {
    html! {
        @if entry.reason == Reason::Drifted { (parts::badge("drifted")) " " }
        (parts::badge(&entry.status)) " " span.quiet { (entry.detail) }
        @for (verb, addresses) in [("Destroys", &entry.destroys), ("Replaces", &entry.replaces)] {
            @if !addresses.is_empty() { .loss.bad { strong { (verb) } " " (parts::codes(addresses, NAMES_SHOWN)) } }
        }
    }
}

pub fn run_and_age(entry: &Entry) -> Markup {
    html! {
        .trailing {
            @if let Some(counts) = &entry.counts { (parts::counts(counts)) }
            span.quiet { (parts::ago(entry.since)) }
            @if let Some(run) = &entry.run { a href={ "/runs/" (run) } { "See the run" } }
        }
    }
}

fn repository(repo: &Repository) -> Markup {
    let of_changes = [(repo.failed, "failed"), (repo.waiting, "waiting"), (repo.running, "running")];
    let of_layers = [(repo.pending, "pending"), (repo.locked, "locked"), (repo.drifting, "drifting")];
    let flags = of_changes.into_iter().chain(of_layers.map(|(count, word)| (count as usize, word)));
    html! {
        li {
            .heading {
                a.name href={ "/repos/" (repo.name) } { (repo.name) }
                small { (count(repo.layers as usize, "layer")) }
            }
            .badges {
                @for (count, word) in flags.filter(|(count, _)| *count > 0) {
                    span class={ "badge " (parts::tone(word)) } { (count) " " (word) }
                }
                @if repo.frozen { (parts::badge("frozen")) }
                @if repo.up_to_date { span.badge.good { "up to date" } }
            }
        }
    }
}
