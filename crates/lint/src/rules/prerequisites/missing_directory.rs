use jobsize_script::body::prerequisites::{Prerequisite, PrerequisiteKind};

use crate::{Context, Diagnostic, Rule};

pub const RULE: Rule = Rule {
    name: "missing-directory",
    summary: "A directory that the job enters or writes to, and that does not exist",
    explanation: "It covers `cd`, `--chdir` and the directory of a `>` redirection, and runs only on the cluster. It is \
        silent inside a branch or loop, after a `mkdir` of that path or any program that could create it, for a job \
        that waits for another, and for a node's own disk, such as `/tmp`.",
    example: None,
    check_script,
};

fn check_script(context: &Context) -> Vec<Diagnostic> {
    let build_diagnostic = |Prerequisite { kind, path, span }| {
        let effect = match kind {
            PrerequisiteKind::OutputDirectory => "the command can't write its output",
            _ => "the job would stop, or go on in the wrong directory",
        };
        RULE.build_warning(span, format!("there is no directory `{}`, so {effect}", path.display()))
            .with_help("Correct the path, or create it with `mkdir -p`.")
    };
    super::find_missing(context, &[PrerequisiteKind::WorkingDirectory, PrerequisiteKind::OutputDirectory])
        .into_iter()
        .map(build_diagnostic)
        .collect()
}
