//! Works out from a layer's code what its plan could run, read or reach: its powers. A plan with a power that the
//! default branch lacks waits for a second person's go-ahead.
//!
//! [`analyse`] lists the powers of layers, and a [`Comparison`] tells which are new. Nothing here does I/O. Where the
//! code calls a module from elsewhere, the analysis says so, and the caller fetches the module and asks again.

mod addresses;
mod comparison;
mod downloads;

use std::{
    borrow::Cow,
    collections::{BTreeMap, BTreeSet},
    fmt,
    sync::Arc,
};

use serde::{Deserialize, Serialize};

pub(super) use self::addresses::{ModuleAddress, hosts_in, is_harmless_provider, provider_address};
pub use self::{
    addresses::Package,
    comparison::{Comparison, Hosts, Known},
    downloads::{Content, Download, Downloads},
};
use super::{
    DiscoveryError, Layer, Tree,
    discover::Budget,
    eval::powers::{inspect, unseen_code},
    sources::{Detail, ReadBlob, Sources},
    stacks::Stacks,
};
use crate::common::ids::Digest;

/// One thing that a plan could run, read or reach.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Power {
    /// Equal for two powers that do the same, in whichever layer, file or line they stand.
    pub id: Digest,
    pub kind: PowerKind,
    /// A phrase for people, with names in backticks. It holds no value that the code computes, which may be a secret.
    pub what: String,
    pub place: Place,
    /// For a power within a downloaded module: where the repository's own code calls that module.
    pub called_at: Option<Place>,
    /// The repository's files that make up the power. Whoever pushed to one of them pushed the power.
    pub files: BTreeSet<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PowerKind {
    Program,
    Provider,
    Read,
    Host,
    /// Code of which Terrace cannot work out what it does.
    Unknown,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Place {
    /// From the root of the repository, or of the downloaded module.
    pub file: String,
    pub line: u32,
}

/// What the code of one layer could do.
#[derive(Clone, Debug, Default)]
pub struct Analysis {
    pub powers: BTreeMap<Digest, Power>,
    pub imports: Vec<Import>,
    /// The ids of the providers in the lock file, which also lists those that only a downloaded module uses.
    pub locked_providers: BTreeSet<Digest>,
    /// For each power that stands for a file with a syntax error: that file's path in the analysed tree.
    pub unparsed: BTreeMap<Digest, Arc<str>>,
}

/// A use of code that is not in the repository. Its powers are known only once it has been downloaded.
#[derive(Clone, Debug)]
pub struct Import {
    /// Equal for two uses of the same code with the same arguments, which therefore have the same powers.
    pub id: Digest,
    pub download: Download,
    /// The power to reach the host that the code comes from.
    pub host: Option<Digest>,
    /// The name under which `init` installs the module, such as `network.subnets`.
    pub module_key: Option<String>,
    pub place: Place,
}

/// Analyses each of `layers`, which are of the commit with the files `tree`. `read` also has to give the blobs of the
/// `downloads`.
pub fn analyse(
    tree: &Tree,
    layers: &[Arc<Layer>],
    downloads: &Downloads,
    read: ReadBlob<'_>,
) -> Result<Vec<Analysis>, DiscoveryError> {
    let tree = downloads.added_to(tree);
    let mut read = |oid: &_| read(oid);
    let (stacks, tree) = with_stacks(&tree, layers.iter().map(|layer| &**layer), &mut read)?;
    let mut sources = Sources::new(&tree, &mut read, Detail::Whole);
    sources.values = stacks.values.clone();
    let mut analyses = Vec::new();
    for layer in layers {
        // Unpruned, the code of all layers together may not fit.
        sources.forget_if_half_full();
        let mut analysis = inspect(layer, downloads, &mut sources);
        sources.check()?;
        stacks.trace_powers_back(&mut analysis);
        analyses.push(analysis);
    }
    Ok(analyses)
}

/// Hashes of the parts of a layer's code that no plan shows, such as provisioners and providers' settings.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct UnseenCode {
    pub own: Digest,
    /// What downloaded modules are given. This counts only if they have such parts themselves.
    pub module_arguments: Digest,
    /// Whether an apply may run a provisioner, a hook or an `after_apply` command.
    pub runs_commands: bool,
    /// What each `import` block chooses its objects by. Only a plan that has yet to be made would show those.
    pub import_blocks: BTreeSet<Digest>,
}

/// Goes by the layer's inputs alone, so that it serves as well for the code that was last applied.
pub fn find_unseen_code(layer: &Layer, read: ReadBlob<'_>) -> Result<UnseenCode, DiscoveryError> {
    let (tree, mut read) = (layer.inputs.to_tree(), |oid: &_| read(oid));
    let (stacks, tree) = with_stacks(&tree, [layer], &mut read)?;
    let mut sources = Sources::new(&tree, &mut read, Detail::Whole);
    sources.values = stacks.values;
    let unseen = unseen_code(layer, &mut sources);
    sources.check().map(|()| unseen)
}

/// The tree with the units that Terragrunt's stacks generate, if any of the layers is such a unit.
fn with_stacks<'a, 'l>(
    tree: &'a Tree,
    layers: impl IntoIterator<Item = &'l Layer>,
    read: ReadBlob<'_>,
) -> Result<(Stacks, Cow<'a, Tree>), DiscoveryError> {
    match layers.into_iter().any(|layer| layer.stack.is_some()) {
        true => Stacks::generate(tree, read, &mut Budget::default(), &mut Vec::new()),
        false => Ok((Stacks::default(), Cow::Borrowed(tree))),
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.file, self.line)
    }
}
