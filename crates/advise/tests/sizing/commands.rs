//! Constraints that a script's commands impose on reductions.

use super::*;

/// Returns the advised CPUs, GiB and minutes for `body` after a one-hour run on 2.5 cores and 2 GiB. An unconstrained
/// command yields `(3, 3.0, 120)`.
fn advise_for_body(body: &str) -> (u32, f64, u64) {
    let script = make_slurm_script("-c 16 --mem=64G -t 12:00:00", body);
    let jobs = [make_run(&script, "1", 60, 2.5, 2.0)];
    let advice = advise_with_defaults(&script, &jobs);
    let second_advice = advise_with_defaults(&sizing::apply_advice(&script, &advice).unwrap(), &jobs);
    assert!(!second_advice.has_changes(), "{body}\n{:?}", second_advice.lines);
    get_advised_totals(&advice)
}

#[test]
fn unrelated_numbers_do_not_block_reduction() {
    for body in [
        "./run --epochs 16 --min-score 16 --members 40 -t 3 --seed 60000 --timeout 600",
        "./run --gpu-memory 40G --max-memory-share 80% --threads-log 16/a --memory-size 100",
        "echo Threads: 16, memory: 64G, walltime: 12:00:00\n./run",
        "./run\nsbatch --cpus-per-task 12 --mem=60G next.sh",
        "cat > next.sh <<END\n#SBATCH --mem=60G\nEND\n./run",
        "./work mem 50 cpu 8 runtime 40000",
        "module load java\njava -version\nls | xargs gzip",
        "THREADS=16\nbwa mem -t $THREADS a",
        "./run -t $SLURM_CPUS_PER_TASK -w $((SLURM_CPUS_PER_TASK * 2)) -m $((SLURM_MEM_PER_NODE / 1024))",
        "nvidia-smi -l 5 &\nsrun ./run &\nwait",
        "ssh -fNR 8888:localhost:8888 login\n./run",
    ] {
        assert_eq!(advise_for_body(body), (3, 3.0, 120), "{body}");
    }
}

#[test]
fn literal_count_sets_cpu_lower_bound() {
    for (body, cpus) in [
        ("cat > a.inp <<END\n%pal nprocs 16 end\nEND\norca a.inp", 16),
        ("echo '%pal nprocs 8 end' >> a.inp\norca a.inp", 8),
        ("matlab -batch \"parpool('local', 16); go\"", 16),
        ("Rscript -e 'mclapply(x, f, mc.cores=12)'", 12),
        ("starccm+ -np 16 -batch a.sim", 16),
        ("namd3 +ppn 16 a.namd", 16),
        ("fluent 3ddp -t16 -g", 16),
        ("spark-submit --master local[16] a.py", 16),
        ("export JULIA_CPU_THREADS=6\njulia a.jl", 6),
        ("bash -c 'bwa mem -t 16 a | ./filter -p 16'", 16),
        ("mpirun -np $(nproc) ./run", 16),
        ("N=$SLURM_CPUS_PER_TASK\nmpirun -np $N ./run", 16),
    ] {
        assert_eq!(advise_for_body(body).0, cpus, "{body}");
    }
}

#[test]
fn literal_size_sets_memory_lower_bound() {
    for (body, gib) in [
        ("abaqus job=a memory=\"40gb\"", 50.0),
        ("fmriprep in out --mem-mb 20480", 25.0),
        ("canu maxMemory=8g", 10.0),
        ("./run --memory 40", 50.0),
        ("./run --memory 8", 10.0),
        ("./run --memory 40960", 50.0),
        ("orca <<END\n%pal nprocs 8 end\n%maxcore 2048\nEND", 20.0),
        ("source settings.sh\njava -Xmx$HEAP A", 64.0),
        ("M=$(echo \"$SLURM_MEM_PER_NODE - 8000\" | bc)\njava -Xmx${M}m A", 64.0),
        ("java -Xmx${SLURM_MEM_PER_NODE}m A", 3.0),
        ("cp reads.fq /dev/shm\n./run", 64.0),
    ] {
        assert_eq!(advise_for_body(body).1, gib, "{body}");
    }
}

#[test]
fn literal_timeout_sets_time_lower_bound() {
    for (body, minutes) in [
        ("python fit.py trainer.max_time=\"00:04:00:00\"", 270),
        ("gurobi_cl TimeLimit=25200 a.lp", 450),
        ("lmp <<END\ntimer timeout 5:00:00\nEND", 330),
        ("./run --max-runtime 3h", 210),
    ] {
        assert_eq!(advise_for_body(body).2, minutes, "{body}");
    }
}

#[test]
fn derived_limit_covers_measured_usage() {
    for (body, expected) in [
        ("java -Xmx$((SLURM_MEM_PER_NODE - 4096))m A", (3, 7.0, 120)),
        ("GB=$((SLURM_MEM_PER_NODE / 1024))\nHEAP=$((GB - 8))\njava -Xmx${HEAP}g A", (3, 11.0, 120)),
        ("java -Xmx$((SLURM_MEM_PER_CPU * SLURM_CPUS_PER_TASK * 50 / 100))m A", (3, 6.0, 120)),
        ("java -jar a.jar", (3, 12.0, 120)),
        ("java -XX:MaxRAMPercentage=75.0 -jar a.jar", (3, 4.0, 120)),
        ("./run -t $((SLURM_CPUS_PER_TASK - 4))", (7, 3.0, 120)),
        ("N=\"${SLURM_CPUS_PER_TASK}\"\n./run -t $(expr $N / 2)", (6, 3.0, 120)),
        ("./run -t $(( ($(nproc) - 2) + 2 ))", (3, 3.0, 120)),
    ] {
        assert_eq!(advise_for_body(body), expected, "{body}");
    }
}

#[test]
fn concurrent_commands_retain_their_resources() {
    for (body, expected) in [
        ("xargs -P 16 -n 1 ./fetch < list", (16, 3.0)),
        ("parallel -j 6 ./fetch :::: list", (6, 3.0)),
        ("parallel ./fetch :::: list", (16, 3.0)),
        ("for i in 1 2 3 4; do srun --exact -c 4 ./run $i & done; wait", (16, 3.0)),
        ("for i in 1 2 3 4; do java -Xmx12g A $i & done; wait", (3, 64.0)),
        ("one() { java -Xmx12g A $1; }\nfor i in 1 2; do one $i & done; wait", (3, 64.0)),
        ("parallel -j 4 java -Xmx4g A :::: list", (4, 20.0)),
    ] {
        let (cpus, gib, _) = advise_for_body(body);
        assert_eq!((cpus, gib), expected, "{body}");
    }
}

#[test]
fn per_cpu_memory_covers_single_task_step() {
    let get_advised_gib = |body| {
        let script = make_slurm_script("-N 1 -n 16 --mem-per-cpu=8G -t 12:00:00", body);
        let mut job = make_run(&script, "1", 60, 14.0, 3.1);
        job.used.memory.as_mut().unwrap().max_per_task = Some(GIB * 3);
        get_advised_totals(&advise_with_defaults(&script, &[job])).1
    };
    assert_eq!(get_advised_gib("srun -n 1 ./prepare\nsrun ./run"), 16.0 * 4.0);
    assert_eq!(get_advised_gib("srun -n 16 ./run"), 16.0 * 300.0 / 1024.0);
}

#[test]
fn untracked_work_reduces_only_time() {
    let script = make_slurm_script("-c 16 --mem=64G -t 12:00:00", "docker run solver");
    assert_eq!(
        get_advised_totals(&advise_with_defaults(&script, &[make_run(&script, "1", 60, 0.01, 0.02)])),
        (16, 64.0, 120)
    );
}

#[test]
fn cgroup_peak_allows_reduction_with_shm() {
    let script = make_slurm_script("-c 16 --mem=64G -t 12:00:00", "TMPDIR=/dev/shm ./run");
    let mut job = make_run(&script, "1", 60, 2.5, 2.0);
    job.used.memory.as_mut().unwrap().peak.source = Source::Cgroup;
    assert_eq!(get_advised_totals(&advise_with_defaults(&script, &[job])).1, 3.0);
}

#[test]
fn run_near_time_min_limit_blocks_time_reduction() {
    let script = make_slurm_script("-t 48:00:00 --time-min=2:00:00", "./run");
    let advise_with_two_hour_limit = |minutes| {
        let mut job = make_run(&script, "1", minutes, 1.0, 2.0);
        job.requested.seconds = Some(MINUTE * 120);
        get_advised_totals(&advise_with_defaults(&script, &[job])).2
    };
    assert_eq!((advise_with_two_hour_limit(118), advise_with_two_hour_limit(60)), (48 * 60, 120));
}

#[test]
fn study_request_respects_script_constraints() {
    let trial = sizing::Trial {
        elapsed: Some(MINUTE * 10),
        run_count: 1,
        peak_memory: Some(GIB * 4),
        is_same_work: true,
        max_elapsed: None,
    };
    for (body, gib, minutes) in [
        ("./run", 5, 20),
        ("java -Xmx2g A", 5, 20),
        ("java -Xmx32g A", 40, 20),
        ("java -jar a.jar", 20, 20),
        ("timeout 3h ./run", 5, 210),
        ("#SBATCH --signal=B:USR1@600\n./run", 5, 35),
    ] {
        let script = make_slurm_script("-c 16 --mem=64G -t 12:00:00", body);
        let advised_totals =
            sizing::size_from_trial(&script.request, trial, Some(&script), &Site::default()).compute_totals();
        assert_eq!(
            (advised_totals.mem_bytes, advised_totals.seconds),
            (Some(GIB * gib), Some(MINUTE * minutes)),
            "{body}"
        );
    }
}

#[test]
fn study_warns_of_hard_coded_count() {
    use jobsize_advise::study::{Axis, check_hard_coded_count};
    let warning =
        check_hard_coded_count(&make_slurm_script("-N 1 -n 16", "orca <<END\n%pal nprocs 16 end\nEND"), Axis::Tasks)
            .unwrap();
    assert!(warning.message.contains("`nprocs 16`"), "{}", warning.message);
}

#[test]
fn nested_job_counts_are_not_rewritten() {
    for body in ["snakemake -j 4 --executor slurm", "sbatch -c 4 --wrap 'bwa mem -t 4'"] {
        let script = make_slurm_script("-c 4 --mem=4G -t 12:00:00", body);
        let text =
            render_advised_script(&script, &advise_with_defaults(&script, &[make_run(&script, "1", 60, 0.5, 1.0)]));
        assert!(text.contains("#SBATCH -c 1 ") && text.contains(body), "{text}");
    }
}
