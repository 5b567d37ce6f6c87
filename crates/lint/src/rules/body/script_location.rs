use crate::{Context, Diagnostic, Rule};

pub const RULE: Rule = Rule {
    name: "script-location",
    summary: "A path worked out from the script's own",
    explanation: "The scheduler runs a copy of the script from its spool directory, so `dirname \"$0\"` does not lead \
        to the files beside the original.",
    example: Some(("#SBATCH -t 10\ncd \"$(dirname \"$0\")\"", "#SBATCH -t 10\ncd \"$SLURM_SUBMIT_DIR\"")),
    check_script,
};

fn check_script(context: &Context) -> Vec<Diagnostic> {
    let (script, body) = (context.script, context.script.get_body());
    let variable = script.dialect.syntax().submit_directory_variable;
    // A script that reads job variables can detect that it runs from the spool directory.
    let is_exempt =
        script.directives.is_empty() || [variable, "SLURM_JOB_ID"].iter().any(|name| body.uses_variable(name));
    let is_script_path = |text: &str| text.contains("$0") || text.contains("${0}") || text.contains("BASH_SOURCE");
    let dirname_call = body
        .filter_by_program(&["dirname"])
        .find(|command| !is_exempt && command.words.iter().any(|word| is_script_path(&word.text)));
    let diagnostic = dirname_call.map(|dirname_call| {
        RULE.build_warning(
            dirname_call.span.clone(),
            "in a job this is the scheduler's spool directory, not the script's",
        )
    });
    diagnostic
        .map(|diagnostic| {
            diagnostic.with_help(format!("Use `${variable}`, the directory that the job was submitted from."))
        })
        .into_iter()
        .collect()
}
