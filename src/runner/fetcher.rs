//! Downloads modules so that they can be read before anything of a layer runs, and asks the engine whether a file
//! parses. The engine works in a scratch folder that holds none of the layer's code.

use std::{
    collections::HashMap,
    fs, io,
    path::{Path, PathBuf},
};

use anyhow::Context as _;
use serde::{Deserialize, Serialize, de::IgnoredAny};
use serde_json::json;
use walkdir::WalkDir;

use super::{
    Error, Runner, Session, Setup, Workspace, bundle,
    files::{hash_of, resolve_within, write_within},
    modules::{Mirrors, Private},
};
use crate::{
    common::ids::{Digest, Oid},
    layers::{
        Entry, Kind, path,
        powers::{Content, Package, Place},
    },
    run::Cause,
};

/// Asked for a folder that a package lacks, the engine downloads the package and then gives up. That keeps it from
/// going on to the modules that the package calls, which may be at a host that has had no go-ahead.
const MISSING_FOLDER: &str = "terrace-reads-this-module-first";
/// Where the engine puts the package of the call `module "module"`.
const INSTALLED_AT: &str = ".terraform/modules/module";

/// The files of a folder, and where the content of each lies.
pub type Listing = (Content, HashMap<Oid, PathBuf>);

/// A module that was read before the plan. Its address may name a branch or a tag, which can move.
#[derive(Clone, Serialize, Deserialize)]
pub struct ReadModule {
    /// The name under which `init` installs the module.
    pub key: String,
    /// The installed folder has to have one of these.
    pub digests: [Digest; 2],
}

pub struct Fetcher<'a, 's> {
    runner: &'a Runner,
    session: Session<'a>,
    private: Option<&'a Private<'s>>,
    mirrors: Mirrors,
    folders_made: usize,
}

impl Runner {
    /// A fetcher that works in `scratch`, with the engine and the credentials of the layer whose code is in `workspace`.
    pub async fn fetcher<'a, 's>(
        &'a self,
        workspace: &Workspace,
        scratch: &'a Workspace,
        setup: &'a Setup<'s>,
    ) -> Result<Fetcher<'a, 's>, Error> {
        let Setup { layer, credentials, stop, .. } = setup;
        let mut toolchain = self.toolchain_for(workspace, setup).await?;
        toolchain.terragrunt = None;
        let mut session = self.session(scratch, ".", &layer.settings, toolchain, credentials.clone(), stop.clone())?;
        // These flags are meant for commands on the layer's own code.
        session.env.retain(|name, _| name != "TF_CLI_ARGS");
        Ok(Fetcher {
            runner: self,
            session,
            private: setup.modules.as_ref(),
            mirrors: Mirrors::default(),
            folders_made: 0,
        })
    }
}

impl Fetcher<'_, '_> {
    /// Downloads one package, and none of the modules that it calls. `place` is where the code names it.
    pub async fn package(&mut self, package: &Package, place: &Place) -> Result<Listing, Error> {
        // A string in JSON code is a template.
        let source = package.source_of(MISSING_FOLDER).replace("${", "$${").replace("%{", "%%{");
        let mut call = json!({ "source": source });
        if let Some(version) = &package.version {
            call["version"] = version.as_str().into();
        }
        self.put("main.tf.json", json!({ "module": { "module": call } }).to_string().into()).await?;
        if let Some(private) = self.private {
            self.mirrors.extend(private, &mut self.session).await?;
        }
        let folder = self.new_folder();
        let download = Box::pin(self.download(folder.clone(), place));
        let said = self.runner.within_limits(self.session.workspace, download).await?;
        let (mut content, blobs) = self.list(folder).await?;
        // A registry may give a folder below the package's top as the module, which only the engine's error tells.
        let named =
            said.split(|c: char| c.is_whitespace() || c == '"').filter_map(|word| word.split_once(MISSING_FOLDER));
        let roots = named.filter_map(|(before, _)| path::join(".", before.rsplit(INSTALLED_AT).next()?));
        content.root = roots.filter(|root| content.files.is_folder(root)).max_by_key(String::len).unwrap_or_default();
        Ok((content, blobs))
    }

    /// Has the engine fetch the module that `main.tf.json` calls, and moves it to `folder`. Returns what the engine said.
    async fn download(&self, folder: PathBuf, place: &Place) -> Result<String, Error> {
        let session = &self.session;
        let get = session.command(&session.toolchain.engine.path).args(["get", "-no-color"]);
        let said = get.run_past_hiccups().await?.complaint();

        let installed = session.dir.join(INSTALLED_AT);
        let keep = session.workspace.visit(move |run| fs::rename(resolve_within(run, &installed)?, folder));
        let lacks_only_the_folder = ["subdir", "Unreadable module"].iter().any(|words| said.contains(words));
        if keep.await.is_err() || !lacks_only_the_folder {
            let said = said.replace(&format!("//{MISSING_FOLDER}"), "");
            return Err(session.failure(Cause::Setup, &format!("The module at {place} cannot be fetched.\n\n{said}")));
        }
        Ok(said)
    }

    /// The path of a folder that does not exist yet, and lasts as long as the scratch folder.
    pub fn new_folder(&mut self) -> PathBuf {
        self.folders_made += 1;
        self.session.workspace.tmp().join(format!("download-{}", self.folders_made))
    }

    pub async fn list(&self, folder: PathBuf) -> Result<Listing, Error> {
        Ok(self.session.workspace.visit(move |_| list(&folder)).await.context("reading a module")?)
    }

    /// The error with which the engine would refuse a file. None if the file parses, or if that cannot be told.
    pub async fn syntax_error(&self, name: &str, content: Vec<u8>) -> Result<Option<String>, Error> {
        if name.ends_with(".json") {
            // `fmt` reads no JSON. Text that is not even skipped as JSON is none to the engine either.
            let text = encoding_rs::UTF_8.decode(&content).0;
            return Ok(serde_json::from_str::<IgnoredAny>(&text).err().map(|error| format!("{name}: {error}")));
        }
        const COPY: &str = "unparsed.tfvars";
        self.put(COPY, content).await?;
        let session = &self.session;
        let fmt = session.command(&session.toolchain.engine.path).args(["fmt", "-no-color", "-write=false", COPY]);
        let output = fmt.run().await?;
        let is_refused = !output.status.success() && output.errors().contains(&format!("on {COPY} line"));
        Ok(is_refused.then(|| session.message(&output.complaint().replace(COPY, name))))
    }

    async fn put(&self, name: &'static str, content: Vec<u8>) -> Result<(), Error> {
        let dir = self.session.dir.clone();
        let put = self.session.workspace.visit(move |run| write_within(run, &dir, name, &content));
        Ok(put.await.with_context(|| format!("writing {name}"))?)
    }
}

impl Session<'_> {
    /// Fails unless `init` has installed the very modules that were read.
    pub(super) async fn confirm_modules(&self, modules: &[ReadModule]) -> Result<(), Error> {
        if modules.is_empty() {
            return Ok(());
        }
        let (dir, modules) = (self.dir.clone(), modules.to_vec());
        let find_moved = self.workspace.visit(move |_| {
            for working_dir in bundle::working_dirs_of(&dir) {
                for ReadModule { key, digests } in &modules {
                    let folder = working_dir.join(".terraform/modules").join(key);
                    if folder.is_dir() && !digests.contains(&list(&folder)?.0.digest()) {
                        return Ok(Some(key.clone()));
                    }
                }
            }
            Ok(None)
        });
        let Some(key) = find_moved.await.context("reading the installed modules")? else { return Ok(()) };
        let message = format!("The module `{key}` changed at its source after Terrace had read it. Plan again.");
        Err(self.failure(Cause::Setup, &message))
    }
}

/// Lists a folder as git would, without following links.
fn list(folder: &Path) -> io::Result<Listing> {
    let (mut content, mut blobs) = (Content::default(), HashMap::new());
    for entry in WalkDir::new(folder).min_depth(1).into_iter().filter_entry(|entry| entry.file_name() != ".git") {
        let entry = entry?;
        let name = entry.path().strip_prefix(folder).map_err(io::Error::other)?.to_string_lossy().into_owned();
        if entry.file_type().is_symlink() {
            let target = fs::read_link(entry.path())?.to_string_lossy().into_owned();
            let oid = Oid::new(Digest::of(["link", &target]).as_str());
            content.files.insert(&name, Entry { kind: Kind::Link(target.into()), oid });
        } else if entry.file_type().is_file() {
            let oid = Oid::from(hex::encode(hash_of(entry.path())?));
            content.files.insert(&name, Entry { kind: Kind::File, oid: oid.clone() });
            blobs.insert(oid, entry.into_path());
        }
    }
    Ok((content, blobs))
}
