//! jobsize as a library: finds a script's runs, sizes its next request, submits it, and runs studies.
//!
//! An [`Application`] holds everything that comes from outside: its directories and variables ([`Config`]), the
//! scheduler, the clock, and an [`EventSink`] for warnings and progress. It prints nothing, and parses no arguments.
//!
//! | To | Use |
//! |---|---|
//! | Read jobs from files, the history or the scheduler | [`runs`] |
//! | Size a script, and write the result into it | [`Application::advise_script`], [`evidence`] |
//! | Size a Nextflow or Snakemake workflow, and write its config | [`workflows`] |
//! | Submit a script, or retry a killed job | [`submit`] |
//! | Plan, run and evaluate a study | [`studies`] |
//! | Rank waste | [`audit`] |
//! | Build a page of jobs, and keep it up to date | [`dashboard`] |
//!
//! This is `examples/advise.rs`:
//!
//! ```no_run
#![doc = include_str!("../examples/advise.rs")]
//! ```

mod application;
pub mod audit;
pub mod cleanup;
mod config;
mod copy;
pub mod dashboard;
pub mod events;
pub mod evidence;
pub mod files;
pub mod history;
pub mod machine;
pub mod output_file;
pub mod runs;
pub mod scripts;
pub mod sites;
pub mod studies;
pub mod submit;
pub mod watch;
pub mod work;
pub mod workflows;

pub use application::Application;
pub use config::{Config, Directories, MOVE_HOME};
pub use events::{Event, EventSink};
