//! Pastes the dashboard's lines into job scripts, and checks that `check` then finds the totals that the page shows.

mod dashboard_server;
mod support;
mod webdriver;

use serde_json::{Value, json};
use support::{GIB, Sandbox};
use webdriver::Browser;

const SACCT_HEADER: &str = "JobID|JobName|State|Elapsed|Timelimit|NTasks|AllocTRES|TotalCPU|MaxRSS|TRESUsageInTot\n";

/// Returns the sacct rows of a job that ran for an hour, in one step of `task_count` tasks.
fn format_slurm_record(id: &str, tres: &str, task_count: u64, busy_cores: u64, task_gib: u64) -> String {
    let (cpu_time, total_gib) = (format!("{busy_cores:02}:00:00"), task_count * task_gib);
    let step = if task_count == 1 { "batch" } else { "0" };
    format!(
        "{id}|fit|COMPLETED|01:00:00|10:00:00||{tres}|{cpu_time}||\n\
         {id}.{step}|fit|COMPLETED|01:00:00||{task_count}|{tres}|{cpu_time}|{task_gib}G|cpu={cpu_time},mem={total_gib}G\n"
    )
}

/// Multiplies out a cell such as "4 × 2" or "↓ 2 × 5 GiB".
fn parse_amount(text: &str) -> u64 {
    text.split(' ').map(|word| if word == "GiB" { GIB } else { word.parse().unwrap_or(1) }).product()
}

/// Appends the lines beside `table` to `header`, and asserts that the script then has the table's CPUs and memory.
/// Returns its request and those lines.
#[track_caller]
fn paste_lines(browser: &Browser, sandbox: &Sandbox, table: &str, header: &str) -> (Value, String) {
    let lines = browser.evaluate_script(&format!("document.querySelector('{table} + .copy pre').textContent"));
    let lines = lines.as_str().unwrap().to_owned();
    sandbox.write_file("job.sh", format!("#!/bin/bash\n{header}\n{lines}\nsrun ./fit\n"));
    let checked = sandbox.run_jobsize(&["check", "job.sh", "--json"]).parse_json();
    let cells = browser.get_texts(&format!("{table} td"));
    let sum_rows = |label: &str| -> u64 {
        let rows = cells.chunks(5).filter(|row| row[0].starts_with(label));
        rows.map(|row| parse_amount(if row[3] == "keep" { &row[1] } else { &row[3] })).sum()
    };
    let request = checked["scripts"][0]["requested"].clone();
    assert_eq!([&request["cpus"], &request["mem_bytes"]], [sum_rows("CPUs"), sum_rows("Memory")], "{lines}\n{checked}");
    assert!(request["seconds"].as_u64().unwrap() < 3 * 3600, "{lines}");
    (request, lines)
}

#[test]
#[ignore = "needs Chromium"]
fn slurm_lines_give_totals_shown() {
    let (browser, sandbox) = (Browser::start(), Sandbox::new());
    let cases = [
        ("--ntasks=16 --mem=64G", "cpu=16,mem=64G,node=1", [1, 6, 8], json!({"cpus": 6})),
        ("--ntasks-per-node=16 --mem=64G", "cpu=16,mem=64G,node=1", [1, 6, 8], json!({"cpus": 6})),
        ("--ntasks=32 --mem=128G", "cpu=32,mem=256G,node=2", [32, 31, 1], json!({"cpus": 32, "nodes": 2})),
        (
            "-N2 --ntasks-per-node=2 -c8 --mem=64G",
            "cpu=32,mem=128G,node=2",
            [4, 12, 4],
            json!({"cpus": 12, "nodes": 2}),
        ),
        ("--gres=gpu:2 -n2 -c16 --mem=200G", "cpu=32,gres/gpu=2,mem=200G,node=1", [2, 4, 10], json!({"gpus": 2})),
    ];
    for (options, tres, [task_count, busy_cores, task_gib], expected) in cases {
        let record = format_slurm_record("1", tres, task_count, busy_cores, task_gib);
        browser.open_dashboard(sandbox.write_file("jobs.txt", SACCT_HEADER.to_owned() + &record), &["jobs.txt"]);
        let (request, lines) = paste_lines(&browser, &sandbox, "#next", &format!("#SBATCH -t 600 {options}"));
        expected.as_object().unwrap().iter().for_each(|(key, value)| assert_eq!(&request[key], value, "{lines}"));
    }
}

#[test]
#[ignore = "needs Chromium"]
fn array_lines_cover_hidden_tasks_and_split_off_outliers() {
    let (browser, sandbox) = (Browser::start(), Sandbox::new());
    let format_task = |index| {
        format_slurm_record(&format!("1_{index}"), "cpu=8,mem=64G,node=1", 1, 2, if index == 3 { 20 } else { 2 })
    };
    let records = (1..=8).map(format_task).collect::<String>().replace("1_3|fit|COMPLETED", "1_3|fit|FAILED");
    let header = "#SBATCH -a 1-8 -t 600 -c 8 --mem=64G";
    sandbox.write_file("jobs.txt", SACCT_HEADER.to_owned() + &records);
    browser.open_dashboard(&sandbox, &["jobs.txt", "--state", "completed"]);
    assert_eq!(paste_lines(&browser, &sandbox, "#next", header).0["mem_bytes"], 25 * GIB);

    sandbox.write_file("jobs.txt", SACCT_HEADER.to_owned() + &records.replace("FAILED", "COMPLETED"));
    browser.open_dashboard(&sandbox, &["jobs.txt"]);
    let (request, lines) = paste_lines(&browser, &sandbox, "#split", header);
    assert!(lines.starts_with("#SBATCH --array=1-2,4-8\n") && request["mem_bytes"] == 3 * GIB, "{lines}");
}

#[test]
#[ignore = "needs Chromium"]
fn pbs_lines_retain_chunks_and_their_resources() {
    let (browser, sandbox) = (Browser::start(), Sandbox::new());
    let cases = [
        ("2:ncpus=8:mpiprocs=2:ompthreads=4:mem=32gb:arch=zen", [16, 64], "ncpus=6:mpiprocs=2:ompthreads=3:"),
        ("1:ncpus=2:mem=40gb+2:ncpus=4:ngpus=1:mem=60gb:gpu_id=H100", [10, 160], "+2:ncpus=4:ngpus=1:"),
    ];
    for (select, [cpus, gib], expected) in cases {
        let record = format!(
            "Job Id: 7.head\n    job_state = F\n    Exit_status = 0\n    resources_used.walltime = 01:00:00\n    \
             resources_used.cput = 06:00:00\n    resources_used.mem = 8gb\n    Resource_List.walltime = 10:00:00\n    \
             Resource_List.ncpus = {cpus}\n    Resource_List.mem = {gib}gb\n    Resource_List.select = {select}\n"
        );
        browser.open_dashboard(sandbox.write_file("jobs.txt", record), &["jobs.txt"]);
        let (_, lines) = paste_lines(&browser, &sandbox, "#next", "");
        let last_resource = select.rsplit(':').next().unwrap();
        assert!(lines.contains(expected) && lines.ends_with(last_resource), "{lines}");
    }
}
