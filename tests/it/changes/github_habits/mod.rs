//! GitHub's answers lag, disagree and refuse, and it has queues, stacks, environments and agents.

mod agents;
mod environments;
mod late_answers;
mod queues_and_stacks;
mod refusals;
mod renames;
mod workflows;

use super::*;
