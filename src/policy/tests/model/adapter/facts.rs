//! Puts the model's world into the terms that the policy is given.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use uuid::Uuid;

use super::{
    super::{
        engine::{COST_LIMIT, MAIN_RESOURCE, OTHER_RESOURCE, RunStage},
        gates::Gate,
        people::{self, Flaw, Person, Team},
        repository::{
            Branch, Copying, Environment, ExtraRule, File, Layer, LayerSetup, Revision, SHORT_PLAN_AGE, Tree,
        },
        world::World,
    },
    key_of_pull, pull_of_key, sabotage,
};
use crate::{
    common::ids::{self, CommentId, Digest, LayerName, Oid, RunId, StateKey, UserId},
    layers::{
        self, Catalog, ChangePattern, Fault, Guard, Inputs, Rules, Schedule, Window, Windows, powers::UnseenCode,
    },
    owners::Owner,
    policy::{
        self, Answers, ChangeKey, Code, Command, CommandComment, EditDetails, Facts, FileEdit, Freshness, Lookup,
        Progress, Pull, PullState, Push, Question, RemovedLayer, Review, ReviewVerdict, Rulebook, Stop, UnseenVersions,
    },
    run::Source,
};

fn login(person: Person) -> String {
    format!("{person:?}").to_lowercase()
}

pub fn account(person: Person) -> ids::Person {
    ids::Person { id: UserId(person as i64), login: login(person) }
}

pub fn person_of(account: &ids::Person) -> Person {
    Person::ALL[account.id.0 as usize]
}

pub fn owner(person: Person) -> Owner {
    Owner::User(login(person))
}

pub fn head_id(pull: usize, head: usize) -> Oid {
    format!("{pull}/{head}").into()
}

pub fn revision_of(source: &Source) -> Revision {
    let head = source.head.as_ref().and_then(|head| head.split_once('/'));
    Revision {
        base: source.base.parse().unwrap(),
        head: head.map(|(pull, head)| (pull.parse().unwrap(), head.parse().unwrap())),
        rules: source.rules.parse().unwrap(),
    }
}

fn rules_of(setup: &LayerSetup) -> Rules {
    let mut rules = Rules {
        branch: (setup.branch != Branch::Main).then(|| setup.branch.name().into()),
        apply: setup.apply,
        approvals: setup.approvals,
        self_approval: setup.self_approval,
        drift: setup.drift.then(|| Schedule { cron: "0 * * * *".into(), time_zone: chrono_tz::UTC }),
        ..Rules::default()
    };
    let pattern = |resource: &str| ChangePattern { resources: vec![resource.into()], ..ChangePattern::default() };
    let guard = |approvers, deny| vec![Guard { pattern: pattern(MAIN_RESOURCE), approvers, approvals: 0, deny }];
    match setup.extra {
        None => {}
        Some(ExtraRule::Approvers) => rules.approvers = vec![owner(Person::Olga)],
        Some(ExtraRule::MistypedApprovers) => rules.approvers = vec![owner(Person::Olga), Owner::User("ogla".into())],
        Some(ExtraRule::Require(requirement)) => rules.require = vec![requirement],
        Some(ExtraRule::Environment(environment)) => rules.github_environment = Some(format!("{environment:?}")),
        Some(ExtraRule::CostLimit) => rules.max_monthly_increase = Some(COST_LIMIT),
        Some(ExtraRule::ShortPlanAge) => rules.max_plan_age = Some(SHORT_PLAN_AGE),
        Some(ExtraRule::Guard) => rules.guards = guard(vec![owner(Person::Olga)], false),
        Some(ExtraRule::DenyingGuard) => rules.guards = guard(Vec::new(), true),
        Some(ExtraRule::Routine) => rules.routine = vec![pattern(OTHER_RESOURCE)],
        Some(ExtraRule::Window) => {
            let opens = Schedule { cron: "0 */2 * * *".into(), time_zone: chrono_tz::UTC };
            rules.windows = Windows(vec![Window { opens, duration: std::time::Duration::from_secs(3600) }]);
        }
    }
    rules
}

impl World {
    /// With the rules of the default branch, as far as Terrace has followed it.
    pub(super) fn source(&self, base: usize, head: Option<Oid>) -> Source {
        let rules = self.terrace.followed[Branch::Main as usize];
        Source { base: base.to_string().into(), head, rules: rules.to_string().into() }
    }

    pub(super) fn catalog(&self, source: &Source) -> Arc<Catalog> {
        let revision = revision_of(source);
        self.catalog_under(&self.commits[revision.rules].tree, self.tree(revision))
    }

    /// The layers of `tree`, by the `.terrace.yml` in `rules`.
    fn catalog_under(&self, rules: &Tree, tree: Tree) -> Arc<Catalog> {
        let discover = || {
            let mut order = Layer::ALL.to_vec();
            if self.setup.copying == Copying::SortsFirst {
                order.swap(Layer::Dns as usize, Layer::DnsCopy as usize);
            }
            let layers = order.into_iter().filter(|layer| tree.has(*layer));
            Arc::new(Catalog::new(layers.map(|layer| self.discover(layer, &tree, rules)).collect(), Vec::new()))
        };
        self.terrace
            .catalogs
            .borrow_mut()
            .entry((tree, rules.get(File::Settings), rules.loosening()))
            .or_insert_with(discover)
            .clone()
    }

    fn discover(&self, layer: Layer, tree: &Tree, rules: &Tree) -> layers::Layer {
        let name = |layer: Layer| LayerName::new(layer.name());
        let blob = |file: &File| Some((file.path(), Oid::from(tree.get(*file)?.to_string())));
        let mut found = layers::Layer::new(name(layer), layer.name(), None);
        found.state = StateKey::new(layer.original().name());
        found.inputs = layer.files().iter().filter_map(blob).collect();
        found.settings.version = rules.get(File::Settings).map(|version| version.to_string());
        found.rules = rules_of(&self.setup.under(rules, layer));
        found.reads = Vec::from_iter(self.setup.upstream(layer).map(name));
        found.after = Vec::from_iter(self.setup.predecessor(layer).map(name));
        if tree.shares_state(layer) {
            let other = if layer == Layer::Dns { Layer::DnsCopy } else { Layer::Dns };
            found.faults.push(Fault::SharedState { with: vec![name(other)] });
        }
        sabotage::layer(self.terrace.taken_out, &mut found);
        found
    }

    pub(super) fn read_pull(&self, index: usize) -> Pull {
        let pull = &self.pulls[index];
        let heard_of = pull.heads.iter().take(self.terrace.changes[&key_of_pull(index)].heads_heard_of);
        let pushes = heard_of.enumerate().map(|(place, head)| Push {
            by: account(head.pusher).id,
            head: head_id(index, place),
            paths: Some(head.altered.iter().map(|file| file.path().to_owned()).collect()),
        });
        let reviews = pull.reviews.iter().map(|review| Review {
            id: review.id.into(),
            by: account(review.by),
            at: review.at,
            commit: pull.heads.iter().rposition(|head| head.pushed_at <= review.at).map(|head| head_id(index, head)),
            verdict: if review.approves { ReviewVerdict::Approved } else { ReviewVerdict::ChangesRequested },
        });
        let mut read = Pull {
            title: String::new(),
            author: account(pull.author),
            state: match pull.state {
                _ if pull.is_merge_unreported => PullState::Open,
                people::PullState::Open => PullState::Open,
                people::PullState::Closed => PullState::Closed,
                people::PullState::Merged { by, at, commit } => {
                    PullState::Merged { by: Some(account(by)), at, commit: Some(commit.to_string().into()) }
                }
            },
            draft: pull.draft,
            from_fork: pull.from_fork,
            base: pull.base.name().into(),
            head: head_id(index, pull.heads.len() - 1),
            head_branch: "topic".into(),
            updated_at: pull.state_changed_at,
            reviews: reviews.collect(),
            pushes: pushes.collect(),
            contributions: Default::default(),
        };
        sabotage::pull(self.terrace.taken_out, index, &mut read);
        read
    }

    pub(super) fn facts(&mut self, key: ChangeKey) -> Facts {
        let seed = Uuid::from_u128(self.next_number().into());
        let stored = &self.terrace.changes[&key];
        let mut facts = Facts {
            key,
            now: self.now,
            seed,
            freshness: stored.due.unwrap_or(Freshness::Remembered),
            pull: stored.pull.clone(),
            restarted_at: None,
            queue_commit: None,
            code: self.code(key),
            pusher_known: stored.pull.as_ref().is_none_or(|pull| pull.pushes.iter().any(|push| push.head == pull.head)),
            idle_on: self.idle_on(key),
            commands: stored.commands.iter().map(|comment| self.command(*comment)).collect(),
            runs: stored.change.awaited_runs().into_iter().map(|id| (id, self.progress(id))).collect(),
            published_at: stored.published_at.clone(),
            answers: self.terrace.answers.clone(),
            emergency: vec![owner(Person::Olga)],
            other_emergency: Vec::new(),
            readers_elsewhere: Vec::new(),
        };
        sabotage::facts(self.terrace.taken_out, &mut facts);
        facts
    }

    /// Histories have few pull requests, so every second one is taken to be among the less active.
    fn idle_on(&self, key: ChangeKey) -> BTreeSet<StateKey> {
        let stored = &self.terrace.changes[&key];
        let is_idle = pull_of_key(key).is_some_and(|pull| pull % 2 == 1) && stored.due != Some(Freshness::Fresh);
        stored.change.states().filter(|_| is_idle).cloned().collect()
    }

    fn command(&self, index: usize) -> CommandComment {
        let comment = &self.comments[index];
        let command = Command::parse(&comment.remark.text(), "").unwrap();
        CommandComment {
            by: account(comment.by),
            at: comment.at,
            id: Some(CommentId(index as i64)),
            approval_issue: None,
            command,
        }
    }

    fn progress(&self, id: RunId) -> Progress {
        let run = &self.runs[self.place_of_run(id)];
        match &run.stage {
            RunStage::Queued => Progress::Queued,
            RunStage::Running => run.preview.map_or(Progress::Running, |it| Progress::Previewed(it.summary().into())),
            RunStage::Ended(outcome) => Progress::Ended { outcome: outcome.clone(), started_at: run.queued_at },
        }
    }

    fn branch_of(&self, key: ChangeKey) -> Branch {
        let mut records = self.terrace.ledger.records().map(|(_, record)| record);
        let own = records.find(|record| [record.pending(), record.drift_change()].contains(&Some(key)));
        let name = own.map(|record| record.branch()).or(self.terrace.changes[&key].change.branch());
        let named = Branch::ALL.iter().copied().find(|branch| Some(branch.name()) == name);
        self.pull(key).map(|pull| pull.base).or(named).unwrap_or(Branch::Main)
    }

    fn code(&self, key: ChangeKey) -> Code {
        let branch = self.branch_of(key);
        let open = self.terrace.changes[&key].pull.as_ref().filter(|pull| pull.state == PullState::Open);
        let merged = self.source(self.terrace.followed[branch as usize], open.map(|pull| pull.head.clone()));
        let flaw = revision_of(&merged).head.and_then(|(pull, head)| self.pulls[pull].heads[head].flaw);
        let at_tip = merged.without_head();
        let (source, stop) = match sabotage::flaw(self.terrace.taken_out, flaw) {
            None => (merged, None),
            Some(Flaw::Conflict) => (at_tip.clone(), Some(Stop::Conflict(Vec::new()))),
            Some(Flaw::BreaksRules) => (merged, Some(Stop::BreaksRules { line: None, message: String::new() })),
        };
        let tree = self.tree(revision_of(&source));
        let own_file = |file: File| (file.path().to_owned(), Digest::from(format!("{:?}", tree.get(file))));
        let own_files = tree.differing(&self.tree(revision_of(&at_tip))).into_iter().map(own_file);
        let removed_layers = self.terrace.ledger.records().filter_map(|(state, record)| {
            let source = record.last_code().cloned()?;
            let catalog = self.catalog(&source);
            Some((state.clone(), RemovedLayer { layer: catalog.by_state(state)?.clone(), catalog, source }))
        });
        Code {
            branch: branch.name().into(),
            catalog: self.catalog(&source),
            base: self.catalog(&at_tip),
            owners: self.terrace.owners.clone(),
            own_files: Arc::new(own_files.collect()),
            removed_layers: BTreeMap::from_iter(removed_layers),
            edits: Vec::from_iter(stop.is_none().then(|| self.rules_edit(branch, &source)).flatten()),
            stop,
            rediscovered: None,
            likely_layers: Vec::new(),
            edits_rules: false,
            unseen: self.unseen_code(&self.catalog(&source)),
            source,
        }
    }

    fn unseen_code(&self, catalog: &Catalog) -> BTreeMap<StateKey, UnseenVersions> {
        let unseen = |inputs: &Inputs| {
            let module = inputs.to_tree().get(File::Module.path()).map(|entry| entry.oid.parse::<u32>().unwrap() / 2);
            let (own, module_arguments) = (format!("{module:?}").into(), Digest::new(""));
            UnseenCode { own, module_arguments, runs_commands: true, import_blocks: BTreeSet::new() }
        };
        let versions = catalog.layers().iter().filter(|layer| !layer.rules.routine.is_empty()).filter_map(|layer| {
            let applied = self.terrace.ledger.get(&layer.state)?.baseline_inputs()?;
            let (old, new) = (unseen(applied), unseen(&layer.inputs));
            Some((layer.state.clone(), UnseenVersions { baseline: applied.digest(), old, new }))
        });
        versions.collect()
    }

    fn rules_edit(&self, base: Branch, source: &Source) -> Option<Arc<FileEdit>> {
        let (merged, at_tip) = (self.tree(revision_of(source)), self.tree(revision_of(&source.without_head())));
        let is_edited = base == Branch::Main && merged.differing(&at_tip).iter().any(|file| file.is_rule());
        if !is_edited || self.terrace.taken_out == Some(Gate::RulesEdit) {
            return None;
        }
        let (pull, head) = revision_of(source).head?;
        let content = Vec::from_iter(self.pulls[pull].heads[head].edits.iter().filter(|(file, _)| file.is_rule()));
        let (old, new, owners) = (self.catalog(source), self.catalog_under(&merged, merged), &*self.terrace.owners);
        let (before, after) = (Rulebook { catalog: &old, owners }, Rulebook { catalog: &new, owners });
        let mut effects = policy::effects_of_rules(before, after, |_| true);
        effects.retain(|_| self.terrace.taken_out != Some(Gate::RulesEditLayerOwner));
        let files = [(File::Rules.path().to_owned(), Digest::from(format!("{content:?}")))].into();
        Some(Arc::new(FileEdit { files, details: EditDetails::Rules(effects) }))
    }

    pub(super) fn answer(&self, key: ChangeKey, question: Question, answers: &mut Answers) {
        let is_met = pull_of_key(key).is_none_or(|pull| self.pulls[pull].meets_requirements);
        match question {
            Question::Writes(name) => {
                let person = Person::ALL.iter().find(|person| login(**person) == name);
                answers
                    .writes
                    .insert(name, person.map_or(Lookup::Missing, |person| Lookup::Found(self.writes(*person))));
            }
            Question::Members { org, slug } => {
                let team = if slug == "sre" { Team::Sre } else { Team::Dev };
                let members = Person::ALL.iter().copied().filter(|person| person.is_in(team)).map(login);
                answers.members.insert(format!("{org}/{slug}"), Lookup::Found(members.collect()));
            }
            Question::Environment(name) => {
                let environment = Environment::ALL.iter().find(|environment| format!("{environment:?}") == name);
                answers.environments.insert(name, self.look_up(*environment.unwrap()));
            }
            Question::LinkedIssue => answers.gates.linked_issue = Some(Lookup::Found(is_met)),
            Question::OpenThreads => answers.gates.open_threads = Some(Lookup::Found((!is_met).into())),
            Question::OtherChecks => {
                answers.gates.other_checks = Some(Lookup::Found(Vec::from_iter((!is_met).then(|| "test".into()))));
            }
        }
    }

    fn look_up(&self, environment: Environment) -> Lookup<policy::Environment> {
        match environment {
            Environment::Missing if !self.environments_are_mended => Lookup::Missing,
            Environment::Forbidden if !self.environments_are_mended => Lookup::Forbidden("actions".into()),
            _ => Lookup::Found(policy::Environment {
                reviewers: vec![owner(Person::Erin)],
                prevents_self_review: environment == Environment::NoSelfReview,
                ..policy::Environment::default()
            }),
        }
    }
}
