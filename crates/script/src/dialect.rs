//! Detects a script's scheduler dialect.

use jobsize_core::Dialect;

use crate::{Submission, lines};

pub fn detect_dialect(text: &str, scheduler: Option<Dialect>, submission: &Submission) -> Dialect {
    let filter_lines_by_prefix = |prefix: &'static str| {
        let lines = lines::split_lines(text).map(|line| line.text.trim_start_matches('\u{feff}').trim_ascii_start());
        lines.filter_map(move |line| line.strip_prefix(prefix))
    };
    let has_pbs = filter_lines_by_prefix("#PBS").next().is_some();
    let has_sbatch = filter_lines_by_prefix("#SBATCH").next().is_some();
    // The body of a PBS script may generate a Slurm script, so the header takes precedence.
    let has_header_prefix = |prefix| {
        lines::split_lines(text).take_while(lines::Line::is_blank_or_comment).any(|line| line.text.starts_with(prefix))
    };
    match scheduler {
        Some(Dialect::Slurm) => Dialect::Slurm,
        Some(pbs_dialect @ (Dialect::Pbs | Dialect::Torque)) if has_pbs || !has_sbatch => pbs_dialect,
        _ if has_sbatch && (has_header_prefix("#SBATCH") || !has_header_prefix("#PBS")) => Dialect::Slurm,
        _ if has_pbs || submission.options.iter().any(|option| option.starts_with("-l")) => {
            let options = submission.options.iter().map(String::as_str);
            detect_pbs_variant(text, filter_lines_by_prefix("#PBS").chain(options))
        }
        None | Some(Dialect::Pbs | Dialect::Torque) => Dialect::Slurm,
    }
}

fn detect_pbs_variant<'a>(text: &str, directives: impl Iterator<Item = &'a str>) -> Dialect {
    let (mut has_pbs_syntax, mut has_torque_syntax) = (text.contains("PBS_ARRAY_INDEX"), text.contains("PBS_ARRAYID"));
    for word in directives.flat_map(|line| line.split([' ', '\t', ',', '"', '\''])) {
        let resource = word.trim_start_matches("-l").split_once('=').map(|(name, _)| name);
        has_pbs_syntax |= word == "-J" || matches!(resource, Some("select" | "place" | "ngpus"));
        has_torque_syntax |= matches!(word, "-t" | "-d" | "-w" | "-L" | "-F" | "-n")
            || matches!(resource, Some("nodes" | "procs" | "feature"));
    }
    if has_torque_syntax && !has_pbs_syntax { Dialect::Torque } else { Dialect::Pbs }
}

impl crate::Script {
    /// Returns the unsupported scheduler for which the script was written, and its first directive.
    pub fn find_other_scheduler(&self) -> Option<(&'static str, crate::Span)> {
        let has_own_directive =
            self.lines().any(|line| ["#SBATCH", "#PBS"].iter().any(|prefix| line.text.starts_with(prefix)));
        let name_scheduler = |line: crate::Line| match line.text.split_ascii_whitespace().take(2).collect::<Vec<_>>()[..]
        {
            ["#BSUB", option] if option.starts_with('-') => Some(("LSF", line.get_span())),
            ["#$", option] if option.starts_with('-') => Some(("Grid Engine", line.get_span())),
            _ => None,
        };
        self.lines().filter(|_| !has_own_directive).find_map(name_scheduler)
    }
}
