//! Profile file lookup and `extends` resolution.

use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, anyhow, bail, ensure};
use jobsize_core::Site;
use jobsize_core::site::{BUILT_IN_PROFILES, Profile};

use crate::Application;
use crate::files;

const MAX_CHAIN_LENGTH: usize = 8;

/// A profile and those that it extends, lowest precedence first.
#[derive(Default)]
pub struct ProfileChain {
    pub built_in: Vec<Profile>,
    pub user_defined: Vec<Profile>,
}

impl ProfileChain {
    pub fn build_site(&self) -> Result<Site> {
        Ok(Site::from_layers(self.built_in.iter().chain(&self.user_defined).cloned())?)
    }

    /// Returns whether a user-defined profile, rather than a built-in one, sets `clusters`.
    pub fn has_explicit_cluster(&self) -> bool {
        self.user_defined.iter().any(|profile| profile.has_key("clusters"))
    }
}

/// Returns the user, system and installation configuration directories, in that order.
pub fn list_config_directories(app: &Application) -> impl Iterator<Item = PathBuf> {
    let install_directory =
        app.config.executable.as_ref().and_then(|exe| Some(exe.parent()?.parent()?.join("share/jobsize")));
    [app.get_config_directory().ok(), Some("/etc/jobsize".into()), install_directory].into_iter().flatten()
}

/// Returns the profile files that apply without `--site`, highest precedence first.
pub fn list_default_profile_paths(app: &Application) -> impl Iterator<Item = PathBuf> {
    list_config_directories(app).map(|directory| directory.join("site.toml")).filter(|path| path.exists())
}

/// Returns every name that `--site` accepts, with its file path (`None` if built in).
pub fn list_profile_names(app: &Application) -> Vec<(String, Option<PathBuf>)> {
    let entries = list_config_directories(app)
        .filter_map(|directory| directory.join("sites").read_dir().ok())
        .flatten()
        .flatten();
    let parse_profile_path =
        |path: PathBuf| Some((path.file_name()?.to_str()?.strip_suffix(".toml")?.to_owned(), Some(path)));
    let built_in = BUILT_IN_PROFILES.iter().map(|(name, _)| ((*name).to_owned(), None));
    let mut profiles: Vec<_> = entries.filter_map(|entry| parse_profile_path(entry.path())).chain(built_in).collect();
    profiles.sort_by(|a, b| a.0.cmp(&b.0));
    profiles.dedup_by(|later, first| later.0 == first.0);
    profiles
}

pub fn find_profile_chain(app: &Application, name: &str) -> Result<ProfileChain> {
    resolve_chain_by_name(app, name, Path::new(""), &mut Vec::new())
}

pub fn read_profile_chain(app: &Application, path: &Path) -> Result<ProfileChain> {
    resolve_chain_by_path(app, path, &mut Vec::new())
}

fn resolve_chain_by_name(
    app: &Application,
    name: &str,
    base_directory: &Path,
    visited_paths: &mut Vec<PathBuf>,
) -> Result<ProfileChain> {
    if name.contains('/') || name.ends_with(".toml") {
        return resolve_chain_by_path(app, &base_directory.join(name), visited_paths);
    }
    // A profile may extend the same-named profile that it shadows.
    let is_unvisited = |path: &PathBuf| path.canonicalize().is_ok_and(|path| !visited_paths.contains(&path));
    if let Some(path) =
        list_config_directories(app).map(|directory| directory.join(format!("sites/{name}.toml"))).find(is_unvisited)
    {
        return resolve_chain_by_path(app, &path, visited_paths);
    }
    let built_in = Profile::load_built_in_chain(name);
    if !built_in.is_empty() {
        return Ok(ProfileChain { built_in, user_defined: Vec::new() });
    }
    if base_directory.join(name).is_file() {
        return resolve_chain_by_path(app, &base_directory.join(name), visited_paths);
    }
    let known_names: Vec<String> = list_profile_names(app).into_iter().map(|(name, _)| name).collect();
    bail!("found no site or file named `{name}`. Give a profile's path, `none`, or one of: {}", known_names.join(", "))
}

fn resolve_chain_by_path(app: &Application, path: &Path, visited_paths: &mut Vec<PathBuf>) -> Result<ProfileChain> {
    let display_path = path.display().to_string();
    let text = String::from_utf8_lossy(&files::read_small_file(path)?).into_owned();
    let canonical_path = path.canonicalize().unwrap_or_else(|_| path.to_owned());
    ensure!(
        !visited_paths.contains(&canonical_path),
        "{display_path} extends itself; remove one `extends` from the loop"
    );
    ensure!(
        visited_paths.len() < MAX_CHAIN_LENGTH,
        "{display_path}: at most {MAX_CHAIN_LENGTH} profiles may extend one another"
    );
    visited_paths.push(canonical_path);
    let mut profile = Profile::parse(&text, &display_path).map_err(|error| anyhow!("{error}"))?;
    let mut chain = match profile.get_string("extends") {
        None => ProfileChain::default(),
        Some(base) => {
            let line = text.lines().position(|line| line.contains("extends") && line.contains(base)).unwrap_or(0) + 1;
            resolve_chain_by_name(app, base, path.parent().unwrap_or(path), visited_paths)
                .with_context(|| format!("{display_path}, line {line}"))?
        }
    };
    // The default `site.toml` takes its name from the profile that it extends, or from the cluster.
    let stem = path.file_stem().map(|stem| stem.to_string_lossy()).filter(|stem| stem != "site");
    if let Some(stem) = stem {
        profile.set_default_name(&stem);
    }
    chain.user_defined.push(profile);
    Ok(chain)
}
