//! Resolves the effective site by layering a built-in profile, the live cluster and user-defined profiles, in
//! increasing precedence.

pub mod live;
pub mod profiles;

use anyhow::Result;
use jobsize_core::Site;
use jobsize_core::site::Profile;
use profiles::ProfileChain;

use crate::Application;

/// The `--site` value that disables all profiles and live detection.
pub const NO_SITE_NAME: &str = "none";

pub fn load_site(app: &Application) -> Result<Site> {
    resolve_site(app, app.config.site.as_deref(), || live::get_cached_site(app))
}

/// Resolves the site `name`, or the default site. `live` is called only if its result can affect the site.
pub fn resolve_site(app: &Application, name: Option<&str>, live: impl FnOnce() -> Option<Site>) -> Result<Site> {
    match name.filter(|name| !name.is_empty()) {
        Some(NO_SITE_NAME) => Ok(Site::default()),
        Some(name) => {
            let chain = profiles::find_profile_chain(app, name)?;
            let named_site = chain.build_site()?;
            // A profile without `clusters` may describe any cluster, so the live site is not merged into it.
            match (!named_site.clusters.is_empty())
                .then(live)
                .flatten()
                .filter(|live| is_same_cluster(&chain, &named_site, live))
            {
                Some(live) => merge_live_site(chain, live),
                None => Ok(named_site),
            }
        }
        None => resolve_default_site(app, live()),
    }
}

fn resolve_default_site(app: &Application, live: Option<Site>) -> Result<Site> {
    for path in profiles::list_default_profile_paths(app) {
        let chain = profiles::read_profile_chain(app, &path)?;
        let user_site = chain.build_site()?;
        match live {
            Some(live) if user_site.clusters.is_empty() || is_same_cluster(&chain, &user_site, &live) => {
                return merge_live_site(chain, live);
            }
            // Clusters often share home directories, and this profile is for another cluster.
            Some(_) if chain.has_explicit_cluster() => continue,
            _ => return Ok(user_site),
        }
    }
    live.map_or(Ok(Site::default()), |live| merge_live_site(ProfileChain::default(), live))
}

fn is_same_cluster(chain: &ProfileChain, profile: &Site, live: &Site) -> bool {
    let is_live_site_empty = live.nodes.is_empty() && live.queues.is_empty();
    profile.matches_name_and_dialect(live)
        && (chain.has_explicit_cluster() || is_live_site_empty || profile.has_similar_inventory(live))
}

fn merge_live_site(ProfileChain { mut built_in, user_defined }: ProfileChain, mut live: Site) -> Result<Site> {
    let base_site =
        if built_in.is_empty() { live.find_built_in_profile() } else { Some(Site::from_layers(built_in.clone())?) };
    match base_site {
        None if user_defined.is_empty() && !live.origins.is_empty() => return Ok(live),
        None => {}
        Some(base_site) => {
            if built_in.is_empty() {
                built_in.extend(Profile::load_built_in(&base_site.name));
            }
            live.merge_built_in_settings(&base_site);
            live.name.clear();
        }
    }
    Ok(Site::from_layers(
        built_in.into_iter().chain([Profile::from_site(&live, Profile::LIVE_ORIGIN)]).chain(user_defined),
    )?)
}

/// Returns the name of the Slurm cluster that this machine's commands reach, if it is known.
pub(crate) fn get_local_cluster(app: &Application) -> Option<String> {
    let job_cluster = app.get_variable("SLURM_CLUSTER_NAME").filter(|_| app.is_inside_job());
    let probed_cluster = || {
        let site = live::get_cached_site(app).filter(|site| site.dialect == Some(jobsize_core::Dialect::Slurm))?;
        Some(site.clusters.first()?.to_string())
    };
    job_cluster.map(str::to_owned).or_else(probed_cluster)
}
