//! Parses the single values of `.terrace.yml`, such as a version or a time span, each with a message that says what to
//! write in place of a wrong one.

use std::{fmt, str::FromStr, time::Duration};

use chrono_tz::Tz;

use super::error::unknown;
use crate::{
    layers::{ChangeAction, MergeMethod, Schedule, nearest, path},
    owners::Owner,
};

/// For each `Name(Inner) = parser;`, defines a wrapper of `Inner` whose `FromStr` calls the parser.
macro_rules! parsed {
    ($($(#[$doc:meta])* $name:ident($inner:ty) = $parse:expr;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Debug)]
        pub struct $name(pub $inner);

        impl FromStr for $name {
            type Err = String;

            fn from_str(text: &str) -> Result<Self, String> {
                let parse: fn(&str) -> Result<$inner, String> = $parse;
                parse(text).map(Self)
            }
        }
    )*};
}

parsed! {
    Name(String) = |text| match text.trim() {
        "" => Err("this value cannot be empty".into()),
        name if name.starts_with('-') || name.contains(char::is_control) => {
            Err(format!("{name:?} cannot start with `-` or hold a control character"))
        }
        name => Ok(name.into()),
    };
    Folder(String) = |text| path::join(".", text.trim()).ok_or_else(|| format!("`{text}` lies outside the repository"));
    Version(String) = |text| {
        let version = text.trim().trim_start_matches('v');
        let is_number = |part: &str| part.parse::<u32>().is_ok();
        let is_constraint = |part: &str| {
            let version = part.trim_start_matches(['~', '>', '<', '=', '!', ' ']).trim_end();
            version.split('.').all(is_number) || semver::Version::parse(version).is_ok()
        };
        match version.split(',').all(is_constraint) {
            true => Ok(version.into()),
            false => Err(format!("`{text}` is not a version; write one like `1.11.5`")),
        }
    };
    Person(Owner) = |text| match text.parse() {
        Ok(Owner::Email(_)) | Err(_) => Err(format!("`{text}` is not a person or a team; write \"@login\" or \"@org/team\"")),
        Ok(owner) => Ok(owner),
    };
    Count(u32) = |text| text.parse().map_err(|_| format!("`{text}` is not a count; write a whole number, such as `2`"));
    Order(i64) = |text| text.parse().map_err(|_| format!("`{text}` is not an order; write a whole number, such as `10`"));
    Flag(bool) = |text| match &*text.to_lowercase() {
        "true" | "yes" | "on" => Ok(true),
        "false" | "no" | "off" => Ok(false),
        _ => Err(unknown("value", text, &["true", "false"])),
    };
    Amount(f64) = |text| {
        let amount = text.parse().ok().filter(|amount: &f64| amount.is_finite() && *amount >= 0.0);
        amount.ok_or_else(|| format!("`{text}` is not an amount; write a number with no currency, such as `100`"))
    };
    Span(Duration) = |text| {
        let allowed = Duration::from_secs(1)..=Duration::from_secs(366 * 24 * 60 * 60);
        let span = humantime::parse_duration(text).ok().filter(|span| allowed.contains(span));
        span.ok_or_else(|| format!("`{text}` is not a time between a second and a year; write one like `30m` or `2h`"))
    };
    Cron(String) = |text| {
        let schedule = Schedule { cron: text.trim().into(), time_zone: chrono_tz::UTC };
        if let Err(error) = Schedule::parse_cron(&schedule.cron) {
            return Err(format!("`{text}` is not a cron schedule, such as \"0 9 * * 1-5\": {error}"));
        }
        schedule.next_after(chrono::DateTime::UNIX_EPOCH).map(|_| schedule.cron).ok_or_else(|| format!("`{text}` never comes"))
    };
    Zone(Tz) = |text| text.parse().map_err(|_| {
        let meant = nearest(text, chrono_tz::TZ_VARIANTS.iter().map(|zone| zone.name()));
        format!("unknown time zone `{text}`; write one like `{}`", meant.unwrap_or("Europe/Paris"))
    });
    Action(ChangeAction) = |text| {
        use ChangeAction::*;
        let all = [Create, Update, Replace, Destroy, Import, Move, Forget, Output];
        let found = all.into_iter().find(|action| action.to_string().eq_ignore_ascii_case(text.trim()));
        found.ok_or_else(|| unknown("action", text, &all.map(|it| it.to_string()).each_ref().map(String::as_str)))
    };
    ResourceGlob(String) = |text| match text.trim() {
        "" => Err("a pattern cannot be empty; `*` matches every resource".into()),
        glob if glob.len() > 500 => Err("a pattern is over the limit of 500 characters; write several".into()),
        glob if glob.starts_with('!') || glob.split('"').step_by(2).any(|it| it.contains(['{', ',', ' '])) => {
            Err(format!("`{text}` matches no resource; only `*` and `?` are special, so list each pattern by itself"))
        }
        glob => Ok(glob.into()),
    };
    AttributeName(String) = |text| match text.trim() {
        name if !name.is_empty() && name.chars().all(|it| it.is_ascii_alphanumeric() || matches!(it, '_' | '-')) => {
            Ok(name.to_lowercase())
        }
        _ => Err(format!("`{text}` is not the name of a top-level attribute, such as `tags`")),
    };
    Automerge(Option<MergeMethod>) = |text| match text {
        "false" => Ok(None),
        "merge" => Ok(Some(MergeMethod::Merge)),
        "squash" => Ok(Some(MergeMethod::Squash)),
        "rebase" => Ok(Some(MergeMethod::Rebase)),
        _ => Err(unknown("value", text, &["merge", "squash", "rebase", "false"])),
    };
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl fmt::Display for Folder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
