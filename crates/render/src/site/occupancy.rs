//! The current occupancy of a cluster's nodes, by type or by node.

use std::io::{self, Write};

use jobsize_core::site::{Node, NodeType, format_host_list};
use jobsize_core::text::format_count;
use jobsize_core::{Bytes, Request, Site, Text};
use serde::Serialize;

use super::format_gpu_share;
use crate::csv::Writer;
use crate::style::{GREEN, UNKNOWN_PLACEHOLDER, wrap_text};
use crate::table::{Cell, Column, Table};

#[derive(Serialize)]
pub struct Occupancy {
    site: Text,
    by_node: bool,
    rows: Vec<Row>,
    /// Whether there is capacity for the script's request now; `None` without a script.
    fits_now: Option<bool>,
    #[serde(rename = "verdict")]
    fit_message: Option<String>,
}

#[derive(Serialize)]
struct Row {
    name: Text,
    node_type: Text,
    /// Set only for a single-node row.
    state: Option<Text>,
    nodes: usize,
    /// The number of nodes that accept jobs: not down, draining or reserved.
    nodes_up: usize,
    cpus: Option<u64>,
    cpus_used: Option<u64>,
    mem_bytes: Option<u64>,
    mem_used_bytes: Option<u64>,
    gpus: Option<u64>,
    gpus_used: Option<u64>,
    /// Free GPUs on nodes that accept jobs and have a free CPU.
    gpus_free: Option<u64>,
    gpu_share_cpus: Option<u32>,
    gpu_share_mem_bytes: Option<Bytes>,
    #[serde(rename = "nodes_with_room")]
    nodes_with_capacity: Option<usize>,
}

impl Row {
    /// Creates a row from `members`: each is a node, and whether it has capacity for the script's request.
    fn new(name: &Text, node_type: &NodeType, members: &[(&Node, Option<bool>)]) -> Self {
        let sum = |get_amount: fn(&Node) -> Option<u64>| {
            members.iter().try_fold(0u64, |sum, (node, _)| Some(sum.saturating_add(get_amount(node)?)))
        };
        let share = node_type.compute_gpu_share();
        Self {
            name: name.clone(),
            node_type: node_type.name.clone(),
            state: None,
            nodes: members.len(),
            nodes_up: members.iter().filter(|(node, _)| node.accepts_jobs).count(),
            cpus: sum(|node| node.hardware.count_cpus().map(u64::from)),
            cpus_used: sum(|node| node.used_cpus.map(u64::from)),
            mem_bytes: sum(|node| node.hardware.memory.map(|size| size.0)),
            mem_used_bytes: sum(|node| node.used_memory.map(|size| size.0)),
            gpus: sum(|node| node.hardware.count_gpus().map(u64::from)),
            gpus_used: sum(|node| node.count_used_gpus().map(u64::from)),
            gpus_free: sum(|node| {
                let usable = node.accepts_jobs && node.used_cpus < node.hardware.count_cpus();
                Some(u64::from(node.hardware.count_gpus()?.saturating_sub(node.count_used_gpus()?)) * u64::from(usable))
            }),
            gpu_share_cpus: share.map(|share| share.0),
            gpu_share_mem_bytes: share.and_then(|share| share.1),
            nodes_with_capacity: members.iter().map(|(_, capacity)| capacity.map(usize::from)).sum(),
        }
    }
}

impl Occupancy {
    pub fn new(site: &Site, nodes: &[(&Node, &NodeType)], request: Option<&Request>, by_node: bool) -> Self {
        let capacity = request.map(|request| site.compute_free_capacity(request, nodes));
        let member =
            |index: usize| (nodes[index].0, capacity.as_ref().map(|capacity| capacity.node_has_capacity[index]));
        let mut order: Vec<usize> = (0..nodes.len()).collect();
        let rows = if by_node {
            let row = |(index, (node, node_type)): (usize, &(&Node, &NodeType))| Row {
                state: Some(node.state.clone()),
                ..Row::new(&node.hardware.name, node_type, &[member(index)])
            };
            nodes.iter().enumerate().map(row).collect()
        } else {
            order.sort_by_key(|index| {
                (nodes[*index].1.count_gpus(), nodes[*index].1.count_cpus(), &nodes[*index].1.name)
            });
            let row = |indices: &[usize]| {
                let node_type = nodes[indices[0]].1;
                Row::new(&node_type.name, node_type, &indices.iter().map(|index| member(*index)).collect::<Vec<_>>())
            };
            order.chunk_by(|a, b| nodes[*a].1.name == nodes[*b].1.name).map(row).collect()
        };
        let fit_message = request.zip(capacity.as_ref()).map(|(request, capacity)| {
            let placement = site.compute_placement(request);
            let available_nodes =
                nodes.iter().zip(&capacity.node_has_capacity).filter(|(_, has_capacity)| **has_capacity);
            let available_nodes: Vec<&str> =
                available_nodes.map(|((node, _), _)| node.hardware.name.as_str()).collect();
            match (
                placement.violations.first(),
                placement.parts.iter().find(|part_placement| part_placement.is_impossible),
            ) {
                (Some(violation), _) => format!("It cannot run: {violation}."),
                (_, Some(part_placement)) => {
                    format!("It fits no node, even an empty one: {}.", part_placement.format_failure_reason())
                }
                _ if !capacity.is_sufficient => "There is no room for it now, so it would wait.".to_owned(),
                _ => {
                    let names =
                        Some(format_host_list(available_nodes.iter().copied())).filter(|names| names.len() < 50);
                    let location = names.unwrap_or_else(|| format_count(available_nodes.len(), "node"));
                    format!("It fits now, on {location}. Jobs ahead of it in the queue may still get there first.")
                }
            }
        });
        Self {
            site: site.name.clone(),
            by_node,
            rows,
            fits_now: capacity.map(|capacity| capacity.is_sufficient),
            fit_message,
        }
    }

    pub fn render_text(&self, width: usize) -> String {
        let mut table = Table::new([
            Column::new_left_aligned(if self.by_node { "node" } else { "type" }).with_truncation(),
            Column::new_left_aligned("type").with_truncation().with_priority(2),
            if self.by_node {
                Column::new_left_aligned("state").with_truncation()
            } else {
                Column::new_right_aligned("nodes up")
            },
            Column::new_right_aligned("CPUs used"),
            Column::new_right_aligned("GiB used").with_priority(8),
            Column::new_right_aligned("GPUs used").with_priority(9),
            Column::new_right_aligned("free").with_priority(3),
            Column::new_left_aligned("one GPU's share").with_priority(1),
            Column::new_right_aligned("room").with_priority(10),
        ]);
        let format_usage = |used: Option<u64>, total: Option<u64>| match total {
            Some(0) | None => String::new(),
            Some(total) => format!("{}/{total}", used.map_or(UNKNOWN_PLACEHOLDER.to_owned(), |used| used.to_string())),
        };
        let to_gib = |size: Option<u64>| size.map(|size| Bytes(size).as_gib().round() as u64);
        for row in &self.rows {
            table.add_row([
                Cell::from(&row.name),
                if self.by_node { row.node_type.as_str() } else { "" }.into(),
                row.state.as_ref().map_or_else(|| format!("{}/{}", row.nodes_up, row.nodes), Text::to_string).into(),
                format_usage(row.cpus_used, row.cpus).into(),
                format_usage(to_gib(row.mem_used_bytes), to_gib(row.mem_bytes)).into(),
                format_usage(row.gpus_used, row.gpus).into(),
                if row.gpus > Some(0) { Cell::from_option(row.gpus_free) } else { Cell::default() },
                row.gpu_share_cpus
                    .map(|cpus| format_gpu_share((cpus, row.gpu_share_mem_bytes)))
                    .unwrap_or_default()
                    .into(),
                match row.nodes_with_capacity {
                    None => Cell::default(),
                    Some(0) => "no".into(),
                    Some(_) if self.by_node => Cell::new_styled("yes", GREEN),
                    Some(nodes) => Cell::new_styled(format_count(nodes, "node"), GREEN),
                },
            ]);
        }
        let fit_message =
            self.fit_message.as_ref().map(|fit_message| format!("\n{}", wrap_text(fit_message, width, "")));
        table.render(width) + &fit_message.unwrap_or_default()
    }

    pub fn write_csv(&self, out: impl Write) -> io::Result<()> {
        let header = "name,node_type,state,nodes,nodes_up,cpus,cpus_used,mem_bytes,mem_used_bytes,gpus,gpus_used,\
                      gpus_free,gpu_share_cpus,gpu_share_mem_bytes,nodes_with_room";
        let mut csv = Writer::new(out, &header.split(',').collect::<Vec<_>>())?;
        for row in &self.rows {
            csv.push_text(&row.name).push_text(&row.node_type).push_text(row.state.as_deref().unwrap_or_default());
            csv.push_integer(Some(row.nodes)).push_integer(Some(row.nodes_up));
            for amount in
                [row.cpus, row.cpus_used, row.mem_bytes, row.mem_used_bytes, row.gpus, row.gpus_used, row.gpus_free]
            {
                csv.push_integer(amount);
            }
            csv.push_integer(row.gpu_share_cpus).push_integer(row.gpu_share_mem_bytes.map(|size| size.0));
            csv.push_integer(row.nodes_with_capacity).end_row()?;
        }
        csv.finish()
    }
}
