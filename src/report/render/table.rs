//! Writes the summary's table, which has one row for each layer, and the total cost below it.

use std::collections::BTreeMap;

use super::{
    losses,
    markdown::{cell, code, list, size},
    steps::urgency,
    words,
};
use crate::{
    common::text::count,
    policy::{Row, Status},
    run::{Caution, CheckResult, Cost},
};

const HEADER: &str = "| Layer | Changes | Status |\n|---|---|---|\n";
/// Characters kept for the sentence that says how many rows did not fit.
const ROOM_FOR_APOLOGY: usize = 200;
/// More rows without changes than this are folded into one line.
const MOST_UNCHANGED_ROWS: usize = 5;
const ROOM_FOR_UNCHANGED_NAMES: usize = 1_000;

pub struct Table<'a> {
    pub text: String,
    /// Those that are in the text, in their order.
    pub rows: Vec<&'a Row>,
}

/// Renders the table within `room` characters.
pub fn table(rows: &[Row], room: usize) -> Table<'_> {
    let (unchanged, others): (Vec<&Row>, Vec<&Row>) = rows.iter().partition(|row| row.status == Status::NoChanges);
    if unchanged.len() <= MOST_UNCHANGED_ROWS {
        return table_of(&Vec::from_iter(rows), room);
    }
    let folded = line_of_unchanged(&unchanged);
    let table = table_of(&others, room.saturating_sub(size(&folded)));
    Table { text: table.text + &folded, rows: [table.rows, unchanged].concat() }
}

fn line_of_unchanged(rows: &[&Row]) -> String {
    let mut left = ROOM_FOR_UNCHANGED_NAMES;
    let fits = |name: &String| left.checked_sub(size(name) + 2).map(|rest| left = rest).is_some();
    let names: Vec<_> = rows.iter().map(|row| code(&row.layer)).take_while(fits).collect();
    let more = if names.len() < rows.len() { format!(" and {} more", rows.len() - names.len()) } else { String::new() };
    format!("{} have **no changes**: {}{more}.\n\n", count(rows.len(), "layer"), names.join(", "))
}

/// If the table is too long, the words beside the statuses go first. Then rows do, starting with those that need nobody.
fn table_of<'a>(rows: &[&'a Row], room: usize) -> Table<'a> {
    if rows.is_empty() {
        return Table { text: String::new(), rows: Vec::new() };
    }
    let mut left = room.saturating_sub(HEADER.len() + ROOM_FOR_APOLOGY);
    let mut lines: Vec<String> = rows.iter().copied().map(full_line).collect();
    if lines.iter().map(|line| size(line)).sum::<usize>() > left {
        lines = rows.iter().map(|row| line(row, &changes(row), "")).collect();
    }
    let mut by_urgency: Vec<usize> = (0..rows.len()).collect();
    by_urgency.sort_by_key(|&index| (urgency(rows[index].status), losses::of(rows[index]).is_empty()));
    let fits = |&index: &usize| left.checked_sub(size(&lines[index])).map(|rest| left = rest).is_some();
    let mut kept: Vec<usize> = by_urgency.into_iter().take_while(fits).collect();
    kept.sort_unstable();

    let mut text = HEADER.to_owned();
    text.extend(kept.iter().map(|&index| lines[index].as_str()));
    if kept.len() < rows.len() {
        text += &format!(
            "\nThere is no room for {}. Their rows appear as the others are applied, and can be approved then.\n",
            count(rows.len() - kept.len(), "more layer")
        );
    }
    Table { text: text + "\n", rows: kept.into_iter().map(|index| rows[index]).collect() }
}

fn line(row: &Row, changes: &str, note: &str) -> String {
    let status = format!("**{}** {note}", row.status);
    format!("| {} | {} | {} |\n", cell(&code(&row.layer)), cell(changes), cell(status.trim_end()))
}

fn full_line(row: &Row) -> String {
    let changes = match cost(row) {
        Some(Cost::Monthly { difference, currency }) => {
            format!("{} · {}/mo", changes(row), words::money(*difference, currency))
        }
        Some(Cost::Unknown { .. }) => format!("{} · cost unknown", changes(row)),
        None => changes(row),
    };
    let findings = checks(row).iter().map(|check| check.findings.len()).sum();
    let cautions = row.plan.iter().filter(|_| !matches!(row.status, Status::Applied | Status::Superseded));
    let mut note = words::status_note(row);
    note.extend(cautions.flat_map(|plan| &plan.summary.cautions).filter_map(|caution| match caution {
        Caution::EmptyState => Some(" · the state is empty".to_owned()),
        Caution::UndoesDrift { addresses } => {
            Some(format!(" · undoes drift in {}", count(addresses.len(), "resource")))
        }
        _ => None,
    }));
    note.extend((findings > 0).then(|| format!(" · {}", count(findings, "finding"))));
    line(row, &changes, note.trim_start())
}

fn changes(row: &Row) -> String {
    row.plan.as_ref().map(|plan| words::counts(&plan.summary.counts)).unwrap_or_default()
}

pub fn cost(row: &Row) -> Option<&Cost> {
    row.plan.as_ref().filter(|_| row.status != Status::Superseded)?.summary.cost.as_ref()
}

/// The results of the newest run that had any.
pub fn checks(row: &Row) -> &[CheckResult] {
    match (&row.failure, &row.plan) {
        (Some(failure), _) if !failure.checks.is_empty() => &failure.checks,
        (_, Some(plan)) => &plan.summary.checks,
        _ => &[],
    }
}

/// Empty unless several layers have an estimate to add up.
pub fn total_cost(rows: &[Row]) -> String {
    let (mut sums, mut known, mut unknown) = (BTreeMap::<&str, f64>::new(), 0, 0);
    for cost in rows.iter().filter_map(cost) {
        match cost {
            Cost::Monthly { difference, currency } => {
                *sums.entry(currency).or_default() += difference;
                known += 1;
            }
            Cost::Unknown { .. } => unknown += 1,
        }
    }
    if known == 0 || known + unknown == 1 {
        return String::new();
    }
    let total = list(sums.into_iter().map(|(currency, sum)| words::money(sum, currency)), "and");
    let without = if unknown > 0 { format!(", not counting {}", count(unknown, "layer")) } else { String::new() };
    format!("**Cost in total:** {total} a month{without}.\n\n")
}
