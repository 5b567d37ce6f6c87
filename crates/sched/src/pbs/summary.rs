//! Builds a PBS or Torque job from the fields of a summary.

use jobsize_core::job::Caveat;
use jobsize_core::site::SummaryField;
use jobsize_core::usage::Source;
use jobsize_core::{Dialect, State};

use super::attributes::{Attributes, Field, Group};
use super::exit_status::Limit;
use super::records::{JobAssembler, Stage};
use crate::Result;
use crate::summaries::Summary;

const FIELDS: [(SummaryField, Field); 17] = [
    (SummaryField::Id, Field::Id),
    (SummaryField::Name, Field::Name),
    (SummaryField::User, Field::User),
    (SummaryField::Account, Field::Account),
    (SummaryField::Queue, Field::Queue),
    (SummaryField::ExitCode, Field::ExitStatus),
    (SummaryField::Nodes, Field::NodeCount),
    (SummaryField::Cpus, Field::Cpus),
    (SummaryField::Gpus, Field::Gpus),
    (SummaryField::GpuType, Field::GpuType),
    (SummaryField::MemoryLimit, Field::Memory),
    (SummaryField::TimeLimit, Field::Walltime),
    (SummaryField::GpuPercent, Field::UsedGpuPercent),
    (SummaryField::GpuMemory, Field::UsedGpuMemory),
    (SummaryField::Memory, Field::UsedMemory),
    (SummaryField::CpuTime, Field::UsedCpuTime),
    (SummaryField::Elapsed, Field::UsedWalltime),
];

fn build_attributes(summary: &Summary) -> Attributes {
    let mut attributes = Attributes::new();
    attributes.has_pbs_attribute = summary.format.dialect == Dialect::Pbs;
    attributes.has_torque_attribute = summary.format.dialect == Dialect::Torque;
    for (summary_field, field) in FIELDS {
        let Some(text) = summary.get_text(summary_field) else { continue };
        let is_time = matches!(field, Field::Walltime | Field::UsedWalltime | Field::UsedCpuTime);
        // A remark may follow a value, as in `271 (Linux Signal 15)`, and a blank may precede a unit.
        let value = match crate::summaries::parse_time(text).filter(|_| is_time) {
            Some(time) => (time.0 / 1000).to_string(),
            None => text.split('(').next().unwrap_or(text).replace(' ', ""),
        };
        attributes.set(field, value.as_bytes());
    }
    let lists = [(SummaryField::ResourcesRequested, Group::Limits), (SummaryField::ResourcesUsed, Group::Usage)];
    let listed = lists.into_iter().flat_map(|(field, group)| {
        let items = summary.get_text(field).unwrap_or_default().split(',');
        items.filter_map(move |item| Some((group, item.split_once('=')?)))
    });
    let own_lines = summary.lines.iter().filter_map(|line| Some((Group::Job, line.split_once([':', '='])?)));
    for (group, (key, value)) in listed.chain(own_lines) {
        if let Some(field) =
            attributes.resolve_nested_field(group, key.trim().as_bytes()).filter(|&field| !attributes.contains(field))
        {
            attributes.set(field, value.as_bytes());
        }
    }
    attributes
}

/// Returns whether `attributes` have the last value of their format, so that the summary is not truncated.
fn has_usage(summary: &Summary, attributes: &Attributes) -> bool {
    attributes.contains(Field::UsedWalltime)
        || summary.format.memory_rounding.is_some() && attributes.contains(Field::UsedMemory)
}

pub(crate) fn has_summary_usage(summary: &Summary) -> bool {
    has_usage(summary, &build_attributes(summary))
}

pub(crate) fn emit_summary_job(summary: &Summary, records: &mut JobAssembler) -> Result<()> {
    let attributes = build_attributes(summary);
    if !has_usage(summary, &attributes) {
        if attributes.contains(Field::UsedCpuTime) {
            records.sink.report_unreadable(summary.start_line, "the job's summary is truncated");
        }
        return Ok(());
    }
    let mut job = records.build_job(&attributes, Stage::Ended, Source::Summary);
    if !attributes.contains(Field::ExitStatus) {
        super::exit_status::infer_final_state(&mut job);
    }
    if let Some(limit) = Limit::from_log(summary.kill_messages.as_bytes()) {
        limit.mark_exceeded(&mut job);
        job.caveats.retain(|&caveat| caveat != Caveat::StatusAssumed);
    } else if summary.kill_messages.contains("exceeding jobfs") {
        job.state = State::Failed;
        job.add_caveat(Caveat::ScratchLimit);
    }
    if let Some((memory, rounding)) = job.used.memory.as_mut().zip(summary.format.memory_rounding) {
        memory.max_per_node = memory.peak.value + rounding;
        memory.upper_bound = Some(memory.max_per_node);
    }
    records.push_job(job)
}
