//! Writes a workflow's advice as its engine's config, retaining the settings that the file would displace.

use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result};
use jobsize_advise::workflow::Engine;
use jobsize_workflow::{nextflow, snakemake};

use super::SizedWorkflow;
use crate::output_file::{OutputKind, OutputPolicy};
use crate::{Application, files};

/// The names of the file in a profile's directory, in the order in which they are tried.
const PROFILE_FILE_NAMES: [&str; 6] =
    ["profile.v9+.yaml", "config.v9+.yaml", "profile.v8+.yaml", "config.v8+.yaml", "profile.yaml", "config.yaml"];

pub enum WrittenConfig {
    /// No step changes, so no file was written.
    Nothing,
    File {
        path: PathBuf,
        /// The copy of a profile that was edited in place.
        backup: Option<PathBuf>,
    },
}

impl SizedWorkflow {
    /// Writes the config to `path`, which may be the directory of a Snakemake profile. `inputs` are the command's RUNs.
    pub fn write_config(
        &self,
        app: &Application,
        path: &Path,
        force: bool,
        inputs: &[String],
    ) -> Result<WrittenConfig> {
        let is_snakemake = self.advice.engine == Engine::Snakemake;
        let path = match is_snakemake && (path.is_dir() || path.to_string_lossy().ends_with('/')) {
            true => find_profile_file(path).unwrap_or_else(|| path.join("config.yaml")),
            false => path.to_owned(),
        };
        let previous = if path.is_file() { read_text(&path).unwrap_or_default() } else { String::new() };
        let is_in_profiles = path.ancestors().skip(1).any(|directory| directory.ends_with("profiles"));
        let is_profile = is_snakemake && !previous.is_empty() && (is_in_profiles || snakemake::is_profile(&previous));
        let config = match self.advice.engine {
            Engine::Nextflow => nextflow::format_config(&self.advice.steps, &previous),
            Engine::Snakemake => self.format_profile(app, is_profile.then_some(&*path))?,
        };
        let Some(config) = config else { return Ok(WrittenConfig::Nothing) };
        let mut backup = None;
        if !is_profile {
            if let Some(directory) = path.parent().filter(|directory| *directory != "") {
                files::create_dir(directory)?;
            }
            OutputPolicy::new(app, OutputKind::WorkflowConfig, force, inputs).write_bytes(
                &path,
                config.as_bytes(),
                false,
            )?;
        } else if config != previous {
            backup =
                Some(files::rewrite_script(&path, previous.as_bytes(), config.as_bytes(), &app.get_data_directory()?)?);
        }
        Ok(WrittenConfig::File { path, backup })
    }

    /// Starts from `existing_path`, or else from the workflow profile that the new one will displace.
    fn format_profile(&self, app: &Application, existing_path: Option<&Path>) -> Result<Option<String>> {
        let workflow_roots = ["", "profiles", "workflow/profiles"].map(|name| self.directory.join(name));
        let base_path = existing_path.map(Path::to_owned).or_else(|| {
            let name = self.workflow_profile.as_deref().unwrap_or("default");
            workflow_roots.iter().find_map(|root| find_profile_file(&root.join(name)))
        });
        let user_root = (app.get_variable("XDG_CONFIG_HOME").map(PathBuf::from))
            .unwrap_or_else(|| Path::new(app.get_variable("HOME").unwrap_or_default()).join(".config"));
        let global_roots = [self.directory.clone(), user_root.join("snakemake"), "/etc/xdg/snakemake".into()];
        let default_name = app.get_variable("SNAKEMAKE_PROFILE").filter(|_| self.profiles.is_empty());
        let (mut paths, mut global_profiles) = (Vec::from_iter(base_path.clone()), Vec::new());
        for name in self.profiles.iter().map(String::as_str).chain(default_name).filter(|name| *name != "none") {
            match global_roots.iter().find_map(|root| find_profile_file(&root.join(name))) {
                Some(path) => {
                    global_profiles.push(read_text(&path)?);
                    paths.push(path);
                }
                None => app.emit_warning(&format!(
                    "found no Snakemake profile {name}; copy any set-resources and set-threads of it into the new \
                     profile, which replaces them"
                )),
            }
        }
        let base = base_path.map(|path| read_text(&path)).transpose()?.unwrap_or_default();
        snakemake::format_profile(&self.advice.steps, &base, &global_profiles).with_context(|| {
            let names: Vec<_> = paths.iter().map(|path| path.to_string_lossy()).collect();
            format!("{} is not a valid Snakemake profile", names.join(" or "))
        })
    }
}

/// Returns the YAML file of the profile at `path`, which is that file or its directory.
fn find_profile_file(path: &Path) -> Option<PathBuf> {
    [path.to_owned()].into_iter().chain(PROFILE_FILE_NAMES.map(|name| path.join(name))).find(|path| path.is_file())
}

fn read_text(path: &Path) -> Result<String> {
    String::from_utf8(files::read_small_file(path)?).with_context(|| format!("could not read {}", path.display()))
}
