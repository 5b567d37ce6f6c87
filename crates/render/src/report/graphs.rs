//! Renders a recorded job's time series: primary metrics as charts, the others as sparklines.

use jobsize_advise::summary::{Graph, build_graphs, format_metric_value};
use jobsize_core::Job;
use jobsize_core::series::Metric;
use jobsize_core::text::format_count;

use crate::chart;
use crate::style::{BOLD, CYAN, apply_style, format_amount, wrap_text};
use crate::table::{Cell, Column, Table};

const MAX_NODE_COUNT: usize = 8;
const MAX_CHART_COUNT: usize = 6;
const CHART_HEIGHT: usize = 4;

pub(crate) fn is_primary_metric(graph: &Graph) -> bool {
    matches!(graph.metric, Metric::BusyCores | Metric::Memory | Metric::GpuBusy | Metric::GpuMemory)
}

/// Returns whether `graph` is so far below its limit that its chart would be a single line.
fn is_flat(graph: &Graph) -> bool {
    graph.limit.is_some_and(|limit| graph.summary.max < 0.04 * limit)
}

pub(super) fn render_graphs(job: &Job, width: usize) -> String {
    let graphs = build_graphs(job);
    let nodes: Vec<&[Graph]> = graphs.chunk_by(|a, b| std::ptr::eq(a.node, b.node)).collect();
    let show_full_charts =
        nodes.len() == 1 && graphs.iter().filter(|graph| is_primary_metric(graph)).count() <= MAX_CHART_COUNT;
    let mut text = String::new();
    for &node in nodes.iter().take(MAX_NODE_COUNT) {
        text += "\n";
        if nodes.len() > 1 {
            text += &format!("{}\n", apply_style(BOLD, &format!("Node {}", node[0].host)));
        }
        let (charted, remaining): (Vec<&Graph>, Vec<&Graph>) =
            node.iter().partition(|graph| show_full_charts && is_primary_metric(graph) && !is_flat(graph));
        for graph in &charted {
            text += &chart::render_series(graph, width, CHART_HEIGHT);
        }
        if let Some(graph) = charted.last() {
            text += &chart::render_time_axis(graph.node.get_duration(), width);
            text += if remaining.is_empty() { "" } else { "\n" };
        }
        let is_displayed = |graph: &&Graph| {
            nodes.len() == 1 || is_primary_metric(graph) || nodes.len() == 2 && graph.summary.max > 0.0
        };
        text += &render_sparklines(remaining.into_iter().filter(is_displayed), width);
    }
    if let Some(omitted_count @ 1..) = nodes.len().checked_sub(MAX_NODE_COUNT) {
        text += &wrap_text(
            &format!("And {} more; --json has their figures.", format_count(omitted_count, "node")),
            width,
            "",
        );
    }
    let gpus = job.series.iter().flat_map(|series| &series.nodes).flat_map(|node| &node.gpus);
    if let Some(joules) = gpus.filter_map(|gpu| gpu.energy_joules).reduce(|a, b| a + b) {
        text += &format!("\nGPU energy: {} Wh\n", format_amount(joules / 3600.0));
    }
    text
}

/// Renders a sparkline with the mean, max and last value for each of `graphs`. Returns an empty string if there are
/// none.
pub(crate) fn render_sparklines<'a>(graphs: impl Iterator<Item = &'a Graph<'a>>, width: usize) -> String {
    let titles = ["mean", "max", "last"].map(Column::new_right_aligned);
    let mut table = Table::new(
        [Column::new_left_aligned(""), Column::new_left_aligned("").with_priority(0)].into_iter().chain(titles),
    )
    .with_indent(2);
    let mut has_rows = false;
    for graph in graphs {
        let values = [graph.summary.mean, graph.summary.max, graph.summary.last];
        let line = chart::render_sparkline(graph, width.saturating_sub(56).clamp(10, 44));
        let cells = values.map(|value| Cell::from(format_metric_value(graph.metric, value)));
        table.add_row([Cell::from(graph.format_label()), Cell::new_styled(line, CYAN)].into_iter().chain(cells));
        has_rows = true;
    }
    if has_rows { table.render(width) } else { String::new() }
}
