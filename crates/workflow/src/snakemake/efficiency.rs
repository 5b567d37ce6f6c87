//! Reads the Slurm executor's efficiency report, which has a row for each job step and no state.

use std::collections::BTreeMap;

use jobsize_advise::workflow::JobName;
use jobsize_core::job::Caveat;
use jobsize_core::usage::{Measurement, Memory, MemoryMetric, Source};
use jobsize_core::{Bytes, CpuTime, Job, Seconds, State};
use jobsize_sched::{Input, Result, Sink};

use crate::table::{Header, parse_cell, parse_decimal};

pub fn is_header(header: &Header) -> bool {
    header.count_columns("jobid elapsed_sec totalcpu_sec maxrss_mb requestedmem_mb") > 3
}

pub fn read_efficiency_report(input: &mut Input, sink: &mut Sink) -> Result<()> {
    let mut jobs: BTreeMap<String, Job> = BTreeMap::new();
    let read_row = |get_cell: &dyn Fn(&str) -> String| {
        let id = get_cell("jobid").split(['.', ',']).next().unwrap_or_default().to_owned();
        if !id.starts_with(|c: char| c.is_ascii_digit()) {
            return Err(format!("JobID cannot be \"{id}\""));
        }
        let mut job = jobs.get(&id).cloned().unwrap_or_else(|| Job { id: id.as_str().into(), ..Job::default() });
        add_row(&mut job, get_cell)?;
        jobs.insert(id, job);
        Ok(())
    };
    Header::read(input, is_header)?.for_each_row(input, read_row, |line, cause| sink.report_unreadable(line, cause))?;
    for mut job in jobs.into_values() {
        let is_over_limit =
            job.requested.mem_bytes.is_some_and(|limit| job.used.get_peak_memory() >= Some(limit.times(0.99)));
        job.state = if is_over_limit { State::OutOfMemory } else { State::Completed };
        job.add_caveat(Caveat::StatusAssumed);
        sink.push_job(job)?;
    }
    Ok(())
}

/// Raises each value of `job` to that of a row. The executor runs one step for each job.
fn add_row(job: &mut Job, get_cell: &dyn Fn(&str) -> String) -> Result<(), String> {
    let parse_amount = |column| parse_cell(column, &get_cell(column), parse_decimal);
    let parse_size = |column| parse_amount(column).map(|amount| amount.map(|mebibytes| Bytes::MIB.times(mebibytes)));
    match get_cell("rulename") {
        comment if JobName::parse(&comment).is_some() => job.name = comment.into(),
        rule if !rule.is_empty() => job.name = format!("rule_{rule}").into(),
        _ => {}
    }
    let Job { requested, used, .. } = job;
    requested.cpus = requested.cpus.max(parse_amount("ncpus")?.map(|count| count as u32));
    requested.nodes = requested.nodes.max(parse_amount("nnodes")?.map(|count| count as u32));
    requested.mem_bytes = requested.mem_bytes.max(parse_size("requestedmem_mb")?);
    used.elapsed = used.elapsed.max(parse_amount("elapsed_sec")?.map(|seconds| Seconds(seconds.ceil() as u64)));
    let cpu_time = used.cpu.map(|cpu| cpu.value).max(parse_amount("totalcpu_sec")?.map(CpuTime::from));
    used.cpu = cpu_time.map(|time| Measurement::new_exact(time, Source::Accounting));
    let peak = used.get_peak_memory().max(parse_size("maxrss_mb")?);
    used.memory =
        peak.map(|peak| Memory::from_total(Measurement::new_exact(peak, Source::Accounting), MemoryMetric::Unknown));
    Ok(())
}
