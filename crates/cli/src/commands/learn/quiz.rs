//! Collects the answers to a lesson's questions, interactively or from the command line.

use anyhow::{Context as _, Result, ensure};
use jobsize_core::text::format_count;
use jobsize_learn::{Question, get_choice_letter};

use super::directory::LessonDirectory;
use super::show::LessonRenderer;
use crate::output;

/// Records every answer in `input`, or none if any is not a valid choice.
pub fn record_answers(directory: &LessonDirectory, input: &[String]) -> Result<()> {
    let questions = &directory.entry.lesson.questions;
    ensure!(input.len() <= questions.len(), "this lesson has {}", format_count(questions.len(), "question"));
    let mut letters = Vec::new();
    for ((question, input), number) in questions.iter().zip(input).zip(1..) {
        if !matches!(input.trim(), "" | "-") {
            let describe_invalid_answer = || {
                format!("`{input}` is no answer to question {number}; choose from {}", format_choice_range(question))
            };
            letters.push((number, question.parse_choice(input).with_context(describe_invalid_answer)?.0));
        }
    }
    letters.into_iter().try_for_each(|(number, letter)| directory.record_answer(number, letter))
}

/// Prints each question without a correct answer, and prompts for one while standard input is interactive.
pub fn prompt_questions(directory: &LessonDirectory, renderer: &LessonRenderer) -> Result<()> {
    let (questions, mut is_interactive) = (&directory.entry.lesson.questions, true);
    for ((question, previous_choice), number) in questions.iter().zip(directory.read_choices()?).zip(1..) {
        if previous_choice.is_some_and(|choice| choice.is_correct) {
            continue;
        }
        output::print_stdout(&renderer.render_question(question, number, questions.len()))?;
        while is_interactive {
            let input = output::prompt_user(&format!(
                "Your answer ({}, ? for a hint, Enter to skip):",
                format_choice_range(question)
            ))?;
            match input.as_deref() {
                None => is_interactive = false,
                Some("") => break,
                Some("?" | "hint") => output::print_stdout(&renderer.render_hint("Hint:", &question.hint))?,
                Some(input) => {
                    let Some((letter, choice)) = question.parse_choice(input) else { continue };
                    directory.record_answer(number, letter)?;
                    output::print_stdout(&renderer.render_answer_feedback("", choice))?;
                    if choice.is_correct {
                        break;
                    }
                }
            }
        }
    }
    Ok(())
}

fn format_choice_range(question: &Question) -> String {
    format!("a to {}", get_choice_letter(question.choices.len() - 1))
}
