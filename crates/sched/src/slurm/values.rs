//! Parsers for the values in Slurm records. Each returns `None` for text that does not match its format.

use jobsize_core::{Bytes, CpuTime, Seconds, State, Text};

/// Returns whether `text` is empty or a placeholder for a missing value.
pub fn is_absent(text: &str) -> bool {
    const PLACEHOLDERS: [&str; 9] =
        ["unknown", "none", "unlimited", "partition_limit", "invalid", "n/a", "not_set", "0?", "none assigned"];
    text.is_empty() || PLACEHOLDERS.iter().any(|placeholder| placeholder.eq_ignore_ascii_case(text))
}

/// Returns the leading digits of `text` as a number, and the remaining text.
fn parse_leading_digits(text: &str) -> Option<(u64, &str)> {
    let (mut number, mut length) = (0u64, 0);
    for digit in text.bytes().take_while(u8::is_ascii_digit) {
        number = number.checked_mul(10)?.checked_add((digit - b'0').into())?;
        length += 1;
    }
    (length > 0).then(|| (number, &text[length..]))
}

/// Returns a leading fraction such as `.25` or `,25` in thousandths, and the remaining text.
fn parse_thousandths(text: &str) -> (u64, &str) {
    let [b'.' | b',', ..] = text.as_bytes() else { return (0, text) };
    let remainder = &text[1..];
    let (fraction, rest) = remainder.split_at(remainder.bytes().take_while(u8::is_ascii_digit).count());
    (fraction.bytes().zip([100, 10, 1]).map(|(digit, weight)| u64::from(digit - b'0') * weight).sum(), rest)
}

/// Parses `1257496K`, `2.50G` or `1.5 GB`. A number with no suffix is multiplied by `default_unit`.
fn parse_scaled_number(text: &str, default_unit: u64) -> Option<u64> {
    let (integer_part, rest) = parse_leading_digits(text)?;
    if rest.is_empty() {
        return integer_part.checked_mul(default_unit);
    }
    let (fraction, unit) = parse_thousandths(rest);
    let unit = match unit.trim_ascii_start().as_bytes() {
        [] => default_unit,
        [b'B'] => 1,
        [letter] | [letter, b'B' | b'b'] | [letter, b'i', b'B'] => {
            1 << (10 * (1 + b"KMGTPE".iter().position(|unit_prefix| *unit_prefix == letter.to_ascii_uppercase())?))
        }
        _ => return None,
    };
    integer_part.checked_mul(unit)?.checked_add(fraction.checked_mul(unit)? / 1000)
}

pub fn parse_used_size(text: &str) -> Option<Bytes> {
    parse_scaled_number(text, 1).map(Bytes)
}

pub fn parse_allocated_size(text: &str) -> Option<Bytes> {
    parse_scaled_number(text, Bytes::MIB.0).map(Bytes)
}

/// Parses a count, which may have a suffix: sacct writes 2,048 nodes as `2K`.
pub fn parse_count(text: &str) -> Option<u32> {
    parse_scaled_number(text, 1)?.try_into().ok()
}

/// Parses `[D-]HH:MM:SS` or `MM:SS.mmm`.
pub fn parse_cpu_time(text: &str) -> Option<CpuTime> {
    let (first, rest) = parse_leading_digits(text)?;
    let (days, (mut seconds, mut rest)) = match rest.strip_prefix('-') {
        Some(time_of_day) => (first, parse_leading_digits(time_of_day)?),
        None => (0, (first, rest)),
    };
    let mut colon_count = 0;
    while let Some(remainder) = rest.strip_prefix(':') {
        let (part, remainder) = parse_leading_digits(remainder)?;
        (seconds, rest, colon_count) = (seconds.checked_mul(60)?.checked_add(part)?, remainder, colon_count + 1);
    }
    let (fraction, rest) = parse_thousandths(rest);
    let milliseconds = days.checked_mul(86_400)?.checked_add(seconds)?.checked_mul(1000)?.checked_add(fraction)?;
    (rest.is_empty() && (colon_count == 2 || colon_count == 1 && days == 0)).then_some(CpuTime(milliseconds))
}

pub fn parse_duration(text: &str) -> Option<Seconds> {
    parse_cpu_time(text).map(|time| Seconds(time.0 / 1000))
}

/// Parses a job state. Accepts `CANCELLED by 1001`, a truncated `OUT_OF_ME+`, and states added by later Slurm releases.
pub fn parse_state(text: &str) -> Option<State> {
    const STATES: [(&str, State); 17] = [
        ("COMPLETED", State::Completed),
        ("CANCELLED", State::Cancelled),
        ("FAILED", State::Failed),
        ("TIMEOUT", State::Timeout),
        ("OUT_OF_MEMORY", State::OutOfMemory),
        ("RUNNING", State::Running),
        ("PENDING", State::Pending),
        ("REQUEUED", State::Requeued),
        ("RESIZING", State::Requeued),
        ("NODE_FAIL", State::NodeFailure),
        ("BOOT_FAIL", State::NodeFailure),
        ("PREEMPTED", State::Preempted),
        ("DEADLINE", State::Cancelled),
        ("REVOKED", State::Cancelled),
        ("SUSPENDED", State::Running),
        ("COMPLETING", State::Running),
        ("CONFIGURING", State::Running),
    ];
    if let Some((_, state)) = STATES.iter().find(|(name, _)| *name == text) {
        return Some(*state);
    }
    let token = &text[..text.bytes().take_while(|c| c.is_ascii_alphabetic() || *c == b'_').count()];
    let is_truncated = text[token.len()..].starts_with('+');
    let matches_name = |name: &str| {
        name.get(..if is_truncated { token.len() } else { name.len() }).is_some_and(|n| n.eq_ignore_ascii_case(token))
    };
    let matched = STATES.iter().find(|(name, _)| token.len() > 2 && matches_name(name)).map(|matched| matched.1);
    matched
        .or((token.len() > 2 && text == token && !token.bytes().any(|c| c.is_ascii_lowercase()))
            .then_some(State::Unknown))
}

/// Parses `status:signal`.
pub fn parse_exit_code(text: &str) -> Option<(i32, u8)> {
    let (status, rest) = parse_leading_digits(text)?;
    let (signal, rest) = parse_leading_digits(rest.strip_prefix(':')?)?;
    rest.is_empty().then_some((status.try_into().ok()?, signal.try_into().ok()?))
}

/// Splits `14_5.batch` into the job's id and the step's name.
pub fn parse_job_id(text: &str) -> Option<(&str, Option<&str>)> {
    let (job, step) = text.split_at(text.bytes().position(|c| c == b'.').unwrap_or(text.len()));
    let (_, suffix) = parse_leading_digits(job)?;
    if suffix.starts_with("_[") {
        return text.bytes().all(|c| c.is_ascii_digit() || b"_[]-,:%.+".contains(&c)).then_some((text, None));
    }
    let is_suffix_valid = suffix.bytes().all(|c| c.is_ascii_digit() || c == b'_' || c == b'+');
    let is_step_valid = step.bytes().skip(1).all(|c| c.is_ascii_alphanumeric() || c == b'+');
    (is_suffix_valid && is_step_valid).then(|| (job, step.get(1..)))
}

/// Iterates over the pairs of a `list` such as `cpu=4,mem=16G`, omitting a last pair that a narrow column truncated.
pub fn parse_pairs(list: &str) -> impl Iterator<Item = (&str, &str)> {
    let mut rest =
        if list.ends_with('+') { list.rsplit_once(',').map_or("", |(complete_pairs, _)| complete_pairs) } else { list };
    let find_byte = |text: &str, delimiter: u8| text.bytes().position(|c| c == delimiter);
    std::iter::from_fn(move || {
        let (key, remainder) = rest.split_at(find_byte(rest, b'=')?);
        let (value, remainder) = remainder.split_at(find_byte(remainder, b',').unwrap_or(remainder.len()));
        rest = remainder.get(1..).unwrap_or_default();
        Some((key, &value[1..]))
    })
}

/// Requested or allocated trackable resources (TRES) of a job.
#[derive(Clone, Debug, Default)]
pub struct Tres {
    pub cpus: Option<u32>,
    pub nodes: Option<u32>,
    pub memory: Option<Bytes>,
    pub billing: Option<u64>,
    untyped_gpus: Option<u32>,
    typed_gpus: Option<u32>,
    /// Several types are joined by commas.
    pub gpu_type: Text,
    pub has_shared_gpu: bool,
}

impl Tres {
    pub fn parse(list: &str) -> Option<Self> {
        let mut tres = Self::default();
        for (key, value) in parse_pairs(list) {
            tres.set(key, parse_scaled_number(value, if key == "mem" { Bytes::MIB.0 } else { 1 }));
        }
        (list.contains('=') || list.ends_with('+')).then_some(tres)
    }

    /// Sets the resource `key` to `amount`. Memory is in bytes.
    pub fn set(&mut self, key: &str, amount: Option<u64>) {
        let amount_u32 = amount.and_then(|amount| u32::try_from(amount).ok());
        match key {
            "cpu" => self.cpus = amount_u32,
            "node" => self.nodes = amount_u32,
            "mem" => self.memory = amount.map(Bytes),
            "billing" => self.billing = amount,
            "gres/gpu" => self.untyped_gpus = amount_u32,
            _ if matches!(key.split(':').next(), Some("gres/shard" | "gres/mps")) => self.has_shared_gpu = true,
            _ if let Some((kind, gpu_count)) = key.strip_prefix("gres/gpu:").zip(amount_u32) => {
                if self.typed_gpus.is_some() {
                    self.gpu_type.push(',');
                }
                self.gpu_type.push_str(kind);
                self.typed_gpus = Some(self.typed_gpus.unwrap_or(0).saturating_add(gpu_count));
            }
            _ => {}
        }
    }

    /// Returns the GPU count. `None` does not imply zero, because a site may not track GPUs.
    pub fn get_gpu_count(&self) -> Option<u32> {
        self.untyped_gpus.or(self.typed_gpus)
    }
}

/// `ReqMem`, which up to Slurm 20.11 ended in `n` for each node or `c` for each CPU.
#[derive(Clone, Copy, Debug)]
pub enum RequestedMemory {
    Total(Bytes),
    PerNode(Bytes),
    PerCpu(Bytes),
}

impl RequestedMemory {
    pub fn parse(text: &str) -> Option<Self> {
        match text.as_bytes().last()? {
            b'n' => parse_allocated_size(&text[..text.len() - 1]).map(Self::PerNode),
            b'c' => parse_allocated_size(&text[..text.len() - 1]).map(Self::PerCpu),
            // Garbage values that mean "not set": `16?` before 23.02.6, or 2^64 until the database records the job's
            // start.
            b'?' => Some(Self::Total(Bytes(0))),
            _ if text.bytes().take_while(u8::is_ascii_digit).count() > 15 => Some(Self::Total(Bytes(0))),
            _ => parse_allocated_size(text).map(Self::Total),
        }
    }

    pub fn compute_total(self, nodes: Option<u32>, cpus: Option<u32>) -> Option<Bytes> {
        match self {
            Self::Total(bytes) => Some(bytes),
            Self::PerNode(bytes) => nodes.or(cpus.filter(|&cpus| cpus == 1)).map(|nodes| bytes * nodes),
            Self::PerCpu(bytes) => Some(bytes * cpus?),
        }
    }
}
