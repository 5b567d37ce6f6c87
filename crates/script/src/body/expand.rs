//! Expands words statically, using the script's simple assignments.

use std::collections::HashMap;

use jobsize_core::Bytes;
use tree_sitter::Node;

use super::{Arg, Assignment, Command};
use crate::Span;

/// Bounds the exponential growth of assignments such as `A=$A$A`.
const MAX_VALUE_LENGTH: usize = 1024;
pub const MAX_NESTING_DEPTH: u32 = 16;

pub struct Variables<'a> {
    text: &'a str,
    /// The offset in `text` at which parsing started.
    start_offset: usize,
    values: HashMap<String, Arg>,
}

impl<'a> Variables<'a> {
    pub fn new(text: &'a str, start_offset: usize) -> Self {
        Self { text, start_offset, values: HashMap::new() }
    }

    pub fn get_span(&self, node: Node) -> Span {
        let to_script_offset = |offset| self.text.floor_char_boundary(self.start_offset + offset);
        to_script_offset(node.start_byte())..to_script_offset(node.end_byte())
    }

    pub fn get_source(&self, node: Node) -> &'a str {
        &self.text[self.get_span(node)]
    }

    /// Returns the variable name of the expansion `node`, and the text after the name.
    pub fn parse_expansion(&self, node: Node) -> Option<(&'a str, &'a str)> {
        let extract_flag = self.get_source(node).trim_start().strip_prefix('$')?;
        let extract_flag = extract_flag
            .strip_prefix('{')
            .map_or(extract_flag, |extract_flag| extract_flag.strip_suffix('}').unwrap_or(extract_flag));
        let end = extract_flag.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(extract_flag.len());
        Some(extract_flag.split_at(end)).filter(|(name, _)| name.starts_with(|c: char| !c.is_ascii_digit()))
    }

    /// Assigns `value` to `name`. If `is_conditional`, retains the larger of the old and new values, which the request
    /// must cover.
    pub fn set_variable(&mut self, name: &str, value: &Arg, is_conditional: bool) {
        let parse_magnitude = |arg: &Arg| parse_size(&arg.text, 1);
        let stored_value = match self.values.get(name).filter(|_| is_conditional) {
            Some(old) if parse_magnitude(old) > parse_magnitude(value) => Arg { suffix_source: None, ..old.clone() },
            Some(_) => Arg { suffix_source: None, ..value.clone() },
            None => value.clone(),
        };
        if stored_value.text.len() <= MAX_VALUE_LENGTH {
            self.values.insert(name.to_owned(), stored_value);
        } else {
            self.values.remove(name);
        }
    }

    /// Appends to `assignments` the variables that `command` sets: `read`, and the C shell's `setenv` and `set`.
    pub fn track_assignments(&mut self, command: &Command, assignments: &mut Vec<Assignment>) {
        let mut assign_variable = |name: &Arg, value: Arg| {
            self.set_variable(&name.text, &value, command.is_nested);
            assignments.push(Assignment { name: name.text.clone(), span: command.span.clone(), value });
        };
        match (command.get_program(), &command.words[1..]) {
            ("setenv", [name, value]) => assign_variable(name, value.clone()),
            ("set", [name, equals, value]) if equals.text == "=" => assign_variable(name, value.clone()),
            ("read" | "readarray" | "mapfile" | "getopts" | "foreach", names) => {
                names.iter().for_each(|name| assign_variable(name, Arg::default()));
            }
            _ => {}
        }
    }

    pub fn expand_word(&self, node: Node) -> Arg {
        let mut arg = Arg { span: self.get_span(node), is_resolved: true, ..Arg::default() };
        self.append_expansion(node, &mut arg, 0);
        arg
    }

    fn append_expansion(&self, node: Node, arg: &mut Arg, depth: u32) {
        let span = self.get_span(node);
        let get_inner_span = || if span.len() < 2 { span.start..span.start } else { span.start + 1..span.end - 1 };
        let value = match node.kind() {
            "word" | "number" | "string_content" | "heredoc_content" => return self.append_literal(span, arg),
            "raw_string" => return self.append_literal(get_inner_span(), arg),
            kind @ ("string" | "concatenation" | "command_name" | "heredoc_body") if depth < MAX_NESTING_DEPTH => {
                let Span { start: mut offset, end } = if kind == "string" { get_inner_span() } else { span };
                for child in node.named_children(&mut node.walk()) {
                    // The grammar includes leading whitespace in an expansion node.
                    let (child_span, source) = (self.get_span(child), self.get_source(child));
                    let whitespace_length =
                        if child.kind().ends_with("content") { 0 } else { source.len() - source.trim_start().len() };
                    self.append_literal(offset..child_span.start + whitespace_length, arg);
                    self.append_expansion(child, arg, depth + 1);
                    offset = child_span.end;
                }
                return self.append_literal(offset..end, arg);
            }
            "simple_expansion" | "expansion" => self.resolve_expansion(node),
            "arithmetic_expansion" => {
                self.evaluate_arithmetic(node, 0).map(|number| build_resolved_arg(&number.to_string()))
            }
            _ => None,
        };
        let value = value
            .unwrap_or_else(|| Arg { is_resolved: false, ..build_resolved_arg(self.get_source(node).trim_start()) });
        arg.text.push_str(&value.text);
        arg.is_resolved &= value.is_resolved;
        arg.suffix_source = value.suffix_source;
    }

    fn append_literal(&self, span: Span, arg: &mut Arg) {
        if let Some(text) = self.text.get(span.clone()).filter(|text| !text.is_empty()) {
            arg.text.push_str(text);
            arg.suffix_source = Some((span, None));
        }
    }

    fn resolve_expansion(&self, node: Node) -> Option<Arg> {
        let (name, rest) = self.parse_expansion(node)?;
        let default = [":-", ":=", "-"].iter().find_map(|operator| rest.strip_prefix(operator));
        match self.values.get(name) {
            Some(value) if rest.is_empty() || default.is_some() => {
                let direct_source =
                    value.suffix_source.clone().filter(|(_, source_variable)| source_variable.is_none());
                Some(Arg {
                    suffix_source: direct_source.map(|(span, _)| (span, Some(name.to_owned()))),
                    ..value.clone()
                })
            }
            // The scheduler sets these variables, so their defaults do not apply in a job.
            _ if ["SLURM_", "PBS_", "NCPUS", "OMP_"].iter().any(|prefix| name.starts_with(prefix)) => None,
            _ => default
                .filter(|default| !default.contains(['$', '`']))
                .map(|text| build_resolved_arg(text.trim_matches(['"', '\'']))),
        }
    }

    pub fn evaluate_arithmetic(&self, node: Node, depth: u32) -> Option<i64> {
        let evaluate_operand =
            |node: Option<Node>| self.evaluate_arithmetic(node.filter(|_| depth < MAX_NESTING_DEPTH)?, depth + 1);
        match node.kind() {
            "arithmetic_expansion" | "parenthesized_expression" => evaluate_operand(node.named_child(0)),
            "binary_expression" => {
                let (left, right) = (
                    evaluate_operand(node.child_by_field_name("left"))?,
                    evaluate_operand(node.child_by_field_name("right"))?,
                );
                match node.child_by_field_name("operator")?.kind() {
                    "+" => left.checked_add(right),
                    "-" => left.checked_sub(right),
                    "*" => left.checked_mul(right),
                    "/" => left.checked_div(right),
                    _ => None,
                }
            }
            "variable_name" => self.values.get(self.get_source(node))?.text.parse().ok(),
            "number" => self.get_source(node).parse().ok(),
            _ => self.resolve_expansion(node)?.text.parse().ok(),
        }
    }
}

fn build_resolved_arg(text: &str) -> Arg {
    Arg { text: text.to_owned(), is_resolved: true, ..Arg::default() }
}

/// Splits `words` on whitespace, as the shell splits an unquoted variable and `bash -c` its argument.
pub fn tokenize_words(words: &[Arg]) -> Vec<Arg> {
    let mut result = Vec::with_capacity(words.len());
    for word in words {
        let mut fields = word.text.split_ascii_whitespace().peekable();
        while let Some(text) = fields.next() {
            let suffix_source =
                word.suffix_source.clone().filter(|_| fields.peek().is_none() && word.text.ends_with(text));
            let is_resolved = word.is_resolved || !text.contains(['$', '`']);
            result.push(Arg { text: text.to_owned(), span: word.span.clone(), is_resolved, suffix_source });
        }
    }
    result
}

/// An option matched in a token list.
pub struct Flag<'a> {
    pub value: &'a str,
    /// The token whose suffix is `value`.
    pub value_token: &'a Arg,
    pub display_text: String,
    pub span: Span,
}

/// Returns each occurrence of the option `name` in `words`: `-t 8`, `-t8`, `--threads=8` or `threads=8`.
pub fn find_flags<'a>(words: &'a [Arg], name: &'a str) -> impl Iterator<Item = Flag<'a>> {
    words.iter().enumerate().filter_map(move |(index, token)| {
        let rest = token.text.get(name.len()..).filter(|_| has_flag_prefix(&token.text, name))?;
        let allows_attached_value = name.len() == 2 || name.starts_with("-X") || name.ends_with('=');
        let (value, value_token) = match rest.strip_prefix('=') {
            Some(value) => (value, token),
            None if rest.is_empty() => words.get(index + 1).map(|next| (next.text.as_str(), next))?,
            None if allows_attached_value && !rest.starts_with(char::is_alphabetic) => (rest, token),
            None => return None,
        };
        let display_text = if rest.is_empty() { format!("{} {value}", token.text) } else { token.text.clone() };
        Some(Flag {
            value,
            value_token,
            display_text,
            span: token.span.start..value_token.span.end.max(token.span.start),
        })
    })
}

/// Returns whether `text` starts with `name`. Input-file keywords such as `%Mem=` are case-insensitive.
fn has_flag_prefix(text: &str, name: &str) -> bool {
    text.get(..name.len())
        .is_some_and(|prefix| prefix == name || name.starts_with('%') && prefix.eq_ignore_ascii_case(name))
}

/// Returns the tokens after `program`, up to the next command separator in a quoted command line.
pub fn find_program_args<'a>(words: &'a [Arg], program: &str) -> Option<&'a [Arg]> {
    let rest = &words[words.iter().position(|token| token.get_base_name() == program)? + 1..];
    rest.split(|token| matches!(&*token.text, "|" | "&&" | ";" | "||")).next()
}

/// Parses `text` such as `12g`, `1.5GB` or `4096`. A number without a suffix is in `default_unit`.
pub fn parse_size(text: &str, default_unit: u64) -> Option<Bytes> {
    let text = text.trim_end_matches(['"', '\'', ';']).to_ascii_lowercase();
    let number = text.trim_end_matches(|c: char| c.is_ascii_alphabetic());
    let suffix = &text[number.len()..];
    let (suffix, word_size) = suffix.strip_suffix('w').map_or((suffix, 1), |suffix| (suffix, 8));
    let unit = match suffix.trim_end_matches('b').trim_end_matches('i') {
        "" if suffix.is_empty() => default_unit,
        letter => 1 << (10 * ["", "k", "m", "g", "t"].iter().position(|unit| *unit == letter)?),
    };
    Some(Bytes(unit * word_size).times(number.parse().ok()?))
}
