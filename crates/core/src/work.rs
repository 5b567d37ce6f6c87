//! What a run did, as digests that distinguish runs without revealing their values.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use siphasher::sip::SipHasher24;

use crate::{Bytes, Text};

/// Inputs whose total sizes are within this ratio are the same work.
const SAME_INPUT_RATIO: f64 = 1.02;
const VALUE_PREFIX: &str = "salted-";
const VALUE_DIGEST_LENGTH: usize = 12;

/// The secret key of a user's digests. Without it, a value cannot be found by trying likely ones.
#[derive(Clone, Copy, Default)]
pub struct Salt(pub [u8; 16]);

impl Salt {
    pub fn hash_bytes(&self, bytes: &[u8]) -> u64 {
        SipHasher24::new_with_key(&self.0).hash(bytes)
    }

    /// Returns what is stored instead of `value`. An empty value and a digest are returned unchanged.
    pub fn digest_value(&self, value: &str) -> Text {
        if value.is_empty() || is_value_digest(value) {
            return value.into();
        }
        let hash = self.hash_bytes(value.as_bytes()) >> (64 - 4 * VALUE_DIGEST_LENGTH);
        format!("{VALUE_PREFIX}{hash:0VALUE_DIGEST_LENGTH$x}").into()
    }
}

fn is_value_digest(value: &str) -> bool {
    let digits = value.strip_prefix(VALUE_PREFIX).filter(|digits| digits.len() == VALUE_DIGEST_LENGTH);
    digits.is_some_and(|digits| digits.bytes().all(|digit| digit.is_ascii_hexdigit()))
}

/// Returns whether the command `line` has digests in place of its values.
pub fn is_redacted(line: &str) -> bool {
    line.contains(VALUE_PREFIX) || line.contains("=hidden-")
}

/// `None` is unknown.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct WorkIdentity {
    /// Like `Submission::work_digest`, but without the lines that only log or set shell options.
    pub commands: Option<u64>,
    /// A digest of the names of the programs that the script runs, in order.
    pub programs: Option<u64>,
    /// A digest of the script's arguments; empty if it had none.
    pub arguments: Option<Text>,
    /// A digest of each variable's value; empty if it was unset. A missing variable is unknown.
    pub variables: BTreeMap<Text, Text>,
    /// The files that the job reads. A key is a path with each component replaced by its digest.
    pub files: Option<BTreeMap<Text, FileState>>,
    /// Whether a file that makes the script skip work existed at the start.
    #[serde(rename = "resumed")]
    pub is_resumed: bool,
}

/// A file, or the total of a directory or a glob.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct FileState {
    pub kind: FileKind,
    pub size: Bytes,
    /// A digest of the content of small text, or else of the size and modification time. `None` if the file changed
    /// between the run and its inspection, so that `size` is not the run's either.
    pub version: Option<u64>,
    /// Whether only the recorder found it, among the job's open files.
    #[serde(rename = "opened")]
    pub is_opened: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum FileKind {
    Program,
    /// Small text, whose content matters more than its size.
    Settings,
    #[default]
    #[serde(other)]
    Data,
}

/// The part in which two runs' work differs, least significant first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum WorkField {
    InputSize,
    Checkpoint,
    Files,
    Variables,
    Arguments,
    Directory,
    /// The script ran the same programs, with other words.
    Parameters,
    Commands,
}

/// Returns `next` over `previous`, unless either is unknown or they are the same for sizing.
pub fn compute_input_ratio(previous: Option<Bytes>, next: Option<Bytes>) -> Option<f64> {
    next?.share_of(previous?).filter(|ratio| !(1.0 / SAME_INPUT_RATIO..=SAME_INPUT_RATIO).contains(ratio))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn digest_depends_on_salt_and_is_idempotent() {
        let (first, second) = (Salt([1; 16]), Salt([2; 16]));
        let digest = first.digest_value("secret");
        assert_ne!(digest, second.digest_value("secret"));
        assert_ne!(digest, first.digest_value("Secret"));
        assert_eq!((second.digest_value(&digest), first.digest_value("")), (digest, Text::default()));
    }
}
