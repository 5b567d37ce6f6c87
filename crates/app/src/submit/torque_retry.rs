//! What a retry needs under Torque alone.

use jobsize_core::{Bytes, Dialect};
use jobsize_script::Script;

const VIRTUAL_MEMORY_GROWTH_FACTOR: f64 = 2.0;

/// Returns a doubled `name=size` for each limit on virtual memory, if `script` has no other memory request. Adding `mem`
/// would leave the limit that killed the job.
pub(super) fn raise_virtual_memory_limits(script: &Script) -> Vec<String> {
    let is_only_limit = script.dialect == Dialect::Torque && script.request.compute_totals().mem_bytes.is_none();
    let raise_limit = |name: &str| {
        let size = Bytes::parse(script.get_value(name)?, script.dialect)?.times(VIRTUAL_MEMORY_GROWTH_FACTOR);
        Some(format!("{name}={}mb", size.0.div_ceil(Bytes::MIB.0)))
    };
    ["vmem", "pvmem"].into_iter().filter(|_| is_only_limit).filter_map(raise_limit).collect()
}

/// Returns the bytes of `script`, and removes from both them and `options` each `-W depend=`. The killed job had met
/// them, and Torque refuses a dependency on an ended job.
pub(super) fn remove_dependencies(script: &Script, options: &mut Vec<String>) -> Vec<u8> {
    let is_dependency = |value: &str| value.strip_prefix("depend=").is_some_and(|list| !list.contains('='));
    while let Some(index) = options.windows(2).position(|pair| pair[0] == "-W" && is_dependency(&pair[1])) {
        options.drain(index..index + 2);
    }
    options.retain(|option| !option.strip_prefix("-W").is_some_and(is_dependency));
    let directives = script
        .directives
        .iter()
        .filter(|directive| directive.name == "-W" && is_dependency(directive.get_value_text()));
    script.with_edits(directives.filter_map(|directive| script.build_removal(directive))).bytes().to_vec()
}
