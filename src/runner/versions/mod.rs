//! Chooses a layer's engine and its version, and finds or downloads that program.

mod constraint;
mod http;
mod installed;
mod outdated;
mod registry;
mod releases;
mod request;
#[cfg(test)]
mod tests;

use std::{
    fmt, fs,
    path::{Path, PathBuf},
};

use anyhow::Context;
use semver::Version;
use serde::{Deserialize, Serialize};

pub use self::{
    constraint::Constraint,
    outdated::Row,
    releases::Downloads,
    request::{ToolchainRequest, VersionRequest},
};
use self::{installed::InstalledVersions, releases::Releases};
use super::files::small_text;
use crate::{
    common::programs::on_path,
    layers::{Dependencies, Engine, RunSettings},
};

/// One version of one program. Shown as `tofu 1.11.5`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Release {
    pub engine: Engine,
    pub version: Version,
}

/// A release that is on this machine.
#[derive(Clone, Debug)]
pub struct Program {
    pub release: Release,
    pub path: PathBuf,
}

/// The programs that run a layer.
#[derive(Clone, Debug)]
pub struct Toolchain {
    /// tofu or terraform.
    pub engine: Program,
    pub terragrunt: Option<Program>,
}

/// The releases that made a plan. They are saved with the plan, which no other version can apply.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Selection {
    pub engine: Release,
    pub terragrunt: Option<Release>,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{origin} asks for the version {text:?}, but {why}.")]
    BadPin { origin: String, text: String, why: String },
    #[error(
        "{wanted}, which {origin} asks for, is not installed{found} and cannot be downloaded: {why}. \
         Install it on the worker's PATH, or choose another with the `engine` and `version` rules."
    )]
    Unavailable { wanted: String, origin: String, found: String, why: String },
    #[error(
        "{wanted}, which {origin} asks for, cannot be downloaded: {why}. The {program} on the worker's PATH does not \
         tell its version (conda-forge's Terragrunt calls itself `latest`), so Terrace cannot tell whether it is the \
         required one. Replace it with the official release."
    )]
    UnknownVersion { wanted: String, origin: String, program: &'static str, why: String },
}

/// Finds engines for all runs of a process.
pub struct Versions {
    folder: PathBuf,
    default: Option<Engine>,
    installed_versions: InstalledVersions,
    releases: Releases,
}

impl Versions {
    /// Downloads are kept in `folder`, which runs must be able to read and execute, but not to write.
    /// `default` is `TERRACE_ENGINE`.
    pub fn new(folder: PathBuf, default: Option<Engine>, downloads: Downloads) -> Self {
        // Terragrunt runs the units whatever the default is, and can run nothing else.
        let default = default.filter(|engine| *engine != Engine::Terragrunt);
        Self { folder, default, installed_versions: InstalledVersions::default(), releases: Releases::new(downloads) }
    }

    /// The programs to plan with. `code` is the checkout's root, and `dir` the layer's folder in it.
    pub async fn choose(
        &self,
        code: &Path,
        dir: &str,
        settings: &RunSettings,
        dependencies: &Dependencies,
    ) -> Result<Toolchain, Error> {
        self.provide_all(self.toolchain_request(code, dir, settings, dependencies)?).await
    }

    /// The very versions that made a plan.
    pub async fn exactly(&self, selection: &Selection) -> Result<Toolchain, Error> {
        let request = |release: &Release| {
            // A build that does not tell its version was taken because any would do, and may have been replaced since.
            let constraint = if release.has_unknown_version() {
                Constraint::default()
            } else {
                Constraint::exactly(release.version.clone())
            };
            VersionRequest::new(release.engine, constraint, "the saved plan".to_owned())
        };
        let terragrunt = selection.terragrunt.as_ref().map(request);
        self.provide_all(ToolchainRequest { engine: request(&selection.engine), terragrunt }).await
    }

    /// The programs and versions that a layer asks for, whether or not they can be had.
    pub fn toolchain_request(
        &self,
        code: &Path,
        dir: &str,
        settings: &RunSettings,
        dependencies: &Dependencies,
    ) -> Result<ToolchainRequest, Error> {
        let default = match self.default {
            Some(engine @ (Engine::Tofu | Engine::Terraform)) => engine,
            _ if on_path("tofu").is_empty() => Engine::Terraform,
            _ => Engine::Tofu,
        };
        ToolchainRequest::of(dir, settings, dependencies, default, |file| small_text(code, file))
    }

    /// The engine's programs on `PATH`, in the order of `PATH`.
    pub async fn installed(&self, engine: Engine) -> Vec<Program> {
        let mut programs = Vec::new();
        for path in on_path(program_name(engine)) {
            if let Some(version) = self.installed_versions.version_of(&path).await {
                programs.push(Program { release: Release { engine, version }, path });
            }
        }
        programs
    }

    async fn provide_all(&self, requested: ToolchainRequest) -> Result<Toolchain, Error> {
        let engine = self.provide(&requested.engine).await?;
        let terragrunt = match &requested.terragrunt {
            Some(request) => Some(self.provide(request).await?),
            None => None,
        };
        Ok(Toolchain { engine, terragrunt })
    }

    async fn provide(&self, request: &VersionRequest) -> Result<Program, Error> {
        let installed = self.installed(request.engine).await;
        if let Some(program) = installed.iter().find(|it| request.allows_any() || request.allows(&it.release.version)) {
            return Ok(program.clone());
        }
        self.download(request).await.map_err(|why| {
            let (wanted, origin, why) = (request.to_string(), request.origin.clone(), format!("{why:#}"));
            if installed.iter().any(|program| program.release.has_unknown_version()) {
                return Error::UnknownVersion { wanted, origin, program: program_name(request.engine), why };
            }
            let found = installed.first().map(|program| format!(" (only {} is)", program.release.version));
            Error::Unavailable { wanted, origin, found: found.unwrap_or_default(), why }
        })
    }

    async fn download(&self, request: &VersionRequest) -> anyhow::Result<Program> {
        let named = request.named_version().cloned();
        // The list comes before earlier downloads, so that what one layer pins does not decide for another.
        let version = match named.clone().filter(|_| request.is_exact()) {
            Some(version) => version,
            None => match self.releases.list(request.engine).await {
                Ok(released) => request.best_of(&released).or(named).context("no release matches")?,
                Err(error) => named.or_else(|| request.best_of(&self.downloaded(request.engine))).ok_or(error)?,
            },
        };
        let path = self.path_of(request.engine, &version);
        let release = Release { engine: request.engine, version };
        self.releases.install(&release, &path).await?;
        Ok(Program { release, path })
    }

    fn downloaded(&self, engine: Engine) -> Vec<Version> {
        let folders = fs::read_dir(self.folder.join(program_name(engine))).into_iter().flatten().flatten();
        let versions = folders.filter_map(|folder| folder.file_name().to_str()?.parse().ok());
        versions.filter(|version| self.path_of(engine, version).exists()).collect()
    }

    fn path_of(&self, engine: Engine, version: &Version) -> PathBuf {
        self.folder.join(program_name(engine)).join(version.to_string()).join(program_name(engine))
    }
}

impl Release {
    /// Whether the program did not tell its version. conda-forge's Terragrunt answers `latest`.
    pub fn has_unknown_version(&self) -> bool {
        self.version.to_string() == installed::UNKNOWN_VERSION
    }
}

impl Toolchain {
    pub fn selection(&self) -> Selection {
        let terragrunt = self.terragrunt.as_ref().map(|program| program.release.clone());
        Selection { engine: self.engine.release.clone(), terragrunt }
    }
}

impl fmt::Display for Release {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", program_name(self.engine), self.version)
    }
}

impl fmt::Display for Selection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.engine)?;
        self.terragrunt.iter().try_for_each(|terragrunt| write!(f, " with {terragrunt}"))
    }
}

pub fn program_name(engine: Engine) -> &'static str {
    match engine {
        Engine::Tofu => "tofu",
        Engine::Terraform => "terraform",
        Engine::Terragrunt => "terragrunt",
    }
}

/// This machine's system and processor, as Go and so all releases name them: `linux_amd64`.
pub fn platform() -> String {
    let system = std::env::consts::OS.replace("macos", "darwin");
    let processor = std::env::consts::ARCH.replace("x86_64", "amd64").replace("aarch64", "arm64");
    format!("{system}_{processor}")
}
