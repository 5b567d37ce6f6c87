//! Matches a running process to the command of a job script that started it.

use crate::Text;

/// Programs that start the command in their arguments on the nodes of an allocation.
const LAUNCHERS: &str = "aprun hydra_pmi_proxy ibrun jsrun mpiexec mpiexec.hydra mpiexec_mpt mpirun mpirun.mpich \
    mpirun.openmpi orted orterun pbsdsh prted prterun slurmstepd srun";
/// Programs that run the command in their arguments.
const WRAPPERS: &str = "apptainer chrt command env exec ionice jobsize nice nohup numactl parallel setsid singularity \
    starter starter-suid stdbuf taskset time timeout xargs";
const SHELLS: &str = "bash busybox csh dash ksh ksh93 mksh sh tcsh zsh";

fn is_listed(list: &str, name: &str) -> bool {
    list.split_ascii_whitespace().any(|entry| entry == name)
}

pub fn is_launcher(name: &str) -> bool {
    is_listed(LAUNCHERS, name)
}

pub fn is_wrapper(name: &str) -> bool {
    is_launcher(name) || is_listed(WRAPPERS, name)
}

pub fn is_shell(name: &str) -> bool {
    is_listed(SHELLS, name)
}

pub fn get_base_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// Removes whitespace and quotes from `text`, since a script and a process delimit their words differently.
pub fn strip_delimiters(text: &str) -> String {
    text.chars().filter(|c| !c.is_whitespace() && !matches!(c, '"' | '\'')).collect()
}

/// One command of a script. It holds arguments, so it is never stored.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct CommandPattern {
    /// In the user's script, from 1.
    pub line: u32,
    /// See [`crate::usage::CommandUsage::index`]. `None` for a command that only logs.
    pub index: Option<u32>,
    /// The base name of the program inside any wrappers. `None` if it is known only at run time.
    pub program: Option<Text>,
    /// The literal parts of the arguments, after [`strip_delimiters`]. Any text may come between two of them.
    pub fragments: Vec<String>,
    /// The offset up to which bash has read the script when it starts the command.
    pub read_offset: usize,
    /// In the background, a function or a process substitution, so that it may also run at any later offset.
    pub may_run_later: bool,
    pub has_launcher: bool,
    /// It starts no process under another name: a shell builtin, a file utility, or a part of a
    /// function or a process substitution.
    pub needs_name_match: bool,
}

impl CommandPattern {
    /// Returns the index of the program in `words` if they are an instance of this command.
    fn match_words(&self, words: &[String]) -> Option<usize> {
        let has_arguments = |index: &usize| self.match_arguments(&strip_delimiters(&words[index + 1..].concat()));
        let is_program = |index: &usize| self.program.as_ref().is_none_or(|name| name == get_base_name(&words[*index]));
        // The program follows an interpreter or a few options of a wrapper.
        (0..words.len().min(32)).filter(is_program).find(has_arguments)
    }

    fn match_arguments(&self, text: &str) -> bool {
        let [first, middle @ .., last] = &self.fragments[..] else { return self.fragments.concat() == text };
        let inner = text.strip_prefix(first).and_then(|rest| rest.strip_suffix(last));
        let skip_fragment = |rest: &'_ str, fragment: &String| rest.find(fragment).map(|start| start + fragment.len());
        inner.is_some_and(|inner| {
            middle
                .iter()
                .try_fold(0, |offset, fragment| Some(offset + skip_fragment(&inner[offset..], fragment)?))
                .is_some()
        })
    }
}

/// Returns the index in `patterns` of the command that started the process with `words`, or `None` if commands on
/// several lines could have. `read_offset` is how far bash has read the script. A process that `is_task` is no
/// descendant of the shell.
pub fn locate_command(
    patterns: &[CommandPattern],
    words: &[String],
    read_offset: Option<usize>,
    is_task: bool,
) -> Option<usize> {
    // At any other offset the shell is between commands, and has read ahead.
    let read_offset = read_offset.filter(|&offset| patterns.iter().any(|pattern| pattern.read_offset == offset));
    let is_reachable = |(_, pattern): &(usize, &CommandPattern)| {
        read_offset
            .is_none_or(|offset| pattern.read_offset == offset || pattern.may_run_later && pattern.read_offset < offset)
    };
    let reachable = || patterns.iter().enumerate().filter(is_reachable);
    let matches: Vec<(usize, usize)> =
        reachable().filter_map(|(index, pattern)| Some((pattern.match_words(words)?, index))).collect();
    let candidates: Vec<usize> = match matches.iter().filter(|(_, index)| patterns[*index].program.is_some()).min() {
        // In `./work sleep 2`, `sleep` is an argument.
        Some(&(first_position, _)) => {
            matches.iter().filter(|(position, _)| *position <= first_position).map(|&(_, index)| index).collect()
        }
        // A wrapper may have replaced its arguments, so only the offset identifies the command.
        None => {
            let offset = read_offset?;
            let is_earlier_command = |pattern: &CommandPattern| {
                pattern.read_offset < offset && pattern.program.is_some() && pattern.match_words(words).is_some()
            };
            let may_be_renamed = |(index, pattern): &(usize, &CommandPattern)| {
                !pattern.needs_name_match && (pattern.has_launcher || !is_task)
                    || matches.iter().any(|(_, matched)| matched == index)
            };
            if patterns.iter().any(is_earlier_command) {
                return None;
            }
            reachable().filter(may_be_renamed).map(|(index, _)| index).collect()
        }
    };
    let (&first, rest) = candidates.split_first()?;
    rest.iter().all(|&index| patterns[index].line == patterns[first].line).then_some(first)
}
