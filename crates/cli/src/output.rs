//! Terminal I/O: results go to standard output, diagnostics to standard error.

use std::io::{self, BufWriter, IsTerminal, Write};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use anstyle::{AnsiColor, Style};
use indicatif::ProgressBar;
use jobsize_app::{Event, EventSink};
use jobsize_core::text::{escape_control_characters, escape_multiline_text};
use jobsize_render::style::format_thousands;

/// Prints styled `text` to standard output. Colour is stripped for a pipe or under `NO_COLOR`.
pub fn print_stdout(text: &str) -> io::Result<()> {
    let mut out = anstream::stdout().lock();
    out.write_all(text.as_bytes())?;
    out.flush()
}

/// Prints styled `text` to standard error, for commands whose standard output is machine-read.
pub fn print_stderr(text: &str) {
    // A failed write to standard error cannot be reported.
    let _ = anstream::stderr().write_all(text.as_bytes());
}

/// Returns a buffered standard output writer for unstyled data. The caller must flush it.
pub fn open_data_writer() -> impl Write {
    DataWriter { out: BufWriter::with_capacity(1 << 16, io::stdout().lock()), is_terminal: io::stdout().is_terminal() }
}

/// JSON and TOML serializers escape only ASCII control characters. On a terminal, this writer escapes the others in the
/// form `\u009b`, which both formats accept.
struct DataWriter<W> {
    out: W,
    is_terminal: bool,
}

impl<W: Write> Write for DataWriter<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_all(bytes).map(|()| bytes.len())
    }

    #[inline]
    fn write_all(&mut self, bytes: &[u8]) -> io::Result<()> {
        let Some(Ok(text)) = self.is_terminal.then(|| str::from_utf8(bytes)) else { return self.out.write_all(bytes) };
        text.chars().try_for_each(|c| {
            match c.is_ascii() || escape_control_characters(c.encode_utf8(&mut [0; 4])).starts_with(c) {
                true => write!(self.out, "{c}"),
                false => write!(self.out, "\\u{:04x}", u32::from(c)),
            }
        })
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}

pub fn print_json(value: &impl serde::Serialize) -> io::Result<()> {
    let mut out = open_data_writer();
    if io::stdout().is_terminal() {
        serde_json::to_writer_pretty(&mut out, value)?;
    } else {
        serde_json::to_writer(&mut out, value)?;
    }
    writeln!(out)?;
    out.flush()
}

/// Returns the output width in columns: `COLUMNS`, else the terminal width, else 100.
pub fn get_terminal_width() -> usize {
    let configured_width = std::env::var("COLUMNS").ok().and_then(|columns| columns.parse().ok());
    configured_width
        .or_else(|| terminal_size::terminal_size_of(io::stdout()).map(|size| size.0.0.into()))
        .unwrap_or(100)
        .max(40)
}

pub fn print_note(message: &str) {
    print_labeled_message("note", AnsiColor::Cyan, message);
}

pub fn print_warning(message: &str) {
    print_labeled_message("warning", AnsiColor::Yellow, message);
}

pub fn print_error(message: &str) {
    print_labeled_message("error", AnsiColor::Red, message);
}

fn print_labeled_message(label: &str, colour: AnsiColor, message: &str) {
    let style = Style::new().bold().fg_color(Some(colour.into()));
    print_stderr(&format!("{style}{label}:{style:#} {}\n", escape_multiline_text(message)));
}

/// Prints the application's warnings, and shows its progress on a terminal.
pub struct TerminalEvents {
    /// Rows that stream to the terminal are progress enough, and would be drawn over.
    shows_job_count: bool,
    spinner: Mutex<Option<ProgressBar>>,
}

impl TerminalEvents {
    pub fn new(streams_rows: bool) -> Self {
        Self { shows_job_count: !(streams_rows && io::stdout().is_terminal()), spinner: Mutex::new(None) }
    }
}

impl EventSink for TerminalEvents {
    fn emit(&self, event: Event) {
        let mut spinner = self.spinner.lock().unwrap_or_else(PoisonError::into_inner);
        // Dropping the spinner clears its line.
        match event {
            Event::Started(message) => {
                let spinner = spinner.insert(ProgressBar::new_spinner().with_message(escape_multiline_text(message)));
                if !spinner.is_hidden() {
                    spinner.enable_steady_tick(Duration::from_millis(150));
                }
            }
            Event::JobsRead(count) if self.shows_job_count => {
                spinner
                    .get_or_insert_with(ProgressBar::new_spinner)
                    .set_message(format!("Read {} jobs", format_thousands(count)));
            }
            Event::JobsRead(_) | Event::Finished => *spinner = None,
            Event::Note(message) => {
                *spinner = None;
                print_note(message);
            }
            Event::Warning(message) => {
                *spinner = None;
                print_warning(message);
            }
        }
    }
}

/// Prints `question` and returns the trimmed answer, or `None` if standard input is not a terminal or is at EOF.
pub fn prompt_user(question: &str) -> io::Result<Option<String>> {
    if !io::stdin().is_terminal() {
        return Ok(None);
    }
    write!(io::stderr(), "{} ", escape_multiline_text(question))?;
    let mut answer = String::new();
    Ok((io::stdin().read_line(&mut answer)? > 0).then(|| answer.trim().to_owned()))
}

/// Prints `question` and returns `true` only if the answer is `y` or `yes`.
pub fn prompt_confirmation(question: &str) -> io::Result<bool> {
    Ok(prompt_user(&format!("{question} [y/N]"))?.is_some_and(|answer| matches!(&*answer.to_lowercase(), "y" | "yes")))
}
