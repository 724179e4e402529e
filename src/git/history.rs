//! Answers questions about commits: refs, ancestry, merges, and the paths that changed.

use std::collections::{BTreeMap, BTreeSet};

use super::{Error, Repository, Result};
use crate::common::ids::Oid;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Merged {
    Tree(Oid),
    /// The paths in conflict. The list is empty if the two commits share no history.
    Conflict(Vec<String>),
}

impl Repository {
    /// Whether the repository has this object, and every object that it refers to.
    pub async fn has(&self, oid: &Oid) -> bool {
        self.has_all(&BTreeSet::from([oid])).await
    }

    pub async fn has_all(&self, oids: &BTreeSet<&Oid>) -> bool {
        // A fetch that is under way, or was killed, may have stored a commit without its files.
        let mut args = vec!["rev-list", "--quiet", "--objects", "--not", "--all", "--not", "--end-of-options"];
        args.extend(oids.iter().map(|oid| oid.as_str()));
        self.0.run(&args).await.is_ok()
    }

    /// The refs below a prefix such as `refs/heads/`, by the rest of their names.
    pub async fn refs(&self, prefix: &str) -> Result<BTreeMap<String, Oid>> {
        let output = self.0.run(&["for-each-ref", "--format=%(objectname) %(refname)", "--", prefix]).await?;
        let output = String::from_utf8_lossy(&output);
        let refs = output.lines().filter_map(|line| {
            let (oid, name) = line.split_once(' ')?;
            Some((name.strip_prefix(prefix)?.to_owned(), Oid::new(oid)))
        });
        Ok(refs.collect())
    }

    /// Merges `head` into `base` without a checkout. The same two commits give the same tree on every worker.
    pub async fn merge(&self, base: &Oid, head: &Oid) -> Result<Merged> {
        let args = ["merge-tree", "--write-tree", "--name-only", "--no-messages", "-z", "--end-of-options", base, head];
        let (clean, output) = match self.0.run_for_answer(&args).await {
            Err(Error::Failed { message, .. }) if message.contains("unrelated histories") => {
                return Ok(Merged::Conflict(Vec::new()));
            }
            answer => answer?,
        };
        let mut fields = output.split('\0').filter(|field| !field.is_empty());
        match fields.next() {
            Some(tree) if clean => Ok(Merged::Tree(Oid::new(tree))),
            Some(_) => Ok(Merged::Conflict(fields.map(str::to_owned).collect())),
            None => Err(Error::Failed { command: args[0].into(), message: format!("{base} or {head} is missing") }),
        }
    }

    /// None if the two commits share no history.
    pub async fn merge_base(&self, a: &Oid, b: &Oid) -> Result<Option<Oid>> {
        let (found, output) = self.0.run_for_answer(&["merge-base", "--end-of-options", a, b]).await?;
        Ok(found.then(|| Oid::new(output.trim())))
    }

    /// A commit counts as its own ancestor.
    pub async fn is_ancestor(&self, ancestor: &Oid, of: &Oid) -> Result<bool> {
        Ok(self.0.run_for_answer(&["merge-base", "--is-ancestor", "--end-of-options", ancestor, of]).await?.0)
    }

    /// The paths that differ between two commits or trees. A file that moved counts under both of its paths.
    pub async fn changed_paths(&self, a: &Oid, b: &Oid) -> Result<Vec<String>> {
        let output =
            self.0.run(&["diff-tree", "-r", "-z", "--name-only", "--no-renames", "--end-of-options", a, b]).await?;
        Ok(String::from_utf8_lossy(&output).split_terminator('\0').map(str::to_owned).collect())
    }

    /// The commits after `from` along the first parents of `to`, oldest first, each with the paths in which it differs
    /// from its first parent.
    pub async fn first_parents(&self, from: &Oid, to: &Oid) -> Result<Vec<(Oid, Vec<String>)>> {
        let range = format!("{from}..{to}");
        let options = "log --first-parent --reverse --diff-merges=first-parent --no-renames --raw -z --format=%H";
        let args: Vec<_> = options.split(' ').chain(["--end-of-options", &range, "--"]).collect();
        let output = self.0.run(&args).await?;
        let output = String::from_utf8_lossy(&output);

        let mut commits: Vec<(Oid, Vec<String>)> = Vec::new();
        let mut fields = output.split_terminator('\0');
        // Each path follows a field that starts with `:`, so no file's name can pass for a commit.
        while let Some(field) = fields.next() {
            match (field.trim_start().starts_with(':'), commits.last_mut()) {
                (true, Some((_, paths))) => paths.extend(fields.next().map(str::to_owned)),
                _ => commits.push((Oid::new(field.trim()), Vec::new())),
            }
        }
        Ok(commits)
    }
}
