//! Converts the schedulers' local timestamps, which have no UTC offset, to Unix seconds.

use jiff::civil::DateTime;
use jiff::tz::TimeZone;

/// Converts each timestamp with the offset that the system time zone had on that date.
pub struct Clock {
    zone: TimeZone,
}

impl Clock {
    pub fn with_local_zone() -> Self {
        Self { zone: TimeZone::system() }
    }

    /// Parses `text` as Unix seconds, or as year-month-day and a time with an optional UTC offset.
    pub fn parse(&self, text: &str) -> Option<i64> {
        let parse_digits = |start: usize, end: usize| {
            text.as_bytes()[start..end]
                .iter()
                .try_fold(0i16, |sum, c| c.is_ascii_digit().then(|| sum * 10 + i16::from(c - b'0')))
        };
        match text.as_bytes() {
            // Fast path for the common format: a large dump has millions of timestamps.
            [_, _, _, _, b'-' | b'/', _, _, b'-' | b'/', _, _, b'T' | b' ', _, _, b':', _, _, b':', _, _] => {
                let parse_two_digits = |offset| Some(parse_digits(offset, offset + 2)? as i8);
                self.to_unix_seconds(
                    DateTime::new(
                        parse_digits(0, 4)?,
                        parse_two_digits(5)?,
                        parse_two_digits(8)?,
                        parse_two_digits(11)?,
                        parse_two_digits(14)?,
                        parse_two_digits(17)?,
                        0,
                    )
                    .ok()?,
                )
            }
            digits if digits.len() > 8 && digits.iter().all(u8::is_ascii_digit) => text.parse().ok(),
            _ if let Ok(instant) = text.parse::<jiff::Timestamp>() => Some(instant.as_second()),
            _ => self.to_unix_seconds(text.replace('/', "-").parse().ok()?),
        }
    }

    pub fn to_unix_seconds(&self, datetime: DateTime) -> Option<i64> {
        self.zone.to_timestamp(datetime).ok().map(|time| time.as_second())
    }
}
