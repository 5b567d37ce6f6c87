//! Names input that is no job record, and the command that would produce one.

use bstr::ByteSlice;

/// Text that the input contains in full, and the message for it.
const RESEMBLANCES: [(&[&str], &str); 10] = [
    (&["Sender: LSF System"], LSF_MESSAGE),
    (&["Job <", "User <"], LSF_MESSAGE),
    (&["Resource usage summary", "Max Memory"], LSF_MESSAGE),
    (&["jobnumber", "ru_wallclock"], "it is a Grid Engine record; jobsize reads those of Slurm, PBS and Torque"),
    (
        &["JOBID", "NODELIST(REASON)"],
        "it is squeue's list, which has no usage; use `jobsize watch`, or `sacct -P -o ALL` for ended jobs",
    ),
    (
        &["JobId=", "JobState="],
        "it is from `scontrol show job`, which has no usage; give the job's id, or `sacct -P -o ALL -j ID`",
    ),
    (&["Time Use", "Queue"], QSTAT_MESSAGE),
    (&["Req'd", "Elap"], QSTAT_MESSAGE),
    (
        &["| NVIDIA-SMI "],
        "it has fewer than three nvidia-smi tables, or mostly other text; log with `nvidia-smi --query-gpu=timestamp,index,utilization.gpu,memory.used --format=csv -l 5`",
    ),
    (&["#!", "#SBATCH"], "it is a job script; use `jobsize advise SCRIPT` or `jobsize check SCRIPT`"),
];
const LSF_MESSAGE: &str = "it is an LSF record; jobsize reads those of Slurm, PBS and Torque";
const QSTAT_MESSAGE: &str = "it is qstat's list, which has no usage; use `qstat -xf ID`, or Torque's `qstat -f ID`";

pub fn describe_input(prefix: &[u8]) -> Option<&'static str> {
    let is_match = |(markers, _): &&(&[&str], &str)| markers.iter().all(|marker| prefix.contains_str(marker));
    RESEMBLANCES.iter().find(is_match).map(|(_, message)| *message)
}
