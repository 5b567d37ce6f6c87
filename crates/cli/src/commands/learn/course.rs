//! Loads the available lessons: the built-in ones, then the site's.

use std::path::Path;

use anyhow::{Context as _, Result, bail, ensure};
use jobsize_learn::{FileContents, Lesson};

use crate::context::Context;
use jobsize_app::files;
use jobsize_app::sites::profiles;

/// Far above the file count of any course. Prevents reading all of a directory that was specified by mistake.
const MAX_FILE_COUNT: usize = 1000;

pub struct NumberedLesson {
    pub number: usize,
    pub lesson: Lesson,
}

/// Loads and numbers all lessons, including those in `extra_directory`. A later lesson replaces an earlier one with the
/// same name.
pub fn load_course(context: &Context, extra_directory: Option<&Path>) -> Result<Vec<NumberedLesson>> {
    let mut directories: Vec<_> =
        profiles::list_config_directories(context).map(|directory| directory.join("lessons")).collect();
    directories.retain(|directory| directory.is_dir());
    directories.reverse();
    directories.extend(extra_directory.map(Path::to_owned));
    let mut lessons = jobsize_learn::load_built_in_lessons()?;
    for directory in &directories {
        let directory_lessons = read_lessons(directory)
            .with_context(|| format!("could not read the lessons in {}", directory.display()))?;
        ensure!(
            !directory_lessons.is_empty() || Some(&**directory) != extra_directory,
            "{} has no NAME/lesson.toml",
            directory.display()
        );
        for lesson in directory_lessons {
            match lessons.iter_mut().find(|existing| existing.name == lesson.name) {
                Some(existing) => *existing = lesson,
                None => lessons.push(lesson),
            }
        }
    }
    lessons.extend(context.get_site()?.lessons.iter().map(Lesson::from));
    Ok((1..).zip(lessons).map(|(number, lesson)| NumberedLesson { number, lesson }).collect())
}

fn read_lessons(directory: &Path) -> Result<Vec<Lesson>> {
    let mut lesson_files = FileContents::new();
    let entries = walkdir::WalkDir::new(directory).follow_links(true).min_depth(1).max_depth(3).into_iter();
    for (index, entry) in
        entries.filter_entry(|entry| !entry.file_name().as_encoded_bytes().starts_with(b".")).enumerate()
    {
        ensure!(index < MAX_FILE_COUNT, "it holds over {MAX_FILE_COUNT} files");
        let path = entry?.into_path();
        if path.is_file() {
            let text = String::from_utf8_lossy(&files::read_small_file(&path)?).replace("\r\n", "\n");
            lesson_files.insert(path.strip_prefix(directory)?.to_string_lossy().into_owned(), text);
        }
    }
    Ok(jobsize_learn::parse_lessons(&lesson_files)?)
}

/// Finds the lesson in `course` for which `query` is the number, the name, or a unique substring of the name.
pub fn find_lesson<'a>(course: &'a [NumberedLesson], query: &str) -> Result<&'a NumberedLesson> {
    let normalized_query = query.trim_end_matches('/').to_lowercase();
    let get_lowercase_name = |entry: &NumberedLesson| entry.lesson.name.to_lowercase();
    let exact_match = course
        .iter()
        .find(|entry| normalized_query.parse() == Ok(entry.number) || get_lowercase_name(entry) == normalized_query);
    let partial_matches: Vec<&NumberedLesson> =
        course.iter().filter(|entry| get_lowercase_name(entry).contains(&normalized_query)).collect();
    match (exact_match, &partial_matches[..]) {
        (Some(matched), _) | (None, &[matched]) => Ok(matched),
        (None, []) => bail!("there is no lesson `{query}`; `jobsize learn` lists them, from 1 to {}", course.len()),
        (None, _) => bail!(
            "`{query}` could be {}",
            partial_matches.into_iter().map(get_lowercase_name).collect::<Vec<_>>().join(" or ")
        ),
    }
}
