//! Finds the files that an invocation reads: those that the script names, and those that its text files name.

use std::cell::RefCell;
use std::collections::{BTreeMap, VecDeque};
use std::path::{Path, PathBuf};

use jobsize_core::Dialect;
use jobsize_core::work::FileKind;
use jobsize_script::Script;
use jobsize_script::body::paths::{Access, JobEnvironment, Location, PathTrace};
use jobsize_script::program::{ProgramTraits, list_path_candidates};
use rustc_hash::FxHashSet;

use super::Invocation;
use super::files::{FileEntry, FileScanner, is_glob};

const MAX_FILE_COUNT: usize = 64;
const MAX_CANDIDATE_COUNT: usize = 256;
const MAX_INSTALLED_PROGRAM_COUNT: usize = 8;
const SYSTEM_DIRECTORIES: [&str; 9] = ["/bin", "/dev", "/etc", "/lib", "/opt", "/proc", "/sys", "/usr", "/var"];
/// Programs that read files which their command line does not name.
const IMPLICIT_INPUTS: [(&str, &str); 9] = [
    ("vasp", "INCAR POSCAR KPOINTS POTCAR"),
    ("mdrun", "*.tpr"),
    ("Foam", "system constant"),
    ("snakemake", "Snakefile workflow config"),
    ("make", "Makefile"),
    ("DLPOLY", "CONTROL CONFIG FIELD"),
    ("wrf.exe", "namelist.input"),
    ("aims", "control.in geometry.in"),
    ("dftb+", "dftb_in.hsd"),
];

pub(super) struct Inputs {
    pub trace: PathTrace,
    pub programs: ProgramTraits,
    pub files: BTreeMap<PathBuf, FileEntry>,
    pub checkpoints: Vec<PathBuf>,
}

pub(super) struct InputFinder<'a> {
    invocation: &'a Invocation<'a>,
    scanner: RefCell<&'a mut FileScanner>,
}

impl JobEnvironment for InputFinder<'_> {
    fn get_variable(&self, name: &str) -> Option<String> {
        self.invocation.variables.get_value(name).filter(|value| !value.is_empty()).map(str::to_owned)
    }

    fn read_script(&self, location: &Location) -> Option<String> {
        let path = self.resolve_location(location).filter(|path| may_be_input(path, self.invocation.directory))?;
        let text = self.scanner.borrow_mut().scan_path(&path)?.text?;
        Script::parse(text.as_bytes(), None).get_body().is_shell.then(|| text.to_string())
    }
}

impl<'a> InputFinder<'a> {
    pub fn find_inputs(invocation: &'a Invocation<'a>, scanner: &'a mut FileScanner) -> Inputs {
        let finder = Self { invocation, scanner: RefCell::new(scanner) };
        let (script, body) = (invocation.script, invocation.script.get_body());
        let trace = match body.is_shell {
            true => script.trace_paths(&finder, invocation.arguments, &finder.get_start_directory()),
            false => PathTrace::default(),
        };
        let checkpoints: Vec<PathBuf> =
            trace.checkpoints.iter().filter_map(|path| finder.resolve_location(path)).collect();
        let mut programs = ProgramTraits::from_script(script);
        programs.may_resume |= !checkpoints.is_empty();
        let files = finder.scan_candidates(&trace, &mut programs);
        if invocation.started.is_none() && programs.reads_memory_limit.is_none() {
            programs.reads_memory_limit = finder.find_installed_memory_reader();
        }
        Inputs { trace, programs, files, checkpoints }
    }

    /// A PBS job starts in the home directory, though nearly all scripts leave it for the submit directory.
    fn get_start_directory(&self) -> String {
        let script = self.invocation.script;
        let changes_directory = script.get_body().filter_by_program(&["cd"]).next().is_some();
        let starts_at_home =
            script.dialect != Dialect::Slurm && changes_directory && script.get_directive("-d").is_none();
        self.get_variable("HOME").filter(|_| starts_at_home).unwrap_or_else(|| ".".into())
    }

    fn resolve_location(&self, location: &Location) -> Option<PathBuf> {
        match location {
            Location::Relative(path) | Location::Absolute(path) => Some(self.invocation.directory.join(path)),
            Location::Remote(_) | Location::Private | Location::Unknown => None,
        }
    }

    /// Returns the files that exist among those that `trace` reads, and those that they name in turn.
    fn scan_candidates(&self, trace: &PathTrace, programs: &mut ProgramTraits) -> BTreeMap<PathBuf, FileEntry> {
        let (directory, body) = (self.invocation.directory, self.invocation.script.get_body());
        let (mut visited, mut files) = (FxHashSet::default(), BTreeMap::new());
        // Each candidate has whether the command line names it, and whether it is written before it is read.
        let uses = trace.uses.iter().filter(|path_use| !body.is_logging_at(path_use.offset));
        let mut candidates: VecDeque<(PathBuf, bool, bool)> = uses
            .filter(|path_use| matches!(path_use.access, Access::Read | Access::Unspecified | Access::Write))
            .filter_map(|path_use| {
                Some((self.resolve_location(&path_use.location)?, true, path_use.access == Access::Write))
            })
            .collect();
        // What the first program reads is an input, even if it was replaced while a job ran.
        let first_program_end =
            body.commands.iter().find(|command| !command.is_utility()).map_or(0, |command| command.span.end);
        let early_reads =
            trace.uses.iter().filter(|path_use| path_use.access == Access::Read && path_use.offset < first_program_end);
        let is_never_written = |location: &&Location| {
            !trace.uses.iter().any(|other| other.access == Access::Write && other.location == **location)
        };
        let read_first: FxHashSet<PathBuf> = (early_reads.take(MAX_FILE_COUNT).map(|path_use| &path_use.location))
            .filter(is_never_written)
            .filter_map(|location| self.resolve_location(location))
            .collect();
        let runs_program = |word: &str| {
            body.commands.iter().flat_map(|command| &command.words).any(|name| name.get_base_name().contains(word))
        };
        let implicit =
            IMPLICIT_INPUTS.iter().filter(|(word, _)| runs_program(word)).flat_map(|(_, names)| names.split(' '));
        let arguments = self.invocation.arguments.iter().filter(|_| !body.is_shell).map(String::as_str);
        candidates.extend(implicit.chain(arguments).map(|name| (directory.join(name), true, false)));
        let own_text = if body.is_shell { String::new() } else { body.get_workload_text() };
        let inline = body.iter_inline_programs().chain([&*own_text]).flat_map(|text| list_path_candidates(text, true));
        candidates.extend(inline.map(|name| (directory.join(name), false, false)));
        while let Some((path, is_named, is_written)) = candidates.pop_front() {
            if visited.len() >= MAX_CANDIDATE_COUNT || files.len() >= MAX_FILE_COUNT {
                break;
            }
            // A job may create a directory, and then read what is already in it.
            let is_created_directory = is_written && path.is_dir();
            if is_created_directory || !may_be_input(&path, directory) {
                continue;
            }
            if !visited.insert(path.clone()) || is_written {
                continue;
            }
            let is_distant_directory = || !is_named && !path.starts_with(directory) && path.is_dir();
            let Some(entry) = (!is_distant_directory()).then(|| self.scanner.borrow_mut().scan_path(&path)).flatten()
            else {
                continue;
            };
            let entry = if read_first.contains(&path) {
                FileEntry { change_time: entry.last_change_time, ..entry }
            } else {
                entry
            };
            let is_program = entry.state.kind == FileKind::Program;
            // A settings file can list inputs, but what an output mentions is not read.
            if let Some(text) = entry.text.as_deref().filter(|_| is_program || entry.change_time.is_some()) {
                let name = path.file_name().unwrap_or_default().to_string_lossy();
                if is_program {
                    programs.add_program(&format!("`{name}`"), text, is_named && body.passes_cpu_count());
                }
                for name in list_path_candidates(text, !is_program) {
                    let siblings = path.parent().filter(|parent| is_program && *parent != directory);
                    let bases = [directory].into_iter().chain(siblings);
                    candidates.extend(bases.map(|base| (base.join(name.trim_start_matches("./")), false, false)));
                }
            }
            if is_named || !entry.is_directory || entry.change_time.is_some() {
                files.insert(path, entry);
            }
        }
        files
    }

    /// Returns a wrapper on the `PATH` that reads the memory request, itself or in a script beside it.
    fn find_installed_memory_reader(&self) -> Option<String> {
        let search_path = self.get_variable("PATH")?;
        let commands = self.invocation.script.get_body().commands.iter().filter(|command| !command.is_utility());
        let mut names: Vec<&str> = commands.map(|command| command.get_program()).collect();
        names.dedup();
        let read_text = |path: &Path| self.scanner.borrow_mut().scan_path(path)?.text;
        let reads_memory_limit = |text: &str| {
            let mut traits = ProgramTraits::default();
            traits.add_program("", text, false);
            traits.reads_memory_limit.is_some()
        };
        let is_reader = |name: &&str| {
            let mut paths = std::env::split_paths(&search_path).map(|directory| directory.join(name));
            let Some(path) = paths.find(|path| path.is_file()).and_then(|path| path.canonicalize().ok()) else {
                return false;
            };
            let Some(text) = read_text(&path) else { return false };
            let sourced =
                list_path_candidates(&text, true).into_iter().filter(|name| name.ends_with(".sh")).take(MAX_FILE_COUNT);
            let mut sourced =
                sourced.filter_map(|name| read_text(&path.with_file_name(name.rsplit(['/', '*']).next()?)));
            reads_memory_limit(&text) || sourced.any(|text| reads_memory_limit(&text))
        };
        names.into_iter().take(MAX_INSTALLED_PROGRAM_COUNT).find(is_reader).map(|name| format!("`{name}`"))
    }
}

/// Returns whether `path` can be an input of a job in `directory`, rather than software, a parent or any file at all.
pub(super) fn may_be_input(path: &Path, directory: &Path) -> bool {
    let name = path.file_name().unwrap_or_default();
    let text = name.to_string_lossy();
    let matches_any_file = is_glob(name) && path.parent() == Some(directory) && !text.contains(char::is_alphanumeric);
    let is_software =
        path.iter().any(|name| ["site-packages", "etc", "slurm_script"].iter().any(|known| name == *known))
            || !path.starts_with(directory) && SYSTEM_DIRECTORIES.iter().any(|system| path.starts_with(system))
            || text.starts_with('.')
            || text.starts_with("activate")
            || text.ends_with(".SC");
    let is_parent =
        directory.starts_with(path) || path.components().count() < 3 || path.iter().nth(1).is_some_and(is_glob);
    !name.is_empty() && !matches_any_file && !is_software && !is_parent
}
