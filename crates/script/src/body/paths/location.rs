//! Symbolic paths. Private-use characters represent the components that are determined only at run time.

use std::fmt;
use std::path::PathBuf;

/// Any text, which may be an absolute path.
pub const UNKNOWN: &str = "\u{e000}";
/// Text that differs for each job, such as its ID.
pub const UNIQUE: &str = "\u{e001}";
/// A directory that only this job uses.
pub const PRIVATE_DIRECTORY: &str = "/\u{e001}";
pub const SUBMIT_DIRECTORY: &str = "/\u{e002}";
/// Any part of one file name.
pub const WILDCARD: &str = "*";

/// The target of a path. A `*` represents an unknown part of a name.
#[derive(Clone, Debug, PartialEq)]
pub enum Location {
    /// Relative to the submit directory, with `..` only at the start.
    Relative(PathBuf),
    Absolute(PathBuf),
    /// On another host, as in `host:path`.
    Remote(String),
    /// Under a job-unique name, or a device such as `/dev/null`.
    Private,
    Unknown,
}

impl Location {
    /// Classifies a result of [`resolve_path`].
    pub(super) fn from_resolved(path: &str) -> Self {
        let is_device = path.starts_with("/dev/") && !path.starts_with("/dev/shm") || path.starts_with("/proc/self/");
        let pattern = path.replace(UNKNOWN, WILDCARD);
        match pattern.strip_prefix(SUBMIT_DIRECTORY) {
            Some(relative) => Self::Relative(relative.trim_start_matches('/').replace(UNIQUE, WILDCARD).into()),
            None if is_device || path.contains(UNIQUE) => Self::Private,
            None if path.starts_with(UNKNOWN) => Self::Unknown,
            None => Self::Absolute(pattern.into()),
        }
    }
}

impl fmt::Display for Location {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Relative(path) | Self::Absolute(path) => path.display().fmt(formatter),
            Self::Remote(target) => target.fmt(formatter),
            Self::Private => "a path of the job's own".fmt(formatter),
            Self::Unknown => "a path that is known only when the job runs".fmt(formatter),
        }
    }
}

/// Joins `path` to `working_directory`, and removes `.` and every `..` that has a parent to cancel.
pub fn resolve_path(working_directory: &str, path: &str) -> String {
    let is_rooted = path.starts_with('/') || path == UNKNOWN || path.starts_with(&format!("{UNKNOWN}/"));
    // A name that only begins with unknown text, such as `$sample.bam`, is treated as relative.
    let joined =
        if is_rooted { path.to_owned() } else { format!("{working_directory}/{}", path.replace(UNKNOWN, WILDCARD)) };
    let mut components: Vec<&str> = Vec::new();
    for component in joined.split('/').filter(|component| !matches!(*component, "" | ".")) {
        let is_anchor = |last: &&str| ["..", &SUBMIT_DIRECTORY[1..], UNKNOWN].contains(last);
        if component == ".." && !components.last().is_some_and(is_anchor) {
            components.pop();
        } else {
            components.push(component);
        }
    }
    format!("{}{}", if joined.starts_with('/') { "/" } else { "" }, components.join("/"))
}
