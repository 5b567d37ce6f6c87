//! Tests the output file and the server of `jobsize dashboard`. browser.rs tests the rendered page.

mod dashboard_server;
mod page;
mod recorder;
mod support;

use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::unix::fs::PermissionsExt;
use std::process::Stdio;

use dashboard_server::{ChildGuard, start_server};
use page::decode_page_data;
use serde_json::Value;
use support::{Sandbox, get_fixture_path, wait_until};

const SACCT_FIXTURE: &str = "slurm/linux-1s/sacct-P-all-duplicates.txt";

/// Sends a GET request for `path` with the Host header `host`, and returns the status code and body.
fn send_get_request(server_info: &Value, path: &str, host: &str) -> (u16, String) {
    let mut stream = TcpStream::connect(format!("127.0.0.1:{}", server_info["port"])).unwrap();
    write!(stream, "GET {path} HTTP/1.0\r\nHost: {host}\r\n\r\n").unwrap();
    let mut response = String::new();
    stream.read_to_string(&mut response).unwrap();
    (response[9..12].parse().unwrap(), response.split_once("\r\n\r\n").unwrap().1.to_owned())
}

fn get_token_path(server_info: &Value) -> String {
    format!("/{}", server_info["url"].as_str().unwrap().splitn(4, '/').last().unwrap())
}

#[test]
fn page_is_private_matches_report_and_omits_paths() {
    let sandbox = Sandbox::new();
    sandbox
        .run_jobsize(&["dashboard", &get_fixture_path(SACCT_FIXTURE)])
        .assert_exit_code(0)
        .assert_output_contains("Wrote 50 jobs to jobsize-dashboard.html");
    assert_eq!(sandbox.resolve_path("jobsize-dashboard.html").metadata().unwrap().permissions().mode() & 0o777, 0o600);
    let (jobs, details) = decode_page_data(&sandbox.read_file("jobsize-dashboard.html"));
    let report = sandbox.run_json(&["report", &get_fixture_path(SACCT_FIXTURE)]);
    for (index, job) in report["jobs"].as_array().unwrap().iter().enumerate() {
        assert_eq!(jobs["rows"][index][0][0], job["id"]);
        let findings = details[index]["findings"].as_array().unwrap();
        for expected in job["findings"].as_array().unwrap() {
            assert!(findings.iter().any(|finding| finding["message"] == expected["message"]), "{expected}");
        }
    }
    let (records, page_data) =
        (std::fs::read_to_string(get_fixture_path(SACCT_FIXTURE)).unwrap(), format!("{}{details:?}", jobs["rows"]));
    for private_text in ["/home", "sbatch --parsable"] {
        assert!(records.contains(private_text) && !page_data.contains(private_text), "{private_text}");
    }
}

#[test]
fn array_gets_single_advice_and_timeout_raises_limit() {
    let header = "JobID|JobName|State|Elapsed|Timelimit|AllocTRES|TotalCPU|MaxRSS\n";
    let format_job_record = |id: &str, state: &str, time: &str, peak: &str| {
        let allocated_tres = "cpu=1,mem=32G,node=1";
        format!(
            "{id}|j{}|{state}|{time}|10:00:00|{allocated_tres}|{time}|\n{id}.batch|batch|{state}|{time}||{allocated_tres}|{time}|{peak}\n",
            &id[..1]
        )
    };
    let jobs = [
        format_job_record("1_0", "COMPLETED", "09:00:00", "1G"),
        format_job_record("1_1", "COMPLETED", "07:00:00", "8G"),
        format_job_record("2", "TIMEOUT", "10:00:00", "1G"),
    ];
    let sandbox = Sandbox::new();
    let page = sandbox.write_file("jobs.txt", header.to_owned() + &jobs.concat()).run_jobsize(&[
        "dashboard",
        "jobs.txt",
        "-o",
        "-",
    ]);
    let (_, details) = decode_page_data(&page.assert_exit_code(0).stdout);
    assert!(details[0]["next"].is_null() && details[1]["next"].is_null());
    let actions: Vec<&Value> =
        details[2]["next"]["lines"].as_array().unwrap().iter().map(|line| &line["verdict"]).collect();
    assert_eq!(actions, ["raise", "keep", "keep"]);
    let lines = details.last().unwrap()["next"]["directives"].as_array().unwrap();
    let gib =
        lines.iter().find_map(|line| line.as_str()?.strip_prefix("#SBATCH --mem=")?.strip_suffix('G')?.parse().ok());
    assert!(matches!(gib, Some(10..=12)), "{lines:?}");
}

#[test]
fn output_never_overwrites_input_records() {
    let (sandbox, records) = (Sandbox::new(), std::fs::read_to_string(get_fixture_path(SACCT_FIXTURE)).unwrap());
    sandbox
        .write_file("jobs.txt", &records)
        .run_jobsize(&["dashboard", "jobs.txt", "-o", "jobs.txt"])
        .assert_exit_code(2)
        .assert_output_contains("is an input");
    assert_eq!(sandbox.read_file("jobs.txt"), records);
    sandbox.run_jobsize(&["dashboard", "jobs.txt", "-o", "page"]).assert_exit_code(0);
    sandbox.run_jobsize(&["dashboard", "jobs.txt", "-o", "page"]).assert_exit_code(0);
    sandbox
        .run_jobsize(&["dashboard", "missing.txt", "-o", "page"])
        .assert_exit_code(2)
        .assert_output_contains("found no file");
    assert!(sandbox.read_file("page").ends_with("</html>\n"));
}

#[test]
fn server_requires_token_and_loopback_host() {
    let sandbox = Sandbox::new();
    let (_server, server_info) = start_server(&sandbox, &[&get_fixture_path(SACCT_FIXTURE)]);
    let (path, port) = (get_token_path(&server_info), server_info["port"].as_u64().unwrap());
    assert!(server_info["ssh"].as_str().unwrap().contains(&format!("-L {port}:127.0.0.1:{port} ")));
    let sockets = std::fs::read_to_string("/proc/net/tcp").unwrap();
    assert!(
        sockets.contains(&format!("0100007F:{port:04X} 00000000:0000 0A")),
        "port {port} is not bound to 127.0.0.1"
    );
    for host in ["127.0.0.1", "localhost:8000", "[::1]:8000"] {
        assert_eq!(
            decode_page_data(&send_get_request(&server_info, &path, host).1).0["rows"].as_array().unwrap().len(),
            50
        );
    }
    for host in ["example.org", "localhost.example.org", "127.0.0.1.example.org:80", ""] {
        assert_eq!(send_get_request(&server_info, &path, host).0, 403, "{host}");
    }
    let (_other_server, other_server_info) = start_server(&sandbox, &[&get_fixture_path(SACCT_FIXTURE)]);
    for invalid_path in
        ["/", "//", "/data", "//data", &format!("{}/", &path[..path.len() - 2]), &get_token_path(&other_server_info)]
    {
        assert_eq!(send_get_request(&server_info, invalid_path, "localhost").0, 403, "{invalid_path}");
    }
    assert_eq!(send_get_request(&server_info, &format!("{path}../jobs.txt"), "localhost").0, 404);
    assert_eq!(send_get_request(&server_info, &format!("{path}data?0"), "localhost").0, 204);
    sandbox
        .run_jobsize(&["dashboard", "--serve", "--port", &port.to_string()])
        .assert_exit_code(2)
        .assert_output_contains("try another --port");
}

#[test]
fn server_includes_live_recording() {
    let sandbox = Sandbox::new();
    let mut record_command = sandbox.build_command(&["record", "--name", "waiting", "--", "/bin/cat"]);
    let mut recorder = ChildGuard(record_command.stdin(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap());
    wait_until("the recording has a sample", || !recorder::load_recordings(&sandbox).is_empty());
    let (_server, server_info) = start_server(&sandbox, &[]);
    let (jobs, details) =
        decode_page_data(&send_get_request(&server_info, &get_token_path(&server_info), "localhost").1);
    assert_eq!(jobs["rows"].as_array().unwrap().len(), 1);
    assert_eq!((&jobs["rows"][0][0][1], &jobs["rows"][0][1][0]), (&"waiting".into(), &"running".into()));
    assert!(details[0]["recorded"]["nodes"][0]["tracks"].is_array());
    drop(recorder.0.stdin.take());
    recorder.0.wait().unwrap();
}

#[test]
fn refresh_queries_scheduler_at_most_once_per_minute() {
    let sandbox = Sandbox::new();
    let running_record =
        "Job Id: 7.head\n    Job_Name = train\n    job_state = R\n    resources_used.walltime = 00:10:00\n";
    let qstat = r#"[ "$1" = --version ] && echo "pbs_version = 23" && exit; echo "$*" >> calls; cat running"#;
    let (_server, server_info) =
        start_server(sandbox.write_file("running", running_record).install_stub("qstat", qstat), &["7"]);
    let calls = sandbox.read_file("calls");
    for _ in 0..5 {
        assert!(
            send_get_request(&server_info, &format!("{}data", get_token_path(&server_info)), "localhost")
                .1
                .contains("train")
        );
    }
    assert_eq!(sandbox.read_file("calls"), calls);
}

#[test]
fn idle_connections_take_no_thread_and_block_no_request() {
    let sandbox = Sandbox::new();
    let (server, server_info) = start_server(&sandbox, &[&get_fixture_path(SACCT_FIXTURE)]);
    let connect = |_| TcpStream::connect(format!("127.0.0.1:{}", server_info["port"])).unwrap();
    let _idle_connections: Vec<TcpStream> = (0..600).map(connect).collect();
    assert_eq!(send_get_request(&server_info, &get_token_path(&server_info), "localhost").0, 200);
    assert!(std::fs::read_dir(format!("/proc/{}/task", server.0.id())).unwrap().count() <= 2);
    sandbox.run_jobsize(&["dashboard", "--audit", "--port", "8000"]).assert_exit_code(2);
}

#[test]
fn kill_at_cput_raises_it_and_blames_no_gauge() {
    let sandbox = Sandbox::new();
    let record = "Job Id: 7.head\n    job_state = F\n    Exit_status = -28\n    resources_used.walltime = 01:00:00\n    \
        resources_used.cput = 02:00:09\n    Resource_List.walltime = 10:00:00\n    Resource_List.cput = 02:00:00\n    \
        Resource_List.select = 1:ncpus=2:mem=1gb\n";
    sandbox.write_file("jobs.txt", record).run_jobsize(&["history", "import", "jobs.txt"]).assert_exit_code(0);
    let (_, details) = decode_page_data(&sandbox.run_jobsize(&["dashboard", "7", "-o", "-"]).stdout);
    assert_eq!(details[0]["next"]["directives"], serde_json::json!(["#PBS -l cput=04:30:00"]));
    assert!(details[0]["gauges"][0]["rating"].is_null());
}

#[test]
fn later_namesake_sets_request_and_findings_agree() {
    let sandbox = Sandbox::new();
    let records = "job_id,name,submit,cpus,req_mem_bytes,peak_mem_bytes,elapsed_seconds\n\
        1,fit,1000,1,34359738368,2147483648,3600\n2,fit,9000,1,68719476736,27917287424,3600\n";
    let page = sandbox.write_file("jobs.csv", records).run_jobsize(&["dashboard", "jobs.csv", "-o", "-"]);
    let (_, details) = decode_page_data(&page.assert_exit_code(0).stdout);
    assert!(!details[0]["next"]["directives"].to_string().contains("--mem"), "{}", details[0]);
    let findings = details[0]["findings"].to_string();
    assert!(findings.contains("job 2 used 26 GiB") && findings.contains("keeps the memory"), "{findings}");
}

#[test]
fn stored_recording_has_graphs_in_page_of_all_jobs() {
    let sandbox = Sandbox::new();
    sandbox.run_jobsize(&["record", "--interval", "0.05", "--", "/bin/sleep", "0.5"]).assert_exit_code(0);
    let (_, details) = decode_page_data(&sandbox.run_jobsize(&["dashboard", "-o", "-"]).stdout);
    assert!(details[0]["recorded"]["nodes"][0]["tracks"].is_array(), "{}", details[0]);
}
