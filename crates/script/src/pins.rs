//! `# jobsize: keep` comments, which pin resources so that advice does not change them.

use crate::{Directive, Script};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Pins {
    pub time: bool,
    pub memory: bool,
    /// Also pins the task and node counts.
    pub cpus: bool,
    pub gpus: bool,
}

impl Pins {
    const ALL: Self = Self { time: true, memory: true, cpus: true, gpus: true };

    pub fn has_any(self) -> bool {
        self != Self::default()
    }

    /// Returns the resources that `word`, an argument of `keep`, pins.
    pub fn from_keyword(word: &str) -> Self {
        let unpinned = Self::default();
        match &*word.to_ascii_lowercase() {
            "time" | "walltime" => Self { time: true, ..unpinned },
            "memory" | "mem" => Self { memory: true, ..unpinned },
            "cpus" | "cpu" | "cores" | "tasks" | "nodes" => Self { cpus: true, ..unpinned },
            "gpus" | "gpu" => Self { gpus: true, ..unpinned },
            "all" => Self::ALL,
            _ => unpinned,
        }
    }

    /// Returns the resources that `directive` sets.
    pub fn from_directive(directive: &Directive) -> Self {
        let (name, value) = (directive.name.as_str(), directive.get_value_text());
        let is_chunk_list = matches!(name, "select" | "nodes" | "-L");
        let cpu_option_prefixes = ["cpus-per", "ntasks", "mincpus", "ncpus", "procs", "exclusive"];
        Self {
            time: matches!(name, "time" | "walltime" | "cput"),
            memory: matches!(name, "mem" | "mem-per-cpu" | "mem-per-gpu" | "pmem")
                || is_chunk_list && value.contains("mem"),
            cpus: is_chunk_list
                || cpu_option_prefixes.iter().any(|prefix| name.starts_with(prefix))
                || name == "tres-per-task" && value.contains("cpu"),
            gpus: name.starts_with("gpus")
                || name == "ngpus"
                || (is_chunk_list || matches!(name, "gres" | "tres-per-task")) && value.contains("gpu"),
        }
    }

    pub fn union(self, other: Self) -> Self {
        Self {
            time: self.time || other.time,
            memory: self.memory || other.memory,
            cpus: self.cpus || other.cpus,
            gpus: self.gpus || other.gpus,
        }
    }
}

pub fn find_pins(script: &Script) -> Pins {
    let mut pins = Pins::default();
    let mut has_bare_keep = false;
    let mut directives = script.directives.iter().filter_map(|d| Some((d.span.as_ref()?.start, d))).collect::<Vec<_>>();
    directives.sort_by_key(|(start, _)| *start);
    let mut directives = directives.into_iter().peekable();
    for line in script.lines() {
        if let Some(words) = line.parse_instruction("keep") {
            // Words after the resource names are free text.
            let keyword_pins =
                words.map(Pins::from_keyword).take_while(|pins| pins.has_any()).fold(Pins::default(), Pins::union);
            has_bare_keep |= !keyword_pins.has_any();
            pins = pins.union(keyword_pins);
        }
        let line_directives: Vec<_> =
            std::iter::from_fn(|| directives.next_if(|(start, _)| *start < line.next_start)).collect();
        if !line_directives.is_empty() && std::mem::take(&mut has_bare_keep) {
            pins =
                line_directives.iter().fold(pins, |pins, (_, directive)| pins.union(Pins::from_directive(directive)));
        }
    }
    // A bare `keep` with no following directive conservatively pins all resources.
    if has_bare_keep { Pins::ALL } else { pins }
}
