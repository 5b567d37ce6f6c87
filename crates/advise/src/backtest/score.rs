//! The waste and kills that a set of requests would have caused.

use serde::Serialize;

use jobsize_model::{Resource, Run};

/// Amounts are in GiB-hours for memory and core-hours for walltime.
#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
pub struct Score {
    #[serde(rename = "jobs")]
    pub job_count: usize,
    pub used: f64,
    /// Reserved but not used, by the successful attempts.
    pub unused: f64,
    /// Reserved by the attempts that were killed.
    pub lost: f64,
    pub waste: f64,
    /// Simulated kills, in addition to those in the recorded history.
    #[serde(rename = "killed_jobs")]
    pub killed_job_count: usize,
    pub kill_rate: f64,
    /// The fraction of `used` that belongs to the killed jobs.
    #[serde(rename = "killed_work")]
    pub killed_work_fraction: f64,
}

impl Score {
    /// Simulates each of `runs` that has a measurement with its entry in `requests`, doubling the request after each
    /// kill. Returns `None` if no run has a measurement.
    ///
    /// A job with no request is allocated a whole node: the maximum measurement rounded up to a power of two.
    pub fn from_requests(runs: &[Run], requests: &[Option<u64>], resource: Resource) -> Option<Self> {
        let max_usage = runs.iter().filter_map(|run| run.get_usage(resource)).max()?;
        let whole_node_amount = max_usage.checked_next_power_of_two().unwrap_or(u64::MAX);
        let unit = match resource {
            Resource::Memory => 3600.0 * f64::from(1 << 30),
            Resource::Walltime => 3600.0,
        };
        let (mut job_count, mut killed_job_count, mut used, mut unused, mut lost, mut killed_usage) =
            (0, 0, 0.0, 0.0, 0.0, 0.0);
        for (run, request) in runs.iter().zip(requests) {
            let Some(required) = run.get_usage(resource).and(run.get_required_amount(resource)) else { continue };
            let (required, weight) = (required as f64, run.get_reservation_factor(resource) as f64 / unit);
            let mut attempt = resource.round_up(request.unwrap_or(whole_node_amount) as f64) as f64;
            if attempt < required {
                killed_job_count += 1;
                killed_usage += required * weight;
            }
            while attempt < required {
                lost += attempt * weight;
                attempt *= 2.0;
            }
            job_count += 1;
            used += required * weight;
            unused += (attempt - required) * weight;
        }
        let (kill_rate, killed_work_fraction) =
            (killed_job_count as f64 / job_count as f64, if used > 0.0 { killed_usage / used } else { 0.0 });
        Some(Self {
            job_count,
            used,
            unused,
            lost,
            waste: unused + lost,
            killed_job_count,
            kill_rate,
            killed_work_fraction,
        })
    }
}
