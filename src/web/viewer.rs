//! Authenticates a request, and asks GitHub which repositories its sender may read. Every page and API call gets its
//! repository through `Viewer`, so none can skip the check.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use axum::{
    extract::{FromRequestParts, OriginalUri},
    http::{header, request::Parts},
};
use futures_util::{StreamExt, TryStreamExt, stream};
use secrecy::{ExposeSecret, SecretString};

use super::{
    Refusal, Site, sign_in,
    views::{Scope, Shown},
};
use crate::{
    common::ids::{Digest, Person, Repo, RepoId, RunId},
    github::{self, Access, UserClient},
    server::Server,
    store,
};

/// How long GitHub's answers are cached, and so how long access that GitHub has withdrawn can still be used here.
const CACHE_FOR: Duration = Duration::from_secs(15);
const CHECKS_AT_ONCE: usize = 8;

/// The cache of GitHub's answers about each token, by the token's hash.
#[derive(Default)]
pub struct Accounts(Mutex<HashMap<Digest, Arc<Account>>>);

struct Account {
    since: Instant,
    person: Option<Person>,
    github: UserClient,
    readable: Mutex<HashMap<RepoId, Access>>,
}

/// The authenticated sender of a request.
pub struct Viewer {
    pub server: Arc<Server>,
    account: Arc<Account>,
    method: AuthMethod,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum AuthMethod {
    Session,
    Bearer,
}

impl FromRequestParts<Arc<Site>> for Viewer {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, site: &Arc<Site>) -> Result<Self, Refusal> {
        let (server, app) = (site.server.clone(), site.app().await?);
        let uri = parts.extensions.get::<OriginalUri>().map_or(&parts.uri, |original| &original.0);
        let sign_in =
            Refusal::SignIn { link: sign_in::link(&server, uri.path_and_query().map_or("/", |all| all.as_str())) };
        let (token, method) = match bearer(parts) {
            Some(token) => (token, AuthMethod::Bearer),
            None => {
                (sign_in::session_token(&server, &parts.headers).await?.ok_or(sign_in.clone())?, AuthMethod::Session)
            }
        };
        match site.accounts.of(&app, token).await {
            Err(github::Error::Rejected { status: 401 | 403, .. }) => Err(sign_in),
            account => Ok(Self { server, account: account?, method }),
        }
    }
}

impl Viewer {
    /// None for a token that is no person's, such as a workflow's.
    pub fn person(&self) -> Option<&Person> {
        self.account.person.as_ref()
    }

    pub async fn repo(&self, (owner, name): &(String, String)) -> Result<Scope, Refusal> {
        self.authorize(store::overview::named(&self.server.db, &format!("{owner}/{name}")).await?).await
    }

    /// A run of a repository that the viewer may read, and how much of it they are shown.
    pub async fn run(&self, id: &str) -> Result<(Scope, RunId, Shown), Refusal> {
        let (db, id) = (&self.server.db, RunId(id.parse().map_err(|_| Refusal::NotFound)?));
        let scope = self.authorize(store::history::repo_of(db, id).await?).await?;
        let is_whole = scope.access != Access::Public || store::history::has_public_plans(db, id).await?;
        Ok((scope, id, if is_whole { Shown::Whole } else { Shown::WithoutValues }))
    }

    /// A run whose log the viewer may read.
    pub async fn log(&self, id: &str) -> Result<(Scope, RunId), Refusal> {
        match self.run(id).await? {
            (scope, id, Shown::Whole) => Ok((scope, id)),
            (_, _, Shown::WithoutValues) => Err(Refusal::NotFound),
        }
    }

    /// The repositories that the viewer may read.
    pub async fn repos(&self) -> Result<Vec<Scope>, Refusal> {
        let mut repos = store::overview::installed(&self.server.db).await?;
        // GitHub lists the App's repositories only for a session's token, so for other tokens each repository is
        // checked.
        if self.method == AuthMethod::Session {
            let theirs: HashMap<_, _> = self.account.github.repositories().await?.into_iter().collect();
            repos.retain(|repo| theirs.contains_key(&repo.id));
            lock(&self.account.readable).extend(theirs.into_iter().filter_map(|(id, access)| Some((id, access?))));
        }
        let checks = stream::iter(repos).map(|repo| self.scope(repo)).buffered(CHECKS_AT_ONCE);
        let readable: Vec<_> = checks.try_collect().await?;
        Ok(readable.into_iter().flatten().collect())
    }

    async fn authorize(&self, repo: Option<Repo>) -> Result<Scope, Refusal> {
        self.scope(repo.ok_or(Refusal::NotFound)?).await?.ok_or(Refusal::NotFound)
    }

    async fn scope(&self, repo: Repo) -> github::Result<Option<Scope>> {
        Ok(self.access(&repo).await?.map(|access| Scope { server: self.server.clone(), repo, access }))
    }

    /// None if the viewer may not read the repository.
    async fn access(&self, repo: &Repo) -> github::Result<Option<Access>> {
        if let Some(known) = lock(&self.account.readable).get(&repo.id) {
            return Ok(Some(*known));
        }
        let github = &self.account.github;
        let Some(access) = github.access(repo).await? else { return Ok(None) };
        if self.method == AuthMethod::Bearer && !github.can_read_code(repo).await? {
            return Ok(None);
        }
        lock(&self.account.readable).insert(repo.id, access);
        Ok(Some(access))
    }
}

impl Accounts {
    async fn of(&self, app: &github::App, token: SecretString) -> github::Result<Arc<Account>> {
        let (key, since) = (Digest::of([token.expose_secret()]), Instant::now());
        let fresh = |account: &Account| account.since.elapsed() < CACHE_FOR;
        if let Some(account) = lock(&self.0).get(&key).filter(|account| fresh(account)) {
            return Ok(account.clone());
        }
        let github = app.user(token);
        let account = Arc::new(Account { since, person: github.person().await?, github, readable: Mutex::default() });
        let mut accounts = lock(&self.0);
        accounts.retain(|_, account| fresh(account));
        accounts.insert(key, account.clone());
        Ok(account)
    }
}

/// GitHub accepts the scheme `token` as well as `Bearer`, so scripts that were written for GitHub send either.
fn bearer(parts: &Parts) -> Option<SecretString> {
    let (scheme, token) = parts.headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    ["bearer", "token"].iter().any(|known| scheme.eq_ignore_ascii_case(known)).then(|| token.trim().into())
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
