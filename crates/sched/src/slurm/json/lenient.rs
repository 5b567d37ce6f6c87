//! Values whose JSON representation differs between Slurm releases.

use std::fmt;

use jobsize_core::Text;
use serde::de::{Deserialize, Deserializer, Error, IgnoredAny, MapAccess, SeqAccess, Visitor};

/// Slurm's 32-bit sentinel values for "not set" and "no limit".
const SENTINELS: [u64; 2] = [0xffff_fffe, 0xffff_ffff];

/// A number, plain or as `{set, infinite, number}`; or a string, plain or as the first element of an array.
#[derive(Debug, Default)]
pub enum LenientValue {
    #[default]
    Absent,
    Number(u64),
    String(Text),
}

impl LenientValue {
    pub fn as_number(&self) -> Option<u64> {
        match *self {
            Self::Number(number) if !SENTINELS.contains(&number) && number < 1 << 62 => Some(number),
            _ => None,
        }
    }

    pub fn as_count(&self) -> Option<u32> {
        self.as_number()?.try_into().ok()
    }

    /// Returns the Unix timestamp, or `None` for zero, which means that the event has not occurred.
    pub fn as_timestamp(&self) -> Option<i64> {
        self.as_number().filter(|&timestamp| timestamp > 0)?.try_into().ok()
    }

    pub fn as_str(&self) -> &str {
        if let Self::String(text) = self { text } else { "" }
    }

    pub fn into_text(self) -> Text {
        if let Self::String(text) = self { text } else { Text::default() }
    }
}

impl<'de> Deserialize<'de> for LenientValue {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self::Absent)
    }
}

#[derive(serde::Deserialize)]
#[serde(field_identifier, rename_all = "lowercase")]
enum Key {
    Set,
    Infinite,
    Number,
    /// A step's id in 23.02.
    #[serde(rename = "step_id")]
    StepId,
    /// A node list that is serialized as an object.
    Range,
    #[serde(other)]
    Other,
}

impl<'de> Visitor<'de> for LenientValue {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a number or a string")
    }

    fn visit_unit<E: Error>(self) -> Result<Self, E> {
        Ok(Self::Absent)
    }

    fn visit_u64<E: Error>(self, number: u64) -> Result<Self, E> {
        Ok(Self::Number(number))
    }

    fn visit_i64<E: Error>(self, number: i64) -> Result<Self, E> {
        Ok(number.try_into().map_or(Self::Absent, Self::Number))
    }

    fn visit_f64<E: Error>(self, number: f64) -> Result<Self, E> {
        Ok(if number >= 0.0 { Self::Number(number as u64) } else { Self::Absent })
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<Self, E> {
        Ok(Self::String(text.into()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Self, A::Error> {
        let mut value: Self = items.next_element()?.unwrap_or_default();
        // A state is followed by its flags, and these three say more than it does.
        while let Some(flag) = items.next_element::<Self>()? {
            if matches!(flag.as_str(), "REQUEUED" | "RESIZING" | "REVOKED") {
                value = flag;
            }
        }
        Ok(value)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self, A::Error> {
        let (mut value, mut is_set) = (Self::Absent, true);
        while let Some(key) = map.next_key()? {
            match key {
                Key::Set => is_set &= map.next_value::<bool>()?,
                Key::Infinite => is_set &= !map.next_value::<bool>()?,
                Key::Number | Key::StepId | Key::Range => value = map.next_value()?,
                Key::Other => drop(map.next_value::<IgnoredAny>()?),
            }
        }
        Ok(if is_set { value } else { Self::Absent })
    }
}
