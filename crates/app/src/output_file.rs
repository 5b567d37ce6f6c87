//! The overwrite policy for user-specified output paths.
//!
//! Without `--force`, only jobsize's own unedited output of the same kind is replaced, and never with an empty
//! result. An input of the same command is never replaced.

use std::fs::{self, File};
use std::hash::Hasher;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use jobsize_store::exchange;
use twox_hash::XxHash64;

use crate::Application;
use crate::files;

const SIGNATURE_LENGTH: u64 = 4096;
/// Appended to the checksum of an empty result, which another empty result may replace.
const EMPTY_MARKER: &str = " empty";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum OutputKind {
    Dashboard,
    Export,
    ManPage,
    Note,
    Profile,
    Recording,
    Requests,
    WorkflowConfig,
}

impl OutputKind {
    fn as_str(self) -> &'static str {
        match self {
            Self::Dashboard => "dashboard",
            Self::Export => "history export",
            Self::ManPage => "man page",
            Self::Note => "note",
            Self::Profile => "site profile",
            Self::Recording => "recording",
            Self::Requests => "table of requests",
            Self::WorkflowConfig => "workflow config",
        }
    }

    /// Returns whether `path` has the signature of this kind. Kinds that users edit have none, and need a stored
    /// checksum.
    fn has_signature(self, path: &Path) -> io::Result<bool> {
        let mut prefix = Vec::new();
        File::open(path)?.take(SIGNATURE_LENGTH).read_to_end(&mut prefix)?;
        Ok(match self {
            Self::Dashboard => jobsize_dashboard::is_dashboard_page(&prefix),
            Self::Export => exchange::has_version_marker(File::open(path)?, &prefix),
            Self::ManPage => prefix.split(|&byte| byte == b'\n').any(|line| line.starts_with(b".TH jobsize")),
            Self::Recording => jobsize_record::format::is_recording(&prefix),
            Self::Note | Self::Profile | Self::Requests | Self::WorkflowConfig => false,
        })
    }
}

#[derive(Clone)]
pub struct OutputPolicy {
    kind: OutputKind,
    force: bool,
    inputs: Vec<PathBuf>,
    /// Contains one checksum per written path. `None` when there is no data directory.
    checksum_directory: Option<PathBuf>,
}

impl OutputPolicy {
    /// `inputs` are the command's arguments that may name files, with `-` for standard input.
    pub fn new(app: &Application, kind: OutputKind, force: bool, inputs: &[String]) -> Self {
        let inputs = inputs.iter().chain(&app.config.site).map(PathBuf::from);
        let inputs =
            inputs.filter_map(|path| std::path::absolute(if path == *"-" { "/dev/stdin".into() } else { path }).ok());
        let checksum_directory = app.get_data_directory().ok().map(|directory| directory.join("outputs"));
        Self { kind, force, inputs: inputs.collect(), checksum_directory }
    }

    /// Fails unless `path` may be written. `is_empty` is whether the new result has no jobs or rows.
    pub fn check_replacement(&self, path: &Path, is_empty: bool) -> Result<()> {
        let Ok(existing) = fs::symlink_metadata(path) else { return Ok(()) };
        let (name, kind) = (path.display(), self.kind.as_str());
        ensure!(existing.is_file(), "{name} is not a regular file, so it was not replaced; choose another path");
        let is_same_file = |input: &PathBuf| {
            fs::metadata(input).is_ok_and(|input| (input.dev(), input.ino()) == (existing.dev(), existing.ino()))
        };
        ensure!(
            !self.inputs.iter().any(is_same_file),
            "{name} is an input of this command; choose another output path"
        );
        if self.force || existing.len() == 0 {
            return Ok(());
        }
        let stored_checksum = self.get_checksum_path(path).and_then(|path| fs::read_to_string(path).ok());
        let was_empty = stored_checksum.as_ref().is_some_and(|stored| stored.ends_with(EMPTY_MARKER));
        let problem = match stored_checksum {
            Some(stored) if !compute_checksum(path).is_ok_and(|current| stored.starts_with(&current)) => {
                "has changed since jobsize wrote it".to_owned()
            }
            None if !self.kind.has_signature(path).unwrap_or(false) => {
                format!("is not known to be jobsize's own {kind}")
            }
            _ if is_empty && !was_empty => format!("would become an empty {kind}"),
            _ => return Ok(()),
        };
        bail!("{name} {problem}, so it was not replaced; choose another path, or pass --force")
    }

    /// Writes `path` atomically. `write_content` returns whether the result is empty.
    pub fn write(
        &self,
        path: &Path,
        write_content: impl FnOnce(&mut (dyn Write + Send)) -> Result<bool>,
    ) -> Result<()> {
        self.check_replacement(path, false)?;
        let mut is_empty = false;
        files::write_file_atomically(path, |out| {
            is_empty = write_content(out)?;
            if is_empty { self.check_replacement(path, true) } else { Ok(()) }
        })?;
        // A missing checksum only makes the overwrite check stricter, so the error is ignored.
        let _ = self.store_checksum(path, is_empty);
        Ok(())
    }

    fn store_checksum(&self, path: &Path, is_empty: bool) -> Result<()> {
        let Some((directory, checksum_path)) = self.checksum_directory.as_ref().zip(self.get_checksum_path(path))
        else {
            return Ok(());
        };
        files::create_dir(directory)?;
        let entry = compute_checksum(path)? + if is_empty { EMPTY_MARKER } else { "" };
        files::write_bytes(&checksum_path, entry.as_bytes())
    }

    pub fn write_bytes(&self, path: &Path, bytes: &[u8], is_empty: bool) -> Result<()> {
        self.write(path, |out| Ok(out.write_all(bytes).map(|()| is_empty)?))
    }

    fn get_checksum_path(&self, path: &Path) -> Option<PathBuf> {
        let key = [self.kind.as_str().as_bytes(), fs::canonicalize(path).ok()?.as_os_str().as_encoded_bytes()].concat();
        Some(self.checksum_directory.as_ref()?.join(format!("{:016x}", XxHash64::oneshot(0, &key))))
    }
}

fn compute_checksum(path: &Path) -> io::Result<String> {
    let (mut hasher, mut reader) = (XxHash64::with_seed(0), BufReader::with_capacity(1 << 16, File::open(path)?));
    while let chunk @ [_, ..] = reader.fill_buf()? {
        hasher.write(chunk);
        let length = chunk.len();
        reader.consume(length);
    }
    Ok(format!("{:016x}", hasher.finish()))
}
