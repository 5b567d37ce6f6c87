//! Validates the test names in docs/development/pitfalls.md, and contains those of its tests that span several components.

mod stress;
mod support;

use serde_json::{Value, json};
use stress::{create_project, split_arguments};
use support::{get_fixture_path, get_repository_root};

#[test]
fn documented_test_names_exist() {
    let files =
        walkdir::WalkDir::new(get_repository_root().join("crates")).into_iter().map(|entry| entry.unwrap().into_path());
    let sources = files.filter(|path| path.extension().is_some_and(|extension| extension == "rs"));
    let code: String = sources.map(|path| std::fs::read_to_string(path).unwrap()).collect();
    let page = std::fs::read_to_string(get_repository_root().join("docs/development/pitfalls.md")).unwrap();
    let names: Vec<&str> = page.split('`').skip(1).step_by(2).filter(|quoted| quoted.contains('_')).collect();
    let missing: Vec<_> = names.iter().filter(|name| !code.contains(&format!("fn {name}("))).collect();
    assert!(!names.is_empty() && missing.is_empty(), "{missing:?}");
}

#[test]
fn sacct_time_queries_set_explicit_range() {
    let sandbox = create_project();
    sandbox.install_stub("sacct", r#"[[ $1 == --helpformat ]] && exec cat slurm/sacct-helpformat; echo "$*" >>calls"#);
    for line in ["report", "report 7", "advise job.sh", "history sync", "audit", "watch 7 --once"] {
        sandbox.run_jobsize(&split_arguments(line));
    }
    let calls = sandbox.read_file("calls");
    let (by_id, by_time): (Vec<_>, Vec<_>) = calls.lines().partition(|call| call.contains("--jobs="));
    assert!(!by_id.is_empty() && !by_time.is_empty(), "{calls}");
    assert!(by_time.iter().all(|call| call.contains("--starttime=") && call.contains("--endtime=")), "{calls}");
}

#[test]
fn qstat_summary_tables_are_rejected() {
    for name in ["qstat-x.txt", "qstat-xaw.txt", "live/qstat-t.txt", "live/qstat-answ.txt"] {
        create_project()
            .run_jobsize(&["report", &get_fixture_path(&format!("pbs/{name}"))])
            .assert_exit_code(2)
            .assert_output_contains("qstat -f");
    }
}

#[test]
fn study_supports_gpu_and_split_axes() {
    let sandbox = create_project();
    let get_column = |rows: &Value, key| Value::from_iter(rows.as_array().unwrap().iter().map(|row| row[key].clone()));
    sandbox.write_file("gpus.csv", "gpus,seconds\n1,800\n2,500\n4,400\n");
    assert_eq!(
        get_column(&sandbox.run_json(&split_arguments("study report gpus.csv"))["points"], "efficiency"),
        json!([1.0, 0.8, 0.5])
    );

    sandbox.write_file("job.sh", "#!/bin/bash\n#SBATCH -N 1 -n 16 --mem=8G -t 10\nsrun ./run\n");
    let plan = sandbox.run_json(&split_arguments("study run job.sh --dry-run --site none --split"));
    assert_eq!(get_column(&plan["plan"]["points"], "value"), json!(["16x1", "8x2", "4x4", "2x8", "1x16"]));
    sandbox.write_file("splits.csv", "split,seconds\n16x1,900\n8x2,700\n4x4,600\n2x8,800\n1x16,1200\n");
    assert_eq!(sandbox.run_json(&split_arguments("study report splits.csv"))["recommended"], "4x4");
}
