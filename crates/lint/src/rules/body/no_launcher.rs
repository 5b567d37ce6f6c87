use jobsize_core::Dialect;

use super::predicates::list_work_commands;
use crate::{Context, Diagnostic, Rule};

pub const RULE: Rule = Rule {
    name: "no-launcher",
    summary: "Several tasks or nodes, and nothing to start them",
    explanation: "The script runs on the first node only. Tasks without `--nodes` may land on other nodes, out of a \
        threaded program's reach. Several tasks on one node work as CPUs, and are passed over. This is a \
        note, because some programs start their own ranks.",
    example: Some(("#SBATCH --ntasks=8\n./fit --threads 8", "#SBATCH --cpus-per-task=8\n./fit --threads 8")),
    check_script,
};

fn check_script(context: &Context) -> Vec<Diagnostic> {
    let (script, body) = (context.script, context.script.get_body());
    let [part] = &script.request.parts[..] else { return Vec::new() };
    if body.may_use_other_nodes() || list_work_commands(script).next().is_none() {
        return Vec::new();
    }
    let find_span = |names: &[&str]| names.iter().find_map(|name| script.get_directive(name)?.span.clone());
    let diagnostic = match part.nodes {
        None if part.tasks > 1 && script.dialect == Dialect::Slurm => {
            let message =
                format!("these {} tasks may land on several nodes, but nothing starts work on the others", part.tasks);
            let help = format!(
                "For threads, write `--cpus-per-task={}` instead. For MPI, start the program with `srun`.",
                part.cpus
            );
            RULE.build_note(find_span(&["ntasks"]), message).with_help(help)
        }
        Some(nodes @ 2..) => {
            let unit = if script.get_directive("select").is_some() { "chunks" } else { "nodes" };
            let message = format!("the job asks for {nodes} {unit}, but nothing starts work beyond the first");
            RULE.build_note(find_span(&["nodes", "select"]), message)
                .with_help("Ask for one, or start the program with an MPI launcher.")
        }
        _ => return Vec::new(),
    };
    vec![diagnostic]
}
