//! Lint rules for job scripts: directives that the scheduler would reject or misparse, commands that conflict with the
//! request, and site policy violations. Performs no I/O.

mod diagnostic;
mod fix;
pub mod reference;
pub mod rules;
mod suggest;

use jobsize_core::Site;
use jobsize_script::body::prerequisites::Prerequisite;
use jobsize_script::{ParseError, ParseErrorKind, Script};

pub use diagnostic::{Diagnostic, Rule};
pub use fix::fix_script;
pub use suggest::find_closest_name;

/// The file system queries available to rules.
pub trait FileSystem {
    /// Returns whether the directory `_path`, absolute or relative to the submit directory, is missing. False if
    /// unknown.
    fn is_directory_missing(&self, _path: &str) -> bool {
        false
    }

    /// Returns whether `_prerequisite` is missing on the job's cluster. False if unknown, as on another machine.
    fn is_prerequisite_missing(&self, _prerequisite: &Prerequisite) -> bool {
        false
    }

    /// Returns the user's home directory on the job's cluster, or `None` on another machine.
    fn get_cluster_home(&self) -> Option<&str> {
        None
    }

    /// Returns whether the script is not a regular file, or has a symbolic link in its path.
    fn is_script_linked(&self) -> bool {
        false
    }
}

/// A null implementation with no file system information.
impl FileSystem for () {}

#[derive(Clone, Copy)]
pub struct Context<'a> {
    /// Its `request` has the command line and `SBATCH_*` variables applied.
    pub script: &'a Script,
    pub site: &'a Site,
    pub file_system: &'a dyn FileSystem,
    /// The names of the rules that the user disabled.
    pub ignored_rules: &'a [String],
    /// Whether to report what is often intended too.
    pub includes_optional: bool,
}

/// Bounds the lint time for a file that is not a script.
const MAX_PARSE_ERROR_COUNT: usize = 100;
const MAX_DIAGNOSTICS_PER_RULE: usize = 200;

impl<'a> Context<'a> {
    pub fn new(script: &'a Script, site: &'a Site, file_system: &'a dyn FileSystem) -> Self {
        Self { script, site, file_system, ignored_rules: &[], includes_optional: false }
    }

    /// Returns the script's parse errors, excluding those for options that the site adds to sbatch.
    pub fn list_parse_errors(&self) -> impl Iterator<Item = &'a ParseError> {
        let is_site_option = |error: &ParseError| {
            error
                .word
                .strip_prefix("--")
                .is_some_and(|name| self.site.scheduler.extra_options.iter().any(|extra| extra == name))
        };
        self.script
            .errors
            .iter()
            .filter(move |error| error.kind != ParseErrorKind::UnknownOption || !is_site_option(error))
            .take(MAX_PARSE_ERROR_COUNT)
    }

    /// Returns whether sbatch or qsub would reject the script.
    pub fn is_rejected(&self) -> bool {
        self.list_parse_errors().next().is_some()
    }
}

/// Runs every rule that is not suppressed on `context`, and returns the diagnostics in source order.
pub fn lint_script(context: &Context) -> Vec<Diagnostic> {
    let comments = context.script.lines().filter_map(|line| line.parse_instruction("ignore"));
    let suppressed_rules: Vec<&str> =
        comments.flatten().chain(context.ignored_rules.iter().map(String::as_str)).collect();
    let active_rules = rules::list_rules().filter(|rule| !suppressed_rules.contains(&rule.name));
    let mut reported: Vec<Diagnostic> =
        active_rules.flat_map(|rule| (rule.check_script)(context).into_iter().take(MAX_DIAGNOSTICS_PER_RULE)).collect();
    reported.retain(|diagnostic| context.includes_optional || !diagnostic.is_optional);
    // The other rules would judge another scheduler's script as one that asks for nothing.
    if let Some(index) = reported.iter().position(|diagnostic| diagnostic.finding.rule == rules::OTHER_SCHEDULER_RULE) {
        return vec![reported.swap_remove(index)];
    }
    reported.sort_by_key(|reported| {
        (reported.span.as_ref().map_or(usize::MAX, |span| span.start), reported.finding.severity)
    });
    fix::remove_conflicting_fixes(context, &mut reported);
    reported
}
