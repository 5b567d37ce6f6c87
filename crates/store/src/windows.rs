//! Tracks the time ranges that have been synced from the scheduler.

use serde::{Deserialize, Serialize};

/// All jobs of `user` that were queued or running between the Unix times `from` and `to`. Serialized positionally; see
/// `format`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Window {
    pub cluster: String,
    /// `None` means all users.
    pub user: Option<String>,
    pub from: i64,
    pub to: i64,
}

impl Window {
    /// Returns the parts of this window that `synced` does not cover, in order.
    pub(crate) fn find_gaps<'a>(&self, synced: impl Iterator<Item = &'a Self>) -> Vec<Self> {
        // A site may hide other users' jobs, but never the caller's own, so an all-users window does not cover a
        // single-user window.
        let mut covered: Vec<_> = synced.filter(|synced_window| synced_window.has_same_scope(self)).collect();
        covered.sort();
        let (mut gaps, mut from) = (Vec::new(), self.from);
        for synced_window in covered {
            gaps.push(Self { from, to: synced_window.from.min(self.to), ..self.clone() });
            from = from.max(synced_window.to);
        }
        gaps.push(Self { from, ..self.clone() });
        gaps.retain(|gap| gap.from < gap.to);
        gaps
    }

    fn has_same_scope(&self, other: &Self) -> bool {
        self.cluster == other.cluster && self.user == other.user
    }
}

pub(crate) fn coalesce_windows(mut windows: Vec<Window>) -> Vec<Window> {
    windows.sort();
    windows.dedup_by(|next, previous| {
        let is_contiguous = previous.has_same_scope(next) && next.from <= previous.to;
        if is_contiguous {
            previous.to = previous.to.max(next.to);
        }
        is_contiguous
    });
    windows
}

#[cfg(test)]
mod tests {
    use super::*;

    fn create_window(user: &str, from: i64, to: i64) -> Window {
        Window { cluster: "c".into(), user: Some(user.into()), from, to }
    }

    #[test]
    fn gaps_exclude_only_same_user_windows() {
        let synced = [
            create_window("a", 30, 40),
            create_window("a", 10, 20),
            create_window("b", 0, 99),
            create_window("a", 70, 80),
        ];
        let gaps = create_window("a", 0, 50).find_gaps(synced.iter());
        assert_eq!(gaps, [create_window("a", 0, 10), create_window("a", 20, 30), create_window("a", 40, 50)]);
        assert_eq!(create_window("a", 12, 18).find_gaps(synced.iter()), []);
    }

    #[test]
    fn only_contiguous_same_user_windows_coalesce() {
        let windows = vec![
            create_window("a", 5, 9),
            create_window("a", 0, 5),
            create_window("a", 1, 2),
            create_window("a", 10, 11),
            create_window("b", 0, 3),
        ];
        assert_eq!(
            coalesce_windows(windows),
            [create_window("a", 0, 9), create_window("a", 10, 11), create_window("b", 0, 3)]
        );
    }
}
