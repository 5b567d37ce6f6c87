//! Parsers for the counts, sizes, durations and dates in job records, whose syntax is more lenient than in a request.

use jiff::civil::DateTime;
use jiff::tz::Offset;
use jobsize_core::{Bytes, Seconds};

use super::attributes::{Attributes, Field};
use crate::clock::Clock;

pub(super) fn parse_unsigned(text: &[u8]) -> Option<u64> {
    let is_valid = (1..=18).contains(&text.len()) && text.iter().all(u8::is_ascii_digit);
    is_valid.then(|| text.iter().fold(0, |total, digit| total * 10 + u64::from(digit - b'0')))
}

/// Strips a trailing `.0` from `text`. JSON rewritten by another tool may serialize 4 as `4.0`.
fn strip_zero_fraction(text: &[u8]) -> &[u8] {
    text.strip_suffix(b".0").unwrap_or(text)
}

pub(super) fn parse_count(text: &[u8]) -> Option<u32> {
    parse_unsigned(strip_zero_fraction(text))?.try_into().ok()
}

pub(super) fn parse_signed(text: &[u8]) -> Option<i32> {
    str::from_utf8(strip_zero_fraction(text)).ok()?.parse().ok()
}

/// Parses `85`, `85.5` or `85%`.
pub(super) fn parse_decimal(text: &[u8]) -> Option<f64> {
    let value: f64 = str::from_utf8(text).ok()?.trim_end_matches('%').parse().ok()?;
    (value.is_finite() && value >= 0.0).then_some(value)
}

/// Parses `314344kb`, `30`, or `327.6GB` as in summaries. Every unit is a power of 1024.
pub(super) fn parse_size(text: &[u8]) -> Option<Bytes> {
    let (amount, unit) = text.split_at(text.iter().take_while(|c| c.is_ascii_digit() || **c == b'.').count());
    let unit = unit.trim_ascii_start();
    let power = unit.first().and_then(|first| b"kmgtp".iter().position(|&c| c == first.to_ascii_lowercase()));
    let scale = 1u64 << power.map_or(0, |power| 10 * (power + 1));
    let scale = match &unit[usize::from(power.is_some())..] {
        b"" | b"b" | b"B" | b"iB" => scale,
        b"w" | b"W" => scale * 8,
        _ => return None,
    };
    match parse_unsigned(amount) {
        Some(integer) => integer.checked_mul(scale).map(Bytes),
        None => Some(Bytes(scale).times(parse_decimal(amount)?)),
    }
}

/// Parses `[[[D:]H:]M:]S[.fraction]`.
pub(super) fn parse_duration(text: &[u8]) -> Option<Seconds> {
    let mut fields = text.split(|&c| c == b'.').next()?.rsplit(|&c| c == b':');
    let mut total = 0u64;
    for (unit, field) in [1, 60, 3600, 86_400].into_iter().zip(fields.by_ref()) {
        total = total.checked_add(parse_unsigned(field)?.checked_mul(unit)?)?;
    }
    fields.next().is_none().then_some(Seconds(total))
}

/// The end of the year 9000.
const MAX_UNIX_SECONDS: u64 = 221_876_928_000;

/// Parses Unix seconds, or a date such as `Sat Jan  2 13:02:42 2027` at UTC offset `offset` (local time if `None`).
pub(super) fn parse_timestamp(text: &[u8], offset: Option<Offset>, clock: &Clock) -> Option<i64> {
    match (parse_unsigned(strip_zero_fraction(text)), offset) {
        (Some(seconds), _) => (1..=MAX_UNIX_SECONDS).contains(&seconds).then_some(seconds as i64),
        (None, Some(offset)) => Some(offset.to_timestamp(parse_date(text)?).ok()?.as_second()),
        (None, None) => clock.to_unix_seconds(parse_date(text)?),
    }
}

/// Infers the server's UTC offset from a finished job's end time, which PBS gives both as a date and in Unix seconds.
/// Returns `None` if the offset is unknown or matches the local zone, whose rules also cover daylight saving time.
pub(super) fn infer_server_utc_offset(attributes: &Attributes, clock: &Clock) -> Option<Offset> {
    const OFFSET_STEP_SECONDS: i64 = 15 * 60;
    let history_timestamp = parse_timestamp(attributes.get_bytes(Field::HistoryTimestamp)?, None, clock)?;
    let end = attributes
        .parse_value(Field::Ended, parse_date)
        .or_else(|| attributes.parse_value(Field::Modified, parse_date))?;
    let raw_offset = Offset::UTC.to_timestamp(end).ok()?.as_second() - history_timestamp;
    let offset = (raw_offset + OFFSET_STEP_SECONDS / 2).div_euclid(OFFSET_STEP_SECONDS) * OFFSET_STEP_SECONDS;
    let is_valid_offset = (raw_offset - offset).abs() <= 60 && offset.abs() <= 14 * 3600;
    let differs_from_local = is_valid_offset && (clock.to_unix_seconds(end)? - history_timestamp).abs() > 60;
    Offset::from_seconds(offset.try_into().ok()?).ok().filter(|_| differs_from_local)
}

fn parse_date(text: &[u8]) -> Option<DateTime> {
    const MONTHS: &[u8] = b"janfebmaraprmayjunjulaugsepoctnovdec";
    let mut tokens = text.split(|c| matches!(c, b' ' | b':')).filter(|token| !token.is_empty()).skip(1);
    let month_name = tokens.next()?;
    let month = MONTHS.chunks(3).position(|month| month.eq_ignore_ascii_case(month_name))? + 1;
    let mut parse_next_token = || i8::try_from(parse_unsigned(tokens.next()?)?).ok();
    let (day, hour, minute, second) =
        (parse_next_token()?, parse_next_token()?, parse_next_token()?, parse_next_token()?);
    DateTime::new(parse_unsigned(tokens.next()?)?.try_into().ok()?, month as i8, day, hour, minute, second, 0).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn size_parses_units_and_rejects_invalid_text() {
        for (text, bytes) in [("30", 30), ("0B", 0), ("2kw", 16_384), ("1.5GB", 3 << 29), ("12M", 12 << 20)] {
            assert_eq!(parse_size(text.as_bytes()), Some(Bytes(bytes)), "{text}");
        }
        for text in ["", "gb", "-1kb", "1.2.3mb", "5 apples", "999999999999pb"] {
            assert_eq!(parse_size(text.as_bytes()), None, "{text}");
        }
    }

    #[test]
    fn integers_accept_zero_fraction() {
        assert_eq!((parse_count(b"4.0"), parse_signed(b"-29.0"), parse_count(b"4.5")), (Some(4), Some(-29), None));
    }

    #[test]
    fn duration_parses_up_to_four_fields() {
        for (text, seconds) in
            [("12722", 12_722), ("19:23:4", 69_784), ("45682:59:56", 164_458_796), ("1:00:00:00", 86_400)]
        {
            assert_eq!(parse_duration(text.as_bytes()), Some(Seconds(seconds)), "{text}");
        }
        assert_eq!(parse_duration(b"1:1:1:1:1"), None);
        assert_eq!(parse_duration(b"--"), None);
    }
}
