//! Selects jobs by time, user, name and state.

use jobsize_core::{Job, State};
use jobsize_sched::UserFilter;
use jobsize_sched::queue::RETRY_JOB_NAME;

/// The default accepts every job. Times are Unix seconds.
#[derive(Clone, Debug, Default)]
pub struct Filter {
    pub since: Option<i64>,
    pub until: Option<i64>,
    pub user: Vec<String>,
    /// Whether the scheduler is queried for every user's jobs.
    pub all_users: bool,
    /// A pattern in which `*` matches any text.
    pub name: Option<String>,
    pub state: Vec<State>,
}

impl Filter {
    /// Returns whether `job` passes the filter. A job without timestamps passes `--since` and `--until`.
    pub fn accepts_job(&self, job: &Job) -> bool {
        let start_time = job.started.or(job.submitted).or(job.ended);
        let end_time = job.ended.or(start_time.filter(|_| job.state.has_ended()));
        self.since.zip(end_time).is_none_or(|(since_time, end_time)| end_time >= since_time)
            && self.until.zip(start_time).is_none_or(|(until_time, start_time)| start_time <= until_time)
            && (self.user.is_empty() || self.user.iter().any(|user| *user == job.user))
            && self.accepts_name(&job.name)
            && (self.state.is_empty() || self.state.contains(&job.state))
    }

    /// Like [`Self::accepts_job`], for a list of the user's jobs. The internal jobs of `--retry` are listed only when
    /// `--name` selects them.
    pub fn lists_job(&self, job: &Job) -> bool {
        self.accepts_job(job) && (job.name != RETRY_JOB_NAME || self.name.as_deref() == Some(RETRY_JOB_NAME))
    }

    pub fn accepts_name(&self, name: &str) -> bool {
        self.name.as_ref().is_none_or(|pattern| matches_glob(pattern, name))
    }

    pub fn to_users(&self) -> UserFilter {
        match (self.all_users, &self.user[..]) {
            (true, _) => UserFilter::All,
            (_, []) => UserFilter::Current,
            (_, names) => UserFilter::Named(names.to_vec()),
        }
    }
}

fn matches_glob(pattern: &str, name: &str) -> bool {
    let Some((prefix, rest)) = pattern.split_once('*') else { return pattern == name };
    let (middle, suffix) = rest.rsplit_once('*').unwrap_or(("", rest));
    let infix = name.strip_prefix(prefix).and_then(|name| name.strip_suffix(suffix));
    infix
        .and_then(|infix| middle.split('*').try_fold(infix, |remainder, part| Some(remainder.split_once(part)?.1)))
        .is_some()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn glob_star_matches_any_substring() {
        assert!(matches_glob("train", "train") && matches_glob("tr*n*2", "train-2") && matches_glob("*", ""));
        assert!(!matches_glob("train", "train-2") && !matches_glob("ab*ba", "aba"));
    }
}
