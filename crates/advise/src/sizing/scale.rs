//! How the next run's need relates to a measured run's.

use derive_more::Display;

/// Multipliers for a run's measurements.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Scale {
    /// Upper bounds, which limit a reduction.
    pub time: f64,
    pub memory: f64,
    /// Best estimates, which can raise a request.
    pub expected_time: f64,
    pub expected_memory: f64,
    pub cause: Option<ScaleCause>,
}

#[derive(Clone, Copy, Debug, Display, PartialEq)]
pub enum ScaleCause {
    #[display("for the factor that you gave")]
    UserFactor,
    #[display("for an input {} times the largest seen", format_factor(*_0))]
    InputSize(f64),
    #[display("as the runs did other work")]
    OtherWork,
}

impl Scale {
    pub const IDENTITY: Self = Self { time: 1.0, memory: 1.0, expected_time: 1.0, expected_memory: 1.0, cause: None };

    /// Returns the scale for `factor` times the work. Memory may grow with it, but is not known to.
    pub fn from_work_factor(factor: f64, cause: ScaleCause) -> Self {
        let cause = (factor != 1.0).then_some(cause);
        Self { time: factor, memory: factor.max(1.0), expected_time: factor, expected_memory: 1.0, cause }
    }

    pub fn with_time_factor(self, factor: f64) -> Self {
        let cause = self.cause.or((factor != 1.0).then_some(ScaleCause::UserFactor));
        Self { time: self.time * factor, expected_time: self.expected_time * factor, cause, ..self }
    }
}

/// Rounds `factor` to about three digits.
pub(super) fn format_factor(factor: f64) -> f64 {
    let precision = match factor {
        ..0.1 => 1e4,
        ..10.0 => 100.0,
        ..100.0 => 10.0,
        _ => 1.0,
    };
    (factor * precision).round() / precision
}
