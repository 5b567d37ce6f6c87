//! Literal thread and GPU counts in a script. A short flag is matched only for tools known to use it as a count.

use std::collections::HashMap;

use super::concurrency::POOL_PROGRAMS;
use super::expand::{Flag, find_flags, find_program_args, tokenize_words};
use super::launch::get_launcher_options;
use super::{Arg, Body, LiteralCount};

const THREAD_VARIABLES: &str = "OMP_NUM_THREADS MKL_NUM_THREADS OPENBLAS_NUM_THREADS NUMEXPR_NUM_THREADS \
    NUMBA_NUM_THREADS JULIA_NUM_THREADS RAYON_NUM_THREADS BLIS_NUM_THREADS VECLIB_MAXIMUM_THREADS GOMAXPROCS \
    POLARS_MAX_THREADS TF_NUM_INTRAOP_THREADS ITK_GLOBAL_DEFAULT_NUMBER_OF_THREADS SRUN_CPUS_PER_TASK";

/// Flags that set the thread count in any program.
const THREAD_FLAGS: &str = "--threads -threads --thread --nthreads -nthreads --num-threads --num_threads -num_threads \
    --n-threads --n_threads --runThreadN --cpus --cpu --CPU --ncpus --cores --ncores --num_cpus --localcores -ntomp \
    --native-pair-hmm-threads threads= cpus=";

/// Flags that also occupy cores but may affect the output, so they are never rewritten.
const WORKER_FLAGS: &str = "--num_workers --num-workers --workers --n_jobs --n-jobs --dataloader_num_workers \
    --preprocessing_num_workers --processes";

const TOOL_THREAD_FLAGS: [(&str, &str); 12] = [
    ("-t", "bwa bwa-mem2 minimap2 fastqc spades.py metaspades.py megahit flye jellyfish kallisto julia orthofinder"),
    ("-p", "bowtie bowtie2 hisat2 tophat salmon stringtie cufflinks pigz rsem-calculate-expression diamond"),
    ("-@", "samtools bgzip"),
    ("-T", "featureCounts xz zstd cd-hit cd-hit-est raxmlHPC-PTHREADS iqtree iqtree2"),
    ("-j", "make ninja cmake parallel cutadapt snakemake trim_galore"),
    ("--jobs", "make parallel"),
    ("--parallel", "sort cmake"),
    ("-nt", "gmx gmx_mpi iqtree iqtree2"),
    ("-w", "fastp"),
    ("-e", "fasterq-dump"),
    ("-P", "xargs"),
    ("+p", "namd2 namd3"),
];

const GPU_FLAGS: &str = "--nproc_per_node --nproc-per-node --num_gpus --num-gpus --ngpus --n_gpus --gpus-per-node \
    --tensor-parallel-size --tensor_parallel_size --trainer.devices trainer.devices=";

/// Returns the tokens of each workload command in `body`, and of each variable that stores a command line.
fn list_command_lines(body: &Body) -> impl Iterator<Item = Vec<Arg>> {
    let command_variables = body
        .assignments
        .iter()
        .filter(|assignment| assignment.value.text.contains(' ') && assignment.value.text.contains('-'));
    body.list_workload_commands()
        .map(|command| tokenize_words(&command.words))
        .chain(command_variables.map(|assignment| tokenize_words(std::slice::from_ref(&assignment.value))))
}

pub fn find_thread_counts(body: &Body) -> Vec<LiteralCount> {
    let is_thread_variable = |name: &str| THREAD_VARIABLES.split(' ').any(|candidate| candidate == name);
    // Each count, with the variable that supplied its digits.
    let mut candidates: Vec<(LiteralCount, Option<String>)> = Vec::new();
    let mut add_count = |flag: Flag, tool: &str, is_rewritable: bool| {
        let suffix_source =
            flag.value_token.suffix_source.clone().filter(|(span, _)| is_rewritable && span.len() >= flag.value.len());
        let digits_span = suffix_source.as_ref().map(|(span, _)| span.end - flag.value.len()..span.end);
        candidates.extend(parse_count(flag, tool).map(|thread_count| {
            (
                LiteralCount { digits_span, ..thread_count },
                suffix_source.and_then(|(_, source_variable)| source_variable),
            )
        }));
    };
    for assignment in body.assignments.iter().filter(|assignment| is_thread_variable(&assignment.name)) {
        let display_text = format!("{}={}", assignment.name, assignment.value.text);
        add_count(
            Flag {
                value: &assignment.value.text,
                value_token: &assignment.value,
                display_text,
                span: assignment.span.clone(),
            },
            "",
            true,
        );
    }
    for words in list_command_lines(body) {
        let flag_names = THREAD_FLAGS.split(' ').chain(THREAD_VARIABLES.split(' '));
        flag_names.flat_map(|name| find_flags(&words, name)).for_each(|flag| add_count(flag, "", true));
        WORKER_FLAGS.split(' ').flat_map(|name| find_flags(&words, name)).for_each(|flag| add_count(flag, "", false));
        for (name, tool) in
            TOOL_THREAD_FLAGS.iter().flat_map(|(name, tools)| tools.split(' ').map(move |tool| (name, tool)))
        {
            // Pooled commands may be mostly blocked, so fewer slots can cost far more time than their CPU usage
            // suggests.
            let is_rewritable = !POOL_PROGRAMS.contains(&tool);
            find_program_args(&words, tool)
                .iter()
                .flat_map(|tool_args| find_flags(tool_args, name))
                .for_each(|flag| add_count(flag, tool, is_rewritable));
        }
        let srun_options = find_program_args(&words, "srun").map(get_launcher_options).unwrap_or_default();
        ["-c", "--cpus-per-task"]
            .iter()
            .flat_map(|name| find_flags(srun_options, name))
            .for_each(|flag| add_count(flag, "srun", true));
    }
    let heredoc_tokens = tokenize_words(&body.heredocs);
    ["%nprocshared=", "%nproc="]
        .iter()
        .flat_map(|name| find_flags(&heredoc_tokens, name))
        .for_each(|flag| add_count(flag, "", false));
    protect_shared_variables(body, candidates)
}

/// Clears the `digits_span` of `candidates` whose variable is used for anything but thread counts and messages.
fn protect_shared_variables(body: &Body, mut candidates: Vec<(LiteralCount, Option<String>)>) -> Vec<LiteralCount> {
    candidates.sort_by_key(|(thread_count, _)| thread_count.span.start);
    let print_commands = body
        .filter_by_program(&["echo", "printf"])
        .filter(|command| !command.is_nested && command.pipeline_id == command.span.start);
    let mut safe_spans: Vec<_> = print_commands
        .map(|command| &command.span)
        .chain(candidates.iter().map(|(thread_count, _)| &thread_count.span))
        .collect();
    safe_spans.sort_by_key(|span| span.start);
    let mut other_uses = HashMap::new();
    for expansion in &body.expansions {
        let preceding_span = safe_spans[..safe_spans.partition_point(|span| span.start <= expansion.span.start)].last();
        *other_uses.entry(expansion.name.as_str()).or_insert(false) |=
            preceding_span.is_none_or(|span| span.end < expansion.span.end);
    }
    let is_shared = |name: &str| other_uses.get(name) == Some(&true);
    let unsafe_digits: Vec<_> =
        candidates.iter().map(|(_, source_variable)| source_variable.as_deref().is_some_and(is_shared)).collect();
    let counts = candidates.into_iter().zip(unsafe_digits);
    let counts = counts.map(|((thread_count, _), is_shared)| LiteralCount {
        digits_span: thread_count.digits_span.filter(|_| !is_shared),
        ..thread_count
    });
    // A name such as `THREADS=16` identifies a thread count even if it is passed to an unknown flag.
    let variable_counts = body
        .assignments
        .iter()
        .filter(|assignment| is_shared(&assignment.name) && is_thread_count_name(&assignment.name, body))
        .filter_map(|assignment| {
            let display_text = format!("{}={}", assignment.name, assignment.value.text);
            parse_count(
                Flag {
                    value: &assignment.value.text,
                    value_token: &assignment.value,
                    display_text,
                    span: assignment.span.clone(),
                },
                "",
            )
        });
    counts.chain(variable_counts).collect()
}

fn is_thread_count_name(variable: &str, body: &Body) -> bool {
    let name = variable.to_ascii_lowercase().replace('_', "");
    let stem = name.strip_prefix("num").or(name.strip_prefix('n')).unwrap_or(&name).trim_end_matches('s');
    // With a launcher, a core count is more likely a rank count.
    stem == "thread" || matches!(stem, "cpu" | "core") && body.launches.is_empty()
}

pub fn find_gpu_counts(body: &Body) -> Vec<LiteralCount> {
    let mut counts = Vec::new();
    let device_variables = ["CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES"];
    for assignment in body.assignments.iter().filter(|assignment| device_variables.contains(&&*assignment.name)) {
        // Device indices start at 0, so the required count is the highest index plus one.
        let device_indices: Option<Vec<u32>> =
            assignment.value.text.split(',').map(|device_index| device_index.parse().ok()).collect();
        let display_text = format!("{}={}", assignment.name, assignment.value.text);
        let value = device_indices.and_then(|device_indices| device_indices.into_iter().max()?.checked_add(1));
        counts.extend(value.map(|value| LiteralCount {
            value,
            display_text,
            span: assignment.span.clone(),
            digits_span: None,
        }));
    }
    for words in list_command_lines(body) {
        counts.extend(
            GPU_FLAGS.split(' ').flat_map(|name| find_flags(&words, name)).filter_map(|flag| parse_count(flag, "")),
        );
        let srun_options = find_program_args(&words, "srun").map(get_launcher_options).unwrap_or_default();
        for flag in ["--gres", "--gpus", "-G"].iter().flat_map(|name| find_flags(srun_options, name)) {
            let is_gpu = !flag.display_text.starts_with("--gres") || flag.value.starts_with("gpu:");
            let value = flag.value.rsplit(':').next().filter(|_| is_gpu).unwrap_or("");
            counts.extend(parse_count(Flag { value, ..flag }, "srun"));
        }
        let tool_args = find_program_args(&words, "accelerate")
            .filter(|_| !words.iter().any(|word| word.text.contains("num_machines")));
        counts.extend(
            find_flags(tool_args.unwrap_or_default(), "--num_processes")
                .filter_map(|flag| parse_count(flag, "accelerate")),
        );
    }
    counts
}

fn parse_count(flag: Flag, tool: &str) -> Option<LiteralCount> {
    let value = flag.value.parse().ok().filter(|value| *value > 0)?;
    Some(LiteralCount {
        value,
        display_text: format!("{tool} {}", flag.display_text).trim_start().to_owned(),
        span: flag.span,
        digits_span: None,
    })
}
