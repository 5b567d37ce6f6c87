//! Detects script operations that a copy of the submit directory does not isolate.

use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};
use std::sync::LazyLock;

use jobsize_script::Script;
use jobsize_script::body::paths::{Access, JobEnvironment, Location, PathUse, is_output_name};
use regex_lite::Regex;

use super::workspace::is_writable;
use crate::Application;
use crate::files;

/// Extensions of the source and configuration files that are searched for paths.
const TEXT_EXTENSIONS: [&str; 15] =
    ["cfg", "conf", "config", "in", "ini", "inp", "jl", "json", "m", "pl", "py", "r", "toml", "yaml", "yml"];
const MAX_SEARCHED_FILE_COUNT: usize = 50;

static PATH_LITERAL: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r#"(?:^|[\s"'=(])((?:\.\./|/\w|~/)[\w./*+-]*)"#).expect("the pattern is valid"));

#[derive(Default)]
pub struct Assessment {
    /// A description of each hazard, keyed by line number in the script.
    pub hazards: BTreeMap<usize, String>,
    /// The paths that the script accesses through `..`.
    pub outer_paths: Vec<PathBuf>,
    /// The variables that the script reads but does not set, each with its line number.
    pub inherited_variables: BTreeMap<String, usize>,
}

struct Environment<'a> {
    app: &'a Application,
    submit_directory: &'a Path,
    exported: Vec<(String, Option<String>)>,
}

impl JobEnvironment for Environment<'_> {
    fn get_variable(&self, name: &str) -> Option<String> {
        let exported = self.exported.iter().find(|(exported, _)| exported == name).and_then(|(_, value)| value.clone());
        exported.or_else(|| self.app.get_variable(name).map(str::to_owned))
    }

    fn read_script(&self, location: &Location) -> Option<String> {
        let path = match location {
            Location::Relative(path) => self.submit_directory.join(path),
            // Setup scripts of a site or package are not user code.
            Location::Absolute(path) if is_writable(path) && !path.iter().any(|name| name == "etc") => path.clone(),
            _ => return None,
        };
        let name = path.file_name()?.to_string_lossy();
        let text = read_text(&path).filter(|_| !name.starts_with("activate") && name != ".bashrc")?;
        Script::parse(text.as_bytes(), None).get_body().is_shell.then_some(text)
    }
}

fn read_text(path: &Path) -> Option<String> {
    let bytes = path.is_file().then(|| files::read_small_file(path).ok())??;
    (!bytes.contains(&0)).then(|| String::from_utf8_lossy(&bytes).into_owned())
}

/// Returns the script's `--chdir`, relative to `submit_directory` if it is inside it.
pub fn get_start_directory(script: &Script, submit_directory: &Path) -> PathBuf {
    let chdir_path = Path::new(script.get_value("chdir").unwrap_or("."));
    let canonical_path = submit_directory.join(chdir_path).canonicalize().unwrap_or_else(|_| chdir_path.to_owned());
    canonical_path.strip_prefix(submit_directory).map_or(canonical_path.clone(), Path::to_owned)
}

pub fn assess_script(app: &Application, script: &Script, arguments: &[String], submit_directory: &Path) -> Assessment {
    let environment = Environment { app, submit_directory, exported: script.list_exported_variables() };
    let start_directory = get_start_directory(script, submit_directory);
    let trace = script.trace_paths(&environment, arguments, &start_directory.to_string_lossy());
    let line_starts: Vec<usize> = script.lines().map(|line| line.start).collect();
    let get_line_number = |offset: usize| line_starts.partition_point(|&start| start <= offset);
    let mut assessment = Assessment::default();
    let mut add_hazard =
        |offset: usize, hazard: String| _ = assessment.hazards.entry(get_line_number(offset)).or_insert(hazard);

    if start_directory.is_absolute() || start_directory.starts_with("..") {
        let offset =
            script.get_directive("chdir").and_then(|directive| directive.span.clone()).map_or(0, |span| span.start);
        add_hazard(offset, format!("the job starts in {}", start_directory.display()));
    }
    trace.truncated_at.into_iter().for_each(|offset| add_hazard(offset, "is too complex to follow".to_owned()));
    let mut searched_files = Vec::new();
    for path_use in &trace.uses {
        let mut literals = Vec::new();
        if let Some(file) = get_text_file(path_use, submit_directory)
            && searched_files.len() < MAX_SEARCHED_FILE_COUNT
            && !searched_files.contains(&file)
        {
            literals = find_path_literals(app.get_variable("HOME"), &read_text(&file).unwrap_or_default());
            searched_files.push(file);
        }
        let direct_use = (path_use.access, path_use.location.clone());
        for (index, (access, location)) in [direct_use].into_iter().chain(literals).enumerate() {
            match describe_hazard(access, &location, submit_directory) {
                Some(hazard) if index == 0 => add_hazard(path_use.offset, hazard),
                Some(_) => add_hazard(path_use.offset, format!("{} may write {location}", path_use.location)),
                None => {}
            }
            if let Location::Relative(path) = location
                && path.starts_with("..")
                && !assessment.outer_paths.contains(&path)
            {
                assessment.outer_paths.push(path);
            }
        }
    }
    let variables = trace.inherited_variables.into_iter();
    assessment.inherited_variables = variables.map(|(name, offset)| (name, get_line_number(offset))).collect();
    assessment
}

fn describe_hazard(access: Access, location: &Location, submit_directory: &Path) -> Option<String> {
    let is_outside = match location {
        Location::Relative(path) => path.starts_with(".."),
        Location::Private => false,
        Location::Absolute(_) | Location::Remote(_) | Location::Unknown => true,
    };
    let verb = match (access, location) {
        (Access::SubmitJob, _) => return Some("submits another job".to_owned()),
        // Without a `.git` directory in the copy, git finds the real repository above it.
        (Access::ModifyRepository, Location::Relative(path)) if !is_outside => {
            let is_copied = path.ancestors().any(|directory| submit_directory.join(directory).join(".git").is_dir());
            return (!is_copied).then(|| "changes the git repository around this directory".to_owned());
        }
        (Access::Unspecified, Location::Absolute(path)) if may_be_output(path, submit_directory) => "may write",
        (Access::Write | Access::ModifyRepository, _) if is_outside => "writes",
        (Access::Delete, _) if is_outside => "deletes",
        (Access::ChangeDirectory, _) if is_outside => "changes to",
        _ => return None,
    };
    Some(format!("{verb} {location}"))
}

/// Returns whether the absolute `path`, passed to an unknown program, may be an output. An input exists and has no
/// output-like name.
fn may_be_output(path: &Path, submit_directory: &Path) -> bool {
    let has_output_name = path.iter().rev().take(2).any(|name| is_output_name(&name.to_string_lossy()));
    let Ok(canonical_path) = path.canonicalize() else {
        // An argument such as `/pattern/` has no existing ancestor except the root.
        let parent = path.ancestors().skip(1).find(|parent| parent.exists()).filter(|parent| *parent != "/");
        return parent.is_some_and(is_writable) && (has_output_name || !path.to_string_lossy().contains('*'));
    };
    is_writable(&canonical_path)
        && (has_output_name || canonical_path.is_dir() && canonical_path.starts_with(submit_directory))
}

fn get_text_file(path_use: &PathUse, submit_directory: &Path) -> Option<PathBuf> {
    let (Location::Relative(path) | Location::Absolute(path)) = &path_use.location else { return None };
    let is_text = TEXT_EXTENSIONS
        .iter()
        .any(|text_extension| path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case(text_extension)));
    (is_text && matches!(path_use.access, Access::Read | Access::Unspecified)).then(|| submit_directory.join(path))
}

/// Finds path literals in the source or configuration `text`. A path is an output if the preceding text on its line has
/// an output-like name.
fn find_path_literals(home: Option<&str>, text: &str) -> Vec<(Access, Location)> {
    let lines = text.lines().filter(|line| !line.trim_start().starts_with(['#', '%']));
    let matches = lines
        .flat_map(|line| PATH_LITERAL.captures_iter(line).filter_map(move |capture| Some((line, capture.get(1)?))));
    let classify = |(line, capture): (&str, regex_lite::Match)| {
        let path = match capture.as_str().strip_prefix("~/") {
            Some(rest) => Path::new(home?).join(rest),
            None => capture.as_str().into(),
        };
        let is_named_output = is_output_name(&line[..capture.start()]);
        let has_inner_parent =
            path.components().skip_while(|part| *part == Component::ParentDir).any(|part| part == Component::ParentDir);
        match path.is_absolute() {
            true if path.starts_with("/dev") || path.starts_with("/proc") => None,
            true if is_named_output && path.ancestors().any(|parent| parent != "/" && is_writable(parent)) => {
                Some((Access::Write, Location::Absolute(path)))
            }
            true => Some((Access::Unspecified, Location::Absolute(path))),
            // It is copied, so writing to it is harmless.
            false => (!has_inner_parent).then_some((Access::Read, Location::Relative(path))),
        }
    };
    matches.filter_map(classify).collect()
}
