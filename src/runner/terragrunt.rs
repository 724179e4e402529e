//! Handles what differs for a Terragrunt unit (a layer with a `terragrunt.hcl`), whose engine Terragrunt starts in a
//! folder of its own.

use std::{fs, path::PathBuf};

use anyhow::Context as _;
use semver::Version;

use super::{Error, Output, Session, files::write_within, versions::Release};
use crate::{layers::Layer, run::Cause};

/// The first version in which `terragrunt run` is no experiment.
const OLDEST: Version = Version::new(0, 77, 22);
const CHOOSE_ANOTHER: &str =
    "Install a newer one on the worker, or pin one in `.terragrunt-version` or with the `version` rule.";

pub(super) fn refuse_if_too_old(terragrunt: &Release) -> Result<(), Error> {
    if terragrunt.version >= OLDEST || terragrunt.has_unknown_version() {
        return Ok(());
    }
    let message = format!("{terragrunt} is too old: Terrace needs Terragrunt {OLDEST} or later. {CHOOSE_ANOTHER}");
    Err(Error::failed(Cause::Setup, message))
}

/// The true cause of two errors of a Terragrunt that does not tell its version.
pub(super) fn explain(output: &Output) -> Option<String> {
    let errors = output.errors();
    if errors.contains(r#"no command named "run""#) || errors.contains("cli-redesign") {
        Some(format!("This Terragrunt is too old: Terrace needs {OLDEST} or later. {CHOOSE_ANOTHER}"))
    } else if errors.contains("version of Terragrunt (0.0.0) is not compatible") {
        let cause = "This build of Terragrunt calls its version `latest`, as conda-forge's does, so it fails every \
                     `terragrunt_version_constraint`. Install the binary that Terragrunt's makers release.";
        Some(cause.to_owned())
    } else {
        None
    }
}

impl Session<'_> {
    /// Makes an empty `.git` at the top of the code, which was exported without one. Terragrunt's `get_repo_root()`
    /// asks git, which takes an empty repository for an answer.
    pub(super) async fn mark_repository_root(&self) -> Result<(), Error> {
        if self.toolchain.terragrunt.is_none() {
            return Ok(());
        }
        let git = self.workspace.code().join(".git");
        let mark = self.workspace.visit(move |run| {
            ["objects", "refs"].into_iter().try_for_each(|folder| fs::create_dir_all(git.join(folder)))?;
            write_within(run, &git, "HEAD", b"ref: refs/heads/main\n")
        });
        Ok(mark.await.context("marking the repository's root")?)
    }

    /// Has Terragrunt generate the layer's folder, if the layer is a unit of a stack.
    pub(super) async fn generate_stack(&self, layer: &Layer) -> Result<(), Error> {
        let (Some(stack), Some(terragrunt)) = (&layer.stack, &self.toolchain.terragrunt) else { return Ok(()) };
        let mut in_stack = self.clone();
        in_stack.dir = self.workspace.code().join(&stack.dir).components().collect();
        let output = in_stack.command(&terragrunt.path).args(["stack", "generate"]).run().await?;
        self.expect_success(output, Cause::Setup).map(drop)
    }

    /// From now on the engine itself is started, in `working_dir`, with the same var files.
    pub(super) fn bypass_terragrunt(&mut self, working_dir: PathBuf) {
        self.var_files = self.var_files.iter().map(|file| self.path_for_engine(file)).collect();
        self.toolchain.terragrunt = None;
        self.dir = working_dir;
    }
}
