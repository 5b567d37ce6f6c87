use jobsize_core::Bytes;
use jobsize_script::{Edit, ParseErrorKind};

use super::root_cause::report_errors_of_kind;
use crate::{Context, Diagnostic, Rule};

pub const RULE: Rule = Rule {
    name: "bad-size",
    summary: "A size that the scheduler refuses",
    explanation: "Sizes are whole numbers with a unit: `K`, `M`, `G` or `T` for Slurm, and `kb`, `mb`, `gb` or `tb` \
        for PBS. All are powers of 1024. `--fix` rewrites fractions and `GiB`, rounding up to a MiB.",
    example: Some(("#SBATCH --mem=2.5G", "#SBATCH --mem=2560M")),
    check_script,
};

fn check_script(context: &Context) -> Vec<Diagnostic> {
    report_errors_of_kind(&RULE, context, ParseErrorKind::InvalidSize, |error, diagnostic| {
        match parse_lenient_size(&error.word) {
            Some(size) => {
                let corrected = size.format_for_dialect(context.script.dialect);
                diagnostic
                    .with_help(format!("Write `{corrected}`."))
                    .with_fix(error.span.clone().map(|span| Edit::replace(span, corrected)))
            }
            None => diagnostic,
        }
    })
}

fn parse_lenient_size(text: &str) -> Option<Bytes> {
    let (number, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.')?);
    let unit = unit.trim().to_ascii_lowercase();
    let letter = ["ib", "i", "b", ""].iter().find_map(|suffix| unit.strip_suffix(suffix))?;
    let (_, unit) = [("m", Bytes::MIB), ("g", Bytes::GIB), ("t", Bytes::TIB)]
        .into_iter()
        .find(|(candidate, _)| *candidate == letter)?;
    Some(unit.times(number.parse().ok().filter(|number| (0.001..1e6).contains(number))?).round_up(Bytes::MIB))
}
