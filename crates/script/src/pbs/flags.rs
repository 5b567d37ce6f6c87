//! The options of qsub.

use jobsize_core::Dialect;

use crate::getopt::{Arity, Grammar, OptionSpec};

/// Maps an option letter to its directive name, for options whose name is not the flag itself.
const COMMON_OPTION_NAMES: [(char, &str); 6] =
    [('A', "account"), ('e', "error"), ('N', "job-name"), ('o', "output"), ('q', "queue"), ('v', "export")];
const PBS_OPTION_NAMES: [(char, &str); 2] = [('J', "array"), ('P', "project")];
const TORQUE_OPTION_NAMES: [(char, &str); 3] = [('t', "array"), ('d', "chdir"), ('w', "chdir")];

/// What differs between implementations of qsub.
pub struct Qsub {
    short_options: fn(char) -> Option<OptionSpec>,
    named_options: &'static [(char, &'static str)],
    /// Whether OpenPBS's validation of values and chunks applies.
    pub is_strict: bool,
    /// Whether an array may be a list or a single index, instead of one range.
    pub allows_array_list: bool,
    /// Whether `select` is the native way to request nodes, so that `nodes` is translated to it.
    pub has_select: bool,
    /// Whether the first of a repeated resource in a script is in force, instead of the last.
    pub first_resource_wins: bool,
}

pub fn get_qsub(dialect: Dialect) -> Qsub {
    match dialect {
        Dialect::Pbs => Qsub {
            short_options: find_pbs_option,
            named_options: &PBS_OPTION_NAMES,
            is_strict: true,
            allows_array_list: false,
            has_select: true,
            first_resource_wins: true,
        },
        Dialect::Torque => Qsub {
            short_options: find_torque_option,
            named_options: &TORQUE_OPTION_NAMES,
            is_strict: false,
            allows_array_list: true,
            has_select: false,
            first_resource_wins: false,
        },
        Dialect::Slurm => unreachable!("Dialect::Slurm is dispatched to the slurm module"),
    }
}

pub fn get_grammar(dialect: Dialect) -> Grammar {
    Grammar {
        command: dialect.syntax().submit_command,
        find_short_option: get_qsub(dialect).short_options,
        find_long_options: |_| Vec::new(),
    }
}

fn find_pbs_option(letter: char) -> Option<OptionSpec> {
    find_option(letter, &PBS_OPTION_NAMES, "-a -c -C -j -k -l -m -M -p -r -R -S -u -W", "-f -G -h -I -V -X -z")
}

fn find_torque_option(letter: char) -> Option<OptionSpec> {
    let value_options = "-a -b -c -C -D -F -i -j -J -k -K -l -L -m -M -p -P -r -S -T -u -W";
    find_option(letter, &TORQUE_OPTION_NAMES, value_options, "-E -f -h -I -n -V -x -X -z")
}

fn find_option(
    letter: char,
    option_names: &[(char, &'static str)],
    value_options: &'static str,
    flag_options: &'static str,
) -> Option<OptionSpec> {
    let find_flag = |flags: &'static str| flags.split(' ').find(|flag| flag[1..].starts_with(letter));
    let name = COMMON_OPTION_NAMES
        .iter()
        .chain(option_names)
        .find(|(candidate, _)| *candidate == letter)
        .map(|(_, name)| *name);
    name.or(find_flag(value_options))
        .map(|name| (name, Arity::Required))
        .or(find_flag(flag_options).map(|name| (name, Arity::NoValue)))
}

/// Returns the flag that sets the directive `name`, or `None` for a `-l` resource.
pub fn get_directive_flag(name: &str, dialect: Dialect) -> Option<String> {
    let dialect_names = get_qsub(dialect).named_options;
    let letter = COMMON_OPTION_NAMES
        .iter()
        .chain(dialect_names)
        .find(|(_, candidate)| *candidate == name)
        .map(|(letter, _)| format!("-{letter}"));
    letter.or_else(|| name.starts_with('-').then(|| name.to_owned()))
}
