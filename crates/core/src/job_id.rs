//! A job's ID, parsed once.

use std::borrow::Borrow;
use std::fmt;
use std::ops::Deref;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::Text;

/// Starts the ID of a recording that was made outside a job.
pub const LOCAL_PREFIX: &str = "run-";

/// Dereferences to the ID as its source writes it: `14_5`, `48+1`, `10[3].pbshead`, `run-3f2a9c0d`.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct JobId {
    text: Text,
    /// The length of the scheduler's job number at the start of `text`; 0 for another origin.
    number_length: u8,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    Scheduler,
    /// The recorder, outside a job.
    Local,
    /// Another program, such as a workflow engine. Its IDs are opaque.
    External,
}

/// One job among those of a submission.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TaskId {
    ArrayIndex(u64),
    /// Of a Slurm heterogeneous job.
    Component(u64),
}

/// Returns the length of the job number that starts `id`, or 0. In `3f/a1b2c3`, the `3` is no job number.
fn measure_number(id: &str) -> usize {
    let digit_count = id.bytes().take_while(u8::is_ascii_digit).count();
    let is_delimited = id.as_bytes().get(digit_count).is_none_or(|next| b"_+[-.@(".contains(next));
    if is_delimited && digit_count <= u8::MAX.into() { digit_count } else { 0 }
}

/// Returns the part of `id` that all jobs of one submission share: `14` for `14_5`, `14+1` and `14[5].head`.
pub fn get_submission_id(id: &str) -> &str {
    match measure_number(id) {
        0 => id,
        length => &id[..length],
    }
}

impl JobId {
    pub fn as_str(&self) -> &str {
        &self.text
    }

    pub fn get_origin(&self) -> Origin {
        match self.number_length {
            0 if self.text.starts_with(LOCAL_PREFIX) => Origin::Local,
            0 => Origin::External,
            _ => Origin::Scheduler,
        }
    }

    /// See [`get_submission_id`].
    pub fn get_submission_id(&self) -> &str {
        match self.number_length {
            0 => &self.text,
            length => &self.text[..length.into()],
        }
    }

    pub fn parse_task(&self) -> Option<TaskId> {
        let suffix = &self.text[self.get_submission_id().len()..];
        let parse_index = || suffix.get(1..)?.split([']', '.']).next()?.parse().ok();
        match suffix.as_bytes().first()? {
            b'_' | b'[' | b'-' => parse_index().map(TaskId::ArrayIndex),
            b'+' => parse_index().map(TaskId::Component),
            _ => None,
        }
    }

    /// Returns the first label of a PBS server's name: `head` for `10[3].head.example`.
    pub fn get_server(&self) -> Option<&str> {
        self.text.split('.').nth(1).filter(|_| self.number_length > 0)
    }
}

impl From<Text> for JobId {
    fn from(text: Text) -> Self {
        Self { number_length: measure_number(&text) as u8, text }
    }
}

impl From<&str> for JobId {
    fn from(text: &str) -> Self {
        Text::from(text).into()
    }
}

impl From<std::borrow::Cow<'_, str>> for JobId {
    fn from(text: std::borrow::Cow<'_, str>) -> Self {
        Text::from(text).into()
    }
}

impl From<String> for JobId {
    fn from(text: String) -> Self {
        Text::from(text).into()
    }
}

impl From<JobId> for String {
    fn from(id: JobId) -> Self {
        id.text.into()
    }
}

impl Deref for JobId {
    type Target = str;

    fn deref(&self) -> &str {
        &self.text
    }
}

impl AsRef<str> for JobId {
    fn as_ref(&self) -> &str {
        self
    }
}

impl Borrow<str> for JobId {
    fn borrow(&self) -> &str {
        self
    }
}

impl std::hash::Hash for JobId {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.text.hash(state);
    }
}

impl PartialEq<&str> for JobId {
    fn eq(&self, other: &&str) -> bool {
        self.text == *other
    }
}

impl fmt::Display for JobId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.text.fmt(formatter)
    }
}

impl fmt::Debug for JobId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.text.fmt(formatter)
    }
}

impl Serialize for JobId {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self)
    }
}

impl<'de> Deserialize<'de> for JobId {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Text::deserialize(deserializer).map(Self::from)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_split_into_origin_submission_and_task() {
        for (text, origin, submission_id, task) in [
            ("14", Origin::Scheduler, "14", None),
            ("14_5", Origin::Scheduler, "14", Some(TaskId::ArrayIndex(5))),
            ("14_[2-9]", Origin::Scheduler, "14", None),
            ("48+1", Origin::Scheduler, "48", Some(TaskId::Component(1))),
            ("10[3].head", Origin::Scheduler, "10", Some(TaskId::ArrayIndex(3))),
            ("10-3.head", Origin::Scheduler, "10", Some(TaskId::ArrayIndex(3))),
            ("run-12345678", Origin::Local, "run-12345678", None),
            ("3f/a1b2c3", Origin::External, "3f/a1b2c3", None),
            ("31/a1b2c3", Origin::External, "31/a1b2c3", None),
        ] {
            let id = JobId::from(text);
            assert_eq!(
                (id.get_origin(), id.get_submission_id(), id.parse_task()),
                (origin, submission_id, task),
                "{text}"
            );
        }
    }
}
