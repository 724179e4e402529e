//! Chooses the files that a saved plan leaves out. A run is given the neighbours of its code in case it needs them, and
//! those can be large, such as recordings or archives. An apply gets them from git again.

use std::{collections::HashMap, ffi::OsString, io, path::Path};

use super::files::hash_of;

/// The smallest unread files are saved up to this many bytes in all, so that most applies need nothing from git.
const SAVED_BYTES: u64 = 1 << 20;

/// A file's name and SHA-256.
type Identity = (OsString, [u8; 32]);

/// The large files of the repository that a layer is not known to read, as they were before anything ran.
#[derive(Default)]
pub struct UnreadFiles {
    /// By the path from the repository's root.
    identities: HashMap<String, Identity>,
    paths: HashMap<Identity, String>,
}

impl UnreadFiles {
    /// `code` is the folder that holds the repository's files, and `paths` are those that the layer does not read.
    pub fn choose(code: &Path, paths: Vec<String>) -> io::Result<Self> {
        let size_of = |path: &str| Some(code.join(path).symlink_metadata().ok().filter(|it| it.is_file())?.len());
        let mut by_size: Vec<_> = paths.into_iter().filter_map(|path| Some((size_of(&path)?, path))).collect();
        by_size.sort();
        let (mut chosen, mut total) = (Self::default(), 0);
        for (size, path) in by_size {
            total += size;
            if total > SAVED_BYTES {
                let identity = identity_of(&code.join(&path))?;
                chosen.paths.insert(identity.clone(), path.clone());
                chosen.identities.insert(path, identity);
            }
        }
        Ok(chosen)
    }

    pub fn paths(&self) -> Vec<String> {
        self.identities.keys().cloned().collect()
    }

    /// The chosen file that `file` still is, or is Terragrunt's copy of. `name` is its path within the run's folder.
    pub fn original_of(&self, name: &Path, file: &Path) -> io::Result<Option<&str>> {
        let in_repository = name.strip_prefix("code").ok().and_then(Path::to_str);
        if let Some((path, identity)) = in_repository.and_then(|path| self.identities.get_key_value(path)) {
            return Ok((identity_of(file)? == *identity).then_some(path));
        }
        let may_be_copy = !self.paths.is_empty() && name.iter().any(|folder| folder == ".terragrunt-cache");
        Ok(if may_be_copy { self.paths.get(&identity_of(file)?).map(String::as_str) } else { None })
    }
}

fn identity_of(file: &Path) -> io::Result<Identity> {
    Ok((file.file_name().unwrap_or_default().to_owned(), hash_of(file)?))
}
