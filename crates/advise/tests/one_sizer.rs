//! `audit` and `backtest` give the amounts that `advise` gives for the same runs.

mod histories;

use histories::generate_history;
use jobsize_advise::audit::{Auditor, RankBy};
use jobsize_advise::backtest::Replay;
use jobsize_advise::sizing::{Candidate, RunMatch, SizingInput, compute_advice};
use jobsize_advise::summary::infer_request;
use jobsize_core::{Job, Request, Resources, Site, State};
use jobsize_model::Risk;

fn advise_from(jobs: &[Job], tie: RunMatch, now: i64) -> Resources {
    let site = Site::default();
    let request = Request { name: Some("fit".into()), ..infer_request(&jobs[0], 1, &site) };
    let runs: Vec<Candidate> = jobs.iter().map(|job| Candidate::new(job, tie)).collect();
    compute_advice(&SizingInput { now, ..SizingInput::new(&request, &runs, &site) }).advised
}

#[test]
fn audit_matches_advise_in_any_order() {
    let (site, mut change_count) = (Site::default(), 0);
    for seed in 0..300 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut jobs = generate_history(&mut random);
        let has_varying_arguments = jobs.len() > 1 && seed % 3 == 0;
        for job in jobs.iter_mut().filter(|_| has_varying_arguments) {
            job.submission_mut().command_line = Some(format!("sbatch fit.sh {}", job.id));
        }
        let tie = if has_varying_arguments { RunMatch::Similar } else { RunMatch::Named };
        let expected = advise_from(&jobs, tie, jobs[jobs.len() - 1].ended.unwrap());
        random.shuffle(&mut jobs);
        let mut auditor = Auditor::new(&site, None);
        jobs.iter().for_each(|job| auditor.add(job.clone()));
        let change = auditor.finish(RankBy::All).workloads.pop().and_then(|workload| workload.change);
        change_count += usize::from(change.is_some());
        assert_eq!(change.map_or(jobs[0].requested, |change| change.advised), expected, "seed {seed}");
    }
    assert!(change_count > 200, "{change_count}");
}

#[test]
fn backtest_matches_advise_on_each_prefix() {
    for seed in 0..100 {
        let mut jobs = generate_history(&mut fastrand::Rng::with_seed(seed));
        jobs.truncate(60);
        let tie = if seed % 2 == 0 { RunMatch::SameScript } else { RunMatch::Similar };
        jobs.iter_mut()
            .filter(|_| tie == RunMatch::SameScript)
            .for_each(|job| job.submission_mut().work_digest = Some(7));
        let replayed = Replay::new(&jobs).recommend_requests(&Site::default(), Risk::default());
        for index in 1..jobs.len() {
            assert_eq!(
                replayed[index],
                advise_from(&jobs[..index], tie, jobs[index].submitted.unwrap()),
                "seed {seed}, job {index}"
            );
        }
    }
}

#[test]
fn kill_raises_its_limit_and_blocks_every_reduction() {
    for seed in 0..100 {
        let mut jobs = generate_history(&mut fastrand::Rng::with_seed(seed));
        let (current, state) = (jobs[0].requested, [State::OutOfMemory, State::Timeout][seed as usize % 2]);
        jobs.last_mut().unwrap().state = state;
        let next = advise_from(&jobs, RunMatch::Named, 0);
        assert!(
            next.mem_bytes
                >= current.mem_bytes.map(|limit| if state == State::OutOfMemory { limit * 2 } else { limit }),
            "seed {seed}"
        );
        assert!(
            next.seconds >= current.seconds.map(|limit| if state == State::Timeout { limit * 2 } else { limit }),
            "seed {seed}"
        );
        assert_eq!((next.cpus, next.gpus), (current.cpus, current.gpus), "seed {seed}");
    }
}
