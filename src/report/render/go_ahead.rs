//! Writes what people read about the new powers that plans wait with, and about the go-ahead that lets them run.

use std::collections::BTreeMap;

use super::{
    markdown::{code, codes, sentence, size},
    words::{Advice, advice},
};
use crate::{
    common::ids::LayerName,
    layers::powers::{Power, PowerKind},
    policy::{Blocker, NoGoAhead, PublicationKey, Row},
};

/// How many characters the list of powers may take.
const ROOM: usize = 16_000;

pub struct PowerList {
    pub text: String,
    /// One for each power of each layer that the text shows. A go-ahead covers no others.
    pub publication_keys: Vec<PublicationKey>,
}

fn powers_of(row: &Row) -> impl Iterator<Item = &Power> {
    row.blockers.iter().flat_map(|blocker| if let Blocker::NewPowers(powers) = blocker { &powers[..] } else { &[] })
}

/// A power that several layers have in one place, as in a shared module, is listed once.
pub fn list(rows: &[Row]) -> PowerList {
    let mut grouped = BTreeMap::<_, (&Power, Vec<LayerName>)>::new();
    for row in rows {
        for power in powers_of(row) {
            let key = (power.called_at.as_ref().unwrap_or(&power.place), &power.place, &power.id);
            grouped.entry(key).or_insert((power, Vec::new())).1.push(row.layer.clone());
        }
    }
    let mut list = PowerList { text: String::new(), publication_keys: Vec::new() };
    if grouped.is_empty() {
        return list;
    }
    list.text +=
        "**New access.** To plan this, Terrace would run, read or reach something that the default branch does not:\n";
    let mut left = ROOM;
    for (shown, (power, layers)) in grouped.values().enumerate() {
        let line = line(power, layers);
        let Some(rest) = left.checked_sub(size(&line)) else {
            list.text += &format!("- {} more, shown once these have their go-ahead\n", grouped.len() - shown);
            break;
        };
        left = rest;
        list.text += &line;
        list.publication_keys.extend(layers.iter().map(|layer| PublicationKey::power(layer, &power.id)));
    }
    list.text += "\n";
    list
}

fn line(power: &Power, layers: &[LayerName]) -> String {
    let kind = match power.kind {
        PowerKind::Program => "Program",
        PowerKind::Provider => "Provider",
        PowerKind::Read => "Read",
        PowerKind::Host => "Host",
        PowerKind::Unknown => "Unknown",
    };
    let module = power.called_at.as_ref().map(|call| format!(" of the module that {} calls", code(&call.to_string())));
    let (place, module) = (code(&power.place.to_string()), module.unwrap_or_default());
    format!("- **{kind}** at {place}{module}: {} For {}.\n", sentence(&power.what), codes(layers))
}

pub fn unblock() -> Advice {
    advice(
        "Check what this code would run or access, then give the go-ahead",
        "Planning this code could run a program, read a file or reach a host that is new, so nothing has run yet. To \
         allow it, comment `terrace plan` or approve in a review. That takes someone with write access who neither opened \
         this change nor pushed that code. The plan itself still needs its approval.",
    )
}

/// The reply to a `terrace plan` that is no go-ahead.
pub fn refusal(why: NoGoAhead) -> &'static str {
    match why {
        NoGoAhead::OwnPower => {
            "you opened this change or pushed this code, so you cannot give the go-ahead to plan it. Ask someone else \
             with write access to read the summary and comment `terrace plan`."
        }
        NoGoAhead::TooEarly => {
            "your comment came before the summary listed what this code would run or access, so it is no go-ahead. \
             Read the list, then comment `terrace plan` again."
        }
        NoGoAhead::PusherUnknown => {
            "GitHub has not yet reported who pushed this code, and that person cannot give the go-ahead. Comment \
             `terrace plan` again in a minute."
        }
    }
}
