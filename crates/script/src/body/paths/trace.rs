//! Walks a script in execution order, following variables, `cd`, functions and the scripts that it calls.

use std::collections::HashMap;
use std::rc::Rc;

use tree_sitter::Node;

use super::checkpoints::find_checkpoint_operand;
use super::commands::{self, get_file_name};
use super::location::{Location, PRIVATE_DIRECTORY, SUBMIT_DIRECTORY, UNKNOWN, resolve_path};
use super::{Access, JobEnvironment, PathTrace, PathUse};
use crate::body::walk::parse_tree;

const MAX_DEPTH: u32 = 200;
const MAX_NODE_COUNT: u32 = 500_000;

/// The values that a word can have, one for each branch or loop item that sets its variables.
pub type Values = Vec<String>;

const MAX_VALUE_COUNT: usize = 8;
const MAX_VALUE_LENGTH: usize = 4096;

/// Bounds `values`, dropping first those that stay below the working directory.
pub fn limit_values(mut values: Values) -> Values {
    values.iter_mut().filter(|value| value.len() > MAX_VALUE_LENGTH).for_each(|value| *value = UNKNOWN.into());
    values.sort_by_cached_key(|value| {
        (!value.starts_with('/') && !value.contains("..") && !value.contains(UNKNOWN), value.clone())
    });
    values.dedup();
    values.truncate(MAX_VALUE_COUNT);
    values
}

/// The state that a subshell copies.
#[derive(Clone, Default)]
pub struct Scope {
    pub variables: Rc<HashMap<String, Values>>,
    /// `$0` comes first.
    pub arguments: Vec<Values>,
    pub working_directory: Values,
    pub previous_directories: Vec<Values>,
}

pub struct Tracer<'a> {
    pub environment: &'a dyn JobEnvironment,
    pub scope: Scope,
    pub result: PathTrace,
    /// The offset of the job script statement being traced.
    pub offset: usize,
    pub last_command: Vec<Values>,
    /// The source of each function's body.
    functions: HashMap<String, Rc<str>>,
    /// The functions and scripts being traced, used to detect recursion.
    call_stack: Vec<Rc<str>>,
    is_conditional: bool,
    depth: u32,
    node_count: u32,
}

pub fn trace_script(
    text: &str,
    environment: &dyn JobEnvironment,
    arguments: &[String],
    start_directory: &str,
) -> PathTrace {
    let script_path = format!("{PRIVATE_DIRECTORY}/script");
    let scope = Scope {
        arguments: [&script_path].into_iter().chain(arguments).map(|argument| vec![argument.clone()]).collect(),
        working_directory: vec![resolve_path(SUBMIT_DIRECTORY, start_directory)],
        ..Scope::default()
    };
    let (result, offset, last_command, functions, call_stack, is_conditional, depth, node_count) = Default::default();
    let mut tracer = Tracer {
        environment,
        scope,
        result,
        offset,
        last_command,
        functions,
        call_stack,
        is_conditional,
        depth,
        node_count,
    };
    tracer.visit_text(text);
    tracer.result
}

pub fn get_source<'a>(node: Node, text: &'a str) -> &'a str {
    text.get(node.byte_range()).unwrap_or("")
}

impl Tracer<'_> {
    /// Runs `step` one level deeper, unless that exceeds `MAX_DEPTH` or `MAX_NODE_COUNT`.
    pub fn run_nested<T>(&mut self, step: impl FnOnce(&mut Self) -> T) -> Option<T> {
        if self.depth >= MAX_DEPTH || self.node_count >= MAX_NODE_COUNT {
            self.result.truncated_at.get_or_insert(self.offset);
            return None;
        }
        (self.depth, self.node_count) = (self.depth + 1, self.node_count + 1);
        let value = step(self);
        self.depth -= 1;
        Some(value)
    }

    pub fn is_in_job_script(&self) -> bool {
        self.call_stack.is_empty()
    }

    fn visit_text(&mut self, text: &str) {
        match parse_tree(text.as_bytes()) {
            Some(tree) => self.visit_children(tree.root_node(), text),
            None => _ = self.result.truncated_at.get_or_insert(self.offset),
        }
    }

    fn trace_call(&mut self, text: Rc<str>, arguments: Vec<Values>) {
        if self.call_stack.contains(&text) {
            return;
        }
        self.call_stack.push(Rc::clone(&text));
        let saved_arguments = std::mem::replace(&mut self.scope.arguments, arguments);
        self.visit_text(&text);
        self.scope.arguments = saved_arguments;
        self.call_stack.pop();
    }

    pub fn visit_children(&mut self, node: Node, text: &str) {
        for child in node.named_children(&mut node.walk()) {
            self.run_nested(|tracer| tracer.visit_node(child, text));
        }
    }

    fn visit_node(&mut self, node: Node, text: &str) {
        if self.call_stack.is_empty() {
            self.offset = node.start_byte();
        }
        let get_field = |name: &str| node.child_by_field_name(name);
        match node.kind() {
            "command" => self.visit_command(node, text),
            "file_redirect" => {
                let operator =
                    node.children(&mut node.walk()).find(|child| !child.is_named()).map_or("", |child| child.kind());
                let access = if operator.contains('>') { Access::Write } else { Access::Read };
                for path in get_field("destination").map(|word| self.expand_word(word, text)).unwrap_or_default() {
                    self.add_use(access, &path);
                }
            }
            "variable_assignment" => {
                let name = get_field("name").map_or("", |name| get_source(name, text)).split('[').next().unwrap_or("");
                let values = get_field("value").map_or(vec![String::new()], |value| self.expand_word(value, text));
                let is_exported = node
                    .parent()
                    .is_some_and(|parent| parent.kind() == "command" || get_source(parent, text).starts_with("export"));
                if is_exported && !name.ends_with("PATH") {
                    let settings: Values = values.iter().map(|value| format!("{name}={value}")).collect();
                    commands::classify_unknown_arguments(&settings)
                        .into_iter()
                        .for_each(|(access, path)| self.add_use(access, path));
                }
                self.assign_variable(name, values);
            }
            "function_definition" => {
                if let Some((name, body)) = get_field("name").zip(get_field("body")) {
                    self.functions.insert(get_source(name, text).into(), get_source(body, text).into());
                }
            }
            "for_statement" => {
                let mut cursor = node.walk();
                let items =
                    node.children_by_field_name("value", &mut cursor).flat_map(|item| self.expand_word(item, text));
                let values = Some(limit_values(items.collect())).filter(|values| !values.is_empty());
                let values = values.or_else(|| self.read_variable("@", true)).unwrap_or_default();
                self.assign_variable(get_field("variable").map_or("", |name| get_source(name, text)), values);
                get_field("body").into_iter().for_each(|body| self.visit_children(body, text));
            }
            "subshell" | "process_substitution" => {
                let saved_scope = self.scope.clone();
                self.visit_children(node, text);
                self.scope = saved_scope;
            }
            "if_statement" | "case_statement" | "list" | "while_statement" => {
                for path in
                    find_checkpoint_operand(node, text).map(|word| self.expand_word(word, text)).unwrap_or_default()
                {
                    let resolved = resolve_path(&self.scope.working_directory[0], &path);
                    self.result.checkpoints.push(Location::from_resolved(&resolved));
                }
                let was_conditional = std::mem::replace(&mut self.is_conditional, true);
                self.visit_children(node, text);
                self.is_conditional = was_conditional;
            }
            "simple_expansion" | "expansion" | "command_substitution" => _ = self.expand_word(node, text),
            // In arithmetic, a bare name reads the variable.
            "variable_name" if node.parent().is_some_and(|parent| parent.kind().ends_with("_command")) => {}
            "variable_name" => _ = self.read_variable(get_source(node, text), false),
            _ => self.visit_children(node, text),
        }
    }

    /// Assigns `values` to `name`. A conditional assignment may not run, so it also retains the previous values.
    pub fn assign_variable(&mut self, name: &str, mut values: Values) {
        values.extend(self.scope.variables.get(name).filter(|_| self.is_conditional).into_iter().flatten().cloned());
        Rc::make_mut(&mut self.scope.variables).insert(name.into(), limit_values(values));
    }

    fn add_use(&mut self, access: Access, path: &str) {
        for directory in self.scope.working_directory.iter().filter(|_| !path.is_empty()) {
            let location = Location::from_resolved(&resolve_path(directory, path));
            self.result.uses.push(PathUse { access, location, offset: self.offset });
        }
    }

    fn visit_command(&mut self, node: Node, text: &str) {
        let (offset, mut words) = (self.offset, Vec::<Values>::new());
        for child in node.named_children(&mut node.walk()) {
            if child.kind() == "variable_assignment" || child.kind().ends_with("_redirect") {
                self.visit_node(child, text);
                continue;
            }
            let values = self.expand_word(child, text);
            match (get_source(child, text).trim_matches('"'), &values[..]) {
                ("$@" | "${@}" | "$*", _) => words.extend(self.scope.arguments.iter().skip(1).cloned()),
                // The shell splits an unquoted expansion into words.
                (_, [value]) if get_source(child, text).starts_with('$') => {
                    words.extend(value.split_ascii_whitespace().map(|word| vec![word.to_owned()]));
                }
                _ => words.push(values),
            }
        }
        self.offset = offset;
        let first_values: Values = words.iter().map(|values| values[0].clone()).collect();
        if let Some((program, arguments)) = words[commands::find_program_index(&first_values)..].split_first() {
            self.run_program(&program[0], arguments);
        }
        self.last_command = words;
    }

    fn run_program(&mut self, program: &str, arguments: &[Values]) {
        let operand_index = arguments.iter().position(|values| !values[0].starts_with('-') || values[0] == "-");
        let iter_operands = &arguments[operand_index.unwrap_or(arguments.len())..];
        let name = get_file_name(program);
        match name {
            _ if let Some(body) = self.functions.get(program).cloned() => {
                self.trace_call(body, [&self.scope.arguments[..1], arguments].concat());
            }
            "cd" | "pushd" if iter_operands.first().is_none_or(|target| target[0] != "-") => {
                let targets =
                    iter_operands.first().cloned().or_else(|| self.read_variable("HOME", false)).unwrap_or_default();
                self.change_directory(&targets);
            }
            "cd" | "popd" => {
                if let Some(previous) = self.scope.previous_directories.pop() {
                    self.scope.working_directory = previous;
                }
            }
            "read" | "readarray" | "mapfile" => {
                iter_operands.iter().for_each(|name| self.assign_variable(&name[0], vec![UNKNOWN.into()]))
            }
            "getopts" => {
                iter_operands.iter().skip(1).for_each(|name| self.assign_variable(&name[0], vec![UNKNOWN.into()]))
            }
            "shift" if self.scope.arguments.len() > 1 => _ = self.scope.arguments.remove(1),
            // The C shell's assignments.
            "setenv" | "set" if let [name, .., value] = iter_operands => self.assign_variable(&name[0], value.clone()),
            "eval" | "trap" => {
                let code_words = iter_operands.iter().take(if name == "trap" { 1 } else { usize::MAX });
                let code: Vec<&str> = code_words.map(|values| values[0].as_str()).collect();
                self.trace_call(code.join(" ").into(), self.scope.arguments.clone());
            }
            "source" | "." if let Some((path, rest)) = iter_operands.split_first() => {
                let inherited = self.scope.arguments[1..].to_vec();
                self.run_file(&path[0], if rest.is_empty() { &inherited } else { rest });
            }
            _ => {
                let saved_scope = self.scope.clone();
                self.run_external_program(program, arguments, iter_operands);
                self.scope = saved_scope;
            }
        }
    }

    fn run_external_program(&mut self, program: &str, arguments: &[Values], iter_operands: &[Values]) {
        let has_code = arguments.iter().any(|word| word[0].starts_with('-') && word[0].ends_with('c'));
        let was_traced = match iter_operands.split_first().filter(|_| commands::is_shell(program)) {
            Some((code, _)) if has_code => {
                self.trace_call(code[0].as_str().into(), self.scope.arguments.clone());
                true
            }
            Some((path, rest)) => self.run_file(&path[0], rest),
            None => program.contains('/') && self.run_file(program, arguments),
        };
        let name = get_file_name(program);
        let variant_count = if was_traced { 0 } else { arguments.iter().map(Vec::len).max().unwrap_or(1) };
        for variant in 0..variant_count {
            let words: Values = arguments.iter().map(|values| values[variant.min(values.len() - 1)].clone()).collect();
            for (access, path) in commands::classify_arguments(name, &words) {
                match commands::is_remote(name, path) {
                    true => self.result.uses.push(PathUse {
                        access,
                        location: Location::Remote(path.into()),
                        offset: self.offset,
                    }),
                    false => self.add_use(access, path),
                }
            }
        }
    }

    /// Returns whether `path` is a shell script that could be traced.
    fn run_file(&mut self, path: &str, arguments: &[Values]) -> bool {
        self.add_use(Access::Read, path);
        let resolved = resolve_path(&self.scope.working_directory[0], path);
        let Some(text) = self.environment.read_script(&Location::from_resolved(&resolved)) else { return false };
        self.trace_call(text.into(), [&[vec![resolved]], arguments].concat());
        true
    }

    fn change_directory(&mut self, targets: &[String]) {
        targets.iter().for_each(|target| self.add_use(Access::ChangeDirectory, target));
        let directories = self.scope.working_directory.iter();
        let next_directories =
            directories.flat_map(|directory| targets.iter().map(move |target| resolve_path(directory, target)));
        let next_directories = limit_values(next_directories.collect());
        self.scope.previous_directories.push(std::mem::replace(&mut self.scope.working_directory, next_directories));
    }
}
