//! Compares the parser with the recorded results of sbatch (Slurm 22.05) and qsub (OpenPBS) for each probe script.

use std::collections::BTreeMap;

use jobsize_core::request::MemoryRequest;
use jobsize_core::{Bytes, Dialect, Seconds};
use jobsize_script::{Script, Submission};

const SBATCH_ORACLE: &str = include_str!("../../../tests/data/slurm/sbatch-oracle.tsv");
const QSUB_ORACLE: &str = include_str!("../../../tests/data/pbs/qsub-oracle.tsv");

/// Errors caused by site-specific partitions, accounts, resources or limits.
const SLURM_SITE_ERRORS: [&str; 5] = ["Invalid feature", "partition", "account", "Invalid node name", "job array spec"];
const PBS_SITE_ERRORS: [&str; 4] = ["Unknown resource", "Unknown queue", "limit", "insufficient permission"];

fn parse_rows(table: &str) -> impl Iterator<Item = Vec<&str>> {
    table.lines().skip(1).map(|row| row.split('\t').collect())
}

fn parse_json_cell<T: serde::de::DeserializeOwned + Default>(cell: &str) -> T {
    if cell.is_empty() { T::default() } else { serde_json::from_str(cell).unwrap() }
}

#[test]
fn parser_matches_sbatch_oracle() {
    let (mut mismatches, mut compared_count) = (Vec::new(), 0);
    for row in parse_rows(SBATCH_ORACLE) {
        let [_, text, environment, options, exit_code, stderr, job, ..] = row[..] else { panic!("{row:?}") };
        let environment = parse_json_cell::<BTreeMap<String, String>>(environment).into_iter().collect();
        let submission = Submission { options: parse_json_cell(options), environment };
        let script = Script::parse_with_submission(parse_json_cell::<String>(text), Some(Dialect::Slurm), submission);
        // Only the controller can validate generic resources; a backslash before a space changed meaning in 24.05.
        let is_site_gres_error = stderr.starts_with("\"sbatch: error: Invalid generic") && text.contains("--gres=");
        if is_site_gres_error || SLURM_SITE_ERRORS.iter().any(|error| stderr.contains(error)) || text.contains(r"a\\ b")
        {
            continue;
        }
        compared_count += 1;
        if script.errors.is_empty() != (exit_code == "0") {
            mismatches.push(format!("{text}: {:?}, but {stderr}", script.errors));
        } else if exit_code == "0" {
            mismatches.extend(
                find_slurm_mismatches(&script, job).into_iter().map(|description| format!("{text}: {description}")),
            );
        }
    }
    assert!(mismatches.is_empty(), "{}", mismatches.join("\n"));
    assert!(compared_count > 270, "{compared_count}");
}

fn find_slurm_mismatches(script: &Script, job: &str) -> Vec<String> {
    let (request, mut mismatches) = (&script.request, Vec::new());
    assert_eq!(request.parts.len(), job.split("||").count());
    for (part, job_fields) in request.parts.iter().zip(job.split("||")) {
        let get_field =
            |name: &str| job_fields.split([' ', ',']).find_map(|item| item.strip_prefix(name)?.strip_prefix('='));
        let get_integer = |name| get_field(name).and_then(|value| value.parse::<u32>().ok());
        let size = |name| get_field(name).and_then(|value| Bytes::parse(value, Dialect::Slurm));
        let mut check_field = |description: &str, is_match: bool| {
            mismatches.extend((!is_match).then(|| format!("{description}: {part:?}, but {job_fields}")))
        };

        // The oracle omits fields that equal the defaults: one hour, one task, and 1G per CPU.
        let time = Seconds::parse(get_field("TimeLimit").unwrap_or("60"), Dialect::Slurm);
        check_field("time", request.walltime == time || request.walltime.is_none() && time == Some(Seconds::HOUR));
        check_field("tasks", part.tasks == get_integer("NumTasks").unwrap_or(1));
        check_field(
            "gpus",
            get_integer("gres/gpu").is_none_or(|gpus| gpus == part.gpus)
                && (part.gpus > 0) == (job_fields.contains("gres") && !job_fields.contains("gpu:0")),
        );
        check_field(
            "name",
            get_field("JobName")
                .is_none_or(|name| name == "job.sh" || request.name.as_ref().unwrap().starts_with(name)),
        );
        check_field(
            "queue",
            get_field("Partition")
                .is_none_or(|queue| queue == "all" || request.queue.as_ref().unwrap().starts_with(queue)),
        );
        // The `cpu` partition adds CPUs for memory; a held job does not report CPUs derived from GPUs.
        if request.queue.as_deref() == Some("cpu")
            || job_fields.contains("CpusPerTres")
            || part.gpus > 0 && part.tasks > get_integer("NumCPUs").unwrap_or(1)
        {
            continue;
        }
        check_field(
            "cpus",
            part.cpus == get_integer("NumCPUs").unwrap_or(1).max(get_integer("MinCPUsNode").unwrap_or(1)),
        );
        check_field(
            "memory",
            match (size("MinMemoryNode"), size("MinMemoryCPU")) {
                (Some(Bytes(0)), _) => part.memory == Some(MemoryRequest::All),
                (Some(size), _) => part.memory == Some(MemoryRequest::PerNode(size)),
                (_, Some(size)) if size != Bytes::GIB => part.memory == Some(MemoryRequest::PerCpu(size)),
                _ => {
                    part.memory.is_none_or(|memory| memory == MemoryRequest::PerCpu(Bytes::GIB))
                        || job_fields.contains("MemPerTres")
                }
            },
        );
    }
    mismatches
}

/// Checks additional accept/reject results recorded from sbatch and qsub.
#[test]
fn single_directive_validation_matches_schedulers() {
    let is_rejected =
        |line: String, scheduler| !Script::parse(format!("#!/bin/sh\n{line}\n"), Some(scheduler)).errors.is_empty();
    let is_rejected_by_sbatch = |options: &&str| is_rejected(format!("#SBATCH {options}"), Dialect::Slurm);
    let is_rejected_by_qsub = |options: &&str| is_rejected(format!("#PBS {options}"), Dialect::Pbs);
    let rejected = [
        "--begin=soon",
        "--dependency=afterok:$JOB",
        "-N 1:ppn=4",
        "--gpus=1.5",
        "-G2 -n4 --gpus-per-task=1",
        "-G1 -N2",
        "-G1 -N2-3 -n45",
        "--mem-per-gpu=1G --gres=gpu:0",
        "--distribution=cyclic:foo",
        "--ntasks-per-gpu=2",
        "--signal=USR1@70000",
    ];
    assert_eq!(rejected.into_iter().find(|options| !is_rejected_by_sbatch(options)), None);
    let accepted = ["--gpus-per-task=1 -N 2", "--begin=now+1hour", "-m block:cyclic,pack", "--array=[1-3]", "-n +2"];
    assert_eq!(accepted.into_iter().find(is_rejected_by_sbatch), None);
    let rejected = ["-m ALL", "-m abej", "-k x", "-r x", "-p 5000", "-l select=", "-l nodes=1:ppn=0", "-a x", "-j OE"];
    assert_eq!(rejected.into_iter().find(|options| !is_rejected_by_qsub(options)), None);
    assert_eq!(
        ["-m abe", "-k oed", "-l select=1,place=SCATTER", "-J 0-1", "-N a+b.c-d_e"]
            .into_iter()
            .find(is_rejected_by_qsub),
        None
    );
}

#[test]
fn parser_matches_qsub_oracle() {
    let (mut mismatches, mut compared_count) = (Vec::new(), 0);
    for row in parse_rows(QSUB_ORACLE) {
        let [case, text, options, exit_code, message, job] = row[..] else { panic!("{row:?}") };
        if PBS_SITE_ERRORS.iter().any(|error| message.contains(error)) || case == "queue-default" {
            continue;
        }
        compared_count += 1;
        let text: String = parse_json_cell(&format!("\"{}\"", text.replace('"', "\\\"")));
        let script = Script::parse_with_submission(
            text,
            Some(Dialect::Pbs),
            Submission::with_options(options.split_whitespace()),
        );
        let get_field = |name: &str| job.split(" | ").find_map(|item| item.strip_prefix(name)?.strip_prefix('='));
        let get_integer = |name| get_field(name).map(|value| value.parse::<u32>().unwrap());
        let totals = script.request.compute_totals();
        // qsub rounds per-node memory down to a KiB. Its total excludes `pmem`, which the request includes.
        let memory = get_field("mem").map(|size| Bytes::parse(size, Dialect::Pbs).unwrap().round_up(Bytes::MIB));
        let time = get_field("walltime").and_then(|time| Seconds::parse(time, Dialect::Pbs));
        let is_same_job = || {
            (totals.nodes, totals.cpus, totals.gpus)
                == (get_integer("nodect"), get_integer("ncpus"), get_integer("ngpus").or(Some(0)))
                && totals.seconds == time.filter(|time| time.0 > 0)
                && (totals.mem_bytes.map(|size| size.round_up(Bytes::MIB)) == memory.filter(|size| size.0 > 0)
                    || get_field("pmem").is_some())
                && script.request.name.as_deref() == get_field("Job_Name")
                && script.request.queue.as_deref() == get_field("queue")
                && script.request.exclusive == get_field("place").unwrap().contains("excl")
                && script.request.array.is_some() == get_field("array_indices_submitted").is_some()
        };
        if script.errors.is_empty() != (exit_code == "0") || exit_code == "0" && !is_same_job() {
            mismatches.push(format!("{case}: {:?} {totals:?}, but {message} {job}", script.errors));
        }
    }
    assert!(mismatches.is_empty(), "{}", mismatches.join("\n"));
    assert!(compared_count > 180, "{compared_count}");
}

fn parse_for_slurm(lines: &str, environment: &[(&str, &str)]) -> Script {
    let environment = environment.iter().map(|&(name, value)| (name.into(), value.into())).collect();
    let submission = Submission { environment, ..Submission::default() };
    Script::parse_with_submission(format!("#!/bin/sh\n{lines}\n"), Some(Dialect::Slurm), submission)
}

#[test]
fn sbatch_matches_resource_keys_at_any_offset() {
    for list in ["ncpus=4,walltime=01:00:00", "select=1,walltime=10", "select=1:ncpus=2+1:ncpus=2"] {
        assert!(!parse_for_slurm(&format!("#PBS -l {list}"), &[]).errors.is_empty(), "{list}");
    }
    // Nodes, tasks, CPUs, GPUs and MiB.
    for (list, expected) in [
        ("mem=1gb,ncpus=4", [1, 1, 4, 0, 1024]),
        ("select=1:NCPUS=4:MEM=2gb", [1, 1, 4, 0, 0]),
        ("select=1:ncpus=4:gpu_mem=2gb", [1, 1, 4, 0, 2048]),
        ("select=1:host=a:ncpus=4", [1, 1, 1, 0, 0]),
        ("mem=4096b", [1, 1, 1, 0, 4096]),
        ("nodes=2:ppn=4+1:ppn=2", [3, 18, 18, 0, 0]),
        ("nodes=1:ppn=2:gpus=1+1:ppn=1", [2, 6, 6, 2, 0]),
        ("nodes=a:ppn=2+b:ppn=2", [2, 4, 4, 0, 0]),
        ("accelerator=true", [1, 1, 1, 1, 0]),
    ] {
        let script = parse_for_slurm(&format!("#PBS -l {list}"), &[]);
        let part = &script.request.parts[0];
        let mib = part.compute_total_memory().map_or(0, |size| (size.0 >> 20) as u32);
        assert_eq!([part.nodes.unwrap(), part.tasks, part.cpus, part.gpus, mib], expected, "{list}");
        assert!(script.errors.is_empty(), "{list}");
    }
    let hybrid = parse_for_slurm("#SBATCH -c 16\n#PBS -l select=2:ncpus=8:mpiprocs=2 -W depend=afterok:7", &[]);
    assert_eq!((hybrid.get_value("cpus-per-task"), hybrid.request.parts[0].cpus), (Some("4"), 16));
    assert_eq!(hybrid.get_value("dependency"), Some("afterok:7"));
}

#[test]
fn hints_layouts_and_variables_match_sbatch() {
    let get_one_thread_per_core = |options: &str, environment| {
        parse_for_slurm(&format!("#SBATCH -c 2 {options}"), environment).request.one_thread_per_core
    };
    for options in ["--hint=compute_bound", "--hint=memory_bound", "-B 1:1:1", "--hint=bogus --threads-per-core=1"] {
        assert_eq!(get_one_thread_per_core(options, &[]), Some(true), "{options}");
    }
    assert_eq!(get_one_thread_per_core("--hint=nomultithread --ntasks-per-core=2", &[]), None);
    assert_eq!(get_one_thread_per_core("", &[("SLURM_HINT", "nomultithread")]), Some(true));
    assert_eq!(
        get_one_thread_per_core("", &[("SBATCH_HINT", "multithread"), ("SLURM_HINT", "nomultithread")]),
        Some(false)
    );
    assert_eq!(get_one_thread_per_core("", &[("SBATCH_THREADS_PER_CORE", "1")]), Some(true));

    let get_cpu_count = |lines, environment| parse_for_slurm(lines, environment).request.compute_totals().cpus.unwrap();
    assert_eq!([get_cpu_count("#SBATCH -B 2:2", &[]), get_cpu_count("#SBATCH -N 2 -B 2:*", &[])], [4, 4]);
    assert_eq!(get_cpu_count("#SBATCH -n 8", &[("SBATCH_OVERCOMMIT", "1")]), 1);
    assert_eq!(get_cpu_count("#SBATCH -c 2 -G 1", &[("SBATCH_CPUS_PER_GPU", "4")]), 2);
    let hetjob = parse_for_slurm("#SBATCH -t 30\n#SBATCH hetjob\n#SBATCH -t 50", &[("SBATCH_TIMELIMIT", "10")]);
    assert_eq!(hetjob.request.walltime, Some(Seconds(600)));
    assert_eq!(parse_for_slurm("#SBATCH -J \"hetjob\"", &[]).request.name.unwrap(), "hetjob");
}

/// Checks whether each line produces an error, a warning or neither.
#[test]
fn error_requires_rejection_by_all_releases() {
    let rejected = [
        "#SBATCH --cpu-freq=2400000-1800000:performance",
        "#SBATCH --cpu-freq=performance:ondemand",
        "#SBATCH --cpu-freq=prformance",
        "#SBATCH --cpu-freq=0",
        "#SBATCH --cpu-freq=low-",
        "#SBATCH --mem-bind=map_mem",
        "#SBATCH --mem-bind=locl",
        "#SBATCH --mem-bind=0",
        "#SBATCH --mem-bind=local,",
        "#SBATCH --gres-flags=enforce_binding",
        "#SBATCH --gres-flags=enforce-binding,disable-binding",
        "#SBATCH -B x",
        "#SBATCH -G 1 --ntasks-per-gpu=2 --tres-per-task=cpu=2",
        "#PBS -W block",
        "#PBS -W umask=022,",
        "#PBS -W block=yes",
        "#PBS -W umask=rwx",
        "#PBS -W depend=afterok",
        "#PBS -W depend=afterok:$JOB",
        "#PBS -W depend=afterOK:12",
        "#PBS -W grouplist=a",
    ];
    let warned = [
        "#SBATCH --cpu-freq=2.4GHz",
        "#SBATCH --cpu-freq=turbo",
        "#SBATCH --mem-bind=interleave",
        "#SBATCH --gres-flags=spread",
        "#SBATCH --exclusive -s",
        "#SBATCH --gres=gpu:1 --gpus-per-node=1",
        "#SBATCH --ntasks-per-core=2 --threads-per-core=1",
        "#PBS -l nodes=1:ppn=4,ncpus=4",
        "#PBS -L tasks=2:lprocs=4 -l mem=1gb",
        "#PBS -l nodes=1 -W block",
    ];
    let accepted = [
        "#SBATCH --cpu-freq=2400000",
        "#SBATCH --cpu-freq=Performance",
        "#SBATCH --cpu-freq=low-highm1:ondemand",
        "#SBATCH --cpu-freq=2400000:UserSpace",
        "#SBATCH --mem-bind=verbose,map_mem:0,1*2",
        "#SBATCH --mem-bind=mask_mem:0x1,f,sort",
        "#SBATCH --gres-flags=enforce-binding,one-task-per-sharing",
        "#SBATCH --gres=tmp:1 --gpus-per-node=1 -Q -v",
        "#PBS -W depend=afterok:1.head:2[].head,afterany:3,umask=0022 -W block=True",
        "#PBS -W group_list=a@h,b -W stagein=a@h:b,c@h:d -W sandbox=PRIVATE",
        "#PBS -W create_resv_from_job=1,suppress_email=3",
        "#PBS -l nodes=1 -W x=NACCESSPOLICY:SINGLEJOB -W depend=afterokarray:7[]",
    ];
    for (lines, expected) in [(&rejected[..], (true, false)), (&warned, (false, true)), (&accepted, (false, false))] {
        for line in lines {
            let script = Script::parse(format!("#!/bin/sh\n{line}\n"), None);
            assert_eq!((!script.errors.is_empty(), !script.warnings.is_empty()), expected, "{line}");
        }
    }
}

#[test]
fn qsub_joins_quoted_lines_and_uses_last_export() {
    let list_exported_names = |text: &str, dialect| {
        Vec::from_iter(Script::parse(text, Some(dialect)).list_exported_variables().into_iter().map(|(name, _)| name))
    };
    assert_eq!(list_exported_names("#PBS -v \"A=1,\\\nB=2\"\n", Dialect::Pbs), ["A", "B"]);
    let duplicate_exports = "#!/bin/sh\n#PBS -v A=1\n#PBS -v B=2\n";
    assert_eq!(list_exported_names(duplicate_exports, Dialect::Pbs), ["B"]);
    assert_eq!(list_exported_names(duplicate_exports, Dialect::Slurm), ["A", "B"]);
}

#[test]
fn array_spec_parses_bounds_and_step() {
    for (spec, expected) in [("0-9", [0, 9, 1]), ("1-10:4%2", [1, 9, 4]), ("7,2-6:2", [2, 7, 1]), ("[3-5]", [3, 5, 1])]
    {
        let array = parse_for_slurm(&format!("#SBATCH -a {spec}"), &[]).request.array.unwrap();
        assert_eq!([array.first, array.last, array.step], expected, "{spec}");
    }
}
