//! The page of one layer: its open changes, inputs, history, resources and backups, beside what its code and its rules say.

use axum::{extract::Path, http::Uri};
use bytesize::ByteSize;
use maud::{Markup, html};

use super::{Frame, Tab, home, parts, resources};
use crate::{
    common::text::count,
    web::{
        Refusal, Viewer,
        api::LayerPath,
        views::{Condition, Input, LayerCode, LayerDetails, LayerLink, Reason, ResourceQuery, Scope, Setting},
    },
};

/// More inputs than this are folded away.
const INPUTS_SHOWN: usize = 12;

pub async fn page(viewer: Viewer, Path((owner, name, layer)): LayerPath, uri: Uri) -> Result<Markup, Refusal> {
    let scope = viewer.repo(&(owner, name)).await?;
    let details = LayerDetails::of(&viewer, &scope, &layer, &ResourceQuery::of(&uri)?, "").await?;
    let LayerDetails { layer, code, .. } = &details;
    Ok(Frame { viewer: &viewer, title: &layer.name, within: Some((&scope, Tab::Layers)) }.around(html! {
        .heading {
            h1 { (layer.name) " " (parts::badge(parts::condition(layer.condition))) }
            span.quiet { (meaning(layer.condition)) }
        }
        (lock_and_freezes(&details))
        @for problem in code.iter().flat_map(|code| &code.problems) { p.callout.warn { (problem) } }
        (facts(&scope, &details))
        .columns {
            .stack {
                (open_changes(&details))
                @if let Some(code) = code { (inputs(&scope, code)) }
                (history(&scope, &details))
                (resources::of_layer(&details.resources))
                (backups(&scope, &details))
            }
            aside.stack {
                @match code {
                    Some(code) => {
                        (neighbours(&scope, code))
                        (settings("Rules", &code.rules))
                        (settings("Settings", &code.settings))
                    }
                    None if details.code_unavailable => {
                        (parts::empty("Its code cannot be read just now", "Load the page again in a moment to see its inputs, owners and rules."))
                    }
                    None => (parts::empty(&format!("Not on {}", layer.branch), "Inputs, owners and rules are shown for a layer that is on its branch.")),
                }
            }
        }
    }))
}

fn meaning(condition: Condition) -> &'static str {
    match condition {
        Condition::Absent => "It is only in a pull request so far, or was destroyed or is ignored.",
        Condition::Applying => "An apply is queued or running.",
        Condition::Locked => "A pull request has begun to apply, and is not merged.",
        Condition::Pending => "Its branch has changes that are not applied yet.",
        Condition::Drifting => "A check for drift found changes, or failed.",
        Condition::Applied => "Its branch is applied.",
        Condition::Unchanged => "Terrace has had nothing to apply.",
    }
}

fn lock_and_freezes(details: &LayerDetails) -> Markup {
    html! {
        @for entry in details.attention.iter().filter(|entry| matches!(entry.reason, Reason::Locked | Reason::Frozen)) {
            p.callout.held {
                @match &entry.change {
                    Some(holder) => {
                        strong { "Locked" } " " (parts::ago(entry.since)) " by " (parts::change(holder)) ". "
                        "No other change can apply this layer until that pull request is merged or closed."
                    }
                    None => {
                        strong { "Frozen" } " " (parts::ago(entry.since)) " by " (entry.author.as_deref().unwrap_or_default()) ": "
                        a href=(entry.github_url) { (entry.title) } ". "
                        "Applies are blocked until " code { "terrace unfreeze" } "."
                    }
                }
            }
        }
    }
}

fn facts(scope: &Scope, LayerDetails { layer, code, .. }: &LayerDetails) -> Markup {
    html! {
        dl.card.facts {
            @if let Some(environment) = &layer.environment { (parts::fact("Environment", html! { (environment) })) }
            (parts::fact("Branch", html! { (layer.branch) @if let Some(code) = code { " " (parts::commit(scope, &code.commit)) } }))
            @if let Some(code) = code {
                (parts::fact("Folder", html! { code { (code.dir) } }))
                (parts::fact("Owners", html! {
                    @match &code.owners {
                        Some(owners) => {
                            (owners.names.join(", ")) " "
                            a href={ (file_url(scope, code, &owners.file)) "#L" (owners.line) } { "CODEOWNERS line " (owners.line) }
                        }
                        None => span.quiet { "none in CODEOWNERS" },
                    }
                }))
            }
            (parts::fact("Last apply", html! {
                @match &layer.last_apply {
                    Some(last) => { a href={ "/runs/" (last.run) } { (parts::ago(last.at)) } " " (parts::commit(scope, &last.commit)) }
                    None => span.quiet { "none by Terrace" },
                }
            }))
        }
    }
}

fn file_url(scope: &Scope, code: &LayerCode, path: &str) -> String {
    let segments: Vec<_> = path.split('/').map(|segment| crate::github::segment(segment).to_string()).collect();
    format!("{}/blob/{}/{}", scope.github_url(), code.commit, segments.join("/"))
}

fn open_changes(details: &LayerDetails) -> Markup {
    let rows = html! {
        @for open in &details.layer.changes {
            @let entry = details.attention.iter().find(|it| it.reason != Reason::Locked && it.change.as_ref() == Some(&open.change));
            li.entry {
                div {
                    div { (parts::change(&open.change)) }
                    @match entry { Some(entry) => (home::status(entry)), None => (parts::badge(&open.status)), }
                }
                @if let Some(entry) = entry { (home::run_and_age(entry)) }
            }
        }
    };
    html! { section { h2 { "Open changes" } (parts::rows_or(rows, "No open change touches this layer.")) } }
}

fn inputs(scope: &Scope, code: &LayerCode) -> Markup {
    let (shown, folded) = code.inputs.split_at(code.inputs.len().min(INPUTS_SHOWN));
    let list = |inputs: &[Input]| {
        html! {
            ul.files {
                @for input in inputs {
                    li {
                        a href=(file_url(scope, code, &input.path)) { code { (input.path) } } " "
                        span.quiet { @if input.through.is_empty() { "its own code" } @else { "through " (input.through.join(" → ")) } }
                    }
                }
            }
        }
    };
    html! {
        section {
            .heading {
                h2 { "Inputs " span.count { (code.inputs.len()) } }
                small { "A change to any of these files plans the layer." }
            }
            .card {
                (list(shown))
                @if !folded.is_empty() { details { summary { (count(folded.len(), "more file")) } (list(folded)) } }
                @if !code.evidence.is_empty() { p.footnote { "Terrace found this layer by: " (code.evidence.join(", ")) } }
            }
        }
    }
}

fn history(scope: &Scope, details: &LayerDetails) -> Markup {
    let rows = html! {
        @for run in &details.runs {
            li.entry {
                div {
                    a.name href={ "/runs/" (run.id) } { (parts::kind(&run.kind)) } " " (parts::badge(&run.result))
                    small { (parts::change(&run.change)) }
                }
                .trailing {
                    @if let Some(counts) = &run.counts { (parts::counts(counts)) }
                    span.quiet { (parts::ago(run.queued_at)) }
                }
            }
        }
    };
    html! {
        section {
            .heading {
                h2 { "History" }
                @if !details.runs.is_empty() { a href={ (scope.path()) "/runs?state=" (details.layer.state) } { "All its runs" } }
            }
            (parts::rows_or(rows, "Terrace has not planned this layer yet."))
        }
    }
}

fn backups(scope: &Scope, details: &LayerDetails) -> Markup {
    let layer = shlex::try_quote(&details.layer.name).unwrap_or_default();
    let rows = html! {
        @for backup in &details.backups {
            li.entry {
                div {
                    a href={ "/runs/" (backup.run) } { (parts::exact_time(backup.taken_at)) }
                    @if backup.errored { " " span.badge.bad { "the backend refused this state" } }
                }
                .trailing.quiet { (ByteSize(backup.bytes as u64)) }
            }
        }
        @if !details.backups.is_empty() {
            li.quiet { "On the server, " code { "terrace state get " (scope.repo.full_name) " " (layer) } " prints the newest." }
        }
    };
    html! { section { h2 { "State backups" } (parts::rows_or(rows, "None yet. Terrace takes one after each apply.")) } }
}

fn neighbours(scope: &Scope, code: &LayerCode) -> Markup {
    let item = |name: &str, layers: &[LayerLink]| {
        html! {
            li {
                small { (name) }
                @if layers.is_empty() { span.quiet { "no layer" } }
                @for layer in layers { div { a href=(parts::layer_path(&scope.repo.full_name, &layer.state)) { (layer.name) } } }
            }
        }
    };
    html! {
        section {
            h2 { "Other layers" }
            ul.card.rows {
                (item("It reads the outputs of", &code.reads))
                (item("Its outputs are read by", &code.read_by))
                (item("It is applied after", &code.after))
            }
        }
    }
}

/// The keys that differ from their defaults come first, and stand out.
fn settings(title: &str, settings: &[Setting]) -> Markup {
    let (defaults, set): (Vec<_>, Vec<_>) = settings.iter().partition(|setting| setting.is_default);
    html! {
        section {
            h2 { (title) }
            dl.card.pairs.settings {
                @for setting in set.into_iter().chain(defaults) {
                    dt { code { (setting.key) } }
                    dd { @if setting.is_default { (setting.value) " " span.quiet { "(default)" } } @else { strong { (setting.value) } } }
                }
            }
        }
    }
}
