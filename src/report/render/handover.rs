//! Writes the code that has a layer forget, and not destroy, what another layer imports.

use std::collections::BTreeSet;

use super::markdown::fenced;
use crate::{
    layers::address::{resource_type, without_keys},
    policy::{Blocker, Row},
};

const ROOM: usize = 4_000;
/// These always forget, and refuse the `lifecycle` block that the other engines need.
const WITHOUT_LIFECYCLE: [&str; 3] = ["tofu 1.7.", "tofu 1.8.", "tofu 1.9."];

/// Empty if the row destroys nothing that is imported.
pub fn code_to_add(row: &Row) -> String {
    let objects = row.blockers.iter().flat_map(|blocker| match blocker {
        Blocker::DestroysImported(objects) => objects.as_slice(),
        _ => &[],
    });
    let addresses: BTreeSet<_> = objects.map(|object| object.address.as_str()).collect();
    if addresses.is_empty() {
        return String::new();
    }
    let engine = row.plan.as_ref().map_or("", |plan| &plan.summary.engine);
    let lifecycle = match WITHOUT_LIFECYCLE.iter().any(|old| engine.contains(old)) {
        true => "",
        false => "\n  lifecycle {\n    destroy = false\n  }\n",
    };
    let blocks = addresses.into_iter().zip(1..).map(|(address, number)| {
        if without_keys(address) == address {
            return format!("removed {{\n  from = {address}\n{lifecycle}}}\n");
        }
        // A `removed` block cannot name one instance, so the instance first gets an address of its own.
        let spare = format!("{}.handed_over_{number}", resource_type(address));
        format!("moved {{\n  from = {address}\n  to   = {spare}\n}}\n\nremoved {{\n  from = {spare}\n{lifecycle}}}\n")
    });
    format!("Add this to the layer's code:\n\n{}", fenced("hcl", Vec::from_iter(blocks).join("\n").lines(), ROOM).text)
}
