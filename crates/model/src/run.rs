//! The model's input types.

use std::borrow::Cow;
use std::fmt;
use std::str::FromStr;

use serde::Serialize;

/// A limit at which the scheduler kills a job.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Resource {
    Memory,
    Walltime,
}

impl Resource {
    pub const ALL: [Self; 2] = [Self::Memory, Self::Walltime];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Memory => "memory",
            Self::Walltime => "walltime",
        }
    }

    /// Returns the unit of waste and usage in a backtest.
    pub fn get_reservation_unit(self) -> &'static str {
        match self {
            Self::Memory => "GiB-hours",
            Self::Walltime => "core-hours",
        }
    }

    /// Rounds `amount` up to a multiple of 1 MiB or 1 minute, the granularity of schedulers.
    pub fn round_up(self, amount: f64) -> u64 {
        let step: u64 = match self {
            Self::Memory => 1 << 20,
            Self::Walltime => 60,
        };
        ((amount / step as f64).ceil() as u64).max(1).saturating_mul(step)
    }
}

/// The attributes of a job that are known at submission.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Submission<'a> {
    pub user: &'a str,
    pub name: &'a str,
    pub submitted: i64,
    pub cpus: Option<u64>,
    pub mem_bytes: Option<u64>,
    pub seconds: Option<u64>,
    pub input_bytes: Option<u64>,
}

impl Submission<'_> {
    /// Returns the user's request for `resource`, or `None` for 0, which schedulers treat as no limit.
    pub fn get_request(&self, resource: Resource) -> Option<u64> {
        match resource {
            Resource::Memory => self.mem_bytes,
            Resource::Walltime => self.seconds,
        }
        .filter(|&amount| amount > 0)
    }

    pub(crate) fn get_shape(&self) -> [Option<u64>; 3] {
        [self.cpus, self.mem_bytes, self.seconds]
    }

    pub(crate) fn get_log_input(&self) -> Option<f32> {
        self.input_bytes.filter(|&bytes| bytes > 0).map(|bytes| (bytes as f32).log2())
    }
}

/// How a run ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Outcome {
    Finished,
    OutOfMemory,
    Timeout,
    /// Failed, was cancelled or lost its node.
    Stopped,
}

/// A job that has ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Run<'a> {
    pub job: Submission<'a>,
    pub ended: i64,
    pub outcome: Outcome,
    pub elapsed_seconds: Option<u64>,
    pub peak_mem_bytes: Option<u64>,
}

impl Run<'_> {
    pub(crate) fn was_killed_for(&self, resource: Resource) -> bool {
        matches!(
            (resource, self.outcome),
            (Resource::Memory, Outcome::OutOfMemory) | (Resource::Walltime, Outcome::Timeout)
        )
    }

    pub fn get_usage(&self, resource: Resource) -> Option<u64> {
        match resource {
            Resource::Memory => self.peak_mem_bytes,
            Resource::Walltime => self.elapsed_seconds,
        }
        .filter(|&amount| amount > 0)
    }

    /// Returns the run's usage of `resource` or, if it was killed at that limit, the limit as a lower bound.
    pub fn get_required_amount(&self, resource: Resource) -> Option<u64> {
        self.job.get_request(resource).filter(|_| self.was_killed_for(resource)).or(self.get_usage(resource))
    }

    /// Returns the factor that converts an amount to a reservation: seconds for memory (3600 if unknown), cores for
    /// walltime.
    pub fn get_reservation_factor(&self, resource: Resource) -> u64 {
        match resource {
            Resource::Memory => self.elapsed_seconds.unwrap_or(3600),
            Resource::Walltime => self.job.cpus.unwrap_or(1),
        }
    }
}

/// The maximum fraction of runs that the advice may kill.
#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
pub struct Risk(f64);

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("the risk is the fraction of runs that may be killed, above 0 and at most 0.5: write 0.02 or 2%")]
pub struct RiskError;

impl Risk {
    pub fn new(fraction: f64) -> Result<Self, RiskError> {
        if fraction > 0.0 && fraction <= 0.5 { Ok(Self(fraction)) } else { Err(RiskError) }
    }

    pub fn as_fraction(self) -> f64 {
        self.0
    }
}

impl Default for Risk {
    fn default() -> Self {
        Self(0.01)
    }
}

impl FromStr for Risk {
    type Err = RiskError;

    fn from_str(text: &str) -> Result<Self, RiskError> {
        let text = text.trim().replace(',', ".");
        let (number, divisor) = text.strip_suffix('%').map_or((text.as_str(), 1.0), |number| (number, 100.0));
        Self::new(number.trim().parse::<f64>().map_err(|_| RiskError)? / divisor)
    }
}

impl fmt::Display for Risk {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // Converts to f32, so that 0.07 is not formatted as 7.000000000000001%.
        write!(f, "{}%", (self.0 * 100.0) as f32)
    }
}

/// Returns `name` with each digit sequence replaced by `#`, so that `align_17` and `align_203` match.
pub fn compute_name_stem(name: &str) -> Cow<'_, str> {
    if !name.bytes().any(|byte| byte.is_ascii_digit()) {
        return Cow::Borrowed(name);
    }
    let mut stem = String::with_capacity(name.len());
    let mut in_digits = false;
    for character in name.chars() {
        match (character.is_ascii_digit(), in_digits) {
            (false, _) => stem.push(character),
            (true, false) => stem.push('#'),
            (true, true) => {}
        }
        in_digits = character.is_ascii_digit();
    }
    Cow::Owned(stem)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn name_stem_masks_digit_sequences() {
        assert_eq!(compute_name_stem("align_17.chr2é"), "align_#.chr#é");
        assert_eq!(compute_name_stem("2024"), "#");
        assert_eq!(compute_name_stem("train"), "train");
    }

    #[test]
    fn risk_parses_fraction_or_percentage() {
        for text in ["0.02", "2%", " 2 % ", "0,02", "2e-2"] {
            assert_eq!(text.parse(), Risk::new(0.02), "{text}");
        }
        for text in ["0", "1", "2", "-0.1", "51%", "nan", "inf", "", "%", "low"] {
            assert_eq!(text.parse::<Risk>(), Err(RiskError), "{text}");
        }
        assert_eq!(Risk::new(0.07).unwrap().to_string(), "7%");
    }
}
