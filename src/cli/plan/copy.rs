//! Copies what a layer needs from the user's checkout into a run's workspace, so that planning leaves the checkout as
//! it is.

use std::{fs, os::unix::fs::symlink, path::Path};

use anyhow::{Context as _, ensure};
use walkdir::WalkDir;

use crate::{
    git::{LFS_POINTER, WorkingTree},
    layers::{Layer, is_automatic_var_file, trusted::trusted_paths},
    runner::Workspace,
};

pub async fn layer(checkout: &WorkingTree, layer: &Layer, workspace: &Workspace) -> anyhow::Result<()> {
    let (repository, root, code) = (&checkout.repository, checkout.root(), workspace.code());
    let tree = repository.tree(&checkout.tree).await?;
    let exported = repository.export(&tree, &layer.checkout(&tree), &code).await?;
    repository.export(&tree, &trusted_paths(layer, &tree), &workspace.trusted()).await?;

    for (path, _) in &exported.submodules {
        ensure!(
            root.join(path).join(".git").exists(),
            "the submodule {path} is empty; run `git submodule update --init`"
        );
        folder(&root.join(path), &code.join(path)).with_context(|| format!("cannot copy {path}"))?;
    }
    for path in &exported.lfs_pointers {
        let content = fs::read(root.join(path)).with_context(|| format!("cannot copy {path}"))?;
        ensure!(!content.starts_with(LFS_POINTER), "{path} is only a Git LFS pointer; run `git lfs pull`");
        fs::write(code.join(path), content)?;
    }
    if layer.stack.is_some() {
        return Ok(());
    }
    for entry in fs::read_dir(root.join(&layer.dir))? {
        let entry = entry?;
        let copy = code.join(&layer.dir).join(entry.file_name());
        if entry.file_name().to_str().is_some_and(is_loaded_automatically) && copy.symlink_metadata().is_err() {
            eprintln!(
                "note: {} reads {}, which git ignores and a server would not have",
                layer.name,
                entry.file_name().display()
            );
            fs::copy(entry.path(), copy)?;
        }
    }
    Ok(())
}

/// Whether the engine reads this file without being told to. Without such files, the plan would differ from the one
/// that the engine makes in the checkout.
fn is_loaded_automatically(name: &str) -> bool {
    name == "terraform.tfstate" || is_automatic_var_file(name)
}

fn folder(from: &Path, to: &Path) -> anyhow::Result<()> {
    for entry in
        WalkDir::new(from).into_iter().filter_entry(|it| it.file_name() != ".git" && it.file_name() != ".terraform")
    {
        let entry = entry?;
        let copy = to.join(entry.path().strip_prefix(from)?);
        match entry.file_type() {
            kind if kind.is_dir() => fs::create_dir_all(copy)?,
            kind if kind.is_symlink() => symlink(entry.path().read_link()?, copy)?,
            _ => drop(fs::copy(entry.path(), copy)?),
        }
    }
    Ok(())
}
