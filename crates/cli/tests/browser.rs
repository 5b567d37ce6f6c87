//! Tests the dashboard in headless Chromium.

mod dashboard_server;
mod recorder;
mod support;
mod webdriver;

use jobsize_core::series::Metric;
use serde_json::json;
use support::{Sandbox, get_fixture_path, get_repository_root};
use webdriver::Browser;

const SACCT_HEADER: &str = "JobID|JobName|User|State|Start|Elapsed|Timelimit|AllocTRES|TotalCPU|MaxRSS\n";
const ESCAPE_KEY: &str = "\u{e00c}";
const RIGHT_ARROW_KEY: &str = "\u{e014}";
const ENTER_KEY: &str = "\u{e007}";

fn get_example_path(name: &str) -> String {
    get_repository_root().join("examples").join(name).to_str().unwrap().to_owned()
}

/// Returns the sacct rows of a job that was allocated 4 CPUs and 16 GiB and used one CPU.
fn format_job_record(id: u32, name: &str, state: &str, day: u32, hours: u32) -> String {
    let (start, time, allocated_tres) =
        (format!("2026-03-{day:02}T10:00:00"), format!("{hours:02}:00:00"), "cpu=4,mem=16G,node=1");
    format!(
        "{id}|{name}|user1|{state}|{start}|{time}|24:00:00|{allocated_tres}|{time}|\n\
         {id}.batch|batch||{state}|{start}|{time}||{allocated_tres}|{time}|4G\n"
    )
}

#[test]
#[ignore = "needs Chromium"]
fn job_table_filters_sorts_and_shows_cli_advice() {
    let (browser, sandbox) = (Browser::start(), Sandbox::new());
    let jobs = [
        format_job_record(1, "fit", "COMPLETED", 1, 2),
        format_job_record(2, "fit", "COMPLETED", 5, 9),
        format_job_record(3, "sum", "FAILED", 9, 1),
    ];
    sandbox.write_file("jobs.txt", SACCT_HEADER.to_owned() + &jobs.concat());
    browser.open_dashboard(&sandbox, &["jobs.txt"]);
    let get_job_ids = || browser.get_texts("#ended tbody a");
    assert_eq!(get_job_ids(), ["3", "2", "1"]);
    browser.wait_for_text(".usage figure", "48.0 core-hours held 36.0 unused (75%)");
    browser.assert_accessible();

    browser.send_keys("#ended-sort-4", ENTER_KEY);
    assert_eq!(get_job_ids(), ["2", "1", "3"]);
    assert_eq!(browser.evaluate_script("document.activeElement.id"), "ended-sort-4");
    browser.send_keys("#search", "FIT");
    assert_eq!(get_job_ids(), ["2", "1"]);
    browser.reload_page();
    assert_eq!(get_job_ids(), ["2", "1"]);
    assert_eq!(browser.evaluate_script("search.value"), "FIT");
    browser.wait_for_text(".usage figure", "44.0 core-hours held");
    browser.click_element("#state option[value=failed]");
    browser.wait_for_text("#summary", "0 of 3 jobs");
    browser.send_command("/back", json!({}));
    browser.wait_for_text("#summary", "2 of 3 jobs");
    browser.click_element("#state option[value=failed]");
    browser.click_element("#clear");
    browser.click_element("#range option[value=dates]");
    browser.evaluate_script("[to.value = '2026-03-04', to.dispatchEvent(new Event('input'))]");
    assert_eq!(get_job_ids(), ["1"]);

    browser.click_element("#ended tbody a");
    browser.wait_for_text(".gauge.red", "25% CPUs 1.0 of 4 busy ○ low · target 80%");
    browser.wait_for_text("section", "jobsize record");
    browser.wait_for_text(".findings", "2 ran for 9 h");
    sandbox.write_file(
        "job.sh",
        "#!/bin/sh\n#SBATCH --time=24:00:00\n#SBATCH --ntasks=1\n#SBATCH --cpus-per-task=4\n#SBATCH --mem=16G\n./fit\n",
    );
    sandbox
        .write_file("fit.txt", SACCT_HEADER.to_owned() + &jobs[..2].concat())
        .run_jobsize(&["advise", "job.sh", "fit.txt", "--write", "--work", "1"])
        .assert_exit_code(0);
    let edited = sandbox.read_file("job.sh");
    let advised: Vec<&str> = edited.lines().filter(|line| line.starts_with("#SBATCH")).collect();
    assert_eq!(browser.get_texts(".pair pre"), [advised.join(" ")]);
    browser.assert_accessible();

    browser.send_command("/back", json!({}));
    browser.wait_for_text("#summary", "1 of 3 jobs");
    let get_background_color = || browser.evaluate_script("getComputedStyle(document.body).backgroundColor");
    let light_background = get_background_color();
    browser.click_element("#theme");
    browser.reload_page();
    assert_ne!(get_background_color(), light_background);
    browser.assert_no_errors_or_requests();
}

#[test]
#[ignore = "needs Chromium"]
fn recording_graphs_zoom_synchronously() {
    let (browser, sandbox) = (Browser::start(), recorder::create_workload_sandbox());
    recorder::compile_c_source(&sandbox, "nvml.c", "libnvidia-ml.so.1", &["-shared", "-fPIC"]);
    let record_command = "LD_LIBRARY_PATH=$PWD CUDA_VISIBLE_DEVICES=0 jobsize record --output run.jsonl --";
    recorder::run_shell(&sandbox, &format!("{record_command} sh -c './work hold 150 sleep 1000; sleep 6'"))
        .assert_exit_code(0);
    browser.open_dashboard(&sandbox, &["run.jsonl"]);
    let peak = jobsize_core::Bytes(
        recorder::summarize_metric(&recorder::read_recording_file(&sandbox, "run.jsonl").job, Metric::Memory).max
            as u64,
    );
    let get_memory_row = || browser.get_texts("#graph-memory + table tbody tr").remove(0);
    assert!(get_memory_row().contains(&peak.to_string()), "{}", get_memory_row());
    for expected in ["busy 80% 80% 80%", "tensor cores 40% 40% 40%", "VRAM 10 GiB 10 GiB 10 GiB", "power 300 W"] {
        browser.wait_for_text(".readings tr", expected);
    }

    let (full_span, get_cpu_graph_text) =
        (browser.get_texts("#span"), || browser.evaluate_script("document.querySelector('#graph-cpu').textContent"));
    let initial_cpu_graph = get_cpu_graph_text();
    browser.drag_pointer("#graph-memory", 125, 150);
    assert_ne!(browser.get_texts("#span"), full_span);
    assert_ne!(get_cpu_graph_text(), initial_cpu_graph, "the CPU graph has the same axis as before");
    assert!(!get_memory_row().contains(&peak.to_string()), "the peak came before this span: {}", get_memory_row());
    let zoomed_span = browser.get_texts("#span");
    browser.reload_page();
    assert_eq!(browser.get_texts("#span"), zoomed_span);
    browser.evaluate_script("document.querySelector('#graph-memory').scrollIntoView({block: 'center'})");
    browser.double_click_element("#graph-memory");
    assert_eq!(browser.get_texts("#span"), full_span);
    browser.send_keys("#graph-cpu", &format!("+{ESCAPE_KEY}"));
    assert_eq!(browser.get_texts("#span"), full_span);
    browser.send_keys("#graph-cpu", &format!("{RIGHT_ARROW_KEY}+"));
    browser.wait_for_text("#graph-gpu-power + table .here", "300 W");
    assert_ne!(browser.get_texts("#span"), full_span);
    browser.click_element("#zoom-reset");
    assert_eq!(browser.get_texts("#span"), full_span);
    browser.assert_accessible();
    browser.assert_no_errors_or_requests();
}

#[test]
#[ignore = "needs Chromium"]
fn markup_in_job_name_is_escaped() {
    let (browser, sandbox) = (Browser::start(), Sandbox::new());
    let name = "</script><!--<img src=x onerror=alert(0)>\"'&amp;";
    sandbox.write_file(
        "jobs.txt",
        [SACCT_HEADER, &format_job_record(1, name, "COMPLETED", 1, 2), &format_job_record(2, "b", "COMPLETED", 2, 2)]
            .concat(),
    );
    browser.open_dashboard(&sandbox, &["jobs.txt"]);
    browser.wait_for_text("#ended td", name);
    browser.click_element("a[href='#/job/1']");
    browser.wait_for_text("h1", name);
    assert_eq!(browser.evaluate_script("document.images.length"), 0);
    browser.open_dashboard(&sandbox, &["jobs.txt", "--audit"]);
    browser.wait_for_text("#workloads td", "</script><!--<img src=x");
    browser.assert_no_errors_or_requests();

    // The Content Security Policy also blocks markup injection, and logs the violation to the console.
    let markup = "(() => { try { document.body.innerHTML = '<b>'; } catch (error) { return error.name; } })()";
    assert_eq!(browser.evaluate_script(markup), "TypeError");
    assert_ne!(browser.read_console_errors(), [""; 0]);
}

#[test]
#[ignore = "needs Chromium"]
fn captured_jobs_and_arrays_render_detail_pages() {
    let (browser, sandbox) = (Browser::start(), Sandbox::new());
    let visit_all_script = "(async () => {
        const links = [...document.querySelectorAll('td a')].map((link) => link.hash), faults = [];
        for (const hash of links) {
            const old = document.querySelector('h1');
            location.hash = hash;
            while (old.isConnected) await new Promise((done) => setTimeout(done, 2));
            if (/undefined|NaN|null|Not on this/.test(document.querySelector('main').innerText)) faults.push(hash);
        }
        return [links.length > 20, faults];
    })()";
    browser.send_command("/timeouts", json!({"script": 300_000}));
    for records in ["pbs/qstat-xft.txt", "slurm/linux-1s/sacct-P-all-duplicates.txt"] {
        browser.open_dashboard(&sandbox, &[&get_fixture_path(records)]);
        assert_eq!(browser.evaluate_script(visit_all_script), json!([true, []]), "{records}");
    }
    browser.evaluate_script("location.hash = '#/array/14'");
    browser.wait_for_text(".quantiles", "Median 104 MiB 9 in 10 904 MiB Most 904 MiB Given 1 GiB");
    browser.assert_accessible();
    browser.click_element(".badges a");
    browser.wait_for_text("h1", "14_5");
    browser.wait_for_text(".pair", "One request covers every task");
    browser.assert_no_errors_or_requests();
}

#[test]
#[ignore = "needs Chromium"]
fn audit_and_study_pages_match_cli_output() {
    let (browser, sandbox) = (Browser::start(), Sandbox::new());
    let records = get_example_path("report/jobs.txt");
    let audit = sandbox.run_json(&["audit", &records]);
    let top_workload = &audit["workloads"][0];
    browser.open_dashboard(&sandbox, &["--audit", &records]);
    let core_hours = jobsize_render::style::format_amount(audit["total"]["returnable"]["core_hours"].as_f64().unwrap());
    browser.wait_for_text(".tiles > div", &format!("Core-hours {core_hours} to give back"));
    browser.click_element(".opener");
    browser.wait_for_text(".below", top_workload["issues"][0]["message"].as_str().unwrap());
    browser.wait_for_text(".below pre", top_workload["change"]["lines"][0].as_str().unwrap());
    browser.wait_for_text(".below .advice", "Memory 64 GiB 8.9 GiB ↓ 12 GiB the peak");
    browser.assert_accessible();
    browser.send_keys("#users tbody tr:nth-child(2) button", ENTER_KEY);
    assert_eq!(browser.get_texts("#workloads .opener"), ["evaluate", "train"]);
    browser.click_element("#by-queues");
    browser.wait_for_text("#queues td", audit["queues"][0]["name"].as_str().unwrap());
    browser.assert_accessible();

    sandbox.write_file("types.csv", "node type,seconds\nold,900\nold,910\nnew,600\nnew,605\n");
    for (table, shape_selector) in [(get_example_path("study/cpus.csv"), "circle"), ("types.csv".to_owned(), "rect")] {
        let study = sandbox.run_json(&["study", "report", &table]);
        browser.open_dashboard(&sandbox, &["--study", &table]);
        browser.wait_for_text(".lead", study["reason"].as_str().unwrap());
        browser.assert_accessible();
        let shape_count = browser
            .evaluate_script(&format!("document.querySelector('.chart').querySelectorAll('{shape_selector}').length"));
        assert_eq!(shape_count, study["points"].as_array().unwrap().len());
    }
    assert_eq!(browser.get_texts("pre"), ["#SBATCH --constraint=new"]);
    browser.wait_for_text("#points td", "00:15:05");
    browser.open_dashboard(&sandbox, &["--study", &get_example_path("study/size.csv"), "--predict", "100"]);
    browser.wait_for_text("section p", "90% interval");
    browser.assert_accessible();
    assert_eq!(browser.evaluate_script("document.querySelectorAll('.chart .interval').length"), 2);
    browser.open_dashboard(&sandbox, &["--audit", &records, "--since", "2026-06-01", "--force"]);
    browser.wait_for_text(".hint", "No job ran in that period");
    browser.assert_no_errors_or_requests();
}

#[test]
#[ignore = "needs Chromium"]
fn search_matches_whole_users_and_every_finding() {
    let (browser, sandbox) = (Browser::start(), Sandbox::new());
    let format_record =
        |id: u32| format_job_record(100 + id, "fit", "COMPLETED", 1, 2).replace("user1", &format!("u{id}"));
    sandbox.write_file("jobs.txt", SACCT_HEADER.to_owned() + &(1..=60).map(format_record).collect::<String>());
    browser.open_dashboard(&sandbox, &["jobs.txt"]);
    browser.send_keys("#ended-next", ENTER_KEY);
    browser.reload_page();
    assert_eq!(browser.get_texts("#ended tbody a").len(), 10);
    for (search, expected) in
        [("u1", "1 of 60"), ("time-unused", "60 jobs"), ("%22fi%22", "0 of 60"), ("fi", "60 jobs")]
    {
        browser.evaluate_script(&format!("location.hash = '#/jobs?search={search}'"));
        browser.reload_page();
        assert!(browser.get_texts("#summary strong")[0].starts_with(expected), "{search}");
    }
    browser.evaluate_script("location.hash = '#/jobs?range=dates&from=2026-03-01&to=2026-03-01&search=u1'");
    browser.wait_for_text(".usage figure", "8.0 core-hours held");
    browser.assert_no_errors_or_requests();
}

#[test]
#[ignore = "needs Chromium"]
fn commands_and_gpu_diagnosis_appear_with_graphs() {
    let (browser, sandbox) = (Browser::start(), recorder::create_workload_sandbox());
    recorder::compile_c_source(&sandbox, "nvml.c", "libnvidia-ml.so.1", &["-shared", "-fPIC"]);
    let script = "#!/bin/bash\njobsize record --interval 0.1 -o run.jsonl\n./work hold 90 sleep 2000\nsleep 4\n";
    sandbox.write_file("trace", "0 100 4 0 0 0 120 1").write_file("job.sh", script);
    let variables = "LD_LIBRARY_PATH=$PWD TRACE=trace CUDA_VISIBLE_DEVICES=GPU-aaaa";
    recorder::run_shell(&sandbox, &format!("{variables} bash job.sh")).assert_exit_code(0);
    browser.open_dashboard(&sandbox, &["run.jsonl"]);
    browser.wait_for_text(".readings tr", "SM activity 4% 4% 4%");
    browser.wait_for_text(".stacked + .findings", "busy but nearly empty");
    assert_eq!(browser.get_texts(".gauge.green"), [""; 0]);
    assert_eq!(browser.get_texts("#commands tbody td:nth-child(-n+2)"), ["3", "work", "4", "sleep"]);
    browser.assert_accessible();
    let bars = "[...document.querySelectorAll('#graph-commands .used')].map((bar) => bar.getBBox())";
    let is_ordered = format!("(([a, b]) => Math.abs(a.x + a.width - b.x) < a.width / 3 && b.width > a.width)({bars})");
    assert_eq!(browser.evaluate_script(&is_ordered), true);
    browser.send_keys("#commands button", ENTER_KEY);
    assert!(browser.get_texts("#graph-memory + table tbody tr")[0].contains("90 MiB"));
    assert!(browser.evaluate_script("location.hash").as_str().unwrap().contains("zoom="));
    browser.assert_no_errors_or_requests();
}

#[test]
#[ignore = "needs Chromium"]
fn workflow_and_workload_pages_match_advise() {
    let (browser, sandbox) = (Browser::start(), Sandbox::new());
    let trace = get_example_path("nextflow/invented-trace.txt");
    sandbox.run_jobsize(&["advise", &trace, "--output", "sized.config"]).assert_exit_code(0);
    browser.open_dashboard(&sandbox, &[&trace, "--state", "completed"]);
    browser.send_keys("#steps .opener", ENTER_KEY);
    browser.wait_for_text("#steps tr", "ALIGN 3 30.1 GiB of 72 GiB → 38 GiB");
    browser.wait_for_text(".reasons", "the peak");
    let config = browser.evaluate_script("document.querySelector('pre').textContent");
    assert_eq!(config, sandbox.read_file("sized.config").trim_end());
    browser.assert_accessible();

    let format_row = |id: u64| format!("{id},u1,fit,{},4,{},{},600,{}\n", id * 9000, 8u64 << 30, id << 28, id << 30);
    let header = "job_id,user,name,submit,cpus,req_mem_bytes,peak_mem_bytes,elapsed_seconds,input_bytes\n";
    sandbox.write_file("jobs.csv", header.to_owned() + &(1..=6).map(format_row).collect::<String>());
    browser.open_dashboard(&sandbox, &["jobs.csv"]);
    browser.send_keys("#workloads a", ENTER_KEY);
    browser.wait_for_text("figcaption", "Peak memoryby input size");
    browser.assert_accessible();
    assert_eq!(browser.evaluate_script("document.querySelector('.dot').getAttribute('d').split('M').length"), 7);
    browser.wait_for_text(".pair pre", "--mem=2G");
    browser.assert_no_errors_or_requests();
}

#[test]
#[ignore = "needs Chromium"]
fn served_page_refresh_preserves_filter_menu_and_selection() {
    let (browser, sandbox) = (Browser::start(), Sandbox::new());
    let format_records = |state, hours| {
        [SACCT_HEADER, &format_job_record(1, "fit", state, 1, hours), &format_job_record(2, "sum", "FAILED", 2, 1)]
            .concat()
    };
    sandbox.write_file("jobs.txt", format_records("RUNNING", 1));
    let (server, server_info) = dashboard_server::start_server(&sandbox, &["jobs.txt"]);
    let url = server_info["url"].as_str().unwrap();
    browser.open_url(url);
    browser.send_keys("#search", "fit");
    browser.wait_for_text("#running td", "1 h");
    browser.click_element("#range");
    sandbox.write_file("jobs.txt", format_records("RUNNING", 2));
    browser.wait_for_text("#running td", "2 h");
    assert_eq!(browser.evaluate_script("document.activeElement.matches('#range:open')"), true);
    browser.send_keys("#range", ESCAPE_KEY);

    browser.evaluate_script("getSelection().selectAllChildren(document.querySelector('#running'))");
    sandbox.write_file("jobs.txt", format_records("COMPLETED", 3));
    browser.wait_for_text("#trouble", "while text is selected");
    browser.evaluate_script("getSelection().removeAllRanges()");
    browser.wait_for_text("#ended td", "3 h");
    assert_eq!(browser.get_texts("#ended tbody a"), ["1"]);
    assert_eq!(browser.read_console_errors(), [""; 0]);
    assert!(
        browser
            .read_request_urls()
            .iter()
            .all(|request_url| request_url.starts_with(url) || request_url.starts_with("data:"))
    );
    drop(server);
    browser.wait_for_text("#trouble", "out of reach");
}
