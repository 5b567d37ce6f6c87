use jobsize_script::Line;

use crate::{Context, Diagnostic, Rule};

pub const RULE: Rule = Rule {
    name: "dollar-assignment",
    summary: "A `$` before the name in an assignment",
    explanation: "The shell expands the name first, so the variable is never set. A variable that the script assigns may \
        hold a name, and is passed over.",
    example: Some(("export $OMP_NUM_THREADS=1", "export OMP_NUM_THREADS=1")),
    check_script,
};

fn check_script(context: &Context) -> Vec<Diagnostic> {
    let body = context.script.get_body();
    let check_line = |line: Line| {
        let statement = line.text.trim_start();
        let (name, _) =
            statement.strip_prefix("export ").unwrap_or(statement).trim_start().strip_prefix('$')?.split_once('=')?;
        let is_constant_name = name.starts_with(|c: char| c.is_ascii_uppercase())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        let is_assigned = body.assignments.iter().any(|assignment| assignment.name == name);
        (is_constant_name && !is_assigned).then(|| {
            RULE.build_warning(line.get_span(), format!("`${name}=` does not set {name}")).with_help("Remove the `$`.")
        })
    };
    context.script.lines().filter(|_| body.is_shell).filter_map(check_line).collect()
}
