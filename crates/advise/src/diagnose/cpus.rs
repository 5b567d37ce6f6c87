//! Rules for idle and oversubscribed cores and nodes, and their causes.
//!
//! # Findings: CPUs and nodes
//!
//! - `serial`: About one core was busy, of at least `serial_cpus`.
//! - `idle-cores`: CPU use was under the target, with a whole core to spare. A warning under `low_cpu_use`.
//! - `mostly-waiting`: Under a quarter of one core was busy.
//! - `waiting-for-io`: CPU use was low, and the job waited for I/O for 30% of the run.
//! - `idle-nodes`: Recorded nodes did no work and held under 100 MiB, or the CPU time is that of one node.
//! - `more-threads-than-cores`: For half of the run the CPUs were saturated, with a quarter more runnable threads than
//!   CPUs.
//! - `threads-held-back`: Runnable threads were twice the busy cores while CPUs stood idle, as when all are bound to
//!   one core.
//! - `smt`, `whole-nodes`, `memory-adds-cpus`, `extra-cpus`: It was given more CPUs than it asked for.

use jobsize_core::series::Metric;
use jobsize_core::text::{format_count, format_list};
use jobsize_core::{Finding, Job};

use super::predicates::ExtraCpuReason;
use super::{ADVISE_COMMAND, DiagnosisContext, RECORD_HELP, build_waste_finding, predicates};
use crate::summary::format_percent;
use jobsize_core::summary::SATURATION_FRACTION;

const STUDY_COMMAND: &str = "`jobsize study run`";

pub(super) fn check_extra_cpus(context: &DiagnosisContext) -> Option<Finding> {
    let job = context.job;
    let (specified, allocated) = (job.specified_cpus?, job.requested.cpus?);
    let prefix = format!("The job asked for {} and was given {allocated}", format_count(specified, "CPU"));
    Some(match predicates::explain_extra_cpus(job, context.site)? {
        ExtraCpuReason::WholeNodes => Finding::new_note("whole-nodes", format!("{prefix}, as it held whole nodes."))
            .with_help("Unless it needs a node to itself, drop the exclusive request or use a shared queue."),
        ExtraCpuReason::HardwareThreads => Finding::new_note(
            "smt",
            format!("{prefix}: cores come with all their hardware threads. The extra ones are not counted as idle."),
        ),
        ExtraCpuReason::MemoryCap(max_memory_per_cpu) => {
            Finding::new_note("memory-adds-cpus", format!("{prefix}, because this site gives at most {max_memory_per_cpu} with each CPU."))
                .with_help("Ask for less memory to hold fewer CPUs. Asking for fewer CPUs changes nothing.")
        }
        ExtraCpuReason::Unknown => Finding::new_note(
            "extra-cpus",
            format!(
                "{prefix}. It held whole nodes, asked for CPUs by the node or GPU (as `--mincpus` and PBS's `ncpus` do), \
                 or a cap on memory per CPU added CPUs to cover its memory."
            ),
        )
        .with_help("Drop any exclusive request, lower that count, or ask for less memory."),
    })
}

pub(super) fn check_idle_nodes(context: &DiagnosisContext) -> Option<Finding> {
    let node_count = context.job.requested.nodes?;
    let message = match context.get_complete_summary() {
        Some(summary) if summary.idle_nodes.is_empty() => return None,
        Some(summary) => format!(
            "{} of {node_count} nodes did nothing from start to end: {}.",
            summary.idle_nodes.len(),
            format_list(&summary.idle_nodes, 4)
        ),
        None if predicates::is_single_node_active(context.job) => {
            format!("The job held {node_count} nodes, but its CPU time is that of one. The others were probably idle.")
        }
        None => return None,
    };
    let help = "Only a program started on every node, as by srun or mpirun, uses them. Otherwise ask for one node.";
    Some(Finding::new_warning("idle-nodes", message).with_help(help))
}

pub(super) fn check_oversubscription(context: &DiagnosisContext) -> Option<Finding> {
    let oversubscription = context.series_summary.as_ref()?.oversubscription?;
    let message = format!(
        "For {} of the run, {:.0} threads were ready to run on {}, so they took turns.",
        format_percent(oversubscription.time_fraction),
        oversubscription.runnable_threads,
        format_count(oversubscription.cpu_count, "CPU")
    );
    let help = "Ask for more CPUs, or set the program's thread count (such as OMP_NUM_THREADS) to the CPUs it has.";
    Some(Finding::new_warning("more-threads-than-cores", message).with_help(help))
}

pub(super) fn check_idle_cores(context: &DiagnosisContext) -> Option<Finding> {
    let job = context.job;
    let (busy_cores, cpu_count, fraction) =
        (predicates::get_reliable_busy_cores(job)?, job.get_usable_cpus()?, context.efficiency.cpu?.value);
    let has_unrequested_cpus = predicates::explain_extra_cpus(job, context.site)
        .is_some_and(|reason| reason != ExtraCpuReason::HardwareThreads);
    let uses_specified_cpus =
        job.specified_cpus.is_some_and(|specified| busy_cores >= context.site.get_target() * f64::from(specified));
    let is_explained = has_unrequested_cpus && uses_specified_cpus || check_idle_nodes(context).is_some();
    if predicates::has_gpu_headroom(job, context.site) || fraction >= context.site.get_target() || is_explained {
        return None;
    }
    let low_threshold = context.site.thresholds.low_cpu_use;
    let average_text = format!(
        "On average the job kept {busy_cores:.1} of {} busy ({})",
        format_count(cpu_count, "CPU"),
        format_percent(fraction)
    );
    let sustained = context.get_complete_summary().and_then(|summary| summary.sustained_cores);
    if let Some(runnable) = context.series_summary.as_ref().and_then(|summary| summary.throttled_threads) {
        let message = format!(
            "{average_text}, though {runnable:.1} threads were ready to run. Something kept them off the CPUs."
        );
        let help = "Check whether the launcher binds them all to one core, or other work on the node takes the CPUs.";
        return Some(Finding::new_warning("threads-held-back", message).with_help(help));
    }
    if let Some(io_wait) = compute_max_io_wait(job).filter(|&wait| wait >= 0.3) {
        let message = format!("{average_text}, and waited for I/O for {} of the run.", format_percent(io_wait));
        let help = "Put its files on the node's local disk or on scratch, and read fewer, larger ones.";
        return Some(build_waste_finding(fraction, low_threshold, "waiting-for-io", message).with_help(help));
    }
    if busy_cores < 0.25 && predicates::count_allocated_gpus(job) == 0 && sustained.is_none_or(|cores| cores < 1.5) {
        let message = format!("{average_text}: it spent most of its time waiting, not computing.");
        let help = "Look for sleeps, slow files, the network, or work that ran outside the job.";
        return Some(build_waste_finding(fraction, low_threshold, "mostly-waiting", message).with_help(help));
    }
    if cpu_count < context.site.thresholds.serial_cpus.max(2) {
        return None;
    }
    if predicates::count_allocated_gpus(job) == 0
        && sustained.map_or(predicates::is_one_core(busy_cores), |cores| cores <= 1.15)
    {
        return Some(build_serial_finding(context, &average_text));
    }
    let (message, help) = match sustained {
        Some(cores) if cores >= SATURATION_FRACTION * f64::from(cpu_count) => (
            format!("{average_text}, but the work came in bursts that used {cores:.1}."),
            "Fewer CPUs would slow the bursts. Move the quiet stages to a smaller job if they are long.".into(),
        ),
        _ if busy_cores.ceil() >= f64::from(cpu_count) => return None,
        _ if job.tasks > Some(1) => (
            format!("{average_text}."),
            format!("Fewer ranks change the computation: {STUDY_COMMAND} shows how many pay off."),
        ),
        Some(cores) => {
            (format!("{average_text}, and seldom more than {cores:.1}."), format!("{ADVISE_COMMAND} lowers the CPUs."))
        }
        None if may_be_smt(job, fraction) => {
            let message =
                format!("{average_text}. That is all that a job can reach where each core counts as two CPUs.");
            return Some(Finding::new_note("smt", message).with_help(format!("{RECORD_HELP} to see its threads.")));
        }
        None => {
            (format!("{average_text}."), format!("{ADVISE_COMMAND} lowers the CPUs, and allows for work in bursts."))
        }
    };
    Some(build_waste_finding(fraction, low_threshold, "idle-cores", message).with_help(help))
}

fn build_serial_finding(context: &DiagnosisContext, average_text: &str) -> Finding {
    let help = if predicates::allocates_whole_nodes(context.job, context.site) {
        "Share the node, or run several such programs side by side in the job."
    } else if context.job.tasks > Some(1) {
        "Check that the program is started with srun or mpirun. If it has no MPI, ask for one task."
    } else {
        "Ask for 1 CPU, or give the program its thread count if it has such an option."
    };
    Finding::new_warning("serial", format!("{average_text}: this looks like a serial program.")).with_help(help)
}

/// Returns whether `fraction` suggests one thread per SMT core: about 0.5, with the specified CPU count unknown.
fn may_be_smt(job: &Job, fraction: f64) -> bool {
    job.specified_cpus.is_none()
        && job.requested.cpus.is_some_and(|cpus| cpus % 2 == 0)
        && (0.47..=0.505).contains(&fraction)
}

fn compute_max_io_wait(job: &Job) -> Option<f64> {
    let nodes = job.series.as_ref()?.nodes.iter();
    nodes.filter_map(|node| Some(node.summarise_metric(Metric::IoWait)?.mean)).reduce(f64::max)
}
