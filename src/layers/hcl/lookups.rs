//! Collects the places where code may index a map by its workspace, before pruning drops most of them.

use std::{cell::RefCell, sync::Arc};

use super::{Block, Expr};

/// More are not kept for one file, since they mostly repeat each other.
const MAX_LOOKUPS: usize = 200;

/// A `collection[key]` or a `lookup(collection, key)` whose key is the workspace, or a local value that may hold it.
#[derive(Clone, Debug)]
pub struct Lookup {
    pub collection: Expr,
    pub key: Expr,
    /// Whether the code may go on if the key is missing.
    pub has_fallback: bool,
}

pub fn find(blocks: &[Arc<Block>]) -> Vec<Lookup> {
    let found = RefCell::new(Vec::new());
    for value in blocks.iter().flat_map(|block| &block.attributes).map(|attribute| &attribute.value) {
        let add = |collection: &dyn Fn() -> Expr, key: &Expr, has_default: bool| {
            if may_be_workspace(key) {
                let has_fallback = has_default || value.contains(&may_avoid_an_error);
                found.borrow_mut().push(Lookup { collection: collection(), key: key.clone(), has_fallback });
            }
        };
        let is_full = value.contains(&|part| {
            match part {
                Expr::Steps(start, steps) => {
                    if let Some(at) = steps.iter().position(may_be_workspace) {
                        add(&|| Expr::Steps(start.clone(), steps[..at].to_vec()), &steps[at], false);
                    }
                }
                Expr::Call(call) if call.name == "lookup" => {
                    if let [collection, key, default @ ..] = &call.arguments[..] {
                        add(&|| collection.clone(), key, !default.is_empty());
                    }
                }
                _ => {}
            }
            found.borrow().len() >= MAX_LOOKUPS
        });
        if is_full {
            break;
        }
    }
    found.into_inner()
}

fn may_be_workspace(key: &Expr) -> bool {
    match key {
        Expr::Steps(start, steps) => {
            key.refers_to("terraform", "workspace")
                || key.refers_to("tofu", "workspace")
                || (steps.len() == 1 && matches!(&**start, Expr::Name(name) if name == "local"))
        }
        Expr::Call(call) => call.name == "lower" && call.arguments.iter().all(may_be_workspace),
        _ => false,
    }
}

fn may_avoid_an_error(part: &Expr) -> bool {
    matches!(part, Expr::Conditional { .. }) || matches!(part, Expr::Call(call) if matches!(&*call.name, "try" | "can"))
}
