//! A table cell, and the conversions between cells and field types.

use std::borrow::Cow;
use std::fmt;

use jiff::Timestamp;
use serde::Serialize;
use serde::de::{DeserializeOwned, IntoDeserializer, value};

use crate::usage::{Bound, MemoryMetric, Source};
use crate::{Bytes, Dialect, Seconds, State, Text};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ColumnType {
    Integer,
    Real,
    Time,
    Text,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Cell<'a> {
    Null,
    Integer(i64),
    Real(f64),
    Time(Timestamp),
    Text(Cow<'a, str>),
}

impl Cell<'_> {
    /// Converts `value`, saturating at `i64::MAX`.
    pub(super) fn from_integer(value: Option<impl TryInto<i64>>) -> Self {
        value.map_or(Self::Null, |value| Self::Integer(value.try_into().unwrap_or(i64::MAX)))
    }

    pub(super) fn from_unix_time(unix_seconds: Option<i64>) -> Self {
        unix_seconds.and_then(|seconds| Timestamp::from_second(seconds).ok()).map_or(Self::Null, Self::Time)
    }

    pub(super) fn from_json_value(value: Option<&impl Serialize>) -> Self {
        value.and_then(|value| serde_json::to_string(value).ok()).map_or(Self::Null, |text| Self::Text(text.into()))
    }

    /// Also accepts integral floats, because pandas saves an integer column as floats if it has missing values.
    pub(super) fn as_integer(&self) -> Option<i64> {
        match self {
            Self::Integer(value) => Some(*value),
            Self::Real(value) if value.fract() == 0.0 => Some(*value as i64),
            Self::Text(text) => text.trim().trim_end_matches(".0").parse().ok(),
            _ => None,
        }
    }

    pub(super) fn as_real(&self) -> Option<f64> {
        let value = match self {
            Self::Integer(value) => *value as f64,
            Self::Real(value) => *value,
            Self::Text(text) => text.trim().parse().ok()?,
            _ => return None,
        };
        (value.is_finite() && value >= 0.0).then_some(value)
    }

    /// Returns Unix seconds. A timestamp without a UTC offset is ambiguous and is rejected.
    pub(super) fn as_time(&self) -> Option<i64> {
        match self {
            Self::Time(time) => Some(time.as_second()),
            Self::Text(text) if let Ok(time) = text.trim().parse::<Timestamp>() => Some(time.as_second()),
            _ => self.as_integer().filter(|&seconds| Timestamp::from_second(seconds).is_ok()),
        }
    }

    pub(super) fn as_text(&self) -> Cow<'_, str> {
        if let Self::Text(text) = self { Cow::Borrowed(text) } else { self.to_string().into() }
    }

    pub(super) fn as_json<T: DeserializeOwned>(&self) -> Option<T> {
        serde_json::from_str(&self.as_text()).ok()
    }
}

impl fmt::Display for Cell<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Null => Ok(()),
            Self::Integer(value) => value.fmt(f),
            Self::Real(value) => value.fmt(f),
            Self::Time(time) => time.fmt(f),
            Self::Text(text) => text.fmt(f),
        }
    }
}

/// A type that converts to and from one cell.
pub(super) trait Field: Sized {
    fn to_cell(&self) -> Cell<'_>;
    fn from_cell(cell: &Cell) -> Option<Self>;
}

impl<T: Field> Field for Option<T> {
    fn to_cell(&self) -> Cell<'_> {
        self.as_ref().map_or(Cell::Null, T::to_cell)
    }

    fn from_cell(cell: &Cell) -> Option<Self> {
        T::from_cell(cell).map(Some)
    }
}

macro_rules! impl_field {
    ($($type:ty),+: |$value:ident| $to:expr, |$cell:ident| $from:expr) => {$(
        impl Field for $type {
            fn to_cell(&self) -> Cell<'_> {
                let $value = self;
                $to
            }

            fn from_cell($cell: &Cell) -> Option<Self> {
                $from
            }
        }
    )+};
}

impl_field!(u8, i32, u32, u64: |value| Cell::from_integer(Some(*value)), |cell| cell.as_integer()?.try_into().ok());
impl_field!(Bytes, Seconds: |value| value.0.to_cell(), |cell| u64::from_cell(cell).map(Self));
impl_field!(Text: |text| if text.is_empty() { Cell::Null } else { Cell::Text(text.as_str().into()) }, |cell| Some(cell.as_text().into()));
impl_field!(String: |text| Cell::Text(text.into()), |cell| Some(cell.as_text().into()));
impl_field!(State, Dialect, Bound, Source, MemoryMetric: |value| serialize_variant(value), |cell| parse_variant(&cell.as_text()));

/// Returns the variant name of `value` as serialized in JSON output.
fn serialize_variant(value: &impl Serialize) -> Cell<'static> {
    serde_variant::to_variant_name(value).map_or(Cell::Null, |variant_name| Cell::Text(variant_name.into()))
}

fn parse_variant<T: DeserializeOwned>(variant_name: &str) -> Option<T> {
    T::deserialize(IntoDeserializer::<value::Error>::into_deserializer(variant_name.trim().to_lowercase())).ok()
}
