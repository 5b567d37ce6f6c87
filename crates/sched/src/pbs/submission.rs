//! Submission metadata of a job: working directory, qsub command line and log paths.

use jobsize_core::job::Submission;

use super::attributes::{Attributes, Field};

/// qsub's options that take a value, in either dialect.
const OPTIONS_WITH_VALUE: &str = "aAbcCdDeFjJkKlLmMNopPqrRStTuvwW";

pub(super) fn read_submission(attributes: &Attributes) -> Option<Box<Submission>> {
    let get_log_path = |field| attributes.get_text(field).map(|path| strip_host_prefix(&path).to_owned());
    // Older servers wrap each argument in an XML tag.
    let arguments = attributes.get_text(Field::Arguments).map(|text| match text.contains("<jsdl-hpcpa:") {
        true => text.replace("<jsdl-hpcpa:Argument>", "").replace("</jsdl-hpcpa:Argument>", " ").into(),
        false => text,
    });
    let submission = Submission {
        work_dir: attributes.get_text(Field::WorkDir).map(String::from),
        script_path: arguments.as_deref().and_then(find_script_path).map(String::from),
        command_line: arguments.map(|arguments| ["qsub ", arguments.trim_end()].concat()),
        stdout_path: get_log_path(Field::OutputPath),
        stderr_path: get_log_path(Field::ErrorPath),
        ..Submission::default()
    };
    (submission != Submission::default()).then(|| Box::new(submission))
}

fn strip_host_prefix(path: &str) -> &str {
    path.split_once(':').filter(|(host, _)| !host.contains('/')).map_or(path, |(_, path)| path)
}

/// Returns the last token of `arguments`, unless it is an option, an option value or part of a command after `--`.
fn find_script_path(arguments: &str) -> Option<&str> {
    let takes_value =
        |token: &str| token.strip_prefix('-').is_some_and(|name| name.len() == 1 && OPTIONS_WITH_VALUE.contains(name));
    let mut tokens = arguments.split_ascii_whitespace().rev();
    let last_token = tokens.next().filter(|token| !token.starts_with('-'))?;
    let is_value = tokens.clone().next().is_some_and(takes_value);
    (!is_value && !tokens.any(|token| token == "--")).then_some(last_token)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn script_path_excludes_option_values_and_commands() {
        assert_eq!(find_script_path("-q route -V job.pbs"), Some("job.pbs"));
        assert_eq!(find_script_path("-l select=2"), None);
        assert_eq!(find_script_path("-N x -- /bin/sleep 1"), None);
    }
}
