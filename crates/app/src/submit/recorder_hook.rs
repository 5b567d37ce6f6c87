//! Starts the recorder in a job without changing its script: bash sources `BASH_ENV` before the first line.

use std::path::PathBuf;

use anyhow::Result;
use jobsize_core::{Bytes, Dialect};
use jobsize_script::{Origin, Script};

use crate::copy::{build_exec_command, get_attempt_directory, quote_shell_word};
use crate::work::JobVariables;
use crate::{Application, files};

pub(super) const HOOK_VARIABLE: &str = "BASH_ENV";

/// How a submission passes the hook to its job.
pub(super) enum Hook {
    /// The value of `HOOK_VARIABLE`, for a job that inherits the caller's variables.
    Variable(String),
    /// The value of a last `-v` option, which includes any earlier one.
    QsubList(String),
}

/// Returns why a job of `script` cannot be recorded without changing it, if it cannot.
pub(super) fn explain_unrecordable(app: &Application, script: &Script) -> Option<&'static str> {
    let shebang = script.text().lines().next().and_then(|line| line.strip_prefix("#!")).unwrap_or_default();
    let mut words = shebang.split_ascii_whitespace().skip_while(|word| word.ends_with("/env") || *word == "-S");
    let is_bash = words.next().is_some_and(|program| program.rsplit('/').next() == Some("bash"));
    // These make bash ignore the hook, or print it.
    let is_plain = words.all(|word| word == "--login" || !word.starts_with('-') || !word.contains(['p', 'r', 'v']));
    let sets_export_list =
        script.directives.iter().any(|directive| directive.name == "export" && directive.origin == Origin::Script);
    let variables = JobVariables::from_submission(script, &app.config.variables, true);
    let passes_hook = match script.dialect {
        Dialect::Slurm => variables.inherits_all && script.get_directive("export-file").is_none(),
        Dialect::Pbs | Dialect::Torque => variables.inherits_all || !sets_export_list,
    };
    if !is_bash || !is_plain || app.get_variable("POSIXLY_CORRECT").is_some() {
        Some("it is not a plain bash script")
    } else if !passes_hook || variables.exported.iter().any(|(name, _)| name == HOOK_VARIABLE) {
        Some("it chooses the variables that it gets")
    } else {
        None
    }
}

/// Writes the hook file, unless it exists, and returns how to pass it to a job of `script`.
pub(super) fn install_hook(app: &Application, script: &Script, input_bytes: Option<Bytes>) -> Result<Hook> {
    let inherits_all = JobVariables::from_submission(script, &app.config.variables, true).inherits_all;
    let original = app.get_variable(HOOK_VARIABLE).filter(|_| inherits_all).map(quote_shell_word).transpose()?;
    let path = write_hook_file(app, original.as_deref(), input_bytes)?.to_string_lossy().into_owned();
    anyhow::ensure!(
        !path.contains(['$', '`', '\\', ',', '"', '\'']),
        "{path} has a character that bash or qsub would interpret"
    );
    Ok(match (inherits_all, original) {
        // A node that cannot see the hook still reads the user's own file.
        (true, Some(original)) => Hook::Variable(format!("$([ -r '{path}' ] && echo '{path}' || echo {original})")),
        (true, None) => Hook::Variable(path),
        (false, _) => {
            let list = script.get_value("export").map_or(String::new(), |list| format!("{list},"));
            Hook::QsubList(format!("{list}{HOOK_VARIABLE}={path}"))
        }
    })
}

/// `original` is the user's own `BASH_ENV`, quoted.
fn write_hook_file(app: &Application, original: Option<&str>, input_bytes: Option<Bytes>) -> Result<PathBuf> {
    let variables = Vec::from_iter(input_bytes.map(|bytes| ("JOBSIZE_INPUT_BYTES", bytes.0.to_string())));
    let jobsize = build_exec_command(app, variables)?;
    let (restore, source) = match original {
        Some(original) => {
            (format!("BASH_ENV={original}"), format!("{{ [ ! -r {original} ]; }} 2>/dev/null || . {original}\n"))
        }
        None => ("unset BASH_ENV".to_owned(), String::new()),
    };
    // Prologs and sbatch's own wrappers read it too, so it acts only in the shell of a spooled script.
    let text = format!(
        r#"{{
while IFS= read -r -d '' _jobsize_word; do
    case $_jobsize_word in */slurm_script | *.SC)
        {restore}
        ([ -x {binary} ] && {jobsize} record --quiet 2>&9 9>&-) </dev/null >/dev/null
        break
    esac
done </proc/$$/cmdline
unset _jobsize_word
}} 9>&2 2>/dev/null
{source}"#,
        binary = quote_shell_word(&app.get_executable()?.to_string_lossy())?,
    );
    let directory = get_attempt_directory(app)?;
    let path = directory.join(format!("record-{:016x}.sh", twox_hash::XxHash64::oneshot(0, text.as_bytes())));
    if !std::fs::metadata(&path).is_ok_and(|metadata| metadata.len() == text.len() as u64) {
        files::create_dir(&directory)?;
        files::write_bytes(&path, text.as_bytes())?;
    }
    Ok(path)
}
