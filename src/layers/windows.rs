//! The rule `windows`: the times at which a layer's apply may start.

use std::{fmt, time::Duration};

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use super::Schedule;

/// With no window, an apply may start at any time.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Windows(pub Vec<Window>);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Window {
    pub opens: Schedule,
    pub duration: Duration,
}

/// When a window next opens, and the time zone that it goes by.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Opening {
    pub at: DateTime<Utc>,
    pub time_zone: chrono_tz::Tz,
}

impl Windows {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The opening that an apply has to wait for. None if it may start now.
    pub fn awaited_opening(&self, now: DateTime<Utc>) -> Option<Opening> {
        let openings = self.0.iter().map(|window| {
            // A schedule that never comes is refused when it is read.
            let at = window.first_opening_not_over(now).unwrap_or(DateTime::<Utc>::MAX_UTC);
            Opening { at, time_zone: window.opens.time_zone }
        });
        openings.min_by_key(|opening| opening.at).filter(|opening| opening.at > now)
    }

    /// The time until which an open window is sure to stay open. Another may have opened by then.
    pub fn open_until(&self, now: DateTime<Utc>) -> Option<DateTime<Utc>> {
        let end = |window: &Window| Some(window.opens.latest_up_to(now)? + window.duration);
        self.0.iter().filter_map(end).max().filter(|end| *end > now)
    }
}

impl Window {
    fn first_opening_not_over(&self, now: DateTime<Utc>) -> Option<DateTime<Utc>> {
        self.opens.next_after(now - self.duration)
    }
}

impl fmt::Display for Window {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Schedule { cron, time_zone } = &self.opens;
        write!(f, "{cron} ({time_zone}) for {}", humantime::format_duration(self.duration))
    }
}

#[cfg(test)]
mod tests {
    use chrono::{TimeDelta, Timelike};

    use super::*;

    fn in_paris(cron: &str, minutes: u64) -> Windows {
        let opens = Schedule { cron: cron.into(), time_zone: chrono_tz::Europe::Paris };
        Windows(vec![Window { opens, duration: Duration::from_secs(minutes * 60) }])
    }

    /// Every ten minutes of the days around both of a year's clock changes.
    fn around_clock_changes() -> impl Iterator<Item = DateTime<Utc>> {
        let starts = ["2027-03-26T00:00:00Z", "2027-10-29T00:00:00Z"].map(|it| it.parse::<DateTime<Utc>>().unwrap());
        starts.into_iter().flat_map(|start| (0..600).map(move |step| start + TimeDelta::minutes(10 * step)))
    }

    #[test]
    fn a_window_follows_the_local_clock_through_its_changes() {
        let windows = in_paris("0 9 * * *", 7 * 60);
        for now in around_clock_changes() {
            let local_hour = |time: DateTime<Utc>| time.with_timezone(&chrono_tz::Europe::Paris).hour();
            let opens_at = windows.awaited_opening(now).map(|opening| local_hour(opening.at));
            assert_eq!(opens_at, (!(9..16).contains(&local_hour(now))).then_some(9), "{now}");
            assert_eq!(windows.open_until(now).map(local_hour), opens_at.is_none().then_some(16), "{now}");
        }
    }

    #[test]
    fn a_window_in_the_skipped_or_repeated_hour_opens_once_that_day_and_when_it_was_said_to() {
        let windows = in_paris("30 2 * * *", 20);
        let mut open_steps = 0;
        for now in around_clock_changes() {
            match windows.awaited_opening(now) {
                None => open_steps += 1,
                Some(opening) => {
                    assert!(opening.at - now <= TimeDelta::hours(25), "{now}");
                    assert_eq!(windows.awaited_opening(opening.at), None, "{now}");
                }
            }
        }
        assert_eq!(open_steps, 2 * 5 * 2);
    }
}
