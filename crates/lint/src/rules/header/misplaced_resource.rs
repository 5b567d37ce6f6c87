use jobsize_core::Dialect;
use jobsize_script::{Directive, Line};

use crate::{Context, Diagnostic, Rule};

pub const RULE: Rule = Rule {
    name: "misplaced-resource",
    summary: "A PBS resource that is not where qsub reads it",
    explanation: "Torque passes over a resource with no `-l`, and takes one inside `nodes=` for a node property. Grid \
        Engine's `-cwd`, `-pe` and `h_vmem` mean nothing, or something else, to PBS.",
    example: Some(("#PBS -l nodes=1:ppn=2:mem=12gb", "#PBS -l nodes=1:ppn=2,mem=12gb")),
    check_script,
};

const JOB_RESOURCES: [&str; 6] = ["mem", "pmem", "vmem", "pvmem", "walltime", "cput"];
const GRID_ENGINE_RESOURCES: [&str; 5] = ["h_vmem", "h_rt", "s_rt", "h_data", "mem_free"];

fn check_script(context: &Context) -> Vec<Diagnostic> {
    let script = context.script;
    if script.dialect == Dialect::Slurm {
        return Vec::new();
    }
    let is_reported = |line: &Line| {
        context
            .list_parse_errors()
            .any(|error| error.span.as_ref().is_some_and(|span| line.get_span().contains(&span.start)))
    };
    let header = script.lines().take_while(|line| line.start < script.header_end()).filter(|line| !is_reported(line));
    let nodes = script.get_directive("nodes").filter(|_| script.dialect == Dialect::Torque);
    header.filter_map(|line| check_line(&line)).chain(nodes.and_then(check_nodes)).collect()
}

fn check_line(line: &Line) -> Option<Diagnostic> {
    let mut words = line.text.trim_start().strip_prefix("#PBS")?.split_ascii_whitespace();
    let first = words.next()?;
    let mut names = words.filter(|_| first == "-l").take(1).flat_map(|list| list.split([',', '=']));
    if let Some(word) = names
        .find(|name| GRID_ENGINE_RESOURCES.contains(name))
        .or(Some(first).filter(|word| ["-cwd", "-pe"].contains(word)))
    {
        let diagnostic =
            RULE.build_error(line.get_span(), format!("`{word}` is from Grid Engine, and PBS does not know it"));
        return Some(diagnostic.with_help("Use `-l mem=`, `-l walltime=` and `cd \"$PBS_O_WORKDIR\"`."));
    }
    let (name, _) = first.split_once('=')?;
    (JOB_RESOURCES.contains(&name) || name == "nodes").then(|| {
        RULE.build_error(line.get_span(), format!("`{first}` is ignored without `-l`"))
            .with_help(format!("Write `#PBS -l {first}`."))
    })
}

fn check_nodes(nodes: &Directive) -> Option<Diagnostic> {
    let is_resource = |item: &&str| item.split_once('=').is_some_and(|(name, _)| JOB_RESOURCES.contains(&name));
    let item = nodes.get_value_text().split([':', '+']).find(is_resource)?;
    let message = format!("inside `nodes=`, `{item}` is read as a node property, which most servers refuse");
    Some(RULE.build_warning(nodes.get_value_span(), message).with_help("Put a comma before it, not a colon."))
}
