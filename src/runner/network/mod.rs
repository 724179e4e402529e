//! Decides which addresses a run may reach. `docs/network.md` describes the rules, and the sandbox's supervisor
//! enforces them.

#[cfg(target_os = "linux")]
mod dns;
#[cfg(target_os = "linux")]
mod guard;
mod item;
mod metadata;
#[cfg(target_os = "linux")]
mod names;
mod refusal;
mod rules;
#[cfg(test)]
mod tests;

pub(super) use self::refusal::Refusals;
#[cfg(target_os = "linux")]
pub(super) use self::{
    guard::{Guard, Protocol},
    names::NameService,
};
pub use self::{
    item::Item,
    refusal::{Attempt, Ground, Refusal},
    rules::Rules,
};

const DNS_PORT: u16 = 53;
