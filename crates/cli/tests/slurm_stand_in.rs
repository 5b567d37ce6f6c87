//! Sends the same command lines through sbatch and `jobsize sbatch` on a real Slurm, and compares the results.

mod support;

use support::{Cluster, wait_until};

const SCRIPT: &str = "#!/bin/bash\n#SBATCH --time=30\n#SBATCH --mem=300M\necho \"$@\"\n";
/// Prints all that a job can see of itself, apart from what differs between any two jobs.
const SELF_INSPECTION: &str = r#"
echo "$LINENO ${0##*/} $# [$*] $- ${!:-}"
cksum < "$0"
env | grep -v '^SLURM\|^_=\|^SHLVL=\|^HOSTNAME=' | sort
compgen -v | grep -i jobsize_ | grep -v JOBSIZE_HOME
ls /proc/$$/fd
sleep 3
echo problem >&2
exit 3
"#;
/// `@` stands for the command. Every job is held, so that its record does not change.
const COMMAND_LINES: [&str; 48] = [
    "@ job.sh",
    "@ ./job.sh a 'b c' ''",
    "@ job.sh --apply --retry 2 --mem=9G -- --help",
    "@ -- job.sh",
    "@ --parsable job.sh",
    "@ -Q job.sh",
    "@ -c4 -t5 --mem 1G job.sh",
    "@ --cpus-per 2 --time=1-0 job.sh",
    "@ --mem-per-cpu=100M bare.sh",
    "@ -N2 -n4 job.sh",
    "@ -N1-2 -n1 job.sh",
    "@ -J 'a name' --comment='x; y' job.sh",
    "@ -p debug -A lab job.sh",
    "@ -p gpu --gres=gpu:1 job.sh",
    "@ --array=1-3%2 job.sh",
    "@ -o 'out/%x-%j.txt' -e err.txt --open-mode=append job.sh",
    "@ -D tools job.sh",
    "@ -i job.sh --no-requeue --nice=5 job.sh",
    "@ --export=NONE job.sh",
    "@ --export=ALL,A='x y' job.sh",
    "@ -d singleton job.sh",
    "@ --signal=B:USR1@60 --mail-type=END job.sh",
    "@ --exclusive -C skylake job.sh",
    "@ --wrap 'echo \"a b\"; exit 2'",
    "@ --wrap=true -J wrapped --mem=50M",
    "@ --wrap=true job.sh",
    "@ < job.sh",
    "cat job.sh | @ -J piped",
    "@ /dev/stdin a < job.sh",
    "@ <(cat job.sh)",
    "@ < /dev/null",
    "@ -n1 : -n2 -c2 bare.sh",
    "@ heterogeneous.sh",
    "@ --clusters=testbed job.sh",
    "@ -M testbed --parsable job.sh",
    "@ --test-only job.sh 2>&1 | cut -c1-12",
    "@ program.py",
    "@ directives.pbs",
    "PATH=$PATH:$PWD/tools @ found.sh",
    "SBATCH_TIMELIMIT=7 @ job.sh",
    "@ missing.sh",
    "@ no-shebang.sh",
    "@ --never-heard-of=1 job.sh",
    "@ --never-heard-of value job.sh",
    "@ -p nowhere job.sh",
    "@ --mem=2.5G job.sh",
    "@ --version",
    "@ job.sh $'\\xff'",
];

/// Runs `line` and returns its exit status, its output, the scheduler's messages and the job's record, without IDs.
fn observe_submission(cluster: &Cluster, line: &str, command: &str) -> [String; 4] {
    let list_ids = || cluster.run_shell("squeue -h -o '%F %Z' | grep -F \"$PWD\" | cut -d' ' -f1 | sort -nu").stdout;
    let line = line.replacen('@', &format!("{command} --hold"), 1);
    let output = cluster.run_shell(&format!("set -o pipefail; {line}"));
    let ids = list_ids();
    let ids: Vec<&str> = ids.lines().collect();
    let record = ids.first().map_or(String::new(), |id| {
        let record = cluster.run_shell(&format!("scontrol show job {id}; scontrol write batch_script {id} -")).stdout;
        cluster.run_shell(&format!("scancel {id}")).assert_exit_code(0);
        wait_until("the job has left the queue", || list_ids().is_empty());
        record
    });
    let is_volatile = |word: &&str| ["Time=20", "Eval=20", "AllocNode:Sid"].iter().any(|text| word.contains(text));
    let normalize = |text: &str| {
        let words = text.split_whitespace().filter(|word| !is_volatile(word));
        let mask_number =
            |number: &str| ids.iter().any(|id| number.trim_end_matches(|c: char| !c.is_ascii_digit()) == *id);
        let mask_ids = |word: &str| {
            word.split_inclusive(|c: char| !c.is_ascii_digit()).filter(|part| !mask_number(part)).collect::<String>()
        };
        words.map(mask_ids).collect::<Vec<_>>().join(" ")
    };
    let messages: Vec<&str> = output.stderr.lines().filter(|line| line.starts_with("sbatch:")).collect();
    [
        format!("{:?} {}", output.exit_code, ids.len()),
        normalize(&output.stdout),
        messages.join("\n"),
        normalize(&record),
    ]
}

#[test]
#[ignore = "needs the test cluster"]
fn every_command_line_gives_same_job_output_and_status() {
    let cluster = Cluster::new();
    for (name, text) in [
        ("job.sh", SCRIPT),
        ("tools/found.sh", SCRIPT),
        ("bare.sh", "#!/bin/sh\ntrue\n"),
        ("no-shebang.sh", "true\n"),
        ("program.py", "#!/usr/bin/python3\n#SBATCH -t 5\nprint(1)\n"),
        ("directives.pbs", "#!/bin/bash\n#PBS -l walltime=00:09:00\ntrue\n"),
        ("heterogeneous.sh", "#!/bin/bash\n#SBATCH -n1\n#SBATCH hetjob\n#SBATCH -n2\ntrue\n"),
    ] {
        cluster.write_file(name, text);
    }
    let mut queued_count = 0;
    for line in COMMAND_LINES {
        let expected = observe_submission(&cluster, line, "sbatch");
        assert_eq!(observe_submission(&cluster, line, "jobsize sbatch"), expected, "{line}");
        queued_count += usize::from(!expected[3].is_empty());
    }
    assert!(queued_count >= 34, "only {queued_count} lines queued a job");
}

#[test]
#[ignore = "needs the test cluster"]
fn recorded_job_sees_and_logs_same_as_plain_one() {
    for (shebang, prefix, is_recorded) in [
        ("#!/bin/bash", "", true),
        ("#!/bin/bash -eu", "BASH_ENV=$PWD/own.sh", true),
        ("#!/usr/bin/env bash", "", true),
        ("#!/bin/bash -v", "", false),
    ] {
        let cluster = Cluster::new();
        let script = format!(
            "{shebang}\n#SBATCH -t 5 --mem=200M -o log -J {}\nset +e{SELF_INSPECTION}",
            cluster.get_unique_job_name()
        );
        cluster.write_file("job.sh", &script).write_file("own.sh", "export FROM_OWN_FILE=1\n");
        let [plain, recorded] = ["sbatch", "jobsize sbatch"].map(|command| {
            let output =
                cluster.run_shell(&format!("{prefix} {command} --parsable --wait job.sh a 'b c'")).assert_exit_code(3);
            (cluster.sandbox.read_file("log"), output.stdout)
        });
        assert_eq!(plain.0, recorded.0, "{shebang}");
        cluster.wait_for_job(recorded.1.trim());
        let report = cluster.run_shell(&format!("jobsize report --json {}", recorded.1)).stdout;
        assert_eq!(report.contains("sampled"), is_recorded, "{shebang}: {report}");
    }
}
