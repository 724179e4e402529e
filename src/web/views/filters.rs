//! Turns the values of a list's filters into what the database matches. A value that names nothing is refused with the
//! choices, since an empty list would read as "that never happened".

use std::collections::BTreeSet;

use chrono::{NaiveDate, NaiveTime};

use super::{Listing, Scope};
use crate::{
    common::ids::{ChangeId, IssueNumber},
    layers::{Selector, nearest},
    store::{
        self,
        history::{
            Period,
            choices::{self, KnownLayer},
        },
    },
    web::Refusal,
};

const MOST_SELECTORS: usize = 50;
const MOST_CHOICES: usize = 50;
const LONGEST_QUOTE: usize = 100;

pub const LAYER: (&str, &str) = ("layer", "A layer's name or folder, a glob, or an environment. May be repeated.");
pub const CHANGE: (&str, &str) = ("change", "The number of a pull request or an issue.");
pub const SINCE: (&str, &str) = ("since", "The first day, as `2026-03-01`, in UTC.");
pub const UNTIL: (&str, &str) = ("until", "The last day.");

/// What the `layer` values select, among the layers of today and of the past.
#[derive(Default)]
pub struct Selection {
    /// The layers that a value selects by name, folder or glob.
    pub named: BTreeSet<String>,
    pub environments: BTreeSet<String>,
    /// The layers that are in one of `environments`, or were when they last ran.
    in_environments: BTreeSet<String>,
}

/// The names of all layers that any of the `layer` values selects.
pub async fn layers(scope: &Scope, listing: &Listing) -> Result<Option<Vec<String>>, Refusal> {
    Ok(selection(scope, listing).await?.map(|it| Vec::from_iter(it.named.union(&it.in_environments).cloned())))
}

pub async fn selection(scope: &Scope, listing: &Listing) -> Result<Option<Selection>, Refusal> {
    let (db, repo, words) = (&scope.server.db, scope.repo.id, listing.texts("layer"));
    if words.is_empty() {
        return Ok(None);
    } else if words.len() > MOST_SELECTORS {
        return Err(Refusal::BadRequest(format!(
            "Give layer at most {MOST_SELECTORS} times. A glob selects many layers."
        )));
    }
    let mut known = choices::layers(db, repo).await?;
    let mut selection = Selection::default();
    for word in words {
        let selector = Selector::parse(word);
        if selection.add(&selector, &known) {
            continue;
        }
        known.extend(choices::applied_layers(db, repo).await?);
        if !selection.add(&selector, &known) {
            let environments = BTreeSet::from_iter(known.iter().filter_map(|layer| layer.environment.as_deref()));
            let all = BTreeSet::from_iter(known.iter().map(|layer| layer.name.as_str()));
            return Err(unknown("layer or environment", word, &Vec::from_iter(environments.into_iter().chain(all))));
        }
    }
    Ok(Some(selection))
}

impl Selection {
    /// Returns whether the selector selects any layer.
    fn add(&mut self, selector: &Selector, known: &[KnownLayer]) -> bool {
        let mut has_selected = false;
        for KnownLayer { name, dir, environment, .. } in known {
            let dir = dir.as_deref().unwrap_or_else(|| name.rsplit_once(':').map_or(name, |(dir, _)| dir));
            if selector.matches_parts(name, dir, None) {
                self.named.insert(name.clone());
            } else if selector.matches_parts(name, dir, environment.as_deref()) {
                self.environments.extend(environment.clone());
                self.in_environments.insert(name.clone());
            } else {
                continue;
            }
            has_selected = true;
        }
        has_selected
    }
}

/// The key of a layer's state.
pub async fn state(scope: &Scope, listing: &Listing) -> Result<Option<String>, Refusal> {
    let Some(text) = listing.text("state") else { return Ok(None) };
    let (db, repo) = (&scope.server.db, scope.repo.id);
    if let Some(layer) = store::overview::layer(db, repo, &text.to_lowercase()).await? {
        return Ok(Some(layer.state.to_string()));
    }
    let known = choices::layers(db, repo).await?;
    let states: BTreeSet<_> = known.into_iter().filter_map(|layer| Some((layer.name, layer.state?))).collect();
    Err(unknown("state", text, &Vec::from_iter(states.iter().map(|(name, state)| format!("{state} ({name})")))))
}

/// One of `choices`, which are in lower case with underscores.
pub fn word(listing: &Listing, name: &str, choices: &[impl AsRef<str>]) -> Result<Option<String>, Refusal> {
    let Some((text, word)) = listing.text(name).zip(listing.word(name)) else { return Ok(None) };
    match choices.iter().any(|choice| choice.as_ref() == word) {
        true => Ok(Some(word)),
        false => Err(unknown(name, text, choices)),
    }
}

/// A login in lower case.
pub async fn actor(scope: &Scope, listing: &Listing) -> Result<Option<String>, Refusal> {
    let Some(text) = listing.text("actor") else { return Ok(None) };
    let (db, repo, login) = (&scope.server.db, scope.repo.id, text.trim_start_matches('@').to_lowercase());
    let mut people = BTreeSet::from_iter(choices::actors(db, repo).await?);
    if !people.contains(&login) {
        people.extend(choices::authors_and_approvers(db, repo).await?);
    }
    match people.contains(&login) {
        true => Ok(Some(login)),
        false => Err(unknown("author, approver or other actor", text, &Vec::from_iter(people))),
    }
}

/// The id is looked up apart from the page, since the planner cannot tell how rare the result of a subquery is.
pub async fn change(scope: &Scope, listing: &Listing) -> Result<Option<ChangeId>, Refusal> {
    let Some(text) = listing.text("change") else { return Ok(None) };
    let (db, repo) = (&scope.server.db, scope.repo.id);
    if let Ok(number) = text.trim_start_matches('#').parse()
        && let Some(change) = store::changes::by_number(db, repo, IssueNumber(number)).await?
    {
        return Ok(Some(change));
    }
    let numbers = choices::change_numbers(db, repo).await?;
    let numbers: Vec<_> = numbers.iter().map(ToString::to_string).collect();
    Err(Refusal::BadRequest(format!(
        "Terrace knows no pull request or issue {} in this repository. {}",
        quoted(text),
        list(&numbers)
    )))
}

/// From the start of the day `since` to the end of the day `until`, in UTC.
pub fn period(listing: &Listing) -> Result<Period, Refusal> {
    let day = |name| {
        let parse = |text: &str| {
            let refusal = format!("{} is not a day. Write {name} as in 2026-03-01.", quoted(text));
            text.parse::<NaiveDate>().map_err(|_| Refusal::BadRequest(refusal))
        };
        listing.text(name).map(parse).transpose()
    };
    let (first, last) = (day("since")?, day("until")?);
    if let Some((first, last)) = first.zip(last).filter(|(first, last)| first > last) {
        return Err(Refusal::BadRequest(format!("The first day, {first}, is after the last day, {last}. Swap them.")));
    }
    let midnight = |day: NaiveDate| day.and_time(NaiveTime::MIN).and_utc();
    Ok(Period { start: first.map(midnight), end: last.and_then(|day| day.succ_opt()).map(midnight) })
}

fn unknown(what: &str, text: &str, choices: &[impl AsRef<str>]) -> Refusal {
    let guess = nearest(text, choices.iter().map(AsRef::as_ref)).map(|name| format!(" Did you mean {}?", quoted(name)));
    Refusal::BadRequest(format!("There is no {what} {}.{} {}", quoted(text), guess.unwrap_or_default(), list(choices)))
}

fn list(choices: &[impl AsRef<str>]) -> String {
    let named = Vec::from_iter(choices.iter().take(MOST_CHOICES).map(AsRef::as_ref)).join(", ");
    match choices.len() {
        0 => "There is none to choose from yet.".to_owned(),
        1..=MOST_CHOICES => format!("The choices are: {named}."),
        all => format!("The choices are: {named}, and {} more.", all - MOST_CHOICES),
    }
}

pub fn quoted(text: &str) -> String {
    format!("“{text:.LONGEST_QUOTE$}”")
}
