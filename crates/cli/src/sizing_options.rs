//! The options that `advise` and `submit` share.

use std::path::PathBuf;

use anyhow::{Context as _, Result};
use jobsize_app::evidence::Options;
use jobsize_core::State;
use jobsize_model::Risk;

#[derive(clap::Args)]
pub struct SizingOptions {
    /// How much more work the next run does than the measured ones: 1.5 is half as much again
    #[arg(long, value_name = "FACTOR", value_parser = parse_work_factor)]
    work: Option<f64>,
    /// How much longer the next run is than the measured ones, at the same size
    #[arg(long, value_name = "FACTOR", value_parser = parse_work_factor)]
    time_factor: Option<f64>,
    /// How the runs end by design, as with `# jobsize: expect`: timeout or cancelled
    #[arg(long, value_name = "STATE", value_parser = parse_expected_state)]
    expect: Option<State>,
    /// The next run's input file or directory; runs are compared by its size (can be repeated)
    #[arg(long, value_name = "PATH")]
    input: Vec<PathBuf>,
    /// The share of runs that the advice may kill, as 0.02 or 2%
    #[arg(long, value_name = "SHARE", default_value_t)]
    risk: Risk,
}

impl SizingOptions {
    pub fn to_options(&self) -> Options {
        Options {
            work: self.work,
            time_factor: self.time_factor,
            expected_state: self.expect,
            input: self.input.clone(),
            risk: self.risk,
        }
    }
}

fn parse_expected_state(text: &str) -> Result<State> {
    jobsize_script::parse_expected_state(text).context("write timeout or cancelled")
}

fn parse_work_factor(text: &str) -> Result<f64> {
    let factor = text.trim().trim_end_matches(['x', '×']).replace(',', ".").parse().ok();
    factor
        .filter(|factor| (0.001..=1e6).contains(factor))
        .context("write a number between 0.001 and 1000000, such as 1.5")
}
