use jobsize_core::{Dialect, Severity};
use jobsize_script::Directive;

use crate::{Context, Diagnostic, Rule};

pub const RULE: Rule = Rule {
    name: "log-folder",
    summary: "A log in a directory that does not exist",
    explanation: "Before 23.02, Slurm fails such a job at once and leaves no log; a `mkdir` in the script comes too \
        late. PBS loses the log at the end, so there a `mkdir` is in time. A relative path is looked up \
        from the current directory or `--chdir`, as at submission. An absolute one gets only a note, as it \
        may exist on the compute nodes. Off the cluster it is reported only with `--pedantic`.",
    example: None,
    check_script,
};

fn check_script(context: &Context) -> Vec<Diagnostic> {
    let script = context.script;
    let (is_directory_created, log_directory, effect) = match script.dialect {
        Dialect::Slurm => (
            context.site.scheduler.parse_release() >= Some((23, 2)),
            script.get_value("chdir"),
            "the job may fail at once, with no log",
        ),
        Dialect::Pbs | Dialect::Torque => {
            (script.get_body().filter_by_program(&["mkdir"]).next().is_some(), None, "the log will be lost")
        }
    };
    let missing_directories = |name| {
        let log = script.get_directive(name).filter(|_| !is_directory_created)?;
        let (directory, _) = log.get_value_text().rsplit_once('/').filter(|(directory, _)| !directory.is_empty())?;
        let working_directory = log_directory.filter(|_| !directory.starts_with('/'));
        let path = working_directory
            .map_or(directory.to_owned(), |working_directory| format!("{working_directory}/{directory}"));
        let is_literal_path = !path.contains(['%', '$', '~', ':', '^', '<', '{', '[', '`']);
        (is_literal_path && context.file_system.is_directory_missing(&path)).then_some((path, log))
    };
    let mut missing_directories: Vec<_> = ["output", "error"].into_iter().filter_map(missing_directories).collect();
    missing_directories.dedup_by_key(|(path, _)| path.clone());
    let build_diagnostic = |(path, log): (String, &Directive)| {
        let severity = if path.starts_with('/') { Severity::Note } else { Severity::Warning };
        let diagnostic = RULE.build_diagnostic(
            severity,
            log.get_value_span(),
            format!("there is no directory `{path}` here, so {effect}"),
        );
        diagnostic
            .with_help("Create it before you submit.")
            .with_optional(context.file_system.get_cluster_home().is_none())
    };
    missing_directories.into_iter().map(build_diagnostic).collect()
}
