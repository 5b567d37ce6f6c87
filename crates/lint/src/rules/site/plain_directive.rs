use jobsize_script::Line;

use super::{format_policy_name, get_policy};
use crate::{Context, Diagnostic, Rule};

pub const RULE: Rule = Rule {
    name: "plain-directive",
    summary: "The site's policy wants directives in one plain form",
    explanation: "Each `#SBATCH` line comes before the first command and holds one long option with one value, made of \
        letters, digits and `_ . / % : , + = -`. So short options, bare flags, quotes, variables and trailing \
        comments all fail.",
    example: None,
    check_script,
};

fn check_script(context: &Context) -> Vec<Diagnostic> {
    if !get_policy(context).plain_directives {
        return Vec::new();
    }
    let build_diagnostic = |line: Line| {
        let option_text = line.text.trim().strip_prefix("#SBATCH")?;
        let violation = if line.start >= context.script.header_end() {
            "after the first command"
        } else {
            find_syntax_violation(option_text)?
        };
        let message = format!("{} does not allow a directive {violation}", format_policy_name(context));
        Some(
            RULE.build_error(line.get_span(), message)
                .with_help("Write one `#SBATCH --option=value` a line, above all commands."),
        )
    };
    context.script.lines().filter_map(build_diagnostic).collect()
}

fn find_syntax_violation(option_text: &str) -> Option<&'static str> {
    let Some(option) = option_text.trim_start().strip_prefix("--").filter(|_| option_text.starts_with([' ', '\t']))
    else {
        return Some("without a long option");
    };
    let value = option.trim_start_matches(|c: char| c.is_ascii_alphanumeric() || c == '-');
    let value = value.strip_prefix('=').unwrap_or(value.trim_start());
    match value.chars().find(|c| !c.is_ascii_alphanumeric() && !"_./%:,+=-".contains(*c)) {
        None if value.is_empty() || (value.starts_with("--") && !option.contains('=')) => Some("without a value"),
        None => None,
        Some(_) if value.contains('#') => Some("with a comment after it"),
        Some('"' | '\'') => Some("with quotes"),
        Some(' ' | '\t') => Some("with more than one option or value"),
        Some(_) => Some("with a character outside letters, digits and `_./%:,+=-`"),
    }
}
