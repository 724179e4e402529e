//! Reads a user's checkout, including uncommitted changes, for the commands that need no server.

use std::{
    ffi::OsString,
    fs,
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, Result, bail, ensure};

use super::{Error, Git, Repository};
use crate::{
    common::ids::Oid,
    layers::{Catalog, Config, Entry, Kind, Layer, ServerRules, path},
};

/// The folders that engines download into. They are left out even if `.gitignore` does not list them.
const DOWNLOADS: [&str; 2] = [":(exclude,glob)**/.terraform/**", ":(exclude,glob)**/.terragrunt-cache/**"];

/// The files that `git add --all` would commit, stored as a tree in a temporary folder. The checkout is not written to.
pub struct WorkingTree {
    pub repository: Repository,
    /// The tree's id, to pass to methods of `repository` such as `export`.
    pub tree: Oid,
    /// The folder that was passed to `open`, relative to the repository's root.
    pub opened_in: String,
    /// False for a folder outside any git repository, which is then taken for a repository's root.
    pub is_repository: bool,
}

/// A layer (a root module with one state) that reads a changed file. The files that a layer reads are its inputs.
pub struct Affected {
    pub layer: Arc<Layer>,
    /// For each input that changed, the chain of references from that input to the layer.
    pub reasons: Vec<Vec<String>>,
}

impl WorkingTree {
    /// Opens the repository that contains this folder. A folder outside any repository is treated as a repository's
    /// root.
    pub async fn open(dir: &Path) -> Result<Self> {
        let dir = dir.canonicalize().with_context(|| format!("cannot open `{}`", dir.display()))?;
        if !dir.is_dir() {
            bail!("`{}` is not a folder", dir.display());
        }
        let scratch = tempfile::tempdir()?;
        let args =
            ["rev-parse", "--path-format=absolute", "--show-toplevel", "--git-path", "objects", "--git-path", "index"];
        let answer = Git::checkout(&dir, Vec::new(), None).run(&args).await;
        let is_repository = answer.is_ok();
        let git = match answer {
            Ok(answer) => {
                let answer = String::from_utf8_lossy(&answer);
                let [root, objects, index] = answer.lines().collect::<Vec<_>>()[..] else {
                    bail!("git does not say where the repository is: {answer}");
                };
                let env = redirect_writes(scratch.path(), objects, Path::new(index))?;
                Git::checkout(Path::new(root), env, Some(scratch))
            }
            Err(Error::Failed { message, .. }) if message.contains("not a git repository") => {
                let env = vec![("GIT_DIR", scratch.path().into()), ("GIT_WORK_TREE", dir.clone().into())];
                let git = Git::checkout(&dir, env, Some(scratch));
                git.run(&["init", "--quiet", "--template="]).await?;
                git
            }
            Err(error) => return Err(error.into()),
        };

        // `git add` exits with 1 if it had to leave something out, such as a nested repository with no commit.
        let options =
            "-c core.splitIndex=false -c core.safecrlf=false -c core.compression=0 add --all --ignore-errors -- .";
        git.run_for_answer(&options.split(' ').chain(DOWNLOADS).collect::<Vec<_>>()).await?;
        let tree = git.run(&["-c", "core.splitIndex=false", "write-tree"]).await?;
        Ok(Self {
            tree: Oid::new(String::from_utf8_lossy(&tree).trim()),
            opened_in: path::join(".", &dir.strip_prefix(&git.dir).unwrap_or(Path::new("")).to_string_lossy())
                .unwrap_or_default(),
            is_repository,
            repository: Repository(Arc::new(git)),
        })
    }

    pub fn require_repository(&self) -> Result<()> {
        ensure!(
            self.is_repository,
            "`{}` is not in a git repository; run this in a clone of yours",
            self.root().display()
        );
        Ok(())
    }

    /// The checkout's top folder.
    pub fn root(&self) -> &Path {
        self.repository.path()
    }

    pub async fn config(&self) -> Result<Arc<Config>> {
        Ok(self.repository.config(&self.tree).await??)
    }

    pub async fn catalog(&self) -> Result<Arc<Catalog>> {
        let catalog = self.repository.catalog(&self.tree, &*self.config().await?, &ServerRules::default()).await??;
        // A plain folder with layers is a repository's export, and one without is the wrong place.
        if catalog.layers().is_empty() {
            self.require_repository()?;
        }
        Ok(catalog)
    }

    /// Turns a path that the user typed into a path from the repository's root. A relative path starts at the user's
    /// folder, unless it exists only from the root, like the paths that git prints.
    pub fn locate(&self, typed: &Path) -> Result<String> {
        let real = |path: &Path| Some(path.parent()?.canonicalize().ok()?.join(path.file_name()?));
        let absolute: PathBuf = real(typed).filter(|_| typed.is_absolute()).unwrap_or_else(|| typed.to_owned());
        let found = match absolute.strip_prefix(self.root()) {
            Ok(inside) => path::join(".", &inside.to_string_lossy()),
            Err(_) if typed.is_absolute() => None,
            Err(_) => {
                let [from_folder, from_root] =
                    [&*self.opened_in, "."].map(|dir| path::join(dir, &typed.to_string_lossy()));
                let exists = |path: &String| self.root().join(path).symlink_metadata().is_ok();
                let has_folder = |path: &String| path::parent(path) != "." && exists(&path::parent(path).to_owned());
                let mut candidates = from_folder.iter().chain(&from_root);
                candidates
                    .clone()
                    .find(|it| exists(it))
                    .or_else(|| candidates.find(|it| has_folder(it)))
                    .cloned()
                    .or(from_folder)
            }
        };
        found.with_context(|| format!("`{}` lies outside the repository", typed.display()))
    }

    /// The layers whose inputs differ from those at the merge base of `reference` and `HEAD`, in order; and the layers
    /// that have been removed since.
    pub async fn affected_since(&self, reference: &str) -> Result<(Vec<Affected>, Vec<Arc<Layer>>)> {
        self.require_repository()?;
        let base = self.repository.merge_base(&Oid::new(reference), &Oid::new("HEAD")).await;
        let base =
            base.with_context(|| format!("cannot compare with `{reference}`; a shallow clone has to fetch it first"))?;
        let base = base.with_context(|| format!("`{reference}` shares no history with HEAD; is the clone shallow?"))?;
        // If discovery fails at the merge base, there is nothing to compare with, so every layer is affected.
        let before =
            self.repository.catalog(&base, &*self.config().await?, &ServerRules::default()).await?.unwrap_or_default();
        let now = self.catalog().await?;

        let affected = now.layers().iter().map(|layer| {
            let earlier = before.get(&layer.name).or_else(|| before.by_state(&layer.state));
            let changed = layer.inputs.differing(&earlier.map(|old| old.inputs.clone()).unwrap_or_default());
            // Only the earlier layer can say why it read a file that is no input any more.
            let reader = |path: &str| earlier.filter(|_| !layer.inputs.contains(path)).unwrap_or(layer);
            Affected { layer: layer.clone(), reasons: changed.iter().map(|path| reader(path).why(path)).collect() }
        });
        let removed = before.layers().iter().filter(|old| !now.carries_on(old, &before)).cloned().collect();
        Ok((affected.filter(|found| !found.reasons.is_empty()).collect(), removed))
    }

    /// The layers that a change to these files or folders would affect, in order. The paths need not exist.
    pub async fn affected_by(&self, paths: &[String]) -> Result<Vec<Affected>> {
        let tree = self.repository.tree(&self.tree).await?;
        let is_new = |path: &&String| !tree.is_folder(path) && path::upwards(path).all(|part| tree.get(part).is_none());
        // A path that does not exist yet is added as an empty file, to see which layers would read it.
        let catalog = if paths.iter().any(|path| is_new(&path)) {
            let empty = self.repository.0.run(&["hash-object", "-w", "--stdin"]).await?;
            let empty = Entry { kind: Kind::File, oid: Oid::new(String::from_utf8_lossy(&empty).trim()) };
            let mut with_new_files = (*tree).clone();
            paths.iter().filter(is_new).for_each(|path| with_new_files.insert(path, empty.clone()));
            Arc::new(
                self.repository
                    .discover(Arc::new(with_new_files), &*self.config().await?, &ServerRules::default())
                    .await??,
            )
        } else {
            self.catalog().await?
        };

        // Through a linked folder, the file that changes is the one that the link leads to.
        let real =
            |path: &String| tree.resolve(path::parent(path)).target.map(|dir| path::child(&dir, path::name(path)));
        let paths: Vec<_> = paths.iter().filter_map(real).collect();
        let affected = catalog.layers().iter().map(|layer| {
            let inputs = paths.iter().flat_map(|path| layer.inputs.touched_by(path));
            Affected { layer: layer.clone(), reasons: inputs.map(|input| layer.why(input)).collect() }
        });
        Ok(affected.filter(|found| !found.reasons.is_empty()).collect())
    }
}

/// Makes git read the repository's objects and index, but write only to `scratch`.
fn redirect_writes(scratch: &Path, objects: &str, index: &Path) -> Result<Vec<(&'static str, OsString)>> {
    fs::create_dir_all(scratch.join("objects/info"))?;
    fs::write(scratch.join("objects/info/alternates"), objects)?;
    if let Ok(original) = fs::metadata(index) {
        // Git trusts what the index says of a file only if the index is the newer of the two.
        fs::write(scratch.join("index"), fs::read(index)?)?;
        fs::File::open(scratch.join("index"))?.set_modified(original.modified()?)?;
    }
    Ok(vec![("GIT_OBJECT_DIRECTORY", scratch.join("objects").into()), ("GIT_INDEX_FILE", scratch.join("index").into())])
}
