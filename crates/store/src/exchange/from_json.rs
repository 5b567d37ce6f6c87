//! Streams jobs from the JSON output of `history export` or `report`.

use std::fmt;
use std::io::{BufReader, Read};

use jobsize_core::Job;
use serde::de::{self, DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::Value;

use super::{COLUMNS, Cell, Column, ImportError, VERSION_KEY, build_job, check_version};

/// Returns whether `prefix` starts a jobsize export. `sacct --json` also has a `jobs` list, but with different keys.
pub fn is_json_export(prefix: &[u8]) -> bool {
    let prefix = String::from_utf8_lossy(prefix);
    let has_key = |key: &str| prefix.contains(&format!("\"{key}\""));
    prefix.trim_start().starts_with('{')
        && (has_key(VERSION_KEY) || has_key("jobs") && has_key("id") && has_key("asked_cpus"))
}

pub fn read_jobs<E: From<ImportError>>(input: impl Read, mut visit: impl FnMut(Job) -> Result<(), E>) -> Result<(), E> {
    let (mut row, mut first_error) = (0, None);
    let mut handle_item = |item| {
        let result = match item {
            Item::Version(version) => check_version(version).map_err(E::from),
            Item::Job(value) => {
                row += 1;
                parse_job(row, &value).map_err(E::from).and_then(&mut visit)
            }
        };
        first_error = result.err();
        first_error.is_none()
    };
    let mut json = serde_json::Deserializer::from_reader(BufReader::with_capacity(1 << 16, input));
    let parsed = json.deserialize_map(ItemVisitor(&mut handle_item)).and_then(|()| json.end());
    first_error.map_or_else(|| Ok(parsed.map_err(ImportError::from)?), Err)
}

fn parse_job(row: usize, object: &Value) -> Result<Job, ImportError> {
    // In `report --json`, `series` is an array of per-metric statistics, not a `Series`.
    let is_readable = |column: &&Column| column.name != "series" || !object["series"].is_array();
    let columns = COLUMNS.iter().filter(|column| !column.json_path.is_empty()).filter(is_readable);
    build_job(
        row,
        columns.map(|column| (column, parse_cell(column.json_path.iter().fold(object, |value, key| &value[key])))),
    )
}

fn parse_cell(value: &Value) -> Cell<'_> {
    match value {
        Value::Null => Cell::Null,
        Value::String(text) => Cell::Text(text.into()),
        _ if let Some(integer) = value.as_i64() => Cell::Integer(integer),
        _ if let Some(real) = value.as_f64() => Cell::Real(real),
        _ => Cell::Text(value.to_string().into()),
    }
}

enum Item {
    Version(u32),
    Job(Value),
}

/// Passes the version and each job to a callback, until the callback returns `false`.
struct ItemVisitor<'a>(&'a mut dyn FnMut(Item) -> bool);

impl ItemVisitor<'_> {
    fn emit_item<E: de::Error>(&mut self, item: Item) -> Result<(), E> {
        if (self.0)(item) { Ok(()) } else { Err(E::custom("stopped")) }
    }
}

impl<'de> Visitor<'de> for ItemVisitor<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object with a list of `jobs`")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<(), A::Error> {
        while let Some(key) = map.next_key::<String>()? {
            match key.as_str() {
                VERSION_KEY => self.emit_item(Item::Version(map.next_value()?))?,
                "jobs" => map.next_value_seed(ItemVisitor(self.0))?,
                _ => _ = map.next_value::<IgnoredAny>()?,
            }
        }
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut jobs: A) -> Result<(), A::Error> {
        while let Some(value) = jobs.next_element()? {
            self.emit_item(Item::Job(value))?;
        }
        Ok(())
    }
}

impl<'de> DeserializeSeed<'de> for ItemVisitor<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_seq(self)
    }
}
