use jobsize_core::Dialect;
use jobsize_script::{ParseErrorKind, sbatch_options};

use super::root_cause::report_errors_of_kind;
use crate::{Context, Diagnostic, Rule};

pub const RULE: Rule = Rule {
    name: "stray-word",
    summary: "A word that belongs to no option",
    explanation: "Each word of a directive must be an option or its value. The usual causes are a blank inside a \
        value, missing dashes, and prose on a line that starts with `#SBATCH`, `#SLURM` or `#PBS`.",
    example: Some(("#SBATCH --job-name=first try", "#SBATCH --job-name=first-try")),
    check_script,
};

fn check_script(context: &Context) -> Vec<Diagnostic> {
    let script = context.script;
    report_errors_of_kind(&RULE, context, ParseErrorKind::UnexpectedWord, |error, diagnostic| {
        let Some(span) = &error.span else {
            return diagnostic.with_help("After `--`, give only options; the script goes before it.");
        };
        let line = script.get_line_at(span.start);
        let is_first = !script.text()[line.start..span.start].contains('-');
        let name = error.word.split('=').next().unwrap_or("");
        diagnostic.with_help(match script.dialect {
            Dialect::Slurm if sbatch_options().any(|option_name| option_name == name) => {
                format!("Write `--{}`.", error.word)
            }
            Dialect::Pbs if error.word.contains('=') => {
                "List resources after `-l`, joined by commas with no blanks.".into()
            }
            _ if is_first => "If this line is a comment, put a blank after its `#`.".into(),
            _ => "A value can hold no blanks unless it is in quotes.".into(),
        })
    })
}
