//! The constants that differ between memory and walltime. docs/reference/model.md describes how they were fitted and validated.

use crate::Resource;

/// With fewer finished runs than this, a request is never below their maximum plus headroom.
pub(crate) const MIN_CONFIDENT_RUN_COUNT: usize = 10;

/// Weights are relative to that of a run that matches only by user. Widths are in octaves.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Settings {
    /// The number of newest runs used at each match level.
    pub max_run_count: usize,
    pub steps_per_octave: usize,
    /// The headroom over the maximum of a small sample, divided by the number of finished runs.
    pub headroom: f32,

    pub same_name_weight: f32,
    pub same_shape_weight: f32,
    /// Octaves of weight lost for each octave between a run's request and the job's.
    pub request_falloff: f32,

    /// A run's kernel width when consecutive runs differ by one octave: `exact_width` if it matches the job's name and
    /// shape, otherwise `partial_width`.
    pub exact_width: f32,
    pub partial_width: f32,

    /// The prior weight of the job requiring its entire request.
    pub request_weight: f32,
    /// The prior weight of the job being an outlier from all earlier runs.
    pub outlier_weight: f32,

    /// The penalty for a kill at a risk of 2%, as a multiple of the user's mean reservation.
    pub kill_penalty: f32,
    /// The additional penalty for a kill, as a multiple of the amount that the killed job required.
    pub lost_work_penalty: f32,
    /// Penalties scale with the inverse of the risk, raised to this exponent.
    pub penalty_exponent: f64,
    /// The risk is divided by 1 + running jobs / ended runs, raised to this exponent.
    pub burst_exponent: f64,
    /// The maximum kill probability of a job of the user's mean size, as a multiple of the risk; most jobs have none.
    pub max_risk_multiplier: f32,
    /// That maximum scales with the square root of the job's relative size, by up to this factor.
    pub max_size_factor: f32,
}

const MEMORY_SETTINGS: Settings = Settings {
    max_run_count: 192,
    steps_per_octave: 32,
    headroom: 0.25,
    same_name_weight: 3.0,
    same_shape_weight: 5.0,
    request_falloff: 0.6,
    exact_width: 0.1,
    partial_width: 0.1,
    request_weight: 0.04,
    outlier_weight: 0.3,
    kill_penalty: 5.0,
    lost_work_penalty: 0.0,
    penalty_exponent: 1.7,
    burst_exponent: 0.5,
    max_risk_multiplier: 3.0,
    max_size_factor: 1.0,
};

const WALLTIME_SETTINGS: Settings = Settings {
    max_run_count: 64,
    steps_per_octave: 16,
    headroom: 1.0,
    same_name_weight: 1.0,
    same_shape_weight: 6.0,
    request_falloff: 0.3,
    exact_width: 0.3,
    partial_width: 0.3,
    request_weight: 0.25,
    outlier_weight: 0.45,
    kill_penalty: 4.5,
    lost_work_penalty: 0.5,
    penalty_exponent: 0.8,
    burst_exponent: 1.0,
    max_risk_multiplier: 6.0,
    max_size_factor: 3.0,
};

impl Settings {
    /// Returns the least that a small sample's maximum is multiplied by.
    pub fn get_min_headroom_ratio(&self) -> f32 {
        1.0 + self.headroom / MIN_CONFIDENT_RUN_COUNT as f32
    }

    pub fn from_resource(resource: Resource) -> &'static Self {
        match resource {
            Resource::Memory => &MEMORY_SETTINGS,
            Resource::Walltime => &WALLTIME_SETTINGS,
        }
    }
}
