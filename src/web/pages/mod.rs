//! The dashboard's routes, and the frame around every page. Pages work without JavaScript, and maud escapes every value
//! that goes into them.

mod assets;
mod graph;
mod history;
mod home;
mod layer;
mod layers;
mod markdown;
mod parts;
mod pools;
mod resources;
mod run;

use std::sync::Arc;

use axum::{Router, routing::get};
use maud::{DOCTYPE, Markup, html};

pub use self::resources::search_box;
use super::{Site, Viewer, views::Scope};

pub fn routes() -> Router<Arc<Site>> {
    Router::new()
        .route("/", get(home::page))
        .route("/resources", get(resources::page))
        .route("/pools", get(pools::page))
        .route("/repos/{owner}/{name}", get(layers::overview))
        .route("/repos/{owner}/{name}/runs", get(history::runs))
        .route("/repos/{owner}/{name}/layers/{*layer}", get(layer::page))
        .route("/repos/{owner}/{name}/applies", get(history::applies))
        .route("/repos/{owner}/{name}/audit", get(history::audit))
        .route("/runs/{id}", get(run::page))
        .merge(assets::routes())
}

/// A page with a single message, which needs no sign-in.
pub fn notice(title: &str, body: Markup) -> Markup {
    document(title, html! {}, html! { main.notice #main { (assets::logo()) h1 { (title) } (body) } })
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Tab {
    Layers,
    Runs,
    Applies,
    Audit,
}

/// What surrounds the content of a page for someone who is signed in.
struct Frame<'a> {
    viewer: &'a Viewer,
    title: &'a str,
    within: Option<(&'a Scope, Tab)>,
}

impl Frame<'_> {
    fn around(self, content: Markup) -> Markup {
        self.with_head(html! {}, content)
    }

    fn with_head(self, head: Markup, content: Markup) -> Markup {
        let tabs = [
            (Tab::Layers, "", "Layers"),
            (Tab::Runs, "/runs", "Runs"),
            (Tab::Applies, "/applies", "Applies"),
            (Tab::Audit, "/audit", "Audit trail"),
        ];
        let body = html! {
            a.skip href="#main" { "Skip to the content" }
            header.top {
                .bar {
                    a.brand href="/" { (assets::logo()) span { "Terrace" } }
                    @if let Some((scope, _)) = self.within { a.repo href=(scope.path()) { (scope.repo.full_name) } }
                    (search_box())
                    form.account method="post" action="/auth/sign-out" {
                        @if let Some(person) = self.viewer.person() { span { (person.login) } }
                        button { "Sign out" }
                    }
                }
                @if let Some((scope, current)) = self.within {
                    nav.tabs aria-label="Repository" {
                        @for (tab, path, label) in tabs {
                            a href={ (scope.path()) (path) } aria-current=[(tab == current).then_some("page")] { (label) }
                        }
                        a href=(scope.github_url()) { "GitHub" }
                    }
                }
            }
            main #main { (content) }
        };
        match self.within {
            Some((scope, _)) => document(&format!("{} · {}", self.title, scope.repo.full_name), head, body),
            None => document(self.title, head, body),
        }
    }
}

fn document(title: &str, head: Markup, body: Markup) -> Markup {
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (title) " · Terrace" }
                link rel="icon" href=(assets::LOGO.url());
                link rel="stylesheet" href=(assets::STYLE.url());
                (head)
            }
            body { (body) }
        }
    }
}
