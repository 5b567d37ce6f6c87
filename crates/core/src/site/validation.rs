//! Finds values in a profile that are well-formed, but cannot be what was meant.

use super::{Limits, Pattern, Site, SummaryField};

/// A larger headroom is a percentage that was written as a fraction.
const MAX_HEADROOM: f64 = 4.0;

/// A message, and the text that marks its line in the profile.
pub(super) type Problem = (String, String);

impl Site {
    pub(super) fn find_problem(&self) -> Option<Problem> {
        self.find_dashed_option()
            .or_else(|| self.find_unknown_queue())
            .or_else(|| self.find_empty_time_range())
            .or_else(|| self.find_excessive_headroom())
            .or_else(|| self.find_unknown_group())
    }

    fn find_dashed_option(&self) -> Option<Problem> {
        let policies = [Some(&self.policy), self.policy.arrays.as_deref()].into_iter().flatten();
        let name = policies.flat_map(|policy| policy.options.keys()).find(|name| name.starts_with("--"))?;
        Some((format!("write the option `{name}` without its dashes"), name.to_string()))
    }

    /// Returns whether `queues` is the site's complete list, so that any other name is a mistake.
    pub fn lists_all_queues(&self) -> bool {
        !self.queues.is_empty() && !self.unlisted_queues
    }

    pub(super) fn is_unknown_queue(&self, name: &str) -> bool {
        self.lists_all_queues() && self.find_queue(name).is_none()
    }

    fn find_unknown_queue(&self) -> Option<Problem> {
        let name = self.nodes.iter().flat_map(|node| &node.queues).find(|name| self.is_unknown_queue(name))?;
        Some((format!("a node type names the queue `{name}`, which is not in `queues`"), name.to_string()))
    }

    fn find_empty_time_range(&self) -> Option<Problem> {
        let queue_limits = self.queues.iter().map(|queue| &queue.limits);
        let mut all_limits = queue_limits.chain([&self.limits, &self.policy.limits]).chain(self.qos.values());
        let (min, max) = all_limits
            .find_map(|limits: &Limits| limits.min_time.zip(limits.max_time).filter(|(min, max)| min > max))?;
        Some((format!("`min_time` ({min}) is above `max_time` ({max})"), "min_time".into()))
    }

    fn find_excessive_headroom(&self) -> Option<Problem> {
        let values = [("memory_room", self.sizing.memory_headroom), ("time_room", self.sizing.time_headroom)];
        let (key, _) = values.into_iter().find(|(_, value)| *value > Some(MAX_HEADROOM))?;
        Some((format!("`{key}` is a fraction of at most {MAX_HEADROOM}: write 0.2 for 20%"), key.into()))
    }

    fn find_unknown_group(&self) -> Option<Problem> {
        let patterns = self.summaries.iter().flat_map(|format| format.patterns.iter().chain(&format.start_pattern));
        let find_in = |pattern: &Pattern| {
            let regex = pattern.compile(true).ok()?;
            regex.capture_names().flatten().find(|name| SummaryField::from_name(name).is_none()).map(str::to_owned)
        };
        let name = patterns.filter_map(find_in).next()?;
        Some((format!("the group `{name}` is not a field of a summary"), format!("<{name}>")))
    }
}
