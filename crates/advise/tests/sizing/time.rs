//! The rules for time.

use super::*;

#[test]
fn explicit_risk_omits_and_reports_outlier_run() {
    let script = make_oversized_script();
    let jobs: Vec<Job> =
        (0..200).map(|id| make_run(&script, &id.to_string(), if id == 7 { 90 } else { 20 }, 8.0, 2.0)).collect();
    let advise_at_risk = |risk: &str| {
        advise_with_options(&script, &jobs, RunMatch::SameScript, &Site::default(), |input| {
            input.risk = risk.parse().unwrap()
        })
    };
    assert!(get_advised_totals(&advise_at_risk("0.1%")).2 > 90);
    assert!(
        get_advised_totals(&advise_at_risk("5%")).2 < 90
            && advise_at_risk("5%").lines[0].reason.ends_with("killed job 7"),
        "{:?}",
        advise_at_risk("5%").lines[0]
    );
}

#[test]
fn time_covers_bursts_on_fewer_cpus_unless_serial() {
    let script = make_slurm_script("-c 32 --mem=4G -t 48:00:00", "./run");
    assert_eq!(
        get_advised_totals(&advise_with_defaults(&script, &[make_run(&script, "1", 600, 1.9, 3.0)])),
        (2, 4.0, 1200)
    );
    assert_eq!(
        get_advised_totals(&advise_with_defaults(&script, &[make_run(&script, "1", 600, 1.0, 3.0)])),
        (1, 4.0, 900)
    );
}

#[test]
fn timeout_and_signal_set_time_lower_bounds() {
    let timeout_script = make_slurm_script("-t 8:00:00", "timeout 3h ./run");
    assert_eq!(
        get_advised_totals(&advise_with_defaults(&timeout_script, &[make_run(&timeout_script, "1", 10, 1.0, 1.0)])).2,
        210
    );
    let signal_script = make_slurm_script("-t 8:00:00 --signal=B:USR1@1800", "./run");
    assert_eq!(
        get_advised_totals(&advise_with_defaults(&signal_script, &[make_run(&signal_script, "1", 10, 1.0, 1.0)])).2,
        55
    );
    assert_eq!(
        get_advised_totals(&advise_with_defaults(&signal_script, &[make_run(&signal_script, "1", 451, 1.0, 1.0)])).2,
        480
    );
}

#[test]
fn time_covers_slowest_node_type() {
    let format_node_type = |name, speed| {
        format!("[[nodes]]\nname = '{name}'\nhosts = '{name}[1-4]'\ncores = 40\nmemory = '100G'\nspeed = {speed}\n")
    };
    let site = Site::parse(&(format_node_type("fast", "2.0") + &format_node_type("slow", "1.0"))).unwrap();
    let script = make_oversized_script();
    let get_advised_minutes = |host: &str| {
        get_advised_totals(&advise_with_options(
            &script,
            &[Job { node_list: host.into(), ..make_run(&script, "1", 60, 8.0, 8.0) }],
            RunMatch::Named,
            &site,
            |_| (),
        ))
        .2
    };
    assert_eq!([get_advised_minutes("slow2"), get_advised_minutes("fast2")], [120, 210]);
}

#[test]
fn headroom_decreases_with_consistent_run_count() {
    let script = make_oversized_script();
    let get_advised_minutes = |run_count: u32| {
        get_advised_totals(&advise_with_defaults(
            &script,
            &Vec::from_iter((0..run_count).map(|id| make_run(&script, &id.to_string(), 60, 8.0, 8.0))),
        ))
        .2
    };
    assert_eq!([get_advised_minutes(1), get_advised_minutes(4), get_advised_minutes(40)], [120, 105, 90]);
}

#[test]
fn scaled_workload_gets_min_25_percent_headroom() {
    let script = make_slurm_script("-t 12:00:00", "./run");
    let jobs = [make_run(&script, "1", 60, 1.0, 1.0)];
    let get_advised_hours = |work_factor| {
        get_advised_totals(&advise_with_options(&script, &jobs, RunMatch::Named, &Site::default(), |input| {
            input.work_factor = Some(work_factor)
        }))
        .2 / 60
    };
    assert_eq!((get_advised_hours(9.0), get_advised_hours(10.0)), (12, 15));
}
