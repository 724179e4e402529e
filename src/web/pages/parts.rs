//! Small pieces of HTML that several pages use, such as badges, links and times.

use chrono::{DateTime, TimeDelta, Utc};
use maud::{Markup, html};

use crate::{
    run::Counts,
    web::views::{Change, Condition, Run, Scope},
};

/// The class that colours a status, a result, a condition or an event. The word is always shown too.
pub fn tone(word: &str) -> &'static str {
    match word {
        "applied" | "passed" | "ready" | "approved" => "good",
        "applying" | "planning" | "running" | "planned" => "busy",
        "pending" | "needs approval" | "waiting" | "queued" | "drifting" | "drifted" | "stale" | "warned" => "warn",
        "failed" | "apply failed" | "interrupted" | "blocked" | "denied" | "overridden" => "bad",
        "locked" | "frozen" => "held",
        _ => "quiet",
    }
}

pub fn badge(word: &str) -> Markup {
    let word = word.replace('_', " ");
    html! { span class={ "badge " (tone(&word)) } { (word) } }
}

pub fn condition(condition: Condition) -> &'static str {
    match condition {
        Condition::Absent => "absent",
        Condition::Applying => "applying",
        Condition::Locked => "locked",
        Condition::Pending => "pending",
        Condition::Drifting => "drifting",
        Condition::Applied => "applied",
        Condition::Unchanged => "unchanged",
    }
}

/// A run's kind, to start a sentence with.
pub fn kind(kind: &str) -> &'static str {
    match kind {
        "plan" => "Plan",
        "apply" => "Apply",
        _ => "Force-unlock",
    }
}

/// A layer's page goes by the key of its state, so that links outlast a move of its folder.
pub fn layer_path(repository: &str, state: &str) -> String {
    format!("/repos/{repository}/layers/{state}")
}

/// The change's title, number and author.
pub fn change(change: &Change) -> Markup {
    html! {
        span.change {
            @match &change.url { Some(url) => a href=(url) { (change.title) }, None => (change.title), }
            " " span.byline { (number_and_author(change.number, change.author.as_deref())) }
        }
    }
}

/// `#12 by alice`, or as much of that as is known.
pub fn number_and_author(number: Option<i64>, author: Option<&str>) -> String {
    let parts = [number.map(|number| format!("#{number}")), author.map(|author| format!("by {author}"))];
    parts.into_iter().flatten().collect::<Vec<_>>().join(" ")
}

/// The first few names as code, and a count of the others.
pub fn codes(names: &[String], shown: usize) -> Markup {
    html! {
        @for (place, name) in names.iter().take(shown).enumerate() { @if place > 0 { ", " } code { (name) } }
        @if names.len() > shown { " and " (names.len() - shown) " more" }
    }
}

/// One item of a `dl.facts`.
pub fn fact(name: &str, value: Markup) -> Markup {
    html! { div { dt { (name) } dd { (value) } } }
}

/// A card of list items, or of the sentence `none` if there are no items.
pub fn rows_or(items: Markup, none: &str) -> Markup {
    html! { ul.card.rows { @if items.0.is_empty() { li.quiet { (none) } } @else { (items) } } }
}

pub fn commit(scope: &Scope, id: &str) -> Markup {
    html! { a.commit href={ (scope.github_url()) "/commit/" (id) } { code { (format!("{id:.7}")) } } }
}

pub fn counts(counts: &Counts) -> Markup {
    let main = [("+", counts.add, "good"), ("~", counts.change, "warn"), ("-", counts.destroy, "bad")];
    let in_state = [(counts.import, "imported"), (counts.moved, "moved"), (counts.forget, "forgotten")];
    html! {
        span.counts {
            @if counts.is_empty() { span.quiet { "no changes" } } @else {
                @for (sign, count, tone) in main { span class=(if count == 0 { "quiet" } else { tone }) { (sign) (count) } " " }
                @for (count, what) in in_state { @if count > 0 { (count) " " (what) " " } }
            }
        }
    }
}

pub fn exact_time(at: DateTime<Utc>) -> String {
    at.format("%Y-%m-%d %H:%M:%S UTC").to_string()
}

pub fn ago(at: DateTime<Utc>) -> Markup {
    let age = Utc::now() - at;
    let words = match age.num_minutes() {
        ..1 => "just now".to_owned(),
        minutes @ ..60 => format!("{minutes} min ago"),
        _ if age < TimeDelta::days(2) => format!("{} h ago", age.num_hours()),
        _ if age < TimeDelta::days(30) => format!("{} days ago", age.num_days()),
        _ => at.format("%-d %b %Y").to_string(),
    };
    html! { time datetime=(at.to_rfc3339()) title=(exact_time(at)) { (words) } }
}

pub fn duration(run: &Run) -> Option<String> {
    Some(match (run.ended_at? - run.started_at?).num_seconds() {
        ..1 => "< 1 s".to_owned(),
        seconds @ ..60 => format!("{seconds} s"),
        seconds => format!("{} min {} s", seconds / 60, seconds % 60),
    })
}

/// On a narrow screen each row becomes a card, with the row's first cell as its heading.
pub fn table(class: &str, headings: &[&str], rows: Markup) -> Markup {
    html! {
        .card { table class=(class) { thead { tr { @for heading in headings { th scope="col" { (heading) } } } } tbody { (rows) } } }
    }
}

pub fn empty(title: &str, hint: &str) -> Markup {
    html! { .card.empty { strong { (title) } p { (hint) } } }
}
