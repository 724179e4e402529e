//! Wording that comments, pages and the command line share.

/// The number with its noun, as in `1 layer` or `2 layers`.
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}
