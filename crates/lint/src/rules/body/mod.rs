//! Rules for commands that conflict with the request. Uncertain findings are notes.

mod array_index;
mod dollar_assignment;
mod gpu_count;
mod heap_size;
mod hidden_exit_status;
mod hidden_pipe_failure;
mod log_folder;
mod log_name;
mod missing_wait;
mod no_launcher;
pub(super) mod predicates;
mod rank_count;
mod scheduler_variable;
mod script_location;
mod srun_cpus;
mod step_memory;
mod thread_count;
mod timer_past_limit;
mod unset_variable;
mod working_directory;

use crate::Rule;

pub const RULES: &[Rule] = &[
    thread_count::RULE,
    rank_count::RULE,
    gpu_count::RULE,
    heap_size::RULE,
    timer_past_limit::RULE,
    no_launcher::RULE,
    srun_cpus::RULE,
    step_memory::RULE,
    missing_wait::RULE,
    dollar_assignment::RULE,
    hidden_exit_status::RULE,
    hidden_pipe_failure::RULE,
    log_folder::RULE,
    log_name::RULE,
    array_index::RULE,
    scheduler_variable::RULE,
    unset_variable::RULE,
    working_directory::RULE,
    script_location::RULE,
];
