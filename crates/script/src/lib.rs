//! Parses a job script as sbatch or qsub would, and edits its values in place. Performs no I/O.
//!
//! A script is a byte string. A span is a byte range in it, and an edit modifies only its span.

pub mod body;
mod comments;
mod dialect;
mod directive;
mod edit;
mod editor;
mod getopt;
mod lines;
mod pbs;
mod pins;
pub mod program;
mod redact;
mod slurm;
mod submission;
mod value_format;
mod word;

use std::sync::OnceLock;

use bstr::ByteSlice;
use jobsize_core::{Dialect, Request, State};

pub use body::Body;
use directive::Header;
pub use directive::{Directive, Origin, ParseError, ParseErrorKind};
pub use edit::{build_queue_args, build_submit_args, group_option_words};
pub use editor::{Edit, EditError};
pub use lines::Line;
pub use pbs::chunk::{Chunk, Field};
pub use pins::Pins;
pub use redact::redact_command_line;
pub use slurm::options::{is_input_variable as sbatch_reads, list_option_names as sbatch_options};
pub use submission::SubmitLine;
pub use value_format::{format_size_like, format_time_like};
pub use word::Word;

pub type Span = std::ops::Range<usize>;

#[derive(Clone, Debug, Default)]
pub struct Submission {
    /// The options of sbatch or qsub, without the script.
    pub options: Vec<String>,
    /// The environment of the submitting shell. Only the variables that sbatch reads are used.
    pub environment: Vec<(String, String)>,
}

impl Submission {
    pub fn with_options(options: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { options: options.into_iter().map(Into::into).collect(), environment: Vec::new() }
    }

    pub(crate) fn to_words(&self) -> Vec<Word> {
        self.options.iter().map(|option| Word::from_external(option.as_str())).collect()
    }
}

#[derive(Clone, Debug)]
pub struct Script {
    pub dialect: Dialect,
    pub request: Request,
    /// Every option that the scheduler parses, in parse order.
    pub directives: Vec<Directive>,
    /// Errors for which the scheduler would reject the script; empty if it would accept it.
    pub errors: Vec<ParseError>,
    /// Errors that only some scheduler releases report; others accept the script, or may in the future.
    pub warnings: Vec<ParseError>,
    bytes: Vec<u8>,
    text: String,
    submission: Submission,
    header_end: usize,
    part_end_offsets: Vec<usize>,
    body: OnceLock<Body>,
}

impl Script {
    /// Parses `bytes` for the target `scheduler`, if known. Slurm also parses `#PBS` lines, with its own semantics.
    pub fn parse(bytes: impl Into<Vec<u8>>, scheduler: Option<Dialect>) -> Self {
        Self::parse_with_submission(bytes, scheduler, Submission::default())
    }

    /// Parses like [`Script::parse`], then applies the options and environment variables in `submission`.
    pub fn parse_with_submission(
        bytes: impl Into<Vec<u8>>,
        scheduler: Option<Dialect>,
        submission: Submission,
    ) -> Self {
        let bytes = bytes.into();
        let text = decode_preserving_offsets(&bytes);
        let dialect = dialect::detect_dialect(&text, scheduler, &submission);
        Self::parse_as_dialect(bytes, text, dialect, submission)
    }

    fn parse_as_dialect(bytes: Vec<u8>, text: String, dialect: Dialect, submission: Submission) -> Self {
        let (header, request) = match dialect {
            Dialect::Slurm => slurm::parse_header(&text, &submission),
            Dialect::Pbs | Dialect::Torque => pbs::parse_header(&text, dialect, &submission),
        };
        let Header { directives, errors, warnings, end_offset: header_end, part_end_offsets } = header;
        let body = OnceLock::new();
        Self {
            dialect,
            request,
            directives,
            errors,
            warnings,
            bytes,
            text,
            submission,
            header_end,
            part_end_offsets,
            body,
        }
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// Returns the script with `?` for each invalid UTF-8 byte, so that spans index both the text and the bytes.
    pub fn text(&self) -> &str {
        &self.text
    }

    pub fn lines(&self) -> impl Iterator<Item = Line<'_>> {
        lines::split_lines(&self.text)
    }

    pub fn get_line_at(&self, offset: usize) -> Line<'_> {
        lines::get_line_at(&self.text, offset)
    }

    /// Returns the offset of the first command, where the scheduler stops parsing directives.
    pub fn header_end(&self) -> usize {
        self.header_end
    }

    /// Returns the effective directive whose [`Directive::name`] is `name`; in a heterogeneous job, the first.
    pub fn get_directive(&self, name: &str) -> Option<&Directive> {
        self.directives.iter().find(|directive| directive.is_effective && directive.name == name)
    }

    pub fn get_value(&self, name: &str) -> Option<&str> {
        Some(self.get_directive(name)?.get_value_text())
    }

    /// Returns the chunks of a PBS `select`, `nodes` or `-L` directive.
    pub fn list_chunks(&self) -> Vec<Chunk> {
        match self.dialect {
            Dialect::Slurm => Vec::new(),
            Dialect::Pbs | Dialect::Torque => pbs::chunk::parse_effective_chunks(&self.directives),
        }
    }

    /// Returns the name and optional value of each variable in `-v` or `--export`.
    pub fn list_exported_variables(&self) -> Vec<(String, Option<String>)> {
        submission::list_exported_variables(&self.directives)
    }

    /// Returns the script's commands, which are parsed lazily.
    pub fn get_body(&self) -> &Body {
        self.body.get_or_init(|| Body::parse(self))
    }

    /// Returns the job name that the scheduler gives to a script that is no file.
    pub fn get_default_name(&self) -> &'static str {
        match self.dialect {
            Dialect::Slurm if self.get_directive("wrap").is_some() => "wrap",
            Dialect::Slurm => "sbatch",
            Dialect::Pbs | Dialect::Torque => "STDIN",
        }
    }

    /// Returns the state that a `# jobsize: expect` comment declares to be a normal end.
    pub fn find_expected_state(&self) -> Option<State> {
        let word = self.lines().find_map(|line| line.parse_instruction("expect")?.next())?;
        parse_expected_state(word)
    }

    /// Returns the resources pinned by `# jobsize: keep` comments.
    pub fn find_pins(&self) -> Pins {
        pins::find_pins(self)
    }
}

/// Parses the `word` after `expect`.
pub fn parse_expected_state(word: &str) -> Option<State> {
    match &*word.to_ascii_lowercase() {
        "timeout" | "timeouts" => Some(State::Timeout),
        "cancelled" | "canceled" | "cancel" => Some(State::Cancelled),
        _ => None,
    }
}

fn decode_preserving_offsets(bytes: &[u8]) -> String {
    let mut text = String::with_capacity(bytes.len());
    for chunk in ByteSlice::utf8_chunks(bytes) {
        text.push_str(chunk.valid());
        text.extend(chunk.invalid().iter().map(|_| '?'));
    }
    text
}

fn format_option_args(dialect: Dialect, name: &str, value: &str) -> Vec<String> {
    match dialect {
        Dialect::Slurm if value.is_empty() => vec![format!("--{name}")],
        Dialect::Slurm => vec![format!("--{name}={value}")],
        Dialect::Pbs | Dialect::Torque => match pbs::get_directive_flag(name, dialect) {
            Some(flag) => vec![flag, value.to_owned()],
            None => vec!["-l".to_owned(), format!("{name}={value}")],
        },
    }
}
