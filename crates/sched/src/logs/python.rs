//! Tells a Python traceback that ended the program from one that a handler printed.

use super::failures::LogContext;

/// The outermost frames of a program, a thread and a worker process. A handled traceback starts at its `try` instead.
const ENTRY_FRAMES: [&str; 4] = ["<module>", "_run_module_as_main", "_bootstrap", "_bootstrap_inner"];

/// Returns the exception line of the traceback that starts at `lines[start]`, unless the program went on.
pub(super) fn find_uncaught_exception<'a>(lines: &[&'a str], start: usize, context: &LogContext) -> Option<&'a str> {
    let end = start + 1 + lines[start + 1..].iter().position(|line| !line.starts_with(' '))?;
    let is_chained = |line: &&str| line.starts_with("During handling of") || line.starts_with("The above exception");
    let is_ignored = start > 0 && lines[start - 1].starts_with("Exception ignored");
    if is_ignored || lines[end..].iter().take(3).any(is_chained) {
        return None;
    }
    let (path, rest) = lines[start + 1].trim_start().strip_prefix("File \"")?.split_once("\", line ")?;
    let (line_number, function) = rest.split_once(", in ").unwrap_or((rest, "<module>"));
    let handler = (context.read_source)(path).and_then(|source| find_handlers(&source, line_number.parse().ok()?));
    let contains_any = |text: &str, words: &[&str]| words.iter().any(|word| text.contains(word));
    let is_handled = match handler.filter(|_| !function.starts_with("_bootstrap")) {
        Some(handler) => {
            let prints =
                function != "<module>" || contains_any(&handler, &["traceback", "_exc", "exception(", "exc_info"]);
            prints && !contains_any(&handler, &["raise", "exit(", "return 1"])
        }
        None => !ENTRY_FRAMES.contains(&function),
    };
    (!is_handled).then_some(lines[end])
}

/// Returns the `except` clauses of the innermost `try` block in `source` that contains `line_number`.
fn find_handlers(source: &str, line_number: usize) -> Option<String> {
    let lines: Vec<&str> = source.lines().collect();
    let get_indent = |line: &str| line.len() - line.trim_start().len();
    let is_code = |line: &&&str| !line.trim().is_empty() && !line.trim_start().starts_with('#');
    let (before, after) = lines.split_at_checked(line_number)?;
    let mut indent = usize::MAX;
    let mut enclosing = before.iter().rev().filter(is_code).filter(|line| {
        let is_enclosing = get_indent(line) < indent;
        indent = indent.min(get_indent(line));
        is_enclosing
    });
    let block =
        enclosing.find(|line| ["try:", "def ", "except"].iter().any(|word| line.trim_start().starts_with(word)))?;
    let is_clause = |line: &str| line.trim_start().starts_with("except");
    let rest = after.iter().filter(is_code).skip_while(|line| get_indent(line) > get_indent(block));
    let handlers = rest.take_while(|line| get_indent(line) > get_indent(block) || is_clause(line));
    block.trim_start().starts_with("try:").then(|| handlers.copied().collect::<Vec<_>>().join("\n"))
}
