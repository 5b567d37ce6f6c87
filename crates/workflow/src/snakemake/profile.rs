//! Formats advice as a Snakemake workflow profile, within the user's own settings.

use jobsize_advise::workflow::{RETRY_COUNT, Schedule, StepAdvice};
use jobsize_core::{Bytes, Seconds};
use serde_norway::{Error, Mapping, Value};

const RULE_KEYS: [&str; 2] = ["set-threads", "set-resources"];
/// The second is an alias of the first.
const RETRY_KEYS: [&str; 2] = ["retries", "restart-times"];
/// Options that a profile commonly has, and that other YAML files do not.
const PROFILE_KEYS: &str = "set-threads set-resources default-resources retries restart-times executor jobs cores \
    cluster use-conda use-singularity software-deployment-method latency-wait keep-going printshellcmds rerun-incomplete";

pub fn is_profile(text: &str) -> bool {
    parse_profile(text).is_ok_and(|profile| PROFILE_KEYS.split(' ').any(|key| profile.contains_key(key)))
}

fn parse_profile(text: &str) -> Result<Mapping, Error> {
    Ok(serde_norway::from_str::<Option<Mapping>>(text)?.unwrap_or_default())
}

/// Returns the workflow profile `base` with the overrides of `steps`, or `None` if they have none.
///
/// A workflow profile replaces whole keys of the `global_profiles`, so it takes over their entries under those keys.
pub fn format_profile(steps: &[StepAdvice], base: &str, global_profiles: &[String]) -> Result<Option<String>, Error> {
    let is_rule_name = |name: &str| name.chars().all(|c| c.is_alphanumeric() || c == '_');
    let mut steps: Vec<_> =
        steps.iter().filter(|step| !step.overrides.is_empty() && is_rule_name(&step.name)).collect();
    if steps.is_empty() {
        return Ok(None);
    }
    steps.sort_by_key(|step| &step.name);
    let mut profile = parse_profile(base)?;
    for global_profile in global_profiles.iter().rev() {
        let is_replaced = |key: &Value| RULE_KEYS.iter().chain(&RETRY_KEYS).any(|name| key == name);
        for (key, value) in parse_profile(global_profile)?.into_iter().filter(|(key, _)| is_replaced(key)) {
            profile.entry(key).or_insert(value);
        }
    }
    let retry_counts = RETRY_KEYS.map(|key| profile.shift_remove(key).and_then(|count| count.as_u64()));
    let [mut threads, mut resources] =
        RULE_KEYS.map(|key| profile.shift_remove(key).map(to_mapping).unwrap_or_default());
    for step in steps {
        threads.extend(step.overrides.cpus.map(|count| (step.name.as_str().into(), count.into())));
        let entry = resources.entry(step.name.as_str().into()).or_insert(Value::Null);
        *entry = apply_overrides(to_mapping(std::mem::take(entry)), step).into();
    }
    resources.retain(|_, entries| entries.as_mapping().is_none_or(|entries| !entries.is_empty()));
    let retry_count = retry_counts.into_iter().flatten().fold(RETRY_COUNT.into(), u64::max);
    let mut settings = Mapping::from_iter([(RETRY_KEYS[0].into(), retry_count.into())]);
    let rule_settings = RULE_KEYS.into_iter().zip([threads, resources]).filter(|(_, rules)| !rules.is_empty());
    settings.extend(rule_settings.map(|(key, rules)| (key.into(), rules.into())));
    // Editing the text retains the comments. It fails for unusual YAML, such as an anchor in a replaced key.
    let edited = remove_replaced_keys(base) + &serde_norway::to_string(&settings)?;
    profile.extend(settings);
    let is_valid = parse_profile(&edited).is_ok_and(|parsed| parsed == profile);
    Ok(Some(if is_valid { edited } else { serde_norway::to_string(&profile)? }))
}

/// Converts `value` to a mapping. A profile may also list entries as `rule=4` or `rule:resource=value`.
fn to_mapping(value: Value) -> Mapping {
    if let Value::Mapping(mapping) = value {
        return mapping;
    }
    let mut mapping = Value::Mapping(Mapping::new());
    let items = value.as_sequence().map_or(std::slice::from_ref(&value), Vec::as_slice);
    for (path, text) in items.iter().filter_map(|item| item.as_str()?.split_once('=')) {
        let entry = path.split(':').fold(&mut mapping, |parent, key| {
            if !parent.is_mapping() {
                *parent = Mapping::new().into();
            }
            &mut parent[key]
        });
        // Snakemake takes a quoted number as a string.
        *entry = text.parse::<u64>().map_or_else(|_| text.into(), Value::from);
    }
    to_mapping(mapping)
}

fn apply_overrides(mut resources: Mapping, step: &StepAdvice) -> Mapping {
    if let Some(count) =
        step.overrides.cpus.filter(|_| step.traits.has_cpus_per_task || resources.contains_key("cpus_per_task"))
    {
        resources.insert("cpus_per_task".into(), count.into());
    }
    if let Some(schedule) = &step.overrides.memory {
        let is_per_cpu = step.traits.has_memory_per_cpu || resources.contains_key("mem_mb_per_cpu");
        let (key, divisor) =
            if is_per_cpu { ("mem_mb_per_cpu", step.advised.cpus.unwrap_or(1)) } else { ("mem_mb", 1) };
        // Snakemake rejects a rule that has its memory in two units.
        resources.retain(|key, _| key != "mem" && key != "mem_mib");
        resources
            .insert(key.into(), format_schedule(schedule, |amount| (amount / divisor).0.div_ceil(Bytes::MIB.0)).into());
    }
    if let Some(schedule) = &step.overrides.time {
        resources.insert("runtime".into(), format_schedule(schedule, |amount: Seconds| amount.0.div_ceil(60)).into());
    }
    resources
}

/// Formats `schedule` as a Python expression of `attempt` and `input`, in the unit of `to_number`.
fn format_schedule<T: Copy>(schedule: &Schedule<T>, to_number: impl Fn(T) -> u64) -> String {
    let mut branches: Vec<String> = schedule.attempts.iter().map(|&amount| to_number(amount).to_string()).collect();
    let to_mebibytes = |size: Bytes| (size.0 as f64 / Bytes::MIB.0 as f64 * 1e3).ceil().max(1.0) / 1e3;
    let format_tier = |&(size, amount): &(Bytes, T)| {
        format!("{} if input.size_mb <= {} else ", to_number(amount), to_mebibytes(size))
    };
    let by_size = schedule.tiers.last().map(|&(size, amount)| {
        branches[0] = "0".to_owned();
        let tiers: String = schedule.tiers.iter().map(format_tier).collect();
        format!("{tiers}int({} * input.size_mb / {})", to_number(amount), to_mebibytes(size))
    });
    let last_index = branches.len() - 1;
    let conditions = branches[..last_index]
        .iter()
        .zip(1..)
        .map(|(amount, attempt)| format!("{amount} if attempt == {attempt} else "));
    let by_attempt = conditions.collect::<String>() + &branches[last_index];
    match by_size {
        Some(by_size) => format!("max(attempt * ({by_size}), {by_attempt})"),
        None => format!("int({by_attempt})"),
    }
}

/// Returns `profile` without the top-level keys that advice replaces. Their comments remain.
fn remove_replaced_keys(profile: &str) -> String {
    let mut is_replaced = false;
    let mut is_retained = |line: &&str| {
        if line.starts_with(|c: char| !c.is_whitespace() && c != '#' && c != '-') {
            let key = line.split(':').next().unwrap_or_default().trim_matches(['"', '\'', ' ']);
            is_replaced = RULE_KEYS.contains(&key) || RETRY_KEYS.contains(&key);
        }
        !is_replaced || line.starts_with('#')
    };
    profile.lines().filter(&mut is_retained).flat_map(|line| [line, "\n"]).collect()
}
