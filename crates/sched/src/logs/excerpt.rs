//! Selects the lines of a failed job's log that matter, and recognizes the usual causes.

use std::collections::BTreeSet;

use jobsize_core::log::{FailureCause, LogExcerpt};
use jobsize_core::text::escape_control_characters;

use super::failures::{Failure, SETUP_COMMANDS, classify_cause, is_fatal_line, is_recovery, strip_rank_label};
use super::find_limit_kill;

/// Parts of a line, in lower case. The first that occurs decides.
const CAUSE_PATTERNS: [(&str, FailureCause); 24] = [
    ("quota exceeded", FailureCause::DiskFull),
    ("no space left on device", FailureCause::DiskFull),
    ("unable to locate a modulefile", FailureCause::ModuleNotFound),
    ("module(s) are unknown", FailureCause::ModuleNotFound),
    ("cannot be loaded as requested", FailureCause::ModuleNotFound),
    ("could not find conda environment", FailureCause::ModuleNotFound),
    ("environmentnamenotfound", FailureCause::ModuleNotFound),
    ("environmentlocationnotfound", FailureCause::ModuleNotFound),
    ("no module named", FailureCause::PackageNotFound),
    ("there is no package called", FailureCause::PackageNotFound),
    ("cannot open shared object file", FailureCause::PackageNotFound),
    (" in @inc", FailureCause::PackageNotFound),
    ("not found in current path", FailureCause::PackageNotFound),
    ("cannot find module", FailureCause::PackageNotFound),
    ("command not found", FailureCause::CommandNotFound),
    ("execve()", FailureCause::CommandNotFound),
    ("failed to run command", FailureCause::CommandNotFound),
    ("bad interpreter", FailureCause::CommandNotFound),
    ("no such file or directory", FailureCause::MissingFile),
    ("filenotfound", FailureCause::MissingFile),
    ("file not found", FailureCause::MissingFile),
    ("nosuchfileexception", FailureCause::MissingFile),
    ("permission denied", FailureCause::PermissionDenied),
    ("read-only file system", FailureCause::PermissionDenied),
];
/// A program's own message counts only within this many lines of the end, or of a fatal error.
const MAX_CAUSE_DISTANCE: usize = 8;
const LAST_LINE_COUNT: usize = 3;
const MAX_ERROR_LINE_COUNT: usize = 3;
const MAX_LINE_CHARACTERS: usize = 240;

/// Returns the excerpt of the failed job's `log`, which is at `path`.
pub fn build_excerpt(path: String, log: &str) -> LogExcerpt {
    // A progress bar rewrites its line.
    let lines = log.lines().filter_map(|line| line.trim_end().rsplit('\r').next()).filter(|line| !line.is_empty());
    let mut is_in_summary = false;
    let is_job_output = |line: &&str| {
        is_in_summary = line.starts_with("jobsize: ") || is_in_summary && line.starts_with("  ");
        !is_in_summary
    };
    let lines: Vec<&str> = lines.filter(is_job_output).collect();
    let is_error = |index: &usize| {
        let line = strip_rank_label(lines[*index]);
        let ends_traceback =
            !line.starts_with(' ') && lines[..*index].iter().rev().take(3).any(|frame| frame.contains("  File \""));
        is_fatal_line(line) || ends_traceback || find_limit_kill(line.as_bytes()).is_some()
    };
    let error_indices: Vec<usize> = (0..lines.len()).filter(is_error).collect();
    let mut indices: BTreeSet<usize> = (lines.len().saturating_sub(LAST_LINE_COUNT)..lines.len()).collect();
    indices.extend(error_indices.iter().rev().take(MAX_ERROR_LINE_COUNT));
    let mut causes: Vec<(FailureCause, String)> = Vec::new();
    for (index, line) in lines.iter().enumerate() {
        let Some(cause) = classify_line(line).filter(|cause| causes.iter().all(|(known, _)| known != cause)) else {
            continue;
        };
        let is_near = |error_index: usize| (index..index + MAX_CAUSE_DISTANCE).contains(&error_index);
        let is_final = is_near(lines.len() - 1) || error_indices.last().copied().is_some_and(is_near);
        let is_optional_command =
            line.contains("rc: line ") || SETUP_COMMANDS.iter().any(|name| line.contains(&format!(" {name}: ")));
        let always_matters = match cause {
            FailureCause::DiskFull | FailureCause::ModuleNotFound => true,
            FailureCause::CommandNotFound => !is_optional_command,
            _ => line.contains(": line ") && !is_optional_command,
        };
        // A missing `module` or `conda` matters if something that it would have supplied is missing too.
        let is_consequence = |later: &&str| {
            matches!(classify_line(later), Some(FailureCause::CommandNotFound | FailureCause::PackageNotFound))
        };
        if always_matters || is_final && (!is_optional_command || index + 1 == lines.len()) {
            indices.insert(index);
            causes.push((cause, format_line(line)));
        } else if is_optional_command
            && indices.len() < MAX_CAUSE_DISTANCE
            && lines[index + 1..].iter().take(MAX_CAUSE_DISTANCE).any(is_consequence)
        {
            indices.insert(index);
        }
    }
    LogExcerpt { path, lines: indices.into_iter().map(|index| format_line(lines[index])).collect(), causes }
}

fn classify_line(line: &str) -> Option<FailureCause> {
    let text = line.to_lowercase();
    // A traceback's indented lines are source code.
    if text.contains("warning") || strip_rank_label(line).starts_with("    ") || has_recovery_clause(line) {
        return None;
    }
    let memory_cause = match classify_cause(line) {
        Failure::GpuMemory => Some(FailureCause::GpuMemory),
        Failure::HostMemory => Some(FailureCause::HostMemory),
        Failure::Crash | Failure::Signal(_) => None,
    };
    let listed_cause = || CAUSE_PATTERNS.iter().find(|(pattern, _)| text.contains(pattern)).map(|&(_, cause)| cause);
    // dash writes `job.sh: 3: bwa: not found`.
    memory_cause.or_else(listed_cause).or(text.ends_with(": not found").then_some(FailureCause::CommandNotFound))
}

/// Returns whether `line` ends as in `...: No such file or directory; skipping`. A path may contain any word.
fn has_recovery_clause(line: &str) -> bool {
    line.rsplit_once([';', ','])
        .is_some_and(|(_, clause)| !clause.contains(['/', '\'', ':']) && clause.len() < 40 && is_recovery(clause))
}

fn format_line(line: &str) -> String {
    let end = line.char_indices().nth(MAX_LINE_CHARACTERS).map_or(line.len(), |(offset, _)| offset);
    let ellipsis = if end < line.len() { "…" } else { "" };
    format!("{}{ellipsis}", escape_control_characters(&line[..end].replace('\t', " ")))
}

#[cfg(test)]
mod tests {
    use super::FailureCause::*;
    use super::*;

    fn list_causes(log: &str) -> Vec<FailureCause> {
        build_excerpt(String::new(), log).causes.into_iter().map(|(cause, _)| cause).collect()
    }

    #[test]
    fn usual_causes_are_recognized() {
        let filler = "step\n".repeat(20);
        for (log, expected) in [
            (format!("slurm_script: line 4: bwa: command not found\n{filler}"), &[CommandNotFound][..]),
            ("slurm_script: 4: bwa: not found".into(), &[CommandNotFound]),
            ("slurmstepd: error: execve(): fit: No such file or directory".into(), &[CommandNotFound]),
            (
                "Lmod has detected the following error: The following module(s) are unknown: \"bwa\"\nx: line 5: bwa: command not found".into(),
                &[ModuleNotFound, CommandNotFound],
            ),
            ("  File \"a.py\", line 1\n    import torch\nModuleNotFoundError: No module named 'torch'".into(), &[PackageNotFound]),
            ("./fit: error while loading shared libraries: libx.so: cannot open shared object file: No such file or directory".into(), &[PackageNotFound]),
            (format!("  File \"a.py\", line 1\n    open(p)\nFileNotFoundError: [Errno 2] 'skip.csv'\n{filler}"), &[MissingFile]),
            (format!("cp: error writing 'a': Disk quota exceeded\n{filler}"), &[DiskFull]),
            ("torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2 GiB".into(), &[GpuMemory]),
            ("Error: cannot allocate vector of size 7.5 Gb\nExecution halted".into(), &[HostMemory]),
        ] {
            assert_eq!(list_causes(&log), expected, "{log}");
        }
    }

    #[test]
    fn harmless_messages_are_no_cause() {
        let filler = "step\n".repeat(20);
        for log in [
            format!("rm: cannot remove 'old': No such file or directory\n{filler}ValueError: bad"),
            "x: line 2: module: command not found\nValueError: bad".into(),
            "Warning: libcuda.so: cannot open shared object file\nValueError: bad".into(),
            "cache: No such file or directory; skipping\nValueError: bad".into(),
        ] {
            assert_eq!(list_causes(&log), [], "{log}");
        }
    }

    #[test]
    fn excerpt_is_bounded_and_inert() {
        let log = format!("{}10%\r99%\n\x1b[2Jdone {}", "panic: x\n".repeat(500), "é".repeat(9000));
        let lines = build_excerpt(String::new(), &log).lines;
        assert!(lines.len() <= 6 && lines.contains(&"99%".to_owned()), "{lines:?}");
        assert!(lines.iter().all(|line| line.chars().count() < 260 && !line.contains(char::is_control)));
    }
}
