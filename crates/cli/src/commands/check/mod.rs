//! `jobsize check`: lints job scripts and validates their requests against site limits.

mod verdict;

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Result, anyhow};
use jobsize_app::machine::LocalMachine;
use jobsize_app::scripts::{build_submission, read_script};
use jobsize_core::text::{escape_multiline_text, format_count};
use jobsize_core::{Dialect, Resources, Site};
use jobsize_lint as lint;
use jobsize_render::check::{self as render, FindingCounts, LocatedFinding};
use jobsize_render::site::RequestSummary;
use jobsize_render::{csv, diff, style};
use jobsize_sched::probe::DryRunResult;
use jobsize_script::{Script, Submission};
use serde::Serialize;

use crate::context::{Context, Format};
use crate::output;
use jobsize_app::files;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  jobsize check job.sh
  jobsize check --fix *.sbatch
  jobsize check job.pbs -- -q gpu -v input=a.dat

Exit status: 0 with no error, 1 with one, 2 if a script could not be checked.")]
pub struct Args {
    /// Job scripts for Slurm, PBS or Torque
    #[arg(value_name = "SCRIPT", required_unless_present = "explain")]
    scripts: Vec<PathBuf>,
    /// Make the safe fixes in place, keeping a copy of each script
    #[arg(long)]
    fix: bool,
    /// Show the safe fixes without making them
    #[arg(long, conflicts_with_all = ["fix", "json", "csv", "github"])]
    diff: bool,
    /// Also ask Slurm whether it takes the job and when it would start; nothing is submitted
    #[arg(long)]
    test_only: bool,
    /// Exit 1 on a warning too
    #[arg(long)]
    strict: bool,
    /// Also report what is often intended, such as a last command that hides a failure
    #[arg(long)]
    pedantic: bool,
    /// Turn rules off
    #[arg(long, value_name = "RULE,...", value_delimiter = ',', env = "JOBSIZE_IGNORE")]
    ignore: Vec<String>,
    /// Describe a rule, or list them all
    #[arg(long, value_name = "RULE", conflicts_with = "scripts")]
    explain: Option<Option<String>>,
    /// Print annotations for GitHub Actions
    #[arg(long, conflicts_with_all = ["json", "csv"])]
    github: bool,
    /// Options for sbatch or qsub, which count as they would at submission
    #[arg(last = true, value_name = "SUBMIT_ARGS")]
    submit_args: Vec<String>,
}

#[derive(Serialize)]
struct CheckResult<'a> {
    path: String,
    dialect: Dialect,
    #[serde(rename = "refused")]
    is_rejected: bool,
    requested: Resources,
    findings: Vec<LocatedFinding>,
    /// The site's interpretation of the request.
    #[serde(rename = "here")]
    interpretation: Option<RequestSummary<'a>>,
    /// The rule ID of each applied fix.
    #[serde(rename = "fixed")]
    fixed_rules: Vec<&'static str>,
    test_only: Option<DryRunResult>,
    /// The diff of the applied or proposed fixes, for text output.
    #[serde(skip)]
    changes: String,
}

pub fn run_check(mut args: Args, context: &Context) -> Result<ExitCode> {
    if let Some(name) = &args.explain {
        output::print_stdout(&explain_rule(name.as_deref())?)?;
        return Ok(ExitCode::SUCCESS);
    }
    args.ignore.retain(|name| !name.is_empty());
    args.ignore.iter().try_for_each(|name| find_rule(name).map(drop))?;
    let checker = Checker {
        site: context.get_site()?,
        submission: build_submission(context, &args.submit_args),
        args: &args,
        context,
    };
    let (mut scripts, mut counts, mut has_unchecked_script) = (Vec::new(), FindingCounts::default(), false);
    for path in &args.scripts {
        match checker.check_script(path) {
            Ok(result) => {
                counts.add_findings(&result.findings);
                scripts.push(result);
            }
            Err(error) => {
                output::print_error(&format!("{error:#}"));
                has_unchecked_script = true;
            }
        }
    }
    // A broken pipe, as under `| head`, must not change the exit status.
    print_results(&scripts, &counts, &args, context.get_format(), checker.site)
        .or_else(|error| if crate::is_broken_pipe(&error) { Ok(()) } else { Err(error) })?;
    let has_violations = counts.error_count > 0 || args.strict && counts.warning_count > 0;
    Ok(ExitCode::from(if has_unchecked_script { 2 } else { u8::from(has_violations) }))
}

struct Checker<'a> {
    args: &'a Args,
    context: &'a Context,
    site: &'a Site,
    submission: Submission,
}

impl<'a> Checker<'a> {
    fn check_script(&self, path: &Path) -> Result<CheckResult<'a>> {
        let name = path.to_string_lossy().into_owned();
        let original = Script::parse_with_submission(read_script(path)?, self.site.dialect, self.submission.clone());
        let machine = LocalMachine::new(self.context, path, original.dialect);
        let mut lint = lint::Context {
            script: &original,
            site: self.site,
            file_system: &machine,
            ignored_rules: &self.args.ignore,
            includes_optional: self.args.pedantic,
        };

        let (mut changes, mut fixed_rules) = (String::new(), Vec::new());
        let fix_result = (self.args.fix || self.args.diff).then(|| lint::fix_script(&lint));
        if let Some((fixed_script, fixes)) = fix_result.as_ref().filter(|(_, fixes)| !fixes.is_empty()) {
            if self.args.diff {
                changes = diff::render_unified_diff(&name, original.bytes(), fixed_script.bytes());
            } else {
                let backup = files::rewrite_script(
                    path,
                    original.bytes(),
                    fixed_script.bytes(),
                    &self.context.get_data_directory()?,
                )?;
                fixed_rules = fixes.iter().map(|fix| fix.finding.rule).collect();
                let summary = format!("Mended {} in {name}.", format_count(fixed_rules.len(), "problem"));
                let undo_hint = files::format_undo_hint(&backup, path);
                changes = diff::render_changed_lines(original.bytes(), fixed_script.bytes())
                    + &escape_multiline_text(&format!("{summary}\n{undo_hint}\n\n"));
                lint.script = fixed_script;
            }
        }

        let script = lint.script;
        let mut diagnostics = lint::lint_script(&lint);
        let test_only =
            self.args.test_only.then(|| verdict::run_test_only(script, &name, &self.args.submit_args)).transpose()?;
        diagnostics.extend(test_only.as_ref().and_then(verdict::to_rejection_diagnostic));
        let is_rejected = lint.is_rejected();
        Ok(CheckResult {
            path: name,
            dialect: script.dialect,
            is_rejected,
            requested: self.site.normalize_request(&script.request).compute_totals(),
            interpretation: (!is_rejected).then(|| RequestSummary::new(self.site, &script.request)),
            findings: render::locate_diagnostics(script, diagnostics),
            fixed_rules,
            test_only,
            changes,
        })
    }
}

fn print_results(
    scripts: &[CheckResult],
    counts: &FindingCounts,
    args: &Args,
    format: Format,
    site: &Site,
) -> Result<()> {
    let iter_findings =
        || scripts.iter().flat_map(|script| script.findings.iter().map(|located| (&script.path, located)));
    match format {
        Format::Json => output::print_json(&std::collections::BTreeMap::from([("scripts", scripts)]))?,
        Format::Csv => {
            let mut table = csv::Writer::new(
                output::open_data_writer(),
                &["path", "line", "column", "severity", "rule", "message"],
            )?;
            for (path, located) in iter_findings() {
                table
                    .push_text(path)
                    .push_integer(located.line)
                    .push_integer(located.column)
                    .push_text(located.finding.severity.as_str());
                table.push_text(located.finding.rule).push_text(&located.finding.message).end_row()?;
            }
            table.finish()?;
        }
        Format::Human if args.github => {
            let mut out = output::open_data_writer();
            iter_findings().try_for_each(|(path, located)| {
                out.write_all(render::format_github_annotation(path, located).as_bytes())
            })?;
            out.flush()?;
        }
        Format::Human if args.diff => {
            output::print_stdout(&scripts.iter().map(|script| &*script.changes).collect::<String>())?;
        }
        Format::Human => {
            let (mut text, width) = (String::new(), output::get_terminal_width());
            for script in scripts {
                text += &script.changes;
                text.extend(
                    script.findings.iter().map(|located| render::render_diagnostic(&script.path, located, width)),
                );
                if let Some(interpretation) = &script.interpretation {
                    text += &render::render_heading(&script.path, script.dialect, site);
                    text += &interpretation.render_text(width);
                    text.extend(
                        script
                            .test_only
                            .as_ref()
                            .and_then(verdict::format_start_estimate)
                            .map(|start_estimate| style::wrap_text(&start_estimate, width, "  ")),
                    );
                    text.push('\n');
                }
            }
            text.extend((!scripts.is_empty()).then(|| counts.render_summary()));
            output::print_stdout(&text)?;
        }
    }
    Ok(())
}

fn find_rule(name: &str) -> Result<&'static lint::Rule> {
    lint::rules::list_rules().find(|candidate| candidate.name == name).ok_or_else(|| {
        match lint::find_closest_name(name, lint::rules::list_rules().map(|candidate| candidate.name)) {
            Some(suggestion) => anyhow!("there is no rule `{name}`; did you mean `{suggestion}`?"),
            None => anyhow!("there is no rule `{name}`; `jobsize check --explain` lists them"),
        }
    })
}

fn explain_rule(name: Option<&str>) -> Result<String> {
    let width = output::get_terminal_width();
    let Some(name) = name else {
        let format_row = |lint_rule: &lint::Rule| {
            style::wrap_with_hanging_indent(
                lint_rule.summary,
                width,
                &format!("{:24}", lint_rule.name),
                &" ".repeat(24),
            )
        };
        return Ok(lint::rules::list_rules().map(format_row).collect());
    };
    Ok(render::render_explanation(find_rule(name)?, width))
}
