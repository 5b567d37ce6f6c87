//! Formats a workload's patterns as messages.

use jobsize_core::Site;
use jobsize_core::text::format_count;

use super::accumulator::AuditTotals;
use super::pattern::GroupResult;
use super::{Issue, Pattern};
use crate::diagnose::predicates;
use crate::summary::format_percent;

/// Returns the issues of `top_result`, plus those that are counted over the entire workload.
pub(super) fn build_issues(
    top_result: &GroupResult,
    totals: &AuditTotals,
    patterns: &[Pattern],
    site: &Site,
) -> Vec<Issue> {
    let workload_patterns =
        patterns.iter().filter(|pattern| matches!(pattern, Pattern::RepeatedKills | Pattern::ShortJobs));
    let mut patterns: Vec<Pattern> = top_result.patterns.iter().chain(workload_patterns).copied().collect();
    patterns.sort();
    let to_issue = |pattern| Some(Issue { pattern, message: format_message(pattern, top_result, totals, site)? });
    patterns.into_iter().filter_map(to_issue).collect()
}

fn format_message(pattern: Pattern, top_result: &GroupResult, totals: &AuditTotals, site: &Site) -> Option<String> {
    let (group, job) = (&top_result.group, top_result.group.window.get_example());
    let (gpu_count, node_count) = (predicates::count_allocated_gpus(job), group.get_node_count());
    let describe_memory = || {
        let (allocated, (peak, larger_run_count)) = (job.requested.mem_bytes? / node_count, top_result.covered_peak);
        let scope_suffix = if node_count > 1 { " on each node" } else { "" };
        let exception_suffix = if larger_run_count > 0 {
            format!(", apart from {}", format_count(larger_run_count, "larger run"))
        } else {
            String::new()
        };
        Some(format!("Held {allocated} of memory{scope_suffix} and used at most {peak}{exception_suffix}."))
    };
    Some(match pattern {
        Pattern::IdleGpus if group.max_active_gpus == 0 => {
            format!(
                "Held {} and used none. Check that the program finds one, or ask for none.",
                format_count(gpu_count, "GPU")
            )
        }
        Pattern::IdleGpus => format!("Held {gpu_count} GPUs and used at most {}.", group.max_active_gpus),
        Pattern::StrandedGpus => {
            format!(
                "Each job's spare cores or memory kept {} from being used.",
                format_count(top_result.stranded_gpus, "other GPU")
            )
        }
        Pattern::IdleNodes if group.has_idle_nodes() => {
            format!("Held {node_count} nodes and worked on at most {}.", group.max_active_nodes)
        }
        Pattern::IdleNodes => format!(
            "Held {node_count} nodes, and the scheduler saw the work of one at most. \
             Either the others were idle, or the ranks were started outside the scheduler."
        ),
        Pattern::Serial => format!("Held {} CPUs and kept one busy.", job.get_usable_cpus()?),
        Pattern::IdleCores => {
            format!("Held {} CPUs and kept at most {:.1} busy.", job.get_usable_cpus()?, group.max_busy_cores)
        }
        Pattern::LargeMemory => describe_memory()? + " Ordinary nodes would do.",
        Pattern::UnusedMemory => describe_memory()?,
        Pattern::LargeGpu => {
            let smaller_gpu = top_result.smaller_gpu.as_ref()?;
            format!(
                "Used at most {} of VRAM, with a GPU at most {} busy, so {} would do{}.",
                group.max_vram?,
                format_percent(group.max_gpu_utilization),
                smaller_gpu.name,
                if smaller_gpu.is_offered { "" } else { ", where MIG slices are offered" }
            )
        }
        Pattern::Fragmented => {
            format!("Was spread over {node_count} nodes, and would fit on {}.", top_result.min_node_count)
        }
        Pattern::RepeatedKills => {
            let kills = [(totals.timeout_count, "time"), (totals.oom_kill_count, "memory")]
                .into_iter()
                .filter(|kill| kill.0 > 0);
            let kills: Vec<_> = kills
                .map(|(job_count, resource_name)| {
                    format!("{} ran out of {resource_name}", format_count(job_count, "job"))
                })
                .collect();
            // The sizer lowers a limit that killed a job only after later runs have finished within it.
            let is_resolved = group.oom_kill_count > 0 && top_result.advised.mem_bytes < job.requested.mem_bytes
                || group.timeout_count > 0 && top_result.advised.seconds < job.requested.seconds;
            let conclusion = if is_resolved { "Later runs needed less." } else { "They need more of it." };
            format!("{}, which lost {:.1} hours of running. {conclusion}", kills.join(" and "), totals.killed_hours)
        }
        Pattern::ShortJobs => format!(
            "{} jobs each took under {}. Several to a job would spend less time queueing and starting.",
            totals.short_job_count,
            site.thresholds.short_job_duration.format_duration()
        ),
        Pattern::InflatedTime => {
            format!(
                "Asked for {} and took at most {}.",
                job.requested.seconds?.format_duration(),
                group.max_elapsed.format_duration()
            )
        }
    })
}
