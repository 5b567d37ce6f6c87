//! Serialization of sizes and durations in a profile. A unit is required, because each scheduler has a different
//! default unit.

use serde::de::{Error, Visitor};
use serde::{Deserialize, Deserializer, Serializer};

use crate::{Bytes, Dialect, Seconds};

pub trait Quantity: Sized {
    const EXPECTED: &str;
    fn parse_quantity(text: &str) -> Option<Self>;
    fn format_quantity(&self) -> Option<String>;
}

const TIME_UNITS: [(&str, Seconds); 4] =
    [("d", Seconds::DAY), ("h", Seconds::HOUR), ("min", Seconds::MINUTE), ("s", Seconds(1))];

fn parse_number_and_unit(text: &str) -> Option<(f64, String)> {
    let (number, unit) = text.split_at(text.find(|c: char| c.is_alphabetic())?);
    let number: f64 = number.trim().replace(',', ".").parse().ok()?;
    // In "1,024G", the comma could be a thousands separator or a decimal separator.
    let ambiguous =
        text.split_once(',').is_some_and(|(_, rest)| rest.bytes().take_while(u8::is_ascii_digit).count() == 3);
    (number >= 0.0 && !ambiguous).then(|| (number, unit.trim().to_lowercase()))
}

impl Quantity for Bytes {
    const EXPECTED: &str = "a size with its unit, in quotes, such as \"512G\" or \"4556M\"";

    fn parse_quantity(text: &str) -> Option<Self> {
        let (number, unit) = parse_number_and_unit(text)?;
        let prefix = unit.strip_suffix("ib").or(unit.strip_suffix('b')).unwrap_or(&unit);
        let power = ["", "k", "m", "g", "t", "p"].iter().position(|candidate| *candidate == prefix)?;
        Some(Self(1 << (10 * power)).times(number))
    }

    fn format_quantity(&self) -> Option<String> {
        let is_mib_multiple = self.0.is_multiple_of(Self::MIB.0);
        Some(if is_mib_multiple {
            self.format_for_dialect(Dialect::Slurm)
        } else {
            self.format_for_dialect(Dialect::Pbs).to_uppercase()
        })
    }
}

impl Quantity for Seconds {
    const EXPECTED: &str =
        "a time with its unit, in quotes, such as \"30s\", \"10min\", \"48h\", \"7d\" or \"48:00:00\"";

    fn parse_quantity(text: &str) -> Option<Self> {
        if text.matches(':').count() == 2 {
            return Self::parse_slurm(text.trim());
        }
        let (number, unit) = parse_number_and_unit(text)?;
        let unit = if unit == "m" { "min" } else { &unit };
        TIME_UNITS.iter().find(|(name, _)| *name == unit).map(|(_, unit_duration)| unit_duration.times(number))
    }

    fn format_quantity(&self) -> Option<String> {
        let (name, unit_duration) =
            TIME_UNITS.iter().find(|(_, unit_duration)| self.0.is_multiple_of(unit_duration.0))?;
        Some(format!("{}{name}", self.0 / unit_duration.0))
    }
}

impl<T: Quantity> Quantity for Option<T> {
    const EXPECTED: &str = T::EXPECTED;

    fn parse_quantity(text: &str) -> Option<Self> {
        T::parse_quantity(text).map(Some)
    }

    fn format_quantity(&self) -> Option<String> {
        self.as_ref()?.format_quantity()
    }
}

pub fn serialize<T: Quantity, S: Serializer>(quantity: &T, serializer: S) -> Result<S::Ok, S::Error> {
    match quantity.format_quantity() {
        Some(text) => serializer.serialize_str(&text),
        None => serializer.serialize_none(),
    }
}

pub fn deserialize<'de, T: Quantity, D: Deserializer<'de>>(deserializer: D) -> Result<T, D::Error> {
    struct QuantityVisitor<T>(std::marker::PhantomData<T>);
    impl<T: Quantity> Visitor<'_> for QuantityVisitor<T> {
        type Value = T;

        fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
            f.write_str(T::EXPECTED)
        }

        fn visit_str<E: Error>(self, text: &str) -> Result<T, E> {
            T::parse_quantity(text).ok_or_else(|| E::custom(format!("{text:?} is not {}", T::EXPECTED)))
        }
    }
    deserializer.deserialize_str(QuantityVisitor(std::marker::PhantomData))
}

fn deserialize_bounded<'de, T: From<f64>, D: Deserializer<'de>>(
    deserializer: D,
    max_value: f64,
    expected: &str,
) -> Result<T, D::Error> {
    let number = f64::deserialize(deserializer)?;
    if (0.0..=max_value).contains(&number) {
        Ok(number.into())
    } else {
        Err(Error::custom(format!("expected {expected}, found {number}")))
    }
}

pub fn deserialize_fraction<'de, T: From<f64>, D: Deserializer<'de>>(deserializer: D) -> Result<T, D::Error> {
    deserialize_bounded(deserializer, 1.0, "a fraction from 0 to 1, such as 0.8 for 80%")
}

pub fn deserialize_weight<'de, T: From<f64>, D: Deserializer<'de>>(deserializer: D) -> Result<T, D::Error> {
    deserialize_bounded(deserializer, f64::MAX, "a number that is not negative")
}
