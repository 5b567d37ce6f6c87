//! A learner's directory for one lesson. It contains all progress, so it can be copied or committed to a course
//! repository.

use std::fs::File;
use std::io::{ErrorKind, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, anyhow};
use jobsize_core::Finding;
use jobsize_learn::{Answers, Choice};
use jobsize_render::check::{LocatedFinding, locate_diagnostics};
use serde::Serialize;

use super::course::NumberedLesson;
use jobsize_app::files;

const ANSWERS_FILE: &str = "answers.txt";

pub struct LessonDirectory<'a> {
    pub entry: &'a NumberedLesson,
    path: PathBuf,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum PracticeStatus {
    NotStarted,
    #[serde(rename = "not-yet")]
    Failing,
    #[serde(rename = "passes")]
    Passing,
}

#[derive(Serialize)]
pub struct LessonProgress<'a> {
    #[serde(skip)]
    pub entry: &'a NumberedLesson,
    number: usize,
    name: &'a str,
    title: &'a str,
    #[serde(skip)]
    pub directory: PathBuf,
    #[serde(skip)]
    pub choices: Vec<Option<&'a Choice>>,
    #[serde(rename = "questions")]
    pub question_count: usize,
    #[serde(rename = "right")]
    pub correct_count: usize,
    /// `None` for a lesson with no practice.
    #[serde(rename = "script")]
    pub script_status: Option<PracticeStatus>,
    /// The lint diagnostics of the script.
    #[serde(rename = "check")]
    pub diagnostics: Vec<LocatedFinding>,
    pub findings: Vec<Finding>,
    #[serde(rename = "passed")]
    pub is_passed: bool,
}

impl PracticeStatus {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::NotStarted => "not-started",
            Self::Failing => "not-yet",
            Self::Passing => "passes",
        }
    }
}

impl<'a> LessonDirectory<'a> {
    pub fn new(root: &Path, entry: &'a NumberedLesson) -> Self {
        Self { entry, path: root.join(&entry.lesson.name) }
    }

    /// Creates the missing practice files without modifying existing ones.
    pub fn create_practice_files(&self) -> Result<()> {
        for (name, text) in self.entry.lesson.practice.iter().flat_map(|practice| &practice.files) {
            let path = self.path.join(name);
            if path.symlink_metadata().is_err() {
                files::create_dir(&self.path)?;
                let mut temp_file = tempfile::NamedTempFile::new_in(&self.path)?;
                temp_file
                    .write_all(text.as_bytes())
                    .and_then(|()| Ok(temp_file.persist_noclobber(&path)?))
                    .with_context(|| format!("could not write {}", path.display()))?;
            }
        }
        Ok(())
    }

    /// Appends `letter` as the answer to `question_number`, which is 1-based.
    pub fn record_answer(&self, question_number: usize, letter: char) -> Result<()> {
        files::create_dir(&self.path)?;
        let needs_newline =
            self.read_file(ANSWERS_FILE)?.is_some_and(|content| content.last().is_some_and(|last| *last != b'\n'));
        let (path, line) = (
            self.path.join(ANSWERS_FILE),
            format!("{}{question_number} {letter}\n", if needs_newline { "\n" } else { "" }),
        );
        let file = File::options().append(true).create(true).mode(0o600).open(&path);
        file.and_then(|mut file| file.write_all(line.as_bytes()))
            .with_context(|| format!("could not write {}", path.display()))
    }

    pub fn read_choices(&self) -> Result<Vec<Option<&'a Choice>>> {
        let text = self.read_file(ANSWERS_FILE)?.unwrap_or_default();
        let answers = Answers::parse(&String::from_utf8_lossy(&text)).map_err(|line| {
            anyhow!(
                "{}, line {line}: write a question's number and a letter, as `2 b`",
                self.path.join(ANSWERS_FILE).display()
            )
        })?;
        Ok(answers.get_selected_choices(&self.entry.lesson))
    }

    pub fn compute_progress(&self) -> Result<LessonProgress<'a>> {
        let NumberedLesson { number, lesson } = self.entry;
        let (mut script_status, mut diagnostics, mut findings) = (None, Vec::new(), Vec::new());
        if let Some(practice) = &lesson.practice {
            script_status = Some(PracticeStatus::NotStarted);
            if let Some(text) = self.read_file(&practice.script_name)? {
                let grade = jobsize_learn::grade_script(lesson, practice, &text)?;
                script_status =
                    Some(if grade.is_passing() { PracticeStatus::Passing } else { PracticeStatus::Failing });
                (diagnostics, findings) = (locate_diagnostics(&grade.script, grade.diagnostics), grade.findings);
            }
        }
        let choices = self.read_choices()?;
        let (question_count, correct_count) =
            (choices.len(), choices.iter().flatten().filter(|choice| choice.is_correct).count());
        Ok(LessonProgress {
            entry: self.entry,
            number: *number,
            name: &lesson.name,
            title: &lesson.title,
            directory: self.path.clone(),
            is_passed: correct_count == question_count
                && script_status.is_none_or(|status| status == PracticeStatus::Passing),
            choices,
            question_count,
            correct_count,
            script_status,
            diagnostics,
            findings,
        })
    }

    fn read_file(&self, name: &str) -> Result<Option<Vec<u8>>> {
        let path = self.path.join(name);
        let is_missing = path.metadata().is_err_and(|error| error.kind() == ErrorKind::NotFound);
        (!is_missing).then(|| files::read_small_file(&path)).transpose()
    }
}
