//! Builds the change to a workload's request, with its reasons and its directives.

use jobsize_core::Site;
use jobsize_script::Pins;

use super::accumulator::AuditTotals;
use super::pattern::GroupResult;
use super::{RequestChange, sizing};
use crate::sizing::SizedResource;
use crate::summary::{Directives, build_directives, infer_request};

/// Returns the change for the request of `top_result`. `totals` are those of its whole workload.
pub(super) fn build_change(top_result: &GroupResult, totals: &AuditTotals, site: &Site) -> Option<RequestChange> {
    let (group, job) = (&top_result.group, top_result.group.window.get_example());
    let (current, advised, limits) = (job.requested, top_result.advised, totals.kill_limits);
    // The sizer has seen only this request's runs. A limit that killed another request's is no place to return to.
    let pins = Pins {
        memory: totals.oom_kill_count > group.oom_kill_count
            && advised.mem_bytes < current.mem_bytes
            && advised.mem_bytes <= limits.mem_bytes,
        time: totals.timeout_count > group.timeout_count
            && advised.seconds < current.seconds
            && advised.seconds <= limits.seconds,
        ..Pins::default()
    };
    let request = infer_request(job, group.max_task_count, site);
    let mut advice = group.window.compute_advice(&request, site, group.last_end_time, pins);
    for line in &mut advice.lines {
        let limit = match line.resource {
            SizedResource::Memory if pins.memory => limits.mem_bytes.map(|limit| limit.to_string()),
            SizedResource::Time if pins.time => limits.seconds.map(|limit| limit.to_string()),
            _ => None,
        };
        if let Some(limit) = limit {
            line.reason = format!("another job of this workload was killed at {limit}");
        }
    }
    let advised = sizing::compute_advised_totals(group, &request, &advice.request, site);
    let Directives { lines: directives, note } = build_directives(job, &request, &advice.request);
    (advised != current || !directives.is_empty()).then(|| RequestChange {
        job_count: group.job_count,
        example_job_id: job.id.clone(),
        larger_run_count: if pins.memory { 0 } else { top_result.covered_peak.1 },
        current,
        advised,
        reasons: advice.lines,
        directives,
        note,
    })
}
