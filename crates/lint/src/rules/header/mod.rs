//! Rules for directives that the scheduler would reject or silently misparse.

mod bad_size;
mod bad_time;
mod bad_value;
mod byte_order_mark;
mod conflicting_options;
mod foreign_directive;
mod late_directive;
mod line_ends;
mod misplaced_equals;
mod misplaced_resource;
mod missing_shebang;
mod missing_value;
mod misspelt_comment;
mod misspelt_directive;
mod misspelt_resource;
mod not_a_script;
mod other_scheduler;
mod pasted_character;
mod placeholder;
mod repeated_option;
mod root_cause;
mod short_time;
mod single_dash;
mod stray_word;
mod task_layout;
mod tiny_memory;
mod trailing_comment;
mod unclosed_quote;
mod unknown_option;
mod variable_in_directive;
mod wrong_scheduler;

use crate::Rule;

pub const RULES: &[Rule] = &[
    not_a_script::RULE,
    byte_order_mark::RULE,
    line_ends::RULE,
    missing_shebang::RULE,
    late_directive::RULE,
    misspelt_directive::RULE,
    pasted_character::RULE,
    trailing_comment::RULE,
    single_dash::RULE,
    misplaced_equals::RULE,
    unclosed_quote::RULE,
    stray_word::RULE,
    unknown_option::RULE,
    missing_value::RULE,
    bad_size::RULE,
    bad_time::RULE,
    bad_value::RULE,
    conflicting_options::RULE,
    short_time::RULE,
    tiny_memory::RULE,
    misspelt_resource::RULE,
    misplaced_resource::RULE,
    repeated_option::RULE,
    task_layout::RULE,
    variable_in_directive::RULE,
    placeholder::RULE,
    foreign_directive::RULE,
    wrong_scheduler::RULE,
    other_scheduler::RULE,
    misspelt_comment::RULE,
];
