//! Builds the copy of a script that jobsize submits, including the inserted lines.

mod attempt;

use std::path::Path;

use anyhow::{Result, bail, ensure};
pub use attempt::{Attempt, SubmitValues};
pub(crate) use attempt::{clean_attempts, get_attempt_directory};
use jobsize_core::Dialect;
use jobsize_script::{Directive, Edit, Script};

use crate::Application;

/// Variables that locate the history and the scheduler. PBS forwards no variables by default.
const FORWARDED_VARIABLES: [&str; 3] = ["XDG_DATA_HOME", "JOBSIZE_SCHEDULER", "PBS_CONF_FILE"];

/// Reads the script at `path` for submission. Fails for a practice script.
pub fn read_runnable_script(path: &Path) -> Result<Vec<u8>> {
    let bytes = crate::scripts::read_script(path)?;
    let is_practice = Script::parse(&*bytes, None).lines().any(|line| line.parse_instruction("practice").is_some());
    ensure!(!is_practice, "{} is a practice script from `jobsize learn`, and is never submitted", path.display());
    Ok(bytes)
}

/// Fails unless submitting `script` returns a job ID immediately. Killing a blocking sbatch or qsub would leave a job
/// with an unknown ID.
pub fn ensure_nonblocking_submit(script: &Script) -> Result<()> {
    ensure!(
        script.get_directive("test-only").is_none(),
        "--test-only submits nothing; use `jobsize check --test-only`"
    );
    if let Some(directive) = find_blocking_directive(script) {
        bail!(
            "`{}` waits for the job, which jobsize can't do while it submits; leave it out and use `jobsize watch`, \
             or use `jobsize sbatch` or `jobsize qsub`",
            directive.raw_name.text
        );
    }
    Ok(())
}

/// Returns the option with which the submission of `script` waits for the job.
pub fn find_blocking_directive(script: &Script) -> Option<&Directive> {
    script.directives.iter().find(|directive| {
        let setting = format!("{}={}", directive.name, directive.get_value_text()).to_lowercase();
        let is_block_attribute = script.dialect != Dialect::Slurm && setting.contains("block=t");
        directive.is_effective && (["wait", "-I"].contains(&&*directive.name) || is_block_attribute)
    })
}

/// Returns `script` with `line` inserted before its first command.
pub fn insert_after_header(script: &Script, line: &str) -> Script {
    let offset = script.header_end();
    let line_break = if script.bytes()[..offset].last().is_none_or(|&byte| byte == b'\n') { "" } else { "\n" };
    script.with_edits([Edit::insert(offset, format!("{line_break}{line}\n"))])
}

/// Returns a line that exports `variables` in the shell syntax of `script`.
pub fn format_exports(script: &Script, variables: &[(String, String)]) -> Result<String> {
    let is_csh = script.text().lines().next().is_some_and(|line| line.starts_with("#!") && line.contains("csh"));
    let format_export = |(name, value): &(String, String)| {
        let value = quote_shell_word(value)?;
        Ok(if is_csh { format!("setenv {name} {value}") } else { format!("export {name}={value}") })
    };
    Ok(variables.iter().map(format_export).collect::<Result<Vec<_>>>()?.join("; "))
}

/// Returns the line that starts the recorder. It always succeeds, so a node without jobsize still runs the job.
pub fn build_recorder_command(app: &Application) -> Result<String> {
    let assignments = list_forwarded_variables(app, Vec::new())?;
    let prefix = if assignments.is_empty() { "" } else { "env " };
    Ok(format!("{prefix}{assignments}{} record || true", quote_shell_word(&app.get_executable()?.to_string_lossy())?))
}

/// Returns a bash command that replaces its shell by the current executable, on this user's history and with the extra
/// `variables`. The executable may be installed under the scheduler's name.
pub fn build_exec_command(app: &Application, variables: Vec<(&str, String)>) -> Result<String> {
    let binary = quote_shell_word(&app.get_executable()?.to_string_lossy())?;
    Ok(format!("{}exec -a jobsize {binary}", list_forwarded_variables(app, variables)?))
}

/// Returns `variables` and those that locate the history as assignments, each followed by a space.
fn list_forwarded_variables(app: &Application, mut variables: Vec<(&str, String)>) -> Result<String> {
    let data_directory = app.get_variable("JOBSIZE_HOME").and(app.get_data_directory().ok());
    let home = data_directory.as_deref().and_then(Path::parent);
    variables.extend(home.map(|home| ("JOBSIZE_HOME", home.to_string_lossy().into())));
    variables.extend(FORWARDED_VARIABLES.iter().filter_map(|&name| Some((name, app.get_variable(name)?.to_owned()))));
    variables.iter().map(|(name, value)| Ok(format!("{name}={} ", quote_shell_word(value)?))).collect()
}

/// Shell-quotes `word`. Fails on a newline, because sbatch parses `#PBS` lines even inside quotes.
pub fn quote_shell_word(word: &str) -> Result<String> {
    ensure!(!word.contains('\n'), "{word:?} has a line break, so it can't go into a job script; rename it");
    Ok(shlex::try_quote(word)?.into_owned())
}
