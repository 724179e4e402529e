//! Explains a failure that comes from a file which the repository has, and the run was not given. A run gets only what
//! Terrace finds that its layer reads, and no reading of a script finds every path.

use std::{collections::BTreeSet, time::Duration};

use tokio::time::timeout;

use super::Run;
use crate::{
    layers::{Tree, path},
    run::{Failure, Outcome},
};

/// How shells, interpreters and the engines say that a file is missing, in lower case.
const MISSING: &[&str] = &[
    "no such file",
    "no file exists",
    "not found",
    "not exist",
    "cannot open",
    "can't open",
    "can't cd",
    "enoent",
    "not find",
    "cannot find",
];
const MOST_NAMED: usize = 5;
/// The explanation is not worth holding up the run's result for longer.
const WAIT_FOR_CODE: Duration = Duration::from_secs(20);

impl Run {
    /// Leaves any other outcome as it is.
    pub(super) async fn explain_missing_files(&self, outcome: Outcome) -> Outcome {
        let Outcome::Failed(failure) = &outcome else { return outcome };
        let said = failure.message.split_whitespace().collect::<Vec<_>>().join(" ").to_lowercase();
        if !MISSING.iter().any(|words| said.contains(words)) {
            return outcome;
        }
        let load = async { tokio::try_join!(self.code(&self.claimed.spec.source), self.own_layer()) };
        let Ok(Ok((code, layer))) = timeout(WAIT_FOR_CODE, load).await else { return outcome };
        let missing = withheld_paths(&failure.message, &layer.dir, &code.tree, &layer.checkout(&code.tree));
        if missing.is_empty() {
            return outcome;
        }
        let named: Vec<_> = missing.iter().take(MOST_NAMED).map(|path| format!("`{path}`")).collect();
        let message = format!(
            "The repository has {}, which this run was not given: Terrace did not find that the layer reads it. Add \
             it to the layer's `inputs` rule in .terrace.yml on the default branch.\n\n{}",
            named.join(", "),
            failure.message
        );
        Outcome::Failed(Failure { message, ..failure.clone() })
    }
}

/// The files and folders of `tree` that `message` names, and of which nothing is among the `given` paths.
fn withheld_paths(message: &str, dir: &str, tree: &Tree, given: &[String]) -> BTreeSet<String> {
    let words = message.split(|c: char| c.is_whitespace() || "\"'`‘’:,;=()[]<>".contains(c));
    let is_withheld = |found: &String| {
        (tree.get(found).is_some() || tree.is_folder(found)) && !given.iter().any(|file| path::is_within(file, found))
    };
    let in_repository = |word: &str| -> Option<String> {
        if word.starts_with('/') {
            return path::join(".", word.split_once("/run/code/")?.1).filter(is_withheld);
        }
        // A script may have changed to a folder above the layer's, or run in a copy that Terragrunt made.
        let bare = word.trim_start_matches("../");
        let from_above = path::upwards(dir).filter_map(|folder| path::join(folder, bare));
        path::join(dir, word).into_iter().chain(from_above).find(is_withheld)
    };
    words.map(|word| word.trim_end_matches('.')).filter(|word| word.contains('/')).filter_map(in_repository).collect()
}
