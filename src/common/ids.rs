//! Defines the ids and names by which the parts of Terrace refer to things. Each has a type of its own, so that one
//! cannot be passed for another. A layer, named below, is a root module or Terragrunt unit with one state.

use std::{borrow::Borrow, fmt, ops::Deref, sync::Arc};

use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};
use uuid::Uuid;

macro_rules! numbers {
    ($($(#[$doc:meta])* $name:ident($inner:ty);)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, sqlx::Type)]
        #[serde(transparent)]
        #[sqlx(transparent)]
        pub struct $name(pub $inner);

        impl From<$inner> for $name {
            fn from(id: $inner) -> Self {
                Self(id)
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    )*};
}

macro_rules! names {
    ($($(#[$doc:meta])* $name:ident;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(transparent)]
        pub struct $name(Arc<str>);

        impl $name {
            pub fn new(text: impl AsRef<str>) -> Self {
                Self(text.as_ref().into())
            }

            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl Deref for $name {
            type Target = str;

            fn deref(&self) -> &str {
                &self.0
            }
        }

        impl Borrow<str> for $name {
            fn borrow(&self) -> &str {
                &self.0
            }
        }

        impl From<String> for $name {
            fn from(text: String) -> Self {
                Self(text.into())
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    )*};
}

numbers! {
    /// GitHub's id of a repository, which outlasts renames.
    RepoId(i64);
    InstallationId(i64);
    /// GitHub's id of an account, which outlasts renames.
    UserId(i64);
    CommentId(i64);
    /// The number of a pull request or an issue within its repository.
    IssueNumber(i64);
    /// Terrace's id of a change: a pull request, or other work such as a push, whose layers are planned together.
    ChangeId(i64);
    /// The id of one run, such as a plan or an apply of one layer.
    RunId(Uuid);
    /// One process, from its start to its end.
    WorkerId(Uuid);
}

names! {
    /// A git object's id, in hex.
    Oid;
    /// A layer's name, such as `envs/prod/base`, `src:production`, or `.` for the repository's root.
    LayerName;
    /// A hash of the address of a layer's state. Locks and history follow it, so a folder can move.
    StateKey;
    /// A SHA-256 hash, in hex.
    Digest;
}

impl Digest {
    /// Each part is preceded by its length, so that two different lists never hash alike.
    pub fn of<T: AsRef<[u8]>>(parts: impl IntoIterator<Item = T>) -> Self {
        let mut hash = Sha256::new();
        for part in parts {
            hash.update((part.as_ref().len() as u64).to_be_bytes());
            hash.update(part);
        }
        hex::encode(hash.finalize()).into()
    }
}

/// A repository that the App is installed on.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Repo {
    pub id: RepoId,
    pub installation_id: InstallationId,
    /// `owner/name`
    pub full_name: String,
    /// Every login under which Terrace has known the repository's account, which may have been renamed. Empty unless
    /// the repository was read from the database.
    pub account_names: Vec<String>,
}

impl Repo {
    /// The login of the organisation or person that owns the repository.
    pub fn account(&self) -> &str {
        self.full_name.split_once('/').unwrap_or_default().0
    }

    pub fn names(&self) -> impl Iterator<Item = String> {
        repo_names(&self.full_name, &self.account_names)
    }
}

/// A repository's `owner/name`, and the same under each other name of its account. Settings that name any of these
/// hold for the repository, so that none lapses when the account is renamed.
pub fn repo_names(full_name: &str, account_names: &[String]) -> impl Iterator<Item = String> {
    let (_, name) = full_name.split_once('/').unwrap_or_default();
    std::iter::once(full_name.to_owned()).chain(account_names.iter().map(move |account| format!("{account}/{name}")))
}

/// A GitHub account, in the shape in which GitHub sends it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Person {
    pub id: UserId,
    pub login: String,
}

impl Person {
    /// Only Apps have brackets in their login. GitHub's own agent is the one App without them.
    pub fn is_bot(&self) -> bool {
        self.login.ends_with("[bot]") || self.login == "Copilot"
    }
}
