//! Parses a lesson from the files in its directory.

use std::collections::BTreeMap;

use jobsize_core::{Site, site};
use serde::Deserialize;

/// The text of each file, by its relative path.
pub type FileContents = BTreeMap<String, String>;

/// The site profile of the cluster that a practice script targets.
pub const SITE_FILE: &str = "site.toml";

const BUILT_IN_FILES: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/lessons.rs"));
const DEFAULT_SITE_PROFILE: &str = include_str!("../../../lessons/site.toml");
/// Each choice is labeled with a letter from `a` to `z`.
const MAX_CHOICE_COUNT: usize = 26;

#[derive(Debug, thiserror::Error)]
#[error("lesson {lesson}: {problem}")]
pub struct LessonError {
    pub(crate) lesson: String,
    pub(crate) problem: String,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Lesson {
    /// The directory name without its numeric prefix.
    #[serde(skip)]
    pub name: String,
    pub title: String,
    pub text: String,
    pub link: Option<String>,
    #[serde(default)]
    pub questions: Vec<Question>,
    pub practice: Option<Practice>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Question {
    #[serde(rename = "ask")]
    pub prompt: String,
    pub hint: String,
    pub choices: Vec<Choice>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Choice {
    pub text: String,
    #[serde(default)]
    #[serde(rename = "right")]
    pub is_correct: bool,
    #[serde(rename = "why")]
    pub explanation: String,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Practice {
    pub task: String,
    pub hint: String,
    /// The file name of the script to fix. `files` contains the script and the job records.
    #[serde(rename = "script")]
    pub script_name: String,
    #[serde(default)]
    #[serde(rename = "runs")]
    pub run_files: Vec<String>,
    #[serde(rename = "trials")]
    pub trials_file: Option<String>,
    #[serde(rename = "predict")]
    pub prediction_size: Option<f64>,
    #[serde(default)]
    #[serde(rename = "expect")]
    pub(crate) expectations: Vec<Expectation>,
    /// The files that are copied to the learner's directory.
    #[serde(skip)]
    pub files: FileContents,
    #[serde(skip)]
    pub solution: String,
}

/// A pattern that a command must match. Covers program-specific options, which `check` has no rule for.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Expectation {
    pub pattern: String,
    #[serde(rename = "otherwise")]
    pub failure_message: String,
}

pub fn load_built_in_lessons() -> Result<Vec<Lesson>, LessonError> {
    parse_lessons(&BUILT_IN_FILES.iter().map(|&(path, text)| (path.to_owned(), text.to_owned())).collect())
}

/// Parses one lesson for each `DIRECTORY/lesson.toml` in `files`, sorted by the directory's numeric prefix.
pub fn parse_lessons(files: &FileContents) -> Result<Vec<Lesson>, LessonError> {
    let mut directories: Vec<&str> = files.keys().filter_map(|path| path.strip_suffix("/lesson.toml")).collect();
    directories.retain(|directory| !directory.contains('/'));
    directories.sort_by_key(|directory| parse_directory_name(directory));
    let parse_directory = |directory: &str| {
        parse_lesson(directory, files).map_err(|problem| LessonError { lesson: directory.into(), problem })
    };
    directories.into_iter().map(parse_directory).collect()
}

fn parse_directory_name(directory: &str) -> (u32, &str) {
    let number_and_name = directory.split_once('-').filter(|(_, name)| name.starts_with(char::is_alphanumeric));
    number_and_name.and_then(|(number, name)| Some((number.parse().ok()?, name))).unwrap_or((u32::MAX, directory))
}

fn parse_lesson(directory: &str, files: &FileContents) -> Result<Lesson, String> {
    let get_file = |name: &str| files.get(&format!("{directory}/{name}")).ok_or_else(|| format!("{name} is missing"));
    let mut lesson: Lesson =
        toml::from_str(get_file("lesson.toml")?).map_err(|error| format!("lesson.toml: {error}"))?;
    lesson.name = parse_directory_name(directory).1.to_owned();
    for (question, number) in lesson.questions.iter().zip(1..) {
        let choices = &question.choices;
        if !(2..=MAX_CHOICE_COUNT).contains(&choices.len()) || !choices.iter().any(|choice| choice.is_correct) {
            return Err(format!("question {number} needs 2 to {MAX_CHOICE_COUNT} choices, and `right = true` on one"));
        }
    }
    if let Some(practice) = &mut lesson.practice {
        if practice.run_files.is_empty() == practice.trials_file.is_none() {
            return Err("[practice] needs either `runs` or `trials`".to_owned());
        }
        for name in practice.run_files.iter().chain(&practice.trials_file).chain([&practice.script_name]) {
            get_file(&format!("practice/{name}"))?;
        }
        let prefix = format!("{directory}/practice/");
        let practice_files =
            files.iter().filter_map(|(path, text)| Some((path.strip_prefix(&prefix)?.into(), text.clone())));
        practice.files = practice_files.collect();
        let shared_site = files.get(SITE_FILE).map_or(DEFAULT_SITE_PROFILE, String::as_str);
        practice.files.entry(SITE_FILE.to_owned()).or_insert_with(|| shared_site.to_owned());
        practice.solution = get_file(&format!("solution/{}", practice.script_name))?.clone();
    }
    Ok(lesson)
}

impl From<&site::Lesson> for Lesson {
    fn from(page: &site::Lesson) -> Self {
        let title = page.title.to_lowercase();
        let words: Vec<&str> = title.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()).collect();
        Self {
            name: if words.is_empty() { "page".to_owned() } else { words.join("-") },
            title: page.title.to_string(),
            text: page.text.clone(),
            link: page.link.as_ref().map(ToString::to_string),
            questions: Vec::new(),
            practice: None,
        }
    }
}

impl Lesson {
    /// Returns whether the lesson has neither questions nor a practice script.
    pub fn is_text_only(&self) -> bool {
        self.questions.is_empty() && self.practice.is_none()
    }
}

impl Practice {
    pub(crate) fn parse_site(&self) -> Result<Site, String> {
        let text = &self.files[SITE_FILE];
        let profile = site::Profile::parse(text, SITE_FILE).map_err(|error| error.to_string())?;
        let base_profiles = profile.get_string("extends").map(site::Profile::load_built_in_chain);
        if base_profiles.as_ref().is_some_and(Vec::is_empty) {
            return Err(format!("{SITE_FILE} may extend only a built-in profile"));
        }
        Site::from_layers(base_profiles.into_iter().flatten().chain([profile])).map_err(|error| error.to_string())
    }
}
