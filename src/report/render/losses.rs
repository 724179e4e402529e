//! Writes the summary's warning about losses, which are the resources that the plans would destroy or replace. Each row
//! is one layer.

use super::markdown::{code, lines_within, list, size};
use crate::{
    common::text::count,
    policy::{Blocker, Row},
    run::{Loss, LossKind},
};

/// How many resources the warning names. More would push the plans off the screen.
const IN_WARNING: usize = 12;

/// What the row's plan has yet to destroy or replace.
pub fn of(row: &Row) -> &[Loss] {
    row.plan.as_ref().filter(|_| !row.status.is_done()).map_or(&[], |plan| &plan.summary.losses)
}

fn verb(kind: LossKind) -> &'static str {
    match kind {
        LossKind::Destroyed => "destroys",
        LossKind::Replaced => "replaces",
    }
}

fn all(rows: &[Row]) -> impl Iterator<Item = (&Row, &Loss)> {
    rows.iter().flat_map(|row| of(row).iter().map(move |loss| (row, loss)))
}

/// The layers take turns, so that one with thousands does not hide another's database.
fn in_turns(rows: &[Row]) -> Vec<(&Row, &Loss)> {
    let mut losses: Vec<_> =
        rows.iter().flat_map(|row| of(row).iter().enumerate().map(move |(turn, loss)| (turn, row, loss))).collect();
    losses.sort_by_key(|(turn, ..)| *turn);
    losses.into_iter().map(|(_, row, loss)| (row, loss)).collect()
}

fn line((row, loss): (&Row, &Loss)) -> String {
    format!("- {} {} {}", code(&row.layer), verb(loss.kind), code(&loss.address))
}

/// Such as "destroys 2 resources and replaces 1 resource". None if the plans do neither.
pub fn in_brief<'a>(losses: impl Iterator<Item = &'a Loss> + Clone) -> Option<String> {
    let tally = |kind| match losses.clone().filter(|loss| loss.kind == kind).count() {
        0 => None,
        number => Some(format!("{} {}", verb(kind), count(number, "resource"))),
    };
    let tallies: Vec<String> = [LossKind::Destroyed, LossKind::Replaced].into_iter().filter_map(tally).collect();
    (!tallies.is_empty()).then(|| tallies.join(" and "))
}

pub fn warning(rows: &[Row]) -> String {
    let total = all(rows).count();
    let mut text = String::new();
    if let Some(brief) = in_brief(rows.iter().flat_map(of)) {
        text += &format!("> [!CAUTION]\n> **This {brief}.**\n");
        let named = if total > IN_WARNING { in_turns(rows) } else { all(rows).collect() };
        text.extend(named.into_iter().take(IN_WARNING).map(|loss| format!("> {}\n", line(loss))));
        if total > IN_WARNING {
            text += &format!("> - and {} more\n", total - IN_WARNING);
        }
        text += "\n";
    }
    let removed = rows.iter().filter(|row| row.blockers.contains(&Blocker::Removed));
    let removed = list(removed.map(|row| code(&row.layer)), "and");
    if !removed.is_empty() {
        text += &format!("> [!WARNING]\n> The code of {removed} is gone, but the resources remain.\n\n");
    }
    text
}

/// A folded list of all losses, or of as many as fit in `room` characters. Empty if the warning names them all, or
/// there is too little room.
pub fn full_list(rows: &[Row], room: usize) -> String {
    const FRAME: [&str; 2] = ["<details><summary>What is destroyed or replaced</summary>\n\n", "\n</details>\n\n"];
    const LEAST: usize = 500;
    if room < LEAST || all(rows).count() <= IN_WARNING {
        return String::new();
    }
    let room = room - FRAME.concat().len();
    let fits = all(rows).map(|loss| size(&line(loss)) + 1).sum::<usize>() < room;
    let losses = if fits { all(rows).collect() } else { in_turns(rows) };
    FRAME.join(&lines_within(losses.into_iter().map(line), room))
}
