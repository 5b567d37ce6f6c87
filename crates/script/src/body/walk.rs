//! Traverses the shell syntax tree once, in source order. Text that the grammar rejects is skipped.

use std::cell::RefCell;
use std::ops::ControlFlow;

use tree_sitter::{Node, ParseOptions, Parser, Tree};

use super::derived_amounts::{DerivedAmount, DerivedAmountTracker};
use super::expand::Variables;
use super::{Arg, Assignment, Command, Expansion, Redirect};
use crate::Span;

/// The parser invokes the progress callback every 100 steps; this limit allows about 10,000 lines.
const MAX_PROGRESS_CALLBACK_COUNT: u32 = 5000;
pub const MAX_SUBSTITUTION_DEPTH: usize = 100;

#[derive(Default)]
pub struct ParsedBody {
    pub commands: Vec<Command>,
    pub assignments: Vec<Assignment>,
    pub expansions: Vec<Expansion>,
    pub heredocs: Vec<Arg>,
    pub(super) redirects: Vec<Redirect>,
    pub function_names: Vec<String>,
    pub derived_amounts: Vec<DerivedAmount>,
    pub comments: Vec<Span>,
    /// The commands whose output goes straight to the job's log, each with its index in `commands`.
    pub uncaptured_commands: Vec<(usize, Span)>,
    /// The offset of each `||`.
    pub fallback_offsets: Vec<usize>,
}

#[derive(Clone, Copy, Default)]
struct NodeContext {
    pipeline_id: Option<usize>,
    is_background: bool,
    is_nested: bool,
    /// True before a command name, where an assignment applies only to that command.
    is_prefix: bool,
    /// Whether the output may go elsewhere than the log, or the exit status may be tested.
    is_captured: bool,
    /// The end of a redirection to standard error that applies to the command.
    redirect_end: usize,
    /// The start and end of the top-level statement.
    statement: Option<(usize, usize)>,
    is_deferred: bool,
}

/// Parses `text` from `start_offset` to the end.
pub fn parse_body(text: &str, start_offset: usize) -> Option<ParsedBody> {
    let tree = parse_tree(&text.as_bytes()[start_offset..])?;
    let mut parsed = ParsedBody::default();
    let (mut variables, mut amount_tracker) = (Variables::new(text, start_offset), DerivedAmountTracker::default());
    let mut cursor = tree.walk();
    // Iterative, because a deeply nested script would overflow the call stack.
    let mut pending = vec![(tree.root_node(), NodeContext::default())];
    while let Some((node, mut context)) = pending.pop() {
        parsed.derived_amounts.extend(amount_tracker.visit_node(node, &variables));
        visit_node(node, &mut context, &mut variables, &mut parsed);
        let first_child_index = pending.len();
        for child in node.children(&mut cursor) {
            if child.is_named() {
                pending.push((child, context));
            } else if child.kind() == "||" {
                parsed.fallback_offsets.push(variables.get_span(child).start);
            } else if let ("&", Some((_, previous_context))) = (child.kind(), pending[first_child_index..].last_mut()) {
                previous_context.is_background = true;
            }
        }
        pending[first_child_index..].reverse();
    }
    Some(parsed)
}

pub fn parse_tree(source: &[u8]) -> Option<Tree> {
    if exceeds_nesting_limit(source) {
        return None;
    }
    thread_local!(static PARSER: RefCell<Parser> = RefCell::new(Parser::new()));
    PARSER.with_borrow_mut(|parser| {
        parser.set_language(&tree_sitter_bash::LANGUAGE.into()).ok()?;
        let mut callback_count = 0;
        let mut check_progress = |_: &_| {
            callback_count += 1;
            if callback_count > MAX_PROGRESS_CALLBACK_COUNT {
                ControlFlow::Break(())
            } else {
                ControlFlow::Continue(())
            }
        };
        let options = ParseOptions::new().progress_callback(&mut check_progress);
        parser.parse_with_options(&mut |offset, _| source.get(offset..).unwrap_or_default(), None, Some(options))
    })
}

/// Returns whether `source` nests more than `MAX_SUBSTITUTION_DEPTH` substitutions. Each level's text is expanded
/// again, so the cost is quadratic.
pub fn exceeds_nesting_limit(source: &[u8]) -> bool {
    let mut depth = 0_usize;
    source.windows(2).any(|pair| {
        depth = match pair {
            b"$(" | b"<(" | b"${" => depth + 1,
            [b')' | b'}', _] => depth.saturating_sub(1),
            _ => depth,
        };
        depth > MAX_SUBSTITUTION_DEPTH
    })
}

fn is_log_redirection(statement: Node, variables: &Variables) -> bool {
    let is_stream =
        |redirect: Node| matches!(&*variables.get_source(redirect).replace(' ', ""), ">&2" | "1>&2" | "2>&1");
    statement.children_by_field_name("redirect", &mut statement.walk()).all(is_stream)
}

fn visit_node(node: Node, context: &mut NodeContext, variables: &mut Variables, parsed: &mut ParsedBody) {
    let span = variables.get_span(node);
    let prefix = std::mem::take(&mut context.is_prefix);
    let was_captured = context.is_captured;
    if node.kind() != "program" {
        context.statement.get_or_insert((span.start, span.end));
    }
    match node.kind() {
        "program" | "if_statement" | "else_clause" | "for_statement" | "do_group" => {}
        "redirected_statement" if is_log_redirection(node, variables) => context.redirect_end = span.end,
        _ => context.is_captured = true,
    }
    match node.kind() {
        "comment" => parsed.comments.push(span),
        // A here-document with directives is another job's script.
        "heredoc_body" if ["#SBATCH", "#PBS"].iter().any(|prefix| variables.get_source(node).contains(prefix)) => {}
        "heredoc_body" => parsed.heredocs.push(variables.expand_word(node)),
        "file_redirect" => {
            let operator =
                node.children(&mut node.walk()).find(|child| !child.is_named()).map_or("", |child| child.kind());
            if let Some(path) = node.child_by_field_name("destination").filter(|_| !operator.ends_with(['&', '-'])) {
                let (path, is_output) = (variables.expand_word(path), operator.contains('>'));
                parsed.redirects.push(Redirect { path, is_output, is_nested: context.is_nested });
            }
        }
        "function_definition" => {
            (context.is_nested, context.is_deferred) = (true, true);
            parsed
                .function_names
                .extend(node.child_by_field_name("name").map(|name| variables.get_source(name).to_owned()));
        }
        "pipeline" => context.pipeline_id = context.pipeline_id.or(Some(span.start)),
        "command" => {
            let (name, mut cursor) = (node.child_by_field_name("name"), node.walk());
            let nodes = name.into_iter().chain(node.children_by_field_name("argument", &mut cursor));
            let words: Vec<Arg> = nodes.map(|word| variables.expand_word(word)).collect();
            let NodeContext { pipeline_id, is_background, is_nested, statement, is_deferred, .. } = *context;
            context.is_prefix = true;
            if !words.is_empty() {
                if !was_captured {
                    let statement_span = span.start..span.end.max(context.redirect_end);
                    parsed.uncaptured_commands.push((parsed.commands.len(), statement_span));
                }
                let (pipeline_id, statement) =
                    (pipeline_id.unwrap_or(span.start), statement.map_or(span.clone(), |(start, end)| start..end));
                let command = Command { pipeline_id, span, words, is_background, is_nested, statement, is_deferred };
                variables.track_assignments(&command, &mut parsed.assignments);
                parsed.commands.push(command);
            }
        }
        "variable_assignment" | "for_statement" => {
            let is_loop = node.kind() == "for_statement";
            context.is_nested |= is_loop;
            let Some(name) = node.child_by_field_name(if is_loop { "variable" } else { "name" }) else { return };
            let name = variables.get_source(name).split('[').next().unwrap_or("").to_owned();
            let value = node.child_by_field_name("value").filter(|_| !is_loop);
            let mut value = value.map_or_else(Arg::default, |value| variables.expand_word(value));
            value.is_resolved &= node.child(1).is_none_or(|operator| operator.kind() != "+=");
            if !prefix {
                variables.set_variable(&name, &value, context.is_nested);
            }
            parsed.assignments.push(Assignment { name, span, value });
        }
        "simple_expansion" | "expansion" => {
            if let Some((name, rest)) = variables.parse_expansion(node) {
                let is_guarded = rest.trim_start_matches(':').starts_with(['-', '=', '+', '?']);
                parsed.expansions.push(Expansion { name: name.to_owned(), span, is_guarded });
            }
        }
        // In arithmetic, a bare name is a variable reference.
        "binary_expression" | "arithmetic_expansion" => {
            for name in node.named_children(&mut node.walk()).filter(|child| child.kind() == "variable_name") {
                let (name, span) = (variables.get_source(name).to_owned(), variables.get_span(name));
                parsed.expansions.push(Expansion { name, span, is_guarded: true });
            }
        }
        "command_substitution" | "process_substitution" => {
            context.is_deferred |= node.kind() == "process_substitution";
            *context = NodeContext { is_nested: true, pipeline_id: None, ..*context }
        }
        "list"
        | "if_statement"
        | "while_statement"
        | "c_style_for_statement"
        | "case_statement"
        | "subshell"
        | "ERROR" => context.is_nested = true,
        _ => {}
    }
}
