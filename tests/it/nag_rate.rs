//! Replays the history of repositories, and counts the commits that would have waited for a go-ahead.
//! `docs/measurements.md` has the command and its result.

use std::{path::Path, process::Command, sync::Arc};

use terrace::{
    common::ids::Oid,
    git::{Fetched, Repository},
    layers::{
        Catalog, Config, ServerRules, Tree,
        powers::{Comparison, Hosts, Known},
    },
};

#[derive(Default)]
struct Counts {
    affecting: usize,
    held: usize,
    /// Not held, but with a call of a module that the server would have to download and read.
    unread: usize,
}

struct Commit {
    id: Oid,
    tree: Arc<Tree>,
    catalog: Arc<Catalog>,
}

/// None if the layers cannot be found, as when the clone lacks a file.
async fn read(repository: &Repository, id: &str) -> Option<Commit> {
    let id = Oid::new(id);
    let catalog = repository.catalog(&id, &Config::default(), &ServerRules::default()).await.ok()?.ok()?;
    Some(Commit { tree: repository.tree(&id).await.ok()?, catalog, id })
}

/// Takes `after` for a pull request with credentials, and `before` for the default branch.
async fn replay(repository: &Repository, before: &Commit, after: &Commit, counts: &mut Counts) {
    let earlier = |name| before.catalog.get(name);
    let layers = after.catalog.layers().iter();
    let affected: Vec<_> =
        layers.filter(|it| earlier(&it.name).is_none_or(|old| old.inputs != it.inputs)).cloned().collect();
    if affected.is_empty() {
        return;
    }
    let nothing = Fetched::default();
    let analyses = repository.powers(&after.tree, &affected, &nothing).await.unwrap();
    let mut comparison = Comparison::new(Hosts::Count, &"https://github.com".parse().unwrap());
    let same: Vec<_> = affected.iter().filter_map(|layer| earlier(&layer.name)).cloned().collect();
    comparison.add(Known::of(&repository.powers(&before.tree, &same, &nothing).await.unwrap()));
    if analyses.iter().any(|analysis| !comparison.new_powers(analysis).is_empty()) {
        comparison.add(Known::of(&repository.powers(&before.tree, before.catalog.layers(), &nothing).await.unwrap()));
    }
    let new: Vec<_> = analyses.iter().flat_map(|analysis| comparison.new_powers(analysis)).collect();
    counts.affecting += 1;
    if let Some(power) = new.first() {
        counts.held += 1;
        println!("  {:.10} has {}, such as {} at {}", after.id.as_str(), new.len(), power.what, power.place);
    } else if !analyses.iter().all(|analysis| comparison.knows_all_of(analysis)) {
        counts.unread += 1;
    }
}

#[tokio::test]
#[ignore = "needs clones of repositories"]
async fn at_most_one_in_twenty_commits_waits_for_a_go_ahead() {
    let clones = std::env::var("REPLAY_CLONES").expect("REPLAY_CLONES lists git folders, separated by spaces");
    let commits = std::env::var("REPLAY_COMMITS").unwrap_or("100".into());
    let mut total = Counts::default();
    for clone in clones.split_whitespace() {
        let log = ["--git-dir", clone, "rev-list", "--first-parent", "--reverse", "--max-count", &commits, "HEAD"];
        let log = String::from_utf8(Command::new("git").args(log).output().unwrap().stdout).unwrap();
        let (repository, mut counts, mut before) = (Repository::open_bare(Path::new(clone)), Counts::default(), None);
        for id in log.lines() {
            let after = read(&repository, id).await;
            if let (Some(before), Some(after)) = (&before, &after) {
                replay(&repository, before, after, &mut counts).await;
            }
            before = after;
        }
        println!("{clone}: {} of {} held, {} more with modules to read", counts.held, counts.affecting, counts.unread);
        total.affecting += counts.affecting;
        total.held += counts.held;
        total.unread += counts.unread;
    }
    println!("In all: {} of {} held, {} more with modules to read", total.held, total.affecting, total.unread);
    assert!(total.affecting > 0 && total.held * 20 <= total.affecting);
}
