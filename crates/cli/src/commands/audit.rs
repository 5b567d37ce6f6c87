//! `jobsize audit`: ranks the reclaimable resources of a group or site.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Result;
use jobsize_advise::audit::{Audit, AuditEntry, RankBy};
use jobsize_core::Site;
use jobsize_core::text::format_count;
use jobsize_render::audit::{self as render, Level};

use crate::context::{Context, Format};
use crate::output;
use jobsize_app::files;
use jobsize_app::output_file::{OutputKind, OutputPolicy};

const DEFAULT_ROW_COUNT: usize = 10;

#[derive(clap::Args)]
#[command(
    after_help = "With no RUN and no --since, the period is the last 30 days. It is compared with the one before.

Examples:
  jobsize audit                              everyone's jobs that you may see
  jobsize audit --since 7d --by account
  jobsize audit sacct.txt --notes notes/     a note for each user; nothing is sent
  jobsize dashboard --audit                  the same findings, as a page"
)]
pub struct Args {
    /// Job ids, files or directories of records, or - for standard input [default: the history and the scheduler]
    #[arg(value_name = "RUN")]
    runs: Vec<String>,
    /// Show only this ranking
    #[arg(long, value_name = "LEVEL", ignore_case = true)]
    by: Option<GroupingLevel>,
    /// Rank by this alone [default: cores, memory and GPUs together]
    #[arg(long, value_name = "KEY", ignore_case = true)]
    sort: Option<SortKey>,
    /// Rows in each ranking [default: 10 in a table, all in CSV and JSON]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    limit: Option<u32>,
    /// Write each user a short note with the lines to change, as USER.txt in this directory
    #[arg(long, value_name = "DIRECTORY")]
    notes: Option<PathBuf>,
    /// Replace notes that were edited, or that jobsize did not write
    #[arg(long, requires = "notes")]
    force: bool,
    #[command(flatten)]
    filter: crate::filter::FilterOptions,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum GroupingLevel {
    User,
    Account,
    #[value(alias = "partition")]
    Queue,
    Workload,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum SortKey {
    #[value(alias = "cpu")]
    Cores,
    Memory,
    #[value(alias = "gpu")]
    Gpus,
    Billing,
}

pub fn run_audit(args: Args, context: &Context) -> Result<ExitCode> {
    let rank = args.sort.map_or(RankBy::All, |sort| match sort {
        SortKey::Cores => RankBy::Cores,
        SortKey::Memory => RankBy::Memory,
        SortKey::Gpus => RankBy::Gpus,
        SortKey::Billing => RankBy::Billing,
    });
    let levels = args.by.map_or(&Level::ALL[..], |by| match by {
        GroupingLevel::User => &[Level::User],
        GroupingLevel::Account => &[Level::Account],
        GroupingLevel::Queue => &[Level::Queue],
        GroupingLevel::Workload => &[Level::Workload],
    });
    let mut audit = jobsize_app::audit::compute_audit(context, &args.runs, &args.filter, rank)?;
    if let Some(directory) = &args.notes {
        write_notes(
            &audit,
            context.get_site()?,
            directory,
            &OutputPolicy::new(context, OutputKind::Note, args.force, &args.runs),
        )?;
    }
    let limit = args.limit.map(|limit| limit as usize);
    match context.get_format() {
        Format::Human if audit.total.metrics.job_count == 0 => {
            output::print_stdout(
                "No jobs ran in that period. To look further back, try `jobsize audit --since 52w`.\n",
            )?;
        }
        Format::Human => output::print_stdout(&render::render_audit(
            &audit,
            levels,
            limit.unwrap_or(DEFAULT_ROW_COUNT),
            output::get_terminal_width(),
        ))?,
        Format::Csv => {
            let mut out = output::open_data_writer();
            render::write_csv(&mut out, &audit, levels, limit.unwrap_or(usize::MAX))?;
            out.flush()?;
        }
        Format::Json => {
            let max_rows = limit.unwrap_or(usize::MAX);
            [&mut audit.users, &mut audit.accounts, &mut audit.queues]
                .into_iter()
                .for_each(|list| list.truncate(max_rows));
            audit.workloads.truncate(max_rows);
            output::print_json(&audit)?;
        }
    }
    if audit.is_approximate {
        output::print_note(
            "there are too many distinct requests, so the rarest were evaluated on a subset of their runs",
        );
    }
    Ok(ExitCode::SUCCESS)
}

fn write_notes(audit: &Audit, site: &Site, directory: &Path, policy: &OutputPolicy) -> Result<()> {
    let format_note = |user: &AuditEntry| {
        Some((directory.join(encode_note_file_name(&user.name)), render::render_note(audit, user, site)?))
    };
    let notes: Vec<(PathBuf, String)> = audit.users.iter().filter_map(format_note).collect();
    // Check all paths first, so that a failure leaves no mix of old and new notes.
    notes.iter().try_for_each(|(path, _)| policy.check_replacement(path, false))?;
    files::create_dir(directory)?;
    notes.iter().try_for_each(|(path, note)| policy.write_bytes(path, note.as_bytes(), false))?;
    output::print_note(&format!(
        "wrote {} to {}; nothing was sent",
        format_count(notes.len(), "note"),
        directory.display()
    ));
    Ok(())
}

/// Percent-encodes `user`, which comes from an untrusted record, so that it cannot form a path. The encoding is
/// injective.
fn encode_note_file_name(user: &str) -> String {
    let encoded = user.bytes().enumerate().map(|(index, byte)| match byte {
        b'.' | b'-' if index > 0 => char::from(byte).to_string(),
        _ if byte.is_ascii_alphanumeric() || b"_@".contains(&byte) => char::from(byte).to_string(),
        _ => format!("%{byte:02X}"),
    });
    encoded.collect::<String>() + ".txt"
}
