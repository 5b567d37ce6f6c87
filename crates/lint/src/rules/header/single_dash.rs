use jobsize_script::{Edit, Span};

use super::root_cause::{find_single_dash_option, list_directive_lines};
use crate::{Context, Diagnostic, Rule};

pub const RULE: Rule = Rule {
    name: "single-dash",
    summary: "A long option with one dash",
    explanation: "sbatch reads `-mem=4G` as `-m em=4G`, and `-output=log` as a log called `utput=log`. `--fix` adds \
        the dash.",
    example: Some(("#SBATCH -output=run.log", "#SBATCH --output=run.log")),
    check_script,
};

fn check_script(context: &Context) -> Vec<Diagnostic> {
    let build_diagnostic = |span: Span| {
        let option_text = &context.script.text()[span.clone()];
        let message = format!("sbatch reads `{option_text}` as the one-letter option `{}`", &option_text[..2]);
        RULE.build_error(span.clone(), message)
            .with_help(format!("Write `-{option_text}`."))
            .with_fix([Edit::insert(span.start, "-")])
    };
    list_directive_lines(context.script)
        .filter_map(|line| find_single_dash_option(&line))
        .map(build_diagnostic)
        .collect()
}
