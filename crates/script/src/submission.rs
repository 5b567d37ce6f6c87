//! The options and environment that the submit command adds to a script.

use jobsize_core::Dialect;

use crate::directive::Header;
use crate::{Directive, Word, pbs, pins, slurm};

/// An sbatch or qsub command line, as stored in a job record.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct SubmitLine {
    /// Every word between the command and the script.
    pub options: Vec<String>,
    /// `None` for `--wrap`, or a script on standard input.
    pub script: Option<String>,
    pub arguments: Vec<String>,
    /// The options that set time, memory, CPUs, tasks, nodes or GPUs, such as `--mem=8G`.
    pub overrides: Vec<String>,
    /// The name and optional value of each variable in `-v` or `--export`.
    pub variables: Vec<(String, Option<String>)>,
    /// The value of `--acctg-freq`.
    pub accounting_frequency: Option<String>,
}

impl SubmitLine {
    /// Parses `line`, which may omit the command name, as PBS does. Job records do not preserve quotes, so words are
    /// split on whitespace.
    pub fn parse(line: &str, dialect: Dialect) -> Self {
        Self::from_words(line.split_ascii_whitespace(), dialect)
    }

    pub fn from_words<'a>(words: impl Iterator<Item = &'a str>, dialect: Dialect) -> Self {
        let mut words: Vec<Word> = words.map(Word::from_external).collect();
        if words.first().is_some_and(|first| matches!(first.text.rsplit('/').next(), Some("sbatch" | "qsub"))) {
            words.remove(0);
        }
        let mut header = Header::default();
        let positional_args = match dialect {
            Dialect::Slurm => slurm::parse_command_line(&words, &mut header),
            Dialect::Pbs | Dialect::Torque => pbs::parse_command_line(&words, dialect, &mut header),
        };
        let to_strings = |words: &[Word]| words.iter().map(|word| word.text.to_string()).collect::<Vec<_>>();
        let find_directive = |name: &str| header.directives.iter().find(|directive| directive.name == name);
        let (script, mut arguments) = match positional_args {
            [script, arguments @ ..] if find_directive("wrap").is_none() => {
                (Some(script.text.to_string()), to_strings(arguments))
            }
            _ => (None, to_strings(positional_args)),
        };
        if let Some(first) = find_directive("wrap").or(find_directive("-F")) {
            arguments.insert(0, first.get_value_text().to_owned());
        }
        let resource_directives =
            header.directives.iter().filter(|directive| pins::Pins::from_directive(directive).has_any());
        Self {
            options: to_strings(&words[..words.len() - positional_args.len()]),
            script,
            arguments,
            overrides: resource_directives.map(Directive::format_option).collect(),
            accounting_frequency: find_directive("acctg-freq").map(|directive| directive.get_value_text().to_owned()),
            variables: list_exported_variables(&header.directives),
        }
    }
}

pub fn list_exported_variables(directives: &[Directive]) -> Vec<(String, Option<String>)> {
    let lists = directives.iter().filter(|directive| directive.name == "export" && directive.is_effective);
    let items = lists.filter_map(|directive| directive.value.as_ref()).flat_map(|list| list.split(b','));
    items
        .map(|item| item.trim().split_once(&['=']))
        .filter(|(name, _)| !["", "ALL", "NONE", "NIL"].iter().any(|word| name.text.eq_ignore_ascii_case(word)))
        .map(|(name, value)| (name.text.into(), value.map(|value| value.text.into())))
        .collect()
}
