//! Changes a script's request by rewriting the values that differ, and verifies the result by reparsing it.

use jobsize_core::request::RequestPart;
use jobsize_core::{Dialect, Request, Seconds, Text};

use crate::editor::{EditResult, Editor};
use crate::{
    Directive, Edit, EditError, Script, Submission, comments, decode_preserving_offsets, format_option_args,
    format_time_like, pbs, slurm,
};

impl Script {
    /// Returns the script with its request changed to `target`, a modified clone of [`Script::request`].
    pub fn edit(&self, target: &Request) -> Result<Script, EditError> {
        let mut editor = Editor { script: self.clone() };
        let mut target = target.clone();
        if target.parts.len() != self.request.parts.len() {
            return Err(EditError::NotRepresentable("number of parts"));
        }
        editor.update_job_options(&target)?;
        match self.dialect {
            Dialect::Slurm => slurm::edit::update_parts(&mut editor, &mut target.parts)?,
            Dialect::Pbs | Dialect::Torque => pbs::edit::update_parts(&mut editor, &mut target.parts)?,
        }
        for (part_index, layout) in target.layouts.iter().enumerate() {
            if layout.tasks_per_node > 0 && editor.script.is_distribution_unconstrained(part_index) {
                editor.set_option(part_index, "ntasks-per-node", layout.tasks_per_node)?;
            }
        }
        let has_comments = self.dialect.syntax().allows_trailing_comment;
        let comment_edits = if has_comments { comments::list_comment_edits(self, &editor.script) } else { Vec::new() };
        self.verify_edit(
            if comment_edits.is_empty() { editor.script } else { editor.script.with_edits(comment_edits) },
            &target,
        )
    }

    /// Returns whether Slurm may distribute the tasks of `part_index` unevenly over a fixed node count, such as 32
    /// tasks as 31 and 1.
    pub fn is_distribution_unconstrained(&self, part_index: usize) -> bool {
        let part = self.request.parts.get(part_index).filter(|_| self.dialect == Dialect::Slurm);
        part.is_some_and(|part| part.nodes.is_some_and(|nodes| (2..part.tasks).contains(&nodes)))
            && self.has_directive(part_index, "ntasks")
            && !self.has_directive(part_index, "ntasks-per-node")
            && !self.has_directive(part_index, "ntasks-per-gpu")
    }

    fn has_directive(&self, part_index: usize, name: &str) -> bool {
        self.directives.iter().any(|d| d.is_effective && d.part_index == part_index && d.name == name)
    }

    /// Returns the sbatch or qsub arguments that request `target` without modifying the script. They must follow the
    /// arguments of the original submission.
    pub fn build_submit_args(&self, target: &Request) -> Result<Vec<String>, EditError> {
        let edited = self.flatten_options().edit(target)?;
        let is_unchanged = |new: &Directive| {
            let is_equal = |old: &Directive| {
                (&old.name, old.part_index, old.get_value_text()) == (&new.name, new.part_index, new.get_value_text())
            };
            self.directives.iter().any(|old| old.is_effective && is_equal(old))
        };
        let changed: Vec<&Directive> =
            edited.directives.iter().filter(|new| new.is_effective && !is_unchanged(new)).collect();
        let mut args = Vec::new();
        for part_index in 0..=changed.iter().map(|directive| directive.part_index).max().unwrap_or(0) {
            args.extend((part_index > 0).then(|| ":".to_owned()));
            for directive in changed.iter().filter(|directive| directive.part_index == part_index) {
                args.extend(format_option_args(self.dialect, &directive.name, directive.get_value_text()));
            }
        }
        let options = [self.submission.options.clone(), args.clone()].concat();
        let submission = Submission { options, ..self.submission.clone() };
        self.verify_edit(
            Self::parse_as_dialect(self.bytes.clone(), self.text.clone(), self.dialect, submission),
            &edited.request,
        )?;
        Ok(args)
    }

    /// Builds a header with every effective option, regardless of origin, so that each is editable.
    fn flatten_options(&self) -> Script {
        let prefix = self.dialect.syntax().directive_prefix;
        let mut text = "#!/bin/sh\n".to_owned();
        for part_index in 0..if self.dialect == Dialect::Slurm { self.request.parts.len() } else { 1 } {
            text += if part_index > 0 { "#SBATCH hetjob\n" } else { "" };
            let part_directives = self
                .directives
                .iter()
                .filter(|d| d.is_effective && d.part_index == part_index && !d.get_value_text().contains('\n'));
            for directive in part_directives.filter(|d| self.dialect != Dialect::Slurm || !d.name.starts_with('-')) {
                let quote_word =
                    |word: &String| if word.contains('\'') { format!(" \"{word}\"") } else { format!(" '{word}'") };
                let words = format_option_args(self.dialect, &directive.name, directive.get_value_text());
                text += &format!(
                    "{prefix}{}\n",
                    words.iter().filter(|word| !word.is_empty()).map(quote_word).collect::<String>()
                );
            }
        }
        Self::parse_as_dialect(text.clone().into_bytes(), text, self.dialect, Submission::default())
    }

    /// Returns the step size of the CPU count of `part_index`: only its multiples can be requested.
    pub fn get_cpu_step(&self, part_index: usize) -> u32 {
        let Some(part) = self.request.parts.get(part_index) else { return 1 };
        let step = match self.dialect {
            Dialect::Slurm if self.has_directive(part_index, "cpus-per-gpu") && part.gpus > 0 => part.gpus,
            _ => part.tasks,
        };
        step.max(1)
    }

    /// Applies `edits` and reparses the script. If edits overlap, only the first is applied.
    pub fn with_edits(&self, edits: impl IntoIterator<Item = Edit>) -> Script {
        let mut edits: Vec<Edit> = edits.into_iter().collect();
        edits.sort_by_key(|edit| (edit.span.start, edit.span.end));
        let (mut bytes, mut copied_length) = (Vec::with_capacity(self.bytes.len()), 0);
        for edit in edits {
            if let Some(unchanged_bytes) = self.bytes.get(copied_length..edit.span.start) {
                bytes.extend(unchanged_bytes);
                bytes.extend(edit.text);
                copied_length = edit.span.end.clamp(edit.span.start, self.bytes.len());
            }
        }
        bytes.extend(&self.bytes[copied_length..]);
        let text = decode_preserving_offsets(&bytes);
        Self::parse_as_dialect(bytes, text, self.dialect, self.submission.clone())
    }

    /// Builds an edit that inserts `lines` after the last directive of component `part_index`.
    pub fn build_insertion(&self, part_index: usize, lines: &[u8]) -> Edit {
        let offset = self.part_end_offsets.get(part_index).copied().unwrap_or(0);
        let line_ending: &[u8] = if self.text.contains("\r\n") { b"\r\n" } else { b"\n" };
        let needs_leading_newline = offset > 0 && self.bytes[offset - 1] != b'\n';
        Edit::insert(
            offset,
            if needs_leading_newline { [line_ending, lines].concat() } else { [lines, line_ending].concat() },
        )
    }

    /// Builds an edit that deletes `directive`, including its line if the line has no other content.
    pub fn build_removal(&self, directive: &Directive) -> Option<Edit> {
        let span = directive.span.clone()?;
        let (line, text) = (self.get_line_at(span.start), self.text());
        let (before, after) = (&text[line.start..span.start], text.get(span.end..line.get_span().end)?);
        if directive.is_resource() && before.ends_with(',') {
            return Some(Edit::delete(span.start - 1..span.end));
        }
        if directive.is_resource() && after.starts_with(',') {
            return Some(Edit::delete(span.start..span.end + 1));
        }
        let before = before.trim_ascii_end();
        let before = if directive.is_resource() { before.strip_suffix("-l")?.trim_ascii_end() } else { before };
        let is_only_option = !before.trim_ascii_start().contains([' ', '\t']) && after.trim_ascii().is_empty();
        Some(Edit::delete(if is_only_option { line.get_full_span() } else { line.start + before.len()..span.end }))
    }

    fn verify_edit(&self, edited: Script, target: &Request) -> Result<Script, EditError> {
        let is_new = |error: &&crate::ParseError| !self.errors.iter().any(|old| old.message == error.message);
        if let Some(error) = edited.errors.iter().find(is_new) {
            return Err(EditError::Rejected(error.message.clone()));
        }
        // Layouts are derived from the other options, so they are not compared.
        let target = &Request { layouts: edited.request.layouts.clone(), ..target.clone() };
        if edited.request == *target {
            Ok(edited)
        } else {
            Err(EditError::NotRepresentable(find_differing_field(&edited.request, target)))
        }
    }
}

/// Returns the sbatch or qsub arguments that change the request `from` into `to`, when no script is available.
pub fn build_submit_args(from: &Request, to: &Request) -> Result<Vec<String>, EditError> {
    let extra_part_count = from.parts.len().saturating_sub(1);
    let template = match from.dialect {
        Dialect::Slurm => "#SBATCH hetjob\n".repeat(extra_part_count),
        Dialect::Pbs => format!("#PBS -l select=1{}\n", "+1".repeat(extra_part_count)),
        Dialect::Torque => format!("#PBS -l nodes=1{}\n", "+1".repeat(extra_part_count)),
    };
    // An unchanged name or array needs no option, and a value from a job record may be invalid in a script.
    let strip_non_resources = |request: &Request| Request {
        name: None,
        layouts: Vec::new(),
        array: None,
        exclusive: false,
        one_thread_per_core: None,
        ..request.clone()
    };
    let script =
        Script::parse(format!("#!/bin/sh\n{template}"), Some(from.dialect)).edit(&strip_non_resources(from))?;
    let array = to.array.clone().filter(|_| to.array != from.array);
    script.build_submit_args(&Request { array, ..strip_non_resources(to) })
}

/// Returns the sbatch or qsub arguments that select `queue`.
pub fn build_queue_args(dialect: Dialect, queue: &str) -> Vec<String> {
    format_option_args(dialect, dialect.syntax().queue_directive, queue)
}

/// Joins each option in `words` with its value.
pub fn group_option_words(words: &[String]) -> Vec<String> {
    words.chunk_by(|_, next| !next.starts_with('-')).map(|words| words.join(" ")).collect()
}

fn find_differing_field(actual: &Request, expected: &Request) -> &'static str {
    let is_different = |is_equal: fn(&RequestPart, &RequestPart) -> bool| {
        !actual.parts.iter().zip(&expected.parts).all(|(a, b)| is_equal(a, b))
    };
    let fields = [
        (actual.walltime != expected.walltime, "time"),
        (actual.cpu_time != expected.cpu_time, "CPU time"),
        (is_different(|a, b| a.nodes == b.nodes), "node count"),
        (is_different(|a, b| a.tasks == b.tasks), "task count"),
        (is_different(|a, b| (a.gpus, &a.gpu_type) == (b.gpus, &b.gpu_type)), "GPUs"),
        (is_different(|a, b| a.cpus == b.cpus), "CPU count"),
        (is_different(|a, b| a.memory == b.memory), "memory"),
        (is_different(|a, b| a.features == b.features), "node features"),
    ];
    fields.into_iter().find_map(|(is_different, name)| is_different.then_some(name)).unwrap_or("request")
}

impl Editor {
    /// Updates the job-wide options to match `target`.
    fn update_job_options(&mut self, target: &Request) -> EditResult {
        let (old, dialect) = (self.script.request.clone(), self.script.dialect);
        let (time_option, queue_option) = (dialect.syntax().time_directive, dialect.syntax().queue_directive);
        if old.walltime != target.walltime {
            // Later components inherit the first component's time limit unless they set their own.
            for part_index in 0..self.script.part_end_offsets.len() {
                if let Some(old) = self
                    .find_directive(part_index, time_option)
                    .map(|old| old.get_value_text().to_owned())
                    .or((part_index == 0).then(String::new))
                {
                    self.set_or_unset_option(
                        part_index,
                        time_option,
                        target.walltime.map(|new| format_time_like(&old, new, dialect)),
                    )?;
                }
            }
        }
        if old.cpu_time != target.cpu_time {
            match dialect {
                Dialect::Slurm => {}
                Dialect::Pbs | Dialect::Torque => pbs::edit::update_cpu_time(self, target.cpu_time)?,
            }
        }
        // sbatch rejects a `--time-min` greater than `--time`.
        if let Some((min_time, new)) =
            self.find_directive(0, "time-min").zip(target.walltime).filter(|_| old.walltime != target.walltime)
            && Seconds::parse(min_time.get_value_text(), dialect) > Some(new)
        {
            self.set_option(0, "time-min", format_time_like(min_time.get_value_text(), new, dialect))?;
        }
        let get_array_spec = |request: &Request| request.array.as_ref().map(|array| array.spec.clone());
        let uses_project = self.find_directive(0, "account").is_none() && self.find_directive(0, "project").is_some();
        let text_options: [(&str, Option<Text>, Option<Text>); 5] = [
            (queue_option, old.queue.clone(), target.queue.clone()),
            (if uses_project { "project" } else { "account" }, old.account.clone(), target.account.clone()),
            ("qos", old.qos.clone(), target.qos.clone()),
            ("job-name", old.name.clone(), target.name.clone()),
            ("array", get_array_spec(&old), get_array_spec(target)),
        ];
        for (name, _, new) in text_options.into_iter().filter(|(_, old, new)| old != new) {
            self.set_or_unset_option(0, name, new)?;
        }
        if dialect == Dialect::Slurm && old.exclusive != target.exclusive {
            self.set_or_unset_option(0, "exclusive", target.exclusive.then_some(""))?;
        }
        Ok(())
    }
}
