//! Audit tests on synthetic jobs with known waste.

use jobsize_core::job::Caveat;
use jobsize_core::usage::Bound;
use jobsize_core::{Bytes, Dialect, Seconds, State};

use super::*;
use crate::diagnose::tests::{make_gpu_site, make_job, with_gpus};

fn run_audit_on_site(site: &Site, jobs: impl IntoIterator<Item = Job>) -> Audit {
    let mut auditor = Auditor::new(site, None);
    jobs.into_iter().for_each(|job| auditor.add(job));
    auditor.finish(RankBy::All)
}

fn run_audit(jobs: impl IntoIterator<Item = Job>) -> Audit {
    run_audit_on_site(&Site::default(), jobs)
}

fn get_reclaimable(audit: &Audit) -> [f64; 3] {
    audit.total.metrics.reclaimable.to_array()
}

fn get_directives(audit: &Audit) -> &[String] {
    &audit.workloads[0].change.as_ref().unwrap().directives
}

#[test]
fn reclaimable_excludes_headroom() {
    let audit = run_audit([make_job(16, 1.0, 64, 8.0), make_job(16, 1.0, 64, 7.0)]);
    assert_eq!(get_reclaimable(&audit), [2.0 * 15.0, 2.0 * 54.0, 0.0]);
    assert_eq!(audit.total.patterns, [Pattern::Serial, Pattern::UnusedMemory]);
    assert_eq!(get_directives(&audit), ["#SBATCH --ntasks=1", "#SBATCH --cpus-per-task=1", "#SBATCH --mem=10G"]);
}

#[test]
fn well_sized_job_reclaims_nothing() {
    let audit = run_audit([make_job(8, 6.8, 16, 12.0)]);
    assert_eq!((get_reclaimable(&audit), audit.workloads.len()), ([0.0; 3], 0));
}

#[test]
fn request_covers_largest_run() {
    let make_named_job = |n, peak| Job { name: format!("align_{n}").into(), ..make_job(1, 1.0, 64, peak) };
    assert_eq!(
        get_reclaimable(&run_audit((0..50).map(|n| make_named_job(n, if n == 7 { 60.0 } else { 2.0 })))),
        [0.0; 3]
    );
}

#[test]
fn rare_outlier_is_omitted_except_in_array() {
    let make_runs = |format_id: fn(u32) -> String| {
        (0..300).map(move |n| Job { id: format_id(n).into(), ..make_job(1, 1.0, 64, if n == 7 { 55.0 } else { 7.0 }) })
    };
    let separate = run_audit(make_runs(|n| n.to_string()));
    let change = separate.workloads[0].change.as_ref().unwrap();
    assert!(
        (9.0..=10.0).contains(&change.advised.mem_bytes.unwrap().as_gib()) && change.larger_run_count == 1,
        "{change:?}"
    );
    assert_eq!(get_reclaimable(&run_audit(make_runs(|n| format!("5_{n}")))), [0.0; 3]);
}

#[test]
fn unmeasured_gpus_are_unknown_not_zero() {
    let mut job = make_job(1, 1.0, 8, 7.0);
    job.requested.gpus = Some(2);
    assert_eq!(run_audit([job]).total.metrics.get_known_reclaimable(), [Some(0.0), Some(0.0), None]);
}

#[test]
fn unmeasured_short_or_failed_runs_reclaim_nothing() {
    let make_oversized_job = || make_job(16, 1.0, 64, 2.0);
    let mut unmeasured = make_oversized_job();
    unmeasured.used.memory.as_mut().unwrap().peak.bound = Bound::AtLeast;
    unmeasured.used.cpu = None;
    let mut short = make_job(16, 0.005, 64, 2.0);
    short.used.elapsed = Some(Seconds(20));
    let whole_node = Job { caveats: vec![Caveat::WholeNodes], ..make_oversized_job() };
    for job in [unmeasured, short, whole_node, Job { state: State::Failed, ..make_oversized_job() }] {
        assert_eq!(get_reclaimable(&run_audit([job])), [0.0; 3]);
    }
    assert_eq!(
        get_reclaimable(&run_audit([make_oversized_job(), Job { state: State::OutOfMemory, ..make_oversized_job() }]))
            [1],
        0.0
    );
}

#[test]
fn ranks_and_hardware_threads_are_retained() {
    assert_eq!(get_reclaimable(&run_audit([Job { tasks: Some(32), ..make_job(32, 4.0, 8, 7.0) }]))[0], 0.0);
    assert_eq!(get_reclaimable(&run_audit([Job { specified_cpus: Some(1), ..make_job(2, 1.0, 8, 7.0) }]))[0], 0.0);
    let smt = run_audit([Job { specified_cpus: Some(8), ..make_job(16, 1.0, 8, 7.0) }]);
    assert_eq!(get_reclaimable(&smt)[0], 14.0);
    assert_eq!(get_directives(&smt), ["#SBATCH --ntasks=1", "#SBATCH --cpus-per-task=1", "#SBATCH --mem=8G"]);
}

#[test]
fn cpu_reduction_fits_bursts_in_time_limit() {
    let mut bursty = make_job(32, 4.0, 8, 7.0);
    bursty.requested.seconds = Some(Seconds::MINUTE * 90);
    let advised = run_audit([bursty]).workloads[0].change.as_ref().unwrap().advised;
    assert!(advised.cpus == Some(4) && advised.seconds >= Some(Seconds::HOUR * 15 / 8), "{advised:?}");
}

#[test]
fn gpu_jobs_match_gpu_patterns() {
    let site = make_gpu_site();
    assert_eq!(
        get_reclaimable(&run_audit_on_site(&site, [with_gpus(make_job(16, 1.0, 128, 6.0), &[0.7], 40)])),
        [0.0; 3]
    );
    let idle = run_audit_on_site(&site, [with_gpus(make_job(4, 1.0, 32, 6.0), &[0.9, 0.0, 0.0, 0.0], 40)]);
    assert_eq!((get_reclaimable(&idle), &idle.total.patterns[..]), ([0.0, 0.0, 3.0], &[Pattern::IdleGpus][..]));
    let over_share = run_audit_on_site(&site, [with_gpus(make_job(160, 4.0, 32, 6.0), &[0.9], 40)]);
    assert!(over_share.workloads[0].issues[0].message.contains("kept 3 other GPUs"));
    assert_eq!(
        run_audit_on_site(&site, [with_gpus(make_job(4, 1.0, 32, 6.0), &[0.1], 4)]).total.patterns,
        [Pattern::LargeGpu]
    );
}

#[test]
fn idle_fragmented_and_large_nodes_are_detected() {
    let audit_layout = |nodes, tasks, mut job: Job| {
        (job.requested.nodes, job.tasks) = (Some(nodes), Some(tasks));
        job.used.memory.as_mut().unwrap().max_per_node = Bytes::GIB * 3;
        run_audit([job])
    };
    let idle = audit_layout(4, 1, make_job(128, 31.5, 16, 3.0));
    assert_eq!((get_reclaimable(&idle), &idle.total.patterns[..]), ([96.0, 12.0, 0.0], &[Pattern::IdleNodes][..]));
    assert_eq!(audit_layout(4, 8, make_job(8, 7.9, 16, 12.0)).total.patterns, [Pattern::Fragmented]);
    assert_eq!(audit_layout(4, 128, make_job(128, 127.0, 16, 12.0)).total.patterns, []);
    assert_eq!(audit_layout(1, 1, make_job(1, 1.0, 1000, 3.0)).total.patterns, [Pattern::LargeMemory]);
}

#[test]
fn kills_and_short_jobs_are_counted_across_requests() {
    let make_oom_job = |gib| Job { state: State::OutOfMemory, ..make_job(1, 1.0, gib, 1.0) };
    assert_eq!(run_audit([make_oom_job(1), make_oom_job(2)]).total.patterns, []);
    let repeated = run_audit([make_oom_job(1), make_oom_job(2), make_oom_job(3), make_oom_job(4)]);
    assert_eq!((repeated.patterns[0].pattern, repeated.patterns[0].job_count), (Pattern::RepeatedKills, 4));
    let mut short_job = make_job(1, 0.0, 1, 0.8);
    short_job.used.elapsed = Some(Seconds(5));
    assert!(!run_audit(vec![short_job.clone(); 99]).total.patterns.contains(&Pattern::ShortJobs));
    assert_eq!(run_audit(vec![short_job; 100]).total.patterns[0], Pattern::ShortJobs);
}

#[test]
fn billing_uses_site_weights_or_lower_bound() {
    let make_billed_job = |units| Job { billing: Some(units), ..make_job(16, 1.0, 20, 8.0) };
    assert_eq!(run_audit([make_billed_job(16)]).total.metrics.reclaimable_billing, Some(15.0));
    assert_eq!(run_audit([make_billed_job(100)]).total.metrics.reclaimable_billing, Some(50.0));
    let site = Site::parse("name = 'x'\n[billing]\ncpu = 1\nmemory_gib = 0.5").unwrap();
    let weighted_metrics = run_audit_on_site(&site, [make_job(16, 1.0, 20, 8.0)]).total.metrics;
    assert!((weighted_metrics.reclaimable_billing.unwrap() - 20.0).abs() < 1e-9);
    assert_eq!(run_audit([make_job(16, 1.0, 20, 8.0)]).total.metrics.allocated_billing, None);
}

#[test]
fn directives_use_job_dialect() {
    let mut job = Job { dialect: Dialect::Pbs, ..make_job(16, 1.0, 64, 8.0) };
    job.requested.seconds = Some(Seconds::DAY);
    assert_eq!(get_directives(&run_audit([job])), ["#PBS -l select=1:ncpus=1:mem=10gb", "#PBS -l walltime=02:00:00"]);
}

#[test]
fn job_is_assigned_to_period_by_end_time() {
    let site = Site::default();
    let mut auditor = Auditor::new(&site, Some(Period { since: 1000, until: 1999 }));
    for ended in [-1, 0, 999, 1000, 2000] {
        auditor.add(Job { ended: Some(ended), ..make_job(2, 1.0, 8, 7.0) });
    }
    let total = auditor.finish(RankBy::All).total;
    assert_eq!((total.metrics.job_count, total.previous.unwrap().job_count), (1, 2));
}

#[test]
fn group_eviction_preserves_totals() {
    let site = Site::default();
    let mut auditor = Auditor::new(&site, None);
    let mut job = make_job(2, 1.0, 8, 7.0);
    for n in 0..MAX_GROUP_COUNT + 100 {
        job.name = n.to_string().bytes().map(|digit| char::from(digit + 49)).collect();
        auditor.add(job.clone());
        assert!(auditor.current.groups.len() <= MAX_GROUP_COUNT);
    }
    let audit = auditor.finish(RankBy::All);
    assert!(audit.is_approximate);
    assert_eq!(get_reclaimable(&audit)[0], (MAX_GROUP_COUNT + 100) as f64);
}

#[test]
fn split_request_gets_no_change() {
    let make_named_job = |name: &str, peak| Job { name: name.into(), ..make_job(1, 1.0, 64, peak) };
    let encode_as_letters = |n: usize| n.to_string().bytes().map(|digit| char::from(digit + 49)).collect::<String>();
    let filler_jobs = (0..MAX_GROUP_COUNT).map(|n| make_named_job(&encode_as_letters(n), 60.0));
    let audit = run_audit(
        [make_named_job("split", 2.0), make_named_job("whole", 2.0)]
            .into_iter()
            .chain(filler_jobs)
            .chain([make_named_job("split", 60.0)]),
    );
    let find_workload = |name: &str| audit.workloads.iter().find(|workload| workload.entry.name == name).unwrap();
    assert!(find_workload("split").change.is_none() && find_workload("split").issues.is_empty());
    assert_eq!(find_workload("whole").change.as_ref().unwrap().directives, ["#SBATCH --mem=3G"]);
}

#[test]
fn advice_covers_every_run_and_raises_the_limit_that_killed_one() {
    use State::{Cancelled, Completed, Failed, OutOfMemory, Timeout};
    let mut rng = fastrand::Rng::with_seed(5);
    for _ in 0..300 {
        let (cpus, gib) = (rng.u32(1..64), rng.u32(1..300));
        let run = |_| {
            let base_job = make_job(cpus, rng.f64() * f64::from(cpus), gib, rng.f64() * f64::from(gib));
            Job { state: [Completed, Completed, Failed, Cancelled, Timeout, OutOfMemory][rng.usize(..6)], ..base_job }
        };
        let runs: Vec<Job> = (0..3).map(run).collect();
        let audit = run_audit(runs.clone());
        let Some(change) = audit.workloads.first().and_then(|workload| workload.change.as_ref()) else { continue };
        let (current, advised) = (change.current, change.advised);
        assert!(advised.cpus <= current.cpus);
        assert!(!change.directives.is_empty(), "{change:?}");
        for run in runs {
            assert!(advised.mem_bytes >= run.used.get_peak_memory() && advised.seconds > run.used.elapsed);
            match run.state {
                Completed => assert!(f64::from(advised.cpus.unwrap()) + 0.06 >= run.used.compute_busy_cores().unwrap()),
                OutOfMemory => assert!(advised.mem_bytes > current.mem_bytes, "{change:?}"),
                Timeout => assert!(advised.seconds > current.seconds, "{change:?}"),
                _ => {}
            }
        }
    }
}

#[test]
fn fewer_gpus_and_cpus_for_each_rank_get_their_lines() {
    let render_directives = |dialect, job: &Job| {
        get_directives(&run_audit_on_site(&make_gpu_site(), [Job { dialect, ..job.clone() }])).join(" ")
    };
    let gpus = with_gpus(make_job(4, 1.0, 32, 6.0), &[0.9, 0.0, 0.0, 0.0], 40);
    let ranks = Job { tasks: Some(4), ..make_job(32, 3.9, 8, 7.0) };
    let by_dialect = [Dialect::Slurm, Dialect::Pbs, Dialect::Torque]
        .map(|dialect| [&gpus, &ranks].map(|job| render_directives(dialect, job)));
    let [slurm, pbs, torque] = by_dialect;
    assert_eq!(
        slurm,
        [
            "#SBATCH --ntasks=1 #SBATCH --cpus-per-task=4 #SBATCH --gpus=H100:1 #SBATCH --mem=32G",
            "#SBATCH --nodes=1 #SBATCH --ntasks=4 #SBATCH --cpus-per-task=1 #SBATCH --mem=8G"
        ]
    );
    let select = ["ncpus=4:ngpus=1:mem=32gb", "ncpus=4:mpiprocs=4:mem=8gb"];
    assert_eq!(pbs, select.map(|chunk| format!("#PBS -l select=1:{chunk}")));
    assert_eq!(torque, ["#PBS -l nodes=1:ppn=4:gpus=1", "#PBS -l nodes=1:ppn=4"]);
}
