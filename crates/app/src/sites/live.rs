//! Probes the live cluster and caches the result for a day, so that commands rarely wait for the scheduler.

use std::collections::HashMap;
use std::hash::{Hash, Hasher};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context as _, Result};
use jobsize_core::Site;
use jobsize_core::site::{Node, NodeType, Profile};
use jobsize_sched::command::is_on_path;
use jobsize_sched::probe::{self, ProbeResult};

use crate::Application;
use crate::files;

const CACHE_TTL_SECONDS: i64 = 24 * 3600;
const RETRY_DELAY_SECONDS: i64 = 10 * 60;
/// The probe timeout for commands to which the live site is optional.
const IMPLICIT_PROBE_TIMEOUT: Duration = Duration::from_secs(2);
const EXPLICIT_PROBE_TIMEOUT: Duration = Duration::from_secs(30);

/// Environment variables that select among the clusters reachable from one host.
const CLUSTER_SELECTOR_VARIABLES: [&str; 7] = [
    "JOBSIZE_SCHEDULER",
    "SLURM_CONF",
    "SLURM_CONF_SERVER",
    "SLURM_CLUSTERS",
    "PBS_CONF_FILE",
    "PBS_DEFAULT",
    "PBS_SERVER",
];

struct SiteCache {
    path: PathBuf,
    /// A hash of the inputs that determine which cluster is queried.
    key: u64,
    now: i64,
}

struct CacheEntry {
    site: Option<Site>,
    has_same_key: bool,
    is_fresh: bool,
}

impl SiteCache {
    /// Uses one cache file per login node, because clusters often share home directories.
    fn new(app: &Application) -> Option<Self> {
        let submit_host = ["SLURM_SUBMIT_HOST", "PBS_O_HOST"].iter().find_map(|name| app.get_variable(name));
        let host = submit_host.unwrap_or(&app.config.host_name);
        // Two clusters may each have a `login1`.
        let machine_id = std::fs::read("/etc/machine-id").ok();
        let mut hasher = rustc_hash::FxHasher::default();
        let available_commands = (is_on_path("scontrol"), is_on_path("pbsnodes"));
        (
            env!("CARGO_PKG_VERSION"),
            &host,
            machine_id,
            CLUSTER_SELECTOR_VARIABLES.map(|name| app.get_variable(name)),
            available_commands,
        )
            .hash(&mut hasher);
        let name = format!("site-{}.toml", host.split(['.', '/']).next()?);
        Some(Self { path: app.get_cache_directory().ok()?.join(name), key: hasher.finish(), now: app.get_unix_time() })
    }

    fn read(&self) -> Option<CacheEntry> {
        let text = String::from_utf8(files::read_small_file(&self.path).ok()?).ok()?;
        let (key, expires_at) = text.lines().next()?.strip_prefix("# ")?.split_once(' ')?;
        let site = Site::from_layers([Profile::parse_unchecked(&text, Profile::LIVE_ORIGIN).ok()?]).ok()?;
        let is_fresh = (0..=CACHE_TTL_SECONDS).contains(&expires_at.parse::<i64>().ok()?.saturating_sub(self.now));
        Some(CacheEntry {
            site: site.dialect.is_some().then_some(site),
            has_same_key: key.parse() == Ok(self.key),
            is_fresh,
        })
    }

    fn write(&self, site: Option<&Site>, ttl_seconds: i64) {
        let profile_toml =
            site.map(|site| Profile::from_site(site, Profile::LIVE_ORIGIN).to_toml()).unwrap_or_default();
        let text = format!("# {} {}\n{profile_toml}", self.key, self.now + ttl_seconds);
        // A failed cache write only causes another probe, so errors are ignored.
        let _ = self.path.parent().map(files::create_dir);
        let _ = files::write_bytes(&self.path, text.as_bytes());
    }
}

/// Returns the site of this host's cluster, probing it if the cache is stale. Errors yield `None`.
pub fn get_cached_site(app: &Application) -> Option<Site> {
    if !is_on_path("scontrol") && !is_on_path("qstat") {
        return None;
    }
    let cache = SiteCache::new(app)?;
    let entry = cache.read();
    // Inside a job, use only the cache, so that array tasks do not each query the scheduler.
    if app.is_inside_job() {
        return entry?
            .site
            .filter(|site| app.get_variable("SLURM_CLUSTER_NAME").is_none_or(|name| site.is_cluster(name)));
    }
    let stale_site = match entry.filter(|entry| entry.has_same_key) {
        Some(entry) if entry.is_fresh => return entry.site,
        entry => entry.and_then(|entry| entry.site),
    };
    let (site, ttl_seconds) = match probe_scheduler(app, IMPLICIT_PROBE_TIMEOUT) {
        Ok(probe_result) if !probe_result.has_transient_error() => (Some(probe_result.site), CACHE_TTL_SECONDS),
        result => (stale_site.or(result.ok().map(|probe_result| probe_result.site)), RETRY_DELAY_SECONDS),
    };
    cache.write(site.as_ref(), ttl_seconds);
    site
}

/// Probes the scheduler immediately and caches the result for other commands.
pub fn probe_and_cache_site(app: &Application) -> Result<ProbeResult> {
    let probe_result = app.with_progress("Asking the scheduler", || probe_scheduler(app, EXPLICIT_PROBE_TIMEOUT))?;
    if let Some(cache) = SiteCache::new(app).filter(|_| !probe_result.has_transient_error()) {
        cache.write(Some(&probe_result.site), CACHE_TTL_SECONDS);
    }
    Ok(probe_result)
}

/// Returns the site in force for the cluster that `probe_result` describes. A profile for another cluster is ignored.
pub fn resolve_probed_site(app: &Application, probe_result: &ProbeResult) -> Result<Site> {
    let site = super::resolve_site(app, app.config.site.as_deref(), || Some(probe_result.site.clone()))?;
    if site.matches_name_and_dialect(&probe_result.site) {
        return Ok(site);
    }
    if !site.name.is_empty() {
        app.emit_note(&format!(
            "these are the nodes of {}, which the profile {} does not name",
            probe_result.site.name, site.name
        ));
    }
    Ok(probe_result.site.clone())
}

/// Returns each probed node with its type.
pub fn attach_node_types<'a>(probe_result: &'a ProbeResult, site: &'a Site) -> Vec<(&'a Node, &'a NodeType)> {
    // The profile's node types come last, so they take precedence for the hosts that they list.
    let node_types: HashMap<String, &NodeType> = (probe_result.site.nodes.iter().chain(&site.nodes))
        .flat_map(|node_type| node_type.expand_host_names().into_iter().map(move |host| (host, node_type)))
        .collect();
    let get_node_type = |node: &'a Node| node_types.get(node.hardware.name.as_str()).copied().unwrap_or(&node.hardware);
    probe_result.nodes.iter().map(|node| (node, get_node_type(node))).collect()
}

fn probe_scheduler(app: &Application, timeout: Duration) -> Result<ProbeResult> {
    let scheduler = app.get_scheduler().context(
        "found no Slurm, PBS or Torque commands on the PATH. Run this on a cluster's login node, \
         or see a built-in profile with `jobsize site show NAME`",
    )?;
    Ok(probe::probe_cluster(scheduler.dialect(), timeout)?)
}
