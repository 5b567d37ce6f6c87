//! A script's commands, and the counts, sizes and times that they hard-code independently of the request.

mod concurrency;
mod counts;
mod derived_amounts;
mod digest;
mod expand;
pub mod gpu_launch;
mod launch;
pub mod paths;
mod patterns;
pub mod prerequisites;
mod reservations;
mod settings;
mod walk;

pub(crate) use derived_amounts::{CPU_VARIABLES, MEMORY_VARIABLES};
pub use derived_amounts::{DEFAULT_JAVA_HEAP_FRACTION, DerivedAmount, ResourceUnit};
pub use expand::parse_size;
use jobsize_core::{Bytes, Seconds};
pub use settings::Setting;
pub use walk::{MAX_SUBSTITUTION_DEPTH, exceeds_nesting_limit};

use crate::{Edit, Script, Span, lines, slurm};

#[derive(Clone, Debug, Default)]
pub struct Body {
    /// False for another interpreter, such as Python, or a body too large to parse. The commands are then not analyzed.
    pub is_shell: bool,
    pub commands: Vec<Command>,
    pub assignments: Vec<Assignment>,
    /// Each `$NAME`.
    pub expansions: Vec<Expansion>,
    pub launches: Vec<Launch>,
    pub thread_counts: Vec<LiteralCount>,
    pub gpu_counts: Vec<LiteralCount>,
    pub reservations: Vec<MemoryReservation>,
    pub timers: Vec<Timer>,
    pub derived_amounts: Vec<DerivedAmount>,
    /// Whether the script runs `jobsize record`.
    pub has_recorder: bool,
    /// A hash of the workload. It ignores comments, whitespace, directives, `jobsize record` and literal thread counts.
    pub work_digest: u64,
    /// Like `work_digest`, but it also ignores the statements that only log or set shell options.
    pub command_digest: u64,
    /// A hash of the names of the programs alone.
    pub program_digest: u64,
    /// Whether a workload command runs when another has failed, as in `big || small`.
    pub has_fallback: bool,
    logging_spans: Vec<Span>,
    has_nested_background_command: bool,
    heredocs: Vec<Arg>,
    redirects: Vec<Redirect>,
    function_names: Vec<String>,
    /// The body with comments replaced by spaces.
    code: String,
    start_offset: usize,
}

#[derive(Clone, Debug)]
pub struct Command {
    pub span: Span,
    /// Never empty.
    pub words: Vec<Arg>,
    /// Equal for all commands of one pipeline.
    pub pipeline_id: usize,
    pub is_background: bool,
    /// Inside a function, branch, loop, list or substitution.
    pub is_nested: bool,
    /// The top-level statement that contains it.
    statement: Span,
    /// In a function or a process substitution, so that it may run during later statements.
    is_deferred: bool,
}

/// A redirection from or to a file.
#[derive(Clone, Debug)]
struct Redirect {
    path: Arg,
    is_output: bool,
    is_nested: bool,
}

/// An unquoted word in which variables with simple assignments are expanded.
#[derive(Clone, Debug, Default)]
pub struct Arg {
    pub text: String,
    pub span: Span,
    /// False if part of `text` is determined only at run time.
    pub is_resolved: bool,
    /// The source span of the literal suffix of `text`, and the variable that supplied it, if any.
    suffix_source: Option<(Span, Option<String>)>,
}

#[derive(Clone, Debug)]
pub struct Assignment {
    pub name: String,
    pub span: Span,
    pub value: Arg,
}

#[derive(Clone, Debug)]
pub struct Expansion {
    pub name: String,
    pub span: Span,
    /// True for `${NAME:-default}` and similar forms.
    pub is_guarded: bool,
}

/// An invocation of a launcher such as `srun` or `mpirun`.
#[derive(Clone, Debug)]
pub struct Launch {
    pub program: String,
    pub span: Span,
    pub ranks: Option<LiteralCount>,
    /// Whether it starts one rank per CPU, as `mpirun -np $(nproc)` does.
    pub has_rank_per_cpu: bool,
    pub nodes: Option<LiteralCount>,
    /// srun's `--cpus-per-task`.
    pub cpus: Option<LiteralCount>,
    /// The launcher's options, excluding those of the launched program.
    pub options: Vec<String>,
    command_index: usize,
}

#[derive(Clone, Debug)]
pub struct LiteralCount {
    pub value: u32,
    /// The form used in messages: `bwa -t 8`, `OMP_NUM_THREADS=8`.
    pub display_text: String,
    pub span: Span,
    /// The span of the digits, if they can be rewritten without side effects.
    pub digits_span: Option<Span>,
}

/// A heap or buffer size configured for a program.
#[derive(Clone, Debug)]
pub struct MemoryReservation {
    pub bytes: Bytes,
    pub display_text: String,
    pub span: Span,
    /// Allocated once per CPU, because the thread count is derived from the request.
    pub is_per_cpu: bool,
    /// Allocated once per task, because a launcher starts the program.
    pub is_per_task: bool,
    /// A job step's memory limit, which needs no headroom.
    pub is_limit: bool,
    /// An unknown number of instances may run concurrently.
    pub is_repeated: bool,
    pipeline_id: Option<usize>,
    is_background: bool,
}

/// A time limit configured for a program.
#[derive(Clone, Debug)]
pub struct Timer {
    pub limit: Seconds,
    pub display_text: String,
    pub span: Span,
}

/// The suffix of each line that jobsize adds to a submitted copy. Such lines do not change the workload.
pub const ADDED_LINE_MARKER: &str = " # added by jobsize";

impl Body {
    pub(crate) fn parse(script: &Script) -> Self {
        let (text, start) = (script.text(), script.header_end());
        let parsed = is_shell(text).then(|| walk::parse_body(text, start)).flatten();
        let is_shell = parsed.is_some();
        let walk::ParsedBody {
            commands,
            assignments,
            expansions,
            heredocs,
            redirects,
            function_names,
            derived_amounts,
            comments,
            uncaptured_commands,
            fallback_offsets,
        } = parsed.unwrap_or_else(|| {
            let comments = lines::split_lines(text).filter(|line| line.start >= start && line.is_blank_or_comment());
            walk::ParsedBody { comments: comments.map(|line| line.get_span()).collect(), ..Default::default() }
        });
        let mut code = script.bytes().to_vec();
        digest::mask_spans(&mut code, comments.into_iter().chain(std::iter::once(0..start)));
        let launches = commands.iter().enumerate().filter_map(|(index, command)| launch::parse_launch(command, index));
        let mut body =
            Self { is_shell, launches: launches.collect(), commands, assignments, expansions, ..Self::default() };
        (body.start_offset, body.heredocs, body.derived_amounts) = (start, heredocs, derived_amounts);
        (body.redirects, body.function_names) = (redirects, function_names);
        body.code = crate::decode_preserving_offsets(&code[start..]);
        body.has_nested_background_command =
            body.commands.iter().any(|command| command.is_background && command.is_nested);
        body.thread_counts = counts::find_thread_counts(&body);
        body.gpu_counts = counts::find_gpu_counts(&body);
        body.reservations = reservations::find_memory_reservations(&body);
        body.derived_amounts.extend(derived_amounts::find_java_heap_fraction(&body));
        body.timers = reservations::find_timers(&body);
        let recorder_spans: Vec<Span> =
            body.commands.iter().filter_map(|command| digest::find_recorder_span(command, text)).collect();
        body.has_recorder = !recorder_spans.is_empty();
        digest::mask_spans(
            &mut code,
            recorder_spans.into_iter().chain(body.thread_counts.iter().filter_map(|count| count.digits_span.clone())),
        );
        // Lines added by a retry are excluded from the digest.
        if text.contains(ADDED_LINE_MARKER) {
            digest::mask_spans(
                &mut code,
                lines::split_lines(text)
                    .filter(|line| line.text.ends_with(ADDED_LINE_MARKER))
                    .map(|line| line.get_span()),
            );
        }
        body.work_digest = digest::compute_digest(&code[start..]);
        body.logging_spans = digest::find_logging_spans(&body.commands, uncaptured_commands, text);
        digest::mask_spans(&mut code, body.logging_spans.iter().cloned());
        body.command_digest = digest::compute_digest(&code[start..]);
        body.program_digest = if is_shell { digest::compute_program_digest(&body.commands) } else { body.work_digest };
        body.has_fallback = fallback_offsets.iter().any(|&offset| {
            let index = body.commands.partition_point(|command| command.span.start < offset);
            let neighbors = body.commands.get(index.wrapping_sub(1)..=index);
            neighbors.is_some_and(|pair| pair.len() == 2 && !pair.iter().any(Command::is_utility))
        });
        body
    }

    /// Returns the body without its comments and the statements that only log.
    pub fn get_workload_text(&self) -> String {
        let mut code = self.code.clone().into_bytes();
        let to_body_span = |span: &Span| span.start - self.start_offset..span.end - self.start_offset;
        digest::mask_spans(&mut code, self.logging_spans.iter().map(to_body_span));
        crate::decode_preserving_offsets(&code)
    }

    /// Returns whether `offset` of the script is in a statement that only logs.
    pub fn is_logging_at(&self, offset: usize) -> bool {
        let index = self.logging_spans.partition_point(|span| span.end <= offset);
        self.logging_spans.get(index).is_some_and(|span| span.contains(&offset))
    }

    /// Returns the code of the programs that the script passes to an interpreter, in a here-document or after `-c`.
    pub fn iter_inline_programs(&self) -> impl Iterator<Item = &str> {
        let arguments = self.commands.iter().flat_map(|command| command.words.windows(2));
        let inline = arguments.filter(|pair| matches!(&*pair[0].text, "-c" | "-e") && pair[1].text.contains('('));
        self.heredocs.iter().chain(inline.map(|pair| &pair[1])).map(|program| program.text.as_str())
    }

    /// Returns whether the CPU count is an argument of a program file, as in `python fit.py $SLURM_CPUS_PER_TASK`.
    pub fn passes_cpu_count(&self) -> bool {
        self.list_workload_commands().any(|command| {
            let mut words = command.words.iter().skip_while(|word| !crate::program::is_program_name(&word.text));
            words.any(|word| !word.is_resolved && derived_amounts::references_cpu_count(&word.text))
        })
    }

    /// Returns whether the identifier `name` occurs outside comments, as in `$NAME` or an embedded program's
    /// `environ["NAME"]`.
    pub fn uses_variable(&self, name: &str) -> bool {
        let is_identifier_char = |c: char| c.is_ascii_alphanumeric() || c == '_';
        let is_word_match = |index: usize| {
            !self.code[..index].ends_with(is_identifier_char)
                && !self.code[index + name.len()..].starts_with(is_identifier_char)
        };
        self.code.match_indices(name).any(|(index, _)| is_word_match(index))
    }

    /// Returns whether `text` occurs outside comments.
    pub fn contains_text(&self, text: &str) -> bool {
        self.code.contains(text)
    }

    /// Returns whether the script `offset` is in a comment, rather than in code, a string or a here-document.
    pub fn is_comment(&self, offset: usize) -> bool {
        offset.checked_sub(self.start_offset).is_none_or(|index| self.code.as_bytes().get(index) == Some(&b' '))
    }

    /// Returns the commands that run one of `programs`.
    pub fn filter_by_program<'a>(&'a self, programs: &'a [&str]) -> impl Iterator<Item = &'a Command> {
        self.commands.iter().filter(|command| programs.contains(&command.get_program()))
    }

    fn list_workload_commands(&self) -> impl Iterator<Item = &Command> {
        self.commands.iter().filter(|command| command.is_local_workload())
    }

    /// Returns the peak concurrent size of the heaps and buffers on one node, and the largest reservation.
    pub fn compute_min_memory(&self, cpus_per_task: u32, tasks_per_node: u32) -> Option<(Bytes, &MemoryReservation)> {
        let compute_size = |reservation: &MemoryReservation| {
            let get_multiplier = |is_enabled: bool, count: u32| if is_enabled { count.max(1) } else { 1 };
            reservation.bytes
                * get_multiplier(reservation.is_per_cpu, cpus_per_task)
                * get_multiplier(reservation.is_per_task, tasks_per_node)
        };
        // Pipeline stages run concurrently with each other and with background commands started since the last `wait`.
        let mut wait_offsets = self.filter_by_program(&["wait"]).map(|wait| wait.span.start).peekable();
        let (mut peak_bytes, mut background_bytes, mut pipeline_total) = (Bytes(0), Bytes(0), (None, Bytes(0)));
        for reservation in &self.reservations {
            while wait_offsets.next_if(|wait| *wait < reservation.span.start).is_some() {
                background_bytes = Bytes(0);
            }
            if reservation.pipeline_id.is_none() || reservation.pipeline_id != pipeline_total.0 {
                pipeline_total = (reservation.pipeline_id, Bytes(0));
            }
            if reservation.is_background {
                background_bytes = background_bytes + compute_size(reservation)
            } else {
                pipeline_total.1 = pipeline_total.1 + compute_size(reservation)
            }
            peak_bytes = peak_bytes.max(background_bytes + pipeline_total.1);
        }
        Some((peak_bytes, self.reservations.iter().max_by_key(|reservation| compute_size(reservation))?))
    }

    /// Returns the timer with the greatest `limit`.
    pub fn find_longest_timer(&self) -> Option<&Timer> {
        self.timers.iter().max_by_key(|timer| timer.limit)
    }
}

impl Command {
    /// Returns the base name of the program, skipping wrappers such as `time` and `env`.
    pub fn get_program(&self) -> &str {
        self.get_invocation()[0].get_base_name()
    }

    /// Returns the program and its arguments, skipping wrappers.
    pub fn get_invocation(&self) -> &[Arg] {
        let is_wrapper = |word: &Arg| {
            matches!(word.get_base_name(), "time" | "env" | "nohup" | "exec" | "command" | "nice" | "eval")
        };
        let is_wrapper_argument =
            |word: &Arg| is_wrapper(word) || word.text.starts_with('-') || word.text.contains('=');
        let program_index = if is_wrapper(&self.words[0]) {
            self.words.iter().position(|word| !is_wrapper_argument(word))
        } else {
            None
        };
        &self.words[program_index.unwrap_or(0)..]
    }

    /// Returns whether the command's counts and sizes apply to this job, rather than to jobs that it submits.
    fn is_local_workload(&self) -> bool {
        let contains_any =
            |markers: &[&str]| self.words.iter().any(|word| markers.iter().any(|marker| word.text.contains(marker)));
        match self.get_program() {
            "sbatch" | "qsub" | "salloc" => false,
            "snakemake" => !contains_any(&["--cluster", "--drmaa", "--executor", "--profile", "--slurm"]),
            "nextflow" => !contains_any(&["slurm", "pbs"]),
            _ => !self.is_utility(),
        }
    }

    /// Returns whether the command only prints, manages files or configures the shell, so its arguments start no
    /// workload.
    pub fn is_utility(&self) -> bool {
        const UTILITY_PROGRAMS: &str = ": . [ cat cd chmod cp date deactivate df du echo exit export false free hostname ln \
            ls lscpu mail mkdir ml module mv nvidia-smi popd printenv printf pushd pwd qstat read rm rmdir rsync sacct \
            scontrol seff set setenv shift shopt sleep source squeue sstat sync test touch trap true type ulimit umask \
            uname unset wait which whoami";
        let subcommand = self.get_invocation().get(1).map_or("", |word| &word.text);
        let program = self.get_program();
        let is_environment_switch =
            matches!(program, "conda" | "mamba" | "micromamba") && subcommand.ends_with("activate");
        is_environment_switch
            || UTILITY_PROGRAMS.as_bytes().split(|&byte| byte == b' ').any(|candidate| candidate == program.as_bytes())
    }
}

impl Arg {
    /// Returns the last path component of `text`.
    pub fn get_base_name(&self) -> &str {
        &self.text[self.text.bytes().rposition(|byte| byte == b'/').map_or(0, |slash_index| slash_index + 1)..]
    }
}

impl Script {
    /// Returns whether the script asks for shards or an MPS share of a GPU, which its request does not count as a GPU.
    pub fn requests_shared_gpu(&self) -> bool {
        let mut items = self.get_value("gres").into_iter().flat_map(|list| list.split(','));
        items.any(|item| matches!(item.split(':').next(), Some("shard" | "mps")))
    }

    /// Returns how long before the time limit `--signal` is sent.
    pub fn get_signal_lead_time(&self) -> Option<Seconds> {
        slurm::values::parse_signal_lead_time(self.get_value("signal")?)
    }

    /// Returns the script with literal thread counts set to `cpus`: those equal to `old_cpus` and, when reducing, all
    /// above `cpus`. Both are per task. `Err` contains a count that is unsafe to rewrite; the caller must then leave
    /// the CPU count unchanged.
    pub fn with_threads(&self, old_cpus: u32, cpus: u32) -> Result<Script, &LiteralCount> {
        let needs_rewrite =
            |count: &&LiteralCount| count.value > cpus && cpus <= old_cpus || count.value == old_cpus && old_cpus > 1;
        let counts = self.get_body().thread_counts.iter().filter(needs_rewrite).filter(|count| count.value != cpus);
        let edits = counts.map(|count| Ok(Edit::replace(count.digits_span.clone().ok_or(count)?, cpus.to_string())));
        Ok(self.with_edits(edits.collect::<Result<Vec<_>, _>>()?))
    }
}

fn is_shell(text: &str) -> bool {
    let Some(interpreter) = lines::get_line_at(text, 0).text.trim_start_matches('\u{feff}').strip_prefix("#!") else {
        return true;
    };
    let mut base_names = interpreter.split_ascii_whitespace().filter_map(|word| word.rsplit('/').next());
    base_names.find(|name| *name != "env" && !name.starts_with('-')).is_none_or(|name| name.ends_with("sh"))
}
