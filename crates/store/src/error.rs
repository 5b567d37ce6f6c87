use std::io;
use std::path::{Path, PathBuf};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("could not read {}", path.display())]
    Read { path: PathBuf, source: io::Error },
    #[error("could not write to {}", path.display())]
    Write { path: PathBuf, source: io::Error },
    #[error("could not read {}", path.display())]
    Recording { path: PathBuf, source: jobsize_record::Error },
    #[error("{} is corrupt", path.display())]
    Corrupt { path: PathBuf },
    #[error("{} has format {version}, and this jobsize reads up to format {max_version}; upgrade jobsize", path.display())]
    NewerVersion { path: PathBuf, version: u32, max_version: u32 },
    #[error("another jobsize is rewriting the history in {}; try again in a few minutes", path.display())]
    Busy { path: PathBuf },
}

impl Error {
    pub(crate) fn map_read_error(path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |source| Self::Read { path: path.to_owned(), source }
    }

    pub(crate) fn map_write_error(path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |source| Self::Write { path: path.to_owned(), source }
    }

    /// Returns whether the file was deleted after it was listed.
    pub(crate) fn is_file_deleted(&self) -> bool {
        use io::ErrorKind::{NotFound, StaleNetworkFileHandle};
        matches!(self, Self::Read { source, .. } if matches!(source.kind(), NotFound | StaleNetworkFileHandle))
    }
}
