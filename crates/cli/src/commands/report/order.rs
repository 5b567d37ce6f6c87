//! Sorts jobs and selects the top rows in bounded memory.

use std::cmp::Ordering;

use jobsize_advise::summary::{Efficiency, JobRow, Resource, Totals};
use jobsize_core::Job;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum SortOrder {
    Id,
    Name,
    User,
    /// Kills and failures first
    State,
    /// Newest first
    Start,
    /// Longest first
    #[value(alias = "elapsed")]
    Time,
    /// Lowest CPU use first
    #[value(alias = "cpus")]
    Cpu,
    /// Lowest memory use first
    #[value(alias = "mem")]
    Memory,
    /// Lowest GPU use first
    #[value(alias = "gpus")]
    Gpu,
    /// Most unused hours first
    #[value(alias = "waste")]
    Unused,
}

impl SortOrder {
    /// Returns the sort rank of `job`: lowest first, unknown last. Equal ranks are ordered by text, then by ID.
    fn compute_rank(self, job: &Job) -> f64 {
        let efficiency = |resource| {
            Efficiency::from_job(job).get_ratio(resource).and_then(|efficiency| efficiency.get_reliable_value())
        };
        let rank = match self {
            Self::Id | Self::Name | Self::User => None,
            Self::State => Some(-f64::from(job.state as u8)),
            Self::Start => job.started.or(job.submitted).or(job.ended).map(|time| -(time as f64)),
            Self::Time => job.used.elapsed.map(|elapsed| -elapsed.as_hours()),
            Self::Cpu => efficiency(Resource::Cpu),
            Self::Memory => efficiency(Resource::Memory),
            Self::Gpu => efficiency(Resource::Gpu),
            Self::Unused => Some(-Totals::from_jobs([job]).get_unused_hours().to_core_hour_equivalent()),
        };
        rank.unwrap_or(f64::INFINITY)
    }

    fn compare(self, (a_rank, a): &(f64, Box<JobRow>), (b_rank, b): &(f64, Box<JobRow>)) -> Ordering {
        let (a, b) = (&a.job, &b.job);
        let get_id_key = |job: &Job| {
            (job.get_number().parse::<u64>().ok(), job.get_array_index(), job.get_component_index(), job.started)
        };
        a_rank.total_cmp(b_rank).then_with(|| match self {
            Self::Name => a.name.cmp(&b.name).then_with(|| get_id_key(a).cmp(&get_id_key(b))),
            Self::User => a.user.cmp(&b.user).then_with(|| get_id_key(a).cmp(&get_id_key(b))),
            Self::Start => get_id_key(b).cmp(&get_id_key(a)),
            _ => get_id_key(a).cmp(&get_id_key(b)),
        })
    }
}

/// The first `limit` rows by `order`. Without `order`: the newest rows, newest last.
pub struct TopRows {
    order: Option<SortOrder>,
    limit: usize,
    ranked_rows: Vec<(f64, Box<JobRow>)>,
}

impl TopRows {
    pub fn new(order: Option<SortOrder>, limit: usize) -> Self {
        Self { order, limit, ranked_rows: Vec::new() }
    }

    pub fn push(&mut self, row: JobRow) {
        let order = self.order.unwrap_or(SortOrder::Start);
        self.ranked_rows.push((order.compute_rank(&row.job), Box::new(row)));
        if self.ranked_rows.len() / 2 > self.limit {
            self.ranked_rows.select_nth_unstable_by(self.limit, |a, b| order.compare(a, b));
            self.ranked_rows.truncate(self.limit);
        }
    }

    pub fn finish(mut self) -> Vec<JobRow> {
        self.ranked_rows.sort_by(|a, b| self.order.unwrap_or(SortOrder::Start).compare(a, b));
        self.ranked_rows.truncate(self.limit);
        if self.order.is_none() {
            self.ranked_rows.reverse();
        }
        self.ranked_rows.into_iter().map(|(_, row)| *row).collect()
    }
}
