//! Size-limited file reads, and atomic file replacement so that a crash never leaves a partial file.

use std::fs::{self, File};
use std::io::{self, BufWriter, Read, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use atomic_write_file::AtomicWriteFile;
use atomic_write_file::unix::OpenOptionsExt as _;
use jobsize_core::Bytes;

/// Slurm's default script size limit, and far above the size of any real profile or table.
const MAX_SMALL_FILE_SIZE: Bytes = Bytes(4 << 20);

/// Traversing more entries would overload a shared file system.
const MAX_INPUT_FILE_COUNT: usize = 200_000;

/// Reads the script, profile or table at `path`. Fails if it exceeds `MAX_SMALL_FILE_SIZE`.
pub fn read_small_file(path: &Path) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_SMALL_FILE_SIZE.0 + 1).read_to_end(&mut bytes))
        .with_context(|| format!("could not read {}", path.display()))?;
    ensure!(
        bytes.len() as u64 <= MAX_SMALL_FILE_SIZE.0,
        "{} is over the limit of {MAX_SMALL_FILE_SIZE}",
        path.display()
    );
    Ok(bytes)
}

/// Returns the total size of the files and directories in `paths`, or `None` if `paths` is empty.
pub fn compute_total_size(paths: &[PathBuf]) -> Result<Option<Bytes>> {
    let mut total = None;
    for (index, entry) in paths.iter().flat_map(|path| walkdir::WalkDir::new(path).follow_links(true)).enumerate() {
        ensure!(
            index < MAX_INPUT_FILE_COUNT,
            "the input has over {MAX_INPUT_FILE_COUNT} files; name a part that grows with it"
        );
        let metadata = entry.and_then(|entry| entry.metadata()).context("could not measure the input")?;
        total = Some(total.unwrap_or(Bytes(0)) + Bytes(if metadata.is_file() { metadata.len() } else { 0 }));
    }
    Ok(total)
}

/// Creates the directory `path` and its parents with mode 0700.
pub fn create_dir(path: &Path) -> Result<()> {
    fs::DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(path)
        .with_context(|| format!("could not create {}", path.display()))
}

/// Writes `path` atomically with mode 0600. Fails if `path` exists and is not a regular file.
pub fn write_file_atomically(
    path: &Path,
    write_content: impl FnOnce(&mut (dyn Write + Send)) -> Result<()>,
) -> Result<()> {
    if fs::symlink_metadata(path).is_ok_and(|metadata| !metadata.is_file()) {
        bail!("{} is not a regular file, so it was not replaced; choose another path", path.display());
    }
    let result = stage_file(path, write_content).and_then(|staged_file| Ok(staged_file.commit()?));
    result.with_context(|| format!("could not write {}", path.display()))
}

pub fn write_bytes(path: &Path, bytes: &[u8]) -> Result<()> {
    write_file_atomically(path, |out| Ok(out.write_all(bytes)?))
}

/// Like [`write_bytes`], but without waiting for the disk, for a file whose loss in a crash loses no data of the user's.
pub fn write_unsynced(path: &Path, bytes: &[u8]) -> Result<()> {
    let write = || {
        let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path))?;
        file.write_all(bytes)?;
        file.persist(path).map(drop).map_err(io::Error::from)
    };
    write().with_context(|| format!("could not write {}", path.display()))
}

/// Replaces the script at `path` with `new_content` if it still contains `old_content`, preserving its mode, owner and
/// links.
/// Returns the path of the backup of `old_content`, which is first saved under `data_dir`.
pub fn rewrite_script(path: &Path, old_content: &[u8], new_content: &[u8], data_dir: &Path) -> Result<PathBuf> {
    let rewrite = || {
        let target = fs::canonicalize(path)?;
        ensure!(target.is_file(), "it is not a regular file");
        let mut file = File::options().write(true).open(&target)?;
        // The lock serializes writers where the file system supports it; the content comparison below works everywhere.
        let _ = file.lock();
        let old_metadata = file.metadata()?;
        let replacement = stage_file(&target, |out| Ok(out.write_all(new_content)?))?;
        let backup = create_backup(&target, old_content, data_dir)?;
        ensure!(read_small_file(&target)? == old_content, "it changed after it was read; run the command again");
        let is_owner_preserved =
            std::os::unix::fs::fchown(replacement.as_file(), Some(old_metadata.uid()), Some(old_metadata.gid()))
                .is_ok();
        let has_acl = |file: &File| rustix::fs::fgetxattr(file, "system.posix_acl_access", &mut [0u8; 0]).is_ok();
        if old_metadata.nlink() == 1 && is_owner_preserved && !has_acl(&file) && !has_acl(replacement.as_file()) {
            replacement.as_file().set_permissions(old_metadata.permissions())?;
            replacement.commit()?;
        } else {
            // A rename would break hard links, or change the owner or the ACL. The staged file showed that there is
            // enough disk space.
            drop(replacement);
            // Pad with newlines to the old length, so that a kill before the truncation leaves no partial command.
            file.write_all(&[new_content, &vec![b'\n'; old_content.len().saturating_sub(new_content.len())]].concat())?;
            file.set_len(new_content.len() as u64)?;
            file.sync_all()?;
        }
        Ok(backup)
    };
    rewrite().with_context(|| format!("could not edit {}", path.display()))
}

fn create_backup(script: &Path, text: &[u8], data_dir: &Path) -> Result<PathBuf> {
    let backup_directory = data_dir.join("edits");
    create_dir(&backup_directory)?;
    let (prefix, suffix) =
        (jiff::Timestamp::now().strftime("%Y%m%d-%H%M%S%.3f-").to_string(), get_backup_suffix(script));
    let mut backup_file =
        tempfile::Builder::new().prefix(&prefix).rand_bytes(3).suffix(&suffix).tempfile_in(backup_directory)?;
    backup_file.write_all(text)?;
    backup_file.as_file().sync_all()?;
    Ok(backup_file.keep().map_err(io::Error::from)?.1)
}

/// Returns the file name suffix of the backups of `script`.
pub fn get_backup_suffix(script: &Path) -> String {
    let target = fs::canonicalize(script).unwrap_or_else(|_| script.to_owned());
    "-".chars().chain(target.file_name().unwrap_or_default().to_string_lossy().chars().take(40)).collect()
}

pub fn format_undo_hint(backup: &Path, script: &Path) -> String {
    let is_option = script.as_os_str().as_encoded_bytes().starts_with(b"-");
    let script = if is_option { &Path::new(".").join(script) } else { script };
    let words = [backup, script].map(|path| path.to_string_lossy());
    format!("To undo: cp {}", shlex::try_join(words.iter().map(|word| &**word)).unwrap_or_default())
}

/// Writes the replacement for `path` without committing it. Where the file system allows, the file is unnamed until the
/// commit, so that a kill leaves no temporary file.
fn stage_file(
    path: &Path,
    write_content: impl FnOnce(&mut (dyn Write + Send)) -> Result<()>,
) -> Result<AtomicWriteFile> {
    let file = AtomicWriteFile::options().preserve_mode(false).preserve_owner(false).mode(0o600).open(path)?;
    let mut out = BufWriter::with_capacity(1 << 16, file.as_file());
    write_content(&mut out)?;
    out.into_inner().map_err(io::Error::from)?.sync_all()?;
    Ok(file)
}
