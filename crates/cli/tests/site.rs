//! Tests `site`, `nodes` and profile selection, with stubs that print captured scheduler output.

mod support;

use serde_json::json;
use support::{CommandOutput, GIB, Sandbox, get_fixture_path};

/// Creates a sandbox with stubs for a PBS server named `server_name`, with the captured queues and nodes. Calls are
/// logged to `calls`.
fn create_pbs_sandbox(server_name: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    let (status, queues) = (get_fixture_path("pbs/qstat-Bf.txt"), get_fixture_path("pbs/qstat-Qf.txt"));
    let qstat = format!(
        "echo qstat >> calls\ncase $1 in --version) echo pbs_version = 23;; -Bf) sed s/pbshead/{server_name}/ {status};; -Qf) cat {queues};; esac"
    );
    sandbox
        .install_stub("qstat", &qstat)
        .install_stub("pbsnodes", &format!("cat {}", get_fixture_path("pbs/pbsnodes-a.txt")));
    sandbox
}

fn count_scheduler_calls(sandbox: &Sandbox) -> usize {
    sandbox.read_file("calls").lines().count()
}

fn expire_cache(sandbox: &Sandbox) {
    let file = sandbox.resolve_path(".jobsize/cache").read_dir().unwrap().next().unwrap().unwrap().path();
    let text = std::fs::read_to_string(&file).unwrap();
    let (header_line, rest) = text.split_once('\n').unwrap();
    std::fs::write(file, format!("{} 1\n{rest}", header_line.rsplit_once(' ').unwrap().0)).unwrap();
}

#[test]
fn no_scheduler_lists_only_built_in_sites() {
    let sandbox = Sandbox::new();
    sandbox.run_jobsize(&["site"]).assert_exit_code(0).assert_output_contains("Nothing is known");
    assert_eq!(sandbox.run_json(&["site", "list"])["sites"].as_array().unwrap().len(), 7);
    sandbox.run_jobsize(&["site", "detect"]).assert_exit_code(2).assert_output_contains("login node");
    sandbox.run_jobsize(&["nodes"]).assert_exit_code(2).assert_output_contains("login node");
    sandbox.run_jobsize(&["site", "show", "aqua"]).assert_exit_code(2).assert_output_contains("qut-aqua");
    assert!(!sandbox.resolve_path(".jobsize").exists());
}

#[test]
fn site_precedence_is_flag_then_env_then_config() {
    let sandbox = Sandbox::new();
    sandbox.write_file(".jobsize/config/site.toml", "extends = 'lab'");
    sandbox.write_file(".jobsize/config/sites/lab.toml", "extends = 'osc-pitzer'\ntarget = 0.9");
    let site = sandbox.run_json(&["site"]);
    assert_eq!((&site["name"], &site["target"]), (&json!("lab"), &json!(0.9)));
    assert_eq!(site["origins"]["nodes"], "built-in osc-pitzer");
    assert!(site["origins"]["target"].as_str().unwrap().ends_with("sites/lab.toml"));
    let get_site_name = |args: &[&str]| {
        CommandOutput::from_command(sandbox.build_command(args).env("JOBSIZE_SITE", "bnl-hpc1")).parse_json()["name"]
            .clone()
    };
    assert_eq!(get_site_name(&["site", "--json"]), "bnl-hpc1");
    assert_eq!(get_site_name(&["site", "--json", "--site", "QUT-Aqua"]), "qut-aqua");
    assert_eq!(get_site_name(&["site", "--json", "--site", "none"]), json!(null));
}

#[test]
fn profile_under_install_prefix_is_loaded() {
    let sandbox = Sandbox::new();
    sandbox.write_file("opt/share/jobsize/site.toml", "name = 'installed'").write_file("opt/bin/keep", "");
    CommandOutput::from_command(
        std::process::Command::new("cp").arg(support::BINARY_PATH).arg(sandbox.resolve_path("opt/bin")),
    )
    .assert_exit_code(0);
    let mut command = std::process::Command::new(sandbox.resolve_path("opt/bin/jobsize"));
    command.args(["site", "--json"]).env_clear().env("JOBSIZE_HOME", sandbox.resolve_path("home"));
    assert_eq!(CommandOutput::from_command(&mut command).parse_json()["name"], "installed");
}

#[test]
fn profile_error_reports_file_and_line() {
    let sandbox = Sandbox::new();
    sandbox
        .write_file("etc/base.toml", "name = 'x'\n\n[limits]\nmax_tme = '1h'")
        .write_file("etc/lab.toml", "extends = 'base.toml'");
    sandbox
        .run_jobsize(&["site", "show", "etc/lab.toml"])
        .assert_exit_code(2)
        .assert_output_contains("etc/base.toml, line 4: unknown key `max_tme`");
    sandbox.write_file("a.toml", "\nextends = 'b.toml'").write_file("b.toml", "extends = 'a.toml'");
    sandbox
        .run_jobsize(&["site", "show", "a.toml"])
        .assert_exit_code(2)
        .assert_output_contains("a.toml, line 2")
        .assert_output_contains("extends itself");
}

#[test]
fn detection_is_cached_and_skipped_inside_job() {
    let sandbox = create_pbs_sandbox("pbshead");
    let run_inside_job = || {
        CommandOutput::from_command(sandbox.build_command(&["site", "--json"]).env("PBS_JOBID", "1.pbshead"))
            .parse_json()
    };
    assert_eq!(run_inside_job()["name"], json!(null));
    assert!(!sandbox.resolve_path("calls").exists());
    let initial_site = sandbox.run_json(&["site"]);
    let call_count = count_scheduler_calls(&sandbox);
    assert_eq!((&initial_site["name"], &initial_site["node_types"][0]["name"]), (&json!("pbshead"), &json!("H100")));
    assert_eq!(
        (&sandbox.run_json(&["site"]), &run_inside_job(), count_scheduler_calls(&sandbox)),
        (&initial_site, &initial_site, call_count)
    );
    expire_cache(&sandbox);
    assert_eq!((sandbox.run_json(&["site"]), count_scheduler_calls(&sandbox)), (initial_site, call_count * 2));
}

#[test]
fn scheduler_timeout_backs_off_and_uses_stale_cache() {
    let sandbox = create_pbs_sandbox("pbshead");
    let initial_site = sandbox.run_json(&["site"]);
    expire_cache(&sandbox);
    sandbox.install_stub("pbsnodes", "echo pbsnodes >> calls; exec sleep 100");
    assert_eq!(sandbox.run_json(&["site"]), initial_site);
    let call_count = count_scheduler_calls(&sandbox);
    assert_eq!((sandbox.run_json(&["site"]), count_scheduler_calls(&sandbox)), (initial_site, call_count));
}

#[test]
fn unauthorized_pbsnodes_yields_partial_profile() {
    let sandbox = create_pbs_sandbox("pbshead");
    sandbox.install_stub("pbsnodes", "echo pbshead; echo '  state = free'; echo Unauthorized Request >&2; exit 1");
    let site = sandbox.run_json(&["site"]);
    assert_eq!((&site["node_types"], site["queues"].as_array().unwrap().len()), (&json!([]), 3));
    sandbox.run_jobsize(&["nodes"]).assert_exit_code(2).assert_output_contains("Unauthorized Request");
}

#[test]
fn profile_precedence_is_file_then_live_then_built_in() {
    let sandbox = create_pbs_sandbox("aqua");
    let site = sandbox.run_json(&["site"]);
    assert_eq!((&site["name"], &site["origins"]["nodes"]), (&json!("qut-aqua"), &json!("live")));
    assert_eq!(site["origins"]["limits.min_time"], "built-in qut-aqua");
    assert_eq!(
        (&site["node_types"][1]["count"], &site["node_types"][1]["gpus"][0]["vram_bytes"]),
        (&json!(1), &json!(40 * GIB))
    );
    assert_eq!(sandbox.run_json(&["site", "--site", "qut-aqua"]), site);
    sandbox.write_file(".jobsize/config/site.toml", "scheduler.max_array_size = 5");
    let overridden_site = sandbox.run_json(&["site"]);
    assert_eq!(
        (&overridden_site["name"], &overridden_site["profile"]["scheduler"]["max_array_size"]),
        (&json!("qut-aqua"), &json!(5))
    );
}

#[test]
fn live_data_is_not_merged_into_other_cluster_profile() {
    let sandbox = create_pbs_sandbox("pbshead");
    assert_eq!(sandbox.run_json(&["site", "--site", "qut-aqua"])["origins"]["nodes"], "built-in qut-aqua");
    sandbox.write_file(".jobsize/config/site.toml", "name = 'other'\nclusters = ['other']\ntarget = 0.5");
    assert_eq!(sandbox.run_json(&["site"])["target"], 0.8);

    // A cluster with the same name but different hardware.
    let same_name_cluster = create_pbs_sandbox("aqua");
    same_name_cluster.install_stub("pbsnodes", "echo n1; echo '  resources_available.ncpus = 40'");
    assert_eq!(same_name_cluster.run_json(&["site"])["name"], "aqua");
    assert_eq!(same_name_cluster.run_json(&["site", "--site", "qut-aqua"])["origins"]["nodes"], "built-in qut-aqua");
}

#[test]
fn detect_output_round_trips_and_preserves_edits() {
    let sandbox = create_pbs_sandbox("pbshead");
    sandbox.run_jobsize(&["site", "detect", "-o", "here.toml"]).assert_exit_code(0);
    assert_eq!(sandbox.run_jobsize(&["site", "detect"]).stdout, sandbox.read_file("here.toml"));
    let saved =
        Sandbox::new().write_file("here.toml", sandbox.read_file("here.toml")).run_json(&["site", "show", "here.toml"]);
    assert_eq!(saved["queues"], sandbox.run_json(&["site"])["queues"]);
    sandbox
        .write_file("here.toml", "edited")
        .run_jobsize(&["site", "detect", "-o", "here.toml"])
        .assert_exit_code(2)
        .assert_output_contains("--force");
    assert_eq!(sandbox.read_file("here.toml"), "edited");
}

#[test]
fn nodes_shows_allocation_and_current_placement() {
    let sandbox = create_pbs_sandbox("pbshead");
    let sed_script =
        "/^pbshead/,/^$/{s/assigned.ncpus = 0/assigned.ncpus = 48/;s/assigned.ngpus = 0/assigned.ngpus = 4/}";
    sandbox.install_stub("pbsnodes", &format!("sed '{sed_script}' {}", get_fixture_path("pbs/pbsnodes-a.txt")));
    sandbox
        .run_jobsize(&["nodes"])
        .assert_exit_code(0)
        .assert_output_contains("H100 1/1 48/168 0/974 4/4 0 42 CPUs, 244 GiB");
    sandbox.write_file("job.pbs", "#PBS -l select=1:ncpus=4:ngpus=1\n./run\n");
    sandbox.run_jobsize(&["nodes", "job.pbs"]).assert_exit_code(0).assert_output_contains("It fits now, on node02.");
    let run_with_select =
        |select: &str| sandbox.run_jobsize(&["nodes", "job.pbs", "--", "-l", select]).assert_exit_code(0);
    run_with_select("select=1:ngpus=1:gpu_id=H100").assert_output_contains("it would wait");
    run_with_select("select=1:ngpus=9").assert_output_contains("even an empty one: A100 has 8 GPUs on a node, not 9");
    run_with_select("select=2:ncpus=120").assert_output_contains("It fits now");
    run_with_select("select=2:ncpus=121").assert_output_contains("even an empty one");
    let csv = sandbox.run_jobsize(&["nodes", "--by-node", "--csv"]).assert_exit_code(0).stdout;
    assert_eq!(
        csv.lines().nth(2).unwrap(),
        format!("pbshead,H100,free,1,1,168,48,{},0,4,4,0,42,{},", 974 * GIB, 974 * GIB / 4)
    );
}
