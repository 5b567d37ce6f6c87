//! `jobsize sbatch` and `jobsize qsub`: the scheduler's own command, with the job checked, sized and recorded.
//!
//! Whatever goes wrong here, the job is submitted as it was typed.

use std::ffi::OsString;
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::process::ExitCode;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use anyhow::Result;
use jobsize_app::evidence::Options;
use jobsize_app::submit::PreparedAttempt;
use jobsize_app::submit::typed::TypedSubmission;
use jobsize_app::{Application, Event, history};
use jobsize_core::Dialect;
use jobsize_core::text::{escape_control_characters, format_count};
use jobsize_render as render;
use jobsize_sched::command::{SUBMIT_PROGRAMS, count_finished_commands};
use jobsize_sched::submission::SubmitCommand;

use super::submit::{print_receipt, render_check};
use crate::context::Context;
use crate::output;

/// How long jobsize's own part may delay a submission or, with `--apply` or `--soonest`, wait for one answer of the scheduler.
const INACTIVITY_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_APPLY_DELAY: Duration = Duration::from_secs(20);
const PROGRESS_POLL_INTERVAL: Duration = Duration::from_millis(250);

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  alias sbatch='jobsize sbatch'             check, size and record every job
  jobsize sbatch --apply -c 8 job.sh a.dat  use the advice, even over -c 8

jobsize's options come first. From the first other word on, all is the scheduler's.")]
pub struct Args {
    /// Use the advice for this submission
    #[arg(long, env = "JOBSIZE_APPLY", value_parser = clap::builder::FalseyValueParser::new())]
    apply: bool,
    /// The script is safe to rerun: after a kill for memory or time, resubmit it with more, up to N times
    #[arg(long, value_name = "N", default_value_t, hide_default_value = true, value_parser = clap::value_parser!(u32).range(..=10))]
    retry: u32,
    /// Submit to the queue in which the job is estimated to finish first, unless that is preemptible or dearer
    #[arg(long)]
    soonest: bool,
    /// Don't record the job
    #[arg(long)]
    no_record: bool,
    /// The scheduler's own arguments
    #[arg(last = true, value_name = "ARGUMENTS")]
    words: Vec<OsString>,
}

/// Returns jobsize's command line `words` with `--` before the scheduler's, if it stands in for sbatch or qsub. It does
/// so too when it is installed under one of those names.
pub fn separate_scheduler_words(mut words: Vec<OsString>) -> Vec<OsString> {
    let is_submit_program = |word: &std::ffi::OsStr| SUBMIT_PROGRAMS.iter().any(|program| word == *program);
    if let Some(name) =
        words.first().and_then(|word| std::path::Path::new(word).file_name()).filter(|name| is_submit_program(name))
    {
        words.splice(..1, ["jobsize".into(), name.to_owned()]);
    }
    let skip_options = |mut index: usize, flags: &[&str]| loop {
        let word = words.get(index).and_then(|word| word.to_str()).unwrap_or_default();
        match word.split('=').next().unwrap_or_default() {
            "--site" | "--retry" => index += if word.contains('=') { 1 } else { 2 },
            _ if flags.contains(&word) => index += 1,
            _ => break index.min(words.len()),
        }
    };
    let command_index = skip_options(1, &[]);
    if words.get(command_index).is_some_and(|word| is_submit_program(word)) {
        let index = skip_options(command_index + 1, &["--apply", "--soonest", "--no-record"]);
        words.insert(index, "--".into());
    }
    words
}

/// What the preparing thread has finished, in this order.
enum Step {
    Prepared {
        prepared: Box<PreparedAttempt>,
        findings: String,
        is_blocking: bool,
        is_parsable: bool,
    },
    /// A line for the user, and the options to add.
    Sized(Option<String>, Vec<String>),
}

pub fn run_stand_in(args: Args, dialect: Dialect, context: &Context) -> Result<ExitCode> {
    let mut command = SubmitCommand::new(dialect, &args.words);
    let texts: Option<Vec<String>> = args.words.iter().map(|word| word.to_str().map(str::to_owned)).collect();
    let Some(typed) = texts.map(|texts| TypedSubmission::parse(dialect, &texts)).transpose()?.flatten() else {
        return Ok(command.exec()?.into());
    };
    command.input = typed.get_input();
    // A workflow engine that merges the streams would take a message for the job's ID.
    let is_silent = are_streams_merged();
    let print_line = |line: &str| {
        if !is_silent {
            output::print_stderr(&format!(
                "jobsize: {}\n",
                escape_control_characters(line.lines().next().unwrap_or_default())
            ));
        }
    };
    let warnings = Arc::new(Mutex::new(Vec::new()));
    let app: &'static Application = Box::leak(Box::new(create_application(context, &warnings)));
    let take_warning =
        || std::mem::take(&mut *warnings.lock().unwrap_or_else(PoisonError::into_inner)).into_iter().next();

    let (sender, receiver) = mpsc::channel();
    let (retry_count, may_wait) = (args.retry, args.apply || args.soonest);
    std::panic::set_hook(Box::new(|_| {}));
    // If no thread can be started, the sender is dropped.
    let _ = std::thread::Builder::new().spawn(move || {
        if let Err(error) = prepare_job(app, typed, &args, &sender) {
            let _ = sender.send(Err(error));
        }
    });
    let deadline = Instant::now() + if may_wait { MAX_APPLY_DELAY } else { INACTIVITY_TIMEOUT };
    let receive_step = || receive_step(app, &receiver, deadline);
    let (mut prepared, is_blocking, is_parsable) = match receive_step() {
        Ok(Step::Prepared { prepared, findings, is_blocking, is_parsable }) => {
            output::print_stderr(if is_silent { "" } else { &findings });
            (prepared, is_blocking, is_parsable)
        }
        other => {
            print_line(&format!("submitting the job as typed: {}", other.err().unwrap_or_default()));
            return Ok(command.exec()?.into());
        }
    };
    let mut message = match receive_step() {
        Ok(Step::Sized(message, options)) => {
            let is_applied = !options.is_empty();
            prepared.add_advised_options(options);
            take_warning().filter(|_| !is_applied).map_or((message, false), |warning| (Some(warning), true))
        }
        other => (Some(format!("the job goes unsized: {}", other.err().unwrap_or_default())), true),
    };
    message.0.take().iter().for_each(|line| print_line(line));
    if is_blocking {
        if retry_count > 0 {
            print_line("--retry has no effect when the command waits for the job");
        }
        return Ok(prepared.build_command().exec()?.into());
    }
    let start_time = app.get_unix_time();
    let (mut exit_code, mut receipt) = prepared.build_command().run_attached()?;
    // Only a command that waited for an answer can have failed after the job was queued.
    if exit_code != 0 && retry_count > 0 && app.get_unix_time() - start_time >= INACTIVITY_TIMEOUT.as_secs() as i64 {
        receipt = prepared.find_queued_job(app, start_time);
        if let Some(receipt) = &receipt {
            print_receipt(receipt, dialect, is_parsable)?;
            exit_code = 0;
        }
    }
    match receipt.filter(|_| exit_code == 0) {
        Some(receipt) => {
            take_warning();
            prepared.finish(app, &receipt);
            take_warning().filter(|_| !message.1 || retry_count > 0).iter().for_each(|warning| print_line(warning));
        }
        None if exit_code == 0 && retry_count > 0 => {
            print_line("the scheduler printed no job id, so the job won't be retried")
        }
        None => {}
    }
    Ok(exit_code.into())
}

/// Waits for the next step until `deadline`, for as long as the scheduler keeps answering. `Err` says what went wrong.
fn receive_step(app: &Application, receiver: &Receiver<Result<Step>>, deadline: Instant) -> Result<Step, String> {
    let mut last_progress = (count_finished_commands(), Instant::now());
    while Instant::now() < deadline.min(last_progress.1 + INACTIVITY_TIMEOUT) {
        match receiver.recv_timeout(PROGRESS_POLL_INTERVAL) {
            Ok(result) => return result.map_err(|error| format!("{error:#}")),
            Err(RecvTimeoutError::Disconnected) => return Err("an internal error occurred".to_owned()),
            Err(RecvTimeoutError::Timeout) if count_finished_commands() == last_progress.0 => {}
            Err(RecvTimeoutError::Timeout) => last_progress = (count_finished_commands(), Instant::now()),
        }
    }
    history::mark_unresponsive(app);
    Err("the scheduler's records or the file system did not answer in time".to_owned())
}

fn prepare_job(app: &Application, typed: TypedSubmission, args: &Args, sender: &Sender<Result<Step>>) -> Result<()> {
    let plan = typed.into_plan(app)?;
    app.ensure_retry_count(args.retry)?;
    let findings = if plan.get_path().is_some() { render_check(&plan)?.0 } else { String::new() };
    let prepared = Box::new(plan.build_attempt(args.retry, !args.no_record, &[])?);
    let (is_blocking, is_parsable) = (plan.is_blocking(), plan.script.get_directive("parsable").is_some());
    let _ = sender.send(Ok(Step::Prepared { prepared, findings, is_blocking, is_parsable }));
    anyhow::ensure!(
        !history::is_unresponsive(app),
        "the scheduler's records were slow a moment ago; `jobsize history sync` waits for them"
    );
    let (evidence, advice) = plan.recommend_with_evidence(&Options::default(), false)?;
    let options = if advice.has_changes() { plan.build_advised_options(&advice)? } else { Vec::new() };
    let runs = match advice.count_used_runs() {
        0 => "your other jobs".to_owned(),
        run_count => format_count(run_count, "run"),
    };
    let (mut message, mut options) = match (options.is_empty(), args.apply) {
        (true, true) => (Some(render::advice::explain_no_change(&advice)), options),
        (true, false) => (None, options),
        (false, true) => (Some(format!("using {}, from {runs}", options.join(" "))), options),
        (false, false) => (Some(format!("from {runs}, ask for {}; --apply does so", options.join(" "))), Vec::new()),
    };
    if args.soonest {
        let request = if args.apply { &advice.request } else { &plan.script.request };
        let choice = match plan.compare_starts(request, &evidence, &advice) {
            Ok(comparison) => {
                if let Some(chosen) = comparison.options.iter().find(|option| option.is_chosen && !option.is_current) {
                    // They include the advice.
                    options.clone_from(&chosen.arguments);
                    message.take_if(|_| args.apply);
                }
                render::site::explain_choice(&comparison.options, comparison.now)
            }
            Err(error) => format!("--soonest changes nothing: {error:#}"),
        };
        message = Some(message.map_or(choice.clone(), |message| format!("{choice}; {message}")));
    }
    let _ = sender.send(Ok(Step::Sized(message, options)));
    Ok(())
}

/// Returns an application that collects its warnings, so that the user gets one line at most.
fn create_application(context: &Context, warnings: &Arc<Mutex<Vec<String>>>) -> Application {
    let warnings = Arc::clone(warnings);
    Application::new(context.config.clone(), move |event: Event| {
        if let Event::Warning(message) = event {
            warnings.lock().unwrap_or_else(PoisonError::into_inner).push(message.to_owned());
        }
    })
}

/// Returns whether standard output and standard error are one pipe.
fn are_streams_merged() -> bool {
    let read_pipe = |stream: std::os::fd::BorrowedFd| {
        let metadata = std::fs::File::from(stream.try_clone_to_owned().ok()?).metadata().ok()?;
        std::os::unix::fs::FileTypeExt::is_fifo(&metadata.file_type()).then(|| metadata.ino())
    };
    read_pipe(std::io::stdout().as_fd()).is_some_and(|pipe| Some(pipe) == read_pipe(std::io::stderr().as_fd()))
}
