//! Defines a layer, the thing that Terrace plans and applies: one Terraform state, with the root module, settings and
//! rules that go with it. A `Layer` describes it at one commit, and all layers of that commit make up a catalog.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    sync::Arc,
};

use serde::{Deserialize, Serialize};

use super::{
    Config, Dependencies, Inputs, Limit, Problem, Rules, RunSettings, Stack, Tree, checkout::Checkouts,
    evidence::KINDS_OF_EVIDENCE, path, state::Address,
};
use crate::common::ids::{Digest, LayerName, StateKey};

/// The origin of the inputs that only a check's command names.
pub(super) const CHECKS_RULE: &str = "`checks` rule";

/// Its serialised form is for runners, and leaves out what only the server works with.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Layer {
    pub name: LayerName,
    /// The layer's folder from the repository's root, which is `.`.
    pub dir: String,
    pub environment: Option<String>,
    /// The id under which locks and history are stored. It comes from the backend's address if the code gives that in
    /// full, and otherwise from the layer's name.
    pub state: StateKey,
    /// Where the code says that the state is. None if the state is local.
    #[serde(skip)]
    pub(super) address: Option<Address>,
    /// A hash of as much of the state's address as the code gives. It recognises the layer at another commit, where
    /// `state` may differ, as after a move.
    #[serde(skip)]
    pub(super) partial_address: Option<Digest>,
    /// The layer's place in the order of applies, as from a folder named `10-network`. Lower numbers go first.
    pub order: Option<i64>,
    /// The layers that apply directly before this layer.
    pub after: Vec<LayerName>,
    /// The layers whose state or outputs this layer reads. Layers that read each other in a circle are not in `after`.
    pub reads: Vec<LayerName>,
    /// The names of those layers' sensitive outputs, which `terraform_remote_state` passes on unmarked.
    pub sensitive_reads: BTreeSet<String>,
    /// The states that the layer reads by their full address, and that belong to no layer of this tree.
    #[serde(skip)]
    pub(super) unmatched_reads: Vec<StateKey>,
    pub settings: RunSettings,
    pub rules: Rules,
    /// The files that the layer reads.
    pub inputs: Inputs,
    /// Any fault keeps the layer from being applied.
    pub faults: Vec<Fault>,
    #[serde(skip)]
    pub problems: Vec<Problem>,
    /// What the layer was found by, strongest first: files such as `atlantis.yaml`, or kinds such as `file content`.
    pub evidence: Vec<String>,
    /// The names in `settings.env` that come from evidence, which a pull request can alter, and not from a rule.
    pub(super) found_variables: Vec<String>,
    /// The Terragrunt stack that generates the layer's folder.
    pub stack: Option<Arc<Stack>>,
    /// Remarks for the user, which block nothing.
    pub notes: Vec<String>,
    /// The folders of the local modules that the layer calls, at any depth, and a Terragrunt unit's local source.
    pub modules: Vec<String>,
    /// The engine versions, providers and remote modules that the code asks for.
    pub dependencies: Dependencies,
    /// The var file that sets this layer apart from the other layers of its folder, from the repository's root.
    pub own_var_file: Option<String>,
    /// Why each input is one, for [`Layer::why`]. The layer's own code has no entry.
    #[serde(skip)]
    pub(super) origins: BTreeMap<Arc<str>, Arc<Origin>>,
    /// The files that all layers of the catalog need for a run, and this layer's index among them.
    #[serde(skip)]
    pub(super) checkout: Option<(Arc<Checkouts>, usize)>,
}

/// A problem in a layer's code or settings that makes applying it unsafe.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Fault {
    SharedState {
        with: Vec<LayerName>,
    },
    LocalState,
    /// An input is a link that leaves the repository or goes in a circle.
    BadLink {
        path: String,
    },
    /// Discovery gave up on this file or folder, so the inputs may be incomplete.
    TooComplex {
        path: String,
        limit: Limit,
    },
    /// Running processes have different rules for the layer, which cannot be combined.
    PlatformRulesDiffer,
}

/// One step on the way from an input to its layer.
#[derive(Debug)]
pub(super) struct Origin {
    pub step: String,
    pub next: Option<Arc<Origin>>,
}

impl Layer {
    /// A layer with default settings that reads nothing, whose state is known by its name only.
    pub fn new(name: LayerName, dir: &str, environment: Option<&str>) -> Self {
        Self {
            state: StateKey::new(Digest::of(["layer", name.as_str()]).as_str()),
            name,
            dir: dir.to_owned(),
            environment: environment.map(str::to_owned),
            address: None,
            partial_address: None,
            order: None,
            after: Vec::new(),
            reads: Vec::new(),
            sensitive_reads: BTreeSet::new(),
            unmatched_reads: Vec::new(),
            settings: RunSettings::default(),
            rules: Rules::default(),
            inputs: Inputs::default(),
            faults: Vec::new(),
            problems: Vec::new(),
            evidence: Vec::new(),
            found_variables: Vec::new(),
            stack: None,
            notes: Vec::new(),
            modules: Vec::new(),
            dependencies: Dependencies::default(),
            own_var_file: None,
            origins: BTreeMap::new(),
            checkout: None,
        }
    }

    /// A digest of all that shapes a plan. A saved plan fits a layer exactly if their digests are equal.
    pub fn plan_digest(&self) -> Digest {
        self.plan_digest_for(&self.inputs.digest())
    }

    /// What `plan_digest` would be if the layer's inputs had this hash.
    pub fn plan_digest_for(&self, inputs: &Digest) -> Digest {
        let settings = serde_json::to_string(&self.settings).expect("settings have only string keys");
        Digest::of([inputs.as_str(), &self.dir, &settings])
    }

    /// True unless the code shows that the two layers' states differ. The layers may be of different catalogs.
    pub fn may_share_state_with(&self, other: &Self) -> bool {
        self.address.as_ref().zip(other.address.as_ref()).is_some_and(|(own, other)| own.may_share_state_with(other))
    }

    /// The path whose owners in CODEOWNERS own the layer. The file need not exist.
    pub fn owner_path(&self) -> String {
        self.own_var_file.clone().unwrap_or_else(|| path::child(&self.dir, "main.tf"))
    }

    /// Whether rules and CODEOWNERS treat the two layers as the same.
    pub fn is_known_like(&self, other: &Self) -> bool {
        self.name == other.name && self.environment == other.environment && self.owner_path() == other.owner_path()
    }

    /// The chain from an input to the layer, such as `["modules/net/main.tf", "module modules/net", "app"]`.
    pub fn why(&self, path: &str) -> Vec<String> {
        let origins = std::iter::successors(self.origins.get(path), |origin| origin.next.as_ref());
        let steps = origins.map(|origin| origin.step.clone());
        [path.to_owned()].into_iter().chain(steps).chain([self.name.to_string()]).collect()
    }

    /// Whether the file is an input of the layer's own code or hooks, and not just of a command in its `checks` rule.
    pub fn reads_itself(&self, path: &str) -> bool {
        self.inputs.contains(path) && !self.why(path).iter().any(|step| step == CHECKS_RULE)
    }

    /// The files that the layer's settings may come from, such as `.terrace.yml` or a Makefile.
    pub fn settings_files(&self) -> impl Iterator<Item = &str> {
        Config::paths().map(|path| -> &str { path }).chain(self.evidence.iter().map(String::as_str))
    }

    /// The Makefiles, scripts and workflows that the layer was found by.
    pub(super) fn command_files(&self) -> impl Iterator<Item = &str> {
        let is_other = |it: &str| KINDS_OF_EVIDENCE.contains(&it) || Config::paths().any(|path| path == it);
        self.evidence.iter().map(String::as_str).filter(move |it| self.stack.is_none() && !is_other(it))
    }

    /// Whether a run is given a file that a command could run, and whose changes go unnoticed since it is no input.
    pub fn has_untracked_scripts(&self, tree: &Tree) -> bool {
        const NO_SCRIPTS: [&str; 7] = [".md", ".tf", ".tofu", ".tfvars", ".tfbackend", ".lock.hcl", ".gitignore"];
        let may_run = |path: &str| !NO_SCRIPTS.iter().any(|ending| path.ends_with(ending));
        self.checkout(tree).iter().any(|path| may_run(path) && !self.inputs.contains(path))
    }

    /// The paths that a run is given.
    pub fn checkout(&self, tree: &Tree) -> Vec<String> {
        match &self.checkout {
            Some((checkouts, index)) => Vec::from_iter(checkouts.paths(*index, tree)),
            None => self.inputs.paths().map(str::to_owned).collect(),
        }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::SharedState { with } => {
                let others: Vec<_> = with.iter().map(|name| format!("`{name}`")).collect();
                write!(
                    f,
                    "it would share one state with {}; give each its own backend key, backend config or workspace",
                    others.join(", ")
                )
            }
            Self::LocalState => {
                f.write_str("its state would be local to one run, and lost; add a `backend` block for a remote state")
            }
            Self::PlatformRulesDiffer => f.write_str(
                "running Terrace processes have different rules for it in `TERRACE_CONFIG`; this ends with the rollout of a changed file, or else `terrace doctor` on the server names the processes",
            ),
            Self::BadLink { path } => write!(
                f,
                "the link `{path}` leaves the repository or goes in a circle; point it at a file in the repository"
            ),
            Self::TooComplex { path, limit } => write!(f, "`{path}` {limit}"),
        }
    }
}
