//! Parses a learner's answers: lines such as `2 b`. The last line for a question takes precedence.

use std::collections::BTreeMap;

use crate::{Choice, Lesson, Question};

#[derive(Debug, Default)]
pub struct Answers(BTreeMap<usize, char>);

/// Returns the letter of the choice at the zero-based `index`.
pub fn get_choice_letter(index: usize) -> char {
    ('a'..='z').nth(index).unwrap_or('?')
}

/// Parses the letter from `input` such as `b`, `B` or `b)`.
fn parse_choice_letter(input: &str) -> Option<char> {
    input.trim_matches(|c: char| !c.is_alphanumeric()).to_lowercase().parse().ok()
}

impl Question {
    /// Returns the letter and the choice that `input` selects.
    pub fn parse_choice(&self, input: &str) -> Option<(char, &Choice)> {
        self.find_choice_by_letter(parse_choice_letter(input)?)
    }

    fn find_choice_by_letter(&self, letter: char) -> Option<(char, &Choice)> {
        ('a'..).zip(&self.choices).find(|(choice_letter, _)| *choice_letter == letter)
    }
}

impl Answers {
    /// Parses the hand-edited `text`, accepting any punctuation between the number and the letter. `Err` is the number
    /// of the first invalid line.
    pub fn parse(text: &str) -> Result<Self, usize> {
        let mut answers = BTreeMap::new();
        for (line, line_number) in text.replace("\r\n", "\n").split(['\n', '\r']).zip(1usize..) {
            let entry = line.split('#').next().unwrap_or_default();
            let entry = entry.trim_matches(|c: char| !c.is_alphanumeric()).trim_start_matches(['q', 'Q']);
            if !entry.is_empty() {
                let (number, input) = entry.split_at(entry.find(|c: char| !c.is_ascii_digit()).unwrap_or(entry.len()));
                answers
                    .insert(number.parse().map_err(|_| line_number)?, parse_choice_letter(input).ok_or(line_number)?);
            }
        }
        Ok(Self(answers))
    }

    /// Returns the selected choice for each question of `lesson`.
    pub fn get_selected_choices<'a>(&self, lesson: &'a Lesson) -> Vec<Option<&'a Choice>> {
        let find_selected_choice =
            |(question, number): (&'a Question, usize)| Some(question.find_choice_by_letter(*self.0.get(&number)?)?.1);
        lesson.questions.iter().zip(1..).map(find_selected_choice).collect()
    }
}
