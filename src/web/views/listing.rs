//! The query and the pagination that the lists of runs, applies and audit entries share.

use axum::http::Uri;
use chrono::{DateTime, SecondsFormat, Utc};
use schemars::JsonSchema;
use serde::Serialize;
use url::form_urlencoded;

use super::{
    Scope,
    filters::{LAYER, quoted},
};
use crate::{run::Counts, store::history::Window, web::Refusal};

const PAGE_SIZE: i64 = 50;
const MAX_PAGE_SIZE: i64 = 500;

/// An item of a list that only grows.
pub trait Listed: Serialize + Sized + Send + 'static {
    /// The filters in the form that the database takes.
    type Filter: Send + Sync;

    /// The last segment of the list's path.
    const NAME: &str;
    /// Each filter's name, and what it keeps.
    const FILTERS: &[(&str, &str)];
    const COLUMNS: &[&str];

    /// Refuses a value that names nothing.
    fn filter(scope: &Scope, listing: &Listing) -> impl Future<Output = Result<Self::Filter, Refusal>> + Send;
    /// Newest first.
    fn fetch(
        scope: &Scope,
        filter: &Self::Filter,
        window: Window,
    ) -> impl Future<Output = sqlx::Result<Vec<Self>>> + Send;
    /// The item's place in the list. `Window::before` takes this value to get the older items.
    fn position(&self) -> i64;
    /// The item as a row of CSV, in the order of `COLUMNS`.
    fn cells(self) -> Vec<String>;
}

/// The part of a list that a request asks for.
pub struct Listing {
    filters: Vec<(&'static str, String)>,
    ignored: Vec<String>,
    pub before: Option<i64>,
    limit: i64,
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "{T}Page")]
pub struct Page<T> {
    /// Newest first.
    pub items: Vec<T>,
    /// The URL of the older ones, if there are any.
    pub next: Option<String>,
    /// The parameters of the request that are no filters of this list, and had no effect.
    pub ignored: Vec<String>,
}

impl Listing {
    /// Parses the request's query. An empty value is no filter, because a form sends its empty fields too.
    pub fn of<T: Listed>(uri: &Uri) -> Result<Self, Refusal> {
        let mut listing = Self { filters: Vec::new(), ignored: Vec::new(), before: None, limit: PAGE_SIZE };
        for (name, value) in form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes()) {
            let name = name.trim().to_lowercase();
            match (&*name, value.trim(), T::FILTERS.iter().find(|(known, _)| *known == name)) {
                (_, "", _) => {}
                (_, value, Some(_)) if name != LAYER.0 && listing.text(&name).is_some_and(|first| first != value) => {
                    return Err(Refusal::BadRequest(format!("Give {name} once. Only layer may have several values.")));
                }
                (_, value, Some((name, _))) => listing.filters.push((name, value.to_owned())),
                ("before", value, _) => listing.before = Some(number(&name, value)?),
                ("limit", value, _) => listing.limit = number(&name, value)?.clamp(1, MAX_PAGE_SIZE),
                _ => listing.ignored.push(name),
            }
        }
        Ok(listing)
    }

    /// The first value of a filter.
    pub fn text(&self, name: &str) -> Option<&str> {
        self.filters.iter().find(|(known, _)| *known == name).map(|(_, value)| value.as_str())
    }

    /// A filter's value in lower case with underscores, since people also type capitals, spaces and dashes.
    pub fn word(&self, name: &str) -> Option<String> {
        self.text(name).map(|text| text.to_lowercase().replace([' ', '-'], "_"))
    }

    pub fn texts(&self, name: &'static str) -> Vec<&str> {
        self.filters.iter().filter(|(known, _)| *known == name).map(|(_, value)| value.as_str()).collect()
    }

    pub fn is_filtered(&self) -> bool {
        !self.filters.is_empty()
    }

    /// The filters as a URL's query, with its `?`. Empty if there are none.
    pub fn query(&self, before: Option<i64>) -> String {
        let mut query = form_urlencoded::Serializer::new(String::new());
        query.extend_pairs(&self.filters);
        query.extend_pairs((self.limit != PAGE_SIZE).then(|| ("limit", self.limit.to_string())));
        let query = query.extend_pairs(before.map(|before| ("before", before.to_string()))).finish();
        if query.is_empty() { query } else { format!("?{query}") }
    }

    /// Fetches the page. `base` goes before the repository's path in the URL of the next page.
    pub async fn page<T: Listed>(&self, scope: &Scope, base: &str) -> Result<Page<T>, Refusal> {
        let mut items = T::fetch(scope, &T::filter(scope, self).await?, self.window(self.limit + 1)).await?;
        let more = items.len() as i64 > self.limit && items.pop().is_some();
        let before = items.last().filter(|_| more).map(T::position);
        let next = before.map(|before| format!("{base}{}/{}{}", scope.path(), T::NAME, self.query(Some(before))));
        Ok(Page { items, next, ignored: self.ignored.clone() })
    }

    /// The first of the pages in which an export reads the list.
    pub fn window_for_export(&self) -> Window {
        self.window(MAX_PAGE_SIZE)
    }

    fn window(&self, limit: i64) -> Window {
        Window { before: self.before.unwrap_or(i64::MAX), limit }
    }
}

pub(super) fn number(name: &str, text: &str) -> Result<i64, Refusal> {
    text.parse()
        .map_err(|_| Refusal::BadRequest(format!("Give {name} as a whole number, which {} is not.", quoted(text))))
}

/// A cell for a value that may be missing.
pub(super) fn cell(value: Option<impl ToString>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}

pub(super) fn time_cell(at: Option<DateTime<Utc>>) -> String {
    cell(at.map(|at| at.to_rfc3339_opts(SecondsFormat::Secs, true)))
}

/// The cells of the columns `add`, `change` and `destroy`.
pub(super) fn count_cells(counts: Option<Counts>) -> [String; 3] {
    counts.map(|counts| [counts.add, counts.change, counts.destroy].map(|count| count.to_string())).unwrap_or_default()
}

/// The cells of the columns `import`, `moved` and `forget`, which count what changes only in the state.
pub(super) fn state_count_cells(counts: Option<Counts>) -> [String; 3] {
    counts.map(|counts| [counts.import, counts.moved, counts.forget].map(|count| count.to_string())).unwrap_or_default()
}
