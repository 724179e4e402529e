//! Works out what resource search knows: which resources a state holds, and which change last touched each. Nothing
//! here does I/O. `server/resource_index.rs` feeds it the backups, and `store/resources.rs` searches the result.

mod state;
#[cfg(test)]
mod tests;
mod touches;

pub use self::{
    state::{Resource, UnreadableState, read_state},
    touches::{Apply, Entry, Planned, Progress, Touch, with_last_touches},
};

/// The longest address or cloud id that is kept, in bytes. PostgreSQL can index a text of up to 2,700.
pub const LONGEST_TEXT: usize = 2048;
