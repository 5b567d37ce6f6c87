//! Updates a component's resources through the options that the script already uses.

use jobsize_core::request::{MemoryRequest, RequestPart};
use jobsize_core::{Bytes, Dialect};

use super::MEMORY_OPTIONS;
use super::gpus::{self, Scope};
use super::resolve::find_tres_cpu_count;
use crate::editor::{EditResult, Editor};
use crate::{Edit, EditError, Origin, format_size_like};

pub fn update_parts(editor: &mut Editor, targets: &mut [RequestPart]) -> EditResult {
    for (part_index, target) in targets.iter_mut().enumerate() {
        let old = editor.get_part(part_index);
        if (old.nodes, old.tasks, old.gpus, &old.gpu_type)
            != (target.nodes, target.tasks, target.gpus, &target.gpu_type)
        {
            update_gpus(editor, part_index, target)?;
            update_layout(editor, part_index, target, old.nodes)?;
        }
        if target.tasks == 1 {
            // One task may imply one node.
            target.nodes = target.nodes.or(editor.get_part(part_index).nodes);
        }
        update_cpus(editor, part_index, target)?;
        if editor.get_part(part_index).memory != target.memory {
            update_memory(editor, part_index, target)?;
        }
        if editor.get_part(part_index).features != target.features {
            let constraint = (!target.features.is_empty()).then(|| target.features.join("&"));
            editor.set_or_unset_option(part_index, "constraint", constraint.as_ref())?;
            target.features = constraint.into_iter().map(Into::into).collect();
        }
    }
    Ok(())
}

fn update_layout(editor: &mut Editor, part_index: usize, target: &RequestPart, old_nodes: Option<u32>) -> EditResult {
    let has_option = |editor: &Editor, name| editor.find_directive(part_index, name).is_some();
    let has_task_mismatch = |editor: &Editor| editor.get_part(part_index).tasks != target.tasks;
    if old_nodes != target.nodes && has_option(editor, "nodes") {
        editor.set_or_unset_option(part_index, "nodes", target.nodes)?;
    }
    if let Some(nodes) = target.nodes.filter(|_| has_option(editor, "ntasks-per-node")) {
        if old_nodes != target.nodes && !has_option(editor, "ntasks") {
            editor.set_option(part_index, "nodes", nodes)?;
        }
        if has_task_mismatch(editor) || old_nodes != target.nodes {
            editor.set_option(part_index, "ntasks-per-node", target.tasks.div_ceil(nodes.max(1)))?;
        }
    }
    if has_task_mismatch(editor) && has_option(editor, "ntasks") {
        editor.set_option(part_index, "ntasks", target.tasks)?;
    }
    // Setting either option can change the implied value of the other.
    for _ in 0..2 {
        if let Some(nodes) = target.nodes.filter(|_| editor.get_part(part_index).nodes != target.nodes) {
            editor.set_option(part_index, "nodes", nodes)?;
        }
        if has_task_mismatch(editor) {
            editor.set_option(part_index, "ntasks", target.tasks)?;
        }
    }
    Ok(())
}

fn update_gpus(editor: &mut Editor, part_index: usize, target: &RequestPart) -> EditResult {
    let mut has_gpu_option = false;
    for (name, scope) in gpus::GPU_OPTIONS {
        let Some(option) = editor.find_directive(part_index, name) else { continue };
        let gpu_requests = gpus::parse_gpu_requests(&option);
        has_gpu_option |= !gpu_requests.is_empty();
        let [gpu_request] = &gpu_requests[..] else { continue };
        let nodes = target.nodes.unwrap_or(1);
        let sockets =
            editor.find_directive(part_index, "sockets-per-node").and_then(|sockets| sockets.value?.parse_count());
        let unit_count = match scope {
            Scope::Job => 1,
            Scope::Node => nodes,
            Scope::Task => target.tasks,
            Scope::Socket => nodes.saturating_mul(sockets.unwrap_or(1)),
        };
        let gpus_per_unit = target.gpus.div_ceil(unit_count.max(1));
        let is_same_model = editor.get_part(part_index).gpu_type == target.gpu_type;
        match &gpu_request.count {
            _ if is_same_model && gpu_request.get_gpu_count() == gpus_per_unit => {}
            _ if gpus_per_unit == 0 && gpu_request.item.text == option.get_value_text() => {
                editor.unset_option(part_index, name)?
            }
            Some(count) if is_same_model => editor.rewrite_word(count, gpus_per_unit)?,
            _ => {
                let resource = Some(&gpu_request.item.text[..gpu_request.name_length]).filter(|name| !name.is_empty());
                let names: Vec<&str> = resource.into_iter().chain(target.gpu_type.as_deref()).collect();
                let separator = if names.is_empty() {
                    ""
                } else if name == "tres-per-task" {
                    "="
                } else {
                    ":"
                };
                editor.rewrite_word(&gpu_request.item, format!("{}{separator}{gpus_per_unit}", names.join(":")))?;
            }
        }
    }
    if !has_gpu_option && target.gpus > 0 {
        let model = target.gpu_type.as_ref().map_or(String::new(), |model| format!("{model}:"));
        editor.set_option(part_index, "gpus", format!("{model}{}", target.gpus))?;
    }
    Ok(())
}

fn update_cpus(editor: &mut Editor, part_index: usize, target: &RequestPart) -> EditResult {
    let old = editor.get_part(part_index).cpus;
    let divide_cpus = |unit_count: u32| target.cpus.div_ceil(unit_count.max(1));
    let nodes = target.nodes.unwrap_or(1);
    let min_cpus = editor.find_directive(part_index, "mincpus").and_then(|min_cpus| min_cpus.value?.parse_count());
    if old != target.cpus && min_cpus.is_some_and(|min_cpus| min_cpus.saturating_mul(nodes) >= old.min(target.cpus)) {
        editor.set_option(part_index, "mincpus", divide_cpus(nodes))?;
    }
    if editor.get_part(part_index).cpus == target.cpus {
        return Ok(());
    }
    if target.gpus > 0 && editor.find_directive(part_index, "cpus-per-gpu").is_some() {
        return editor.set_option(part_index, "cpus-per-gpu", divide_cpus(target.gpus));
    }
    if let Some(count) = editor.find_directive(part_index, "tres-per-task").as_ref().and_then(find_tres_cpu_count) {
        editor.rewrite_word(&count, divide_cpus(target.tasks))?;
    }
    if editor.get_part(part_index).cpus != target.cpus {
        editor.set_option(part_index, "cpus-per-task", divide_cpus(target.tasks))?;
    }
    Ok(())
}

fn update_memory(editor: &mut Editor, part_index: usize, target: &mut RequestPart) -> EditResult {
    if let Some(MemoryRequest::Total(total)) = target.memory {
        // Slurm has no total-memory option, so `total` is divided among the nodes.
        let memory_per_node = (total / target.nodes.unwrap_or(1)).round_up(Bytes::MIB);
        target.memory = Some(MemoryRequest::PerNode(memory_per_node));
    }
    let (name, size) = match target.memory {
        None => return MEMORY_OPTIONS.into_iter().try_for_each(|name| editor.unset_option(part_index, name)),
        Some(MemoryRequest::PerNode(size) | MemoryRequest::Total(size)) => ("mem", size),
        Some(MemoryRequest::PerCpu(size)) => ("mem-per-cpu", size),
        Some(MemoryRequest::PerGpu(size)) => ("mem-per-gpu", size),
        Some(MemoryRequest::All) => ("mem", Bytes(0)),
    };
    let old = MEMORY_OPTIONS.into_iter().find_map(|name| editor.find_directive(part_index, name));
    let size_text = match size {
        Bytes(0) => "0".to_owned(),
        _ => format_size_like(old.as_ref().map_or("", |old| old.get_value_text()), size, Dialect::Slurm),
    };
    if let Some(old) = old.filter(|old| old.name != name) {
        if old.origin == Origin::Script {
            let span = old.span.clone().ok_or_else(|| EditError::SetExternally(old.format_option()))?;
            editor.apply_edit(Edit::replace(span, format!("--{name}={size_text}")));
        }
        editor.unset_option(part_index, &old.name)?;
    }
    editor.set_option(part_index, name, size_text)
}
