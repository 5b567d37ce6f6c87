//! Commands that start a process for each GPU: torchrun and its kin, and Lightning, which leaves that to srun.

use super::expand::{find_flags, find_program_args, tokenize_words};
use super::launch::get_launcher_options;
use super::{Arg, Body, Command};
use crate::Span;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GpuLauncher {
    Torchrun,
    Accelerate,
    Deepspeed,
    Lightning,
}

/// The value of an option, with the script's simple variables expanded.
#[derive(Clone, Debug)]
pub struct LaunchOption {
    pub value: String,
    /// The option and its value, for messages.
    pub display_text: String,
    pub span: Span,
    /// False if the value is one of several that the script may assign, or only a default.
    pub is_certain: bool,
}

/// What is known of one command line that runs a program on GPUs.
#[derive(Clone, Debug)]
pub struct GpuLaunch {
    pub launcher: GpuLauncher,
    pub span: Span,
    /// The options of the `srun` that runs the launcher, if one does.
    pub srun_options: Option<CommandOptions>,
    /// The launcher's own options, or for Lightning those of the program.
    pub options: CommandOptions,
}

#[derive(Clone, Debug, Default)]
pub struct CommandOptions {
    words: Vec<Arg>,
    /// The values that a variable may or may not have.
    uncertain_values: Vec<String>,
    /// Whether `words` ended at something other than a program, so that options may follow.
    is_truncated: bool,
}

/// Bounds the cost of a generated script.
const MAX_LAUNCH_COUNT: usize = 50;
const TORCH_MODULES: [&str; 2] = ["torch.distributed.run", "torch.distributed.launch"];
const LIGHTNING_DEVICE_OPTIONS: [&str; 2] = ["--trainer.devices", "trainer.devices="];
/// The options of the launchers that take no value.
const SWITCHES: &str = "standalone use_env no_python module m multi_gpu use_deepspeed use_fsdp use_megatron_lm debug \
    same_network quiet q no_local_rank no_ssh no_ssh_check force_multi run_path cpu bind_cores_to_rank";

impl GpuLauncher {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Torchrun => "torchrun",
            Self::Accelerate => "accelerate",
            Self::Deepspeed => "deepspeed",
            Self::Lightning => "Lightning",
        }
    }
}

impl CommandOptions {
    /// Returns the last occurrence of any of `names`. A `_` in a name matches a `-` too.
    pub fn find_option(&self, names: &[&str]) -> Option<LaunchOption> {
        let spellings: Vec<String> = names.iter().flat_map(|name| [name.to_string(), name.replace('_', "-")]).collect();
        let flags = spellings.iter().flat_map(|name| find_flags(&self.words, name));
        let flag = flags.max_by_key(|flag| flag.span.start)?;
        let value = flag.value.trim_matches(['"', '\'']);
        let host = value.split(':').next().unwrap_or(value);
        Some(LaunchOption {
            value: value.to_owned(),
            is_certain: !self.uncertain_values.iter().any(|other| other == value || other == host),
            display_text: flag.display_text,
            span: flag.span,
        })
    }

    pub fn has_switch(&self, name: &str) -> bool {
        self.words.iter().any(|word| word.text.replace('-', "_") == name.replace('-', "_"))
    }

    /// Returns whether a variable may supply further options at run time.
    pub fn may_be_incomplete(&self) -> bool {
        let is_value = |index: usize| index > 0 && takes_value(&self.words[index - 1].text);
        self.is_truncated || self.words.iter().enumerate().any(|(index, word)| is_expansion(word) && !is_value(index))
    }
}

fn is_expansion(word: &Arg) -> bool {
    word.text.trim_start_matches(['\\', '"']).starts_with(['$', '`'])
}

/// Returns whether `word` is a path or a module name, as opposed to a part of a quoted command.
fn is_program_name(word: &Arg) -> bool {
    word.text.contains('.')
        && word.text.chars().all(|character| character.is_alphanumeric() || "._-/${}".contains(character))
}

fn takes_value(word: &str) -> bool {
    let name = word.trim_start_matches('-').replace('-', "_");
    word.starts_with('-') && !word.contains('=') && !SWITCHES.split(' ').any(|switch| switch == name)
}

/// Returns the prefix of `words` before the program that a launcher runs.
fn take_launcher_options(words: &[Arg]) -> &[Arg] {
    let (mut end, mut nesting_depth, mut is_in_backticks) = (0, 0, false);
    while let Some(word) = words.get(end) {
        let is_value = end > 0 && takes_value(&words[end - 1].text);
        if nesting_depth <= 0 && !is_in_backticks && !is_value && !word.text.starts_with('-') && !is_expansion(word) {
            break;
        }
        // A command substitution has words of its own.
        nesting_depth += word.text.matches('(').count() as isize - word.text.matches(')').count() as isize;
        is_in_backticks ^= word.text.matches('`').count() % 2 == 1;
        end += 1;
    }
    &words[..end]
}

/// Returns the launcher in `words`, its index, and the index of its first option.
fn find_launcher(words: &[Arg]) -> Option<(GpuLauncher, usize, usize)> {
    let get_text = |index: usize| words.get(index).map_or("", |word| word.text.as_str());
    let is_program_argument = |index: usize| {
        words[..index]
            .iter()
            .any(|word| word.text.ends_with(".py") || matches!(&*word.text, "install" | "show" | "grep"))
    };
    let launcher = words.iter().enumerate().find_map(|(index, word)| match word.get_base_name() {
        "torchrun" => Some((GpuLauncher::Torchrun, index, index + 1)),
        name if TORCH_MODULES.contains(&name) => Some((GpuLauncher::Torchrun, index, index + 1)),
        "accelerate" if get_text(index + 1) == "launch" => Some((GpuLauncher::Accelerate, index, index + 2)),
        "accelerate.commands.launch" => Some((GpuLauncher::Accelerate, index, index + 1)),
        "deepspeed" if get_text(index + 1).starts_with('-') || get_text(index + 1).ends_with(".py") => {
            Some((GpuLauncher::Deepspeed, index, index + 1))
        }
        _ => None,
    });
    launcher.filter(|&(_, index, _)| !is_program_argument(index)).or_else(|| {
        let is_device_option = |word: &Arg| {
            LIGHTNING_DEVICE_OPTIONS.iter().any(|name| word.text.trim_start_matches('+').starts_with(name))
        };
        Some((GpuLauncher::Lightning, words.iter().position(is_device_option)?, 0))
    })
}

impl Body {
    pub fn find_gpu_launches(&self) -> Vec<GpuLaunch> {
        let mut uncertain_values = None;
        let mut parse_launch = |command: &Command| {
            let mut words = tokenize_words(&command.words);
            words.retain(|word| word.text != "\\");
            let (launcher, index, first_option_index) = find_launcher(&words)?;
            let uncertain_values = uncertain_values.get_or_insert_with(|| self.list_uncertain_values());
            let build_options = |words: &[Arg]| CommandOptions {
                words: words.to_vec(),
                uncertain_values: uncertain_values.clone(),
                is_truncated: false,
            };
            let rest = &words[first_option_index..];
            let options = if launcher == GpuLauncher::Lightning { rest } else { take_launcher_options(rest) };
            let is_truncated = rest.get(options.len()).is_some_and(|word| !is_program_name(word));
            Some(GpuLaunch {
                launcher,
                span: words[index].span.clone(),
                srun_options: find_program_args(&words[..index], "srun").map(get_launcher_options).map(build_options),
                options: CommandOptions { is_truncated, ..build_options(options) },
            })
        };
        self.list_workload_commands().filter_map(&mut parse_launch).take(MAX_LAUNCH_COUNT).collect()
    }

    /// Returns the span and options of each command that runs a program, with those of its `srun` if it has one.
    pub fn list_command_options(&self) -> impl Iterator<Item = (Span, CommandOptions, Option<CommandOptions>)> {
        self.list_workload_commands().map(|command| {
            let words = tokenize_words(&command.words);
            let build_options = |words: &[Arg]| CommandOptions { words: words.to_vec(), ..CommandOptions::default() };
            (
                command.span.clone(),
                build_options(&words),
                find_program_args(&words, "srun").map(get_launcher_options).map(build_options),
            )
        })
    }

    /// Returns the values of the variables that are assigned twice, and the defaults in `${NAME:-default}`.
    fn list_uncertain_values(&self) -> Vec<String> {
        let mut values_by_name = std::collections::HashMap::<&str, Vec<&str>>::new();
        for assignment in &self.assignments {
            values_by_name.entry(&assignment.name).or_default().push(&assignment.value.text);
        }
        let reassigned = values_by_name.into_values().filter(|values| values.iter().any(|value| *value != values[0]));
        let defaults = self.code.split("${").skip(1).filter_map(|expansion| {
            let (_, default) = expansion.split_once('}')?.0.split_once(['-', '='])?;
            Some(default.trim_matches(['"', '\'']))
        });
        reassigned.flatten().chain(defaults).map(str::to_owned).collect()
    }
}
