//! Runs the binary in a temporary directory, either with no scheduler or as an unprivileged user of the test cluster.
#![allow(dead_code, reason = "each test file uses a part of this")]

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use serde_json::Value;
use tempfile::TempDir;

pub const BINARY_PATH: &str = env!("CARGO_BIN_EXE_jobsize");
pub const MIB: u64 = 1 << 20;
pub const GIB: u64 = 1 << 30;
/// A stub script that saves its arguments and stdin as `call.1`, `call.2` and so on, with the call number in `$n`.
pub const RECORD_CALL_SCRIPT: &str =
    r#"cd ~; n=$(( $(ls call.* 2>/dev/null | wc -l) + 1 )); { printf '%s\n' "$@"; cat; } >call.$n"#;
/// Allocates 260 MiB. Under a lower memory limit it sleeps until killed, however late the memory poll occurs.
pub const EXCEED_200M_COMMAND: &str = "./work sleep 2 mem 260 sleep $((SLURM_MEM_PER_NODE < 260 ? 300 : 6))";

pub fn get_repository_root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).unwrap().to_owned()
}

/// Returns the path of the fixture `name` under tests/data.
pub fn get_fixture_path(name: &str) -> String {
    get_repository_root().join("tests/data").join(name).to_str().unwrap().to_owned()
}

#[derive(Debug)]
pub struct CommandOutput {
    pub exit_code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl CommandOutput {
    pub fn from_command(command: &mut Command) -> Self {
        let output = command.output().unwrap();
        let decode_utf8 = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Self {
            exit_code: output.status.code(),
            stdout: decode_utf8(&output.stdout),
            stderr: decode_utf8(&output.stderr),
        }
    }

    #[track_caller]
    pub fn assert_exit_code(self, expected_code: i32) -> Self {
        assert_eq!(self.exit_code, Some(expected_code), "stdout: {}\nstderr: {}", self.stdout, self.stderr);
        self
    }

    /// Asserts that stdout or stderr contains `expected`, with whitespace normalized.
    #[track_caller]
    pub fn assert_output_contains(self, expected: &str) -> Self {
        let normalize_whitespace = |text: &str| text.split_whitespace().collect::<Vec<_>>().join(" ");
        let combined_output = format!("{}\n{}", self.stdout, self.stderr);
        assert!(
            normalize_whitespace(&combined_output).contains(&normalize_whitespace(expected)),
            "{expected:?} is not in:\n{combined_output}"
        );
        self
    }

    #[track_caller]
    pub fn parse_json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error} in {self:?}"))
    }
}

/// An empty temporary directory, with an empty history and no scheduler.
pub struct Sandbox {
    directory: TempDir,
}

impl Sandbox {
    pub fn new() -> Self {
        Self { directory: TempDir::new().unwrap() }
    }

    pub fn resolve_path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    pub fn write_file(&self, name: &str, content: impl AsRef<[u8]>) -> &Self {
        fs::create_dir_all(self.resolve_path(name).parent().unwrap()).unwrap();
        fs::write(self.resolve_path(name), content).unwrap();
        self
    }

    pub fn read_file(&self, name: &str) -> String {
        fs::read_to_string(self.resolve_path(name)).unwrap()
    }

    /// Installs the shell script `body` on the sandbox's `PATH` as a stub for the scheduler command `name`.
    pub fn install_stub(&self, name: &str, body: &str) -> &Self {
        let name = format!("bin/{name}");
        self.write_file(&name, format!("#!/bin/bash\nPATH=/usr/bin:/bin\n{body}\n"));
        fs::set_permissions(self.resolve_path(&name), fs::Permissions::from_mode(0o755)).unwrap();
        self
    }

    pub fn build_command(&self, args: &[&str]) -> Command {
        let mut command = Command::new(BINARY_PATH);
        command.args(args).current_dir(self.directory.path()).stdin(Stdio::null()).env_clear();
        command.env("HOME", self.directory.path()).env("JOBSIZE_HOME", self.resolve_path(".jobsize"));
        command.env("PATH", self.resolve_path("bin")).env("TZ", "UTC");
        command
    }

    pub fn run_jobsize(&self, args: &[&str]) -> CommandOutput {
        CommandOutput::from_command(&mut self.build_command(args))
    }

    /// Runs jobsize with `--json` and `args`, asserts exit code 0, and returns the parsed stdout.
    #[track_caller]
    pub fn run_json(&self, args: &[&str]) -> Value {
        self.run_jobsize(&[&["--json"], args].concat()).assert_exit_code(0).parse_json()
    }
}

/// A temporary directory owned by the test cluster's unprivileged user, with `jobsize` on the `PATH`.
pub struct Cluster {
    pub sandbox: Sandbox,
    user: String,
}

impl Cluster {
    pub fn new() -> Self {
        let read_env_var = |name| std::env::var(name).expect("run: eval \"$(tools/slurm-testbed env)\"");
        let sandbox =
            Sandbox { directory: TempDir::new_in(format!("{}/home", read_env_var("SLURM_TESTBED_DIR"))).unwrap() };
        let user = read_env_var("SLURM_TESTBED_USER");
        fs::create_dir(sandbox.resolve_path("bin")).unwrap();
        // The build directory may be unreadable for that user. A child process copies the binary, so that no file
        // descriptor leaks into another test.
        CommandOutput::from_command(Command::new("cp").arg(BINARY_PATH).arg(sandbox.resolve_path("bin")))
            .assert_exit_code(0);
        CommandOutput::from_command(Command::new("chown").args(["-R", &user]).arg(sandbox.resolve_path("")))
            .assert_exit_code(0);
        Self { sandbox, user }
    }

    /// Creates a directory with `./work` and a `job.sh` that contains `lines` and has a unique job name.
    pub fn with_job(lines: &str) -> Self {
        let cluster = Self::new();
        let script = format!("#!/bin/bash\n#SBATCH -J {}\n{lines}\n", cluster.get_unique_job_name());
        cluster.build_workload().write_file("job.sh", &script);
        cluster
    }

    /// Writes `content` to the file `name`, owned by the cluster user.
    pub fn write_file(&self, name: &str, content: &str) -> &Self {
        self.sandbox.write_file(name, content);
        // chown fails if a running job removes a file under it.
        let run_chown = || {
            CommandOutput::from_command(
                Command::new("chown").args(["-R", &self.user]).arg(self.sandbox.resolve_path("")),
            )
        };
        wait_until("the user owns the directory", || run_chown().exit_code == Some(0));
        self
    }

    /// Compiles `./work`, whose arguments specify its resource usage: `./work mem 300 cpu 2 sleep 5`.
    pub fn build_workload(&self) -> &Self {
        self.write_file("work.c", &fs::read_to_string(get_fixture_path("slurm/jobs/work.c")).unwrap());
        self.run_shell("cc -O1 -o work work.c").assert_exit_code(0);
        self
    }

    /// Returns a job name unique to this test. It has no digits, because name matching ignores digits.
    pub fn get_unique_job_name(&self) -> String {
        let directory_name = self.sandbox.directory.path().file_name().unwrap().to_string_lossy();
        directory_name
            .bytes()
            .skip(4)
            .flat_map(|byte| [byte / 16, byte % 16])
            .map(|nibble| char::from(b'a' + nibble))
            .collect()
    }

    pub fn build_command(&self, line: &str) -> Command {
        let mut command = Command::new("/usr/sbin/runuser");
        command.args(["-u", &self.user, "--", "bash", "-c", line]).current_dir(self.sandbox.resolve_path(""));
        command.stdin(Stdio::null()).env_clear().env("SLURM_CONF", std::env::var("SLURM_CONF").unwrap());
        command.env("PATH", format!("{}:/usr/bin:/bin", self.sandbox.resolve_path("bin").display()));
        command.env("JOBSIZE_HOME", self.sandbox.resolve_path(".jobsize"));
        command
    }

    /// Runs the shell command `line` as the cluster user.
    pub fn run_shell(&self, line: &str) -> CommandOutput {
        CommandOutput::from_command(&mut self.build_command(line))
    }

    /// Runs sbatch with `args` and returns the job ID.
    #[track_caller]
    pub fn submit_job(&self, args: &str) -> String {
        self.run_shell(&format!("sbatch --parsable {args}")).assert_exit_code(0).stdout.trim().to_owned()
    }

    /// Waits until job `id` has ended and its accounting record is complete, and returns the state of each task.
    #[track_caller]
    pub fn wait_for_job(&self, id: &str) -> Vec<String> {
        let mut states = None;
        wait_until(&format!("job {id} ends"), || {
            states = self.query_final_states(id);
            states.is_some()
        });
        states.unwrap()
    }

    fn query_final_states(&self, id: &str) -> Option<Vec<String>> {
        let has_ended = |rows: &String| !["PENDING", "RUNNING", "COMPLETING"].iter().any(|state| rows.contains(state));
        let query_if_ended = |line: String| Some(self.run_shell(&line).stdout).filter(has_ended);
        // Array tasks reach accounting one at a time, so the expected task list comes from the controller.
        let expected = query_if_ended(format!("squeue -h -t all -o '%A %T' -j {id}"))?;
        query_if_ended(format!("sacct -nP -o State -j {id}"))?;
        let rows = query_if_ended(format!("sacct -XnP -o JobIDRaw,State,NodeList,WorkDir -j {id}"))?;
        let rows: Vec<Vec<&str>> = rows.lines().map(|row| row.split('|').collect()).collect();
        let has_all_tasks = expected.lines().all(|job| rows.iter().any(|row| job.split(' ').next() == Some(row[0])));
        // A short job's record is completed up to 5 s after the job ends. Until then, time-range queries omit it.
        let is_complete =
            |row: &Vec<&str>| !row[3].is_empty() && (row[2] != "None assigned" || row[1].starts_with("CANCELLED"));
        (!rows.is_empty() && has_all_tasks && rows.iter().all(is_complete))
            .then(|| rows.iter().map(|row| row[1].to_owned()).collect())
    }
}

#[track_caller]
pub fn wait_until(description: &str, mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(400);
    while !condition() {
        assert!(Instant::now() < deadline, "timed out waiting until {description}");
        std::thread::sleep(Duration::from_millis(700));
    }
}
