//! Finds the logs that a script's `--output` names, or that have Slurm's default name, and reads their summaries.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use jobsize_core::{Dialect, Job};
use jobsize_script::Script;
use regex_lite::Regex;

use super::record_files::read_file;
use super::script_directory::{MAX_DIRECTORY_ENTRY_COUNT, MAX_LOG_COUNT};
use crate::Application;

/// A file name with no other words may be that of any script.
const GENERIC_WORDS: [&str; 10] = ["slurm", "job", "jobs", "log", "out", "output", "stdout", "txt", "j", "a"];

/// Returns the jobs summarized in the logs of `script`, which is in `directory` and has the name `job_name`. Each comes
/// with the modification time of its log, if the log's name ties it to the script. Jobs that `is_known` are not read.
pub fn read_output_logs(
    app: &Application,
    directory: &Path,
    script: &Script,
    job_name: &str,
    is_known: impl Fn(&str) -> bool,
) -> Vec<(Job, Option<i64>)> {
    let pattern = script.get_value("output").unwrap_or("slurm-%j.out").replace("%x", job_name);
    let (subdirectory, file_pattern) = pattern.rsplit_once('/').unwrap_or((".", &pattern));
    let Some(regex) = compile_file_pattern(file_pattern).filter(|_| script.dialect == Dialect::Slurm) else {
        return Vec::new();
    };
    let mut words = file_pattern.split(|c: char| !c.is_alphabetic()).filter(|word| !word.is_empty());
    let is_specific = words.any(|word| !GENERIC_WORDS.contains(&&*word.to_lowercase()));
    let entries =
        fs::read_dir(directory.join(subdirectory)).into_iter().flatten().flatten().take(MAX_DIRECTORY_ENTRY_COUNT);
    let parse_entry = |entry: fs::DirEntry| {
        Some((regex.captures(entry.file_name().to_str()?)?[1].parse::<u64>().ok()?, entry.path()))
    };
    let mut logs: Vec<_> = entries.filter_map(parse_entry).collect();
    logs.sort_unstable_by(|a, b| b.cmp(a));
    let (requested, mut jobs) = (script.request.compute_totals(), Vec::new());
    let has_same_request = |job: &Job| {
        job.requested.cpus == requested.cpus
            && requested.mem_bytes.is_none_or(|bytes| job.requested.mem_bytes == Some(bytes))
    };
    for (number, path) in logs.into_iter().take(MAX_LOG_COUNT).map(|(number, path)| (number.to_string(), path)) {
        let Some(metadata) = fs::metadata(&path).ok().filter(|metadata| metadata.is_file() && !is_known(&number))
        else {
            continue;
        };
        // The user did not name these files, so unreadable ones are skipped without a warning.
        let _ = read_file(app, &path, &mut |mut job| {
            let has_number = [job.get_number(), &job.raw_id].contains(&&*number);
            if has_number && (is_specific || job.name.is_empty() && has_same_request(&job)) {
                job.name = job_name.into();
                jobs.push((job, is_specific.then(|| metadata.mtime())));
            }
            Ok(())
        });
    }
    jobs
}

/// Returns an expression for the file names of sbatch's `pattern`, whose first group is the job's number.
fn compile_file_pattern(pattern: &str) -> Option<Regex> {
    let mut fragments = pattern.split('%');
    let mut expression = regex_lite::escape(fragments.next()?);
    for fragment in fragments {
        let mut characters = fragment.trim_start_matches(|c: char| c.is_ascii_digit()).chars();
        expression += match characters.next()? {
            'j' | 'J' | 'A' => r"(\d+)(?:_\d+)?",
            _ => ".+?",
        };
        expression += &regex_lite::escape(characters.as_str());
    }
    Regex::new(&format!("^{expression}$")).ok().filter(|regex| regex.captures_len() > 1)
}
