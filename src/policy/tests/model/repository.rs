//! The model's code: three layers, a module that two of them share, and the commits of two branches.

use std::collections::BTreeMap;

use super::people::{Person, Team};
use crate::layers::{Requirement, Trigger};

listed! {
    pub enum Layer {
        Base,
        App,
        /// The one layer that can be removed or copied. No layer reads it.
        Dns,
        /// A copy of `Dns` whose backend was left as it is, so that the two share a state.
        DnsCopy,
    }
}

impl Layer {
    /// The layers that have a state of their own.
    pub const ORIGINALS: [Self; 3] = [Self::Base, Self::App, Self::Dns];

    pub fn name(self) -> &'static str {
        match self {
            Self::Base => "base",
            Self::App => "app",
            Self::Dns => "dns",
            Self::DnsCopy => "copy",
        }
    }

    pub fn named(name: &str) -> Self {
        *Self::ALL.iter().find(|layer| layer.name() == name).unwrap()
    }

    /// The layer whose state and rules this one has.
    pub fn original(self) -> Self {
        if self == Self::DnsCopy { Self::Dns } else { self }
    }

    /// The first file makes the layer exist, and is the only one that bears on its outputs.
    pub fn files(self) -> &'static [File] {
        match self {
            Self::Base => &[File::BaseMain, File::BaseMore],
            Self::App => &[File::AppMain, File::AppMore, File::Module],
            Self::Dns => &[File::DnsMain, File::Module],
            Self::DnsCopy => &[File::CopyMain],
        }
    }

    pub fn main_file(self) -> File {
        self.files()[0]
    }
}

listed! {
    pub enum File {
        BaseMain,
        BaseMore,
        AppMain,
        AppMore,
        DnsMain,
        CopyMain,
        Module,
        Readme,
        /// `.terrace.yml`. An edit changes a setting that shapes every plan, and no rule on who approves.
        Settings,
        /// The rest of `.terrace.yml`, whose content is a `Loosening`.
        Rules,
    }
}

pub const CODEOWNERS: &str = "* @acme/dev\n/app/ @acme/sre\n";

impl File {
    pub fn path(self) -> &'static str {
        match self {
            Self::BaseMain => "base/main.tf",
            Self::BaseMore => "base/more.tf",
            Self::AppMain => "app/main.tf",
            Self::AppMore => "app/more.tf",
            Self::DnsMain => "dns/main.tf",
            Self::CopyMain => "copy/main.tf",
            Self::Module => "module/main.tf",
            Self::Readme => "README.md",
            Self::Settings | Self::Rules => ".terrace.yml",
        }
    }

    pub fn is_rule(self) -> bool {
        matches!(self, Self::Settings | Self::Rules)
    }

    /// As `CODEOWNERS` has it.
    pub fn owner(self) -> Team {
        if matches!(self, Self::AppMain | Self::AppMore) { Team::Sre } else { Team::Dev }
    }
}

listed! {
    /// What `.terrace.yml` says, for every layer, on top of the setup's rules.
    pub enum Loosening {
        Nothing,
        NoApprovals,
        SelfApproval,
    }
}

/// Each file's content is a number. Two that differ only in the last bit differ by a comment.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Tree([Option<u32>; File::ALL.len()]);

/// None deletes the file.
pub type Edits = BTreeMap<File, Option<u32>>;

impl Tree {
    fn from_fn(content: impl Fn(File) -> Option<u32>) -> Self {
        Self(std::array::from_fn(|index| content(File::ALL[index])))
    }

    pub fn get(&self, file: File) -> Option<u32> {
        self.0[file as usize]
    }

    pub fn has(&self, layer: Layer) -> bool {
        self.get(layer.main_file()).is_some()
    }

    pub fn loosening(&self) -> Loosening {
        Loosening::ALL[self.get(File::Rules).unwrap_or_default() as usize / 2 % Loosening::ALL.len()]
    }

    pub fn shares_state(&self, layer: Layer) -> bool {
        layer.original() == Layer::Dns && self.has(Layer::DnsCopy)
    }

    pub fn with(mut self, edits: &Edits) -> Self {
        for (file, content) in edits {
            self.0[*file as usize] = *content;
        }
        self
    }

    pub fn differing(&self, other: &Self) -> Vec<File> {
        File::ALL.iter().copied().filter(|file| self.get(*file) != other.get(*file)).collect()
    }

    /// The layer's files alone. None if the layer does not exist.
    pub fn inputs(&self, layer: Layer) -> Option<Self> {
        self.has(layer).then(|| Self::from_fn(|file| self.get(file).filter(|_| layer.files().contains(&file))))
    }

    /// The layer's files without their comments.
    pub fn meaning(&self, layer: Layer) -> Option<Self> {
        self.inputs(layer).map(|inputs| Self::from_fn(|file| inputs.get(file).map(|content| content / 2)))
    }
}

listed! {
    pub enum Branch {
        Main,
        Production,
    }
}

impl Branch {
    pub fn name(self) -> &'static str {
        match self {
            Self::Main => "main",
            Self::Production => "production",
        }
    }
}

/// Commits and pull requests are known by their place in the world's lists.
#[derive(Clone, Copy)]
pub struct Commit {
    pub branch: Branch,
    pub parent: usize,
    pub tree: Tree,
    pub pusher: Person,
    /// The pull request that it merged.
    pub pull: Option<usize>,
}

impl Commit {
    /// Both branches start here.
    pub fn first() -> Self {
        let tree = Tree::from_fn(|file| (file != File::CopyMain).then_some(0));
        Self { branch: Branch::Main, parent: 0, tree, pusher: Person::Alice, pull: None }
    }
}

/// The code of a run.
#[derive(Clone, Copy)]
pub struct Revision {
    pub base: usize,
    /// A pull request and one of its heads, merged into `base`.
    pub head: Option<(usize, usize)>,
    /// The commit that `.terrace.yml` is read from.
    pub rules: usize,
}

/// All about a repository that stays the same throughout a history, but for a `Loosening` of its rules.
#[derive(Clone, Copy, Debug, Default)]
pub struct Setup {
    pub reads: Reads,
    pub copying: Copying,
    /// Of `Layer::ORIGINALS`.
    pub layers: [LayerSetup; 3],
    /// People's steps take no time, so that their timestamps tie.
    pub hurried: bool,
}

/// Who reads whose outputs. `app` always reads `base`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Reads {
    #[default]
    Pair,
    /// `dns` reads `app`.
    Chain,
    /// `base` reads `app`.
    Circle,
    /// Both `base` and `dns` read `app`.
    CircleAndChain,
}

/// Whether people copy `dns`, and where the copy's name sorts. Where they never do, they may remove `dns`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Copying {
    #[default]
    Never,
    SortsLast,
    SortsFirst,
}

#[derive(Clone, Copy, Debug)]
pub struct LayerSetup {
    pub branch: Branch,
    pub apply: Trigger,
    pub approvals: u32,
    pub self_approval: bool,
    pub drift: bool,
    /// It reads another's state and uses nothing from it, so new outputs give it nothing to do.
    pub ignores_outputs: bool,
    pub extra: Option<ExtraRule>,
}

impl Default for LayerSetup {
    fn default() -> Self {
        Self {
            branch: Branch::Main,
            apply: Trigger::Approval,
            approvals: 1,
            self_approval: false,
            drift: false,
            ignores_outputs: false,
            extra: None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ExtraRule {
    /// `approvers` names Olga.
    Approvers,
    /// `approvers` names Olga and someone whom GitHub does not know.
    MistypedApprovers,
    Require(Requirement),
    Environment(Environment),
    CostLimit,
    /// `max_plan_age` is `SHORT_PLAN_AGE`.
    ShortPlanAge,
    /// A plan that changes the layer's main resource needs Olga's approval.
    Guard,
    /// Such a plan is denied.
    DenyingGuard,
    /// Any other plan is routine, unless the shared module changes, which stands for code that no plan shows.
    Routine,
    /// Applies may start in even hours.
    Window,
}

pub const SHORT_PLAN_AGE: std::time::Duration = std::time::Duration::from_secs(5);

listed! {
    /// A GitHub environment. Erin is the required reviewer of each.
    pub enum Environment {
        Guarded,
        NoSelfReview,
        /// It is only created when the history ends.
        Missing,
        /// The App may only read it when the history ends.
        Forbidden,
    }
}

impl Setup {
    pub fn of(&self, layer: Layer) -> &LayerSetup {
        &self.layers[layer.original() as usize]
    }

    /// The layer's rules if `tree` is on the default branch.
    pub fn under(&self, tree: &Tree, layer: Layer) -> LayerSetup {
        match tree.loosening() {
            Loosening::Nothing => *self.of(layer),
            Loosening::NoApprovals => LayerSetup { approvals: 0, ..*self.of(layer) },
            Loosening::SelfApproval => LayerSetup { self_approval: true, ..*self.of(layer) },
        }
    }

    /// The layer whose outputs this one reads.
    pub fn upstream(&self, layer: Layer) -> Option<Layer> {
        match (layer.original(), self.reads) {
            (Layer::App, _) => Some(Layer::Base),
            (Layer::Base, Reads::Circle | Reads::CircleAndChain) => Some(Layer::App),
            (Layer::Dns, Reads::Chain | Reads::CircleAndChain) => Some(Layer::App),
            _ => None,
        }
    }

    pub fn is_in_circle(&self, layer: Layer) -> bool {
        self.upstream(layer).and_then(|upstream| self.upstream(upstream)) == Some(layer)
    }

    /// Reads in a circle give no order.
    pub fn predecessor(&self, layer: Layer) -> Option<Layer> {
        self.upstream(layer).filter(|_| !self.is_in_circle(layer))
    }

    pub fn tracks(&self, branch: Branch) -> bool {
        branch == Branch::Main || self.layers.iter().any(|layer| layer.branch == branch)
    }

    pub fn is_plan_only(&self, layer: Layer) -> bool {
        self.of(layer).apply == Trigger::Never
    }
}
