use jobsize_script::{Edit, Span};

use super::root_cause::{find_misplaced_equals, list_directive_lines};
use crate::{Context, Diagnostic, Rule};

pub const RULE: Rule = Rule {
    name: "misplaced-equals",
    summary: "Blanks beside `=`, or `=` after a one-letter option",
    explanation: "A blank ends a word, so `--mem = 4G` sets the memory to `=`. A one-letter option takes no `=`, so \
        `-p=gpu` names the partition `=gpu`. `--fix` mends both.",
    example: Some(("#SBATCH --mem = 4G\n#SBATCH -c=4", "#SBATCH --mem=4G\n#SBATCH -c 4")),
    check_script,
};

fn check_script(context: &Context) -> Vec<Diagnostic> {
    let build_diagnostic = |(span, replacement): (Span, &str)| {
        let message = if replacement == "=" {
            "there may be no blanks beside `=`"
        } else {
            "a one-letter option takes no `=`: it becomes part of the value"
        };
        RULE.build_error(span.clone(), message).with_fix([Edit::replace(span, replacement)])
    };
    let dialect = context.script.dialect;
    list_directive_lines(context.script)
        .filter_map(|line| find_misplaced_equals(&line, dialect))
        .map(build_diagnostic)
        .collect()
}
