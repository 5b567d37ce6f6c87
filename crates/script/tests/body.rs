use jobsize_core::{Bytes, Seconds};
use jobsize_script::{Pins, Script};

fn parse_script(body: &str) -> Script {
    Script::parse(format!("#!/bin/bash\n#SBATCH -c 8\n{body}\n"), None)
}

#[test]
fn thread_counts_parse_from_flags_and_variables() {
    for (body, expected) in [
        ("bwa mem -t 8 ref.fa | samtools sort -@4 -o x.bam", &[8, 4][..]),
        ("export OMP_NUM_THREADS=6", &[6]),
        ("env MKL_NUM_THREADS=2 ./run", &[2]),
        ("setenv OMP_NUM_THREADS 3", &[3]),
        ("T=12\nsingularity exec x.sif STAR --runThreadN \"${T}\"", &[12]),
        ("T=4\nmake -j$((T * 2))", &[8]),
        ("bash -c \"bwa mem -t 5 a | sort -t 3\"", &[5]),
        ("srun -c 4 ./app -c 9", &[4]),
        ("./app -t 8 -p 3 -j 2", &[]),
        ("NUM_THREADS=7\n./app -p $NUM_THREADS", &[7]),
        ("export CMD='bwa mem -t 9 a'\nsrun bash -c '$CMD'", &[9]),
        ("echo bwa -t 8 # bwa -t 4", &[]),
        ("bwa mem -t ${SLURM_CPUS_PER_TASK:-4}", &[]),
    ] {
        let actual: Vec<u32> = parse_script(body).get_body().thread_counts.iter().map(|count| count.value).collect();
        assert_eq!(actual, expected, "{body}");
    }
}

#[test]
fn thread_rewrite_requires_no_side_effects() {
    let rewrite_threads = |body| {
        parse_script(body).with_threads(8, 2).ok().map(|edited| edited.text()[edited.header_end()..].trim().to_owned())
    };
    assert_eq!(rewrite_threads("OMP_NUM_THREADS=1 bwa -t8 -k 8").unwrap(), "OMP_NUM_THREADS=1 bwa -t2 -k 8");
    assert_eq!(
        rewrite_threads("T=\"8\"\necho $T\nbwa -t $T; x --threads=$T").unwrap(),
        "T=\"2\"\necho $T\nbwa -t $T; x --threads=$T"
    );
    assert_eq!(rewrite_threads("N=8\nbwa -t $N\n./app --samples $N"), None);
    assert_eq!(rewrite_threads("N=8\nbwa -t $N\n./app --samples $((N+1))"), None);
    assert_eq!(rewrite_threads("python train.py --num_workers 8"), None);
}

#[test]
fn launcher_options_exclude_program_flags() {
    for (body, ranks) in [
        ("mpirun -np 16 ./app -n 3", Some(16)),
        ("srun --exclusive ./app -n 3", None),
        ("time mpirun --mca btl self --bind-to core -n 4 ./app", Some(4)),
        ("MPI=\"mpiexec -n 6\"\n$MPI ./app", Some(6)),
        ("srun -n $SLURM_NTASKS ./app", None),
    ] {
        let parsed = parse_script(body);
        assert_eq!(parsed.get_body().launches[0].ranks.as_ref().map(|ranks| ranks.value), ranks, "{body}");
    }
    assert!(parse_script("which mpirun").get_body().launches.is_empty());
}

#[test]
fn gpu_counts_parse_from_flags_and_variables() {
    let get_max_gpu_count = |body| parse_script(body).get_body().gpu_counts.iter().map(|count| count.value).max();
    assert_eq!(get_max_gpu_count("torchrun --nproc_per_node=4 train.py"), Some(4));
    assert_eq!(get_max_gpu_count("CUDA_VISIBLE_DEVICES=0,1,2 ./run"), Some(3));
    assert_eq!(get_max_gpu_count("srun --gres=gpu:a100:2 ./run"), Some(2));
    assert_eq!(get_max_gpu_count("export CUDA_VISIBLE_DEVICES=$SLURM_LOCALID"), None);
}

#[test]
fn only_concurrent_heaps_are_summed() {
    for (body, expected_gib) in [
        ("java -Xms2g -Xmx12g -jar a.jar\njava -Xmx4G -jar b.jar", 12),
        ("java -Xmx4g A | java -Xmx2048m B", 6),
        ("java -Xmx4g A > log &\njava -Xmx4g B &\nwait\njava -Xmx5g C", 8),
        ("MEM=10\ngatk --java-options \"-Xss1m -Xmx${MEM}g\" X", 10),
        ("gatk --java-options=\"-Xmx3g\" X", 3),
        ("M=16g\nif small; then M=2g; fi\njava -Xmx$M A", 16),
        ("java -Xmx${HEAP:-7g} A", 7),
        ("export _JAVA_OPTIONS=\"-Xmx9g\"", 9),
        ("sort -S 20G big", 20),
        ("samtools sort -m 2G -@ 4 x.bam", 8),
        ("samtools sort -m 2G -@ $SLURM_CPUS_PER_TASK x.bam", 16),
        ("srun java -Xmx3g A", 6),
        ("g16 <<EOF\n%Mem=24GB\n#p opt\nEOF", 24),
    ] {
        assert_eq!(
            parse_script(body).get_body().compute_min_memory(8, 2).map(|min_memory| min_memory.0),
            Some(Bytes::GIB * expected_gib),
            "{body}"
        );
    }
    assert!(parse_script("sort -S 50% big\n# java -Xmx4g\nbcftools view -m 2").get_body().reservations.is_empty());
}

#[test]
fn timers_and_signal_lead_time_are_parsed() {
    let get_longest_limit = |body| parse_script(body).get_body().find_longest_timer().map(|timer| timer.limit);
    assert_eq!(get_longest_limit("timeout -k 30 -s TERM 2.5h ./run"), Some(Seconds(9000)));
    assert_eq!(get_longest_limit("srun gmx_mpi mdrun -maxh 23"), Some(Seconds::HOUR * 23));
    assert_eq!(get_longest_limit("./run"), None);
    assert_eq!(parse_script("#SBATCH --signal=B:USR1@300").get_signal_lead_time(), Some(Seconds(300)));
}

#[test]
fn digest_depends_only_on_workload() {
    let compute_digest = |body| parse_script(body).get_body().work_digest;
    let baseline = compute_digest("bwa mem -t 8 a.fq");
    // Histories store this digest, so it must never change.
    assert_eq!(compute_digest("./run"), 0xac70_b41a_3700_04d1);
    for equivalent_body in [
        "#SBATCH -t 5\n\n# note\n  bwa  mem -t 16 a.fq # why",
        "export SLURM_ARRAY_TASK_COUNT=3; export SLURM_ARRAY_TASK_MIN=1 # added by jobsize\nbwa mem -t 8 a.fq",
        "jobsize record &\nbwa mem -t 8 a.fq",
        "/opt/jobsize record --interval 2 -- bwa mem -t 8 a.fq",
    ] {
        assert_eq!(compute_digest(equivalent_body), baseline, "{equivalent_body}");
    }
    for different_body in ["bwa mem -t 8 b.fq", "bwa mem -t 8 a.fq\nbwa mem -t 8 a.fq", "bwa mem -t 8 'a.fq #x'"] {
        assert_ne!(compute_digest(different_body), baseline, "{different_body}");
    }
    assert!(
        parse_script("jobsize record").get_body().has_recorder
            && !parse_script("echo jobsize record").get_body().has_recorder
    );
    let parse_python_body =
        |code: &str| Script::parse(format!("#!/usr/bin/env python3\n{code}"), None).get_body().clone();
    assert!(!parse_python_body("x = 1").is_shell);
    assert_ne!(parse_python_body("x = 1").work_digest, parse_python_body("x = 2").work_digest);
}

#[test]
fn variable_use_ignores_comments() {
    assert!(parse_script("./run ${SLURM_NTASKS}").get_body().uses_variable("SLURM_NTASKS"));
    assert!(!parse_script("./run $SLURM_NTASKS_PER_NODE # $SLURM_NTASKS").get_body().uses_variable("SLURM_NTASKS"));
}

#[test]
fn keep_comments_pin_resources() {
    let unpinned = Pins::default();
    assert_eq!(
        parse_script("# jobsize: keep time, memory because of cpus").find_pins(),
        Pins { time: true, memory: true, ..unpinned }
    );
    assert_eq!(
        parse_script("# jobsize: keep\n#SBATCH --mem=4G\n#SBATCH -t 5").find_pins(),
        Pins { memory: true, ..unpinned }
    );
    assert_eq!(
        parse_script("#SBATCH --gres=gpu:2 # jobsize: keep\n#SBATCH -t 5").find_pins(),
        Pins { gpus: true, ..unpinned }
    );
    let pbs = Script::parse("#jobsize: KEEP\n#PBS -l select=1:ncpus=4:mem=2gb\n#PBS -l walltime=60\n", None);
    assert_eq!(pbs.find_pins(), Pins { cpus: true, memory: true, ..unpinned });
    assert_eq!(parse_script("./run").find_pins(), unpinned);
}
