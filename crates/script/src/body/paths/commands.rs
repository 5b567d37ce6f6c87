//! Classifies a command's path arguments by access type.

use super::{Access, is_output_name};

/// Programs that run the command in their arguments.
const WRAPPERS: &str = "apptainer builtin command env exec jobsize mpiexec mpirun nice nohup numactl parallel \
    singularity srun stdbuf taskset time timeout xargs";
const PATHLESS_PROGRAMS: &str = ": [ date df du echo exit false hostname ml module printf return set shopt sleep test true type \
    ulimit umask unset wait which";
const READERS: &str = "cat cmp conda cut diff grep head ls mamba md5sum micromamba sha256sum tail wc zcat";
const DELETERS: &str = "rm rmdir shred unlink";
const WRITERS: &str = "mkdir mv tee touch truncate";
const COPIERS: &str = "cp install ln rsync scp";
const COMPRESSORS: &str = "bgzip bunzip2 bzip2 gunzip gzip pigz unpigz unxz xz";
const SHELLS: &str = "bash dash ksh sh zsh";
const SPECIAL_CASE_PROGRAMS: &str = "cd dd find git perl qsub sbatch sed tar";
const GIT_WRITERS: &str = "add checkout clean commit merge pull push rebase reset restore rm stash switch";

fn is_listed(list: &str, name: &str) -> bool {
    list.split_ascii_whitespace().any(|entry| entry == name)
}

pub fn get_file_name(path: &str) -> &str {
    path.trim_end_matches('/').rsplit('/').next().unwrap_or(path)
}

pub fn is_shell(program: &str) -> bool {
    is_listed(SHELLS, get_file_name(program))
}

/// Returns the index of the program in `words`, skipping wrappers such as `srun` and `time` if the program is
/// recognized.
pub fn find_program_index(words: &[String]) -> usize {
    let is_known = |word: &String| {
        let lists = [DELETERS, WRITERS, COPIERS, COMPRESSORS, SHELLS, SPECIAL_CASE_PROGRAMS];
        word.ends_with(".sh") || lists.iter().any(|list| is_listed(list, get_file_name(word)))
    };
    let is_wrapped = words.first().is_some_and(|first| is_listed(WRAPPERS, get_file_name(first)));
    if is_wrapped { words.iter().position(is_known).unwrap_or(0) } else { 0 }
}

/// Returns whether `program` treats `path` as a remote `host:path`.
pub fn is_remote(program: &str, path: &str) -> bool {
    matches!(program, "scp" | "rsync") && path.split('/').next().is_some_and(|first| first.contains(':'))
}

pub fn classify_arguments<'a>(program: &str, arguments: &'a [String]) -> Vec<(Access, &'a str)> {
    let iter_operands = || arguments.iter().map(String::as_str).filter(|word| !word.starts_with('-'));
    let classify_operands = |access: Access| iter_operands().map(|path| (access, path)).collect::<Vec<_>>();
    let has_option = |letter: char, long: &str| {
        let has_letter =
            |word: &str| word.strip_prefix('-').is_some_and(|rest| !rest.starts_with('-') && rest.contains(letter));
        arguments.iter().any(|word| word.starts_with(long) || has_letter(word))
    };
    match program {
        _ if is_listed(PATHLESS_PROGRAMS, program) => Vec::new(),
        _ if is_listed(READERS, program) => classify_operands(Access::Read),
        _ if is_listed(DELETERS, program) => classify_operands(Access::Delete),
        _ if is_listed(WRITERS, program) => classify_operands(Access::Write),
        _ if is_listed(COMPRESSORS, program) => {
            classify_operands(if has_option('c', "--stdout") { Access::Read } else { Access::Write })
        }
        "rsync" if arguments.iter().any(|word| word == "--remove-source-files") => classify_operands(Access::Write),
        _ if is_listed(COPIERS, program) => {
            let target_option = find_option_value(arguments, "-t", "--target-directory").filter(|_| program != "rsync");
            let target = target_option.or(iter_operands().next_back().filter(|_| iter_operands().count() > 1));
            let sources = iter_operands().filter(|path| Some(*path) != target).map(|path| (Access::Read, path));
            sources.chain(target.map(|path| (Access::Write, path))).collect()
        }
        // The first operand is the editing expression.
        "sed" | "perl" if has_option('i', "--in-place") => {
            classify_operands(Access::Write).into_iter().skip(1).collect()
        }
        "sed" | "awk" => classify_operands(Access::Read),
        "dd" => iter_operands().filter_map(|word| Some((Access::Write, word.strip_prefix("of=")?))).collect(),
        "find" => {
            let is_delete = arguments.iter().any(|word| word == "-delete" || is_listed(DELETERS, word));
            let roots = arguments.iter().take_while(|word| !word.starts_with(['-', '(', '!']));
            roots.map(|root| (if is_delete { Access::Delete } else { Access::Read }, root.as_str())).collect()
        }
        "tar" => [
            classify_operands(Access::Read),
            Vec::from_iter(find_tar_target(arguments).map(|path| (Access::Write, path))),
        ]
        .concat(),
        "git" if iter_operands().any(|word| is_listed(GIT_WRITERS, word)) => {
            vec![(Access::ModifyRepository, find_option_value(arguments, "-C", "--work-tree").unwrap_or("."))]
        }
        "sbatch" | "qsub" => vec![(Access::SubmitJob, ".")],
        _ => classify_unknown_arguments(arguments),
    }
}

/// Classifies each of `arguments` by its preceding option or key: `-o PATH`, `--output=PATH`, `save_dir=PATH`.
pub fn classify_unknown_arguments(arguments: &[String]) -> Vec<(Access, &str)> {
    let classify = |(index, word): (usize, &'_ String)| {
        let previous = index.checked_sub(1).map(|index| arguments[index].as_str()).filter(|word| word.starts_with('-'));
        let (key, start) = match word.split_once('=').filter(|(key, _)| !key.contains('/')) {
            Some((key, _)) => (key, key.len() + 1),
            None if word.starts_with('-') => return None,
            None => (previous.filter(|option| !option.contains('=')).unwrap_or(""), 0),
        };
        let is_output = matches!(key, "-o" | "-O") || is_output_name(key);
        Some((if is_output { Access::Write } else { Access::Unspecified }, &arguments[index][start..]))
    };
    arguments.iter().enumerate().filter_map(classify).collect()
}

fn find_option_value<'a>(arguments: &'a [String], short: &str, long: &str) -> Option<&'a str> {
    let separate_value =
        arguments.windows(2).find(|pair| pair[0] == short || pair[0] == long).map(|pair| pair[1].as_str());
    separate_value.or_else(|| arguments.iter().find_map(|word| word.strip_prefix(long)?.strip_prefix('=')))
}

/// Returns the directory that tar extracts into, or the archive that it creates.
fn find_tar_target(arguments: &[String]) -> Option<&str> {
    let mode = arguments.first()?;
    if mode == "--extract" || !mode.starts_with("--") && mode.contains('x') {
        return find_option_value(arguments, "-C", "--directory");
    }
    let is_create_mode = mode == "--create" || !mode.starts_with("--") && mode.contains(['c', 'r', 'u']);
    let bundled_archive = arguments.get(1).filter(|_| mode.contains('f')).map(String::as_str);
    find_option_value(arguments, "-f", "--file").or(bundled_archive).filter(|_| is_create_mode)
}

/// Returns whether `program` does no more than print, test or manage files.
pub fn is_housekeeping(program: &str) -> bool {
    [PATHLESS_PROGRAMS, READERS, DELETERS, WRITERS, "break continue die ln source ."]
        .iter()
        .any(|list| is_listed(list, get_file_name(program)))
}
