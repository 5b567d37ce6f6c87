//! `jobsize site`: lists profiles, shows the effective site, and generates a profile from the live cluster.

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use jobsize_core::Site;
use jobsize_core::site::Profile;
use jobsize_render::site as render;

use crate::context::{Context, Format};
use crate::output;
use jobsize_app::output_file::{OutputKind, OutputPolicy};
use jobsize_app::sites::{self, live, profiles};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Option<Action>,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List the profiles that --site takes
    List,
    /// Show what is known of the cluster, and where each value came from (the default)
    Show {
        /// A profile to show in place of the one in force
        #[arg(value_name = "NAME|FILE")]
        name: Option<String>,
    },
    /// Ask the scheduler, and write what it says as a profile to edit and install
    Detect {
        /// Write to this file, not to standard output
        #[arg(long, short, value_name = "FILE")]
        output: Option<PathBuf>,
        /// Replace the file even if it was edited, or jobsize did not write it
        #[arg(long, requires = "output")]
        force: bool,
    },
}

pub fn run_site(args: Args, context: &Context) -> Result<ExitCode> {
    match args.action.unwrap_or(Action::Show { name: None }) {
        Action::List => list_sites(context)?,
        Action::Show { name: None } => show_site(context.get_site()?, context)?,
        Action::Show { name } => {
            show_site(&sites::resolve_site(context, name.as_deref(), || live::get_cached_site(context))?, context)?
        }
        Action::Detect { output, force } => detect_site(output, force, context)?,
    }
    Ok(ExitCode::SUCCESS)
}

fn list_sites(context: &Context) -> Result<()> {
    let active = context.get_site().map(|site| site.name.clone()).unwrap_or_default();
    let build_entry = |(name, path): (String, Option<PathBuf>)| {
        let site = profiles::find_profile_chain(context, &name).and_then(|chain| chain.build_site());
        let site = site.inspect_err(|error| output::print_warning(&format!("{error:#}"))).unwrap_or_default();
        let source = path.map_or("built-in".to_owned(), |path| path.display().to_string());
        let active = !active.is_empty() && site.name == active;
        render::ProfileListEntry {
            name,
            dialect: site.dialect,
            description: site.description,
            source,
            is_active: active,
        }
    };
    let sites: Vec<_> = profiles::list_profile_names(context).into_iter().map(build_entry).collect();
    Ok(match context.get_format() {
        Format::Json => output::print_json(&serde_json::json!({ "sites": sites })),
        Format::Csv => render::write_profile_list_csv(output::open_data_writer(), &sites),
        Format::Human => {
            output::print_stdout(&render::render_profile_list(&sites, &active, output::get_terminal_width()))
        }
    }?)
}

fn show_site(site: &Site, context: &Context) -> Result<()> {
    Ok(match context.get_format() {
        Format::Json => output::print_json(&render::build_profile_json(site)),
        Format::Csv => render::write_profile_csv(output::open_data_writer(), site),
        Format::Human => output::print_stdout(&render::render_profile(site, output::get_terminal_width())),
    }?)
}

const PROFILE_HEADER: &str = "\
# Written by `jobsize site detect`. What is set here beats what the scheduler says later,
# so delete whatever should go on following it. Install it as /etc/jobsize/site.toml.
";

fn detect_site(path: Option<PathBuf>, force: bool, context: &Context) -> Result<()> {
    let policy = OutputPolicy::new(context, OutputKind::Profile, force, &[]);
    path.iter().try_for_each(|path| policy.check_replacement(path, false))?;
    let probe_result = live::probe_and_cache_site(context)?;
    probe_result.errors.iter().for_each(|probe_error| {
        output::print_note(&format!("left out what one command would have told: {probe_error}"))
    });
    let mut site = probe_result.site;
    if let Some(built_in_site) = site.find_built_in_profile() {
        site.merge_built_in_settings(&built_in_site);
        site.extends = Some(built_in_site.name);
    }
    // A saved version would override the detected one after a scheduler upgrade.
    site.scheduler.version = None;
    let profile = Profile::from_site(&site, Profile::LIVE_ORIGIN);
    let text = format!("{PROFILE_HEADER}{}", profile.to_toml());
    if let Some(path) = &path {
        policy.write_bytes(path, text.as_bytes(), site.nodes.is_empty())?;
        let path = path.display();
        output::print_note(&format!(
            "wrote {path}. To install it for all users: install -D -m 644 {path} /etc/jobsize/site.toml"
        ));
    }
    match context.get_format() {
        Format::Human if path.is_some() => Ok(()),
        Format::Human => {
            let mut out = output::open_data_writer();
            Ok(out.write_all(text.as_bytes()).and_then(|()| out.flush())?)
        }
        _ => show_site(&Site::from_layers([profile])?, context),
    }
}
