//! Writes the replies to commands that were refused or had no effect. Each starts with a mention of the command's
//! author, which is why the sentences here begin in lower case.

use std::collections::BTreeMap;

use super::{
    Context,
    comments::standing,
    markdown::{code, codes, lines_within, list, mention},
    steps::Step,
    words::{self, one_of},
};
use crate::{
    common::ids::LayerName,
    owners::Owner,
    policy::{Mistake, NotCounted, Receipt, Reply, Stage, Started},
};

const HELP: &str = "these are the commands. Put one on the first line of a new comment; they need write access.

| Command | Effect |
|---|---|
| `approve [layers]` | Approves the plans in the summary, then applies what is ready. |
| `deny [layers]` | Blocks the layers until you approve. |
| `terrace apply [layers]` | Applies what is approved already. |
| `terrace plan [layers]` | Plans again, and gives the go-ahead if the summary asks for one. Takes `--destroy` or `--refresh-only`, `--target ADDRESS` and `--replace ADDRESS`. |
| `terrace cancel` | Stops this change's runs. |
| `terrace unlock [layers]` | Releases this pull request's locks. For the layer's owners. |
| `terrace force-unlock <layer> <lock id>` | Releases a state lock that a crashed run left behind. For the layer's owners. |
| `terrace override <layer> <reason>` | Applies now, despite missing approvals, a denial, a guard, a freeze, a closed window or a failed check. For people whom the server lists under `emergency`. |
| `terrace freeze <layers> <reason>`, `terrace unfreeze <layers>` | Blocks layers in every change, and lifts that. For the same people. |

Name layers by name, folder, glob, environment or plan id. With none, a command is for every layer of this change.";

pub fn reply(to: &str, reply: &Reply, stage: Stage, context: &Context) -> String {
    let words = match reply {
        Reply::Help => HELP.into(),
        Reply::Mistyped(slip) => format!("{} `terrace help` lists the commands.", mistake(slip)),
        Reply::NeedsWriteAccess => {
            "commands and approvals need write access to this repository. Ask someone who has it.".into()
        }
        Reply::AccessUnknown => {
            "GitHub does not say whether you have write access, so nothing was done. Comment again in a minute.".into()
        }
        Reply::NoSuchLayer { word, nearest } if nearest.is_empty() => {
            format!("{} names no layer or current plan here. Use a name or a plan id from the summary.", code(word))
        }
        Reply::NoSuchLayer { word, nearest } => {
            let nearest = list(nearest.iter().map(|name| code(name)), "or");
            format!("{} names no layer or current plan here. Did you mean {nearest}?", code(word))
        }
        Reply::NoLayers => "this change affects no layer. To plan one anyway, comment `terrace plan <layer>`.".into(),
        Reply::UntrackedBase(branch) => format!(
            "no layer deploys from {}. Change the base branch, or name this one in a `branch` rule.",
            code(branch)
        ),
        Reply::Closed => {
            "this is closed, so nothing more is planned or applied here. Reopen the pull request, or open \
                          a new one."
                .into()
        }
        Reply::Stopped(stop) => format!("this change cannot go on yet.\n\n{}", Step::from(words::stop(stop)).line()),
        Reply::HeadNotSeen => "your comment came before the summary named the newest commit. Read that commit, then \
                               comment `terrace plan` again."
            .into(),
        Reply::NoGoAhead(why) => super::go_ahead::refusal(*why).into(),
        Reply::NotCounted(layers) => format!("your approval did not count.\n\n{}", not_counted(layers)),
        Reply::Approved(receipt) => approved(receipt),
        Reply::NearMiss(meant) => format!(
            "that is nearly a command, and Terrace did nothing. If you meant {}, comment just that.",
            code(meant)
        ),
        Reply::NothingToApply(rows) if rows.is_empty() => "there is nothing to apply.".into(),
        Reply::NothingToApply(rows) => format!("nothing was applied.\n\n{}", standing(rows, stage, context)),
        Reply::Overtaken => {
            "GitHub delivered your comment late, and a newer one says the opposite, so nothing was done. Read the summary, \
             then ask again."
                .into()
        }
        Reply::AlreadyDenied => "your denial already stands. Comment `approve` to lift it.".into(),
        Reply::Applying(layers) => {
            format!("Terrace is applying {}. Try again once that has ended.", codes(layers))
        }
        Reply::Superseded(layers) => format!(
            "a later change now applies {}. Comment in the last pull request or issue that touched it.",
            codes(layers)
        ),
        Reply::OnlyDestroy(layers) => {
            format!("the code of {} is gone, so only `terrace plan --destroy <layer>` can be planned.", codes(layers))
        }
        Reply::NothingRunning => "nothing is running or waiting to run, so there is nothing to cancel.".into(),
        Reply::NothingLocked => "this change holds no such lock. Comment in the pull request that holds it, or use \
                                 `terrace force-unlock <layer> <lock id>` for a lock in the backend."
            .into(),
        Reply::NotOwner { layer, owners } => {
            format!("only the owners of {} may do that. Ask {}.", code(layer), one_of(owners))
        }
        Reply::NoApprovedCode(layer) => format!(
            "`terrace force-unlock` runs only approved code, and {} has none. Release the lock with the engine's own \
             `force-unlock`.",
            code(layer)
        ),
        Reply::NotEmergency(people) if people.is_empty() => "only people whom the server lists under `emergency` may do that, and it lists nobody. Whoever runs Terrace can \
             add them in `TERRACE_CONFIG`."
            .into(),
        Reply::NotEmergency(people) => format!("only people whom the server lists under `emergency` may do that. Ask {}.", one_of(people)),
        Reply::NotEmergencyEverywhere => "a Terrace process is running whose `TERRACE_CONFIG` does not name you under \
                                          `emergency`. `terrace doctor` on the server shows which. Stop that process, \
                                          or give it the same file as the others."
            .into(),
        Reply::NeedsOneLayer => "this command acts on exactly one layer. Name it in full.".into(),
        Reply::NeedsReason => "this command needs a reason after the layers, for the audit trail.".into(),
        Reply::NothingFrozen => "none of those layers is frozen, so there is nothing to lift.".into(),
    };
    format!("{}, {}", mention(&Owner::User(to.to_owned())), words.trim_end())
}

fn approved(Receipt { started, missing, not_counted: uncounted }: &Receipt) -> String {
    let mut text = match started {
        Started::WhatIsReady => "your approval is noted.\n\n",
        Started::Nothing => {
            "your approval is noted. Terrace started no apply, because the text after `approve` may be a \
             condition. Comment `terrace apply` to start it.\n\n"
        }
    }
    .to_owned();
    let mut by_needs: BTreeMap<_, Vec<LayerName>> = BTreeMap::new();
    for (layer, needs) in missing {
        by_needs.entry(list(words::needs(needs), "and")).or_default().push(layer.clone());
    }
    if !by_needs.is_empty() {
        let lines = by_needs.into_iter().map(|(needs, layers)| format!("- {}: {needs}", codes(&layers)));
        text += &format!("These approvals are still missing:\n{}\n", lines_within(lines, super::comments::ROOM));
    }
    if !uncounted.is_empty() {
        text += &format!("It did not count for these:\n{}", not_counted(uncounted));
    }
    text
}

fn mistake(mistake: &Mistake) -> String {
    match mistake {
        Mistake::UnknownCommand { word, nearest: Some(nearest) } => {
            format!("{} is not a command. Did you mean {}?", code(word), code(nearest))
        }
        Mistake::UnknownCommand { word, nearest: None } => format!("{} is not a command.", code(word)),
        Mistake::UnknownFlag(flag) => format!(
            "{} is not accepted. Only `terrace plan` takes flags: `--destroy`, `--refresh-only`, `--target` and \
             `--replace`.",
            code(flag)
        ),
        Mistake::MissingAddress(flag) => {
            format!("{} needs a resource address after it, such as `aws_instance.web`.", code(flag))
        }
        Mistake::BadAddress(address) => {
            format!("{} is not a resource address, such as `module.net.aws_subnet.a[0]`.", code(address))
        }
        Mistake::ClashingFlags(one, other) => format!("use either {} or {}, not both.", code(one), code(other)),
        Mistake::Import => "Terrace changes a state only by a plan that people can review. Add an `import` block to \
                            the layer's code, and push it."
            .into(),
        Mistake::StateCommand => "Terrace changes a state only by a plan that people can review. Add a `removed` \
                                  block to the layer's code to forget a resource, or a `moved` block to rename one."
            .into(),
        Mistake::UnclosedQuote => "a quote is opened and never closed.".into(),
        Mistake::Usage(usage) => format!("write it as {}.", code(usage)),
        Mistake::TooLong { limit } => {
            format!("a command can be {limit} characters long at most. Select layers with a folder or a glob.")
        }
    }
}

fn not_counted(layers: &[(LayerName, NotCounted)]) -> String {
    let mut by_cause: BTreeMap<NotCounted, Vec<LayerName>> = BTreeMap::new();
    for (layer, cause) in layers {
        by_cause.entry(*cause).or_default().push(layer.clone());
    }
    let line = |(cause, layers): (NotCounted, Vec<LayerName>)| {
        let words = match cause {
            NotCounted::TooEarly => "It came before the summary showed the plan. Read the plan, then approve again.",
            NotCounted::OwnChange => {
                "You opened or asked for this change, or pushed to the layer. Someone else has to approve."
            }
            NotCounted::NoPlan => "There is no plan to approve. `terrace plan` makes a new one.",
            NotCounted::CheckFailed => "A check has failed on the plan. Fix what it found, then approve the new plan.",
            NotCounted::BeforeSelfApproval => {
                "It came before the rules allowed authors to approve (`self_approval`). Approve again."
            }
            NotCounted::BeforeEdit => "It came before the summary showed this edit. Read the edit, then approve again.",
            NotCounted::OwnEdit => "You opened this pull request or pushed the edit. Someone else has to approve.",
        };
        format!("- {}: {words}", codes(&layers))
    };
    lines_within(by_cause.into_iter().map(line), super::comments::ROOM)
}
