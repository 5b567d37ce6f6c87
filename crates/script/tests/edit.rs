//! Tests in-place edits of every resource request syntax.

use jobsize_core::request::MemoryRequest::{PerCpu, PerGpu, PerNode, Total};
use jobsize_core::{Bytes, Dialect, Request, Seconds};
use jobsize_script::{EditError, Script, Submission, SubmitLine, build_submit_args};

const GIB: Bytes = Bytes::GIB;

fn build_target(script: &Script, mutate: impl FnOnce(&mut Request)) -> Request {
    let mut target = script.request.clone();
    mutate(&mut target);
    target
}

#[track_caller]
fn assert_edit(scheduler: Option<Dialect>, input: &str, mutate: impl FnOnce(&mut Request), expected: &str) {
    let script = Script::parse(format!("#!/bin/bash\n{input}\n\n./run\n"), scheduler);
    assert_eq!(
        script.edit(&build_target(&script, mutate)).unwrap().text(),
        format!("#!/bin/bash\n{expected}\n\n./run\n")
    );
}

#[test]
fn slurm_cpu_edit_handles_all_forms() {
    let set_four_cpus = |request: &mut Request| request.parts[0].cpus = 4;
    assert_edit(None, "#SBATCH -Hc16 # many", set_four_cpus, "#SBATCH -Hc4 # many");
    assert_edit(
        None,
        "#SBATCH -n 2\n#SBATCH --cpus-per-t '8'",
        set_four_cpus,
        "#SBATCH -n 2\n#SBATCH --cpus-per-t '2'",
    );
    assert_edit(None, "#SBATCH -G 2 --cpus-per-gpu=8", set_four_cpus, "#SBATCH -G 2 --cpus-per-gpu=2");
    assert_edit(
        None,
        "#SBATCH --tres-per-task=gres/gpu=1,cpu=8",
        set_four_cpus,
        "#SBATCH --tres-per-task=gres/gpu=1,cpu=4",
    );
    assert_edit(None, "#SBATCH --mincpus=8", set_four_cpus, "#SBATCH --mincpus=4");
    assert_edit(None, "#SBATCH -c 2\n#SBATCH -c 8", set_four_cpus, "#SBATCH -c 2\n#SBATCH -c 4");
    assert_edit(None, "#SBATCH -t 5", set_four_cpus, "#SBATCH -t 5\n#SBATCH --cpus-per-task=4");
}

#[test]
fn slurm_edit_updates_tasks_nodes_and_gpus() {
    let set_shape = |nodes, tasks, gpus| {
        move |request: &mut Request| {
            let part = &mut request.parts[0];
            (part.nodes, part.tasks, part.cpus, part.gpus) = (nodes, tasks, tasks, gpus);
        }
    };
    assert_edit(
        None,
        "#SBATCH -N 2 --ntasks-per-node=8",
        set_shape(Some(4), 32, 0),
        "#SBATCH -N 4 --ntasks-per-node=8",
    );
    assert_edit(
        None,
        "#SBATCH -N1 -n8 --ntasks-per-node=8",
        set_shape(Some(1), 2, 0),
        "#SBATCH -N1 -n2 --ntasks-per-node=2",
    );
    assert_edit(None, "#SBATCH --ntasks-per-node=8", set_shape(Some(1), 2, 0), "#SBATCH --ntasks-per-node=2");
    assert_edit(None, "#SBATCH -n 8", set_shape(None, 1, 0), "#SBATCH -n 1");
    assert_edit(None, "#SBATCH -n 8", set_shape(Some(1), 8, 0), "#SBATCH -n 8\n#SBATCH --nodes=1");
    assert_edit(None, "#SBATCH --gres=tmp:1G,gpu:a100:4", set_shape(Some(1), 1, 1), "#SBATCH --gres=tmp:1G,gpu:a100:1");
    assert_edit(None, "#SBATCH --gres=gpu", set_shape(Some(1), 1, 2), "#SBATCH --gres=gpu:2");
    assert_edit(None, "#SBATCH -t 5\n#SBATCH --gres=gpu:1", set_shape(Some(1), 1, 0), "#SBATCH -t 5");
    assert_edit(None, "#SBATCH -n 4 --gpus-per-task=1", set_shape(None, 2, 2), "#SBATCH -n 2 --gpus-per-task=1");
    assert_edit(None, "#SBATCH --gpus=4", |request| request.parts[0].gpus = 1, "#SBATCH --gpus=1");
    assert_edit(None, "#SBATCH --gpus=1", |request| request.parts[0].gpus = 2, "#SBATCH --gpus=2\n#SBATCH --nodes=1");
    assert_edit(None, "#SBATCH --gpus=a100:1", |r| r.parts[0].gpu_type = Some("l4".into()), "#SBATCH --gpus=l4:1");
}

#[test]
fn slurm_edit_updates_memory_time_and_features() {
    let memory = |memory| move |request: &mut Request| request.parts[0].memory = Some(memory);
    assert_edit(None, "#SBATCH\t--mem=64GB\t# guess", memory(PerNode(GIB * 3)), "#SBATCH\t--mem=3GB\t# guess");
    assert_edit(None, "#SBATCH --mem=1G\n#SBATCH --mem 16g", memory(PerCpu(GIB * 4)), "#SBATCH --mem-per-cpu=4g");
    assert_edit(None, "#SBATCH -G1 --mem-per-gpu=9000", memory(PerGpu(GIB)), "#SBATCH -G1 --mem-per-gpu=1024");
    assert_edit(None, "#SBATCH --mem=0", memory(PerNode(GIB * 2)), "#SBATCH --mem=2G");
    assert_edit(
        None,
        "#SBATCH -t 600 --time-min=120",
        |r| r.walltime = Some(Seconds::HOUR),
        "#SBATCH -t 60 --time-min=60",
    );
    let set_node_type = |request: &mut Request| {
        (request.parts[0].features, request.queue) = (vec!["48core".into()], Some("short".into()));
    };
    assert_edit(None, "#SBATCH -C 'a|b'", set_node_type, "#SBATCH -C '48core'\n#SBATCH --partition=short");
}

#[test]
fn hetjob_components_are_edited_independently() {
    let mutate = |request: &mut Request| {
        (request.walltime, request.parts[0].memory) = (Some(Seconds::HOUR), Some(PerNode(GIB)));
        request.parts[1].cpus = 2;
    };
    let expected = "#SBATCH --mem=1G -t 60\n#SBATCH hetjob\n#SBATCH -c 2\n#SBATCH --mem=4G";
    assert_edit(None, "#SBATCH --mem=4G -t 5\n#SBATCH hetjob\n#SBATCH -c 8", mutate, expected);
}

#[test]
fn slurm_edit_updates_overriding_pbs_lines() {
    let mutate = |request: &mut Request| {
        (request.walltime, request.parts[0].cpus) = (Some(Seconds::HOUR), 2);
        request.parts[0].memory = Some(PerNode(GIB));
    };
    let expected = "#SBATCH --mem=9G\n#PBS -l select=1:ncpus=2:mem=1gb,walltime=1:00:00";
    assert_edit(
        Some(Dialect::Slurm),
        "#SBATCH --mem=9G\n#PBS -l select=1:ncpus=8:mem=4gb,walltime=9:00:00",
        mutate,
        expected,
    );
}

#[test]
fn secondary_memory_limits_only_increase() {
    let memory = |memory| move |request: &mut Request| request.parts[0].memory = Some(memory);
    let assert_torque_edit = |old: &str, new, expected: &str| {
        let format_line = |list| format!("#PBS -l nodes=1:ppn=2,{list}");
        assert_edit(Some(Dialect::Torque), &format_line(old), memory(new), &format_line(expected));
    };
    assert_torque_edit("mem=4gb,vmem=6gb,pmem=2gb,pvmem=3gb", Total(GIB * 8), "mem=8gb,vmem=12gb,pmem=4gb,pvmem=6gb");
    assert_torque_edit("mem=4gb,vmem=6gb,pmem=2gb", Total(GIB), "mem=1gb,vmem=6gb,pmem=2gb");
    assert_torque_edit("pmem=2gb,pvmem=3gb", PerCpu(GIB * 4), "pmem=4gb,pvmem=6gb");
    assert_torque_edit("vmem=4gb", Total(GIB * 8), "vmem=8gb\n#PBS -l mem=8gb");
    assert_edit(
        None,
        "#PBS -l select=2:mem=4gb:vmem=5gb",
        memory(PerNode(GIB * 8)),
        "#PBS -l select=2:mem=8gb:vmem=10gb",
    );
}

#[test]
fn pbs_and_torque_edits_handle_all_forms() {
    let set_resources =
        |cpus, memory| move |r: &mut Request| (r.parts[0].cpus, r.parts[0].memory) = (cpus, Some(memory));
    let select = "#PBS -l select=2:ncpus=8:mpiprocs=2:ompthreads=4:mem=32GB+1:ncpus=1";
    assert_edit(
        None,
        select,
        set_resources(8, PerNode(GIB * 3)),
        "#PBS -l select=2:ncpus=4:mpiprocs=2:ompthreads=2:mem=3GB+1:ncpus=1",
    );
    assert_edit(None, "#PBS -l \"select=1\"", set_resources(2, PerNode(GIB)), "#PBS -l \"select=1:ncpus=2:mem=1gb\"");
    assert_edit(None, "#PBS -N a", set_resources(2, PerNode(GIB)), "#PBS -N a\n#PBS -l select=1:ncpus=2:mem=1gb");
    assert_edit(None, "#PBS -l ncpus=48,mem=190GB,wd", set_resources(4, Total(GIB * 8)), "#PBS -l ncpus=4,mem=8GB,wd");
    assert_edit(
        None,
        "#PBS -l nodes=2:ppn=16:ib,mem=64gb",
        set_resources(8, Total(GIB * 5)),
        "#PBS -l nodes=2:ppn=4:ib,mem=5gb",
    );
    assert_edit(
        None,
        "#PBS -l nodes=1,pmem=4000mb",
        set_resources(2, PerCpu(GIB)),
        "#PBS -l nodes=1:ppn=2,pmem=1024mb",
    );
    assert_edit(
        None,
        "#PBS -L tasks=2:lprocs=8:memory=9gb",
        set_resources(4, PerNode(GIB)),
        "#PBS -L tasks=2:lprocs=2:memory=1gb",
    );
    let set_one_hour = |request: &mut Request| request.walltime = Some(Seconds::HOUR);
    let duplicate_walltime = "#PBS -l walltime=02:00:00\n#PBS -l walltime=03:00:00";
    assert_edit(Some(Dialect::Pbs), duplicate_walltime, set_one_hour, &duplicate_walltime.replace("02", "01"));
    assert_edit(Some(Dialect::Torque), duplicate_walltime, set_one_hour, &duplicate_walltime.replace("03", "01"));
    let set_gpu_model = |request: &mut Request| request.parts[0].features = vec!["gpu_id=A100".into()];
    assert_edit(
        None,
        "#PBS -l select=1:gpu_id=H100:ngpus=1:ib=true",
        set_gpu_model,
        "#PBS -l select=1:gpu_id=A100:ngpus=1",
    );
}

#[test]
fn edit_preserves_non_utf8_bytes_and_crlf() {
    let script = Script::parse(&b"#!/bin/sh\r\n#PBS -N caf\xe9\r\n#PBS -l nodes=1"[..], None);
    let edited = script.edit(&build_target(&script, |request| request.walltime = Some(Seconds::HOUR))).unwrap();
    assert_eq!(edited.bytes(), b"#!/bin/sh\r\n#PBS -N caf\xe9\r\n#PBS -l nodes=1\r\n#PBS -l walltime=01:00:00");
}

#[test]
fn inexact_edit_returns_error() {
    let script = Script::parse_with_submission(
        "#!/bin/sh\n#SBATCH -n 4 -c 2 -t 9\n",
        None,
        Submission::with_options(["-t", "5"]),
    );
    let try_edit = |mutate: fn(&mut Request)| script.edit(&build_target(&script, mutate)).map(drop);
    assert_eq!(try_edit(|request| request.parts[0].cpus = 6), Err(EditError::NotRepresentable("CPU count")));
    assert_eq!(
        try_edit(|request| request.walltime = Some(Seconds::HOUR)),
        Err(EditError::SetExternally("-t 5".into()))
    );
    assert!(try_edit(|request| request.queue = Some("a\n#SBATCH --exclusive".into())).is_err());
    assert_eq!(script.get_cpu_step(0), 4);
}

#[test]
fn submit_args_express_request_change() {
    let mutate = |request: &mut Request| (request.walltime, request.parts[0].cpus) = (Some(Seconds::HOUR), 4);
    let slurm = Script::parse("#!/bin/sh\n#SBATCH -G2 --cpus-per-gpu=8 -t 5\n", None);
    assert_eq!(slurm.build_submit_args(&build_target(&slurm, mutate)).unwrap(), ["--cpus-per-gpu=2", "--time=60"]);
    let pbs = Script::parse("#PBS -l select=1:ncpus=8:mem=4gb\n", None);
    let expected_args = ["-l", "select=1:ncpus=4:mem=4gb", "-l", "walltime=01:00:00"];
    assert_eq!(pbs.build_submit_args(&build_target(&pbs, mutate)).unwrap(), expected_args);
    let mut scriptless_args = build_submit_args(&pbs.request, &build_target(&pbs, mutate)).unwrap();
    scriptless_args.sort();
    assert_eq!(scriptless_args, ["-l", "-l", "select=1:ncpus=4:mem=4gb", "walltime=01:00:00"]);
    // sbatch rejects different memory options on the command line and in the script.
    let per_node_script = Script::parse("#!/bin/sh\n#SBATCH --mem=4G\n", None);
    assert!(
        per_node_script
            .build_submit_args(&build_target(&per_node_script, |request| request.parts[0].memory = Some(PerCpu(GIB))))
            .is_err()
    );
}

#[test]
fn submit_args_override_options_and_environment() {
    let increase_request =
        |request: &mut Request| (request.walltime, request.parts[0].memory) = (Some(Seconds::HOUR), Some(PerNode(GIB)));
    let environment = vec![("SBATCH_TIMELIMIT".into(), "5".into())];
    let submission = Submission { options: vec!["--mem=200M".into(), "--parsable".into()], environment };
    let slurm = Script::parse_with_submission("#!/bin/sh\n#SBATCH --mem=9G -J \"it's\" --x11\n", None, submission);
    let mut options = slurm.build_submit_args(&build_target(&slurm, increase_request)).unwrap();
    options.sort();
    assert_eq!(options, ["--mem=1024M", "--time=60"]);
    let previous_submission = Submission::with_options(["-V", "-l", "select=1:ncpus=2:mem=200mb,walltime=01:00:00"]);
    let pbs = Script::parse_with_submission("#PBS -l select=1:mem=100mb\n", None, previous_submission);
    assert_eq!(
        pbs.build_submit_args(&build_target(&pbs, increase_request)).unwrap(),
        ["-l", "select=1:ncpus=2:mem=1024mb"]
    );
}

#[test]
fn submit_line_parses_recorded_commands() {
    let line =
        SubmitLine::parse("/usr/bin/sbatch --parsable -t 5 -J x --export=ALL,N=3 run/job.sh a -c 9", Dialect::Slurm);
    assert_eq!((line.script.as_deref(), line.arguments.join(" ")), (Some("run/job.sh"), "a -c 9".into()));
    assert_eq!((line.overrides, line.variables), (vec!["-t 5".into()], vec![("N".into(), Some("3".into()))]));
    let wrapped = SubmitLine::parse("sbatch --wrap python a.py", Dialect::Slurm);
    assert_eq!((wrapped.script, wrapped.arguments.join(" ")), (None, "python a.py".into()));
    let pbs = SubmitLine::parse("-q gpu -l walltime=60,mem=1gb -v a=1,b job.pbs", Dialect::Pbs);
    assert_eq!((pbs.script.as_deref(), pbs.overrides.len(), pbs.variables.len()), (Some("job.pbs"), 2, 2));
}

#[test]
fn comment_that_restates_old_value_is_updated() {
    use jobsize_core::request::MemoryRequest;
    for (old_lines, expected_lines) in [
        (["--mem=8G # 8 GB", "-t 4:00:00 # 4 hours"], ["--mem=200M # 200 MB", "-t 0:05:00 # 5 minutes"]),
        (
            ["--mem=8192 # 8g of RAM", "-t 4:00:00 # limit: 4:00:00"],
            ["--mem=200 # 200m of RAM", "-t 0:05:00 # limit: 0:05:00"],
        ),
        (["--mem=8G # was 8 GB", "-t 4:00:00 # 2 hours each"], ["--mem=200M # was 8 GB", "-t 0:05:00 # 2 hours each"]),
    ] {
        let format_script =
            |[memory, time]: [&str; 2]| format!("#!/bin/bash\n#SBATCH {memory}\n#SBATCH {time}\n./run\n");
        let script = Script::parse(format_script(old_lines), None);
        let mut request = script.request.clone();
        request.walltime = Some(jobsize_core::Seconds(300));
        request.parts[0].memory = Some(MemoryRequest::PerNode(jobsize_core::Bytes::MIB * 200));
        assert_eq!(script.edit(&request).unwrap().text(), format_script(expected_lines));
    }
}
