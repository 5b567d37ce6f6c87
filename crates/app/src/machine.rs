//! Implements the lint rules' file system queries for the local machine.

use std::io::ErrorKind;
use std::path::Path;

use jobsize_core::Dialect;
use jobsize_core::site::Profile;
use jobsize_lint::FileSystem;
use jobsize_sched::command::is_on_path;
use jobsize_script::body::prerequisites::{Prerequisite, PrerequisiteKind};

use crate::Application;

/// The starts of paths that may be on each node's own disk.
const NODE_LOCAL_PREFIXES: [&str; 9] =
    ["/tmp", "/var/tmp", "/dev/", "/proc/", "/sys/", "/local", "/lscratch", "/scratch/local", "/jobfs"];

pub struct LocalMachine<'a> {
    app: &'a Application,
    script_path: &'a Path,
    is_on_cluster: bool,
}

impl<'a> LocalMachine<'a> {
    pub fn new(app: &'a Application, script_path: &'a Path, dialect: Dialect) -> Self {
        // The live cluster is part of the site only if it answered, and no profile for another cluster was chosen.
        let is_on_cluster = app.get_site().is_ok_and(|site| {
            site.origins.values().any(|origin| origin == Profile::LIVE_ORIGIN)
                && site.dialect.is_some_and(|live| live.is_same_family(dialect))
        });
        Self { app, script_path, is_on_cluster }
    }

    fn is_node_local(&self, path: &Path) -> bool {
        let is_shared = std::env::current_dir()
            .is_ok_and(|directory| directory.iter().count() > 2 && path.starts_with(directory))
            || self.get_cluster_home().is_some_and(|home| path.starts_with(home));
        !is_shared && NODE_LOCAL_PREFIXES.iter().any(|prefix| path.to_string_lossy().starts_with(prefix))
    }
}

impl FileSystem for LocalMachine<'_> {
    fn is_directory_missing(&self, path: &str) -> bool {
        std::fs::metadata(path).map_or_else(|error| error.kind() == ErrorKind::NotFound, |metadata| !metadata.is_dir())
    }

    fn is_prerequisite_missing(&self, Prerequisite { kind, path, .. }: &Prerequisite) -> bool {
        let is_absent = |path: &Path| path.try_exists().is_ok_and(|exists| !exists);
        if *kind == PrerequisiteKind::Command {
            let name = path.to_string_lossy();
            let is_function = self.app.config.variables.keys().any(|key| key.starts_with(&format!("BASH_FUNC_{name}")));
            return !is_function && !is_on_path(&name);
        }
        // The script may be submitted from its own directory instead of the current one.
        let script_directory = self.script_path.parent().unwrap_or(Path::new(""));
        !self.is_node_local(path) && is_absent(path) && is_absent(&script_directory.join(path))
    }

    fn get_cluster_home(&self) -> Option<&str> {
        self.app.get_variable("HOME").filter(|_| self.is_on_cluster)
    }

    fn is_script_linked(&self) -> bool {
        !self.script_path.is_file() || self.script_path.ancestors().any(Path::is_symlink)
    }
}
