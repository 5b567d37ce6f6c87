//! End-to-end tests on a real PBS server, as an unprivileged user: submit, advise, edit, resubmit.
//!
//! Run as root, with qsub on the `PATH` and `JOBSIZE_TEST_PBS_USER` naming the user. The server needs job history,
//! `$enforce mem`, and a node that offers 32 CPUs and 256 GB. Each job sleeps long enough to be polled.

mod support;

use std::env;
use std::process::{Command, Stdio};

use serde_json::Value;
use support::{BINARY_PATH, CommandOutput, GIB, MIB, Sandbox, get_fixture_path, wait_until};

struct PbsCluster {
    sandbox: Sandbox,
    user: String,
}

impl PbsCluster {
    fn with_script(script: &str) -> Self {
        let user = env::var("JOBSIZE_TEST_PBS_USER").expect("JOBSIZE_TEST_PBS_USER must name the user who submits");
        let sandbox = Sandbox::new();
        let script = script.replace("\n\n", "\ncd \"$PBS_O_WORKDIR\"\n");
        let name = sandbox
            .resolve_path("")
            .file_name()
            .unwrap()
            .to_string_lossy()
            .replace(|c: char| !c.is_ascii_alphabetic(), "");
        sandbox.write_file("job.pbs", format!("#!/bin/bash\n#PBS -N {name}\n{script}\n"));
        CommandOutput::from_command(
            Command::new("cp")
                .args([BINARY_PATH, &get_fixture_path("slurm/jobs/work.c")])
                .arg(sandbox.resolve_path("")),
        )
        .assert_exit_code(0);
        CommandOutput::from_command(Command::new("chown").args(["-R", &user]).arg(sandbox.resolve_path("")))
            .assert_exit_code(0);
        let pbs = Self { sandbox, user };
        pbs.run_shell("cc -O1 -o work work.c").assert_exit_code(0);
        pbs
    }

    fn run_shell(&self, line: &str) -> CommandOutput {
        let mut command = Command::new("/usr/sbin/runuser");
        command
            .args(["-u", &self.user, "--", "bash", "-c", line])
            .current_dir(self.sandbox.resolve_path(""))
            .stdin(Stdio::null());
        CommandOutput::from_command(
            command.env("JOBSIZE_HOME", self.sandbox.resolve_path(".jobsize")).env("JOBSIZE_SCHEDULER", "pbs"),
        )
    }

    /// Submits the script and returns the exit status of each task, as reported by qstat.
    fn run_job(&self) -> Vec<i32> {
        let id = self.run_shell("qsub job.pbs").assert_exit_code(0).stdout.trim().to_owned();
        wait_until("the job ends", || self.run_shell(&format!("qstat -xf '{id}'")).stdout.contains("job_state = F"));
        let listing = self.run_shell(&format!("qstat -xft '{id}'")).stdout;
        let tasks = listing.split("Job Id: ").filter(|job| job.contains("resources_used"));
        tasks.map(|job| job.split_once("Exit_status = ").unwrap().1.lines().next().unwrap().parse().unwrap()).collect()
    }

    fn write_advice(&self) -> Value {
        println!("{}", self.run_shell("./jobsize advise job.pbs 2>&1").stdout);
        self.run_shell("./jobsize advise job.pbs --json --write").assert_exit_code(0).parse_json()
    }
}

fn get_advised_memory(advice: &Value) -> u64 {
    advice["advised"]["mem_bytes"].as_u64().unwrap()
}

#[test]
#[ignore = "needs a PBS server"]
fn oversized_job_completes_after_reduction() {
    let script = "#PBS -l select=1:ncpus=8:mem=32gb\n#PBS -l walltime=04:00:00\n\n./work mem 900 cpu 2 sleep 92";
    let pbs = PbsCluster::with_script(script);
    assert_eq!(pbs.run_job(), [0]);
    let advice = pbs.write_advice();
    assert_eq!(advice["advised"]["cpus"], 1);
    assert!(advice["advised"]["seconds"].as_u64().unwrap() <= 600, "{advice}");
    assert!((GIB..=4 * GIB).contains(&get_advised_memory(&advice)), "{advice}");
    assert!(pbs.sandbox.read_file("job.pbs").contains("#PBS -l select=1:ncpus=1:mem="));
    assert_eq!(pbs.run_job(), [0]);
}

#[test]
#[ignore = "needs a PBS server"]
fn oom_job_completes_after_memory_increase() {
    let script = "#PBS -l select=1:ncpus=1:mem=200mb\n#PBS -l walltime=00:10:00\n\n./work mem 330 sleep 40";
    let pbs = PbsCluster::with_script(script);
    assert_eq!(pbs.run_job(), [-27]);
    let advice = pbs.write_advice();
    assert!((400 * MIB..=GIB).contains(&get_advised_memory(&advice)), "{advice}");
    assert_eq!(advice["advised"]["seconds"], 600);
    assert_eq!(pbs.run_job(), [0]);
}

#[test]
#[ignore = "needs a PBS server"]
fn advised_memory_covers_all_ranks_in_chunk() {
    let ranks = "for _ in $(cat \"$PBS_NODEFILE\"); do ./work mem 300 cpu 1 sleep 92 & done; wait";
    let script = format!("#PBS -l select=1:ncpus=4:mpiprocs=4:mem=64gb\n#PBS -l walltime=00:10:00\n\n{ranks}");
    let pbs = PbsCluster::with_script(&script);
    assert_eq!(pbs.run_job(), [0]);
    let advice = pbs.write_advice();
    assert_eq!(advice["advised"]["cpus"], 4);
    assert!((2 * GIB..=16 * GIB).contains(&get_advised_memory(&advice)), "{advice}");
    assert_eq!(pbs.run_job(), [0]);
}

#[test]
#[ignore = "needs a PBS server"]
fn array_is_sized_for_largest_task() {
    let body = "./work mem $((PBS_ARRAY_INDEX == 3 ? 900 : 50)) cpu 1 sleep 92";
    let script = format!("#PBS -J 1-4\n#PBS -l select=1:ncpus=1:mem=32gb\n#PBS -l walltime=00:10:00\n\n{body}");
    let pbs = PbsCluster::with_script(&script);
    assert_eq!(pbs.run_job(), [0; 4]);
    let advice = pbs.write_advice();
    assert!((2 * GIB..=4 * GIB).contains(&get_advised_memory(&advice)), "{advice}");
    assert_eq!(pbs.run_job(), [0; 4]);
}

#[test]
#[ignore = "needs a PBS server"]
fn cput_killed_job_completes_after_limit_increase() {
    let script =
        "#PBS -l select=1:ncpus=1:mem=1gb\n#PBS -l walltime=00:10:00,cput=20\n\n./work cpu 15; ./work cpu 15 sleep 125";
    let pbs = PbsCluster::with_script(script);
    assert_eq!(pbs.run_job(), [-28]);
    assert_eq!(pbs.write_advice()["advised"]["seconds"], 600);
    assert_eq!(pbs.run_job(), [0]);
}
