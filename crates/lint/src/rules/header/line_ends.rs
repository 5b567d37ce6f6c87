use jobsize_script::{Edit, ParseErrorKind};

use super::root_cause::report_errors_of_kind;
use crate::{Context, Diagnostic, Rule};

pub const RULE: Rule = Rule {
    name: "line-ends",
    summary: "Windows or old Mac line ends",
    explanation: "sbatch and the qsub of PBS refuse a script with a CR LF pair anywhere in it. With CR alone the \
        whole file is one line, and no directive is read. `--fix` converts both to LF.",
    example: None,
    check_script,
};

fn check_script(context: &Context) -> Vec<Diagnostic> {
    let text = context.script.text();
    if text.contains('\r') && !text.contains(['\n', '\0']) {
        let newline_edits = text.match_indices('\r').map(|(offset, _)| Edit::replace(offset..offset + 1, "\n"));
        let diagnostic = RULE.build_error(None, "lines end in CR alone, so the whole script is read as one line");
        return vec![diagnostic.with_help("Save it with Unix line ends (LF).").with_fix(newline_edits)];
    }
    let is_text = !text.contains('\0');
    report_errors_of_kind(&RULE, context, ParseErrorKind::CrlfLineEndings, |_, diagnostic| {
        let deletions = text.match_indices("\r\n").map(|(offset, _)| Edit::delete(offset..offset + 1));
        diagnostic.with_help("Save it with Unix line ends (LF).").with_fix(deletions.filter(|_| is_text))
    })
}
