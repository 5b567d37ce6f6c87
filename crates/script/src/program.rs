//! What the text of a program, in any language, shows about its use of the job's allocation and environment.
//!
//! The patterns match words, not syntax. A false match only makes advice more conservative.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use regex_lite::Regex;

use crate::Script;
use crate::body::{CPU_VARIABLES, MEMORY_VARIABLES};

const PROGRAM_EXTENSIONS: &str = "bash csh do jl js ksh lua m nf pl py r rb sas sh smk tcl zsh";
const CPU_COUNT_WORDS: &str = "SLURM_NTASKS cpu_count sched_getaffinity detectCores availableCores CPU_THREADS \
    nthreads( numcores maxNumCompThreads availableProcessors";
const MEMORY_LIMIT_WORDS: &str = "memory.max memory.limit_in_bytes PBS_RESC_MEM PBS_VMEM";
const SEED_WORDS: &str = "seed Seed SEED Random( RandomState( default_rng( RNGkind rng(";
const FILE_TEST_WORDS: &str = "exists( isfile( is_file( --resume -resume --restart --continue -cpi snakemake";
/// Libraries and options that submit jobs and wait for them.
const DRIVER_WORDS: &str = "submitit dask_jobqueue SLURMCluster PBSCluster SlurmProvider drmaa batchtools clustermq \
    ClusterManagers block=true";

static VARIABLE_PATTERN: LazyLock<Regex> = LazyLock::new(|| {
    compile(r#"(?:environ(?:\.get)?|[gG]etenv|ENV|env)[\[({]\s*["']?([A-Za-z_]\w*)["']?[\])}]?\s*(=[^=])?"#)
});
static ASSIGNMENT_PATTERN: LazyLock<Regex> =
    LazyLock::new(|| compile(r"^\s*(?:export |local |my \$)?([A-Za-z_][\w.]*)\s*(?:<-|=)[^=]"));

fn compile(pattern: &str) -> Regex {
    Regex::new(pattern).expect("a valid pattern")
}

fn contains_any(text: &str, words: &str) -> bool {
    words.split_ascii_whitespace().any(|word| text.contains(word))
}

/// Returns whether the file `name` has the extension of an interpreted language.
pub fn is_program_name(name: &str) -> bool {
    let extension = name.rsplit_once('.').map_or("", |(_, extension)| extension);
    PROGRAM_EXTENSIONS.split(' ').any(|known| known.eq_ignore_ascii_case(extension))
}

/// The combined traits of a job script and the programs that it runs. Each `String` names the program.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ProgramTraits {
    /// The fewest CPUs per task that leave a worker to a program that reads their count.
    pub min_cpus: Option<(u32, String)>,
    /// Its result, or how much it does, depends on the CPU count.
    pub depends_on_cpu_count: Option<String>,
    pub reads_memory_limit: Option<String>,
    /// It waits for other jobs.
    pub waits_for_jobs: Option<String>,
    /// Whether a run may skip what an earlier run has done.
    pub may_resume: bool,
    /// The environment variables that the programs read.
    pub variables: BTreeSet<String>,
}

impl ProgramTraits {
    /// Analyzes the commands of `script` and the programs inside it.
    pub fn from_script(script: &Script) -> Self {
        let (mut traits, body, name) = (Self::default(), script.get_body(), "the script");
        let text = body.get_workload_text();
        if !body.is_shell {
            traits.add_program(name, &text, false);
            return traits;
        }
        // A script usually passes the CPU count on as a thread count, which may be 1.
        let counts = CpuCountUses::find(&text, false);
        traits.depends_on_cpu_count = counts.sets_iteration_count.then(|| name.into());
        traits.add_scheduler_use(name, &text);
        body.iter_inline_programs().for_each(|program| traits.add_program(name, program, false));
        traits
    }

    /// Adds the program `text` called `name`. With `receives_cpu_count`, one of its arguments is the CPU count.
    pub fn add_program(&mut self, name: &str, text: &str, receives_cpu_count: bool) {
        let lines = text.lines().filter(|line| !line.trim_start().starts_with(['#', '%']));
        let text = &lines.collect::<Vec<_>>().join("\n");
        let counts = CpuCountUses::find(text, receives_cpu_count);
        if counts.is_read {
            let min_cpus = Some((counts.reserved_count.max(1).saturating_add(1), name.to_owned()));
            self.min_cpus = self.min_cpus.take().max(min_cpus);
            if counts.sets_iteration_count || contains_any(text, SEED_WORDS) {
                self.depends_on_cpu_count.get_or_insert_with(|| name.into());
            }
        }
        if MEMORY_VARIABLES.iter().any(|variable| text.contains(variable)) || contains_any(text, MEMORY_LIMIT_WORDS) {
            self.reads_memory_limit.get_or_insert_with(|| name.into());
        }
        self.add_scheduler_use(name, text);
        let mut assigned = BTreeSet::new();
        for line in text.lines().filter(|line| line.contains("env") || line.contains("ENV")) {
            for captures in VARIABLE_PATTERN.captures_iter(line) {
                if captures.get(2).is_some() {
                    assigned.insert(captures[1].to_owned());
                } else if !assigned.contains(&captures[1]) && !captures[1].contains(char::is_lowercase) {
                    self.variables.insert(captures[1].into());
                }
            }
        }
    }

    fn add_scheduler_use(&mut self, name: &str, text: &str) {
        self.may_resume |= contains_any(text, FILE_TEST_WORDS);
        let joined = text.replace("\\\n", " ");
        let is_blocking = |line: &str| {
            line.contains("sbatch") && contains_any(line, "--wait -W")
                || line.contains("snakemake") && contains_any(line, "--cluster --executor --profile --slurm --drmaa")
                || line.contains("nextflow") && line.contains(" run ") && !contains_any(line, "local")
                || contains_any(line, "salloc cromwell toil-")
        };
        let polls_queue = contains_any(text, "squeue qstat sacct") && contains_any(text, "sleep");
        if polls_queue && contains_any(text, "while until")
            || contains_any(text, DRIVER_WORDS)
            || joined.lines().any(is_blocking)
        {
            self.waits_for_jobs.get_or_insert_with(|| name.into());
        }
    }
}

#[derive(Default)]
struct CpuCountUses {
    is_read: bool,
    /// The largest number that is subtracted from the count.
    reserved_count: u32,
    sets_iteration_count: bool,
}

impl CpuCountUses {
    /// Follows the CPU count through the assignments in `text`. With `is_argument`, the program's arguments hold it.
    fn find(text: &str, is_argument: bool) -> Self {
        let sources = CPU_VARIABLES.into_iter().chain(CPU_COUNT_WORDS.split_ascii_whitespace()).chain(["nproc"]);
        let arguments = ["argv", "commandArgs", "ARGS", "ARGV"].into_iter().filter(|_| is_argument);
        let mut names: Vec<String> =
            sources.chain(arguments).filter(|name| text.contains(name)).map(Into::into).collect();
        let mut uses = Self { is_read: is_argument, ..Self::default() };
        for line in text.lines() {
            let Some((start, end)) = names.iter().find_map(|name| find_word(line, name)) else { continue };
            uses.is_read = true;
            let before = line[..start].trim_end_matches(['$', '{', '"', '\'', ' ', '(']);
            let after = line[end..].trim_start_matches(['(', ')', ']', '}', '"', '\'', ' ']);
            let subtrahend = after.strip_prefix('-').map(|rest| rest.trim_start().split(|c: char| !c.is_ascii_digit()));
            let subtrahend = subtrahend.and_then(|mut numbers| numbers.next()?.parse().ok());
            uses.reserved_count = uses.reserved_count.max(subtrahend.unwrap_or(0));
            let is_loop = contains_any(before, "range( seq_len( replicate( $(seq `seq 1: 1.. for(( -le -lt")
                || ["range", "seq", "seq_len", "replicate", "rep"].iter().any(|word| ends_with_word(before, word))
                || before.trim_start().starts_with("for ((")
                || before.trim_start().starts_with("split ");
            let is_product = (before.ends_with('*') || after.starts_with('*')) && !line.to_lowercase().contains("mem");
            uses.sets_iteration_count |=
                is_loop || is_product && !contains_any(line, "SLURM_NNODES SLURM_NTASKS NUM_NODES");
            if let Some(captures) = ASSIGNMENT_PATTERN.captures(line).filter(|_| names.len() < 32) {
                names.push(captures[1].into());
            }
        }
        uses
    }
}

fn is_identifier_char(character: char) -> bool {
    character.is_ascii_alphanumeric() || character == '_'
}

fn ends_with_word(text: &str, word: &str) -> bool {
    text.strip_suffix(word).is_some_and(|rest| !rest.ends_with(is_identifier_char))
}

/// Returns the start and end of the first occurrence of the identifier `word` in `line`.
fn find_word(line: &str, word: &str) -> Option<(usize, usize)> {
    line.match_indices(word).map(|(start, _)| (start, start + word.len())).find(|&(start, end)| {
        !line[..start].ends_with(is_identifier_char)
            && (word.ends_with('(') || !line[end..].starts_with(is_identifier_char))
    })
}

/// Returns the words of `text` that may name a file: quoted text and the modules that it imports or, in a settings or
/// shell file, any word with a dot or slash. The part of a name that is computed becomes `*`.
pub fn list_path_candidates(text: &str, has_unquoted_paths: bool) -> Vec<String> {
    let mut candidates = Vec::new();
    for line in text.lines().map(str::trim).filter(|line| !line.starts_with('#')) {
        let imported = line.strip_prefix("import ").or(line.strip_prefix("from "));
        if let Some(module) = imported.and_then(|rest| rest.split([' ', ',']).next()) {
            candidates.push(format!("{}.py", module.trim_start_matches('.').replace('.', "/")));
        }
        let quoted = line.split(['"', '\'']).skip(1).step_by(2);
        let words = line.split([' ', '\t', ',', '=', '"', '\'', '(', ')', ';']).filter(|_| has_unquoted_paths);
        let is_path = |word: &&str| {
            word.contains(['.', '/']) && word.contains(char::is_alphabetic) && !word.contains([' ', '\\', ':', '('])
        };
        candidates.extend(quoted.chain(words).filter(is_path).map(replace_placeholders));
    }
    candidates
}

/// Replaces `{name}`, `${name}` and `%s` in `path` by `*`.
fn replace_placeholders(path: &str) -> String {
    static PLACEHOLDER_PATTERN: LazyLock<Regex> = LazyLock::new(|| compile(r"\$?\{[^}]*\}|\$\w+|%\d*[sd]"));
    if path.contains(['{', '$', '%']) { PLACEHOLDER_PATTERN.replace_all(path, "*").into() } else { path.into() }
}
