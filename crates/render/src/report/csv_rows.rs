//! Writes jobs as CSV rows.

use std::io::{self, Write};
use std::sync::LazyLock;

use jobsize_advise::summary::{Efficiency, UsageRatio};
use jobsize_core::Job;
use jobsize_core::columns::{COLUMNS, Column};

use crate::csv::Writer;

/// The columns with a fixed position, which scripts rely on. The rest of `COLUMNS` follow in their own order.
const LEADING_COLUMNS: &str = "id name user account queue state exit_code submitted started ended nodes cpus gpus \
    mem_bytes limit_seconds used_seconds used_cpu_seconds used_mem_bytes mem_bound \
    time_efficiency cpu_efficiency mem_efficiency gpu_busy gpu_mem_bytes";

pub static CSV_HEADER: LazyLock<Vec<&str>> = LazyLock::new(|| {
    let leading: Vec<_> = LEADING_COLUMNS.split(' ').collect();
    let trailing = COLUMNS.iter().filter(|column| column.fits_report() && !leading.contains(&column.name));
    leading.iter().copied().chain(trailing.map(|column| column.name)).collect()
});

enum CellSource {
    Job(&'static Column),
    Efficiency(fn(&Efficiency) -> Option<UsageRatio>),
}

/// One entry for each name in `CSV_HEADER`.
static CELL_SOURCES: LazyLock<Vec<CellSource>> = LazyLock::new(|| {
    let find_source = |name| match name {
        "time_efficiency" => CellSource::Efficiency(|efficiency| efficiency.time),
        "cpu_efficiency" => CellSource::Efficiency(|efficiency| efficiency.cpu),
        "mem_efficiency" => CellSource::Efficiency(|efficiency| efficiency.memory),
        _ => CellSource::Job(COLUMNS.iter().find(|column| column.name == name).expect("the name is in COLUMNS")),
    };
    CSV_HEADER.iter().copied().map(find_source).collect()
});

pub fn write_csv_row(out: &mut Writer<impl Write>, job: &Job) -> io::Result<()> {
    let efficiencies = Efficiency::from_job(job);
    for source in CELL_SOURCES.iter() {
        match source {
            CellSource::Job(column) => out.write_cell(&(column.get)(job)),
            CellSource::Efficiency(get_share) => {
                out.push_decimal(get_share(&efficiencies).map(|efficiency| efficiency.value))
            }
        };
    }
    out.end_row()
}
