//! Where one check runs: a folder of its own, with a copy of the code. The sandbox keeps the plan out of the check's
//! folder and the check out of the plan's, so neither can alter what the other reads.

use std::{
    ffi::OsStr,
    fs, io,
    path::{Path, PathBuf},
};

use anyhow::{Context as _, ensure};

use super::{
    copy::{copy_code, copy_trusted},
    tool_dir::ToolDir,
};
use crate::{
    common::programs::on_path,
    layers::{
        Check, Layer, Tool, path,
        trusted::{TrustedFiles, is_code},
        values_of,
    },
    runner::files,
    runner::{Command, Session, sandbox::Grant},
};

pub(super) struct CheckContext<'a> {
    pub layer: &'a Layer,
    pub check: &'a Check,
    /// Starts commands in the layer's folder of the copy.
    pub session: Session<'a>,
    /// Holds `code`, `home` and `plan.json`.
    folder: PathBuf,
}

impl<'a> CheckContext<'a> {
    /// Makes the folder and copies the files. `number` is the check's position in the layer's list.
    pub async fn create(
        session: &Session<'a>,
        layer: &'a Layer,
        number: usize,
        check: &'a Check,
    ) -> anyhow::Result<Self> {
        let workspace = session.workspace;
        let folder = workspace.root().join(format!("check-{number}"));
        // A plan that starts over has filled the folder before.
        if folder.exists() {
            let folder = folder.clone();
            tokio::task::spawn_blocking(move || files::remove(&folder)).await?;
        }
        let (code, trusted, copy) = (workspace.code(), workspace.trusted(), folder.join("code"));
        let mut session = confined_session(session, &folder, copy.join(&layer.dir).components().collect())?;
        if matches!(check.tool, Tool::Tflint | Tool::Trivy | Tool::Tfsec | Tool::Checkov | Tool::Terrascan) {
            session.sandbox = session.sandbox.map(|sandbox| sandbox.offline().into());
        }
        if check.tool == Tool::Checkov {
            session.grants.extend(checkov_python_grants());
        }

        let (trusted_files, dir) = (TrustedFiles::of(layer, check), session.dir.clone());
        // conftest and infracost read only the plan, and would take settings from stray files such as `.env`.
        let needs_code = !matches!(check.tool, Tool::Conftest | Tool::Infracost);
        let fill = move || {
            if let Some(trusted_files) = &trusted_files {
                copy_trusted(&trusted, &copy, trusted_files)?;
            }
            if needs_code {
                copy_code(&code, &copy, |file| {
                    trusted_files.as_ref().is_some_and(|trusted_files| trusted_files.only_from_default_branch(file))
                })?;
            }
            fs::create_dir_all(dir)
        };
        workspace.visit_whole(fill).await.with_context(|| format!("copying the code for the check {}", check.name))?;
        Ok(Self { layer, check, session, folder })
    }

    /// The root of the copy.
    pub fn code(&self) -> PathBuf {
        self.folder.join("code")
    }

    pub fn home(&self) -> PathBuf {
        self.folder.join("home")
    }

    /// The folder of the copy that holds the layer's Terraform code. Fails if there is no code, since every linter
    /// would pass an empty folder.
    pub fn terraform_dir(&self) -> anyhow::Result<ToolDir<'_>> {
        let tool_dir = ToolDir::of_engine(self.layer, self.code(), &self.session);
        let mut files = fs::read_dir(&tool_dir.path)?.flatten();
        let has_code = files.any(|file| is_code(&file.file_name().to_string_lossy()));
        ensure!(has_code, "Terrace found no Terraform code to check for {}.", self.layer.name);
        Ok(tool_dir)
    }

    /// A command for a tool on the `PATH`. The tool's standard output is its report, and is kept out of the log.
    pub fn tool(&self, name: &str) -> anyhow::Result<Command<'_>> {
        ensure!(!on_path(name).is_empty(), "{name} is not installed. Put it on the PATH, or take it out of `checks`.");
        Ok(self.session.command(name).data())
    }

    /// The argument `flag=file` for the nearest file with one of `names`, from the layer's folder upwards. `flags` are
    /// the flag's spellings. Returns None if there is no such file, or if the check's `args` set the flag.
    pub fn config_arg(&self, flags: &[&str], names: &[&str]) -> Option<String> {
        let candidates = path::upwards(&self.layer.dir).flat_map(|dir| names.iter().map(|name| path::child(dir, name)));
        let file = candidates.map(|file| self.code().join(file)).find(|file| file.exists())?;
        Some(format!("{}={}", flags.first()?, file.display())).filter(|_| !self.has_flag(flags))
    }

    /// Whether the check's `args` give a value to one of these flags.
    pub fn has_flag(&self, flags: &[&str]) -> bool {
        flags.iter().any(|flag| !values_of(flag, &self.check.args).is_empty())
    }

    /// `flag=file` for each of the layer's var files.
    pub fn var_file_args(&self, flag: &str) -> Vec<String> {
        let files = self.layer.settings.var_files.iter();
        files.map(|file| format!("{flag}={}", self.session.path_for_engine(file))).collect()
    }

    pub async fn write_plan(&self, json: Option<&[u8]>) -> anyhow::Result<PathBuf> {
        let file = self.folder.join("plan.json");
        tokio::fs::write(&file, json.context("the engine gave no JSON for the plan")?).await?;
        Ok(file)
    }
}

/// A copy of the plan's session whose commands start in `dir`, and may write to `folder` but not to the plan's folder.
pub(super) fn confined_session<'a>(session: &Session<'a>, folder: &Path, dir: PathBuf) -> io::Result<Session<'a>> {
    fs::create_dir_all(folder.join("home"))?;
    let (mut session, workspace) = (session.clone(), session.workspace);
    session.work_at_real_path(dir);
    session.grants.retain(|grant| grant.path != workspace.writable());
    session.grants.extend([Grant::write(folder), Grant::write(workspace.tmp())]);
    if session.sandbox.is_some() {
        session.set("HOME", folder.join("home"));
    }
    session.env.remove(OsStr::new("TF_PLUGIN_CACHE_DIR"));
    Ok(session)
}

/// conda, pipx and venv keep checkov and its Python beside the `bin` folder, which the sandbox would hide.
fn checkov_python_grants() -> Vec<Grant> {
    let prefix_of = |program: &Path| Some(program.canonicalize().ok()?.parent()?.parent()?.to_owned());
    let Some(own) = on_path("checkov").first().and_then(|program| prefix_of(program)) else { return Vec::new() };
    let prefixes =
        prefix_of(&own.join("bin/python")).into_iter().chain([own]).filter(|prefix| !prefix.starts_with("/usr"));
    prefixes.flat_map(|prefix| ["bin", "lib", "pyvenv.cfg"].map(|part| Grant::read(prefix.join(part)))).collect()
}
