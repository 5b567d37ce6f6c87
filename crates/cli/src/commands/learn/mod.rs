//! `jobsize learn`: short lessons on synthetic data.

mod course;
mod directory;
mod quiz;
mod show;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context as _, Result, ensure};
use course::NumberedLesson;
use directory::{LessonDirectory, LessonProgress};
use jobsize_core::text::format_count;
use jobsize_render::csv;

use crate::context::{Context, Format};
use crate::output;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  jobsize learn                     the lessons, and how far you are
  jobsize learn 1                   read one, answer its questions, and get its practice directory
  jobsize learn 1 --check           have your script marked
  jobsize learn 1 --answers a,c,b   answer without prompts
  jobsize learn --check --dir .     mark them all, as in a course's CI

With --check, the exit status is 1 until everything is right.")]
pub struct Args {
    /// A lesson's number or name
    lesson: Option<String>,
    /// Mark the answers and the script, without prompts
    #[arg(long, group = "action")]
    check: bool,
    /// Answer the questions in order; `-` skips one
    #[arg(long, group = "action", requires = "lesson", value_name = "A,B,...", value_delimiter = ',')]
    #[arg(allow_hyphen_values = true)]
    answers: Vec<String>,
    /// Show hints for what is left to do
    #[arg(long, group = "action", requires = "lesson")]
    hint: bool,
    /// Show one good way to mend the script
    #[arg(long, group = "action", requires = "lesson")]
    solution: bool,
    /// Where your work is kept [default: ~/jobsize-lessons]
    #[arg(long, env = "JOBSIZE_LEARN_DIR", value_name = "DIRECTORY")]
    dir: Option<PathBuf>,
    /// A directory of further lessons
    #[arg(long, env = "JOBSIZE_LESSONS", value_name = "DIRECTORY")]
    lessons: Option<PathBuf>,
    /// For authors: prove that each practice script fails and each solution passes
    #[arg(long, group = "action")]
    verify: bool,
}

pub fn run_learn(args: Args, context: &Context) -> Result<ExitCode> {
    let course = course::load_course(context, args.lessons.as_deref())?;
    let named_lesson = args.lesson.as_deref().map(|name| course::find_lesson(&course, name)).transpose()?;
    let selected_lessons = named_lesson.map_or(&course[..], std::slice::from_ref);
    if args.verify {
        selected_lessons.iter().try_for_each(|entry| jobsize_learn::verify_lesson(&entry.lesson))?;
        output::print_stdout(&format!("Found no fault in {}.\n", format_count(selected_lessons.len(), "lesson")))?;
        return Ok(ExitCode::SUCCESS);
    }
    let get_default_root = || Some(std::env::home_dir()?.join("jobsize-lessons"));
    let root = args.dir.clone().or_else(get_default_root).context("found no home directory; pass --dir")?;
    let renderer = show::LessonRenderer::new(&args);
    let lesson_directory = |entry| LessonDirectory::new(&root, entry);
    let is_human = context.get_format() == Format::Human;
    ensure!(is_human || !(args.hint || args.solution), "hints and solutions are text; leave out --json and --csv");

    if let Some(entry) = named_lesson {
        let lesson_directory = lesson_directory(entry);
        if args.hint || args.solution {
            output::print_stdout(&if args.hint {
                renderer.render_hints(&lesson_directory.compute_progress()?)
            } else {
                renderer.render_solution(entry)?
            })?;
            return Ok(ExitCode::SUCCESS);
        }
        if !args.check {
            quiz::record_answers(&lesson_directory, &args.answers)?;
            lesson_directory.create_practice_files()?;
        }
        if is_human && !args.check && args.answers.is_empty() {
            output::print_stdout(&renderer.render_lesson(entry))?;
            quiz::prompt_questions(&lesson_directory, &renderer)?;
            output::print_stdout(&renderer.render_practice_steps(&lesson_directory.compute_progress()?, &course))?;
            return Ok(ExitCode::SUCCESS);
        }
    }
    let all_progress: Vec<LessonProgress> =
        selected_lessons.iter().map(|entry| lesson_directory(entry).compute_progress()).collect::<Result<_>>()?;
    match (context.get_format(), named_lesson) {
        (Format::Json, _) => output::print_json(&std::collections::BTreeMap::from([("lessons", &all_progress)]))?,
        (Format::Csv, _) => print_csv(&all_progress)?,
        (Format::Human, Some(_)) => output::print_stdout(&renderer.render_grades(&all_progress[0], &course))?,
        (Format::Human, None) => output::print_stdout(&renderer.render_lesson_list(&all_progress))?,
    }
    Ok(ExitCode::from(u8::from(args.check && !all_progress.iter().all(|progress| progress.is_passed))))
}

fn print_csv(all_progress: &[LessonProgress]) -> Result<()> {
    let mut table =
        csv::Writer::new(output::open_data_writer(), &["number", "name", "questions", "right", "script", "passed"])?;
    for progress in all_progress {
        let NumberedLesson { number, lesson } = progress.entry;
        table.push_integer(Some(*number)).push_text(&lesson.name).push_integer(Some(progress.question_count));
        table
            .push_integer(Some(progress.correct_count))
            .push_text(progress.script_status.map_or("", directory::PracticeStatus::as_str));
        table.push_text(&progress.is_passed.to_string()).end_row()?;
    }
    Ok(table.finish()?)
}
