//! Formats advice as a Nextflow config. It uses only what the strict parser accepts: no functions or variables.

use std::collections::BTreeMap;

use jobsize_advise::workflow::{Overrides, RETRY_COUNT, StepAdvice};
use jobsize_core::{Bytes, Seconds};

const HEADER: &str = "// Written by `jobsize advise`. Pass it to `nextflow run` with -c.\n";

/// The expression for each directive, for each selector.
type Blocks = BTreeMap<String, BTreeMap<String, String>>;

/// Returns the config for `steps`, or `None` if it would set nothing. Of a `previous` config that jobsize wrote, it
/// retains the settings that `steps` do not replace: the latest run may have had its requests from them.
pub fn format_config(steps: &[StepAdvice], previous: &str) -> Option<String> {
    let mut blocks = previous.strip_prefix(HEADER).map(parse_blocks).unwrap_or_default();
    for step in steps.iter().filter(|step| !step.overrides.is_empty() && !selects_unsized_step(step, steps)) {
        let Some(selector) = format_selector(step) else { continue };
        let Overrides { cpus, memory, time } = &step.overrides;
        // Any failure is retried, because a program that is short of memory often exits with a status of its own.
        let final_action = if step.traits.ignores_errors { "ignore" } else { "finish" };
        let settings = [
            ("cpus", cpus.map(|count| count.to_string())),
            ("memory", memory.as_ref().map(|schedule| format_attempts(&schedule.attempts, format_memory))),
            ("time", time.as_ref().map(|schedule| format_attempts(&schedule.attempts, format_time))),
            ("errorStrategy", Some(format!("{{ task.attempt <= {RETRY_COUNT} ? 'retry' : '{final_action}' }}"))),
            ("maxRetries", Some(RETRY_COUNT.to_string())),
        ];
        let settings = settings.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?)));
        blocks.entry(selector).or_default().extend(settings);
    }
    // Nextflow lets the last of several matching selectors win, and no two of these match the same full name.
    let format_block = |(selector, settings): (&String, &BTreeMap<String, String>)| {
        let lines: String = settings.iter().map(|(name, value)| format!("        {name} = {value}\n")).collect();
        format!("    withName: '{selector}' {{\n{lines}    }}\n")
    };
    let body: String = blocks.iter().map(format_block).collect();
    (!blocks.is_empty()).then(|| format!("{HEADER}process {{\n{body}}}\n"))
}

fn parse_blocks(config: &str) -> Blocks {
    let parse_block = |block: &str| {
        let (selector, body) = block.split_once("' {")?;
        let settings = body.lines().filter_map(|line| line.trim().split_once(" = "));
        Some((selector.to_owned(), settings.map(|(name, value)| (name.to_owned(), value.to_owned())).collect()))
    };
    config.split("withName: '").skip(1).filter_map(parse_block).collect()
}

/// Returns `None` for a name that no process can have. The anchors make the text differ from the pipeline's own
/// selectors, whose earlier position it would otherwise take.
fn format_selector(step: &StepAdvice) -> Option<String> {
    let is_valid = step.name.chars().all(|c| c.is_alphanumeric() || c == '_' || c == ':');
    let pattern = if step.traits.has_inferred_name { step.name.replace('_', "[_:]") } else { step.name.to_string() };
    is_valid.then(|| format!("^{pattern}$"))
}

/// Returns whether the selector for `step`, such as `ALIGN`, would also set an amount for one such as `SUB:ALIGN`.
fn selects_unsized_step(step: &StepAdvice, steps: &[StepAdvice]) -> bool {
    let list_settings =
        |Overrides { cpus, memory, time }: &Overrides| [cpus.is_some(), memory.is_some(), time.is_some()];
    let mut namesakes =
        steps.iter().filter(|other| other.name.rsplit_once(':').is_some_and(|(_, name)| name == step.name));
    namesakes.any(|other| {
        list_settings(&step.overrides)
            .into_iter()
            .zip(list_settings(&other.overrides))
            .any(|(own, other)| own && !other)
    })
}

fn format_attempts<T: Copy>(amounts: &[T], format_amount: fn(T) -> String) -> String {
    let format_branch = |(&amount, attempt): (&T, usize)| match attempt < amounts.len() {
        true => format!("task.attempt == {attempt} ? {} : ", format_amount(amount)),
        false => format_amount(amount),
    };
    format!("{{ {} }}", amounts.iter().zip(1..).map(format_branch).collect::<String>())
}

fn format_memory(amount: Bytes) -> String {
    match amount.0.div_ceil(Bytes::MIB.0) {
        mebibytes if mebibytes % 1024 == 0 => format!("{}.GB", mebibytes / 1024),
        mebibytes => format!("{mebibytes}.MB"),
    }
}

fn format_time(amount: Seconds) -> String {
    match amount.0.div_ceil(60) {
        minutes if minutes % 60 == 0 => format!("{}.h", minutes / 60),
        minutes => format!("{minutes}.min"),
    }
}
