//! Reads the state of a job's files, at a cost that is bounded for a login node.

use std::ffi::OsStr;
use std::fs::{self, Metadata};
use std::ops::RangeInclusive;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};
use std::rc::Rc;

use jobsize_core::work::{FileKind, FileState, Salt};
use jobsize_core::{Bytes, Text};
use jobsize_script::program::is_program_name;
use rustc_hash::FxHashMap;

use crate::runs::LogName;

/// The file system operations that one command may spend. A name in a directory listing costs a tenth.
const OPERATION_BUDGET: usize = 20_000;
/// Limits for one directory or glob. The size of a larger one is estimated from a sample.
const MAX_LISTED_NAME_COUNT: usize = 10_000;
const MAX_SAMPLED_FILE_COUNT: usize = 300;
const MAX_DIRECTORY_DEPTH: usize = 3;
const MAX_PROGRAM_SIZE: u64 = 256 << 10;
/// Larger text is data, unless its extension says otherwise.
const MAX_SETTINGS_SIZE: u64 = 16 << 10;
/// Files that people edit, and that jobs rarely write.
const SETTINGS_EXTENSIONS: [&str; 10] = ["cfg", "conf", "config", "in", "ini", "inp", "mdp", "toml", "yaml", "yml"];

#[derive(Clone)]
pub struct FileEntry {
    pub state: FileState,
    /// Unix seconds. `None` if a run of the script wrote it.
    pub change_time: Option<i64>,
    /// When it last changed, whoever wrote it.
    pub last_change_time: Option<i64>,
    /// The content of a program or settings file.
    pub text: Option<Rc<str>>,
    pub is_directory: bool,
}

pub struct FileScanner {
    salt: Salt,
    /// The Unix seconds in which the script's runs ran. A file that changed then is their output.
    run_periods: Vec<RangeInclusive<i64>>,
    entries: FxHashMap<PathBuf, Option<FileEntry>>,
    listings: FxHashMap<PathBuf, Rc<[(PathBuf, bool)]>>,
    operation_count: usize,
}

impl FileScanner {
    pub fn new(salt: Salt, run_periods: Vec<RangeInclusive<i64>>) -> Self {
        Self { salt, run_periods, entries: FxHashMap::default(), listings: FxHashMap::default(), operation_count: 0 }
    }

    pub fn is_exhausted(&self) -> bool {
        self.operation_count > OPERATION_BUDGET
    }

    /// Returns the state of the file, directory or glob `path`, or `None` if there is none.
    pub fn scan_path(&mut self, path: &Path) -> Option<FileEntry> {
        if let Some(entry) = self.entries.get(path) {
            return entry.clone();
        }
        let entry = match self.read_metadata(path) {
            Some((metadata, change_time)) if metadata.is_file() => Some(self.scan_file(path, &metadata, change_time)),
            Some((metadata, _)) if metadata.is_dir() => self.scan_group(vec![path.to_owned()]),
            None if is_glob(path.as_os_str()) => {
                let matches = self.expand_glob(path);
                self.scan_group(matches)
            }
            _ => None,
        };
        self.entries.entry(path.to_owned()).or_insert(entry).clone()
    }

    /// Returns the metadata of `path`, and when it or its link last changed. A copy can keep a modification time.
    fn read_metadata(&mut self, path: &Path) -> Option<(Metadata, i64)> {
        self.operation_count += 1;
        let link = fs::symlink_metadata(path).ok()?;
        let link_time = link.ctime();
        let metadata = if link.is_symlink() { fs::metadata(path).ok()? } else { link };
        let change_time = metadata.ctime().max(link_time);
        Some((metadata, change_time))
    }

    fn is_output(&self, change_time: i64) -> bool {
        // A file from the second in which a run started may have been prepared for it.
        self.run_periods.iter().any(|period| period.contains(&change_time) && change_time > *period.start())
    }

    fn scan_file(&self, path: &Path, metadata: &Metadata, change_time: i64) -> FileEntry {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let extension = name.rsplit_once('.').map_or("", |(_, extension)| extension);
        let is_edited = is_program_name(&name) || SETTINGS_EXTENSIONS.contains(&extension);
        let is_executable = metadata.mode() & 0o100 != 0 && extension.is_empty();
        let max_size = if is_edited || is_executable { MAX_PROGRAM_SIZE } else { MAX_SETTINGS_SIZE };
        let bytes = (metadata.len() <= max_size).then(|| fs::read(path).ok()).flatten();
        let text = bytes.and_then(|bytes| String::from_utf8(bytes).ok()).filter(|text| !text.contains('\0'));
        let kind = match &text {
            _ if is_program_name(&name) || is_executable || extension == "jar" => FileKind::Program,
            Some(text) if text.starts_with("#!") => FileKind::Program,
            Some(_) => FileKind::Settings,
            // The size of a GROMACS run file does not show its number of steps.
            None if extension == "tpr" => FileKind::Settings,
            None => FileKind::Data,
        };
        let stamp = format!("{} {}", metadata.len(), metadata.mtime());
        let version = Some(self.salt.hash_bytes(text.as_ref().unwrap_or(&stamp).as_bytes()));
        FileEntry {
            state: FileState { kind, size: Bytes(metadata.len()), version, is_opened: false },
            change_time: Some(change_time).filter(|&time| is_edited || !self.is_output(time)),
            last_change_time: Some(change_time),
            text: text.map(Into::into),
            is_directory: false,
        }
    }

    /// Totals the files in and below `roots`, except for logs and outputs.
    fn scan_group(&mut self, roots: Vec<PathBuf>) -> Option<FileEntry> {
        let (mut files, mut directories): (Vec<PathBuf>, Vec<(PathBuf, usize)>) = Default::default();
        match &roots[..] {
            [] => return None,
            _ if roots.len() > MAX_SAMPLED_FILE_COUNT => files = roots,
            _ => roots
                .into_iter()
                .for_each(|root| if root.is_dir() { directories.push((root, 1)) } else { files.push(root) }),
        }
        let (mut index, is_directory) = (0, !directories.is_empty());
        while let Some((directory, depth)) = directories.get(index).cloned() {
            for (path, is_directory) in self.list_directory(&directory).iter().cloned() {
                if !is_directory {
                    files.push(path);
                } else if depth < MAX_DIRECTORY_DEPTH && directories.len() < MAX_SAMPLED_FILE_COUNT {
                    directories.push((path, depth + 1));
                }
            }
            index = if files.len() < MAX_LISTED_NAME_COUNT { index + 1 } else { usize::MAX };
        }
        files.retain(|path| LogName::from_path(path).is_none_or(|log| !log.is_default_pattern));
        let step = files.len().div_ceil(MAX_SAMPLED_FILE_COUNT).max(1);
        // A sample can miss a new file, which changes its directory.
        let sampled_directories = directories.iter().map(|(directory, _)| directory).filter(|_| step > 1);
        let (mut size, mut latest_mtime, mut change_time) = (0, 0, None);
        for path in files.iter().step_by(step).chain(sampled_directories) {
            if let Some((metadata, time)) = self.read_metadata(path).filter(|(_, time)| !self.is_output(*time)) {
                size += metadata.len() * step as u64;
                (latest_mtime, change_time) = (latest_mtime.max(metadata.mtime()), change_time.max(Some(time)));
            }
        }
        let version = Some(self.salt.hash_bytes(format!("{size} {latest_mtime}").as_bytes()));
        let state = FileState { kind: FileKind::Data, size: Bytes(size), version, is_opened: false };
        Some(FileEntry { state, change_time, last_change_time: change_time, text: None, is_directory })
    }

    /// Returns the visible entries of `directory` in order, each with whether it is a directory.
    fn list_directory(&mut self, directory: &Path) -> Rc<[(PathBuf, bool)]> {
        if let Some(listing) = self.listings.get(directory) {
            return Rc::clone(listing);
        }
        let limit = if self.is_exhausted() { 0 } else { MAX_LISTED_NAME_COUNT };
        let entries = fs::read_dir(directory).into_iter().flatten().flatten().take(limit);
        let is_visible = |entry: &fs::DirEntry| {
            !entry.file_name().as_encoded_bytes().starts_with(b".") && entry.file_name() != "__pycache__"
        };
        let mut listing: Vec<_> = entries
            .filter(is_visible)
            .map(|entry| (entry.path(), entry.file_type().is_ok_and(|kind| kind.is_dir())))
            .collect();
        listing.sort();
        self.operation_count += 1 + listing.len() / 10;
        Rc::clone(self.listings.entry(directory.to_owned()).or_insert(listing.into()))
    }

    fn expand_glob(&mut self, pattern: &Path) -> Vec<PathBuf> {
        let mut matches = vec![PathBuf::new()];
        for component in pattern.iter() {
            let matcher =
                component.to_str().filter(|_| is_glob(component)).and_then(|text| glob::Pattern::new(text).ok());
            let Some(matcher) = matcher else {
                matches.iter_mut().for_each(|path| path.push(component));
                continue;
            };
            let listings: Vec<_> =
                matches.iter().take(MAX_SAMPLED_FILE_COUNT).map(|parent| self.list_directory(parent)).collect();
            let paths = listings.iter().flat_map(|listing| listing.iter()).map(|(path, _)| path);
            let is_match =
                |path: &&PathBuf| path.file_name().and_then(OsStr::to_str).is_some_and(|name| matcher.matches(name));
            matches = paths.filter(is_match).take(MAX_LISTED_NAME_COUNT).cloned().collect();
        }
        matches
    }

    /// Returns the key of `path`: the digest of each component, relative to `directory` if it is inside that.
    pub fn compute_key(&self, path: &Path, directory: &Path) -> Text {
        let components = path.strip_prefix(directory).unwrap_or(path).components();
        let digests = components.map(|component| match component {
            Component::RootDir => String::new(),
            _ => self.digest_name(component.as_os_str()),
        });
        digests.collect::<Vec<_>>().join("/").into()
    }

    fn digest_name(&self, name: &OsStr) -> String {
        format!("{:08x}", self.salt.hash_bytes(name.as_encoded_bytes()) >> 32)
    }

    /// Finds the path that has `key`, by listing each directory on the way.
    pub fn resolve_key(&mut self, key: &str, directory: &Path) -> Option<PathBuf> {
        let (mut path, digests) = key.strip_prefix('/').map_or((directory.to_owned(), key), |rest| ("/".into(), rest));
        for digest in digests.split('/') {
            // A directory above the job's own may be unreadable, or very large.
            let known_name = directory.strip_prefix(&path).ok().and_then(|rest| rest.iter().next());
            path = match known_name.filter(|name| self.digest_name(name) == digest) {
                Some(name) => path.join(name),
                None => {
                    let listing = self.list_directory(&path);
                    let has_digest = |path: &&PathBuf| self.digest_name(path.file_name().unwrap_or_default()) == digest;
                    listing.iter().map(|(path, _)| path).find(has_digest)?.clone()
                }
            };
        }
        Some(path)
    }
}

pub fn is_glob(text: &OsStr) -> bool {
    text.as_encoded_bytes().iter().any(|byte| b"*?".contains(byte))
}
