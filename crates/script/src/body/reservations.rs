//! Finds the heap sizes, buffer sizes and time limits that a script configures for its programs.

use jobsize_core::{Bytes, Seconds};

use super::expand::{Flag, find_flags, find_program_args, parse_size, tokenize_words};
use super::launch::get_launcher_options;
use super::{Arg, Body, MemoryReservation, ResourceUnit, Timer};

const KIB: u64 = 1 << 10;
const MIB: u64 = 1 << 20;
const GIB: u64 = 1 << 30;

/// The tools (empty for any), the flag, and the default unit.
const SIZE_FLAGS: [(&str, &str, u64); 20] = [
    ("", "-Xmx", 1),
    ("", "-Xms", 1),
    ("", "-XX:MaxHeapSize=", 1),
    ("", "--max-old-space-size", MIB),
    ("", "--heap-size-hint", 1),
    ("", "--driver-memory", MIB),
    ("", "--limitBAMsortRAM", 1),
    ("", "--limitGenomeGenerateRAM", 1),
    ("", "--max_memory", 1),
    ("", "--max-memory", 1),
    ("", "--localmem", GIB),
    ("", "%mem=", 8),
    ("sort", "-S", KIB),
    ("sort", "--buffer-size", KIB),
    ("plink plink2", "--memory", MIB),
    ("spades.py metaspades.py rnaspades.py", "--memory", GIB),
    ("spades.py metaspades.py rnaspades.py kmc", "-m", GIB),
    ("cd-hit cd-hit-est", "-M", MIB),
    ("bcftools sambamba megahit", "-m", 1),
    ("mmseqs", "--split-memory-limit", MIB),
];

/// A smaller unitless number is more likely another quantity, such as a fraction or a count.
const MIN_RESERVATION_SIZE: Bytes = Bytes(16 * MIB);

pub fn find_memory_reservations(body: &Body) -> Vec<MemoryReservation> {
    let mut reservations = Vec::new();
    for (index, command) in body.commands.iter().enumerate().filter(|(_, command)| command.is_local_workload()) {
        let launch = body
            .launches
            .binary_search_by_key(&index, |launch| launch.command_index)
            .map(|launch_index| &body.launches[launch_index]);
        let is_multi_task = launch.is_ok_and(|launch| launch.ranks.as_ref().is_none_or(|ranks| ranks.value > 1));
        let words = tokenize_words(&command.words);
        let step = find_program_args(&words, "srun").map(get_launcher_options).unwrap_or_default();
        let step = find_flags(step, "--mem").filter_map(|flag| parse_reservation(flag, "srun", MIB));
        let program_reservations =
            find_largest_reservation(&words).into_iter().chain(parse_samtools_sort_memory(&words));
        let candidates = program_reservations
            .map(|reservation| MemoryReservation { is_per_task: is_multi_task, ..reservation })
            .chain(step);
        let (pipeline_id, is_background) = (Some(command.pipeline_id), command.is_background);
        reservations.extend(candidates.max_by_key(|reservation| reservation.bytes).map(|reservation| {
            let instance_count = body.get_concurrency(command);
            MemoryReservation {
                bytes: reservation.bytes * instance_count.unwrap_or(1),
                is_repeated: instance_count.is_none(),
                pipeline_id,
                is_background,
                ..reservation
            }
        }));
    }
    // Programs also read sizes from environment variables, such as JAVA_TOOL_OPTIONS, and from here-documents.
    let values = body.assignments.iter().map(|assignment| &assignment.value).chain(&body.heredocs);
    reservations
        .extend(values.filter_map(|value| find_largest_reservation(&tokenize_words(std::slice::from_ref(value)))));
    reservations.sort_by_key(|reservation| reservation.span.start);
    reservations
}

impl Body {
    /// Returns a heap or buffer flag whose size is determined at run time and is not known to derive from the request.
    pub fn find_unresolved_reservation(&self) -> Option<String> {
        if self.derived_amounts.iter().any(|derived_amount| derived_amount.unit == ResourceUnit::Mebibytes) {
            return None;
        }
        let is_unresolved = |flag: &Flag| !flag.value_token.is_resolved && !flag.value.contains("SLURM_MEM_PER_");
        self.list_workload_commands().find_map(|command| {
            let words = extract_heap_flags(&tokenize_words(&command.words));
            find_size_flags(&words).find(|(flag, ..)| is_unresolved(flag)).map(|(flag, ..)| flag.display_text)
        })
    }
}

fn find_largest_reservation(words: &[Arg]) -> Option<MemoryReservation> {
    let words = extract_heap_flags(words);
    let candidates = find_size_flags(&words).filter_map(|(flag, tool, unit)| parse_reservation(flag, tool, unit));
    candidates.reduce(|current_max, next| if next.bytes > current_max.bytes { next } else { current_max })
}

/// Extracts the heap flag from `words` such as `--java-options=-Xmx4g`.
fn extract_heap_flags(words: &[Arg]) -> Vec<Arg> {
    let extract_flag = |word: &Arg| Some(Arg { text: word.text[word.text.find("-Xm")?..].to_owned(), ..word.clone() });
    words.iter().map(|word| extract_flag(word).unwrap_or_else(|| word.clone())).collect()
}

/// Returns each size flag in `words`, with its tool and default unit.
fn find_size_flags(words: &[Arg]) -> impl Iterator<Item = (Flag<'_>, &'static str, u64)> {
    SIZE_FLAGS.iter().flat_map(move |(tools, name, unit)| {
        let tool_args = tools.split(' ').filter_map(move |tool| {
            Some((tool, if tool.is_empty() { words } else { find_program_args(words, tool)? }))
        });
        tool_args.flat_map(move |(tool, tool_args)| find_flags(tool_args, name).map(move |flag| (flag, tool, *unit)))
    })
}

/// Returns the memory of `samtools sort` in `words`, whose `-m` is per thread.
fn parse_samtools_sort_memory(words: &[Arg]) -> Option<MemoryReservation> {
    let tool_args = find_program_args(words, "samtools")
        .filter(|tool_args| tool_args.first().is_some_and(|first| first.text == "sort"))?;
    let per_thread = parse_reservation(find_flags(tool_args, "-m").last()?, "samtools sort", 1)?;
    Some(match find_flags(tool_args, "-@").chain(find_flags(tool_args, "--threads")).last() {
        Some(threads) => {
            let (count, display_text) =
                (threads.value.parse::<u32>().ok(), format!("{} {}", per_thread.display_text, threads.display_text));
            MemoryReservation {
                bytes: per_thread.bytes * count.unwrap_or(1).max(1),
                is_per_cpu: count.is_none(),
                display_text,
                ..per_thread
            }
        }
        None => per_thread,
    })
}

fn parse_reservation(flag: Flag, tool: &str, unit: u64) -> Option<MemoryReservation> {
    Some(MemoryReservation {
        bytes: parse_size(flag.value, unit).filter(|bytes| *bytes >= MIN_RESERVATION_SIZE)?,
        display_text: format!("{tool} {}", flag.display_text).trim_start().to_owned(),
        span: flag.span,
        is_per_cpu: false,
        is_per_task: false,
        is_limit: tool == "srun",
        is_repeated: false,
        pipeline_id: None,
        is_background: false,
    })
}

pub fn find_timers(body: &Body) -> Vec<Timer> {
    let mut result = Vec::new();
    for words in body
        .list_workload_commands()
        .map(|command| tokenize_words(&command.words))
        .chain([tokenize_words(&body.heredocs)])
    {
        result.extend(find_program_args(&words, "timeout").and_then(parse_timeout_args));
        for (name, unit) in [("-maxh", Seconds::HOUR), ("max_seconds=", Seconds(1)), ("--max-seconds", Seconds(1))] {
            let parse_timer = |flag: Flag| {
                let limit = unit.times(flag.value.trim_end_matches(',').parse().ok().filter(|count| *count > 0.0)?);
                Some(Timer { limit, display_text: flag.display_text, span: flag.span })
            };
            result.extend(find_flags(&words, name).filter_map(parse_timer));
        }
    }
    result
}

fn parse_timeout_args(words: &[Arg]) -> Option<Timer> {
    let is_value =
        |index: usize| index > 0 && matches!(&*words[index - 1].text, "-k" | "-s" | "--signal" | "--kill-after");
    let (_, word) = words.iter().enumerate().find(|(index, word)| !word.text.starts_with('-') && !is_value(*index))?;
    let limit = parse_duration(&word.text, Seconds(1))?;
    Some(Timer { limit, display_text: format!("timeout {}", word.text), span: word.span.clone() })
}

/// Parses `text` such as `2.5h`, `600`, `11:30:00`, or `1-12:00:00` and `1:12:00:00` with days. A unitless number is in
/// `default_unit`.
pub fn parse_duration(text: &str, default_unit: Seconds) -> Option<Seconds> {
    let units = [('s', Seconds(1)), ('m', Seconds::MINUTE), ('h', Seconds::HOUR), ('d', Seconds::DAY)];
    let parse_amount = |number: &str, unit: Seconds| Some(unit.times(number.parse().ok()?));
    let fields = text.rsplit([':', '-']);
    let time = match units.iter().find_map(|(letter, unit)| Some((text.strip_suffix(*letter)?, *unit))) {
        Some((number, unit)) => parse_amount(number, unit),
        None if fields.clone().count() < 3 => parse_amount(text, default_unit),
        None => {
            fields.zip(units).try_fold(Seconds(0), |sum, (field, (_, unit))| Some(sum + parse_amount(field, unit)?))
        }
    };
    time.filter(|time| time.0 > 0)
}
