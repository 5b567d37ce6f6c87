//! Shared fixtures for the limit, fault injection and untrusted text tests, including the commands that read each input
//! type.
#![allow(dead_code, reason = "each test file uses a part of this")]

use std::process::Command;

use crate::support::{Sandbox, get_fixture_path};

pub const JOB_SCRIPT: &str = "#!/bin/bash\n#SBATCH -c 8\n#SBATCH --mem=64G\n#SBATCH -t 10:00:00\n./run\n";
pub const SACCT_HEADER: &str =
    "JobID|JobName|User|Account|Partition|State|Submit|Start|End|Elapsed|Timelimit|AllocTRES|TotalCPU|NTasks|MaxRSS\n";

/// Commands that read `job.sh`.
pub const SCRIPT_COMMANDS: &[&str] = &[
    "check job.sh",
    "check job.sh --diff",
    "advise job.sh runs",
    "nodes job.sh",
    "submit job.sh --dry-run",
    "study run job.sh --cpus 1,2 --dry-run",
];

/// Commands that read `runs`.
pub const RECORD_COMMANDS: &[&str] = &[
    "report runs",
    "report runs --json",
    "advise job.sh runs",
    "audit runs",
    "backtest runs",
    "history import runs",
    "study report runs",
    "dashboard runs -o page.html",
];

/// Returns the sacct rows of a job that used one CPU and 1 GiB for an hour. `text` is its name, user, account and
/// partition.
pub fn format_oversized_run(id: u32, text: &str) -> String {
    let start = 1_700_000_000 + id * 10_000;
    let times = format!("COMPLETED|{start}|{start}|{}|01:00:00", start + 3600);
    format!(
        "{id}|{text}|{text}|{text}|{text}|{times}|10:00:00|cpu=8,mem=64G,node=1|59:00.000||\n\
         {id}.batch|batch||||{times}||cpu=8,mem=64G,node=1|59:00.000|1|1G\n"
    )
}

/// Creates a sandbox with `job.sh`, three oversized `runs` of it, and Slurm stubs that report the captured nodes and no
/// jobs.
pub fn create_project() -> Sandbox {
    let sandbox = Sandbox::new();
    let runs: String = (1..=3).map(|id| format_oversized_run(id, "job.sh")).collect();
    sandbox.write_file("job.sh", JOB_SCRIPT).write_file("runs", format!("{SACCT_HEADER}{runs}"));
    for name in ["scontrol-config", "scontrol-node", "scontrol-partition", "sacct-helpformat"] {
        sandbox.write_file(
            &format!("slurm/{name}"),
            std::fs::read(get_fixture_path(&format!("slurm/linux-1s/{name}.txt"))).unwrap(),
        );
    }
    sandbox.install_stub(
        "scontrol",
        "for x in config partition node; do [[ $* == *$x* ]] && exec cat slurm/scontrol-$x; done",
    );
    sandbox.install_stub("sacct", "[[ $1 != --helpformat ]] || cat slurm/sacct-helpformat");
    sandbox.install_stub(
        "sbatch",
        r#"[[ $1 == --help ]] && exit; printf '%s\0' "$@" >>options; cat >>submitted; echo 41"#,
    );
    sandbox.install_stub("squeue", "");
    sandbox
}

pub fn split_arguments(line: &str) -> Vec<&str> {
    line.split(' ').collect()
}

/// Builds a bash command that runs `shell_line`, in which `"$@"` expands to jobsize and `args`.
pub fn build_shell_command(sandbox: &Sandbox, shell_line: &str, args: &[&str]) -> Command {
    let jobsize_command = sandbox.build_command(args);
    let mut command = Command::new("/bin/bash");
    command.args(["--norc", "-c", shell_line, "bash"]).arg(jobsize_command.get_program()).args(args);
    command.env_clear().envs(jobsize_command.get_envs().filter_map(|(name, value)| Some((name, value?))));
    command.current_dir(sandbox.resolve_path(""));
    command
}

/// Collects failures, so that one test run reports all of them.
#[derive(Default)]
pub struct FailureCollector(Vec<String>);

impl FailureCollector {
    pub fn check_condition(&mut self, condition: bool, description: &str, actual: &impl std::fmt::Debug) {
        if !condition {
            self.0.push(format!("{description}: {:.500}", format!("{actual:?}")));
        }
    }

    #[track_caller]
    pub fn assert_empty(self) {
        assert!(self.0.is_empty(), "{}", self.0.join("\n"));
    }
}
