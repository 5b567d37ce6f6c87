//! Reads job scripts within the limits on input.

use std::path::Path;

use anyhow::{Result, ensure};
use jobsize_core::Bytes;
use jobsize_script::Submission;
use jobsize_script::body::{MAX_SUBSTITUTION_DEPTH, exceeds_nesting_limit};

use crate::{Application, files};

/// Far above the size of any real header, even one that lists thousands of hosts.
const MAX_DIRECTIVE_SIZE: Bytes = Bytes(128 << 10);
/// Limits the terms of a PBS `select` or `nodes` request, since each is placed and sized against the others.
const MAX_TERM_COUNT: usize = 1024;

/// Reads the job script at `path`. Every command uses this function, so that all enforce the same limits.
pub fn read_script(path: &Path) -> Result<Vec<u8>> {
    let bytes = files::read_small_file(path)?;
    let is_directive = |line: &&[u8]| [&b"#SBATCH"[..], b"#PBS"].iter().any(|prefix| line.starts_with(prefix));
    let directives = bytes.split(|byte| *byte == b'\n').map(<[u8]>::trim_ascii_start).filter(is_directive);
    let pbs_lines = directives.clone().filter(|line| line.starts_with(b"#PBS"));
    ensure!(
        pbs_lines.flatten().filter(|byte| **byte == b'+').count() < MAX_TERM_COUNT,
        "{} joins more terms with `+` than the limit of {MAX_TERM_COUNT}",
        path.display()
    );
    let size = Bytes(directives.map(|line| line.len() as u64).sum());
    ensure!(
        size <= MAX_DIRECTIVE_SIZE,
        "{} has {size} of directives, over the limit of {MAX_DIRECTIVE_SIZE}",
        path.display()
    );
    ensure!(
        !exceeds_nesting_limit(&bytes),
        "{} nests more substitutions than the limit of {MAX_SUBSTITUTION_DEPTH}",
        path.display()
    );
    Ok(bytes)
}

/// Returns `options` with the `SBATCH_*` variables that apply beside them.
pub fn build_submission(app: &Application, options: &[String]) -> Submission {
    let variables = app.config.variables.iter().filter(|(name, _)| jobsize_script::sbatch_reads(name));
    Submission {
        options: options.to_vec(),
        environment: variables.map(|(name, value)| (name.clone(), value.clone())).collect(),
    }
}
