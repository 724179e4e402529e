//! Turns the file names that a tool prints into paths from the repository's root.

use std::path::{Path, PathBuf};

use walkdir::WalkDir;

use crate::{
    layers::{Layer, path},
    run::{Finding, Level},
    runner::{Session, files::small_text},
};

const TERRAGRUNT_CACHE: &str = ".terragrunt-cache";
/// Terragrunt leaves this file in the folder where it starts the engine.
const TERRAGRUNT_MARK: &str = ".terragrunt-module-manifest";

pub(super) struct Place<'a> {
    pub layer: &'a Layer,
    /// The root of the checkout, or of a copy.
    pub root: PathBuf,
    /// The folder that the tool runs in.
    pub dir: PathBuf,
}

impl<'a> Place<'a> {
    /// The folder that the engine runs in: the layer's, or the one in which Terragrunt has put its module together.
    pub fn of_engine(layer: &'a Layer, root: PathBuf, session: &Session<'_>) -> Self {
        let cached = WalkDir::new(session.dir.join(TERRAGRUNT_CACHE)).follow_root_links(false).into_iter().flatten();
        let marks =
            cached.filter(|entry| session.toolchain.terragrunt.is_some() && entry.file_name() == TERRAGRUNT_MARK);
        let marks: Vec<_> = marks.collect();
        let dir = match marks.as_slice() {
            [only] => only.path().parent().unwrap_or(&session.dir).to_owned(),
            _ => session.dir.clone(),
        };
        Self { layer, root, dir }
    }

    /// A file that the repository does not hold, such as a downloaded module's, is only named in the message.
    pub fn finding(&self, rule: Option<String>, message: &str, file: &str, (first, last): (u32, u32)) -> Finding {
        let path = self.locate(file);
        let message = match path {
            None if !matches!(file, "" | ".") => {
                let file = Path::new(file).strip_prefix(&self.dir).unwrap_or(Path::new(file)).display();
                if first > 0 { format!("{message} ({file}, line {first})") } else { format!("{message} ({file})") }
            }
            _ => message.to_owned(),
        };
        let lines = (path.is_some() && first > 0).then_some((first, last.max(first)));
        Finding { level: Level::Failure, rule, message, path, lines }
    }

    fn locate(&self, file: &str) -> Option<String> {
        let root = self.root.canonicalize().ok()?;
        // Some tools drop the first slash of an absolute path, and some know the repository's root.
        let candidates = [&self.dir, Path::new("/"), &root].map(|base| base.join(file).canonicalize());
        let found = candidates.into_iter().flatten().find(|found| found.starts_with(&root) && found.is_file())?;
        let found = found.strip_prefix(&root).ok()?.to_str()?;
        match found {
            _ if path::segments(found).any(|name| name == ".terraform") => None,
            _ if path::segments(found).any(|name| name == TERRAGRUNT_CACHE) => self.original_of(found),
            _ => Some(found.to_owned()),
        }
    }

    /// The file that Terragrunt copied. It may have generated or downloaded it instead.
    fn original_of(&self, copy: &str) -> Option<String> {
        let read = |file: &str| small_text(&self.root, Path::new(file));
        let content = read(copy)?;
        let folders = [&self.layer.dir].into_iter().chain(&self.layer.modules);
        let mut namesakes = folders.map(|folder| path::child(folder, path::name(copy)));
        namesakes.find(|file| read(file).as_ref() == Some(&content))
    }
}
