//! Small pieces that many parts use, and that depend on no other part.

pub(crate) mod capped;
#[cfg(test)]
pub mod fuzz;
pub mod ids;
pub(crate) mod panics;
pub(crate) mod programs;
pub mod secrets;
pub(crate) mod slots;
pub(crate) mod text;
