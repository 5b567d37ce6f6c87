//! A trial's private copy of the submit directory.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::{Component, Path, PathBuf};

use anyhow::{Context as _, Result};
use jobsize_core::Bytes;
use rustc_hash::FxHashSet;
use rustix::fs::Access;
use walkdir::WalkDir;

use super::STUDIES_DIRECTORY;

/// Relative to the trial's directory.
const WORKSPACE_DIRECTORY: &str = "work";
/// A sibling of the workspace that lists the copied files' paths, sizes and modification times. It is removed with
/// them.
const MANIFEST_FILE: &str = "work.manifest";
const MAX_ENTRY_COUNT: usize = 50_000;

#[derive(Debug, thiserror::Error)]
pub enum CopyError {
    #[error("the files to copy pass {0} at {path} (--copy-limit raises that)", path = .1.display())]
    TooLarge(Bytes, PathBuf),
    #[error("the files to copy number over {MAX_ENTRY_COUNT} at {}", .0.display())]
    TooManyEntries(PathBuf),
}

enum EntryKind {
    Directory,
    File {
        source: PathBuf,
    },
    /// An absolute `target` is not writable by the user. A relative `target` is relative to the workspace.
    Link {
        target: PathBuf,
    },
}

/// The entries of each trial's copy. Paths are relative to the workspace.
pub struct CopyPlan {
    pub size: Bytes,
    submit_path: PathBuf,
    entries: Vec<(PathBuf, EntryKind)>,
}

struct Scanner<'a> {
    plan: CopyPlan,
    size_limit: Bytes,
    excluded: &'a [PathBuf],
    /// Each copied tree's real path, and its path in the workspace.
    roots: Vec<(PathBuf, PathBuf)>,
    added: FxHashSet<PathBuf>,
}

impl CopyPlan {
    /// Lists the entries to copy. `outer_paths` are the paths that the script accesses through `..`; they are copied to
    /// the same relative position.
    pub fn scan(
        submit_directory: &Path,
        outer_paths: &[PathBuf],
        excluded: &[PathBuf],
        size_limit: Bytes,
    ) -> Result<Self, CopyError> {
        let count_levels = |path: &PathBuf| path.components().take_while(|part| *part == Component::ParentDir).count();
        // At least one level preserves the name of `submit_directory`, which scripts use.
        let level_count = outer_paths.iter().map(count_levels).max().unwrap_or(0).max(1);
        let get_ancestor = |levels: usize| submit_directory.ancestors().nth(levels).unwrap_or(Path::new("/"));
        let relativize = |path: &Path| path.strip_prefix(get_ancestor(level_count)).unwrap_or(path).to_owned();
        let plan = Self { size: Bytes(0), submit_path: relativize(submit_directory), entries: Vec::new() };
        let mut scanner = Scanner { plan, size_limit, excluded, roots: Vec::new(), added: FxHashSet::default() };
        let mut sources = vec![submit_directory.to_owned()];
        for path in outer_paths {
            let levels = count_levels(path);
            let (parent, matches) = find_related_files(get_ancestor(levels), path.iter().skip(levels));
            scanner.plan.entries.push((relativize(&parent), EntryKind::Directory));
            sources.extend(matches);
        }
        let real_sources = sources.iter().filter(|source| source.canonicalize().is_ok_and(|real| real == **source));
        scanner.roots.extend(real_sources.map(|source| (source.clone(), relativize(source))));
        sources.iter().try_for_each(|source| scanner.add_tree(source.clone(), relativize(source)))?;
        Ok(scanner.plan)
    }

    /// Creates the workspace in `trial_directory`, and returns the copy of the submit directory. `fs::copy` uses
    /// reflinks where supported.
    pub fn create(&self, trial_directory: &Path) -> Result<PathBuf> {
        let workspace = trial_directory.join(WORKSPACE_DIRECTORY);
        let result = self
            .copy_entries(&workspace)
            .and_then(|manifest| crate::files::write_bytes(&trial_directory.join(MANIFEST_FILE), &manifest));
        // Remove a partial copy, since an exhausted disk quota may be the cause of the failure.
        result.inspect_err(|_| _ = fs::remove_dir_all(&workspace))?;
        Ok(workspace.join(&self.submit_path))
    }

    fn copy_entries(&self, workspace: &Path) -> Result<Vec<u8>> {
        let mut manifest = Vec::new();
        for (path, kind) in &self.entries {
            let destination = workspace.join(path);
            let copy = || -> Result<()> {
                crate::files::create_dir(destination.parent().unwrap_or(workspace))?;
                let _: () = match kind {
                    EntryKind::Directory => crate::files::create_dir(&destination)?,
                    EntryKind::File { source } => copy_file(source, &destination)?,
                    EntryKind::Link { target } => symlink(workspace.join(target), &destination)?,
                };
                Ok(())
            };
            copy().with_context(|| format!("could not copy {} for a trial", path.display()))?;
            manifest.extend(format_manifest_entry(path, &destination.symlink_metadata()?));
            manifest.push(0);
        }
        Ok(manifest)
    }
}

/// Copies `source` to `destination`, preserving the modification time, which make and workflow engines use to detect
/// stale targets.
fn copy_file(source: &Path, destination: &Path) -> io::Result<()> {
    fs::copy(source, destination)?;
    let metadata = source.metadata()?;
    // The source may be readable only through its group.
    fs::set_permissions(destination, Permissions::from_mode(metadata.mode() & 0o777 | 0o400))?;
    File::open(destination)?.set_modified(metadata.modified()?)
}

fn format_manifest_entry(path: &Path, metadata: &fs::Metadata) -> Vec<u8> {
    let state = match metadata.is_dir() {
        true => String::new(),
        false => format!("{} {}.{} ", metadata.len(), metadata.mtime(), metadata.mtime_nsec()),
    };
    [state.as_bytes(), path.as_os_str().as_encoded_bytes()].concat()
}

/// Deletes the unmodified copied files in `trial_directory`, and retains the trial's output.
pub fn remove_unchanged_files(trial_directory: &Path) {
    let (workspace, manifest_path) = (trial_directory.join(WORKSPACE_DIRECTORY), trial_directory.join(MANIFEST_FILE));
    let Ok(manifest) = fs::read(&manifest_path) else { return };
    let copied_entries: FxHashSet<&[u8]> = manifest.split(|&byte| byte == 0).collect();
    let entries = WalkDir::new(&workspace).follow_root_links(false).contents_first(true);
    for entry in entries.into_iter().flatten() {
        let path = entry.path().strip_prefix(&workspace).unwrap_or(entry.path());
        let _ = match entry.path().symlink_metadata() {
            // This fails unless the directory is empty.
            Ok(metadata) if metadata.is_dir() => fs::remove_dir(entry.path()),
            Ok(metadata) if copied_entries.contains(&*format_manifest_entry(path, &metadata)) => {
                fs::remove_file(entry.path())
            }
            _ => Ok(()),
        };
    }
    let _ = fs::remove_file(manifest_path);
}

/// Follows `names` from `start` while they are directories. Returns the last directory, and its entries that share the
/// next name's stem, since `ref.fa` requires `ref.fa.fai`. If every name is a directory, the last is the only entry.
fn find_related_files<'a>(start: &Path, names: impl Iterator<Item = &'a std::ffi::OsStr>) -> (PathBuf, Vec<PathBuf>) {
    let mut directory = start.to_owned();
    for name in names {
        let next = directory.join(name);
        if next.is_symlink() && next.is_dir() {
            return (directory, vec![next]);
        }
        if !next.is_dir() {
            let stem = Path::new(name).file_stem().unwrap_or_default().to_string_lossy();
            let prefix = stem.split(['*', '?', '[', '{']).next().unwrap_or_default();
            let entries = directory.read_dir().into_iter().flatten().flatten();
            let matches = entries.filter(|entry| entry.file_name().to_string_lossy().starts_with(prefix));
            return (directory.clone(), matches.map(|entry| entry.path()).collect());
        }
        directory = next;
    }
    (directory.clone(), vec![directory])
}

pub fn is_writable(path: &Path) -> bool {
    rustix::fs::access(path, Access::WRITE_OK).is_ok()
}

impl Scanner<'_> {
    fn add_tree(&mut self, source: PathBuf, destination: PathBuf) -> Result<(), CopyError> {
        let mut pending = vec![(source, destination)];
        while let Some((source, destination)) = pending.pop() {
            let Ok(metadata) = source.symlink_metadata() else { continue };
            if source.ends_with(STUDIES_DIRECTORY)
                || self.excluded.contains(&source)
                || self.added.contains(&destination)
            {
                continue;
            }
            let kind = if metadata.is_symlink() {
                // A dangling link is skipped, since writing to it would create its target.
                let Ok(target) = source.canonicalize() else { continue };
                let Some(target) = self.find_link_target(&source, &target) else {
                    self.roots.push((target.clone(), destination.clone()));
                    pending.push((target, destination));
                    continue;
                };
                EntryKind::Link { target }
            } else if metadata.is_dir() {
                let children = source.read_dir().into_iter().flatten().flatten().take(MAX_ENTRY_COUNT);
                pending.extend(children.map(|child| (child.path(), destination.join(child.file_name()))));
                EntryKind::Directory
            } else if metadata.is_file() && rustix::fs::access(&source, Access::READ_OK).is_ok() {
                self.plan.size = self.plan.size + Bytes(metadata.len());
                EntryKind::File { source: source.clone() }
            } else {
                continue;
            };
            self.added.insert(destination.clone());
            self.plan.entries.push((destination, kind));
            if self.plan.size > self.size_limit {
                return Err(CopyError::TooLarge(self.size_limit, source));
            }
            if self.plan.entries.len() + pending.len() > MAX_ENTRY_COUNT {
                return Err(CopyError::TooManyEntries(source));
            }
        }
        Ok(())
    }

    /// Returns the target for the copy of `link`, or `None` if a trial could write through the link, in which case
    /// `target` must be copied.
    fn find_link_target(&self, link: &Path, target: &Path) -> Option<PathBuf> {
        let copied_target = self
            .roots
            .iter()
            .find_map(|(real, copy)| Some(copy.iter().chain(target.strip_prefix(real).ok()?).collect()));
        // A copied interpreter would not find its adjacent libraries.
        let is_interpreter = link.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"python"))
            && link.with_file_name("../pyvenv.cfg").is_file();
        let is_read_only = || {
            let mut entries = WalkDir::new(target).follow_links(true).into_iter().flatten().enumerate();
            entries.all(|(index, entry)| index < MAX_ENTRY_COUNT && !is_writable(entry.path()))
        };
        copied_target.or_else(|| (is_interpreter || is_read_only()).then(|| target.to_owned()))
    }
}
