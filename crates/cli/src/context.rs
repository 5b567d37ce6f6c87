//! The options that every command takes, and what they resolve to.

use jobsize_app::{Application, Config};

use crate::output::TerminalEvents;

#[derive(Clone, Default, clap::Args)]
#[command(next_help_heading = "Options for every command")]
pub struct Options {
    /// The cluster's profile: a name from `jobsize site list`, or a file
    #[arg(long, global = true, env = "JOBSIZE_SITE", value_name = "NAME|FILE")]
    pub site: Option<String>,
    /// Print JSON
    #[arg(long, global = true)]
    pub json: bool,
    /// Print tables as CSV
    #[arg(long, global = true, conflicts_with = "json")]
    pub csv: bool,
    /// The columns of a sacct dump that has no header, as given to `sacct --format`
    #[arg(long, global = true, value_name = "LIST")]
    pub columns: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Format {
    Human,
    Json,
    Csv,
}

/// The application, and the format in which its results are printed.
pub struct Context {
    app: Application,
    format: Format,
}

impl Context {
    pub fn new(Options { site, json, csv, columns }: Options) -> Self {
        let format = match (json, csv) {
            (true, _) => Format::Json,
            (_, true) => Format::Csv,
            _ => Format::Human,
        };
        let config = Config { site, columns, ..Config::from_process() };
        Self { app: Application::new(config, TerminalEvents::new(format != Format::Human)), format }
    }

    pub fn get_format(&self) -> Format {
        self.format
    }
}

impl std::ops::Deref for Context {
    type Target = Application;

    fn deref(&self) -> &Application {
        &self.app
    }
}
