//! Snakemake's logs, benchmarks and Slurm efficiency reports, and its profile.

mod benchmark;
mod efficiency;
mod log;
mod profile;
mod resources;
mod rule_names;

pub(crate) use benchmark::{Benchmark, attach_benchmarks, read_benchmark};
pub(crate) use efficiency::read_efficiency_report;
use jobsize_core::Bytes;
pub use log::LoggedRun;
pub(crate) use log::read_log;
pub use profile::{format_profile, is_profile};
pub use rule_names::RuleNames;

use crate::Format;
use crate::table::Header;

/// A cluster job runs two Snakemake processes of about 130 MiB each beside the rule's command.
pub(crate) const MEMORY_OVERHEAD: Bytes = Bytes(300 << 20);

pub(crate) fn detect_format(head: &[u8]) -> Option<Format> {
    match Header::find(head, |header| benchmark::is_header(header) || efficiency::is_header(header)) {
        Some(header) if efficiency::is_header(&header) => Some(Format::SnakemakeEfficiencyReport),
        Some(_) => Some(Format::SnakemakeBenchmark),
        None if benchmark::is_json(head) => Some(Format::SnakemakeBenchmark),
        None => log::matches_format(head).then_some(Format::SnakemakeLog),
    }
}
