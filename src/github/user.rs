//! Signs people in with GitHub, and asks GitHub which repositories a token's holder can read.

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, de::IgnoredAny};
use sha2::{Digest, Sha256};

use super::{
    App, Error, InstallationInfo, Result,
    client::{Caller, Client},
    segment,
};
use crate::common::ids::{Person, Repo, RepoId};

/// Signs a person in by GitHub's OAuth web flow, with PKCE.
pub struct SignIn<'a> {
    app: &'a App,
    client_id: &'a str,
    client_secret: &'a SecretString,
    callback: String,
}

/// Makes calls with the token of a person or a script.
pub struct UserClient(Client);

#[derive(Deserialize)]
struct RepoBody {
    id: RepoId,
    private: bool,
    permissions: Option<Permissions>,
}

#[derive(Deserialize)]
struct Permissions {
    push: bool,
}

/// On what grounds someone can read a repository.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    Writer,
    /// They were let into a private repository, and cannot write to it.
    Reader,
    /// The repository is public, and they cannot write to it.
    Public,
}

impl RepoBody {
    fn access(&self) -> Access {
        match &self.permissions {
            Some(Permissions { push: true }) => Access::Writer,
            _ if self.private => Access::Reader,
            _ => Access::Public,
        }
    }
}

impl App {
    /// None if the App's client id and secret are not configured.
    pub fn sign_in(&self, callback: String) -> Option<SignIn<'_>> {
        let (client_id, client_secret) = (&self.credentials.client_id, &self.credentials.client_secret);
        Some(SignIn { app: self, client_id: client_id.as_deref()?, client_secret: client_secret.as_ref()?, callback })
    }

    pub fn user(&self, token: SecretString) -> UserClient {
        UserClient(Client::new(self.client.transport.clone(), Caller::User(token)))
    }
}

impl SignIn<'_> {
    /// The page on GitHub to send the person to. `verifier` is the PKCE secret, which `exchange` needs again.
    pub fn url(&self, state: &str, verifier: &str) -> String {
        format!(
            "{}/login/oauth/authorize?client_id={}&redirect_uri={}&state={state}&code_challenge={}&code_challenge_method=S256",
            self.app.urls().web(),
            segment(self.client_id),
            segment(&self.callback),
            BASE64_URL_SAFE_NO_PAD.encode(Sha256::digest(verifier)),
        )
    }

    /// Exchanges the code from GitHub's callback for the person's token.
    pub async fn exchange(&self, code: &str, verifier: &str) -> Result<SecretString> {
        #[derive(Deserialize)]
        struct Answer {
            access_token: Option<SecretString>,
            #[serde(default)]
            error: String,
        }
        let form = [
            ("client_id", self.client_id),
            ("client_secret", self.client_secret.expose_secret()),
            ("redirect_uri", &self.callback),
            ("code", code),
            ("code_verifier", verifier),
        ];
        let request =
            self.app.client.transport.http.post(format!("{}/login/oauth/access_token", self.app.urls().web()));
        let response = request.header("accept", "application/json").form(&form).send().await;
        let response = response.map_err(Error::unavailable)?;
        let status = response.status().as_u16();
        let answer: Answer = response.json().await.map_err(Error::unavailable)?;
        answer.access_token.ok_or(Error::Rejected { status, message: answer.error })
    }
}

impl UserClient {
    /// None for a valid token that is no person's, such as a workflow's.
    pub async fn person(&self) -> Result<Option<Person>> {
        match self.0.get::<Person>("/user").await {
            Err(Error::Forbidden { .. }) => Ok(None),
            person => person.map(Some),
        }
    }

    /// None if the token cannot see the repository. The id is compared, since a name can pass to another repository.
    pub async fn access(&self, repo: &Repo) -> Result<Option<Access>> {
        let found = match self.0.get::<RepoBody>(&format!("/repos/{}", repo.full_name)).await {
            Err(error) if is_denial(&error) => return Ok(None),
            found => found?,
        };
        Ok((found.id == repo.id).then(|| found.access()))
    }

    /// Whether the token can read the repository's code. A token that may only read issues, say, has `access` too.
    pub async fn can_read_code(&self, repo: &Repo) -> Result<bool> {
        match self.0.get::<IgnoredAny>(&format!("/repos/{}/branches?per_page=1", repo.full_name)).await {
            Err(error) if is_denial(&error) => Ok(false),
            found => found.map(|_| true),
        }
    }

    /// The App's repositories that the person has access to, each with that access if the list gives it. This works
    /// only with a token from [`SignIn`].
    pub async fn repositories(&self) -> Result<Vec<(RepoId, Option<Access>)>> {
        let installations: Vec<InstallationInfo> = self.0.get_all("/user/installations", Some("installations")).await?;
        let mut found = Vec::new();
        for installation in installations.iter().filter(|installation| installation.suspended_at.is_none()) {
            let route = format!("/user/installations/{}/repositories", installation.id);
            let listed = self.0.get_all::<RepoBody>(&route, Some("repositories")).await?;
            found.extend(listed.iter().map(|repo| (repo.id, repo.permissions.is_some().then(|| repo.access()))));
        }
        Ok(found)
    }
}

fn is_denial(error: &Error) -> bool {
    matches!(error, Error::NotFound | Error::Forbidden { .. } | Error::Rejected { status: 403, .. })
}
