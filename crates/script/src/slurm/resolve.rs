//! Resolves sbatch options into a request, and detects the combinations that sbatch rejects.

use jobsize_core::request::{Layout, MemoryRequest, RequestPart};
use jobsize_core::{Bytes, Dialect, Request, Text, hostlist};

use super::gpus::{self, Scope};
use super::{MEMORY_OPTIONS, values};
use crate::directive::Header;
use crate::{Directive, Origin, ParseError, Word};

const EXCLUSIVE_PAIRS: [(&str, &str); 10] = [
    ("mem", "mem-per-cpu"),
    ("mem", "mem-per-gpu"),
    ("mem-per-cpu", "mem-per-gpu"),
    ("cpus-per-task", "cpus-per-gpu"),
    ("ntasks-per-gpu", "gpus-per-task"),
    ("ntasks-per-gpu", "gpus-per-socket"),
    ("ntasks-per-gpu", "ntasks-per-node"),
    ("ntasks-per-gpu", "tres-per-task"),
    ("core-spec", "thread-spec"),
    ("bb", "bbf"),
];

pub fn resolve_request(header: &mut Header) -> Request {
    let effective_directives: Vec<&Directive> =
        header.directives.iter().filter(|directive| directive.is_effective).collect();
    let part_count = effective_directives
        .iter()
        .map(|directive| directive.part_index + 1)
        .fold(header.part_end_offsets.len(), usize::max);
    let components: Vec<_> =
        (0..part_count).map(|part_index| Component { directives: &effective_directives, part_index }).collect();
    let first_component = &components[0];
    let time_limits =
        components.iter().filter_map(|component| values::parse_time(component.get_directive("time")?.get_value_text()));
    let resolved = Request {
        dialect: Dialect::Slurm,
        parts: components.iter().map(Component::resolve_part).collect(),
        layouts: components.iter().map(Component::resolve_layout).collect(),
        walltime: time_limits.max().filter(|time| time.0 > 0),
        cpu_time: None,
        name: first_component.get_text("job-name"),
        queue: first_component.get_text("partition"),
        account: first_component.get_text("account"),
        qos: first_component.get_text("qos"),
        array: first_component.get_directive("array").and_then(|array| values::parse_array(array.get_value_text())),
        one_thread_per_core: first_component.resolve_one_thread_per_core(),
        exclusive: first_component
            .get_directive("exclusive")
            .is_some_and(|option| matches!(option.get_value_text(), "" | "exclusive" | "allocation")),
    };
    let errors = components.iter().zip(&resolved.parts).flat_map(|(component, part)| component.find_conflicts(part));
    header.errors.extend(errors);
    header.warnings.extend(components.iter().flat_map(Component::find_versioned_conflicts));
    resolved
}

/// The effective options of one job component.
struct Component<'a> {
    directives: &'a [&'a Directive],
    part_index: usize,
}

impl Component<'_> {
    fn get_directive(&self, name: &str) -> Option<&Directive> {
        let is_inherited = matches!(name, "time" | "mem");
        let is_applicable =
            |d: &Directive| d.part_index == self.part_index || d.part_index < self.part_index && is_inherited;
        let matching_directives = self.directives.iter().copied().filter(|d| d.name == name && is_applicable(d));
        matching_directives.max_by_key(|directive| directive.part_index)
    }

    fn get_text(&self, name: &str) -> Option<Text> {
        Some(self.get_directive(name)?.value.as_ref()?.text.clone())
    }

    fn get_count(&self, name: &str) -> Option<u32> {
        self.get_directive(name)?.value.as_ref()?.parse_count().filter(|count| *count > 0)
    }

    fn list_gpu_options(&self) -> impl Iterator<Item = (&Directive, Scope)> {
        gpus::GPU_OPTIONS.into_iter().filter_map(|(name, scope)| Some((self.get_directive(name)?, scope)))
    }

    fn get_gpus_per_scope(&self, target_scope: Scope) -> Option<u32> {
        let options = self.list_gpu_options().filter(|(_, scope)| *scope == target_scope);
        let sum_gpus = |option| {
            gpus::parse_gpu_requests(option).iter().map(gpus::GpuRequest::get_gpu_count).fold(0, u32::saturating_add)
        };
        options.map(|(option, _)| sum_gpus(option)).max().filter(|gpus| *gpus > 0)
    }

    fn get_node_range(&self) -> Option<(u32, u32)> {
        values::parse_node_range(self.get_directive("nodes")?.get_value_text())
    }

    fn get_node_topology(&self) -> [Option<u32>; 3] {
        let combined_counts = self
            .get_directive("extra-node-info")
            .and_then(|info| values::parse_node_info(info.get_value_text()))
            .unwrap_or_default();
        let separate_counts =
            ["sockets-per-node", "cores-per-socket", "threads-per-core"].map(|name| self.get_count(name));
        std::array::from_fn(|index| separate_counts[index].or(combined_counts[index]))
    }

    fn resolve_nodes_and_tasks(&self) -> (Option<u32>, u32) {
        let (explicit_tasks, tasks_per_node) = (self.get_count("ntasks"), self.get_count("ntasks-per-node"));
        let job_gpus = self.get_gpus_per_scope(Scope::Job);
        let infer_node_count = || {
            let nodelist = self.get_directive("nodelist").filter(|list| !list.get_value_text().contains('/'));
            let nodelist =
                nodelist.and_then(|list| u32::try_from(hostlist::count_hosts(list.get_value_text()).ok()?).ok());
            let nodes_from_gpus =
                job_gpus.zip(self.get_gpus_per_scope(Scope::Node)).map(|(gpus, per_unit)| gpus.div_ceil(per_unit));
            nodelist
                .or(nodes_from_gpus)
                .or(explicit_tasks.zip(tasks_per_node).map(|(tasks, per_unit)| tasks.div_ceil(per_unit)))
        };
        let range = self.get_node_range().or_else(|| infer_node_count().map(|nodes| (nodes, nodes)));
        let min_nodes = range.map_or(1, |(min_nodes, _)| min_nodes.max(1));
        let gpus = job_gpus.or(self.get_gpus_per_scope(Scope::Node).map(|per_unit| per_unit.saturating_mul(min_nodes)));
        let topology = self.get_node_topology();
        let tasks = explicit_tasks
            .or(tasks_per_node.map(|per_unit| per_unit.saturating_mul(min_nodes)))
            .or(gpus.zip(self.get_count("ntasks-per-gpu")).map(|(gpus, per_unit)| gpus.saturating_mul(per_unit)))
            .or(job_gpus.zip(self.get_gpus_per_scope(Scope::Task)).map(|(gpus, per_unit)| gpus.div_ceil(per_unit)))
            .unwrap_or_else(|| {
                let uses_topology = range.is_some() || self.get_directive("extra-node-info").is_some();
                topology.into_iter().flatten().filter(|_| uses_topology).fold(min_nodes, u32::saturating_mul)
            });
        let nodes = match range {
            Some((min_nodes, max_nodes)) if min_nodes == max_nodes => Some(min_nodes.min(tasks)),
            Some(_) if explicit_tasks != Some(1) => None,
            // Without a task count, Slurm may allocate the GPUs on several nodes and run one task on each.
            None if explicit_tasks.or(tasks_per_node).is_none() && job_gpus > Some(1) => None,
            _ => (tasks == 1 || explicit_tasks.is_none() && tasks_per_node.is_some()).then_some(1),
        };
        (nodes, tasks)
    }

    fn resolve_part(&self) -> RequestPart {
        let (nodes, tasks) = self.resolve_nodes_and_tasks();
        let min_node_count = nodes.or(self.get_node_range().map(|(min_nodes, _)| min_nodes)).unwrap_or(1);
        let sockets = self.get_node_topology()[0].unwrap_or(1).saturating_mul(min_node_count);
        let gpus = [(Scope::Job, 1), (Scope::Node, min_node_count), (Scope::Task, tasks), (Scope::Socket, sockets)]
            .into_iter()
            .find_map(|(scope, multiplier)| Some(self.get_gpus_per_scope(scope)?.saturating_mul(multiplier)))
            .or(self
                .get_count("ntasks")
                .zip(self.get_count("ntasks-per-gpu"))
                .map(|(tasks, per_unit)| tasks.div_ceil(per_unit)))
            .unwrap_or(0);
        let cpus_per_task = self
            .get_count("cpus-per-task")
            .or_else(|| find_tres_cpu_count(self.get_directive("tres-per-task")?)?.parse_count());
        let cpus = match self.get_count("cpus-per-gpu") {
            Some(per_unit) if gpus > 0 => per_unit.saturating_mul(gpus).max(tasks),
            _ if self.get_directive("overcommit").is_some() => {
                cpus_per_task.unwrap_or(1).saturating_mul(min_node_count)
            }
            _ => cpus_per_task.unwrap_or(1).saturating_mul(tasks),
        };
        let model = self
            .list_gpu_options()
            .flat_map(|(option, _)| gpus::parse_gpu_requests(option))
            .find_map(|gpu_request| gpu_request.model);
        RequestPart {
            nodes,
            tasks,
            cpus: cpus.max(self.get_count("mincpus").unwrap_or(0).saturating_mul(min_node_count)),
            gpus,
            gpu_type: model.filter(|_| gpus > 0).map(|model| model.text),
            memory: self.resolve_memory(),
            features: self.get_text("constraint").into_iter().collect(),
        }
    }

    fn resolve_layout(&self) -> Layout {
        let (nodes, tasks) = self.resolve_nodes_and_tasks();
        // sbatch converts `ppn` to a task count.
        let explicit_tasks_per_node = self
            .get_count("ntasks-per-node")
            .filter(|_| self.get_directive("ntasks-per-node").is_some_and(|d| d.raw_name.text != "ppn"));
        let node_range = self.get_node_range().filter(|_| nodes.is_none()).map(|(min_nodes, max_nodes)| {
            let max_nodes = if self.get_directive("ntasks").is_some() { max_nodes.min(tasks) } else { max_nodes };
            (min_nodes.max(tasks.div_ceil(explicit_tasks_per_node.unwrap_or(u32::MAX))).min(max_nodes), max_nodes)
        });
        let tasks_per_node = match (explicit_tasks_per_node, self.get_count("ntasks")) {
            (Some(explicit_tasks_per_node), None) => explicit_tasks_per_node,
            // With `--ntasks` it is an upper bound, so a node is only guaranteed the remainder from the other nodes.
            (Some(explicit_tasks_per_node), Some(_)) => {
                let other_node_count =
                    nodes.or(node_range.map(|(_, max_nodes)| max_nodes)).unwrap_or(tasks).saturating_sub(1);
                tasks
                    .saturating_sub(explicit_tasks_per_node.saturating_mul(other_node_count))
                    .min(explicit_tasks_per_node)
            }
            (None, _) => 0,
        };
        let task_gpus = self.get_gpus_per_scope(Scope::Task).map(|gpus| gpus.saturating_mul(tasks_per_node.max(1)));
        let gpus_per_node = self.get_gpus_per_scope(Scope::Node).max(task_gpus).unwrap_or(0);
        Layout { tasks_per_node, cpus_per_node: self.get_count("mincpus").unwrap_or(0), gpus_per_node, node_range }
    }

    fn resolve_one_thread_per_core(&self) -> Option<bool> {
        let is_one_task_per_core =
            self.get_count("ntasks-per-core") == Some(1) && self.get_count("cpus-per-task").unwrap_or(1) == 1;
        let hint = self.get_text("hint").map(|hint| !hint.eq_ignore_ascii_case("multithread"));
        self.get_node_topology()[2].map(|threads| threads == 1).or(is_one_task_per_core.then_some(true)).or(hint)
    }

    fn resolve_memory(&self) -> Option<MemoryRequest> {
        let option = MEMORY_OPTIONS.into_iter().find_map(|name| self.get_directive(name))?;
        Some(match (Bytes::parse(option.get_value_text(), Dialect::Slurm)?, &*option.name) {
            (Bytes(0), _) => MemoryRequest::All,
            (size, "mem") => MemoryRequest::PerNode(size),
            (size, "mem-per-cpu") => MemoryRequest::PerCpu(size),
            (size, _) => MemoryRequest::PerGpu(size),
        })
    }

    fn find_conflicts(&self, part: &RequestPart) -> Vec<ParseError> {
        let pairs = EXCLUSIVE_PAIRS
            .into_iter()
            .filter_map(|(first, second)| self.get_directive(first).zip(self.get_directive(second)));
        let mut errors: Vec<ParseError> = pairs
            .filter(|(first, second)| first.origin != Origin::Environment && second.origin != Origin::Environment)
            .map(|(first, second)| {
                let later = std::cmp::max_by_key(first, second, |directive| directive.span.as_ref().map(|s| s.start));
                ParseError::from_conflict(
                    later,
                    format!("sbatch refuses `{}` together with `{}`", first.format_option(), second.format_option()),
                )
            })
            .collect();
        let mut report_conflict = |name: &str, is_violated: bool, reason: &str| {
            let option = self.get_directive(name).filter(|_| is_violated);
            errors.extend(
                option
                    .map(|option| ParseError::from_conflict(option, format!("`{}` {reason}", option.format_option()))),
            );
        };
        let [job_gpus, gpus_per_node, gpus_per_task] =
            [Scope::Job, Scope::Node, Scope::Task].map(|scope| self.get_gpus_per_scope(scope));
        let is_indivisible = |per_unit: Option<u32>| {
            job_gpus.zip(per_unit).is_some_and(|(job_gpus, per_unit)| !job_gpus.is_multiple_of(per_unit))
        };
        let is_task_count_unset = job_gpus.is_none()
            && ["ntasks", "ntasks-per-node", "nodes"].iter().all(|name| self.get_directive(name).is_none());
        let parse_time_limit =
            |name| values::parse_time(self.get_directive(name)?.get_value_text()).filter(|time| time.0 > 0);
        let explicit_nodes = self.get_node_range().and(part.nodes);
        let min_node_count = explicit_nodes.or(self.get_node_range().map(|(min_nodes, _)| min_nodes.min(part.tasks)));
        let total_node_gpus = gpus_per_node.zip(explicit_nodes).map(|(per_unit, nodes)| per_unit.saturating_mul(nodes));
        // sbatch parses `--quiet`, `--verbose` and `--wrap` before the script, and ignores them in directives.
        let is_on_command_line =
            |name| self.get_directive(name).is_some_and(|option| option.origin == Origin::CommandLine);
        report_conflict(
            "quiet",
            is_on_command_line("quiet") && is_on_command_line("verbose"),
            "cannot go with `--verbose`",
        );
        report_conflict(
            "wrap",
            is_on_command_line("wrap"),
            "replaces the script, so sbatch refuses it together with one",
        );
        report_conflict("mem-per-gpu", part.gpus == 0, "needs a request for GPUs");
        report_conflict(
            "gpus-per-task",
            gpus_per_task.is_some() && is_task_count_unset,
            "needs `--ntasks` or `--gpus`",
        );
        report_conflict(
            "ntasks-per-gpu",
            part.gpus == 0 && is_task_count_unset,
            "needs a request for GPUs, or `--ntasks`",
        );
        let total_task_gpus =
            gpus_per_task.zip(self.get_count("ntasks")).map(|(per_unit, tasks)| per_unit.saturating_mul(tasks));
        let has_task_gpu_mismatch =
            job_gpus.zip(total_task_gpus).is_some_and(|(job_gpus, task_gpus)| job_gpus != task_gpus);
        report_conflict(
            "gpus",
            has_task_gpu_mismatch && !is_indivisible(gpus_per_task),
            "is not the tasks times the GPUs per task",
        );
        report_conflict("gpus-per-socket", self.get_node_topology()[0].is_none(), "needs `--sockets-per-node`");
        report_conflict("gpus", is_indivisible(gpus_per_node), "is not a multiple of the GPUs per node");
        report_conflict("gpus", is_indivisible(gpus_per_task), "is not a multiple of the GPUs per task");
        report_conflict("gpus", job_gpus.is_some() && job_gpus < min_node_count, "leaves a node with no GPU");
        let has_node_gpu_mismatch =
            job_gpus.zip(total_node_gpus).is_some_and(|(job_gpus, node_gpus)| job_gpus != node_gpus);
        report_conflict(
            "gpus",
            has_node_gpu_mismatch && !is_indivisible(gpus_per_node),
            "is not the nodes times the GPUs per node",
        );
        report_conflict(
            "time-min",
            parse_time_limit("time-min").zip(parse_time_limit("time")).is_some_and(|(min, max)| min > max),
            "is over `--time`",
        );
        errors
    }

    /// Returns the conflicts that only newer Slurm releases reject.
    fn find_versioned_conflicts(&self) -> Vec<ParseError> {
        let has_more_tasks_than_threads =
            self.get_count("threads-per-core").is_some_and(|threads| self.get_count("ntasks-per-core") > Some(threads));
        let has_gres_gpus = self.get_directive("gres").is_some_and(|gres| !gpus::parse_gpu_requests(gres).is_empty());
        let has_tres_cpus = self.get_directive("tres-per-task").and_then(find_tres_cpu_count).is_some();
        let is_arbitrary =
            self.get_directive("distribution").is_some_and(|option| option.get_value_text().starts_with("arbitrary"));
        let is_uneven_segment = self
            .get_count("segment")
            .zip(self.get_count("nodes"))
            .is_some_and(|(segment, nodes)| nodes > segment && !nodes.is_multiple_of(segment));
        let pairs = [
            ("26.05", "tres-per-task", "cpus-per-task", has_tres_cpus),
            ("26.05", "nodes", "distribution", is_arbitrary),
            ("26.05", "segment", "nodes", is_uneven_segment),
            ("23.02", "oversubscribe", "exclusive", true),
            ("23.02", "ntasks-per-core", "threads-per-core", has_more_tasks_than_threads),
            ("26.05", "gpus-per-node", "gres", has_gres_gpus),
        ];
        let get_explicit_directive =
            |name| self.get_directive(name).filter(|directive| directive.origin != Origin::Environment);
        let build_conflict = |(release, first, second, is_applicable): (&str, _, _, bool)| {
            let (first, second) =
                get_explicit_directive(first).zip(get_explicit_directive(second)).filter(|_| is_applicable)?;
            let message = format!(
                "from Slurm {release}, sbatch refuses `{}` with `{}`",
                first.format_option(),
                second.format_option()
            );
            Some(ParseError::from_conflict(first, message))
        };
        pairs.into_iter().filter_map(build_conflict).collect()
    }
}

/// Returns the CPU count in `option`, such as the `4` of `--tres-per-task=cpu=4`.
pub fn find_tres_cpu_count(option: &Directive) -> Option<Word> {
    let mut items = option.value.as_ref()?.split(b',').into_iter().map(|item| item.split_once(&['=', ':']));
    items.find(|(name, _)| name.text == "cpu")?.1
}
