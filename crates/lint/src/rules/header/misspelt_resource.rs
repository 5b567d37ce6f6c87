use jobsize_core::Dialect;
use jobsize_script::{Edit, Span};

use crate::suggest::find_closest_name;
use crate::{Context, Diagnostic, Rule};

pub const RULE: Rule = Rule {
    name: "misspelt-resource",
    summary: "A PBS resource with a name close to a standard one",
    explanation: "Inside `select`, PBS accepts `NCPUS=8` and `MEM=4gb` and then counts neither; `--fix` puts them in \
        lower case. Other near misses are warnings, because a site can define any name.",
    example: Some(("#PBS -l select=1:NCPUS=8", "#PBS -l select=1:ncpus=8")),
    check_script,
};

const STANDARD_RESOURCES: [&str; 9] =
    ["walltime", "select", "nodes", "ncpus", "ngpus", "mem", "mpiprocs", "ompthreads", "place"];
const OTHER_VALID_RESOURCES: [&str; 9] =
    ["pmem", "vmem", "gpus", "procs", "nodect", "nmics", "gmem", "ngpu_mem", "hmem"];

fn check_script(context: &Context) -> Vec<Diagnostic> {
    let script = context.script;
    match script.dialect {
        Dialect::Slurm => return Vec::new(),
        Dialect::Pbs | Dialect::Torque => {}
    }
    let job_resources =
        script.directives.iter().filter(|d| d.is_resource()).map(|d| (d.name.clone(), d.raw_name.get_span()));
    let fields = script.list_chunks().into_iter().flat_map(|chunk| chunk.fields).filter(|field| field.value.is_some());
    let chunk_resources = fields
        .map(|field| (field.key.text.clone(), field.key.get_span()))
        .filter(|_| script.get_directive("select").is_some());
    job_resources.chain(chunk_resources).filter_map(|(name, span)| check_resource_name(&name, span)).collect()
}

fn check_resource_name(name: &str, span: Option<Span>) -> Option<Diagnostic> {
    let correction = match name {
        "time" => "walltime",
        "memory" => "mem",
        _ if STANDARD_RESOURCES.contains(&name) || OTHER_VALID_RESOURCES.contains(&name) => return None,
        _ => find_closest_name(name, STANDARD_RESOURCES)?,
    };
    Some(if name.eq_ignore_ascii_case(correction) {
        let diagnostic =
            RULE.build_error(span.clone(), format!("PBS does not count `{name}`: names in a chunk are lower case"));
        diagnostic.with_fix(span.map(|span| Edit::replace(span, correction)))
    } else {
        RULE.build_warning(span, format!("`{name}` is not a standard resource"))
            .with_help(format!("Did you mean `{correction}`?"))
    })
}
