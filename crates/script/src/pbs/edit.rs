//! Updates the resources in a script's chunks or job-wide directives.

use jobsize_core::request::{MemoryRequest, RequestPart};
use jobsize_core::{Bytes, Dialect, Seconds, Text};

use super::chunk::{Chunk, Field};
use super::flags::get_qsub;
use super::resolve::distribute_memory;
use crate::editor::{EditResult, Editor};
use crate::{Edit, EditError, format_size_like, format_time_like};

pub fn update_parts(editor: &mut Editor, targets: &mut [RequestPart]) -> EditResult {
    if editor.script.request.parts == targets {
        return Ok(());
    }
    let get_total_memory = |editor: &Editor| editor.script.request.compute_totals().mem_bytes;
    let (old, old_pmem) =
        (get_total_memory(editor), editor.find_directive(0, "pmem").map(|pmem| pmem.get_value_text().to_owned()));
    let has_option = |name| editor.find_directive(0, name).is_some();
    let is_torque = !get_qsub(editor.script.dialect).has_select;
    // Sites that use the `-l ncpus=4,mem=8gb` syntax may reject `select`.
    let is_job_wide = ["ncpus", "procs", "ngpus"].into_iter().any(has_option)
        || !is_torque && (has_option("mem") || has_option("pmem"));
    let is_shape_changed =
        |old: &RequestPart, new: &RequestPart| *old != RequestPart { memory: old.memory, ..new.clone() };
    if editor.script.list_chunks().is_empty()
        && !is_job_wide
        && (!is_torque || is_shape_changed(&editor.get_part(0), &targets[0]))
    {
        editor.set_option(0, if is_torque { "nodes" } else { "select" }, 1)?;
    }
    let chunks = editor.script.list_chunks();
    if chunks.is_empty() {
        update_job_wide_resources(editor, &targets[0])?;
    }
    for (index, target) in targets.iter_mut().enumerate().take(chunks.len()) {
        update_chunk(editor, index, target)?;
    }
    if chunks.iter().all(|chunk| chunk.keys.memory.is_none()) {
        update_job_memory(editor, targets)?;
    }
    let Some(new) = get_total_memory(editor).filter(|&new| Some(new) > old) else { return Ok(()) };
    let growth_factor = old.and_then(|old| new.share_of(old)).unwrap_or(1.0);
    increase_memory_limit(editor, "vmem", growth_factor, new)?;
    // If `pmem` is the memory request, it is already updated, or the increase comes only from additional CPUs.
    let is_per_cpu = matches!(editor.get_part(0).memory, Some(MemoryRequest::PerCpu(_)));
    let parse_size = |text: &str| Bytes::parse(text, editor.script.dialect);
    let pmem_growth = editor
        .find_directive(0, "pmem")
        .and_then(|pmem| parse_size(pmem.get_value_text())?.share_of(parse_size(&old_pmem?)?));
    increase_memory_limit(
        editor,
        "pvmem",
        if is_per_cpu { pmem_growth.unwrap_or(1.0) } else { growth_factor },
        Bytes(0),
    )?;
    if is_per_cpu { Ok(()) } else { increase_memory_limit(editor, "pmem", growth_factor, Bytes(0)) }
}

/// Sets `cput` to `target`, and increases the per-process limit `pcput` in proportion, since it would otherwise kill
/// the job.
pub fn update_cpu_time(editor: &mut Editor, target: Option<Seconds>) -> EditResult {
    let (dialect, old) = (editor.script.dialect, editor.script.request.cpu_time);
    let get_limit_text =
        |name| editor.find_directive(0, name).map_or(String::new(), |limit| limit.get_value_text().to_owned());
    let (job_limit, process_limit) = (get_limit_text("cput"), get_limit_text("pcput"));
    editor.set_or_unset_option(0, "cput", target.map(|new| format_time_like(&job_limit, new, dialect)))?;
    let growth_factor =
        target.zip(old).and_then(|(new, old)| new.share_of(old)).filter(|growth_factor| *growth_factor > 1.0);
    let scaled_limit = growth_factor
        .zip(Seconds::parse(&process_limit, dialect))
        .map(|(growth_factor, limit)| limit.times(growth_factor));
    scaled_limit.map_or(Ok(()), |limit| editor.set_option(0, "pcput", format_time_like(&process_limit, limit, dialect)))
}

/// Scales the secondary memory limit `name` by `growth_factor`, to at least `min_size`, since it would otherwise kill
/// the job at the same usage.
fn increase_memory_limit(editor: &mut Editor, name: &str, growth_factor: f64, min_size: Bytes) -> EditResult {
    let scaled_limit = editor
        .find_directive(0, name)
        .and_then(|old| scale_memory_limit(old.get_value_text(), growth_factor, min_size, editor.script.dialect));
    scaled_limit.map_or(Ok(()), |size| editor.set_option(0, name, size))
}

fn scale_memory_limit(old_text: &str, growth_factor: f64, min_size: Bytes, dialect: Dialect) -> Option<String> {
    let old = Bytes::parse(old_text, dialect).filter(|old| old.0 > 0)?;
    let new = old.times(growth_factor).max(min_size);
    (new > old).then(|| format_size_like(old_text, new.round_up(Bytes::MIB), dialect))
}

fn update_job_wide_resources(editor: &mut Editor, target: &RequestPart) -> EditResult {
    let old = editor.get_part(0);
    let select_option_name = |editor: &Editor, alternate_name, default_name| {
        if editor.find_directive(0, alternate_name).is_some() { alternate_name } else { default_name }
    };
    if old.cpus != target.cpus {
        editor.set_option(0, select_option_name(editor, "procs", "ncpus"), target.cpus)?;
    }
    if old.gpus != target.gpus {
        editor.set_or_unset_option(
            0,
            select_option_name(editor, "gpus", "ngpus"),
            Some(target.gpus).filter(|gpus| *gpus > 0),
        )?;
    }
    if old.tasks != target.tasks && editor.find_directive(0, "mpiprocs").is_some() {
        editor.set_option(0, "mpiprocs", target.tasks)?;
    }
    Ok(())
}

fn update_job_memory(editor: &mut Editor, targets: &mut [RequestPart]) -> EditResult {
    if editor.script.request.parts.iter().map(|part| part.memory).eq(targets.iter().map(|part| part.memory)) {
        return Ok(());
    }
    let (name, size) = match targets[0].memory {
        None => return ["mem", "pmem"].into_iter().try_for_each(|name| editor.unset_option(0, name)),
        Some(MemoryRequest::PerCpu(memory_per_cpu)) => {
            editor.unset_option(0, "mem")?;
            ("pmem", memory_per_cpu)
        }
        Some(_) => {
            let total = targets.iter().filter_map(RequestPart::compute_total_memory).sum();
            distribute_memory(total, targets);
            ("mem", total)
        }
    };
    let old = editor.find_directive(0, name);
    editor.set_option(
        0,
        name,
        format_size_like(old.as_ref().map_or("", |old| old.get_value_text()), size, editor.script.dialect),
    )
}

fn update_chunk(editor: &mut Editor, index: usize, target: &mut RequestPart) -> EditResult {
    let old = editor.get_part(index);
    let mut chunk_editor = ChunkEditor { editor, index };
    let old_chunk = chunk_editor.get_chunk()?;
    let chunk_count = target.nodes.ok_or(EditError::NotRepresentable("node count"))?.max(1);
    if old_chunk.get_count() != chunk_count {
        match &old_chunk.count {
            Some(count) if count.parse_count().is_some() => chunk_editor.editor.rewrite_word(count, chunk_count)?,
            Some(_) => return Err(EditError::NotRepresentable("node count")),
            None => chunk_editor
                .editor
                .apply_edit(Edit::insert(require_span(&old_chunk.source)?.start, format!("{chunk_count}:"))),
        }
    }
    if chunk_editor.get_part().cpus != target.cpus {
        let cpus_per_process = old_chunk.get_integer("cpp").unwrap_or(1).max(1);
        chunk_editor.set_field(old_chunk.keys.cpus, target.cpus.div_ceil(chunk_count).div_ceil(cpus_per_process))?;
    }
    if chunk_editor.get_part().tasks != target.tasks && old_chunk.keys.directive == "select" {
        chunk_editor.set_field("mpiprocs", target.tasks.div_ceil(chunk_count))?;
    }
    // `ompthreads` tracks the CPUs per task if it equaled them, and is reduced if it would now exceed them.
    let (old_value, new_cpus_per_task) = (old.get_cpus_per_task(), target.get_cpus_per_task());
    if old_chunk.get_integer("ompthreads").is_some_and(|threads| {
        old_value != new_cpus_per_task && (threads == old_value || (new_cpus_per_task..old_value).contains(&threads))
    }) {
        chunk_editor.set_field("ompthreads", new_cpus_per_task)?;
    }
    if chunk_editor.get_part().gpus != target.gpus {
        match old_chunk.get_field(old_chunk.keys.gpus) {
            Some(_) if target.gpus == 0 => chunk_editor.remove_field(|field| field.key.text == old_chunk.keys.gpus)?,
            _ => chunk_editor.set_field(old_chunk.keys.gpus, target.gpus.div_ceil(chunk_count))?,
        }
    }
    if let Some(key) = old_chunk.keys.memory.filter(|_| old.memory != target.memory) {
        let memory_per_chunk = target.compute_total_memory().map(|total| (total / chunk_count).round_up(Bytes::KIB));
        let old_text = old_chunk.get_field(key).and_then(|field| field.value.as_ref()).map_or("", |value| &value.text);
        match memory_per_chunk {
            Some(memory_per_chunk) => chunk_editor
                .set_field(key, format_size_like(old_text, memory_per_chunk, chunk_editor.editor.script.dialect))?,
            None => chunk_editor.remove_field(|field| field.key.text == key)?,
        }
        let limit = old_chunk.get_field("vmem").and_then(|field| field.value.as_ref()).zip(memory_per_chunk).and_then(
            |(vmem, memory_per_chunk)| {
                let dialect = chunk_editor.editor.script.dialect;
                let growth_factor =
                    Bytes::parse(old_text, dialect).and_then(|old_value| memory_per_chunk.share_of(old_value));
                scale_memory_limit(&vmem.text, growth_factor.unwrap_or(1.0), memory_per_chunk, dialect)
            },
        );
        limit.map_or(Ok(()), |limit| chunk_editor.set_field("vmem", limit))?;
        target.memory = memory_per_chunk.map(MemoryRequest::PerNode).or(target.memory);
    }
    if old.features != target.features {
        chunk_editor.update_features(&old.features, &mut target.features)?;
    }
    Ok(())
}

struct ChunkEditor<'a> {
    editor: &'a mut Editor,
    index: usize,
}

impl ChunkEditor<'_> {
    fn get_chunk(&self) -> Result<Chunk, EditError> {
        self.editor.script.list_chunks().into_iter().nth(self.index).ok_or(EditError::NotRepresentable("chunk"))
    }

    fn get_part(&self) -> RequestPart {
        self.editor.get_part(self.index)
    }

    fn set_field(&mut self, key: &str, value: impl ToString) -> EditResult {
        match self.get_chunk()?.get_field(key) {
            Some(Field { value: Some(old), .. }) => self.editor.rewrite_word(old, value),
            _ => self.append_field(&format!("{key}={}", value.to_string())),
        }
    }

    fn append_field(&mut self, field: &str) -> EditResult {
        self.editor.apply_edit(Edit::insert(require_span(&self.get_chunk()?.source)?.end, format!(":{field}")));
        Ok(())
    }

    fn remove_field(&mut self, predicate: impl Fn(&Field) -> bool) -> EditResult {
        let chunk = self.get_chunk()?;
        if let Some(field) = chunk.fields.iter().find(|field| predicate(field)) {
            let (span, chunk_span) = (require_span(&field.source)?, require_span(&chunk.source)?);
            let edit = if span.start > chunk_span.start {
                Edit::delete(span.start - 1..span.end)
            } else {
                Edit::replace(span, "1")
            };
            self.editor.apply_edit(edit);
        }
        Ok(())
    }

    fn update_features(&mut self, old: &[Text], target: &mut Vec<Text>) -> EditResult {
        for feature in target.iter().filter(|feature| !old.contains(feature)) {
            match feature.split_once('=') {
                Some((key, value)) => self.set_field(key, value)?,
                None => self.append_field(feature)?,
            }
        }
        for feature in old.iter().filter(|feature| !target.contains(feature)) {
            self.remove_field(|field| field.source.text == *feature)?;
        }
        // Feature order is not significant.
        let actual = self.get_part().features;
        if actual.len() == target.len() && target.iter().all(|feature| actual.contains(feature)) {
            *target = actual;
        }
        Ok(())
    }
}

fn require_span(word: &crate::Word) -> Result<crate::Span, EditError> {
    word.get_span().ok_or_else(|| EditError::SetExternally(word.text.to_string()))
}
