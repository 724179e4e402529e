//! The limits on reading one layer's code. A layer that passes one is blocked, since its inputs may be incomplete.

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Limit {
    FileSize,
    /// The parser's work on one top-level block.
    BlockSize,
    /// The memory that one parsed file takes.
    Values,
    Nesting,
    ModuleDepth,
    ReferenceDepth,
    /// The work of evaluating one layer.
    Work,
}

/// Follows the path of a file or a layer, and ends with the fix.
impl fmt::Display for Limit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::FileSize => "is over the limit of 4 MB for a file of code; split it up",
            Self::BlockSize => {
                "has a block that is over the limit of about 1 MB, or less if it is dense; move its data into a JSON file"
            }
            Self::Values => "is over the limit of about half a million values for one file; split it up",
            Self::Nesting => "is over the limit of about 30 levels of blocks or brackets; move inner parts into `locals`",
            Self::ModuleDepth => "calls a module past the limit of 100 modules within each other; call some side by side",
            Self::ReferenceDepth => {
                "has a value past the limit of 250 expressions and references that lead to each other; shorten that chain"
            }
            Self::Work => {
                "takes more than the limit of 3 million steps to tell which files it reads; split it into several layers"
            }
        })
    }
}
