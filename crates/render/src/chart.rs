//! Text charts: gauges, time series and x/y plots.

use jobsize_advise::summary::{Graph, format_metric_value};
use jobsize_core::Seconds;
use jobsize_core::series::Metric;
use unicode_width::UnicodeWidthStr;

use crate::style::{BOLD, CYAN, DIM, apply_style};

const BLOCK_CHARACTERS: [char; 9] = [' ', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
/// The width left of the axis, sufficient for a value such as "1023 MiB".
const AXIS_LABEL_WIDTH: usize = 10;
const MAX_CHART_WIDTH: usize = 100;

/// Renders a bar filled to `fraction`, with a marker after `target`.
pub fn render_bar(fraction: f64, target: Option<f64>, width: usize) -> String {
    let to_cell_count = |fraction: f64| ((fraction * width as f64).round() as usize).min(width);
    let filled = to_cell_count(fraction).max(usize::from(fraction >= 0.005));
    let mut bar: Vec<char> = (0..width).map(|cell| if cell < filled { '█' } else { '░' }).collect();
    match target {
        Some(target) => bar.insert(to_cell_count(target), '|'),
        None => bar.push(if filled == width { '█' } else { '░' }),
    }
    bar.into_iter().collect()
}

/// Renders `values` as `height` rows, top row first. Zero is the lowest block; a missing value is a space.
fn render_columns(values: &[Option<f64>], y_max: f64, height: usize) -> Vec<String> {
    let to_eighths = |value: f64| ((value / y_max * (8 * height) as f64).round() as usize).clamp(1, 8 * height);
    let cell =
        |row: usize, value: Option<f64>| BLOCK_CHARACTERS[value.map_or(0, to_eighths).saturating_sub(8 * row).min(8)];
    (0..height).rev().map(|row| values.iter().map(|&value| cell(row, value)).collect()).collect()
}

pub fn render_histogram(counts: &[u32]) -> String {
    let values: Vec<_> = counts.iter().map(|&count| (count > 0).then_some(f64::from(count))).collect();
    render_columns(&values, counts.iter().copied().max().unwrap_or(1).into(), 1).concat().replace(' ', "·")
}

/// Returns one value for each of `width` equal intervals. Memory uses the maximum, because limits apply to peaks.
fn resample_graph(graph: &Graph, width: usize) -> Vec<Option<f64>> {
    let keep_peaks = matches!(graph.metric, Metric::Memory | Metric::GpuMemory);
    let interval = graph.node.get_duration() / width as f64;
    let mut cells = vec![(0.0, 0.0, 0.0f32); width];
    for bucket in graph.node.iter_buckets(graph.track) {
        let first = ((bucket.start / interval) as usize).min(width - 1);
        let last = ((bucket.end / interval).ceil() as usize).clamp(first + 1, width);
        for (index, (weighted_sum, total_duration, peak)) in cells.iter_mut().enumerate().take(last).skip(first) {
            let overlap =
                (bucket.end.min((index + 1) as f64 * interval) - bucket.start.max(index as f64 * interval)).max(1e-9);
            *weighted_sum += f64::from(bucket.value.mean) * overlap;
            *total_duration += overlap;
            *peak = peak.max(bucket.value.max);
        }
    }
    cells
        .into_iter()
        .map(|(weighted_sum, total_duration, peak)| {
            (total_duration > 0.0).then(|| if keep_peaks { peak.into() } else { weighted_sum / total_duration })
        })
        .collect()
}

fn compute_y_max(graph: &Graph) -> f64 {
    graph.limit.unwrap_or(0.0).max(graph.summary.max).max(1.0)
}

/// Renders `graph` in one line of `width` columns.
pub fn render_sparkline(graph: &Graph, width: usize) -> String {
    render_columns(&resample_graph(graph, width.max(1)), compute_y_max(graph), 1).concat()
}

/// Renders `graph` under a heading with its mean, max and last value.
pub fn render_series(graph: &Graph, width: usize, height: usize) -> String {
    let value = |value| format_metric_value(graph.metric, value);
    let (summary, y_max) = (graph.summary, compute_y_max(graph));
    let limit = graph.limit.filter(|_| graph.metric != Metric::GpuBusy).map(|limit| format!(" of {}", value(limit)));
    let statistics = format!("mean {}  max {}  last {}", value(summary.mean), value(summary.max), value(summary.last));
    let title = graph.format_label() + &limit.unwrap_or_default();
    let width = width.clamp(AXIS_LABEL_WIDTH + 12, MAX_CHART_WIDTH);
    let gap = match width.checked_sub(title.width() + statistics.width()) {
        Some(gap @ 2..) => " ".repeat(gap),
        _ => "\n  ".into(),
    };
    let mut text = format!("{}{gap}{statistics}\n", apply_style(BOLD, &title));
    for (row, line) in
        render_columns(&resample_graph(graph, width - AXIS_LABEL_WIDTH - 2), y_max, height).iter().enumerate()
    {
        let scale = if row == 0 { value(y_max) } else { String::new() };
        text += &format!(
            "{}{}\n",
            apply_style(DIM, &format!("{scale:>AXIS_LABEL_WIDTH$} │")),
            apply_style(CYAN, line.trim_end())
        );
    }
    text
}

/// Renders the time axis for a [`render_series`] chart of the same `width`.
pub fn render_time_axis(seconds: f64, width: usize) -> String {
    let end = format!(" {}", Seconds(seconds.round() as u64).format_duration());
    let length = width.clamp(AXIS_LABEL_WIDTH + 12, MAX_CHART_WIDTH) - AXIS_LABEL_WIDTH - 2;
    apply_style(DIM, &format!("{:AXIS_LABEL_WIDTH$} └{end:─>length$}", "")) + "\n"
}

/// Points drawn with one marker. Later lines are drawn over earlier ones.
pub struct Line<'a> {
    pub name: &'a str,
    pub marker: char,
    /// Whether to interpolate linearly between consecutive points.
    pub is_connected: bool,
    pub points: Vec<(f64, f64)>,
}

/// An x/y plot whose y axis starts at zero. Each point's x value is labelled if the label fits.
pub struct Plot<'a> {
    pub x_name: &'a str,
    pub y_name: &'a str,
    /// Whether the x axis is logarithmic, for counts that double.
    pub log_x: bool,
    pub lines: Vec<Line<'a>>,
}

impl Plot<'_> {
    /// Renders the plot. Returns an empty string if it has no finite points.
    pub fn render(&self, width: usize, height: usize) -> String {
        let (width, height) = (width.clamp(AXIS_LABEL_WIDTH + 12, 72) - AXIS_LABEL_WIDTH - 2, height.max(2));
        let scale_x = |x: f64| if self.log_x { x.ln() } else { x };
        let is_finite_point = |point: &(f64, f64)| scale_x(point.0).is_finite() && point.1.is_finite();
        let iter_points = || self.lines.iter().flat_map(|line| &line.points).copied().filter(is_finite_point);
        let Some(x_min) = iter_points().map(|point| scale_x(point.0)).reduce(f64::min) else { return String::new() };
        let x_max = iter_points().map(|point| scale_x(point.0)).fold(x_min, f64::max);
        let y_max = iter_points().map(|point| point.1).fold(0.0, f64::max);
        let to_column = |x: f64| ((scale_x(x) - x_min) / (x_max - x_min) * (width - 1) as f64).round() as usize;

        let mut grid = vec![vec![' '; width]; height];
        for line in &self.lines {
            let points: Vec<_> =
                line.points.iter().copied().filter(is_finite_point).map(|(x, y)| (to_column(x), y)).collect();
            let interpolated_points = points.windows(2).filter(|_| line.is_connected).flat_map(|pair| {
                let ((start_x, start_y), (end_x, end_y)) = (pair[0], pair[1]);
                (start_x..end_x)
                    .map(move |x| (x, start_y + (end_y - start_y) * (x - start_x) as f64 / (end_x - start_x) as f64))
            });
            for (x, y) in interpolated_points.chain(points.iter().copied()) {
                grid[height - 1 - ((y / y_max).clamp(0.0, 1.0) * (height - 1) as f64).round() as usize][x] =
                    line.marker;
            }
        }

        let legend: String = self.lines.iter().map(|line| format!("   {} {}", line.marker, line.name)).collect();
        let mut text = format!("{}{}\n", apply_style(BOLD, self.y_name), apply_style(DIM, &legend));
        for (index, row) in grid.iter().enumerate() {
            let scale = [(0, y_max), (height - 1, 0.0)]
                .iter()
                .find(|tick| tick.0 == index)
                .map(|tick| format_tick_label(tick.1));
            let axis = apply_style(DIM, &format!("{:>AXIS_LABEL_WIDTH$} │", scale.unwrap_or_default()));
            text += &format!("{axis}{}\n", apply_style(CYAN, String::from_iter(row).trim_end()));
        }
        let mut xs: Vec<f64> = iter_points().map(|point| point.0).collect();
        xs.sort_by(f64::total_cmp);
        let mut ticks = String::new();
        for x in xs {
            let label = format_tick_label(x);
            let start = to_column(x).saturating_sub(label.len() / 2).min(width.saturating_sub(label.len()));
            if ticks.is_empty() || start > ticks.len() {
                ticks = format!("{ticks:start$}{label}");
            }
        }
        let axis = apply_style(DIM, &format!("{:AXIS_LABEL_WIDTH$} └{}", "", "─".repeat(width)));
        text + &axis + "\n" + &apply_style(DIM, &format!("{:>AXIS_LABEL_WIDTH$}  {ticks}", self.x_name)) + "\n"
    }
}

fn format_tick_label(value: f64) -> String {
    if value.abs() >= 1e7 { format!("{value:.1e}") } else { ((value * 100.0).round() / 100.0).to_string() }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use jobsize_advise::summary::build_graphs;
    use jobsize_core::series::{BucketStats, NodeSeries};
    use jobsize_core::{Job, Series};

    use super::*;
    use crate::style::strip_styles;

    fn build_recorded_job(metric: Metric, values: impl IntoIterator<Item = Option<f32>>) -> Job {
        let track: Vec<_> = values.into_iter().map(|value| value.map(BucketStats::from)).collect();
        let ends = (1..=track.len()).map(|end| end as f64).collect();
        let node = NodeSeries { bucket_ends: ends, tracks: [(metric, track)].into(), ..Default::default() };
        Job { series: Some(Arc::new(Series { nodes: vec![node] })), ..Default::default() }
    }

    #[test]
    fn bar_marks_target_and_shows_nonzero_usage() {
        assert_eq!(render_bar(0.5, Some(0.8), 10), "█████░░░|░░");
        assert_eq!(render_bar(0.01, None, 4), "█░░░░");
        assert_eq!(render_bar(7.0, Some(0.5), 4), "██|██");
    }

    #[test]
    fn missing_sample_renders_differently_from_zero() {
        let job = build_recorded_job(Metric::BusyCores, [Some(0.0), None, Some(4.0), Some(8.0)]);
        assert_eq!(render_sparkline(&build_graphs(&job)[0], 4), "▁ ▄█");
    }

    #[test]
    fn downsampling_preserves_memory_spike() {
        let job = build_recorded_job(
            Metric::Memory,
            (0..1000).map(|second| Some(if second == 550 { 8192.0 } else { 1024.0 })),
        );
        assert_eq!(render_sparkline(&build_graphs(&job)[0], 10), "▁▁▁▁▁█▁▁▁▁");
        assert!(
            strip_styles(&render_series(&build_graphs(&job)[0], 60, 3)).contains("mean 1 KiB  max 8 KiB  last 1 KiB")
        );
    }

    #[test]
    fn log_axis_spaces_powers_of_two_evenly() {
        let line = Line {
            name: "measured",
            marker: '●',
            is_connected: false,
            points: vec![(1.0, 0.0), (2.0, 1.0), (4.0, 2.0)],
        };
        let plot = Plot { x_name: "cores", y_name: "speed-up", log_x: true, lines: vec![line] };
        let expected = "speed-up   ● measured
         2 │          ●
           │     ●
         0 │●
           └───────────
     cores  1    2    4\n";
        assert_eq!(strip_styles(&plot.render(23, 3)), expected);
    }

    #[test]
    fn extreme_points_do_not_panic() {
        let mut random = fastrand::Rng::with_seed(3);
        let extreme_values = [0.0, -1.0, 1.0, 2.0, 1e300, -1e308, 1e308, f64::NAN, f64::INFINITY];
        for _ in 0..2000 {
            let points = (0..random.usize(..4))
                .map(|_| (extreme_values[random.usize(..9)], extreme_values[random.usize(..9)]))
                .collect();
            let lines = vec![Line { name: "", marker: '·', is_connected: true, points }];
            let text = Plot { x_name: "x", y_name: "y", log_x: random.bool(), lines }.render(60, 5);
            assert!([0, 8].contains(&text.lines().count()));
        }
    }
}
