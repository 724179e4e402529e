//! Estimates the memory that parsed code takes, in bytes. The length of the text is no guide: dense code takes forty
//! times its length, and a comment nothing.

use std::sync::Arc;

use super::{Block, Expr, Source};

/// The most that one parsed file may weigh.
pub const MAX_FILE_WEIGHT: usize = 48 << 20;
/// One expression or attribute, with the allocator's share and the spare capacity of its list.
pub const NODE: usize = 80;

impl Source {
    pub fn weight(&self) -> usize {
        let lookups = self.lookups.len() * 4 * NODE;
        // The two lists share most of their blocks.
        4 * NODE + lookups + of_blocks(if self.unpruned.is_empty() { &self.blocks } else { &self.unpruned })
    }
}

pub fn of_blocks(blocks: &[Arc<Block>]) -> usize {
    let of_block = |block: &Arc<Block>| {
        let attributes =
            block.attributes.iter().map(|attribute| NODE + attribute.name.len() + of_expr(&attribute.value));
        2 * NODE + block.labels.iter().map(|label| NODE + label.len()).sum::<usize>() + attributes.sum::<usize>()
    };
    blocks.iter().map(of_block).sum()
}

fn of_expr(expr: &Expr) -> usize {
    let weight = std::cell::Cell::new(0);
    expr.contains(&|part| {
        let text = if let Expr::Text(text) | Expr::Name(text) | Expr::Verbatim(text) = part { text.len() } else { 0 };
        weight.update(|weight| weight + NODE + text);
        false
    });
    weight.get()
}
