//! Slurm scheduler client.

use std::hash::{BuildHasher, RandomState};
use std::sync::OnceLock;
use std::time::Duration;

use bstr::ByteSlice;
use jobsize_core::merge::merge_jobs;
use jobsize_core::{Dialect, Job};
use rustc_hash::FxHashSet;

use super::table::{LiveSteps, Table};
use crate::command::{self, SchedulerCommand};
use crate::{Error, Input, Query, Result, Scheduler, Sink, UserFilter, WindowQuery};

/// Releases add and rename fields, and one unknown name fails the query, so each is checked against `--helpformat`.
const SACCT_FIELDS: [&str; 31] = [
    "JobID",
    "JobIDRaw",
    "Cluster",
    "User",
    "Account",
    "Partition",
    "State",
    "ExitCode",
    "Submit",
    "Start",
    "End",
    "ElapsedRaw",
    "TimelimitRaw",
    "NNodes",
    "NTasks",
    "AllocCPUS",
    "ReqCPUS",
    "ReqMem",
    "ReqTRES",
    "AllocTRES",
    "TotalCPU",
    "MaxRSS",
    "TRESUsageInTot",
    "NodeList",
    "Restarts",
    "AdminComment",
    "JobName",
    "WorkDir",
    "SubmitLine",
    "StdOut",
    "StdErr",
];
const SSTAT_FIELDS: [&str; 5] = ["JobID", "NTasks", "MaxRSS", "TRESUsageInTot", "TRESUsageInMax"];
/// Maps squeue field names to sacct's, for a cluster without accounting.
const SQUEUE_FIELDS: [(&str, &str); 12] = [
    ("JobArrayID", "JobID"),
    ("JobID", "JobIDRaw"),
    ("Cluster", "Cluster"),
    ("UserName", "User"),
    ("Partition", "Partition"),
    ("State", "State"),
    ("SubmitTime", "Submit"),
    ("StartTime", "Start"),
    ("TimeUsed", "Elapsed"),
    ("TimeLimit", "Timelimit"),
    ("tres-alloc", "AllocTRES"),
    ("Name", "JobName"),
];
const MAX_IDS_PER_CALL: usize = 2000;
/// sstat sends a request to every node of every queried job.
const MAX_POLLED_JOB_COUNT: usize = 200;
/// sacct prints nothing until the database query completes.
const DATABASE_TIMEOUT: Duration = Duration::from_secs(120);
const SECONDS_PER_DAY: i64 = 86_400;
/// Window sizes to try in order if a site limits the time range of a query.
const FALLBACK_WINDOW_SECONDS: [i64; 6] = [
    90 * SECONDS_PER_DAY,
    28 * SECONDS_PER_DAY,
    14 * SECONDS_PER_DAY,
    7 * SECONDS_PER_DAY,
    SECONDS_PER_DAY,
    SECONDS_PER_DAY / 4,
];
const MAX_ACCOUNTING_DELAY_SECONDS: i64 = 15;
const MAX_CALL_COUNT: i64 = 400;

pub fn detect_scheduler() -> Option<Box<dyn Scheduler>> {
    // The delimiter is random, so that a job name cannot be crafted to contain it.
    let delimiter = format!("\x1f{:03x}", RandomState::new().hash_one(0) & 0xfff);
    let slurm = SlurmScheduler { delimiter, supported_fields: OnceLock::new() };
    ["sacct", "sbatch"].into_iter().any(command::is_on_path).then(|| Box::new(slurm) as _)
}

struct SlurmScheduler {
    delimiter: String,
    supported_fields: OnceLock<Vec<&'static str>>,
}

impl Scheduler for SlurmScheduler {
    fn dialect(&self) -> Dialect {
        Dialect::Slurm
    }

    fn query_jobs(&self, job_query: &Query, sink: &mut Sink) -> Result<()> {
        match job_query {
            Query::WindowQuery(window) => self.query_window(window, sink),
            Query::Ids(ids) => {
                ids.chunks(MAX_IDS_PER_CALL).try_for_each(|ids| self.query_ids(ids, LiveSteps::default(), sink))
            }
        }
    }

    fn query_running_jobs(&self, ids: &[String], sink: &mut Sink) -> Result<()> {
        let format = SQUEUE_FIELDS.map(|(field, _)| format!("{field}:0{}", self.delimiter)).join(",");
        let command = build_query_command("squeue").args(["--noheader", "--me", "--states=RUNNING", "--array"]);
        let squeue_output = command.arg(format!("--Format={format}")).read_stdout()?;
        let table = Table::from_query_fields(&SQUEUE_FIELDS.map(|(_, field)| field), &self.delimiter);
        let parse_queue = |live_steps| {
            sink.collect_jobs(|sink| {
                table.clone().read_with_live_steps(live_steps, &mut Input::new(squeue_output.as_bytes())?, sink)
            })
        };
        let requested_ids: FxHashSet<&str> = ids.iter().map(String::as_str).collect();
        let is_requested = |job: &Job| {
            ids.is_empty()
                || [job.id.as_str(), &job.raw_id, job.get_number()].iter().any(|id| requested_ids.contains(id))
        };
        let get_raw_id = |job: Job| if job.raw_id.is_empty() { String::from(job.id) } else { job.raw_id.into() };
        let raw_ids: Vec<String> = parse_queue(LiveSteps::default())?
            .into_iter()
            .filter(is_requested)
            .map(get_raw_id)
            .take(MAX_POLLED_JOB_COUNT)
            .collect();
        if raw_ids.is_empty() {
            return Ok(());
        }
        let live_steps = self.query_live_steps(&raw_ids);
        let mut jobs = parse_queue(live_steps.clone())?;
        jobs.retain(is_requested);

        // Accounting adds the finished steps. It may be disabled or lag behind.
        let mut accounting_jobs =
            sink.collect_jobs(|sink| self.query_ids(&raw_ids, live_steps, sink)).unwrap_or_default();
        let queued_runs: FxHashSet<_> = jobs.iter().map(|job| (&job.id, job.submitted)).collect();
        accounting_jobs.retain(|job| queued_runs.contains(&(&job.id, job.submitted)));
        merge_jobs([jobs, accounting_jobs].concat())
            .into_iter()
            .filter(|job| !job.state.has_ended())
            .try_for_each(|job| sink.push_job(job))
    }

    fn list_just_ended_jobs(&self) -> Vec<Job> {
        let format = format!("--format={}", ["%i", "%e", "%j", "%o"].join(&self.delimiter));
        let command = build_query_command("squeue").args(["--me", "--noheader", "--states=CD,F,TO,OOM,CG", &format]);
        let min_end_time = jiff::Timestamp::now().as_second() - MAX_ACCOUNTING_DELAY_SECONDS;
        let parse_job = |line: &str| {
            let [id, end_time, name, script_path] = line.split(&self.delimiter).collect::<Vec<_>>()[..] else {
                return None;
            };
            let mut job = Job { id: id.into(), name: name.into(), ..Job::default() };
            job.submission_mut().script_path = script_path.split(' ').next().map(Into::into);
            (end_time.parse::<i64>().ok()? >= min_end_time).then_some(job)
        };
        let output = command.timeout(Duration::from_secs(3)).read_stdout().unwrap_or_default();
        output.lines().filter_map(parse_job).collect()
    }

    fn query_pending_jobs(&self, ids: &[String]) -> Result<Vec<Job>> {
        super::pending::query_pending_jobs(ids, &self.delimiter)
    }

    fn fetch_script(&self, id: &str) -> Result<Option<Vec<u8>>> {
        let (sacct_output, _) =
            build_query_command("sacct").arg("--batch-script").arg(format!("--jobs={id}")).capture_output()?;
        if let Some(script) = extract_script(&sacct_output) {
            return Ok(Some(script.to_vec()));
        }
        // The controller stores the script while the job is pending or running.
        let scontrol_output =
            build_query_command("scontrol").args(["write", "batch_script", "--", id, "-"]).capture_output();
        Ok(scontrol_output.ok().map(|(script, _)| script).filter(|script| script.starts_with(b"#!")))
    }

    fn build_script_words(&self, script: Option<&str>, arguments: &[String]) -> Result<Vec<String>> {
        let script = script.or((!arguments.is_empty()).then_some("/dev/stdin"));
        Ok(script.map(str::to_owned).into_iter().chain(arguments.iter().cloned()).collect())
    }

    fn cancel_jobs(&self, ids: &[String]) -> Result<()> {
        ids.chunks(MAX_IDS_PER_CALL)
            .try_for_each(|ids| SchedulerCommand::new("scancel").arg("--").args(ids).read_stdout().map(drop))
    }
}

/// Builds a query command for `program` that prints timestamps as Unix seconds, which are independent of the time zone.
pub(super) fn build_query_command(program: &str) -> SchedulerCommand {
    SchedulerCommand::new(program).env("SLURM_TIME_FORMAT", "%s").env("SLURM_BITSTR_LEN", "0")
}

/// Returns the first script in sacct's `output`, after its header: a line of text and a line of dashes.
fn extract_script(output: &[u8]) -> Option<&[u8]> {
    let script = &output[output.find("-\n#!")? + 2..];
    let script = &script[..script.find("\nBatch Script for ").map_or(script.len(), |end| end + 1)];
    Some(script.strip_suffix(b"\n").filter(|trimmed| trimmed.ends_with(b"\n")).unwrap_or(script))
}

impl SlurmScheduler {
    fn get_supported_fields(&self) -> Result<&[&'static str]> {
        if let Some(fields) = self.supported_fields.get() {
            return Ok(fields);
        }
        let help_output = SchedulerCommand::new("sacct").arg("--helpformat").read_stdout()?;
        let is_supported = |field: &&str| help_output.split_whitespace().any(|name| name.eq_ignore_ascii_case(field));
        let fields: Vec<_> = SACCT_FIELDS.into_iter().filter(is_supported).collect();
        if !fields.contains(&"JobID") {
            return Err(Error::InvalidData(
                "`sacct --helpformat` lists no JobID field, so this is not Slurm's sacct".to_owned(),
            ));
        }
        Ok(self.supported_fields.get_or_init(|| fields))
    }

    fn run_sacct(
        &self,
        add_filters: impl FnOnce(SchedulerCommand) -> SchedulerCommand,
        live_steps: LiveSteps,
        sink: &mut Sink,
    ) -> Result<()> {
        let fields = self.get_supported_fields()?;
        let command = build_query_command("sacct").timeout(DATABASE_TIMEOUT).args([
            "--parsable",
            "--noheader",
            "--noconvert",
            "--duplicates",
        ]);
        let command =
            command.arg(format!("--delimiter={}", self.delimiter)).arg(format!("--format={}", fields.join(",")));
        let table = Table::from_query_fields(fields, &self.delimiter);
        let earlier_job_count = sink.stats.job_count;
        let ((), command_status) = add_filters(command)
            .stream_stdout(|output| table.read_with_live_steps(live_steps, &mut Input::new(output)?, sink))?;
        // Some releases print an error and still exit 0.
        let reported_error = command_status.stderr.contains("Too wide")
            || command_status.stderr.contains("storage is disabled")
            || command_status.stderr.contains("error:") && sink.stats.job_count == earlier_job_count;
        command::CommandStatus { success: command_status.success && !reported_error, ..command_status }.check_success()
    }

    fn query_ids(&self, ids: &[String], live_steps: LiveSteps, sink: &mut Sink) -> Result<()> {
        // One invalid Slurm job ID would fail the whole call.
        let is_slurm_job_id = |id: &&str| {
            id.split(['_', '+']).all(|part| part.parse::<u32>().is_ok()) && id.matches(['_', '+']).count() < 2
        };
        let ids: Vec<&str> = ids.iter().map(String::as_str).filter(is_slurm_job_id).collect();
        if ids.is_empty() {
            return Ok(());
        }
        self.run_sacct(|command| command.arg(format!("--jobs={}", ids.join(","))), live_steps, sink)
    }

    fn query_window(&self, window: &WindowQuery, sink: &mut Sink) -> Result<()> {
        let until = window.until.unwrap_or_else(|| jiff::Timestamp::now().as_second() + 1);
        let mut start_time = window.since.max(SECONDS_PER_DAY);
        let mut window_seconds = until.saturating_sub(start_time);
        while start_time < until {
            let end_time = start_time.saturating_add(window_seconds).min(until);
            match self.run_sacct(
                |command| add_window_filters(command, window, start_time, end_time),
                LiveSteps::default(),
                sink,
            ) {
                Ok(()) => start_time = end_time,
                Err(Error::CommandFailed { stderr, .. }) if stderr.contains("Too wide") => {
                    let next_window_seconds = FALLBACK_WINDOW_SECONDS
                        .into_iter()
                        .find(|&next_window_seconds| next_window_seconds < window_seconds)
                        .filter(|next_window_seconds| (until - start_time) / next_window_seconds <= MAX_CALL_COUNT);
                    let cause = "this site limits the time range of a query, and this range would need too many queries; \
                        shorten the range with --since";
                    window_seconds = next_window_seconds.ok_or_else(|| Error::InvalidData(cause.to_owned()))?;
                    sink.enable_deduplication();
                }
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// Runs sstat on `raw_ids`, ignoring its exit status: a job that ends meanwhile fails sstat, but only that job's
    /// metrics are lost.
    fn query_live_steps(&self, raw_ids: &[String]) -> LiveSteps {
        let command = build_query_command("sstat").args(["--allsteps", "--parsable", "--noheader", "--noconvert"]);
        let command =
            command.arg(format!("--format={}", SSTAT_FIELDS.join(","))).arg(format!("--jobs={}", raw_ids.join(",")));
        command
            .capture_output()
            .map(|(rows, _)| Table::from_query_fields(&SSTAT_FIELDS, "|").parse_live_steps(&rows))
            .unwrap_or_default()
    }
}

fn add_window_filters(
    command: SchedulerCommand,
    window: &WindowQuery,
    start_time: i64,
    end_time: i64,
) -> SchedulerCommand {
    let format_timestamp =
        |time| jiff::Timestamp::from_second(time).unwrap_or(jiff::Timestamp::MAX).strftime("%Y-%m-%dT%H:%M:%S");
    let command = command
        .env("TZ", "UTC0")
        .arg(format!("--starttime={}", format_timestamp(start_time)))
        .arg(format!("--endtime={}", format_timestamp(end_time)));
    // sacct splits names at commas and strips quotes, so such a name is left to the caller's filter.
    let name = window.name.as_ref().filter(|name| !name.contains([',', '"', '\'', '\\', '\n']));
    let command = command.args(name.map(|name| format!("--name={name}")));
    match &window.users {
        // Without `--uid`, sacct returns all users' jobs to root.
        UserFilter::Current => command.arg(format!("--uid={}", rustix::process::getuid().as_raw())),
        UserFilter::Named(users) => command.arg(format!("--user={}", users.join(","))),
        UserFilter::All => command.arg("--allusers"),
    }
}
