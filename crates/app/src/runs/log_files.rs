//! The names of job log files: parsing one, and finding those of a job.

use std::path::{Path, PathBuf};

use jobsize_advise::work::parse_submit_line;
use jobsize_core::{Dialect, Job, hostlist};
use jobsize_script::{Script, Submission};

#[derive(Debug, PartialEq)]
pub struct LogName {
    /// The job ID in the scheduler's syntax, without the server name.
    pub id: String,
    /// Empty if the file name does not contain it.
    pub job_name: String,
    pub dialect: Dialect,
    /// Whether the name has the scheduler's default pattern. In `run_3.log` the number may not be a job ID.
    pub is_default_pattern: bool,
}

fn is_number(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|c| c.is_ascii_digit())
}

impl LogName {
    pub fn from_path(path: &Path) -> Option<Self> {
        let name = path.file_name()?.to_str()?;
        let name = name.strip_suffix(".gz").unwrap_or(name);
        Self::parse_pbs(name).or_else(|| Self::parse_slurm(name))
    }

    /// Parses `train.o7`, an array task's `train.e7.3` or `train.o7-3`, and `7.server.OU`.
    fn parse_pbs(name: &str) -> Option<Self> {
        let build_log_name = |id, job_name: &str| Self {
            id,
            job_name: job_name.to_owned(),
            dialect: Dialect::Pbs,
            is_default_pattern: true,
        };
        if name.ends_with(".OU") || name.ends_with(".ER") {
            return name
                .split('.')
                .next()
                .filter(|id| super::is_job_id(id))
                .map(|id| build_log_name(id.to_owned(), ""));
        }
        let (rest, task) = name.rsplit_once(['.', '-']).filter(|(_, task)| is_number(task)).unwrap_or((name, ""));
        let (job_name, suffix) = rest.rsplit_once('.')?;
        let number = suffix.strip_prefix(['o', 'e']).filter(|number| is_number(number))?;
        Some(build_log_name(if task.is_empty() { number.to_owned() } else { format!("{number}[{task}]") }, job_name))
    }

    /// Parses `slurm-7.out`, `slurm-7_3.out`, and the common `train-7.err` or `train_7_3.log`.
    fn parse_slurm(name: &str) -> Option<Self> {
        let stem = [".out", ".err", ".log"].iter().find_map(|extension| name.strip_suffix(extension))?;
        let split_number = |text| str::rsplit_once(text, ['-', '_', '.']).filter(|(_, number)| is_number(number));
        let (prefix, last_number) = split_number(stem)?;
        let (name_prefix, id) = match split_number(prefix).filter(|_| stem[prefix.len()..].starts_with('_')) {
            Some((name_prefix, number)) => (name_prefix, format!("{number}_{last_number}")),
            None => (prefix, last_number.to_owned()),
        };
        let is_default_pattern = name_prefix == "slurm";
        Some(Self {
            id,
            job_name: if is_default_pattern { "" } else { name_prefix }.to_owned(),
            dialect: Dialect::Slurm,
            is_default_pattern,
        })
    }

    pub fn matches_job(&self, job: &Job) -> bool {
        job.matches_id(&self.id) || self.id.split(['[', '_']).next() == Some(job.get_number())
    }

    /// Sets the empty ID and name of `job` from the log name.
    pub fn fill_missing_fields(&self, job: &mut Job) {
        if job.id.is_empty() && self.is_default_pattern {
            job.id = self.id.as_str().into();
        }
        if job.name.is_empty() && self.matches_job(job) {
            job.name = self.job_name.as_str().into();
        }
    }
}

/// A log file of a job.
#[derive(PartialEq)]
pub struct LogPath {
    pub path: PathBuf,
    /// Whether the name has no job ID, so that other jobs may write the same file.
    pub is_shared: bool,
}

/// Returns the paths to which `job` may have logged, by its record, its command line and the directives of `script`.
pub fn list_log_paths(job: &Job, script: Option<&Script>) -> Vec<LogPath> {
    let Some(submission) = job.submission.as_deref() else { return Vec::new() };
    let directory = Path::new(submission.work_dir.as_deref().unwrap_or_default());
    let options = parse_submit_line(job).map(|line| line.options).filter(|options| !options.is_empty());
    let submitted = options.map(|options| {
        Script::parse_with_submission("#!/bin/sh\n", Some(job.dialect), Submission::with_options(options))
    });
    let get_directive = |name| submitted.iter().chain(script).find_map(|script| script.get_value(name));
    let patterns = [
        submission.stdout_path.as_deref().or_else(|| get_directive("output")),
        submission.stderr_path.as_deref().or_else(|| get_directive("error")),
    ];
    let mut logs = if directory.is_absolute() { list_default_log_paths(directory, job) } else { Vec::new() };
    for path in patterns.into_iter().flatten().map(|pattern| directory.join(expand_log_pattern(pattern, job))) {
        let is_shared = !path.file_name().unwrap_or_default().to_string_lossy().contains(job.get_number())
            && (job.raw_id.is_empty() || !path.to_string_lossy().contains(&*job.raw_id));
        match job.dialect {
            _ if !path.is_absolute() => {}
            Dialect::Pbs | Dialect::Torque if path.is_dir() => logs.extend(list_default_log_paths(&path, job)),
            _ if logs.iter().any(|log| log.path == path) => {}
            _ => logs.push(LogPath { path, is_shared }),
        }
    }
    logs
}

/// Replaces the symbols of sbatch's file name `pattern` that are known for `job`.
pub fn expand_log_pattern(pattern: &str, job: &Job) -> String {
    let index = job.get_array_index().map_or("4294967294".to_owned(), |index| index.to_string());
    if job.dialect != Dialect::Slurm {
        return pattern.rsplit(':').next().unwrap_or(pattern).replace("^array_index^", &index);
    }
    let (mut path, mut rest) = (String::new(), pattern);
    while let Some((literal, tail)) = rest.split_once('%') {
        let (width, tail) = tail.split_at(tail.find(|c: char| !c.is_ascii_digit()).unwrap_or(tail.len()));
        let pad = |number: &str| format!("{number:0>0$}", width.parse::<usize>().unwrap_or(0).min(10));
        let (symbol, next) = tail.split_at(tail.chars().next().map_or(0, char::len_utf8));
        let value = match symbol {
            "%" => "%".into(),
            "A" => pad(job.get_number()),
            "a" => pad(&index),
            "j" | "J" => pad(if job.raw_id.is_empty() { job.get_number() } else { &job.raw_id }),
            "n" | "t" => pad("0"),
            "N" => hostlist::expand_hosts(&job.node_list)
                .ok()
                .and_then(|hosts| hosts.into_iter().next())
                .unwrap_or_default(),
            "s" => "batch".into(),
            "u" => job.user.to_string(),
            "x" => job.name.to_string(),
            _ => format!("%{width}{symbol}"),
        };
        path += &(literal.to_owned() + &value);
        rest = next;
    }
    path + rest
}

pub fn list_default_log_paths(directory: &Path, job: &Job) -> Vec<LogPath> {
    let (name, number) = (&job.name, job.get_number());
    let names = match (job.dialect, job.get_array_index()) {
        _ if !is_number(number) || name.contains('/') => vec![],
        (Dialect::Slurm, _) => vec![format!("slurm-{}.out", job.id)],
        (_, None) => vec![format!("{name}.e{number}"), format!("{name}.o{number}")],
        (_, Some(task)) => ["e", "o"]
            .iter()
            .flat_map(|c| [format!("{name}.{c}{number}.{task}"), format!("{name}.{c}{number}-{task}")])
            .collect(),
    };
    names.into_iter().map(|name| LogPath { path: directory.join(name), is_shared: false }).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn log_pattern_expands_each_symbol() {
        let job = Job {
            id: "14_5".into(),
            raw_id: "19".into(),
            name: "fit".into(),
            node_list: "n[3-4]".into(),
            ..Job::default()
        };
        assert_eq!(expand_log_pattern("logs/%x-%A_%3a.%j.%N.%%.%é%", &job), "logs/fit-14_005.19.n3.%.%é%");
    }

    #[test]
    fn log_name_parses_job_id_and_name() {
        let parse_name = |name| {
            LogName::from_path(Path::new(name))
                .map(|log| format!("{} {} {}", log.id, log.job_name, log.is_default_pattern))
        };
        for (name, expected) in [
            ("a/job.pbs.o7", "7 job.pbs true"),
            ("train.e7.3", "7[3] train true"),
            ("train.o7-3.gz", "7[3] train true"),
            ("7[3].head.OU", "7[3]  true"),
            ("slurm-14_5.out", "14_5  true"),
            ("my_run-7.err", "7 my_run false"),
        ] {
            assert_eq!(parse_name(name).as_deref(), Some(expected));
        }
        assert_eq!(["main.o", "slurm.out", "notes.txt"].map(parse_name), [None, None, None]);
    }
}
