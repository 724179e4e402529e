//! Holds a layer back, before anything of it runs, if its plan has new powers that have had no go-ahead. The server
//! judges that (`dispatch/powers.rs`). This file downloads the modules that the server asks to see.

use std::collections::BTreeSet;

use anyhow::Result;

use super::Execution;
use crate::{
    dispatch::{
        Target,
        code::Files,
        powers::{Findings, JudgePowers, Judgement, Unparsed, Wanted},
    },
    git::{Blob, Fetched},
    layers::{
        Layer, MAX_FILE_BYTES,
        powers::{Download, Place, Power},
    },
    run::Cause,
    runner::{Error, Fetcher, NewPowers, ReadModule, Setup, Workspace},
    server::outage::is_outage,
};

const MOST_DOWNLOADS: usize = 300;

pub(super) enum Clearance {
    /// The plan may run, provided that it installs these modules as they were read.
    Given(Vec<ReadModule>),
    AwaitsGoAhead(Vec<Power>),
}

impl Execution {
    /// For the run's own layer, once `clear` has cleared it.
    pub(super) fn new_powers(&self, layer: &Layer) -> NewPowers {
        let has_none = layer.rules.go_ahead && self.spec().go_aheads.given.is_empty();
        if has_none { NewPowers::None } else { NewPowers::Possible }
    }

    /// `workspace` holds the code of the `target`, which `setup` is for. The inner error is a fault of that code, or the
    /// run's stop. The outer one means that the server, GitHub or git failed.
    pub(super) async fn clear(
        &self,
        target: &Target,
        workspace: &Workspace,
        setup: &Setup<'_>,
    ) -> Result<Result<Clearance, Error>> {
        match self.have_powers_judged(target, workspace, setup).await {
            Ok(clearance) => Ok(Ok(clearance)),
            Err(error) => error.downcast().map(Err),
        }
    }

    async fn have_powers_judged(&self, target: &Target, workspace: &Workspace, setup: &Setup<'_>) -> Result<Clearance> {
        let call = JudgePowers {
            layer: target.clone(),
            machine_has_credentials: self.executor.gives_plans_credentials,
            fetched: Fetched::default(),
            unavailable: BTreeSet::new(),
        };
        let mut judgement = match self.server.call(&call).await? {
            Judgement::Done(findings) if findings.powers.is_empty() => return Ok(Clearance::Given(findings.modules)),
            judgement => judgement,
        };
        let scratch = self.executor.runner.scratch()?;
        let fetcher = self.executor.runner.fetcher(workspace, &scratch, setup).await?;
        let mut reader = Reader { run: self, fetcher, call, downloads: 0 };
        loop {
            match judgement {
                Judgement::Fetch(wanted) => reader.fetch_all(wanted).await?,
                Judgement::Done(findings) => return reader.conclude(findings, workspace).await,
            }
            judgement = self.server.call(&reader.call).await?;
        }
    }
}

/// Fetches what layers import, into the next call.
struct Reader<'a, 's> {
    run: &'a Execution,
    fetcher: Fetcher<'a, 's>,
    call: JudgePowers,
    downloads: usize,
}

impl Reader<'_, '_> {
    async fn fetch_all(&mut self, Wanted { downloads, is_optional }: Wanted) -> Result<()> {
        for (download, place) in downloads {
            match self.fetch(&download, &place).await {
                Ok(()) => {}
                Err(error) if !is_optional || is_outage(&error) || self.run.stop.is_cancelled() => return Err(error),
                Err(_) => drop(self.call.unavailable.insert(download)),
            }
        }
        Ok(())
    }

    async fn fetch(&mut self, download: &Download, place: &Place) -> Result<()> {
        self.downloads += 1;
        if self.downloads > MOST_DOWNLOADS {
            let message =
                format!("Terrace reads at most {MOST_DOWNLOADS} downloaded modules for one plan. Split the layer.");
            return Err(Error::failed(Cause::Setup, message).into());
        }
        let (content, files) = match download {
            Download::Package(package) => self.fetcher.package(package, place).await?,
            Download::Submodule { path, commit } => {
                let submodule =
                    Files::Submodule { of: self.call.layer.clone(), path: path.clone(), commit: commit.clone() };
                let folder = self.fetcher.new_folder();
                self.run.server.export(&submodule, &folder).await?;
                self.fetcher.list(folder.join(path)).await?
            }
        };
        self.call.fetched.downloads.insert(download.clone(), content);
        self.call.fetched.blobs.extend(files.into_iter().map(|(oid, file)| (oid, Blob::File(file))));
        Ok(())
    }

    /// A file that the engine cannot parse either is no power, since nothing in it can run. Alone, it is left for the
    /// plan to fail on, which marks the line.
    async fn conclude(&self, findings: Findings, workspace: &Workspace) -> Result<Clearance> {
        let (mut powers, mut syntax_error) = (Vec::new(), None);
        for (power, unparsed) in findings.powers {
            let refusal = match unparsed {
                Some(file) => self.syntax_error(&file, &power.place.file, workspace).await?,
                None => None,
            };
            match refusal {
                Some(error) => syntax_error = syntax_error.or(Some(error)),
                None => powers.push(power),
            }
        }
        match syntax_error {
            Some(error) if !powers.is_empty() || findings.has_more => Err(Error::failed(Cause::Invalid, error).into()),
            _ if !powers.is_empty() => Ok(Clearance::AwaitsGoAhead(powers)),
            _ => Ok(Clearance::Given(findings.modules)),
        }
    }

    /// The repository's own file is taken from the run's folder, where Git LFS has given it its real content.
    async fn syntax_error(&self, file: &Unparsed, name: &str, workspace: &Workspace) -> Result<Option<String>> {
        let content = match file {
            Unparsed::InRepository(path) => {
                workspace.read(&workspace.code().join(path), MAX_FILE_BYTES as u64).await.ok()
            }
            Unparsed::Downloaded(oid) => match self.call.fetched.blobs.get(oid) {
                Some(Blob::File(path)) => tokio::fs::read(path).await.ok(),
                _ => None,
            },
        };
        match content {
            Some(content) => Ok(self.fetcher.syntax_error(name, content).await?),
            None => Ok(None),
        }
    }
}
