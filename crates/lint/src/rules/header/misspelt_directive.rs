use jobsize_core::Dialect;
use jobsize_script::{Edit, Line};

use super::root_cause::is_typographic;
use crate::suggest::find_closest_name;
use crate::{Context, Diagnostic, Rule};

pub const RULE: Rule = Rule {
    name: "misspelt-directive",
    summary: "A line that looks like a directive but is a comment",
    explanation: "sbatch reads only lines that start with `#SBATCH` in column one, in capitals; qsub allows blanks \
        before `#PBS`. `--fix` mends indentation and letter case. `##SBATCH` is the usual way to turn a \
        line off and is never reported; `# SBATCH` is often meant so, and is a note. For a name, mail, a log or an \
        array it is reported only with `--pedantic`.",
    example: Some(("#SBTACH --mem=8G", "#SBATCH --mem=8G")),
    check_script,
};

/// Options that people often turn off, and without which a job gets the same resources.
const NON_RESOURCE_OPTIONS: [&str; 10] =
    ["-J", "--job-name", "--mail-type", "--mail-user", "-a", "--array", "-o", "--output", "-e", "--error"];

fn check_script(context: &Context) -> Vec<Diagnostic> {
    let script = context.script;
    let header = script.lines().take_while(|line| line.start <= script.header_end());
    header.filter_map(|line| check_directive_prefix(&line, script.dialect)).collect()
}

fn check_directive_prefix(line: &Line, dialect: Dialect) -> Option<Diagnostic> {
    let name = dialect.syntax().directive_prefix.trim_start_matches('#');
    let dashes = line.text.match_indices(|c| c == '-' || is_typographic(c));
    let prefix = dashes.map(|(index, _)| &line.text[..index]).find(|prefix| prefix.ends_with([' ', '\t']))?;
    let (actual_prefix, span) = (prefix.trim_ascii(), line.start..line.start + prefix.trim_ascii_end().len());
    let fix_edits = [Edit::replace(span.clone(), format!("#{name}"))];
    let message = format!("this line is ignored: it starts with `{actual_prefix}`, not `#{name}`");
    let help = format!("Write `#{name}`, or `##{name}` to turn the line off.");
    match actual_prefix.strip_prefix('#') {
        Some(word) if word == name => (dialect == Dialect::Slurm && line.get_indent_width() > 0).then(|| {
            let diagnostic =
                RULE.build_error(span, "this line is ignored: sbatch reads only directives that are not indented");
            diagnostic.with_help("Start it in column one.").with_fix(fix_edits)
        }),
        Some(word) if word.eq_ignore_ascii_case(name) => {
            Some(RULE.build_error(span, message).with_help(help).with_fix(fix_edits))
        }
        Some(word) if word.trim_start_matches([' ', '!', '$']) == name => {
            let option = line.text[prefix.len()..].split(['=', ' ', '\t']).next().unwrap_or_default();
            let is_harmless = word.starts_with(' ') && NON_RESOURCE_OPTIONS.contains(&option);
            Some(RULE.build_note(span, message).with_help(help).with_optional(is_harmless))
        }
        // A comment that shows how to submit the script.
        Some(word)
            if word.trim_start() != word
                && word.trim_start_matches([' ', '\t', '$']) == dialect.syntax().submit_command =>
        {
            None
        }
        // Any other text before `name` is an intentional way to comment out the directive.
        Some(word) if word.ends_with(name) || word.starts_with(name) || word.len() < 3 => None,
        Some(word) => find_closest_name(word, [name]).map(|_| RULE.build_error(span, message).with_help(help)),
        None => (actual_prefix == name).then(|| {
            RULE.build_error(span, format!("`{name}` has lost its `#`, so it runs as a command")).with_fix(fix_edits)
        }),
    }
}
