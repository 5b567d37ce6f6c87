//! Reads the records of Nextflow and Snakemake runs, joins them with a scheduler's, and formats each engine's config.
//!
//! It opens no file: the caller supplies each [`Input`].

mod command;
mod join;
pub mod nextflow;
mod records;
pub mod snakemake;
mod table;

use jobsize_sched::{Input, ReadStats, Result, Sink};
pub use join::JoinedRuns;
pub use records::Records;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    NextflowTrace,
    NextflowReport,
    NextflowLog,
    SnakemakeLog,
    SnakemakeBenchmark,
    SnakemakeEfficiencyReport,
}

/// Returns the format of the file that starts with `head`, if it is a workflow's.
pub fn detect_format(head: &[u8]) -> Option<Format> {
    nextflow::detect_format(head).or_else(|| snakemake::detect_format(head))
}

impl Records {
    /// Adds the tasks in `input`, which is the file `path` in `format`. `poll_interval` is as for [`Sink::new`].
    pub fn read_file(
        &mut self,
        format: Format,
        path: &std::path::Path,
        input: &mut Input,
        poll_interval: Option<jobsize_core::Seconds>,
    ) -> Result<ReadStats> {
        let mut accounted_jobs = Vec::new();
        let mut collect_job = |job| {
            accounted_jobs.push(job);
            Ok(())
        };
        let mut sink = Sink::new(poll_interval, &mut collect_job);
        self.start_file(format);
        match format {
            Format::NextflowTrace => nextflow::read_trace(input, self, &mut sink),
            Format::NextflowReport => nextflow::read_report(input, self, &mut sink),
            Format::NextflowLog => nextflow::read_log(input, self, &mut sink),
            Format::SnakemakeLog => snakemake::read_log(input, path, self, &mut sink),
            Format::SnakemakeBenchmark => snakemake::read_benchmark(input, path, self, &mut sink),
            Format::SnakemakeEfficiencyReport => snakemake::read_efficiency_report(input, &mut sink),
        }?;
        let stats = sink.stats;
        self.efficiency_jobs.append(&mut accounted_jobs);
        Ok(stats)
    }
}
