use jobsize_core::text::format_count;

use crate::{Context, Diagnostic, Rule};

pub const RULE: Rule = Rule {
    name: "rank-count",
    summary: "A rank or node count that does not fit the request",
    explanation: "`srun` and most MPI launchers refuse to start more ranks than the job has room for. Smaller counts \
        are often meant, and are passed over unless they leave nodes idle, as are whole-node jobs that name no task count.",
    example: Some(("#SBATCH --ntasks=8\nmpirun -np 16 ./solver", "#SBATCH --ntasks=16\nmpirun ./solver")),
    check_script,
};

fn check_script(context: &Context) -> Vec<Diagnostic> {
    let (script, totals) = (context.script, context.script.request.compute_totals());
    let has_chunk_cpus =
        script.list_chunks().iter().any(|chunk| chunk.get_field("ncpus").or(chunk.get_field("ppn")).is_some());
    let has_explicit_count = has_chunk_cpus
        || ["ntasks", "ntasks-per-node", "ncpus", "procs"].iter().any(|name| script.get_directive(name).is_some());
    let rank_capacity = script.request.parts.iter().map(|part| part.cpus.max(part.tasks)).fold(0, u32::saturating_add);
    let mut diagnostics = Vec::new();
    for launch in &script.get_body().launches {
        let is_oversubscribed = launch
            .options
            .iter()
            .any(|option| option.ends_with("oversubscribe") || option == "--overcommit" || option == "-O");
        if let Some(ranks) = launch.ranks.as_ref().filter(|ranks| {
            has_explicit_count && !script.request.exclusive && !is_oversubscribed && ranks.value > rank_capacity
        }) {
            let message = format!(
                "`{}` starts {} ranks, but the job asks for {}",
                ranks.display_text,
                ranks.value,
                format_count(rank_capacity, "CPU")
            );
            diagnostics.push(
                RULE.build_warning(ranks.span.clone(), message)
                    .with_help("Ask for that many tasks, or leave the count to the launcher."),
            );
        }
        if let Some((nodes, requested_nodes)) =
            launch.nodes.as_ref().zip(totals.nodes).filter(|(nodes, requested_nodes)| nodes.value > *requested_nodes)
        {
            let message =
                format!("`{}` needs {} nodes, but the job asks for {requested_nodes}", nodes.display_text, nodes.value);
            diagnostics.push(RULE.build_warning(nodes.span.clone(), message).with_help("Make them agree."));
        }
    }
    diagnostics.extend(check_unused_nodes(context));
    diagnostics
}

fn check_unused_nodes(context: &Context) -> Option<Diagnostic> {
    let (body, nodes) = (context.script.get_body(), context.script.request.compute_totals().nodes?);
    let [launch] = &body.launches[..] else { return None };
    let ranks = launch.ranks.as_ref().filter(|ranks| ranks.value < nodes)?;
    // The first rank of such a program starts the others.
    let may_spawn =
        ["Rmpi", "RMPI", "Rscript", " R ", "futures", "spawn"].iter().any(|marker| body.contains_text(marker));
    let is_nested = body.commands.iter().any(|command| command.is_nested && command.span.contains(&ranks.span.start));
    let message = format!("`{}` leaves {} of the job's {nodes} nodes idle", ranks.display_text, nodes - ranks.value);
    (!is_nested && !may_spawn && !body.has_concurrent_commands())
        .then(|| RULE.build_warning(ranks.span.clone(), message).with_help("Ask for fewer nodes, or start more ranks."))
}
