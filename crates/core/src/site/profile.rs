//! Profiles as TOML: reading one, laying several over each other, and writing one.

use std::collections::BTreeMap;

use toml::{Table, Value};

use super::Site;
use crate::Text;

/// The name and text of each profile that ships with jobsize.
pub const BUILT_IN: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/sites.rs"));

/// One layer of a site: only the keys that it sets.
#[derive(Clone, Debug)]
pub struct Profile {
    /// Where it came from, for people.
    pub origin: Text,
    table: Table,
}

#[derive(Debug, thiserror::Error)]
#[error("{origin}{}: {message}", line.map(|line| format!(", line {line}")).unwrap_or_default())]
pub struct ProfileError {
    pub origin: Text,
    pub line: Option<usize>,
    pub message: String,
}

impl ProfileError {
    fn new(origin: &str, text: &str, error: &toml::de::Error) -> Self {
        let line = error.span().map(|span| text.bytes().take(span.start).filter(|c| *c == b'\n').count() + 1);
        Self { origin: origin.into(), line, message: error.message().replace("unknown field", "unknown key") }
    }
}

impl Profile {
    /// The origin of what the scheduler itself said.
    pub const LIVE: &str = "live";

    /// Reads and checks a profile that a person wrote.
    pub fn parse(text: &str, origin: &str) -> Result<Self, ProfileError> {
        // Only a typed read of the text itself knows the line of a wrong key or value.
        toml::from_str::<Site>(text).map_err(|error| ProfileError::new(origin, text, &error))?;
        Self::parse_unchecked(text, origin)
    }

    /// Reads a profile that jobsize wrote; `Site::from_layers` still refuses a wrong one.
    pub fn parse_unchecked(text: &str, origin: &str) -> Result<Self, ProfileError> {
        let table = text.parse().map_err(|error| ProfileError::new(origin, text, &error))?;
        Ok(Self { origin: origin.into(), table })
    }

    pub fn built_in(name: &str) -> Option<Self> {
        let (name, text) = BUILT_IN.iter().find(|(own, _)| own.eq_ignore_ascii_case(name))?;
        Self::parse_unchecked(text, &format!("built-in {name}")).ok()
    }

    /// A built-in profile and those that it extends, weakest first. Empty for an unknown name.
    pub fn built_in_chain(name: &str) -> Vec<Self> {
        let base = |profile: &Self| Self::built_in(profile.text("extends")?);
        let mut chain: Vec<Self> = std::iter::successors(Self::built_in(name), base).collect();
        chain.reverse();
        chain
    }

    pub fn name_if_unnamed(&mut self, name: &str) {
        self.table.entry("name").or_insert_with(|| name.into());
    }

    /// The values of a site that differ from the defaults.
    pub fn of(site: &Site, origin: &str) -> Self {
        let table_of = |site: &Site| Table::try_from(site).unwrap_or_default();
        let mut table = table_of(site);
        prune(&mut table, &table_of(&Site::default()));
        Self { origin: origin.into(), table }
    }

    /// A top-level value that is text, such as `extends`.
    pub fn text(&self, key: &str) -> Option<&str> {
        self.table.get(key)?.as_str()
    }

    /// Each dotted key with its value as TOML. A list of tables is one value.
    pub fn values(&self) -> Vec<(String, String)> {
        let mut values = Vec::new();
        for_leaves(&self.table, "", &mut |key, value| values.push((key, value.to_string())));
        values
    }

    pub fn sets(&self, key: &str) -> bool {
        self.table.contains_key(key)
    }

    /// Laid out for editing: names first, and one line for each key of a section.
    pub fn to_toml(&self) -> String {
        let is_section = |value: &Value| value.is_table() || value.get(0).is_some_and(Value::is_table);
        let mut text = lines(self.table.iter().filter(|(_, value)| !is_section(value)));
        for (key, section) in self.table.iter().filter_map(|(key, value)| Some((key, value.as_table()?))) {
            text += &format!("\n[{key}]\n{}", lines(section.iter()));
        }
        for (key, list) in self.table.iter().filter_map(|(key, value)| Some((key, value.as_array()?))) {
            for item in list.iter().filter_map(Value::as_table) {
                text += &format!("\n[[{key}]]\n{}", lines(item.iter()));
            }
        }
        text
    }
}

fn lines<'a>(entries: impl Iterator<Item = (&'a String, &'a Value)>) -> String {
    let mut entries: Vec<_> = entries.collect();
    entries.sort_by_key(|(key, _)| *key != "name");
    let line = |(key, value): (&String, &Value)| {
        let bare = !key.is_empty() && key.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '_' | '-'));
        if bare { format!("{key} = {value}\n") } else { format!("{} = {value}\n", Value::from(key.as_str())) }
    };
    entries.into_iter().map(line).collect()
}

impl Site {
    /// Lays profiles over each other, weakest first. Tables merge key by key; a list replaces a list.
    pub fn from_layers(layers: impl IntoIterator<Item = Profile>) -> Result<Self, ProfileError> {
        let (mut merged, mut origins, mut last) = (Table::new(), BTreeMap::new(), Text::default());
        for Profile { origin, table } in layers {
            for (list, flag) in [("nodes", "unlisted_nodes"), ("queues", "unlisted_queues")] {
                // The flag describes the list that is being replaced.
                if table.contains_key(list) {
                    merged.remove(flag);
                }
            }
            for_leaves(&table, "", &mut |key, _| drop(origins.insert(key, origin.clone())));
            merge(&mut merged, table);
            last = origin;
        }
        let site: Self = merged.try_into().map_err(|error| ProfileError::new(&last, "", &error))?;
        Ok(Self { origins, ..site })
    }

    /// A built-in profile over those that it extends.
    pub fn built_in(name: &str) -> Option<Self> {
        Self::from_layers(Some(Profile::built_in_chain(name)).filter(|chain| !chain.is_empty())?).ok()
    }

    /// A site from one profile's text, which extends nothing.
    pub fn parse(text: &str) -> Result<Self, ProfileError> {
        Self::from_layers([Profile::parse(text, "the profile")?])
    }
}

fn merge(base: &mut Table, over: Table) {
    for (key, value) in over {
        match (base.get_mut(&key), value) {
            // Weights mean something only together.
            (Some(Value::Table(base)), Value::Table(over)) if key != "billing" => merge(base, over),
            (_, value) => drop(base.insert(key, value)),
        }
    }
}

fn for_leaves(table: &Table, prefix: &str, visit: &mut dyn FnMut(String, &Value)) {
    for (key, value) in table {
        match value {
            Value::Table(inner) => for_leaves(inner, &format!("{prefix}{key}."), visit),
            _ => visit(format!("{prefix}{key}"), value),
        }
    }
}

/// Drops what says nothing: defaults, switches that are off, and empty lists and tables.
fn prune(table: &mut Table, defaults: &Table) {
    let none = Table::new();
    table.retain(|key, value| {
        let default = defaults.get(key);
        match value {
            Value::Table(inner) => {
                prune(inner, default.and_then(Value::as_table).unwrap_or(&none));
                // An option that is merely listed is allowed, so it says something.
                !inner.is_empty()
                    || !["limits", "memory", "review", "options", "gpu_models"].contains(&key) && default.is_none()
            }
            Value::Array(items) => {
                items.iter_mut().filter_map(Value::as_table_mut).for_each(|item| prune(item, &none));
                !items.is_empty()
            }
            Value::Boolean(on) => *on || key == "gathers_usage",
            Value::Float(weight) if *weight == 0.0 && ["cpu", "memory_gib", "node"].contains(&key) => false,
            value => default != Some(value),
        }
    });
}
