//! The directories, files and commands that must exist before a job starts, because nothing in it could supply them.

use std::path::{Component, Path, PathBuf};

use jobsize_core::Dialect;
use jobsize_core::commands::is_shell;

use super::{Arg, Command, Redirect};
use crate::program::is_program_name;
use crate::{Script, Span};

const BUILTINS: &str = ": . [ alias bg break builtin caller cd continue declare dirs disown echo enable eval exit export \
    false fg getopts hash jobs kill let local logout mapfile popd printf pushd pwd read readarray readonly return set \
    shift shopt source test times trap true type typeset ulimit umask unalias unset wait";
/// Commands that put programs on the `PATH`. Most are shell functions themselves.
const ENVIRONMENT_COMMANDS: &str = ". activate alias conda eval mamba micromamba ml module source spack use workon";
/// Programs that a login node may lack.
const NODE_PROGRAMS: &str = "amd-smi aprun jobsize nvidia-smi pbsdsh rocm-smi srun";
/// Commands that create no file, apart from their redirections.
const INERT_COMMANDS: &str = ": [ cat cd chmod date df du echo exit export false free grep head hostname ls lscpu md5sum ml \
    module nproc nvidia-smi popd printenv printf pushd pwd rm set shopt sleep tail test true type ulimit umask uname \
    unset wait wc which whoami zcat";
/// Commands that create only the paths that they are given.
const CREATORS: &str = "mkdir tee touch";
/// Commands whose operands are all inputs.
const READERS: &str = "bunzip2 bzcat cat gunzip head md5sum sha256sum tail unxz wc xzcat zcat";
const INTERPRETERS: &str = "Rscript julia lua node perl ruby";
const INPUT_OPTIONS: &str =
    "-in --config --config-file --in --infile --input --input-dir --input-file --input_dir --input_file";

fn is_listed(list: &str, name: &str) -> bool {
    list.split_ascii_whitespace().any(|entry| entry == name)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PrerequisiteKind {
    /// The target of `cd` or `--chdir`.
    WorkingDirectory,
    /// The parent of a file that a redirection writes.
    OutputDirectory,
    Input,
    /// A program that is named by its path.
    ProgramFile,
    /// A program that the shell finds on the `PATH`.
    Command,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Prerequisite {
    pub kind: PrerequisiteKind,
    /// Absolute, or relative to the submit directory. For a `Command`, its name.
    pub path: PathBuf,
    pub span: Option<Span>,
}

/// The effects of the statements so far.
struct Analyzer<'a> {
    script: &'a Script,
    home: &'a str,
    /// `None` if it is unknown.
    working_directory: Option<PathBuf>,
    created_paths: Vec<PathBuf>,
    may_have_created_files: bool,
    may_have_changed_environment: bool,
    prerequisites: Vec<Prerequisite>,
}

impl Script {
    /// Returns what the job needs and cannot itself supply. `home` is the user's home directory.
    pub fn list_prerequisites(&self, home: &str) -> Vec<Prerequisite> {
        let (body, shebang) = (self.get_body(), self.get_line_at(0).text);
        let has_directive = |names: &[&str]| {
            self.directives
                .iter()
                .any(|directive| names.iter().any(|name| directive.name.trim_start_matches('-').starts_with(name)))
        };
        // A container has other files and programs, and so has another cluster.
        let runs_elsewhere =
            has_directive(&["cluster"]) || ["--container", "--uenv"].iter().any(|option| self.text().contains(option));
        if runs_elsewhere || shebang.starts_with("#!") && shebang.contains("csh") {
            return Vec::new();
        }
        let mut analyzer = Analyzer {
            script: self,
            home,
            working_directory: (self.dialect == Dialect::Slurm || has_directive(&["wd"])).then(PathBuf::new),
            created_paths: Vec::new(),
            // An earlier job may write them.
            may_have_created_files: has_directive(&["depend", "begin", "hold", "stagein"])
                || self.directives.iter().any(|directive| directive.get_value_text().contains("depend=")),
            may_have_changed_environment: self.list_exported_variables().iter().any(|(name, _)| name.ends_with("PATH")),
            prerequisites: Vec::new(),
        };
        if let Some(directive) = self.get_directive("chdir") {
            let path =
                Some(directive.get_value_text()).filter(|text| !text.contains(['$', '~', '%'])).map(PathBuf::from);
            analyzer.require_path(PrerequisiteKind::WorkingDirectory, path.clone(), directive.get_value_span());
            analyzer.working_directory = path;
        }
        let mut redirects = body.redirects.iter().peekable();
        for (index, command) in body.commands.iter().enumerate() {
            // The shell opens a command's redirections before it runs the command.
            let end = body.commands.get(index + 1).map_or(usize::MAX, |next| next.span.start);
            while let Some(redirect) = redirects.next_if(|redirect| redirect.path.span.start < end) {
                analyzer.visit_redirect(redirect, command);
            }
            analyzer.visit_command(command);
            if command.get_program() == "exit" && !command.is_nested {
                break;
            }
        }
        analyzer.prerequisites
    }
}

impl Analyzer<'_> {
    fn visit_redirect(&mut self, Redirect { path: word, is_output, is_nested }: &Redirect, command: &Command) {
        let path = self.resolve_path(word);
        if !is_nested && !command.is_nested {
            let (kind, required) = match is_output {
                true => (PrerequisiteKind::OutputDirectory, path.as_deref().and_then(Path::parent).map(Path::to_owned)),
                false => (PrerequisiteKind::Input, path.clone()),
            };
            self.require_path(kind, required, Some(word.span.clone()));
        }
        if *is_output {
            self.add_created_path(path);
        }
    }

    fn visit_command(&mut self, command: &Command) {
        let (body, words) = (self.script.get_body(), command.get_wrapped_invocation());
        let name = words[0].get_base_name();
        let is_function = body.function_names.iter().any(|function| function == name);
        let operands: Vec<&Arg> = words[1..].iter().filter(|word| !word.text.starts_with('-')).collect();
        let is_certain = self.is_unconditional(command);
        self.may_have_changed_environment |= body
            .assignments
            .iter()
            .any(|assignment| assignment.name == "PATH" && assignment.span.start < command.span.end);
        if is_certain && !is_function {
            self.require_program(command, &words[0]);
            for word in list_inputs(name, &words[1..], &operands) {
                self.require_path(PrerequisiteKind::Input, self.resolve_path(&word), Some(word.span));
            }
        }
        match name {
            "cd" | "pushd" | "popd" => {
                let target = operands.first().filter(|_| is_certain && name != "popd");
                let path = target.and_then(|word| self.resolve_path(word));
                self.require_path(
                    PrerequisiteKind::WorkingDirectory,
                    path.clone(),
                    target.map(|word| word.span.clone()),
                );
                self.working_directory = path;
            }
            _ if is_listed(CREATORS, name) => {
                operands.iter().for_each(|word| self.add_created_path(self.resolve_path(word)))
            }
            _ if is_listed(INERT_COMMANDS, name) || name == "jobsize" => {}
            // Activating an environment creates no file, but a user's own script may do anything.
            _ if is_listed(ENVIRONMENT_COMMANDS, name) && words.iter().any(|word| is_setup_word(&word.text)) => {}
            _ => {
                self.may_have_created_files = true;
                self.working_directory.take_if(|_| matches!(name, "source" | "." | "eval"));
            }
        }
        // An unknown program may install another, or be a shell function from a profile.
        self.may_have_changed_environment |= is_listed(ENVIRONMENT_COMMANDS, name)
            || !words[0].is_resolved
            || words.iter().any(|word| word.text == "install");
    }

    /// Returns whether `command` always runs, and its failure is not provided for.
    fn is_unconditional(&self, command: &Command) -> bool {
        let rest = self.script.text()[command.span.end..].trim_start_matches([' ', '\t']);
        let only_exits = rest.strip_prefix("||").is_some_and(|handler| handler.trim_start().starts_with("exit"));
        let is_chained = rest.starts_with("&&") && !self.script.text()[command.statement.clone()].contains("||");
        !command.is_nested || command.span.start == command.statement.start && (only_exits || is_chained)
    }

    fn require_program(&mut self, command: &Command, program: &Arg) {
        let span = Some(program.span.clone());
        // The options of a wrapper are not all known, so what follows them may be an option's value.
        let is_wrapped = program.span != command.words[0].span;
        let previous =
            command.words.iter().rfind(|word| word.span.end <= program.span.start).map_or("", |word| &word.text);
        let has_container =
            command.words.iter().any(|word| matches!(word.get_base_name(), "apptainer" | "singularity"));
        if is_wrapped
            && (has_container
                || previous.starts_with('-') && !previous.contains(|c: char| c == '=' || c.is_ascii_digit()))
        {
            return;
        }
        if program.text.contains('/') {
            return self.require_path(PrerequisiteKind::ProgramFile, self.resolve_path(program), span);
        }
        let source = &self.script.text()[program.span.clone()];
        let is_plain_name = source.starts_with(char::is_alphabetic)
            && source.chars().all(|c| c.is_alphanumeric() || "._+-".contains(c));
        let is_exempt = [BUILTINS, ENVIRONMENT_COMMANDS, NODE_PROGRAMS, "command exec time"]
            .iter()
            .any(|list| is_listed(list, source));
        if is_plain_name && !is_exempt && !self.may_have_changed_environment {
            self.prerequisites.push(Prerequisite { kind: PrerequisiteKind::Command, path: source.into(), span });
        }
    }

    fn require_path(&mut self, kind: PrerequisiteKind, path: Option<PathBuf>, span: Option<Span>) {
        let Some(path) = path.filter(|path| !path.as_os_str().is_empty() && !self.may_have_created_files) else {
            return;
        };
        if !self.created_paths.iter().any(|created| created.starts_with(&path)) {
            self.prerequisites.push(Prerequisite { kind, path, span });
        }
    }

    fn add_created_path(&mut self, path: Option<PathBuf>) {
        self.may_have_created_files |= path.is_none();
        self.created_paths.extend(path);
    }

    /// Returns the path that `word` names, or `None` if it depends on the run.
    fn resolve_path(&self, word: &Arg) -> Option<PathBuf> {
        let body = self.script.get_body();
        // A variable that is assigned twice, or has a default, may have another value here.
        let mut expansions = body.expansions.iter().filter(|one| one.span.start < word.span.end);
        let is_uncertain = self.script.text()[word.span.clone()].contains('$')
            && expansions.any(|one| {
                let assignment_count = body.assignments.iter().filter(|assignment| assignment.name == one.name).count();
                let is_used = word.span.contains(&one.span.start)
                    || body.assignments.iter().any(|other| other.span.contains(&one.span.start));
                is_used && (one.is_guarded || assignment_count > 1)
            });
        let submit_variable = self.script.dialect.syntax().submit_directory_variable;
        let strip_variable = |name: &str| {
            let rest = [format!("${name}"), format!("${{{name}}}")]
                .iter()
                .find_map(|prefix| word.text.strip_prefix(prefix))?;
            (rest.is_empty() || rest.starts_with('/')).then(|| rest.trim_start_matches('/'))
        };
        let (base, rest) =
            match (strip_variable(submit_variable), strip_variable("HOME").or(word.text.strip_prefix("~/"))) {
                (Some(rest), _) => (PathBuf::new(), rest),
                (_, Some(rest)) => (self.home.into(), rest),
                _ if word.text.starts_with('/') => (PathBuf::new(), &*word.text),
                _ => (self.working_directory.clone()?, &*word.text),
            };
        let is_literal = !word.text.is_empty() && !rest.contains(|c| "$`*?[{~\\(: ".contains(c));
        (is_literal && !is_uncertain)
            .then(|| base.join(rest).components().filter(|part| *part != Component::CurDir).collect())
    }
}

/// Returns whether `word` shows that a command only activates an environment.
fn is_setup_word(word: &str) -> bool {
    ["activate", "conda.sh", "bashrc", "profile", "shell.bash hook", "load"].iter().any(|marker| word.contains(marker))
}

/// Returns the `arguments` that the program `name` certainly reads.
fn list_inputs(name: &str, arguments: &[Arg], operands: &[&Arg]) -> Vec<Arg> {
    let is_path = |word: &&Arg| word.text.contains(['/', '.']) && word.text.contains(char::is_alphabetic);
    let is_interpreter = name.starts_with("python") || is_shell(name) || is_listed(INTERPRETERS, name);
    let runs_file = !arguments
        .iter()
        .take_while(|word| word.text.starts_with('-'))
        .any(|word| matches!(&*word.text, "-m" | "-c" | "-e"));
    let positional = match name {
        _ if is_listed(READERS, name) => operands,
        "cp" | "mv" if !arguments.iter().any(|word| word.text.starts_with("-t") || word.text.starts_with("--t")) => {
            &operands[..operands.len().saturating_sub(1)]
        }
        // Without a slash, the shell searches the `PATH`.
        "source" | "." if operands.first().is_some_and(|word| word.text.contains('/')) => &operands[..1],
        _ if is_interpreter && runs_file && operands.first().is_some_and(|word| is_program_name(&word.text)) => {
            &operands[..1]
        }
        _ => &[],
    };
    let option_values = arguments.iter().enumerate().filter_map(|(index, word)| match word.text.split_once('=') {
        Some((option, value)) => {
            is_listed(INPUT_OPTIONS, option).then(|| Arg { text: value.to_owned(), ..word.clone() })
        }
        None => arguments.get(index + 1).filter(|_| is_listed(INPUT_OPTIONS, &word.text)).cloned(),
    });
    let takes_options = !is_listed(INERT_COMMANDS, name);
    let inputs = positional.iter().map(|word| (*word).clone()).chain(option_values.filter(|_| takes_options));
    inputs.filter(|word| is_path(&word)).collect()
}
