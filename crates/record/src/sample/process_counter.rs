//! A cumulative counter over a changing set of processes.

/// Reaping a child adds its usage to its parent's counters. This counts that usage once, and retains it if the child is
/// never reaped.
#[derive(Default)]
pub struct ProcessCounter {
    pub total: u64,
    /// Usage already in `total` but not yet in a parent's counters: from the previous tick, and from the current one.
    pending: [u64; 2],
    reaped: u64,
}

impl ProcessCounter {
    pub fn add_usage(&mut self, amount: u64) {
        self.total += amount;
    }

    /// Registers `amount` as the usage of an exited process that a monitored parent may reap.
    pub fn add_exited_usage(&mut self, amount: u64) {
        self.pending[1] += amount;
    }

    pub fn add_reaped_usage(&mut self, amount: u64) {
        self.reaped += amount;
    }

    /// Ends a tick. Usage still pending after two ticks expires, because the parent ignores SIGCHLD.
    pub fn finalize_tick(&mut self) {
        let [older, newer] = self.pending;
        let unmatched = std::mem::take(&mut self.reaped).saturating_sub(older);
        self.total += unmatched.saturating_sub(newer);
        self.pending = [newer.saturating_sub(unmatched), 0];
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn child_reaped_within_two_ticks_is_counted_once() {
        for (delay_ticks, expected_total) in [(0, 12), (1, 12), (2, 22)] {
            let mut counter = ProcessCounter::default();
            counter.add_usage(10);
            counter.finalize_tick();
            counter.add_exited_usage(10);
            (0..delay_ticks).for_each(|_| counter.finalize_tick());
            counter.add_reaped_usage(12);
            counter.finalize_tick();
            assert_eq!(counter.total, expected_total, "after two ticks, reaped usage is attributed to another child");
        }
    }
}
