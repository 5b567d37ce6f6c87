//! The options that select jobs.

use clap::{ArgMatches, Args, Command, FromArgMatches};
use jiff::civil::DateTime;
use jiff::{Span, Timestamp, ZonedDateTime};
use jobsize_app::runs::Filter;
use jobsize_core::State;

/// A [`Filter`] that a command can flatten into its arguments.
#[derive(Clone)]
pub struct FilterOptions(Filter);

#[derive(Args)]
#[command(next_help_heading = "Choosing jobs", about = None, long_about = None)]
#[group(id = "Filter")]
struct RawOptions {
    /// Only jobs that ran since a date (2026-03-01) or in the last while (12h, 7d, 4w)
    #[arg(long, value_name = "WHEN", value_parser = parse_since)]
    since: Option<i64>,
    /// Only jobs that began by a date, or by a while ago
    #[arg(long, value_name = "WHEN", value_parser = parse_until)]
    until: Option<i64>,
    /// Only these users' jobs
    #[arg(long, value_name = "USER,...", value_delimiter = ',')]
    user: Vec<String>,
    /// Ask the scheduler for everyone's jobs, not only yours
    #[arg(long, conflicts_with = "user")]
    all_users: bool,
    /// Only jobs of this name; * stands for any text
    #[arg(long)]
    name: Option<String>,
    /// Only jobs in these states, such as completed, failed, timeout, out-of-memory
    #[arg(long, value_name = "STATE,...", value_delimiter = ',', value_parser = parse_state)]
    state: Vec<State>,
}

impl std::ops::Deref for FilterOptions {
    type Target = Filter;

    fn deref(&self) -> &Filter {
        &self.0
    }
}

impl FromArgMatches for FilterOptions {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let RawOptions { since: parse_since, until: parse_until, user, all_users, name, state: parse_state } =
            RawOptions::from_arg_matches(matches)?;
        Ok(Self(Filter { since: parse_since, until: parse_until, user, all_users, name, state: parse_state }))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|options| *self = options)
    }
}

impl Args for FilterOptions {
    fn augment_args(command: Command) -> Command {
        RawOptions::augment_args(command)
    }

    fn augment_args_for_update(command: Command) -> Command {
        RawOptions::augment_args_for_update(command)
    }
}

/// Parses `text` as a date, a date and time, or a duration before now, into Unix seconds. A date alone means its first
/// second.
pub fn parse_since(text: &str) -> Result<i64, String> {
    parse_timestamp(text, 0)
}

/// Like `parse_since`, but a date alone means its last second.
pub fn parse_until(text: &str) -> Result<i64, String> {
    parse_timestamp(text, 86_399)
}

/// Fails if `text` is a number followed by one of `units`, which mean minutes in some programs and months in others.
pub fn reject_ambiguous_unit(text: &str, units: &[char]) -> Result<(), String> {
    let number =
        text.trim().trim_end_matches(" ago").trim_start_matches("now").trim_start_matches('-').strip_suffix(units);
    match number.map(str::trim).filter(|number| number.parse::<f64>().is_ok()) {
        Some(number) => Err(format!("that could be minutes or months; write {number}min or {number}mo")),
        None => Ok(()),
    }
}

fn parse_timestamp(text: &str, day_offset_seconds: i64) -> Result<i64, String> {
    reject_ambiguous_unit(text, &['M'])?;
    let (now, text) = (ZonedDateTime::now(), text.trim().replace('/', "-"));
    let (time, is_date_only) = match &*text.to_lowercase() {
        "now" => (Ok(now), false),
        "today" => (now.start_of_day(), true),
        "yesterday" => (now.yesterday().and_then(|day| day.start_of_day()), true),
        _ if let Ok(instant) = text.parse::<Timestamp>() => return Ok(instant.as_second()),
        _ if let Ok(date) = text.parse::<DateTime>() => {
            (date.to_zoned_datetime(now.time_zone().clone()), !text.contains(':'))
        }
        other => (other.trim_start_matches("now-").parse::<Span>().and_then(|span| now.checked_sub(span.abs())), false),
    };
    let time = time.map_err(|_| "give a date as year-month-day (2026-03-01), or a duration such as 12h, 7d or 4w")?;
    Ok(time.timestamp().as_second() + if is_date_only { day_offset_seconds } else { 0 })
}

fn parse_state(text: &str) -> Result<State, String> {
    let name = match &*text.trim().to_lowercase().replace('_', "-") {
        "oom" => "out-of-memory".to_owned(),
        "canceled" => "cancelled".to_owned(),
        "node-fail" => "node-failure".to_owned(),
        name => name.to_owned(),
    };
    State::from_name(&name).ok_or_else(|| format!("the states are {}", State::ALL.map(State::as_str).join(", ")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn timestamp_parses_dates_and_durations() {
        assert_eq!(parse_since("2026-03-01T00:00:00Z"), Ok(1_772_323_200));
        assert_eq!(parse_until("2026/03/01").unwrap() - parse_since("2026-03-01").unwrap(), 86_399);
        assert!((parse_since("now").unwrap() - parse_since("12H").unwrap()).abs_diff(43_200) < 60);
        assert!(parse_since("4w").unwrap() < parse_since("7d").unwrap());
        assert!(parse_since("03/01/2026").unwrap_err().contains("year-month-day"));
    }
}
