//! Renders the list of profiles, and one profile with the origin of each value.

use std::io::{self, Write};

use jobsize_core::site::{Limits, Profile, Queue};
use jobsize_core::{Dialect, Site, Text};
use serde::Serialize;
use serde_json::{Value, json};

use super::{format_gpu_share, format_gpus};
use crate::csv::Writer;
use crate::style::{BOLD, apply_style, wrap_text};
use crate::table::{Cell, Column, Table};

#[derive(Serialize)]
pub struct ProfileListEntry {
    pub name: String,
    pub dialect: Option<Dialect>,
    pub description: Option<Text>,
    pub source: String,
    #[serde(rename = "in_force")]
    pub is_active: bool,
}

fn get_scheduler_name(dialect: Option<Dialect>) -> &'static str {
    dialect.map_or("", |dialect| dialect.syntax().display_name)
}

impl ProfileListEntry {
    fn get_cells(&self) -> [&str; 4] {
        [&self.name, get_scheduler_name(self.dialect), self.description.as_deref().unwrap_or_default(), &self.source]
    }
}

pub fn render_profile_list(sites: &[ProfileListEntry], active_name: &str, width: usize) -> String {
    let [name, scheduler, description, source] =
        ["name", "scheduler", "description", "from"].map(Column::new_left_aligned);
    let mut table = Table::new([name, scheduler, description.with_wrapping(), source.with_truncation()]);
    sites.iter().for_each(|site| table.add_row(site.get_cells()));
    let footer = match active_name {
        "" => "None is in force. Choose one with --site NAME or JOBSIZE_SITE.".to_owned(),
        name => format!("In force: {name}. See it with `jobsize site show`."),
    };
    format!("{}\n{}", table.render(width), wrap_text(&footer, width, ""))
}

pub fn write_profile_list_csv(out: impl Write, sites: &[ProfileListEntry]) -> io::Result<()> {
    let mut csv = Writer::new(out, &["name", "scheduler", "description", "source"])?;
    for site in sites {
        site.get_cells().into_iter().fold(&mut csv, Writer::push_text).end_row()?;
    }
    csv.finish()
}

/// Returns each key that is set in `site`, with its value and origin.
fn collect_values(site: &Site) -> impl Iterator<Item = [String; 3]> {
    let with_origin = |(key, value): (String, String)| {
        let origin = get_origin(site, &key).to_owned();
        [key, value, origin]
    };
    let values = Profile::from_site(site, "").flatten_values().into_iter();
    values.filter(|(key, _)| !["nodes", "queues"].contains(&key.as_str())).map(with_origin)
}

fn get_origin<'a>(site: &'a Site, key: &str) -> &'a str {
    site.origins.get(key).map_or("default", Text::as_str)
}

pub fn render_profile(site: &Site, width: usize) -> String {
    if site.origins.is_empty() {
        let advice = "Nothing is known of this cluster: no scheduler answered, and no profile is in force. \
                      Advice is still safe. `jobsize site detect` says why the scheduler gave no answer, \
                      and `jobsize site list` names the profiles.";
        return wrap_text(advice, width, "");
    }
    let description = site.description.as_ref().map(|description| format!(": {description}")).unwrap_or_default();
    let mut text =
        apply_style(BOLD, &format!("{}{description}", if site.name.is_empty() { "This site" } else { &site.name }))
            + "\n";
    let describe_origin = |key: &str| match get_origin(site, key) {
        Profile::LIVE_ORIGIN => "the live scheduler",
        other => other,
    };
    let format_heading = |title: &str, key: &str, partial: bool| {
        format!(
            "\n{}",
            wrap_text(
                &format!("{title}{}, from {}", if partial { " (not all)" } else { "" }, describe_origin(key)),
                width,
                ""
            )
        )
    };
    if !site.nodes.is_empty() {
        text += &(format_heading("Node types", "nodes", site.unlisted_nodes) + &build_node_table(site).render(width));
    }
    if !site.queues.is_empty() {
        text += &(format_heading("Queues and their limits", "queues", site.unlisted_queues)
            + &build_queue_table(site).render(width));
    }
    let mut settings: Vec<_> = collect_values(site).filter(|[key, ..]| key != "name" && key != "description").collect();
    settings.retain(|[.., origin]| origin != "default");
    settings.sort_by(|a, b| a[2].cmp(&b[2]));
    for group in settings.chunk_by(|a, b| a[2] == b[2]) {
        let mut table =
            Table::new([Column::new_left_aligned(""), Column::new_left_aligned("").with_wrapping()]).with_indent(2);
        group.iter().for_each(|[key, value, _]| table.add_row([key, value]));
        text += &(format_heading("Settings", &group[0][0], false) + &table.render(width));
    }
    text
}

fn build_node_table(site: &Site) -> Table {
    let mut table = Table::new([
        Column::new_left_aligned("type").with_truncation(),
        Column::new_right_aligned("nodes").with_priority(6),
        Column::new_right_aligned("cores").with_priority(9),
        Column::new_right_aligned("memory").with_priority(8),
        Column::new_left_aligned("GPUs").with_wrapping().with_priority(7),
        Column::new_left_aligned("one GPU's share").with_priority(2),
        Column::new_left_aligned("select with").with_priority(3),
    ])
    .with_indent(2);
    for node in &site.nodes {
        table.add_row([
            Cell::from(&node.name),
            Cell::from_option(node.count),
            Cell::from_option(node.cores.map(|cores| match node.get_threads_per_core() {
                1 => cores.to_string(),
                threads => format!("{cores} x {threads}"),
            })),
            Cell::from_option(node.memory),
            format_gpus(node).into(),
            node.compute_gpu_share().map(format_gpu_share).unwrap_or_default().into(),
            node.format_selector(site.dialect.unwrap_or_default()).unwrap_or_default().into(),
        ]);
    }
    table
}

fn format_range<T: ToString>(min_value: Option<T>, max_value: Option<T>) -> String {
    match (min_value.map(|min_value| min_value.to_string()), max_value.map(|max_value| max_value.to_string())) {
        (Some(min_value), Some(max_value)) => format!("{min_value} to {max_value}"),
        (Some(min_value), None) => format!("from {min_value}"),
        (None, max_value) => max_value.unwrap_or_default(),
    }
}

fn format_queue_notes(queue: &Queue) -> String {
    let notes = [
        queue.default.then(|| "default".to_owned()),
        (!queue.routes_to.is_empty()).then(|| format!("routes to {}", queue.routes_to.join(", "))),
        queue.exclusive.then(|| "whole nodes".to_owned()),
        queue.default_time.map(|time| format!("{} if no time is given", time.format_duration())),
        queue.memory.default_per_cpu.map(|size| format!("{size} a CPU by default")),
        queue.memory.max_per_cpu.map(|size| format!("at most {size} a CPU")),
        queue.billing.as_ref().map(|_| "own billing weights".to_owned()),
    ];
    notes.into_iter().flatten().collect::<Vec<_>>().join("; ")
}

fn build_queue_table(site: &Site) -> Table {
    let build_limit_column = |title, priority| Column::new_right_aligned(title).with_priority(priority);
    let limits = [
        build_limit_column("time", 9),
        build_limit_column("nodes", 5),
        build_limit_column("CPUs", 8),
        build_limit_column("memory", 7),
        build_limit_column("GPUs", 6),
    ];
    let columns =
        [Column::new_left_aligned("queue")]
            .into_iter()
            .chain(limits)
            .chain([Column::new_left_aligned("notes").with_wrapping().with_priority(1)]);
    let mut table = Table::new(columns).with_indent(2);
    for queue in &site.queues {
        let queue_limits = &queue.limits;
        table.add_row([
            queue.name.to_string(),
            format_range(
                queue_limits.min_time.map(|time| time.format_duration()),
                queue_limits.max_time.map(|time| time.format_duration()),
            ),
            format_range(queue_limits.min_nodes, queue_limits.max_nodes),
            format_range(queue_limits.min_cpus, queue_limits.max_cpus),
            format_range(queue_limits.min_memory, queue_limits.max_memory),
            format_range(queue_limits.min_gpus, queue_limits.max_gpus),
            format_queue_notes(queue),
        ]);
    }
    table
}

pub fn write_profile_csv(out: impl Write, site: &Site) -> io::Result<()> {
    let mut csv = Writer::new(out, &["key", "value", "origin"])?;
    for row in collect_values(site) {
        row.iter().fold(&mut csv, |csv, cell| csv.push_text(cell)).end_row()?;
    }
    csv.finish()
}

/// Returns `site` as JSON. Node types and queues have amounts in bytes and seconds; `profile` has every key in profile
/// syntax.
pub fn build_profile_json(site: &Site) -> Value {
    let limits_to_json = |queue_limits: &Limits| {
        let min_value = json!({
            "nodes": queue_limits.min_nodes, "cpus": queue_limits.min_cpus, "gpus": queue_limits.min_gpus,
            "mem_bytes": queue_limits.min_memory, "seconds": queue_limits.min_time,
        });
        let max_value = json!({
            "nodes": queue_limits.max_nodes, "cpus": queue_limits.max_cpus, "gpus": queue_limits.max_gpus,
            "mem_bytes": queue_limits.max_memory, "seconds": queue_limits.max_time,
        });
        (min_value, max_value)
    };
    let nodes = site.nodes.iter().map(|node| {
        let gpus =
            node.gpus.iter().map(|gpu| json!({"model": gpu.model, "count": gpu.count, "vram_bytes": gpu.get_vram()}));
        json!({
            "name": node.name, "count": node.count, "cores": node.cores, "cpus": node.count_cpus(), "mem_bytes": node.memory,
            "gpus": gpus.collect::<Vec<_>>(), "features": node.features, "queues": node.queues,
            "constraint": node.constraint, "partition": node.partition,
        })
    });
    let queues = site.queues.iter().map(|queue| {
        let (min, max) = limits_to_json(&queue.limits);
        json!({"name": queue.name, "default": queue.default, "default_seconds": queue.default_time, "min": min, "max": max})
    });
    json!({
        "name": Some(&site.name).filter(|name| !name.is_empty()), "dialect": site.dialect, "target": site.get_target(),
        "node_types": nodes.collect::<Vec<_>>(), "queues": queues.collect::<Vec<_>>(),
        "profile": site, "origins": site.origins,
    })
}
