//! Arrays and heterogeneous jobs.

use super::*;

#[test]
fn array_with_running_tasks_is_not_reduced() {
    let script = make_slurm_script("--array=0-2 --mem=32G -t 8:00:00", "./run");
    let jobs = [
        make_run(&script, "1_0", 10, 1.0, 1.0),
        make_run(&script, "1_1", 10, 1.0, 1.0),
        with_state(State::Running, make_run(&script, "1_2", 11, 1.0, 1.0)),
    ];
    assert!(!advise_with_defaults(&script, &jobs).has_changes());
}

#[test]
fn array_with_outliers_suggests_split() {
    let script = make_slurm_script("--array=0-99 --mem=4G -t 8:00:00", "./run");
    let jobs: Vec<Job> = (0..100)
        .map(|task| make_run(&script, &format!("1_{task}"), if task % 50 == 7 { 120 } else { 10 }, 1.0, 3.0))
        .collect();
    let advice = advise_with_defaults(&script, &jobs);
    assert_eq!(get_advised_totals(&advice).2, 210);
    let help =
        advice.findings.iter().find(|finding| finding.rule == "array-outliers").unwrap().help.as_deref().unwrap();
    assert!(help.contains("7, 57") && help.contains("00:15:00"), "{help}");
}

#[test]
fn heterogeneous_components_are_sized_separately() {
    let script = Script::parse(
        "#!/bin/bash\n#SBATCH -c 1 --mem=32G -t 60\n#SBATCH hetjob\n#SBATCH -c 1 --mem=64G\nsrun ./a : ./b\n",
        None,
    );
    let make_component =
        |id, limit, gib| make_run(&make_slurm_script(&format!("--mem={limit}G -t 60"), ""), id, 30, 1.0, gib);
    let text = render_advised_script(
        &script,
        &advise_with_defaults(&script, &[make_component("9+0", 32, 4.0), make_component("9+1", 64, 40.0)]),
    );
    assert!(text.contains("--mem=5G") && text.contains("--mem=50G"), "{text}");
}
