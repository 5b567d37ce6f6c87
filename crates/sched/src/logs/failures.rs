//! Recognizes the messages with which runtimes and shells report that a program died.

use super::python;

/// Why a program died. A later variant is more specific.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Failure {
    Crash,
    Signal(u8),
    HostMemory,
    GpuMemory,
}

/// What is known about the job besides its log.
pub struct LogContext<'a> {
    /// Whether the job's own exit status shows a failure, so that any message may be the cause.
    pub has_failed: bool,
    /// Whether the script may have killed a process on purpose.
    pub may_kill: bool,
    /// Returns the source file that a traceback names.
    pub read_source: &'a dyn Fn(&str) -> Option<String>,
}

/// The starts of lines that a runtime prints only as it terminates the program.
const FATAL_PREFIXES: [&str; 21] = [
    "Execution halted",
    "Exception in thread \"main\"",
    "Error: Could not find or load main class",
    "Error occurred during initialization of VM",
    "# A fatal error has been detected",
    "# There is insufficient memory",
    "Terminating due to java",
    "terminate called",
    "forrtl: severe",
    "Fortran runtime error",
    "Program received signal",
    "Error termination",
    "MPI_ABORT was invoked",
    "application called MPI_Abort",
    "mpirun noticed that process",
    "ERROR: LoadError",
    "thread 'main' ",
    "memory allocation of",
    "Out of memory!",
    "Segmentation fault",
    "panic: ",
];
const HOST_MEMORY_MESSAGES: [&str; 11] = [
    "MemoryError",
    "cannot allocate vector of size",
    "Cannot allocate memory",
    "can't allocate memory",
    "std::bad_alloc",
    "insufficient memory for the Java",
    "insufficient virtual memory",
    "memory allocation of",
    "heap out of memory",
    "runtime: out of memory",
    "Out of memory!",
];
const GPU_MEMORY_MESSAGES: [&str; 7] = [
    "CUDA out of memory",
    "HIP out of memory",
    "CUDA error: out of memory",
    "CUDA_ERROR_OUT_OF_MEMORY",
    "cudaErrorMemoryAllocation",
    "cupy.cuda.memory.OutOfMemoryError",
    "OOM when allocating tensor",
];
const SIGNAL_MESSAGES: [(&str, u8); 6] = [
    ("Illegal instruction", 4),
    ("Aborted", 6),
    ("Bus error", 7),
    ("Floating point exception", 8),
    ("Killed", 9),
    ("Segmentation fault", 11),
];
const SIGKILL: u8 = 9;
/// The commands whose absence does not stop the work itself.
pub(super) const SETUP_COMMANDS: [&str; 9] =
    ["module", "ml", "conda", "activate", "deactivate", "nvidia-smi", "seff", "mail", "jobsize"];
/// Words with which a program says that it goes on after an error.
const RECOVERY_WORDS: [&str; 9] =
    ["retry", "ignor", "continu", "recover", "skip", "fall", "instead", "using", "handled"];
/// A runtime prints the cause within this many lines of its last message.
const CAUSE_LINE_DISTANCE: usize = 8;
/// A generic error line counts only among this many last lines, since the program then wrote nothing more.
const LAST_LINE_COUNT: usize = 2;

/// Returns the most specific failure that `log` shows. Warnings and handled exceptions are none.
pub fn find_failure(log: &str, context: &LogContext) -> Option<Failure> {
    let lines: Vec<&str> = log.lines().map(strip_rank_label).filter(|line| !line.trim().is_empty()).collect();
    let find_at = |(index, &line): (usize, &&str)| {
        if line.starts_with("Traceback (most recent call last)") {
            return python::find_uncaught_exception(&lines, index, context).map(classify_cause);
        }
        let is_last = index + LAST_LINE_COUNT >= lines.len();
        let has_died = is_fatal_line(line) || is_step_failure(line) || is_error_line(line, is_last);
        let nearby = &lines[index.saturating_sub(CAUSE_LINE_DISTANCE)..lines.len().min(index + CAUSE_LINE_DISTANCE)];
        match has_died {
            true => nearby.iter().map(|line| classify_cause(line)).max(),
            false if context.has_failed && index + CAUSE_LINE_DISTANCE >= lines.len() => Some(classify_cause(line))
                .filter(|&cause| cause > Failure::Crash)
                .or_else(|| parse_shell_message(line, context)),
            false => parse_shell_message(line, context),
        }
    };
    lines.iter().enumerate().filter_map(find_at).max()
}

/// Removes the `3: ` of `srun --label` and the `[rank3]: ` of PyTorch.
pub(super) fn strip_rank_label(line: &str) -> &str {
    let is_rank = |label: &str| label.trim().trim_start_matches("[rank").trim_end_matches(']').parse::<u32>().is_ok();
    let label_end = line.bytes().take(16).position(|byte| byte == b':').filter(|&end| is_rank(&line[..end]));
    label_end.map_or(line, |end| line[end + 1..].strip_prefix(' ').unwrap_or(&line[end + 1..]))
}

pub(super) fn classify_cause(line: &str) -> Failure {
    let contains_any = |messages: &[&str]| messages.iter().any(|message| line.contains(message));
    match () {
        () if contains_any(&GPU_MEMORY_MESSAGES) => Failure::GpuMemory,
        // Java reports a limit on threads as a lack of memory.
        () if contains_any(&HOST_MEMORY_MESSAGES) && !line.contains("native thread") => Failure::HostMemory,
        // PyTorch's report on a loader worker, as in `is killed by signal: Killed.`
        () if let Some((_, message)) = line.split_once("killed by signal: ") => {
            let signal = SIGNAL_MESSAGES.iter().find(|(pattern, _)| message.starts_with(pattern));
            signal.map_or(Failure::Crash, |&(_, signal)| Failure::Signal(signal))
        }
        () => Failure::Crash,
    }
}

/// Returns whether Slurm reports in `line` that a step's task died. A script may also end a step on purpose.
fn is_step_failure(line: &str) -> bool {
    let causes = ["Exited with exit code", "Segmentation fault", "Aborted", "Bus error"];
    line.contains("CANCELLED AT") && line.contains("DUE TO TASK FAILURE")
        || line.starts_with("srun: error: ") && causes.iter().any(|cause| line.contains(cause))
}

/// Returns whether `line` is a program's own report of a fatal error or, if it `is_last`, of any error.
fn is_error_line(line: &str, is_last: bool) -> bool {
    let has_prefix = |prefix: &&str| line.get(..prefix.len()).is_some_and(|start| start.eq_ignore_ascii_case(prefix));
    let is_error = ["fatal error:", "fatal: "].iter().any(has_prefix) && !line.contains("git")
        || is_last && ["error: ", "[e::"].iter().any(has_prefix);
    is_error && !is_recovery(line)
}

pub(super) fn is_recovery(line: &str) -> bool {
    RECOVERY_WORDS.iter().any(|word| line.to_lowercase().contains(word))
}

/// Returns whether `line` is one that a runtime prints only as it terminates the program.
pub(super) fn is_fatal_line(line: &str) -> bool {
    FATAL_PREFIXES.iter().any(|prefix| line.starts_with(prefix))
        || line.starts_with("Exception in thread") && line.contains("OutOfMemoryError")
}

/// Parses a shell's report on a command, such as `job.sh: line 9: 4711 Killed  ./run`.
fn parse_shell_message(line: &str, context: &LogContext) -> Option<Failure> {
    let (line_number, message) = line.split_once(": line ")?.1.split_once(':')?;
    line_number.parse::<u32>().ok()?;
    let (subject, message) = message.trim_start().split_once(' ')?;
    if let Some(command) = subject.strip_suffix(':') {
        let is_missing =
            message == "command not found" || message == "No such file or directory" && !command.contains("rc");
        return (is_missing && !SETUP_COMMANDS.contains(&command)).then_some(Failure::Crash);
    }
    subject.parse::<u32>().ok()?;
    let &(_, signal) = SIGNAL_MESSAGES.iter().find(|(pattern, _)| message.starts_with(pattern))?;
    (signal != SIGKILL || !context.may_kill).then_some(Failure::Signal(signal))
}

#[cfg(test)]
mod tests {
    use super::Failure::*;
    use super::*;

    const SOURCE: &str = "try:\n    load()\nexcept OSError:\n    traceback.print_exc()\nfit()\ntry:\n    save()\nexcept OSError:\n    traceback.print_exc()\n    sys.exit(1)\n";

    fn find_in(log: &str) -> Option<Failure> {
        let read_source = |path: &str| (path == "fit.py").then(|| SOURCE.to_owned());
        find_failure(log, &LogContext { has_failed: false, may_kill: false, read_source: &read_source })
    }

    fn format_traceback(frame: &str, exception: &str) -> String {
        format!("Traceback (most recent call last):\n  File {frame}\n    code()\n{exception}\nmore\nfinished\n")
    }

    #[test]
    fn runtime_messages_are_classified() {
        for (log, expected) in [
            ("Error in f() : no data\nExecution halted\ndone", Crash),
            ("Error: cannot allocate vector of size 7.5 Gb\nExecution halted", HostMemory),
            ("Exception in thread \"main\" java.lang.OutOfMemoryError: Java heap space", HostMemory),
            ("Exception in thread \"main\" java.lang.OutOfMemoryError: unable to create native thread", Crash),
            ("terminate called after throwing an instance of 'std::bad_alloc'", HostMemory),
            ("12: forrtl: severe (174): SIGSEGV", Crash),
            ("/var/spool/slurm_script: line 4:  4711 Segmentation fault      ./run", Signal(11)),
            ("slurm_script: line 4: bwa: command not found\nmore\ndone", Crash),
            ("ERROR: Cannot open input script in.lj\nfinished", Crash),
        ] {
            assert_eq!(find_in(log), Some(expected), "{log}");
        }
    }

    #[test]
    fn warnings_and_recovered_errors_are_no_failure() {
        for log in [
            "WARNING: 0 errors; error rate 0.01; see Traceback section of the manual",
            "Error in try(f()) : no data\nresult 3",
            "ERROR: the server is down; retrying\nfinished",
            "ERROR: sample 3 has no reads\nsample 4\nsample 5\nfinished",
            "caught std::bad_alloc; halving the block\nfinished",
            "slurm_script: line 2: module: command not found",
            "fatal: not a git repository",
        ] {
            assert_eq!(find_in(log), None, "{log}");
        }
    }

    #[test]
    fn traceback_counts_only_if_uncaught() {
        for (frame, exception, expected) in [
            ("\"fit.py\", line 2, in <module>", "MemoryError", None),
            ("\"fit.py\", line 5, in <module>", "KeyError: 'a'", Some(Crash)),
            ("\"fit.py\", line 5, in <module>", "numpy._core._exceptions._ArrayMemoryError: Unable", Some(HostMemory)),
            ("\"fit.py\", line 5, in <module>", "torch.OutOfMemoryError: CUDA out of memory.", Some(GpuMemory)),
            ("\"fit.py\", line 7, in <module>", "OSError", Some(Crash)),
            ("\"gone.py\", line 9, in fetch", "OSError", None),
            ("\"<stdin>\", line 9, in <module>", "OSError", Some(Crash)),
            ("\"/lib/threading.py\", line 9, in _bootstrap_inner", "OSError", Some(Crash)),
        ] {
            assert_eq!(find_in(&format_traceback(frame, exception)), expected, "{frame} {exception}");
        }
        let traceback = format_traceback("\"a.py\", line 1, in <module>", "OSError");
        assert_eq!(find_in(&format!("Exception ignored in: <function f>\n{traceback}")), None);
        assert_eq!(
            find_in(&traceback.lines().map(|line| format!("[rank1]: {line}\n")).collect::<String>()),
            Some(Crash)
        );
    }
}
