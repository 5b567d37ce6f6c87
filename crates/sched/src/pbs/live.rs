//! PBS and Torque scheduler client, using qselect, qstat, qsub and qdel.

use std::env;
use std::time::Duration;

use bstr::ByteSlice;
use jiff::Timestamp;
use jiff::tz::TimeZone;
use jobsize_core::text::format_list;
use jobsize_core::{Dialect, Job, State};
use rustc_hash::FxHashSet;

use super::detect_format;
use super::records::JobAssembler;
use crate::command::{CommandStatus, SchedulerCommand, is_on_path};
use crate::{Error, Input, Query, Result, Scheduler, Sink, UserFilter, WindowQuery};

/// Small enough that one error line per ID fits in the captured standard error.
const MAX_IDS_PER_CALL: usize = 400;
const MAX_ATTEMPT_COUNT: usize = 3;
const HISTORY_DISABLED_MESSAGE: &str = "not configured to maintain job history";
/// Error messages of qstat and qdel for an unknown or finished job.
const INACTIVE_JOB_MESSAGES: [&str; 5] =
    ["unknown job id", "job has finished", "nonexistent job id", "invalid state for job", "invalid for state of job"];

/// Returns the PBS or Torque scheduler whose commands are on the `PATH`.
pub fn detect_scheduler() -> Option<Box<dyn Scheduler>> {
    if !is_on_path("qstat") {
        return None;
    }
    let output = SchedulerCommand::new("qstat").arg("--version").timeout(Duration::from_secs(5)).capture_output();
    let version_output = output
        .map(|(stdout, command_status)| [stdout, command_status.stderr.into_bytes()].concat().to_ascii_lowercase());
    let version_output = version_output.unwrap_or_default();
    let dialect = match () {
        () if version_output.contains_str("pbs_version") => Dialect::Pbs,
        () if version_output.lines().any(|line| line.starts_with(b"version:")) => Dialect::Torque,
        // Grid Engine has a qstat too.
        () if env::var_os("SGE_ROOT").is_some() => return None,
        () => Dialect::Pbs,
    };
    Some(Box::new(PbsScheduler { dialect }))
}

struct PbsScheduler {
    dialect: Dialect,
}

impl Scheduler for PbsScheduler {
    fn dialect(&self) -> Dialect {
        self.dialect
    }

    fn query_jobs(&self, query: &Query, sink: &mut Sink) -> Result<()> {
        let mut qstat_query = QstatQuery::new(self.dialect, JobAssembler::new(sink));
        match query {
            Query::Ids(ids) => qstat_query.query_ids(ids)?,
            Query::WindowQuery(window) => qstat_query.query_window(window)?,
        }
        if !qstat_query.use_history && self.dialect == Dialect::Pbs && qstat_query.collect_observed_ids().is_empty() {
            return Err(Error::InvalidData(
                "this PBS server discards a job's record as soon as it ends, as its job history is off. End the script with \
                 `qstat -f $PBS_JOBID > resource_usage_$PBS_JOBID`, and give jobsize that file"
                    .to_owned(),
            ));
        }
        qstat_query.records.finish()
    }

    fn query_running_jobs(&self, ids: &[String], sink: &mut Sink) -> Result<()> {
        let mut qstat_query = QstatQuery::new(self.dialect, JobAssembler::new(sink));
        (qstat_query.use_history, qstat_query.records.only_running) = (false, true);
        qstat_query.query_ids_or_own_jobs(ids)?;
        qstat_query.records.finish()
    }

    fn query_pending_jobs(&self, ids: &[String]) -> Result<Vec<Job>> {
        let mut jobs = self.query_active_jobs(ids)?;
        let mut pending: Vec<Job> = jobs.extract_if(.., |job| job.state == State::Pending).collect();
        super::pending::attach_limits(&mut pending, || {
            if ids.is_empty() { Some(jobs) } else { self.query_active_jobs(&[]).ok() }
        });
        Ok(pending)
    }

    /// Returns `None`: only the server's administrator can read a stored script.
    fn fetch_script(&self, _id: &str) -> Result<Option<Vec<u8>>> {
        Ok(None)
    }

    fn build_script_words(&self, script: Option<&str>, arguments: &[String]) -> Result<Vec<String>> {
        let option =
            if arguments.is_empty() { Vec::new() } else { vec!["-F".to_owned(), self.join_script_args(arguments)?] };
        Ok(option.into_iter().chain(script.map(str::to_owned)).collect())
    }

    /// Cancels only the active jobs in `ids`, because one finished job can make OpenPBS's qdel skip the others and
    /// still exit 0. A second pass handles a job that ended just before the call.
    fn cancel_jobs(&self, ids: &[String]) -> Result<()> {
        let mut remaining_ids = ids.to_vec();
        for _round in 0..2 {
            remaining_ids = self.filter_active_ids(&remaining_ids)?;
            remaining_ids.chunks(MAX_IDS_PER_CALL).try_for_each(|batch| {
                ignore_inactive_job_errors(&SchedulerCommand::new("qdel").args(batch).capture_output()?.1)
            })?;
            if remaining_ids.len() < 2 {
                break;
            }
        }
        Ok(())
    }
}

impl PbsScheduler {
    /// Returns the pending and running jobs among `ids`, or else the current user's.
    fn query_active_jobs(&self, ids: &[String]) -> Result<Vec<Job>> {
        let mut jobs = Vec::new();
        let mut collect_job = |job: Job| {
            jobs.extend((!job.state.has_ended()).then_some(job));
            Ok(())
        };
        let mut sink = Sink::new(None, &mut collect_job);
        let mut qstat_query = QstatQuery::new(self.dialect, JobAssembler::new(&mut sink));
        qstat_query.use_history = false;
        qstat_query.query_ids_or_own_jobs(ids)?;
        qstat_query.records.finish()?;
        Ok(jobs)
    }

    /// Returns the pending or running jobs among `ids`, in the syntax that qdel requires.
    fn filter_active_ids(&self, ids: &[String]) -> Result<Vec<String>> {
        let mut active_ids = FxHashSet::default();
        for job in if ids.is_empty() { Vec::new() } else { self.query_active_jobs(ids)? } {
            active_ids.extend(job.get_array_index().map(|_| format!("{}[]", job.get_number())));
            active_ids.insert(strip_server_suffix(&job.id).to_owned());
        }
        let resolve_id = |id: &String| {
            [id.clone(), to_array_id(id)].into_iter().find(|id| active_ids.contains(strip_server_suffix(id)))
        };
        Ok(ids.iter().filter_map(resolve_id).collect())
    }

    /// Joins `args` into the single value that Torque expects and splits at spaces.
    fn join_script_args(&self, args: &[String]) -> Result<String> {
        let cause = if self.dialect == Dialect::Pbs {
            "PBS passes no arguments to a job script"
        } else if args
            .iter()
            .any(|arg| arg.is_empty() || arg.contains(|c: char| c.is_whitespace() || "\"'".contains(c)))
        {
            "Torque cannot pass an argument that is empty or contains a space or a quote"
        } else {
            return Ok(args.join(" "));
        };
        Err(Error::InvalidData(format!("{cause}; pass a variable instead, with `-v NAME=VALUE`")))
    }
}

/// State of one query, including the features that the server has been found not to support.
struct QstatQuery<'a, 'b> {
    dialect: Dialect,
    records: JobAssembler<'a, 'b>,
    use_history: bool,
    /// Whether to pass `-w` (no line wrapping) and `-E` (all IDs in one request).
    use_extended_options: bool,
}

impl<'a, 'b> QstatQuery<'a, 'b> {
    fn new(dialect: Dialect, mut records: JobAssembler<'a, 'b>) -> Self {
        records.observed_ids = Some(FxHashSet::default());
        Self { dialect, records, use_history: dialect == Dialect::Pbs, use_extended_options: dialect == Dialect::Pbs }
    }

    /// Returns the IDs received so far, without the server suffix.
    fn collect_observed_ids(&self) -> FxHashSet<&str> {
        self.records.observed_ids.iter().flatten().map(|id| strip_server_suffix(id)).collect()
    }

    fn query_ids_or_own_jobs(&mut self, ids: &[String]) -> Result<()> {
        match ids {
            [] => self.query_window(&WindowQuery { users: UserFilter::Current, since: 0, until: None, name: None }),
            ids => self.query_ids(ids),
        }
    }

    fn query_window(&mut self, window: &WindowQuery) -> Result<()> {
        if !is_on_path("qselect") {
            return self.run_qstat(&[], false).map(drop);
        }
        let mut filter_args = match &window.users {
            UserFilter::Current => vec!["-u".to_owned(), get_current_user_name()?],
            UserFilter::Named(names) => vec!["-u".to_owned(), names.join(",")],
            UserFilter::All => Vec::new(),
        };
        filter_args.extend(window.name.iter().flat_map(|name| ["-N".to_owned(), name.clone()]));
        // Query active jobs first, so that a job that ends between the two calls appears in both outputs instead of
        // neither.
        let mut output = SchedulerCommand::new("qselect").args(&filter_args).read_stdout()?;
        if self.use_history {
            let since = Timestamp::from_second(window.since.max(86_400)).unwrap_or(Timestamp::MAX);
            let mtime_filter = since.to_zoned_datetime(TimeZone::system()).strftime("-tm.ge.%Y%m%d%H%M").to_string();
            let (ended_output, command_status) =
                SchedulerCommand::new("qselect").arg("-H").args(&filter_args).arg(mtime_filter).capture_output()?;
            self.use_history = !command_status.stderr.contains(HISTORY_DISABLED_MESSAGE);
            if self.use_history {
                command_status.check_success()?;
            }
            output.insert_str(0, &ended_output.to_str_lossy());
        }
        let mut unique_ids = FxHashSet::default();
        let ids = output.split_whitespace().filter(|id| is_job_id(id) && unique_ids.insert(*id));
        self.query_ids(&ids.map(str::to_owned).collect::<Vec<_>>())
    }

    fn query_ids(&mut self, ids: &[String]) -> Result<()> {
        validate_job_ids(ids)?;
        let unknown_ids = self.query_with_retries(ids)?;
        let non_array_ids = unknown_ids.iter().filter(|id| !id.contains('['));
        let array_ids: Vec<String> = non_array_ids.map(|id| to_array_id(id)).collect();
        array_ids.chunks(MAX_IDS_PER_CALL).try_for_each(|batch| self.run_qstat(batch, true).map(drop))
    }

    /// Queries `ids` and returns those unknown to the server. qstat can omit a job and still exit 0, so missing IDs are
    /// retried.
    fn query_with_retries(&mut self, ids: &[String]) -> Result<Vec<String>> {
        let mut unknown_ids = Vec::new();
        let mut missing_ids = ids.to_vec();
        for attempt in 0..MAX_ATTEMPT_COUNT {
            let mut stderr = String::new();
            for batch in missing_ids.chunks(MAX_IDS_PER_CALL) {
                stderr += &self.run_qstat(batch, attempt == 0)?;
            }
            let inactive_ids: FxHashSet<&str> = stderr.split_whitespace().map(strip_server_suffix).collect();
            let observed_ids = self.collect_observed_ids();
            let array_ids: FxHashSet<&str> = observed_ids.iter().filter_map(|id| Some(id.split_once('[')?.0)).collect();
            missing_ids.retain(|id| {
                !observed_ids.contains(strip_server_suffix(id))
                    && !array_ids.contains(strip_server_suffix(id).trim_end_matches("[]"))
            });
            unknown_ids.extend(missing_ids.extract_if(.., |id| inactive_ids.contains(strip_server_suffix(id))));
            if missing_ids.is_empty() {
                return Ok(unknown_ids);
            }
        }
        let ids = format_list(&missing_ids, 3);
        Err(Error::InvalidData(format!("qstat left out job {ids} and gave no reason; try `qstat -xf` on it yourself")))
    }

    /// Runs qstat on `ids` and returns its error messages for unknown IDs. `single_request` avoids one server request
    /// per ID, but omits unknown IDs without a message.
    fn run_qstat(&mut self, ids: &[String], single_request: bool) -> Result<String> {
        let mut options = vec!["-f", "-t"];
        // In Torque, -x selects XML output.
        options.extend((self.use_history || self.dialect == Dialect::Torque).then_some("-x"));
        options.extend(self.use_extended_options.then_some("-w"));
        options.extend((self.use_extended_options && single_request).then_some("-E"));
        let ((), command_status) = SchedulerCommand::new("qstat").args(options).args(ids).stream_stdout(|stdout| {
            let mut input = Input::new(stdout)?;
            match detect_format(input.head()) {
                Some(read) => read(&mut input, &mut self.records),
                None => Ok(()),
            }
        })?;
        if self.use_history && command_status.stderr.contains(HISTORY_DISABLED_MESSAGE) {
            self.use_history = false;
        } else if self.use_extended_options && !command_status.success && command_status.stderr.contains("usage") {
            self.use_extended_options = false;
        } else {
            return ignore_inactive_job_errors(&command_status).map(|()| command_status.stderr);
        }
        self.run_qstat(ids, single_request)
    }
}

/// Checks `command_status`, ignoring a failure caused only by unknown or finished jobs.
fn ignore_inactive_job_errors(command_status: &CommandStatus) -> Result<()> {
    let is_inactive_job_error =
        |line: &str| INACTIVE_JOB_MESSAGES.iter().any(|pattern| line.to_lowercase().contains(pattern));
    let stderr = command_status.stderr.trim();
    if !stderr.is_empty() && stderr.lines().all(is_inactive_job_error) {
        Ok(())
    } else {
        command_status.check_success()
    }
}

fn strip_server_suffix(id: &str) -> &str {
    id.split(['.', '@']).next().unwrap_or(id)
}

/// Converts `id` to `ID[]`, the only form by which an array can be queried.
fn to_array_id(id: &str) -> String {
    format!("{}[]{}", strip_server_suffix(id), &id[strip_server_suffix(id).len()..])
}

pub fn is_job_id(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_digit())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "._-[]@:".contains(c))
}

/// Rejects `ids` that are not job IDs, because qstat could parse them as an option or a queue name.
fn validate_job_ids(ids: &[String]) -> Result<()> {
    match ids.iter().find(|id| !is_job_id(id)) {
        Some(id) => {
            Err(Error::InvalidData(format!("{id:?} is not a job id, which looks like 123, 123.server or 123[4]")))
        }
        None => Ok(()),
    }
}

fn get_current_user_name() -> Result<String> {
    let env_user_name =
        ["USER", "LOGNAME"].into_iter().find_map(|name| env::var(name).ok().filter(|name| !name.is_empty()));
    env_user_name
        .map_or_else(|| Ok(SchedulerCommand::new("/usr/bin/id").arg("-un").read_stdout()?.trim().to_owned()), Ok)
}
