//! Amounts that a script derives from its own request, as in `-Xmx$((SLURM_MEM_PER_NODE - 4096))m`.
//!
//! The program receives less than the job's allocation, so a request equal to its usage would be insufficient.

use std::collections::HashMap;

use tree_sitter::Node;

use super::expand::{MAX_NESTING_DEPTH, Variables, find_flags, find_program_args, tokenize_words};
use super::{Arg, Assignment, Body};

/// The fraction of the memory limit that Java takes for its heap without `-Xmx`.
pub const DEFAULT_JAVA_HEAP_FRACTION: f64 = 0.25;
const JAVA_OPTION_VARIABLES: [&str; 3] = ["JAVA_TOOL_OPTIONS", "_JAVA_OPTIONS", "JDK_JAVA_OPTIONS"];

pub(crate) const CPU_VARIABLES: [&str; 7] = [
    "SLURM_CPUS_PER_TASK",
    "SLURM_CPUS_ON_NODE",
    "SLURM_JOB_CPUS_PER_NODE",
    "NCPUS",
    "PBS_NCPUS",
    "PBS_NUM_PPN",
    "PBS_NP",
];
pub(crate) const MEMORY_VARIABLES: [&str; 3] = ["SLURM_MEM_PER_NODE", "SLURM_MEM_PER_CPU", "SLURM_MEM_PER_GPU"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ResourceUnit {
    Cpus,
    Mebibytes,
}

/// `(requested - deduction) * factor`.
#[derive(Clone, Debug, PartialEq)]
pub struct DerivedAmount {
    pub unit: ResourceUnit,
    deduction: f64,
    factor: f64,
    /// The source text of the last expression in the derivation, or the program that derives the amount.
    pub display_text: String,
}

impl DerivedAmount {
    /// Returns the memory amount `(requested - deduction_mib) * fraction`, or `None` unless `fraction` is positive.
    pub fn from_memory_fraction(fraction: f64, deduction_mib: f64, display_text: String) -> Option<Self> {
        Self { display_text, deduction: deduction_mib, ..Self::from_unit(ResourceUnit::Mebibytes) }
            .apply_operator("*", fraction)
    }

    /// Returns the amount that the program receives from `requested`.
    pub fn compute_amount(&self, requested: f64) -> f64 {
        (requested - self.deduction.max(0.0)) * self.compute_fraction()
    }

    /// Returns the request for which the program receives `required_amount`.
    pub fn compute_required_request(&self, required_amount: f64) -> f64 {
        // Shell division truncates, and the result must not be zero.
        (required_amount / self.compute_fraction()).max(1.0 / self.factor) + self.deduction.max(0.0)
    }

    /// Returns `factor` without unit conversions: a division by about 1024 changes the unit, not the amount.
    fn compute_fraction(&self) -> f64 {
        let unit_exponent = if self.unit == ResourceUnit::Mebibytes { self.factor.log(1024.0).round() } else { 0.0 };
        (self.factor / 1024_f64.powf(unit_exponent)).min(1.0)
    }

    fn from_unit(unit: ResourceUnit) -> Self {
        Self { unit, deduction: 0.0, factor: 1.0, display_text: String::new() }
    }

    fn apply_operator(self, operator: &str, number: f64) -> Option<Self> {
        match operator {
            "-" => Some(Self { deduction: self.deduction + number / self.factor, ..self }),
            "+" => self.apply_operator("-", -number),
            "*" if number > 0.0 => Some(Self { factor: self.factor * number, ..self }),
            "/" if number > 0.0 => self.apply_operator("*", 1.0 / number),
            _ => None,
        }
    }
}

/// Tracks requested amounts through the script's variables.
#[derive(Default)]
pub struct DerivedAmountTracker {
    variables: HashMap<String, DerivedAmount>,
    /// The end offset of the last evaluated expression. Its subexpressions are not reported separately.
    last_expression_end: usize,
}

impl DerivedAmountTracker {
    /// Returns the amount that `node` derives, if it is less than the request. Nodes must be visited in source order.
    pub fn visit_node(&mut self, node: Node, variables: &Variables) -> Option<DerivedAmount> {
        let evaluate = |node: Node| self.evaluate_node(node, variables, MAX_NESTING_DEPTH);
        let amount = match node.kind() {
            "arithmetic_expansion" | "command_substitution" if node.start_byte() >= self.last_expression_end => {
                evaluate(node)?
            }
            "variable_assignment" => {
                let (name, value) = (node.child_by_field_name("name")?, node.child_by_field_name("value")?);
                // A later unrelated assignment does not remove this entry, since it may be conditional.
                let amount = evaluate(value)?;
                self.variables.insert(variables.get_source(name).to_owned(), amount.clone());
                amount
            }
            _ => return None,
        };
        self.last_expression_end = node.end_byte();
        (amount.compute_required_request(1.0) > 1.0).then_some(amount)
    }

    fn evaluate_node(&self, node: Node, variables: &Variables, depth: u32) -> Option<DerivedAmount> {
        let evaluate_child = |node: Node| self.evaluate_node(node, variables, depth.checked_sub(1)?);
        let evaluate_binary = |left: Node, operator: &str, right: Node| {
            let number = |node: Node| variables.evaluate_arithmetic(node, 0).map(|number| number as f64);
            match (evaluate_child(left), evaluate_child(right)) {
                // Memory per CPU multiplied by the CPU count.
                (Some(left), Some(right)) if operator == "*" && left.unit != right.unit => {
                    Some(if left.unit == ResourceUnit::Mebibytes { left } else { right })
                }
                (Some(amount), None) => amount.apply_operator(operator, number(right)?),
                (None, Some(amount)) if matches!(operator, "*" | "+") => amount.apply_operator(operator, number(left)?),
                _ => None,
            }
        };
        let attach_source = |amount: DerivedAmount| DerivedAmount {
            display_text: variables.get_source(node).trim().to_owned(),
            ..amount
        };
        match node.kind() {
            "variable_name" => self.resolve_variable(variables.get_source(node)),
            "simple_expansion" | "expansion" => self.resolve_variable(variables.parse_expansion(node)?.0),
            "string" | "parenthesized_expression" if node.named_child_count() == 1 => {
                evaluate_child(node.named_child(0)?)
            }
            "arithmetic_expansion" | "command_substitution" => evaluate_child(node.named_child(0)?).map(attach_source),
            "binary_expression" => {
                let get_field = |name| node.child_by_field_name(name);
                evaluate_binary(get_field("left")?, get_field("operator")?.kind(), get_field("right")?)
            }
            "command" => match variables.get_source(node.child_by_field_name("name")?) {
                "nproc" => Some(DerivedAmount::from_unit(ResourceUnit::Cpus)),
                "expr" => {
                    let operator = variables.get_source(node.named_child(2)?).trim_matches(['\\', '"', '\'']);
                    evaluate_binary(node.named_child(1)?, operator, node.named_child(3)?)
                }
                _ => None,
            },
            _ => None,
        }
    }

    fn resolve_variable(&self, name: &str) -> Option<DerivedAmount> {
        let request_variables =
            [(&CPU_VARIABLES[..], ResourceUnit::Cpus), (&MEMORY_VARIABLES[..], ResourceUnit::Mebibytes)];
        let get_full_amount = || {
            request_variables
                .iter()
                .find(|(names, _)| names.contains(&name))
                .map(|(_, unit)| DerivedAmount::from_unit(*unit))
        };
        self.variables.get(name).cloned().or_else(get_full_amount)
    }
}

/// Returns the heap that Java uses in `body` without `-Xmx`: a fraction of the job's memory limit, 25% by default.
pub fn find_java_heap_fraction(body: &Body) -> Option<DerivedAmount> {
    let sets_heap = |word: &Arg| word.text.contains("-Xmx") || word.text.contains("MaxHeapSize");
    let is_global_option =
        |assignment: &Assignment| JAVA_OPTION_VARIABLES.contains(&&*assignment.name) && sets_heap(&assignment.value);
    if !body.contains_text("java") || body.assignments.iter().any(is_global_option) {
        return None;
    }
    let is_program_run = |java_args: &[Arg]| {
        java_args.iter().any(|word| !word.text.ends_with("-version")) && !java_args.iter().any(sets_heap)
    };
    let mut command_lines = body.list_workload_commands().map(|command| tokenize_words(&command.words));
    let words = command_lines.find(|words| find_program_args(words, "java").is_some_and(is_program_run))?;
    let percentage_flag = find_flags(&words, "-XX:MaxRAMPercentage=")
        .find_map(|flag| Some((flag.value.parse().ok()?, flag.display_text)));
    let (percent, display_text) = percentage_flag.unwrap_or((DEFAULT_JAVA_HEAP_FRACTION * 100.0, "java".to_owned()));
    DerivedAmount::from_memory_fraction(percent / 100.0, 0.0, display_text)
}

/// Returns whether the unresolved word `text` references the CPU count.
pub fn references_cpu_count(text: &str) -> bool {
    text.contains("nproc") || CPU_VARIABLES.iter().any(|name| text.contains(name))
}
