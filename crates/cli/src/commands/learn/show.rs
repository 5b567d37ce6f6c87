//! Renders lessons and grades as text.

use std::path::Path;

use anyhow::{Context as _, Result};
use jobsize_core::text::{escape_control_characters, escape_multiline_text};
use jobsize_learn::{Choice, Practice, Question, SITE_FILE};
use jobsize_render::style::{BOLD, CYAN, GREEN, PLAIN, RED, apply_style, wrap_text, wrap_with_hanging_indent};
use jobsize_render::table::{Cell, Column, Table};
use jobsize_render::{check, diff};

use super::Args;
use super::course::NumberedLesson;
use super::directory::{LessonProgress, PracticeStatus};
use crate::output;

/// Prose is hard to read in longer lines.
const MAX_TEXT_WIDTH: usize = 88;

pub struct LessonRenderer {
    width: usize,
    /// The options that every suggested command must include.
    options: String,
}

impl LessonRenderer {
    pub fn new(args: &Args) -> Self {
        let format_option = |name: &str, variable: &str, path: Option<&Path>| {
            let explicit_path =
                path.filter(|path| std::env::var_os(variable).is_none_or(|value| value != path.as_os_str()))?;
            Some(format!(" --{name} {}", quote_path(&std::path::absolute(explicit_path).ok()?)))
        };
        let options = [
            format_option("dir", "JOBSIZE_LEARN_DIR", args.dir.as_deref()),
            format_option("lessons", "JOBSIZE_LESSONS", args.lessons.as_deref()),
        ];
        Self {
            width: output::get_terminal_width().min(MAX_TEXT_WIDTH),
            options: options.into_iter().flatten().collect(),
        }
    }

    pub fn render_lesson_list(&self, all_progress: &[LessonProgress]) -> String {
        let mut table = Table::new([
            Column::new_right_aligned(""),
            Column::new_left_aligned("name").with_priority(0),
            Column::new_left_aligned("lesson").with_wrapping(),
            Column::new_left_aligned("answers"),
            Column::new_left_aligned("script"),
        ]);
        for progress in all_progress {
            let NumberedLesson { number, lesson } = progress.entry;
            let get_status_style = |is_done| if is_done { GREEN } else { PLAIN };
            let answers = format!("{} of {}", progress.correct_count, progress.question_count);
            table.add_row([
                Cell::from(number.to_string()),
                Cell::from(&*lesson.name),
                Cell::from(&*lesson.title),
                Cell::new_styled(
                    if progress.question_count > 0 { &answers } else { "" },
                    get_status_style(progress.correct_count == progress.question_count),
                ),
                Cell::new_styled(
                    progress.script_status.map_or("", PracticeStatus::as_str).replace('-', " "),
                    get_status_style(progress.script_status == Some(PracticeStatus::Passing)),
                ),
            ]);
        }
        let next = match all_progress.iter().find(|progress| !progress.is_passed) {
            Some(next) => format!("Next: {}\n", self.format_learn_command(next.entry, "")),
            None => "All done. For a job of your own: jobsize sbatch SCRIPT, then jobsize advise SCRIPT\n".to_owned(),
        };
        let introduction =
            wrap_text("Short lessons on sizing jobs. The data are invented, and no cluster is needed.", self.width, "");
        format!("{introduction}\n{}\n{next}", table.render(self.width))
    }

    /// Renders a lesson's text. Indented blocks, such as tables, are not wrapped.
    pub fn render_lesson(&self, NumberedLesson { number, lesson }: &NumberedLesson) -> String {
        let mut text = apply_style(BOLD, &format!("Lesson {number}: {}", lesson.title)) + "\n";
        for block in lesson.text.trim_matches('\n').split("\n\n").chain(lesson.link.as_deref()) {
            text += "\n";
            text += &if block.starts_with(' ') {
                escape_multiline_text(block) + "\n"
            } else {
                wrap_text(block, self.width, "")
            };
        }
        text
    }

    pub fn render_question(&self, question: &Question, number: usize, question_count: usize) -> String {
        let label = apply_style(BOLD, &format!("Question {number} of {question_count}."));
        let choice = |(letter, choice): (char, &Choice)| {
            wrap_with_hanging_indent(&choice.text, self.width, &format!("  {letter}) "), "     ")
        };
        let choices: String = ('a'..).zip(&question.choices).map(choice).collect();
        format!("\n{}{choices}", wrap_with_hanging_indent(&question.prompt, self.width, &format!("{label} "), ""))
    }

    pub fn render_hint(&self, label: &str, hint: &str) -> String {
        wrap_with_hanging_indent(hint, self.width, &(apply_style(CYAN, label) + " "), "  ")
    }

    pub fn render_answer_feedback(&self, label: &str, choice: &Choice) -> String {
        let result_label = if choice.is_correct { apply_style(GREEN, "Right.") } else { apply_style(RED, "No.") };
        wrap_with_hanging_indent(&choice.explanation, self.width, &format!("{label}{result_label} "), "  ")
    }

    pub fn render_hints(&self, progress: &LessonProgress) -> String {
        let lesson = &progress.entry.lesson;
        let mut text = String::new();
        for ((question, selected_choice), number) in lesson.questions.iter().zip(&progress.choices).zip(1..) {
            if !selected_choice.is_some_and(|choice| choice.is_correct) {
                text += &self.render_hint(&format!("Question {number}:"), &question.hint);
            }
        }
        if let Some(practice) =
            lesson.practice.as_ref().filter(|_| progress.script_status != Some(PracticeStatus::Passing))
        {
            text += &self.render_hint("The script:", &practice.hint);
            text += &format!("\nStill stuck? {}\n", self.format_learn_command(progress.entry, " --solution"));
        }
        if text.is_empty() { "Nothing is left to do in this lesson.\n".to_owned() } else { text }
    }

    pub fn render_solution(&self, entry: &NumberedLesson) -> Result<String> {
        let practice = entry.lesson.practice.as_ref().context("this lesson has no script")?;
        let changes =
            diff::render_changed_lines(practice.files[&practice.script_name].as_bytes(), practice.solution.as_bytes());
        let introduction =
            format!("One good way to mend {}. Your own copy has not been touched.", practice.script_name);
        Ok(format!("{}\n{changes}", wrap_text(&introduction, self.width, "")))
    }

    pub fn render_practice_steps(&self, progress: &LessonProgress, course: &[NumberedLesson]) -> String {
        let mut text = String::new();
        if let Some(practice) =
            progress.entry.lesson.practice.as_ref().filter(|_| progress.script_status != Some(PracticeStatus::Passing))
        {
            text += "\n";
            text += &wrap_with_hanging_indent(&practice.task, self.width, &(apply_style(BOLD, "Practice.") + " "), "");
            let steps = [
                format!("cd {}", quote_path(&progress.directory)),
                format_report_command(practice),
                format!("nano {}    # or any editor; never submit it", quote_path(Path::new(&practice.script_name))),
                self.format_learn_command(progress.entry, " --check"),
            ];
            text += &format!("\n  {}\n", steps.join("\n  "));
        }
        text + &self.render_next_step(progress, course)
    }

    pub fn render_grades(&self, progress: &LessonProgress, course: &[NumberedLesson]) -> String {
        let NumberedLesson { number, lesson } = progress.entry;
        let mut text = apply_style(BOLD, &format!("Lesson {number}: {}", lesson.title)) + "\n\n";
        for (selected_choice, number) in progress.choices.iter().zip(1..) {
            let label = format!("Question {number}: ");
            text += &match selected_choice {
                Some(choice) => self.render_answer_feedback(&label, choice),
                None => label + "not answered.\n",
            };
        }
        if let Some((practice, status)) = lesson.practice.as_ref().zip(progress.script_status) {
            let status_text = match status {
                PracticeStatus::NotStarted => {
                    format!("not started. {} sets it up.", self.format_learn_command(progress.entry, ""))
                }
                PracticeStatus::Failing => apply_style(RED, "Not yet."),
                PracticeStatus::Passing => apply_style(GREEN, "Passes."),
            };
            text += &format!("\n{}: {status_text}\n", escape_control_characters(&practice.script_name));
            text.extend(
                progress
                    .findings
                    .iter()
                    .map(|finding| wrap_with_hanging_indent(&finding.message, self.width, "  - ", "    ")),
            );
            for finding in &progress.diagnostics {
                text +=
                    &format!("\n{}\n", check::render_diagnostic(&practice.script_name, finding, self.width).trim_end());
            }
        }
        text + &self.render_next_step(progress, course)
    }

    fn render_next_step(&self, progress: &LessonProgress, course: &[NumberedLesson]) -> String {
        let mut text = "\n".to_owned();
        if progress.correct_count < progress.question_count {
            let (lesson_command, pattern) =
                (self.format_learn_command(progress.entry, ""), vec!["X"; progress.question_count].join(","));
            text += &format!("To answer: {lesson_command}, or add --answers {pattern}\n");
        }
        if !progress.is_passed {
            return text + &format!("For hints: {}\n", self.format_learn_command(progress.entry, " --hint"));
        }
        if !progress.entry.lesson.is_text_only() {
            text += &(apply_style(GREEN, "Lesson done.") + " ");
        }
        match course.get(progress.entry.number) {
            Some(next) => text + &format!("Next: {}\n", self.format_learn_command(next, "")),
            None => text + "For a job of your own: jobsize sbatch SCRIPT, then jobsize advise SCRIPT\n",
        }
    }

    fn format_learn_command(&self, entry: &NumberedLesson, action: &str) -> String {
        format!("jobsize learn {}{action}{}", entry.number, self.options)
    }
}

fn format_report_command(practice: &Practice) -> String {
    let names: Vec<String> =
        practice.run_files.iter().chain(&practice.trials_file).map(|name| quote_path(Path::new(name))).collect();
    let command = if practice.trials_file.is_some() { "study report" } else { "report" };
    let predict = practice.prediction_size.map(|size| format!(" --predict {size}")).unwrap_or_default();
    format!("jobsize {command} {}{predict} --site {SITE_FILE}", names.join(" "))
}

fn quote_path(path: &Path) -> String {
    escape_control_characters(&shlex::try_quote(&path.to_string_lossy()).unwrap_or_default()).into_owned()
}
