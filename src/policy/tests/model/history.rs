//! What a history is made of, and how one is drawn at random. Every step is valid at any time: one that finds nothing
//! to act on does nothing. So any steps can be left out, which is what lets a failure shrink.

use proptest::{
    bool::weighted,
    prelude::*,
    sample::select,
    strategy::{Union, ValueTree},
    test_runner::{RngAlgorithm, TestRng, TestRunner},
};

use super::{
    engine::{Flags, Luck},
    people::{Flaw, Origin, Person, Remark, Verdict},
    repository::{Branch, Copying, Environment, ExtraRule, File, Layer, LayerSetup, Loosening, Reads, Setup},
};
use crate::layers::{Requirement, Trigger};

#[derive(Clone, Debug)]
pub struct History {
    pub setup: Setup,
    pub steps: Vec<Step>,
}

/// Chooses among whatever there is at the time, such as the open pull requests: oldest first, and wrapping around.
pub type Pick = usize;

pub fn pick<T>(among: impl IntoIterator<Item = T>, pick: Pick) -> Option<T> {
    let mut among = Vec::from_iter(among);
    pick.checked_rem(among.len()).map(|index| among.swap_remove(index))
}

#[derive(Clone, Copy, Debug)]
pub enum Step {
    Open(Person, Branch, Origin, Edit),
    Push(Pick, Person, Edit),
    /// The author pushes a head that stops the whole pull request, until the next push.
    Spoil(Pick, Flaw),
    ToggleDraft(Pick),
    /// A pull request starts with no linked issue, an open thread and a failed check. This mends or undoes all three.
    ToggleRequirements(Pick),
    Review(Pick, Person, Verdict),
    Merge(Pick, Person),
    /// The branch moves, and the pull request reads as open until `ReportMerges` or for as long as Terrace waits.
    MergeUnreported(Pick, Person),
    ReportMerges,
    Close(Pick),
    Reopen(Pick),
    PushDirectly(Person, Branch, Edit),
    /// Comments on a pull request or an issue.
    Say(Pick, Person, Remark),
    /// Someone changes the layer's resources behind the engine's back.
    Tamper(Layer),
    /// The person gains write access, or loses it. No webhook says so.
    ToggleAccess(Person),
    /// Plans age, and drift schedules fall due.
    AnHourPasses,

    Deliver(Pick),
    /// The webhook arrives, and will arrive again.
    DeliverTwice(Pick),
    Decide(Pick),
    Publish(Pick),
    /// Starts a queued run, or ends a running one.
    Advance(Pick, Luck),
    /// Terrace does all that is due. The luck befalls the first run that it can.
    CatchUp(Backlog, Luck),
}

#[derive(Clone, Copy, Debug)]
pub enum Edit {
    Change(File),
    Comment(File),
    /// Takes back the pull request's edit of the file. On a branch, restores the file's first content.
    Revert(File),
    Delete(File),
    SetRules(Loosening),
}

/// What Terrace catches up on.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Backlog {
    Everything,
    /// Applies start, and do not end.
    ButApplies,
    /// Runs stay as they are.
    ButRuns,
    ButWebhooks,
}

impl History {
    /// The history that the seed stands for, with the ways to make it simpler.
    pub fn draw(seed: u64) -> impl ValueTree<Value = Self> {
        let bytes: Vec<u8> = seed.to_le_bytes().repeat(4);
        let rng = TestRng::from_seed(RngAlgorithm::ChaCha, &bytes);
        let histories = (prop::collection::vec(episode(), 15..=45), setup());
        let histories = histories.prop_map(|(episodes, setup)| Self { setup, steps: episodes.concat() });
        histories.new_tree(&mut TestRunner::new_with_rng(ProptestConfig::default(), rng)).unwrap()
    }
}

/// Shrinks towards the first choice.
fn by_weight<T: Clone + std::fmt::Debug + 'static>(choices: &[(u32, T)]) -> impl Strategy<Value = T> + use<T> {
    Union::new_weighted(choices.iter().map(|(weight, choice)| (*weight, Just(choice.clone()))).collect())
}

fn setup() -> impl Strategy<Value = Setup> {
    let reads = by_weight(&[(2, Reads::Pair), (3, Reads::Chain), (2, Reads::Circle), (1, Reads::CircleAndChain)]);
    let copying = by_weight(&[(3, Copying::Never), (1, Copying::SortsLast), (1, Copying::SortsFirst)]);
    (reads, copying, [layer_setup(), layer_setup(), layer_setup()], weighted(0.25))
        .prop_map(|(reads, copying, layers, hurried)| Setup { reads, copying, layers, hurried })
}

fn layer_setup() -> impl Strategy<Value = LayerSetup> {
    let branch = by_weight(&[(6, Branch::Main), (1, Branch::Production)]);
    let apply = by_weight(&[(16, Trigger::Approval), (2, Trigger::Merge), (2, Trigger::Manual), (1, Trigger::Never)]);
    let approvals = by_weight(&[(4, 1), (2, 0), (1, 2)]);
    let requirements = vec![Requirement::LinkedIssue, Requirement::ResolvedThreads, Requirement::ChecksPassed];
    let extra = prop_oneof![
        26 => Just(None),
        2 => Just(Some(ExtraRule::Guard)),
        1 => Just(Some(ExtraRule::DenyingGuard)),
        5 => Just(Some(ExtraRule::Routine)),
        3 => Just(Some(ExtraRule::Window)),
        2 => Just(Some(ExtraRule::Approvers)),
        1 => Just(Some(ExtraRule::MistypedApprovers)),
        3 => select(requirements).prop_map(|requirement| Some(ExtraRule::Require(requirement))),
        4 => select(Environment::ALL).prop_map(|environment| Some(ExtraRule::Environment(environment))),
        3 => Just(Some(ExtraRule::CostLimit)),
        5 => Just(Some(ExtraRule::ShortPlanAge)),
    ];
    (branch, apply, approvals, weighted(0.12), weighted(0.25), weighted(0.12), extra).prop_map(
        |(branch, apply, approvals, self_approval, drift, ignores_outputs, extra)| LayerSetup {
            branch,
            apply,
            approvals,
            self_approval,
            drift,
            ignores_outputs,
            extra,
        },
    )
}

/// Single steps alone would rarely line up to an apply, so the usual ways forward also come as a whole.
fn episode() -> impl Strategy<Value = Vec<Step>> {
    let step = prop_oneof![40 => terrace_step(), 33 => code_step(), 27 => conversation_step()];
    let opening = (origin(), edit()).prop_map(|(origin, edit)| Step::Open(Person::Alice, Branch::Main, origin, edit));
    let word = (
        any_pick(),
        select(&[Person::Bob, Person::Erin][..]),
        by_weight(&[(6, Remark::Approve(None)), (1, Remark::PlanAll)]),
    );
    let word = word.prop_map(|(place, by, remark)| Step::Say(place, by, remark));
    prop_oneof![
        77 => step.prop_map(|step| vec![step]),
        1 => any_pick().prop_map(writer_overtakes_reader),
        2 => (any_pick(), edit(), weighted(0.5)).prop_map(approval_of_preview),
        1 => (any_pick(), edit()).prop_map(fork_is_applied),
        6 => (opening, catch_up()).prop_map(|(first, second)| vec![first, second]),
        16 => (word, catch_up()).prop_map(|(first, second)| vec![first, second]),
    ]
}

/// Single steps hardly ever line up like this: a pull request applies the writer while its reader's apply is running.
fn writer_overtakes_reader(pull: Pick) -> Vec<Step> {
    let wait = Step::CatchUp(Backlog::ButApplies, Luck::Good);
    let approve = Step::Say(pull, Person::Bob, Remark::Approve(None));
    let push = |file| Step::Push(pull, Person::Alice, Edit::Change(file));
    let (reader, writer) = (push(File::AppMain), push(File::BaseMain));
    vec![reader, wait, approve, wait, writer, wait, approve, wait, Step::Advance(1, Luck::Good), wait]
}

/// Nor like this: a writer asks for a fork's plan, and approves it, if `pull` picks that fork.
fn fork_is_applied((pull, edit): (Pick, Edit)) -> Vec<Step> {
    let (wait, say) = (Step::CatchUp(Backlog::Everything, Luck::Good), |remark| Step::Say(pull, Person::Bob, remark));
    let open = Step::Open(Person::Alice, Branch::Main, Origin::Fork, edit);
    vec![open, wait, say(Remark::PlanAll), wait, say(Remark::Approve(None)), wait]
}

/// Nor like this: a push gets a preview, which is approved while the plan runs. The refresh may then find drift.
fn approval_of_preview((pull, edit, has_drift): (Pick, Edit, bool)) -> Vec<Step> {
    let show = Step::CatchUp(Backlog::ButRuns, Luck::Good);
    let mut steps = Vec::from_iter(Layer::ORIGINALS.into_iter().filter(|_| has_drift).map(Step::Tamper));
    steps.extend([Step::Push(pull, Person::Alice, edit), show]);
    steps.extend([Step::Advance(0, Luck::Good), Step::Advance(0, Luck::PlanIsSlow), show]);
    steps.extend([
        Step::Say(pull, Person::Bob, Remark::Approve(None)),
        show,
        Step::CatchUp(Backlog::Everything, Luck::Good),
    ]);
    steps
}

fn origin() -> impl Strategy<Value = Origin> {
    by_weight(&[(10, Origin::Plain), (1, Origin::Draft), (2, Origin::Fork)])
}

fn luck() -> impl Strategy<Value = Luck> {
    prop_oneof![2 => Just(Luck::Good), 1 => select(Luck::ALL)]
}

fn catch_up() -> impl Strategy<Value = Step> {
    use Backlog::{ButApplies, ButRuns, ButWebhooks, Everything};
    let backlog = by_weight(&[(12, Everything), (6, ButApplies), (2, ButRuns), (1, ButWebhooks)]);
    (backlog, luck()).prop_map(|(backlog, luck)| Step::CatchUp(backlog, luck))
}

fn any_pick() -> impl Strategy<Value = Pick> {
    0..6_usize
}

fn terrace_step() -> impl Strategy<Value = Step> {
    prop_oneof![
        22 => catch_up(),
        4 => any_pick().prop_map(Step::Deliver),
        1 => any_pick().prop_map(Step::DeliverTwice),
        6 => any_pick().prop_map(Step::Decide),
        2 => any_pick().prop_map(Step::Publish),
        6 => (any_pick(), luck()).prop_map(|(run, luck)| Step::Advance(run, luck)),
    ]
}

fn code_step() -> impl Strategy<Value = Step> {
    use Person::{Alice, Bob, Dave, Erin, Rita};
    let writer = || by_weight(&[(6, Alice), (2, Dave), (2, Bob), (1, Erin)]);
    let author = prop_oneof![15 => writer(), 1 => Just(Rita)];
    let branch = || by_weight(&[(2, Branch::Main), (1, Branch::Production)]);
    let flaw = by_weight(&[(1, Flaw::Conflict), (1, Flaw::BreaksRules)]);
    let pushed = prop_oneof![5 => edit(), 1 => Just(Edit::Change(File::Settings)), 2 => rules_edit()];
    prop_oneof![
        12 => (author, branch(), origin(), edit()).prop_map(|(by, base, origin, edit)| Step::Open(by, base, origin, edit)),
        14 => (any_pick(), writer(), edit()).prop_map(|(pull, by, edit)| Step::Push(pull, by, edit)),
        6 => (any_pick(), writer()).prop_map(|(pull, by)| Step::Merge(pull, by)),
        2 => (any_pick(), writer()).prop_map(|(pull, by)| Step::MergeUnreported(pull, by)),
        1 => Just(Step::ReportMerges),
        2 => by_weight(&[(2, Rita), (1, Erin)]).prop_map(Step::ToggleAccess),
        4 => (writer(), branch(), pushed).prop_map(|(by, branch, edit)| Step::PushDirectly(by, branch, edit)),
        4 => any_pick().prop_map(Step::Close),
        2 => any_pick().prop_map(Step::Reopen),
        1 => (any_pick(), flaw).prop_map(|(pull, flaw)| Step::Spoil(pull, flaw)),
        3 => prop_oneof![1 => any_pick().prop_map(Step::ToggleDraft), 2 => any_pick().prop_map(Step::ToggleRequirements)],
        3 => select(&Layer::ORIGINALS[..]).prop_map(Step::Tamper),
        3 => Just(Step::AnHourPasses),
    ]
}

fn edit() -> impl Strategy<Value = Edit> {
    use File::{AppMain, AppMore, BaseMain, BaseMore, CopyMain, DnsMain, Module, Readme};
    let files = [
        (5, BaseMain),
        (2, BaseMore),
        (3, AppMain),
        (2, AppMore),
        (3, DnsMain),
        (2, Module),
        (2, CopyMain),
        (1, Readme),
    ];
    prop_oneof![
        15 => by_weight(&files).prop_map(Edit::Change),
        2 => by_weight(&files).prop_map(Edit::Comment),
        2 => by_weight(&files).prop_map(Edit::Revert),
        1 => by_weight(&[(3, DnsMain), (1, CopyMain)]).prop_map(Edit::Delete),
        1 => rules_edit(),
    ]
}

fn rules_edit() -> impl Strategy<Value = Edit> {
    select(Loosening::ALL).prop_map(Edit::SetRules)
}

fn conversation_step() -> impl Strategy<Value = Step> {
    // Bob and Erin own every file, so most approvals count.
    let person = || prop_oneof![3 => select(&[Person::Bob, Person::Erin][..]), 2 => select(Person::ALL)];
    let layer = || select(&Layer::ORIGINALS[..]);
    let flags = by_weight(&[(1, Flags::Full), (2, Flags::Destroy), (2, Flags::Targeted)]);
    let remark = prop_oneof![
        26 => Just(Remark::Approve(None)),
        8 => layer().prop_map(|layer| Remark::Approve(Some(layer))),
        5 => Just(Remark::Apply),
        4 => Just(Remark::PlanAll),
        3 => (layer(), flags).prop_map(|(layer, flags)| Remark::Plan(layer, flags)),
        3 => prop::option::of(layer()).prop_map(Remark::Deny),
        2 => Just(Remark::Cancel),
        2 => Just(Remark::Unlock),
    ];
    let emergency = prop_oneof![
        3 => layer().prop_map(Remark::Override),
        2 => layer().prop_map(Remark::Freeze),
        1 => layer().prop_map(Remark::Unfreeze),
    ];
    let on_call = by_weight(&[(3, Person::Olga), (1, Person::Bob)]);
    let verdict = by_weight(&[(3, Verdict::Approved), (1, Verdict::ChangesRequested), (1, Verdict::Dismissed)]);
    prop_oneof![
        21 => (any_pick(), person(), remark).prop_map(|(place, by, remark)| Step::Say(place, by, remark)),
        4 => (any_pick(), person(), verdict).prop_map(|(pull, by, verdict)| Step::Review(pull, by, verdict)),
        2 => (any_pick(), on_call, emergency).prop_map(|(place, by, remark)| Step::Say(place, by, remark)),
    ]
}
