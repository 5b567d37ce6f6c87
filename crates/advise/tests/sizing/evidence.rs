//! Run classification and its effect on advice.

use super::*;

#[test]
fn short_outlier_is_excluded_but_bounds_memory() {
    let script = make_oversized_script();
    let advice =
        advise_with_defaults(&script, &[make_run(&script, "1", 60, 8.0, 4.0), make_run(&script, "2", 3, 1.0, 16.0)]);
    assert_eq!(advice.runs[1].role, RunRole::Excluded);
    assert_eq!(get_advised_totals(&advice), (8, 20.0, 120));
}

#[test]
fn very_short_run_reduces_nothing() {
    let script = make_oversized_script();
    let mut job = make_run(&script, "1", 1, 0.1, 0.1);
    job.used.elapsed = Some(Seconds(6));
    assert!(!advise_with_defaults(&script, &[job]).has_changes());
}

#[test]
fn requeued_attempts_merge_but_reused_ids_do_not() {
    let script = make_oversized_script();
    let make_attempt = |state, submitted, gib| Job {
        state,
        submitted: Some(submitted),
        ended: Some(submitted + 3600),
        ..make_run(&script, "7", 60, 8.0, gib)
    };
    assert_eq!(
        get_advised_totals(&advise_with_defaults(
            &script,
            &[make_attempt(State::Requeued, 0, 16.0), make_attempt(State::Completed, 3600, 1.0)]
        )),
        (8, 20.0, 210)
    );
    assert_eq!(
        get_advised_totals(&advise_with_defaults(
            &script,
            &[make_attempt(State::Completed, 0, 16.0), make_attempt(State::Completed, 9_000_000, 1.0)]
        ))
        .2,
        105
    );
}

#[test]
fn kill_after_completed_run_blocks_reductions() {
    let script = make_oversized_script();
    let advice = advise_with_defaults(
        &script,
        &[make_run(&script, "1", 10, 1.0, 1.0), with_state(State::OutOfMemory, make_run(&script, "2", 5, 1.0, 3.0))],
    );
    assert_eq!(get_advised_totals(&advice), (8, 64.0, 480));
}

#[test]
fn memory_stays_above_oom_kill_limit() {
    let (small, raised) = (make_slurm_script("--mem=8G -t 60", "./run"), make_slurm_script("--mem=16G -t 60", "./run"));
    let killed = with_state(State::OutOfMemory, make_run(&small, "1", 5, 1.0, 3.0));
    assert_eq!(
        get_advised_totals(&advise_with_defaults(&raised, &[killed.clone(), make_run(&raised, "2", 30, 1.0, 3.0)])).1,
        16.0
    );
    assert_eq!(
        get_advised_totals(&advise_with_defaults(&raised, &[killed, make_run(&raised, "2", 30, 1.0, 9.0)])).1,
        12.0
    );
}

#[test]
fn timeout_before_completed_runs_raises_nothing() {
    let script = make_oversized_script();
    let mut jobs = vec![with_state(State::Timeout, make_run(&script, "1", 480, 8.0, 8.0))];
    jobs.extend(["2", "3", "4"].map(|id| make_run(&script, id, 20, 8.0, 8.0)));
    assert_eq!(get_advised_totals(&advise_with_defaults(&script, &jobs)), (8, 10.0, 480));
}

#[test]
fn crash_counts_as_oom_only_near_limit() {
    let script = make_oversized_script();
    let make_crashed_run =
        |gib| Job { signal: Some(11), ..with_state(State::Failed, make_run(&script, "1", 30, 1.0, gib)) };
    assert_eq!(get_advised_totals(&advise_with_defaults(&script, &[make_crashed_run(31.0)])), (8, 64.0, 480));
    assert!(!advise_with_defaults(&script, &[make_crashed_run(3.0)]).has_changes());
}

#[test]
fn log_summary_at_limit_counts_as_killed() {
    let script = make_pbs_script("select=1:ncpus=8:mem=32gb,walltime=1:00:00", "./run");
    let make_summary_run = |minutes, gib| Job {
        requested: Default::default(),
        caveats: vec![Caveat::StatusAssumed],
        ..make_run(&script, "1", minutes, 1.0, gib)
    };
    assert_eq!(get_advised_totals(&advise_with_defaults(&script, &[make_summary_run(61, 1.0)])), (8, 32.0, 120));
    assert_eq!(get_advised_totals(&advise_with_defaults(&script, &[make_summary_run(10, 32.0)])), (8, 64.0, 60));
    assert_eq!(get_advised_totals(&advise_with_defaults(&script, &[make_summary_run(10, 1.0)])), (1, 2.0, 20));
}

#[test]
fn changed_workload_reduction_requires_work_factor() {
    let script = make_oversized_script();
    let jobs = [make_run(&script, "1", 60, 8.0, 8.0)];
    let advise_with_work_factor = |work_factor| {
        advise_with_options(
            &script,
            &jobs,
            RunMatch::Changed(jobsize_core::work::WorkField::Commands),
            &Site::default(),
            |input| input.work_factor = work_factor,
        )
    };
    assert!(!advise_with_work_factor(None).has_changes());
    assert_eq!(get_advised_totals(&advise_with_work_factor(Some(2.0))), (8, 20.0, 210));
}

#[test]
fn larger_input_scales_lower_bounds() {
    let script = make_oversized_script();
    let make_run_with_input = |id: u32| {
        let mut job = make_run(&script, &id.to_string(), 20, 8.0, 2.0);
        job.submission_mut().input_bytes = Some(GIB);
        job
    };
    let jobs: Vec<Job> = (0..200).map(make_run_with_input).collect();
    let advice = advise_with_options(&script, &jobs, RunMatch::SameScript, &Site::default(), |input| {
        input.input_bytes = Some(GIB * 10)
    });
    let (_, gib, minutes) = get_advised_totals(&advice);
    assert!(gib >= 20.0 && minutes >= 200, "{advice:#?}");
}

#[test]
fn name_matched_runs_get_more_headroom() {
    let script = make_oversized_script();
    let make_jobs =
        |run_count: u32| Vec::from_iter((0..run_count).map(|id| make_run(&script, &id.to_string(), 20, 1.0, 2.0)));
    let advise_from_similar = |run_count| {
        get_advised_totals(&advise_with_options(
            &script,
            &make_jobs(run_count),
            RunMatch::Similar,
            &Site::default(),
            |_| (),
        ))
    };
    assert!(advise_from_similar(1).2 > get_advised_totals(&advise_with_defaults(&script, &make_jobs(1))).2);
    let (cpus, gib, minutes) = advise_from_similar(300);
    assert!(cpus == 8 && (2.0..16.0).contains(&gib) && (20..240).contains(&minutes), "{:?}", advise_from_similar(300));
}

#[test]
fn own_runs_override_sibling_runs() {
    let script = make_oversized_script();
    let killed = with_state(State::OutOfMemory, make_run(&script, "2", 5, 1.0, 30.0));
    let own_run = make_run(&script, "1", 60, 8.0, 8.0);
    let runs = [Candidate::new(&own_run, RunMatch::SameScript), Candidate::new(&killed, RunMatch::Sibling)];
    assert_eq!(
        get_advised_totals(&sizing::compute_advice(&SizingInput::for_script(&script, &runs, &Site::default()))),
        (8, 10.0, 120)
    );
}

#[test]
fn unrelated_jobs_reduce_only_time_when_numerous() {
    let script = make_slurm_script("-J new -c 8 --mem=32G -t 8:00:00", "./run");
    let jobs: Vec<Job> = (0..500).map(|id| make_run(&script, &id.to_string(), 20, 1.0, 2.0)).collect();
    let (cpus, gib, minutes) =
        get_advised_totals(&advise_with_options(&script, &jobs, RunMatch::Unrelated, &Site::default(), |_| ()));
    assert!((cpus, gib) == (8, 32.0) && (20..480).contains(&minutes), "{minutes}");
    assert!(!advise_with_options(&script, &jobs[..99], RunMatch::Unrelated, &Site::default(), |_| ()).has_changes());
}

#[test]
fn gpu_model_mismatch_blocks_reduction() {
    for (requested_model, run_model, minutes) in [
        ("t4", "h100", 480),
        ("a10", "NVIDIA A100-SXM4-40GB", 480),
        ("a100_1g.10gb", "a100", 480),
        ("rtx_4090", "nvidia_geforce_rtx_4090", 60),
        ("h100", "NVIDIA H100 NVL", 60),
        ("fast", "h100", 60),
    ] {
        let script = make_slurm_script(&format!("--gpus={requested_model}:1 -t 8:00:00"), "./run");
        let job = Job { gpu_type: run_model.into(), ..make_run(&script, "1", 30, 1.0, 1.0) };
        assert_eq!(get_advised_totals(&advise_with_defaults(&script, &[job])).2, minutes, "{requested_model}");
    }
}
