//! Expands shell words into their possible values.

use tree_sitter::Node;

use super::commands::get_file_name;
use super::is_scheduler_variable;
use super::location::{PRIVATE_DIRECTORY, SUBMIT_DIRECTORY, UNIQUE, UNKNOWN, WILDCARD, resolve_path};
use super::trace::{Tracer, Values, get_source, limit_values};

fn concatenate_values(prefixes: &[String], suffixes: &[String]) -> Values {
    limit_values(
        prefixes.iter().flat_map(|prefix| suffixes.iter().map(move |suffix| format!("{prefix}{suffix}"))).collect(),
    )
}

fn get_parent(path: &str) -> String {
    match path.trim_end_matches('/').rsplit_once('/') {
        _ if path == UNKNOWN => UNKNOWN.into(),
        _ if path == SUBMIT_DIRECTORY || path.ends_with("..") => format!("{path}/.."),
        Some((parent, _)) => format!("{parent}{}", if parent.is_empty() { "/" } else { "" }),
        None => ".".into(),
    }
}

fn get_base_name(path: &str) -> String {
    get_file_name(path).replace(&SUBMIT_DIRECTORY[1..], WILDCARD).replace(UNKNOWN, WILDCARD)
}

impl Tracer<'_> {
    pub(super) fn expand_word(&mut self, node: Node, text: &str) -> Values {
        self.run_nested(|tracer| tracer.expand_node(node, text)).unwrap_or_else(|| vec![UNKNOWN.into()])
    }

    fn expand_node(&mut self, node: Node, text: &str) -> Values {
        let source = get_source(node, text);
        match node.kind() {
            "word" if source == "~" || source.starts_with("~/") => concatenate_values(
                &self.read_variable("HOME", true).unwrap_or(vec![UNKNOWN.into()]),
                &[source[1..].into()],
            ),
            "word" if source.starts_with('~') => vec![format!("/home/{}", &source[1..])],
            "word" | "number" | "string_content" => vec![source.into()],
            "raw_string" => vec![source.trim_matches('\'').into()],
            "string" | "concatenation" | "command_name" => {
                let quote_length = usize::from(node.kind() == "string");
                let (mut values, mut offset) = (vec![String::new()], node.start_byte() + quote_length);
                for child in node.named_children(&mut node.walk()) {
                    // The grammar includes leading whitespace in an expansion node.
                    let child_source = get_source(child, text);
                    let whitespace_length = if child.kind() == "string_content" {
                        0
                    } else {
                        child_source.len() - child_source.trim_start().len()
                    };
                    let literal = text.get(offset..child.start_byte() + whitespace_length).unwrap_or("");
                    values = concatenate_values(
                        &concatenate_values(&values, &[literal.into()]),
                        &self.expand_word(child, text),
                    );
                    offset = child.end_byte();
                }
                concatenate_values(&values, &[text.get(offset..node.end_byte() - quote_length).unwrap_or("").into()])
            }
            "array" => limit_values(
                node.named_children(&mut node.walk()).flat_map(|item| self.expand_word(item, text)).collect(),
            ),
            "simple_expansion" | "expansion" => self.expand_parameter(node, text),
            "command_substitution" => self.substitute_command(node, text),
            _ => {
                self.visit_children(node, text);
                vec![WILDCARD.into()]
            }
        }
    }

    fn expand_parameter(&mut self, node: Node, text: &str) -> Values {
        let inner = get_source(node, text).trim_start().strip_prefix('$').unwrap_or("");
        let inner = inner.strip_prefix('{').map_or(inner, |inner| inner.strip_suffix('}').unwrap_or(inner));
        let name_length = inner.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(inner.len());
        let (name, operation) = inner.split_at(inner.ceil_char_boundary(name_length.max(1).min(inner.len())));
        let operator = operation.trim_start_matches(':').chars().next().filter(|c| "-=+".contains(*c));
        let values = self.read_variable(name, operator.is_some());
        if let Some(operator) = operator {
            let values = values.filter(|values| values.iter().any(|value| !value.is_empty()));
            let operand_nodes: Vec<Node> = node.named_children(&mut node.walk()).skip(1).collect();
            let result = match (operator, values) {
                ('+', None) => vec![String::new()],
                ('-' | '=', Some(values)) => values,
                _ => operand_nodes.into_iter().fold(vec![String::new()], |prefixes, word| {
                    concatenate_values(&prefixes, &self.expand_word(word, text))
                }),
            };
            if operator == '=' {
                self.assign_variable(name, result.clone());
            }
            return result;
        }
        let apply_operation = |value: String| match operation {
            "##*/" => get_base_name(&value),
            "%/*" => get_parent(&value),
            _ if operation.starts_with('%') => {
                value.strip_suffix(operation.trim_start_matches('%')).unwrap_or(&value).into()
            }
            _ => value,
        };
        values.unwrap_or(vec![UNKNOWN.into()]).into_iter().map(apply_operation).collect()
    }

    /// Returns `None` for a variable that is not known to be set.
    pub(super) fn read_variable(&mut self, name: &str, has_default: bool) -> Option<Values> {
        if let Some(values) = self.scope.variables.get(name) {
            return Some(values.clone());
        }
        match name.parse::<usize>() {
            Ok(index) => self.result.requires_arguments |= index > 0 && !has_default && self.is_in_job_script(),
            Err(_) if name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_') => {
                self.result.variable_reads.insert((name.into(), self.offset));
            }
            Err(_) => {}
        }
        let arguments = &self.scope.arguments;
        let value = match name {
            _ if let Ok(index) = name.parse::<usize>() => {
                return Some(arguments.get(index).cloned().unwrap_or(vec![String::new()]));
            }
            "BASH_SOURCE" => return arguments.first().cloned(),
            "@" | "*" if arguments.len() > 1 => return Some(limit_values(arguments[1..].concat())),
            "@" | "*" => "",
            "PWD" => return Some(self.scope.working_directory.clone()),
            "OLDPWD" => return self.scope.previous_directories.last().cloned(),
            "$" | "RANDOM" | "SLURM_JOB_ID" | "SLURM_JOBID" | "PBS_JOBID" => UNIQUE,
            "SLURM_SUBMIT_DIR" | "PBS_O_WORKDIR" => SUBMIT_DIRECTORY,
            "JOBSIZE_TRIAL_DIR" | "TMPDIR" | "SLURM_TMPDIR" | "PBS_JOBFS" => PRIVATE_DIRECTORY,
            "#" | "?" | "!" | "HOSTNAME" | "SECONDS" | "UID" => WILDCARD,
            _ if let Some(value) = self.environment.get_variable(name) => &value.to_owned(),
            _ if has_default => return None,
            _ if is_scheduler_variable(name) => WILDCARD,
            _ => UNKNOWN,
        };
        if !has_default {
            self.result.inherited_variables.entry(name.into()).or_insert(self.offset);
        }
        Some(vec![value.into()])
    }

    /// Evaluates the command substitution `node` if it computes a path. The output of other commands is unknown.
    fn substitute_command(&mut self, node: Node, text: &str) -> Values {
        let saved_scope = self.scope.clone();
        self.visit_children(node, text);
        let words = std::mem::take(&mut self.last_command);
        let iter_operands = || words.iter().skip(1).filter(|values| !values[0].starts_with('-'));
        let operand = iter_operands().next().cloned().unwrap_or_default();
        let values = match words.first().map_or("", |program| get_file_name(&program[0])) {
            "pwd" => self.scope.working_directory.clone(),
            "dirname" => operand.iter().map(|path| get_parent(path)).collect(),
            "basename" => operand.iter().map(|path| get_base_name(path)).collect(),
            "realpath" | "readlink" => {
                operand.iter().map(|path| resolve_path(&self.scope.working_directory[0], path)).collect()
            }
            "echo" | "ls" | "find" => limit_values(iter_operands().flatten().cloned().collect()),
            "mktemp" => vec![PRIVATE_DIRECTORY.into()],
            "date" | "hostname" | "nproc" | "seq" | "uname" | "whoami" => vec![WILDCARD.into()],
            "printf" if operand.iter().all(|format| !format.contains("%s")) => operand,
            _ => Vec::new(),
        };
        self.scope = saved_scope;
        if values.is_empty() { vec![UNKNOWN.into()] } else { values }
    }
}
