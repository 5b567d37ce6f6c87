//! Lessons and grading for `jobsize learn`. Performs no I/O. docs/reference/learn.md specifies the format.

mod answers;
mod grading;
mod lesson;
mod target;

pub use answers::{Answers, get_choice_letter};
pub use grading::{GradedScript, grade_script, verify_lesson};
pub use lesson::{
    Choice, FileContents, Lesson, LessonError, Practice, Question, SITE_FILE, load_built_in_lessons, parse_lessons,
};
