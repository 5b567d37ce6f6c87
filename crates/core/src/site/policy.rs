//! A site's or a group's own rules for scripts. The linter enforces them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Limits, Site, quantity};
use crate::{Bytes, Request, Text};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Policy {
    /// The script is a regular file in UTF-8, with no symbolic link on its path.
    pub plain_file: bool,
    /// The script is smaller than this many bytes.
    pub file_under_bytes: Option<u64>,
    /// Each directive precedes the first command and contains one long option with one plain value.
    pub plain_directives: bool,
    /// No option may appear twice.
    #[serde(rename = "no_repeats")]
    pub forbid_duplicates: bool,
    /// An option that is not in `options` is forbidden.
    pub only_listed_options: bool,
    /// Memory must be requested per CPU, in multiples of this size.
    #[serde(with = "quantity")]
    pub memory_per_cpu_step: Option<Bytes>,
    /// Exceeding one is an error, and advice stays within them.
    pub limits: Limits,
    /// A request that exceeds these limits requires approval.
    pub review: Limits,
    /// The approver named in messages: "your supervisor".
    pub reviewer: Option<Text>,
    /// By long option for Slurm. For PBS: a `-l` resource; `job-name`, `queue`, `account`, `project`, `output`,
    /// `error`, `array`, `export` or `chdir`; or another flag as typed, such as `"-m"`. The command line counts too.
    pub options: BTreeMap<Text, OptionRule>,
    /// Replaces this entire policy for array jobs.
    pub arrays: Option<Box<Policy>>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct OptionRule {
    pub required: bool,
    pub forbidden: bool,
    pub one_of: Vec<Text>,
    pub none_of: Vec<Text>,
    /// Substrings that the value must all contain, such as `%j`.
    pub contains: Vec<Text>,
    /// A regular expression for the whole value.
    pub pattern: Option<Pattern>,
    /// The site's help text for this option.
    pub help: Option<Text>,
}

/// A regular expression that must match the entire value.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Pattern(String);

impl Pattern {
    pub fn compile(&self, ignores_case: bool) -> Result<regex_lite::Regex, regex_lite::Error> {
        regex_lite::RegexBuilder::new(&format!("^(?:{})$", self.0)).case_insensitive(ignores_case).build()
    }

    pub fn matches(&self, value: &str) -> bool {
        self.compile(false).is_ok_and(|pattern| pattern.is_match(value))
    }
}

impl TryFrom<String> for Pattern {
    type Error = regex_lite::Error;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let pattern = Self(text);
        pattern.compile(false).map(|_| pattern)
    }
}

impl Policy {
    pub fn is_forbidden(&self, option: &str) -> bool {
        self.options.get(option).map_or(self.only_listed_options, |rule| rule.forbidden)
    }
}

impl Site {
    pub fn select_policy(&self, request: &Request) -> &Policy {
        self.policy.arrays.as_deref().filter(|_| request.array.is_some()).unwrap_or(&self.policy)
    }
}
