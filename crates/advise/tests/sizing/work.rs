//! Sizing from runs of other work, from partial runs, and by what the site enforces.

use jobsize_core::usage::CommandUsage;
use jobsize_core::work::WorkField;

use super::*;

fn advise_from_variants(script: &Script, peaks_gib: &[f64]) -> Advice {
    let build_run = |(index, &peak): (usize, &f64)| make_run(script, &index.to_string(), 60, 1.0, peak);
    let jobs: Vec<Job> = peaks_gib.iter().enumerate().map(build_run).collect();
    advise_with_options(script, &jobs, RunMatch::Variant(WorkField::Arguments), &Site::default(), |_| ())
}

fn make_site(memory_metric: MemoryMetric) -> Site {
    let mut site = Site::default();
    site.accounting.memory_metric = Some(memory_metric);
    site
}

fn get_reasons(advice: &Advice) -> String {
    advice
        .lines
        .iter()
        .map(|line| &*line.reason)
        .chain(advice.findings.iter().map(|finding| &*finding.message))
        .collect()
}

#[test]
fn spread_of_other_work_decides() {
    let script = make_oversized_script();
    assert!(!advise_from_variants(&script, &[4.0, 4.0]).has_changes());
    assert_eq!(get_advised_totals(&advise_from_variants(&script, &[4.0, 4.0, 4.0])), (1, 7.0, 120));
    assert_eq!(get_advised_totals(&advise_from_variants(&script, &[0.5, 1.0, 6.0])).1, 32.0);
}

#[test]
fn summed_rss_counts_only_where_site_polls_it() {
    let script = make_oversized_script();
    let mut job = make_run(&script, "1", 60, 1.0, 2.0);
    job.used.memory = Some(Memory {
        upper_bound: Some(GIB * 12),
        ..Memory::from_total(Measurement::new_exact(GIB * 2, Source::Sampled), MemoryMetric::Pss)
    });
    for (metric, expected_gib) in
        [(MemoryMetric::Rss, 15.0), (MemoryMetric::Unknown, 15.0), (MemoryMetric::WithCache, 3.0)]
    {
        let advice =
            advise_with_options(&script, std::slice::from_ref(&job), RunMatch::SameScript, &make_site(metric), |_| ());
        assert_eq!(get_advised_totals(&advice).1, expected_gib, "{metric:?}");
    }
}

#[test]
fn figure_with_cache_raises_nothing_and_says_so() {
    let script = make_oversized_script();
    let jobs = [make_run(&script, "1", 60, 1.0, 29.5)];
    let advice = advise_with_options(&script, &jobs, RunMatch::SameScript, &make_site(MemoryMetric::WithCache), |_| ());
    assert!(
        get_advised_totals(&advice).1 == 32.0 && get_reasons(&advice).contains("includes file cache"),
        "{advice:?}"
    );
}

#[test]
fn reduction_that_hurt_is_undone() {
    let (before, after) = (make_oversized_script(), make_slurm_script("-c 8 --mem=2G -t 8:00:00", "./run"));
    let first = Job { submitted: Some(1), ..make_run(&before, "1", 60, 8.0, 1.0) };
    let second = Job { submitted: Some(2), ..make_run(&after, "2", 60, 8.0, 1.0) };
    for second in [Job { caveats: vec![Caveat::NeedsCache], ..second.clone() }, with_state(State::OutOfMemory, second)]
    {
        assert_eq!(get_advised_totals(&advise_with_defaults(&after, &[first.clone(), second])).1, 32.0);
    }
}

#[test]
fn observed_java_heap_bounds_reduction() {
    let script = make_slurm_script("--mem=32G -t 8:00:00", "wrapper in.bam");
    for (heap_bytes, expected_gib) in [(None, 8.0), (Some(GIB * 12), 15.0)] {
        let mut job = make_run(&script, "1", 60, 1.0, 1.0);
        job.used.commands.push(CommandUsage { program: "java".into(), heap_bytes, ..CommandUsage::default() });
        assert_eq!(get_advised_totals(&advise_with_defaults(&script, &[job])).1, expected_gib);
    }
}

#[test]
fn each_java_command_is_judged_by_its_own_heap() {
    let script = make_slurm_script("--mem=32G -t 8:00:00", "java -Xmx1g -jar a.jar\njava -jar b.jar");
    assert_eq!(get_advised_totals(&advise_with_defaults(&script, &[make_run(&script, "1", 60, 1.0, 4.0)])).1, 20.0);
    let script = make_slurm_script("--mem=32G -t 8:00:00", "java -Xmx28g -jar a.jar");
    let advice = advise_with_defaults(&script, &[make_run(&script, "1", 60, 1.0, 0.5)]);
    assert!(advice.findings.iter().any(|finding| finding.rule == "heap-too-large"), "{advice:?}");
}

#[test]
fn many_short_runs_are_evidence() {
    let script = make_oversized_script();
    let build_run = |index: u32| {
        let mut job = make_run(&script, &index.to_string(), 1, 0.1, 1.0);
        job.used.elapsed = Some(Seconds(12));
        job
    };
    for run_match in [RunMatch::SameScript, RunMatch::Similar] {
        let advise_from = |count| {
            advise_with_options(
                &script,
                &(0..count).map(build_run).collect::<Vec<_>>(),
                run_match,
                &Site::default(),
                |_| (),
            )
        };
        assert_eq!([2, 31].map(|count| get_advised_totals(&advise_from(count)).2), [480, 5]);
    }
}

#[test]
fn own_polling_frequency_validates_short_run() {
    for (option, expected_gib) in [("", 32.0), ("--acctg-freq=task=1", 2.0)] {
        let script = make_slurm_script(&format!("--mem=32G -t 30 {option}"), "./run");
        let mut job = Job { caveats: vec![Caveat::FewPolls], ..make_run(&script, "1", 1, 1.0, 1.0) };
        job.used.memory.as_mut().unwrap().peak.bound = Bound::AtLeast;
        assert_eq!(get_advised_totals(&advise_with_defaults(&script, &[job])).1, expected_gib);
    }
}

#[test]
fn repeated_timeout_suggests_expect_line() {
    let script = make_oversized_script();
    let jobs = ["1", "2", "3"].map(|id| with_state(State::Timeout, make_run(&script, id, 480, 1.0, 1.0)));
    let has_suggestion =
        |jobs| advise_with_defaults(&script, jobs).findings.iter().any(|finding| finding.rule == "repeated-ending");
    assert!(has_suggestion(&jobs[..]) && !has_suggestion(&jobs[..2]));
}

#[test]
fn timeout_of_similar_run_raises_only_same_request() {
    let script = make_oversized_script();
    let limit = script.request.walltime.unwrap();
    for (run_limit, expected_limit) in [(limit, limit * 2), (limit * 4, limit)] {
        let mut job = make_run(&script, "1", 60, 1.0, 2.0);
        (job.state, job.requested.seconds, job.used.elapsed) = (State::Timeout, Some(run_limit), Some(run_limit));
        let advice = advise_with_options(&script, &[job], RunMatch::Similar, &Site::default(), |_| ());
        assert_eq!(advice.request.walltime, Some(expected_limit));
    }
}

#[test]
fn time_that_estimator_keeps_is_not_called_right() {
    let script = make_oversized_script();
    let jobs = ["1", "2", "3"].map(|id| make_run(&script, id, 60, 1.0, 2.0));
    let advice = advise_with_options(&script, &jobs, RunMatch::Similar, &Site::default(), |_| ());
    assert!(get_reasons(&advice).contains("no cut is worth a risk"), "{}", get_reasons(&advice));
}
