//! The supported sacct columns.

use crate::slurm::values;

macro_rules! fields {
    ($($field:ident: $($name:literal)|+,)+) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Field { $($field,)+ Other }

        /// Column names, in the order in which abbreviations are matched.
        const NAMES: &[(&str, Field)] = &[$($(($name, Field::$field),)+)+];
    };
}

fields! {
    Account: "Account",
    AdminComment: "AdminComment",
    Cpus: "AllocCPUS" | "NCPUS",
    Nodes: "NNodes" | "AllocNodes",
    AllocatedTres: "AllocTRES",
    MeanRss: "AveRSS",
    Cluster: "Cluster",
    Comment: "Comment",
    Elapsed: "Elapsed",
    ElapsedRaw: "ElapsedRaw",
    End: "End",
    Exit: "ExitCode",
    Id: "JobID",
    RawId: "JobIDRaw",
    Name: "JobName",
    MaxRss: "MaxRSS",
    NodeList: "NodeList",
    Tasks: "NTasks",
    Partition: "Partition",
    RequestedCpus: "ReqCPUS",
    RequestedMemory: "ReqMem",
    RequestedNodes: "ReqNodes",
    RequestedTres: "ReqTRES",
    Restarts: "Restarts",
    Start: "Start",
    State: "State",
    Stderr: "StdErr",
    Stdout: "StdOut",
    Submit: "Submit",
    SubmitLine: "SubmitLine",
    SystemCpu: "SystemCPU",
    Limit: "Timelimit",
    LimitRaw: "TimelimitRaw",
    TotalCpu: "TotalCPU",
    UsageMean: "TRESUsageInAve",
    UsageMax: "TRESUsageInMax",
    UsageTotal: "TRESUsageInTot",
    User: "User",
    UserCpu: "UserCPU",
    WorkDir: "WorkDir",
    OtherFreeText: "Constraints" | "Container" | "Extra" | "Licenses" | "StdIn" | "SystemComment" | "WCKey",
}

impl Field {
    pub const COUNT: usize = Self::Other as usize + 1;

    pub fn from_heading(heading: &str) -> Self {
        let heading = heading.replace(' ', "");
        NAMES.iter().find(|(name, _)| name.eq_ignore_ascii_case(&heading)).map_or(Self::Other, |entry| entry.1)
    }

    /// Parses `specifier` as `sacct --format` does: the name may be abbreviated, and may end in a `%` width.
    pub fn from_format(specifier: &str) -> Self {
        let specifier = specifier.split('%').next().unwrap_or_default().trim();
        let matches_prefix = |name: &str| {
            specifier.len() > 2
                && name.get(..specifier.len()).is_some_and(|prefix| prefix.eq_ignore_ascii_case(specifier))
        };
        match Self::from_heading(specifier) {
            Self::Other => NAMES.iter().find(|(name, _)| matches_prefix(name)).map_or(Self::Other, |entry| entry.1),
            field => field,
        }
    }

    pub fn as_str(self) -> &'static str {
        NAMES.iter().find(|entry| entry.1 == self).map_or("", |entry| entry.0)
    }

    /// Returns whether the field is user-supplied text, which may contain the delimiter or a line break.
    pub fn is_free_text(self) -> bool {
        use Field::*;
        matches!(self, Name | Comment | AdminComment | Stderr | Stdout | SubmitLine | WorkDir | OtherFreeText)
    }

    /// Returns whether `text` is a possible value of this field. This determines where a row with extra delimiters is
    /// split.
    pub fn is_valid_value(self, text: &str) -> bool {
        use Field::*;
        let has_only_allowed_chars =
            |extra_chars: &str| text.chars().all(|c| c.is_alphanumeric() || extra_chars.contains(c));
        match self {
            Id | RawId => values::parse_job_id(text).is_some(),
            State => values::parse_state(text).is_some(),
            _ if values::is_absent(text) => true,
            Cpus | Nodes | Tasks | RequestedCpus | RequestedNodes | ElapsedRaw | LimitRaw | Restarts => {
                values::parse_count(text).is_some()
            }
            Elapsed | Limit | TotalCpu | UserCpu | SystemCpu => values::parse_cpu_time(text).is_some(),
            MaxRss | MeanRss => values::parse_used_size(text).is_some(),
            RequestedMemory => values::RequestedMemory::parse(text).is_some(),
            Exit => values::parse_exit_code(text).is_some(),
            AllocatedTres | RequestedTres | UsageMean | UsageMax | UsageTotal => is_complete_tres_list(text),
            Submit | Start | End => has_only_allowed_chars("-:/ .+") && text.contains(|c: char| c.is_ascii_digit()),
            NodeList => has_only_allowed_chars("-_.,[]") && text.matches('[').count() == text.matches(']').count(),
            User | Account | Cluster | Partition => has_only_allowed_chars("-_.,@$\\ "),
            WorkDir => text.starts_with('/'),
            _ => true,
        }
    }

    /// Returns whether the field is a comma-separated list, which is ambiguous when the delimiter is a comma.
    pub fn is_list(self) -> bool {
        use Field::*;
        matches!(self, Id | AllocatedTres | RequestedTres | UsageMean | UsageMax | UsageTotal | NodeList | Partition)
    }
}

fn is_complete_tres_list(text: &str) -> bool {
    let mut keys: Vec<_> = text.split(',').map(|pair| pair.split_once('=').map(|(key, _)| key)).collect();
    keys.sort_unstable();
    keys[0].is_some() && keys.windows(2).all(|pair| pair[0] != pair[1])
}
