//! `jobsize history export`.

use std::io::{self, BufWriter, IsTerminal, Write};
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use clap::ValueEnum;
use jobsize_advise::summary::JobView;
use jobsize_core::text::escape_control_characters;
use jobsize_core::{Job, Site};
use jobsize_render::csv;
use jobsize_store::exchange::{COLUMNS, Cell, JsonExtras, ParquetWriter, VERSION, VERSION_KEY};
use jobsize_store::{Query, Snapshot};

use crate::context::{Context, Format};
use crate::output;
use jobsize_app::history;
use jobsize_app::output_file::{OutputKind, OutputPolicy};

#[derive(clap::Args)]
pub struct Args {
    /// Write to this file, in the format that its extension names [default: standard output]
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
    /// The format, whatever the extension [default: csv]
    #[arg(long, ignore_case = true, conflicts_with_all = ["json", "csv"])]
    format: Option<ExportFormat>,
    /// Replace the output file even if it is not jobsize's own, or the result is empty
    #[arg(long, requires = "output")]
    force: bool,
    /// Include paths, and command lines without their values, as a backup needs
    #[arg(long)]
    with_paths: bool,
    #[command(flatten)]
    filter: crate::filter::FilterOptions,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum ExportFormat {
    Json,
    Csv,
    Parquet,
}

pub fn run_export(args: Args, context: &Context) -> Result<()> {
    let path = args.output.as_deref().filter(|path| *path != Path::new("-"));
    let export_format = resolve_export_format(args.format, context.get_format(), path)?;
    let predicate = |job: &Job| args.filter.accepts_job(job);
    let has_name = |name: &str| args.filter.accepts_name(name);
    let query = Query {
        include_series: export_format != ExportFormat::Csv,
        ..super::build_query(&args.filter, &has_name, &predicate)
    };
    let snapshot = history::open_history(context)?;
    let mut job_count = 0;
    let mut write_export = |out: &mut (dyn Write + Send)| {
        let jobs = JobStream { snapshot: &snapshot, query, with_paths: args.with_paths, job_count: &mut job_count };
        match export_format {
            ExportFormat::Json => write_json(jobs, context.get_site()?, out),
            ExportFormat::Csv => write_csv(jobs, out),
            ExportFormat::Parquet => write_parquet(jobs, out),
        }?;
        if let Some(error) = snapshot.take_read_errors().into_iter().next() {
            return Err(anyhow::Error::from(error)
                .context("the export lacks jobs; restore the file from a backup, or move it away"));
        }
        Ok(job_count == 0)
    };
    if let Some(path) = path {
        let policy = OutputPolicy::new(context, OutputKind::Export, args.force, &[]);
        context.with_progress("Exporting", || policy.write(path, write_export))?;
        output::print_note(&format!(
            "wrote {} to {}",
            super::format_job_count(job_count),
            escape_control_characters(&path.to_string_lossy())
        ));
    } else {
        ensure!(
            export_format != ExportFormat::Parquet || !io::stdout().is_terminal(),
            "Parquet is not text; give --output FILE"
        );
        let mut out = BufWriter::with_capacity(1 << 16, io::stdout());
        write_export(&mut out)?;
        out.flush()?;
    }
    Ok(())
}

fn resolve_export_format(
    explicit_format: Option<ExportFormat>,
    format: Format,
    path: Option<&Path>,
) -> Result<ExportFormat> {
    let extension = path.and_then(|path| ExportFormat::from_str(path.extension()?.to_str()?, true).ok());
    Ok(match (explicit_format, format, extension, path) {
        (Some(export_format), ..) => export_format,
        (_, Format::Json, None | Some(ExportFormat::Json), _) => ExportFormat::Json,
        (_, Format::Csv, None | Some(ExportFormat::Csv), _) | (_, Format::Human, _, None) => ExportFormat::Csv,
        (_, Format::Human, Some(export_format), _) => export_format,
        (_, Format::Human, None, _) => bail!("end the file's name in .json, .csv or .parquet, or give --format"),
        _ => bail!("the file's extension names another format than --json or --csv; drop the option, or use --format"),
    })
}

struct JobStream<'a> {
    snapshot: &'a Snapshot,
    query: Query<'a>,
    with_paths: bool,
    job_count: &'a mut usize,
}

impl JobStream<'_> {
    fn for_each(self, mut visitor: impl FnMut(&Job) -> Result<()>) -> Result<()> {
        self.snapshot.for_each(&self.query, |mut job| {
            *self.job_count += 1;
            job.submission.iter_mut().filter(|_| !self.with_paths).for_each(|submission| submission.remove_paths());
            visitor(&job)
        })
    }
}

#[derive(serde::Serialize)]
struct JsonJob<'a> {
    #[serde(flatten)]
    view: JobView<'a>,
    #[serde(flatten)]
    extras: JsonExtras<'a>,
}

/// Writes `jobs` to `out` as JSON, one job per line.
fn write_json(jobs: JobStream, site: &Site, out: &mut dyn Write) -> Result<()> {
    write!(out, "{{\"{VERSION_KEY}\":{VERSION},\"jobs\":[")?;
    let mut line = b"\n".to_vec();
    jobs.for_each(|job| {
        serde_json::to_writer(
            &mut line,
            &JsonJob { view: JobView::new(job, site).without_graphs(), extras: JsonExtras(job) },
        )?;
        out.write_all(&line)?;
        line.splice(.., *b",\n");
        Ok(())
    })?;
    Ok(out.write_all(b"\n]}\n")?)
}

fn write_csv(jobs: JobStream, out: &mut dyn Write) -> Result<()> {
    let columns: Vec<_> = COLUMNS.iter().filter(|column| column.is_included_in_csv()).collect();
    let mut table = csv::Writer::new(out, &columns.iter().map(|column| column.name).collect::<Vec<_>>())?;
    jobs.for_each(|job| {
        for column in &columns {
            match (column.get)(job) {
                Cell::Time(time) => table.push_text(&time.to_string()),
                cell => table.write_cell(&cell),
            };
        }
        Ok(table.end_row()?)
    })?;
    Ok(table.finish()?)
}

fn write_parquet(jobs: JobStream, out: &mut (dyn Write + Send)) -> Result<()> {
    let mut table = ParquetWriter::new(out)?;
    jobs.for_each(|job| Ok(table.push(job)?))?;
    Ok(table.finish()?)
}
