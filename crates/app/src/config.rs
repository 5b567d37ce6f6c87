//! The settings and the environment of an application.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use etcetera::BaseStrategy;

/// The next step when the data directory can't be written.
pub const MOVE_HOME: &str = "To keep jobsize's files elsewhere, set JOBSIZE_HOME to a directory that you can write.";

/// The default has no directories and no variables.
#[derive(Clone, Debug, Default)]
pub struct Config {
    /// A profile's name or path. `None` detects the site.
    pub site: Option<String>,
    /// The columns of a sacct dump that has no header.
    pub columns: Option<String>,
    /// `None` when there is no home directory.
    pub directories: Option<Directories>,
    pub variables: BTreeMap<String, String>,
    pub host_name: String,
    /// The jobsize binary that submitted jobs and local trials run.
    pub executable: Option<PathBuf>,
}

#[derive(Clone, Debug)]
pub struct Directories {
    /// For the history, recordings and studies.
    pub data: PathBuf,
    pub config: PathBuf,
    pub cache: PathBuf,
}

impl Directories {
    /// Returns the directories that `JOBSIZE_HOME=home` selects.
    pub fn from_home(home: &Path) -> Self {
        Self { data: home.join("data"), config: home.join("config"), cache: home.join("cache") }
    }

    fn from_xdg() -> Option<Self> {
        let xdg = etcetera::base_strategy::Xdg::new().ok()?;
        let [data, config, cache] =
            [xdg.data_dir(), xdg.config_dir(), xdg.cache_dir()].map(|base| base.join("jobsize"));
        Some(Self { data, config, cache })
    }
}

impl Config {
    /// Reads this process's variables, home directory, host name and executable.
    pub fn from_process() -> Self {
        let home = std::env::var_os("JOBSIZE_HOME").and_then(|home| std::path::absolute(home).ok());
        let variables = std::env::vars_os()
            .filter_map(|(name, value)| Some((name.into_string().ok()?, value.to_string_lossy().into())));
        Self {
            directories: home.map(|home| Directories::from_home(&home)).or_else(Directories::from_xdg),
            variables: variables.collect(),
            host_name: rustix::system::uname().nodename().to_string_lossy().into_owned(),
            executable: std::env::current_exe().ok(),
            ..Self::default()
        }
    }
}
