//! Sizes and durations, and each scheduler's request syntax for them.

use std::fmt;

use serde::{Deserialize, Serialize, Serializer};

use crate::Dialect;

macro_rules! impl_quantity {
    ($name:ident) => {
        impl $name {
            /// Multiplies by `factor` and rounds up; saturates instead of overflowing.
            pub fn times(self, factor: f64) -> Self {
                Self((self.0 as f64 * factor).ceil() as u64)
            }

            pub fn round_up(self, step: Self) -> Self {
                Self(self.0.checked_next_multiple_of(step.0).unwrap_or(self.0))
            }

            /// Returns `self / denominator`, or `None` if `denominator` is zero.
            pub fn share_of(self, whole: Self) -> Option<f64> {
                (whole.0 > 0).then(|| self.0 as f64 / whole.0 as f64)
            }
        }

        impl std::ops::Add for $name {
            type Output = Self;
            fn add(self, other: Self) -> Self {
                Self(self.0.saturating_add(other.0))
            }
        }

        /// Saturates at zero.
        impl std::ops::Sub for $name {
            type Output = Self;
            fn sub(self, other: Self) -> Self {
                Self(self.0.saturating_sub(other.0))
            }
        }

        impl std::ops::Mul<u32> for $name {
            type Output = Self;
            fn mul(self, count: u32) -> Self {
                Self(self.0.saturating_mul(count.into()))
            }
        }

        /// Divides and rounds up, so that the parts sum to at least the total. A `divisor` of 0 is treated as 1.
        impl std::ops::Div<u32> for $name {
            type Output = Self;
            fn div(self, parts: u32) -> Self {
                Self(self.0.div_ceil(parts.max(1).into()))
            }
        }

        impl std::iter::Sum for $name {
            fn sum<I: Iterator<Item = Self>>(amounts: I) -> Self {
                amounts.fold(Self(0), std::ops::Add::add)
            }
        }
    };
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Bytes(pub u64);

/// Wall time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Seconds(pub u64);

/// CPU time in milliseconds. In JSON it is seconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize)]
#[serde(from = "f64")]
pub struct CpuTime(pub u64);

impl_quantity!(Bytes);
impl_quantity!(Seconds);
impl_quantity!(CpuTime);

impl Bytes {
    pub const KIB: Self = Self(1 << 10);
    pub const MIB: Self = Self(1 << 20);
    pub const GIB: Self = Self(1 << 30);
    pub const TIB: Self = Self(1 << 40);

    pub fn as_gib(self) -> f64 {
        self.0 as f64 / Self::GIB.0 as f64
    }

    /// Parses `text` as a size in a `dialect` request: a number with no unit is MiB in Slurm and bytes in PBS.
    pub fn parse(text: &str, dialect: Dialect) -> Option<Self> {
        let text = text.strip_prefix('+').unwrap_or(text);
        let (digits, suffix) = text.split_at(text.bytes().take_while(u8::is_ascii_digit).count());
        let octal = dialect == Dialect::Torque && digits.starts_with('0');
        let number = u64::from_str_radix(digits, if octal { 8 } else { 10 }).ok()?;
        let (power, unit) = match suffix.bytes().next().and_then(|c| "kmgtp".find(c.to_ascii_lowercase() as char)) {
            Some(index) => (index + 1, &suffix[1..]),
            None => (0, suffix),
        };
        let scaled = Self(number.checked_mul(1 << (10 * power))?);
        match (dialect, power, unit) {
            (Dialect::Slurm, 0, "") => number.checked_mul(Self::MIB.0).map(Self),
            (Dialect::Slurm, 1..=4, "" | "b" | "B") => Some(scaled.round_up(Self::MIB)),
            (Dialect::Slurm, ..) => None,
            (Dialect::Pbs | Dialect::Torque, _, "" | "b" | "B") => Some(scaled),
            (Dialect::Pbs | Dialect::Torque, _, "w" | "W") => scaled.0.checked_mul(8).map(Self),
            (Dialect::Pbs | Dialect::Torque, ..) => None,
        }
    }

    /// Formats the size for a `dialect` request, in the largest unit up to GiB that divides it exactly.
    pub fn format_for_dialect(self, dialect: Dialect) -> String {
        let is_multiple_of = |unit: Self| self.0.is_multiple_of(unit.0);
        match dialect {
            Dialect::Slurm if is_multiple_of(Self::GIB) => format!("{}G", self.0 >> 30),
            Dialect::Slurm => format!("{}M", self.0.div_ceil(Self::MIB.0)),
            Dialect::Pbs | Dialect::Torque if is_multiple_of(Self::GIB) => format!("{}gb", self.0 >> 30),
            Dialect::Pbs | Dialect::Torque if is_multiple_of(Self::MIB) => format!("{}mb", self.0 >> 20),
            Dialect::Pbs | Dialect::Torque if is_multiple_of(Self::KIB) => format!("{}kb", self.0 >> 10),
            Dialect::Pbs | Dialect::Torque => format!("{}b", self.0),
        }
    }
}

/// Formats the size in human-readable units: "6.2 GiB", "32 GiB", "504 MiB".
impl fmt::Display for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let power = (self.0.max(1).ilog2() / 10).min(5) as usize;
        let value = self.0 as f64 / (1u64 << (10 * power)) as f64;
        let show_tenths = power >= 3 && value < 100.0 || value < 10.0;
        let rounded = if show_tenths { (value * 10.0).round() / 10.0 } else { value.round() };
        f.pad(&format!("{rounded} {}", ["B", "KiB", "MiB", "GiB", "TiB", "PiB"][power]))
    }
}

impl Seconds {
    pub const MINUTE: Self = Self(60);
    pub const HOUR: Self = Self(3600);
    pub const DAY: Self = Self(86_400);

    pub fn as_hours(self) -> f64 {
        self.0 as f64 / 3600.0
    }

    /// Parses `text` as a duration in a `dialect` request: a number with no unit is minutes in Slurm and seconds in
    /// PBS.
    pub fn parse(text: &str, dialect: Dialect) -> Option<Self> {
        let units: &[u64] = match dialect {
            Dialect::Slurm => return Self::parse_slurm(text).map(|time| time.round_up(Self::MINUTE)),
            Dialect::Pbs => &[1, 60, 3600],
            Dialect::Torque => &[1, 60, 3600, 86_400],
        };
        let (clock, fraction) = text.split_once('.').unwrap_or((text, ""));
        let rounds_up = fraction.bytes().next().is_some_and(|digit| digit >= b'5');
        let padded_clock = clock.strip_suffix(':').map(|minutes| format!("{minutes}:0"));
        let time =
            parse_time_fields(padded_clock.as_deref().unwrap_or(clock).rsplit(':'), units)? + Self(rounds_up.into());
        fraction.bytes().all(|c| c.is_ascii_digit()).then_some(time)
    }

    /// Parses Slurm's `M`, `M:S`, `H:M:S`, `D-H`, `D-H:M` and `D-H:M:S` formats, without rounding.
    pub fn parse_slurm(text: &str) -> Option<Self> {
        match text.split_once('-') {
            Some((days, "")) => parse_time_fields([days].into_iter(), &[86_400]),
            Some((days, clock)) => {
                parse_time_fields([days].into_iter().chain(clock.split(':')), &[86_400, 3600, 60, 1])
            }
            None if text.contains(':') => parse_time_fields(text.rsplit(':'), &[1, 60, 3600]),
            None => parse_time_fields([text].into_iter(), &[60]),
        }
    }

    /// Formats the duration in human-readable units: "45 s", "12 min", "2 h 30 min", "3 d 4 h".
    pub fn format_duration(self) -> String {
        let format_pair = |major: u64, major_unit, minor: u64, minor_unit| match minor {
            0 => format!("{major} {major_unit}"),
            _ => format!("{major} {major_unit} {minor} {minor_unit}"),
        };
        match self.0 {
            s @ ..60 => format!("{s} s"),
            s @ 60..600 => format_pair(s / 60, "min", s % 60, "s"),
            s @ 600..3600 => format!("{} min", s / 60),
            s @ 3600..172_800 => format_pair(s / 3600, "h", s % 3600 / 60, "min"),
            s => format_pair(s / 86_400, "d", s % 86_400 / 3600, "h"),
        }
    }
}

/// Formats as `HH:MM:SS` with unbounded hours, which all schedulers parse identically.
impl fmt::Display for Seconds {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{:02}:{:02}:{:02}", self.0 / 3600, self.0 % 3600 / 60, self.0 % 60))
    }
}

fn parse_time_fields<'a>(fields: impl Iterator<Item = &'a str>, units: &[u64]) -> Option<Seconds> {
    let mut total: u64 = 0;
    for (index, field) in fields.enumerate() {
        let number: u64 = field.parse().ok().filter(|_| !field.starts_with('+'))?;
        total = total.checked_add(number.checked_mul(*units.get(index)?)?)?;
    }
    Some(Seconds(total))
}

impl CpuTime {
    pub fn as_seconds(self) -> f64 {
        self.0 as f64 / 1000.0
    }
}

impl From<f64> for CpuTime {
    fn from(seconds: f64) -> Self {
        Self((seconds * 1000.0).round() as u64)
    }
}

impl From<Seconds> for CpuTime {
    fn from(seconds: Seconds) -> Self {
        Self(seconds.0.saturating_mul(1000))
    }
}

impl Serialize for CpuTime {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_f64(self.as_seconds())
    }
}
