//! Property tests: an edit changes only values, and the edited script requests the target.

use jobsize_core::request::MemoryRequest::{PerCpu, PerGpu, PerNode, Total};
use jobsize_core::{Bytes, Dialect, Request, Seconds};
use jobsize_script::{Script, Submission};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

/// `@` marks a placeholder for an editable value. Each template sets time, CPUs and memory.
const HEADER_TEMPLATES: [(Dialect, &str); 10] = [
    (Dialect::Slurm, "#SBATCH --time=@T\n#SBATCH --cpus-per-task=@C\n#SBATCH --mem=@M"),
    (Dialect::Slurm, "#SBATCH -N2 --ntasks-per-node 3 -c@C -t \"@T\" # 4G\n#SBATCH\t--mem-per-cpu='@M'# 8"),
    (Dialect::Slurm, "#SBATCH -t 7 -c 7 --mem=7G\n# between\n\n#SBATCH -t @T -c @C --mem @M -J 'a b'"),
    (
        Dialect::Slurm,
        "#SBATCH --gres=gpu:a100:2 --cpus-per-gpu=@C\n#SBATCH --mem-per-gpu=@M\n#SBATCH --time\n#SBATCH @T",
    ),
    (Dialect::Slurm, "#SBATCH -n 2 --tres-per-task=cpu=@C\n#PBS -l walltime=@T,mem=@M"),
    (Dialect::Pbs, "#PBS -l select=2:ncpus=@C:ngpus=1:mem=@M:gpu_id=H100\n  #PBS -lwalltime=@T\n#PBS -l walltime=7"),
    (Dialect::Pbs, "#PBS -l 'select=1:mem=@M:ncpus=@C+3:ncpus=7, walltime=@T' -N x"),
    (Dialect::Pbs, "#PBS -l ncpus=@C,\\\nmem=@M -l WALLTIME=\"@T\""),
    (Dialect::Torque, "#PBS -l nodes=3:ppn=@C:fast,mem=@M,walltime=@T # note"),
    (Dialect::Torque, "#PBS -l nodes=n01:ppn=@C\r\n#PBS -l pmem=@M\r\n#PBS -l walltime=@T"),
];

fn render_template(header: &str, [time, cpus, memory]: [&str; 3], body: &[u8]) -> Vec<u8> {
    let header = header.replace("@T", time).replace("@C", cpus).replace("@M", memory);
    [b"#!/bin/bash\n# caf\xe9\n", header.as_bytes(), b"\n./run\n", body].concat()
}

/// Returns whether `text` equals `header` with a single value substituted for each placeholder.
fn matches_template(header: &str, text: &str) -> bool {
    let mut fragments = header.split('@');
    let after_first = text.strip_prefix(fragments.next().unwrap());
    let rest = fragments.fold(after_first, |rest, fragment| {
        let is_time_separator = |c: char| fragment.starts_with('T') && matches!(c, ':' | '-');
        rest?
            .trim_start_matches(|c: char| c.is_ascii_alphanumeric() || is_time_separator(c))
            .strip_prefix(&fragment[1..])
    });
    rest == Some("")
}

fn build_resized_request(script: &Script, minutes: u32, cpus: u32, mib: u32) -> Request {
    let mut target = script.request.clone();
    target.walltime = Some(Seconds::MINUTE * minutes);
    let (part, size) = (&mut target.parts[0], Bytes::MIB * mib);
    part.cpus = cpus.saturating_mul(script.get_cpu_step(0));
    part.memory = Some(match part.memory {
        Some(PerCpu(_)) => PerCpu(size),
        Some(PerGpu(_)) => PerGpu(size),
        Some(Total(_)) => Total(size),
        _ => PerNode(size),
    });
    target
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 1500, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn edit_changes_only_values(
        (dialect, header) in select(&HEADER_TEMPLATES[..]),
        time in "[1-9][0-9]{0,2}(:[0-5][0-9]){0,2}",
        cpus in "[1-9][0-9]?",
        memory in "[1-9][0-9]{0,3}[kKmMgGtT][bB]?",
        body in prop::collection::vec(any::<u8>(), 0..40),
        (minutes, new_cpus, mib) in (1..20_000u32, 1..200u32, prop_oneof![1..5000u32, (1..900u32).prop_map(|gib| gib << 10)]),
    ) {
        let script = Script::parse(render_template(header, [&time, &cpus, &memory], &body), Some(dialect));
        let target = build_resized_request(&script, minutes, new_cpus, mib);
        let edited = script.edit(&target).unwrap();

        prop_assert_eq!(&Script::parse(edited.bytes(), Some(dialect)).request, &target);
        let suffix = [b"\n./run\n", &body[..]].concat();
        let edited_header = edited.bytes().strip_prefix(b"#!/bin/bash\n# caf\xe9\n").unwrap().strip_suffix(&suffix[..]).unwrap();
        prop_assert!(matches_template(header, std::str::from_utf8(edited_header).unwrap()), "{}", edited.text());
        prop_assert!(edited.edit(&target).unwrap().bytes() == edited.bytes());

        let options = Submission::with_options(script.build_submit_args(&target).unwrap());
        prop_assert_eq!(Script::parse_with_submission(script.bytes(), Some(dialect), options).request, target);
    }

    #[test]
    fn added_directives_preserve_existing_lines(
        dialect in select(&[Dialect::Slurm, Dialect::Pbs, Dialect::Torque][..]),
        text in select(&["#!/bin/sh\n./run", "#!/bin/sh", "#!/bin/sh\n# about\n\n./run\n#SBATCH -t 1\n#PBS -q x\n"][..]),
        (minutes, cpus, mib) in (1..20_000u32, 1..200u32, 1..5000u32),
    ) {
        let script = Script::parse(text, Some(dialect));
        let target = build_resized_request(&script, minutes, cpus, mib);
        let edited = script.edit(&target).unwrap();
        prop_assert_eq!(Script::parse(edited.bytes(), Some(dialect)).request.compute_totals(), target.compute_totals());
        let mut lines = edited.text().lines();
        prop_assert!(text.lines().all(|old| lines.any(|line| line == old)));
    }

    #[test]
    fn malformed_script_edit_is_exact_or_fails(
        (dialect, header) in select(&HEADER_TEMPLATES[..]),
        mutations in prop::collection::vec((any::<prop::sample::Index>(), select(&b"\"'\\ #:=,+-\n\r\xe2\xff09$"[..]), any::<bool>()), 1..5),
    ) {
        let mut bytes = render_template(header, ["1:00:00", "4", "8gb"], b"");
        for (index, byte, is_replacement) in mutations {
            let index = index.index(bytes.len());
            bytes.splice(index..index + usize::from(is_replacement), [byte]);
        }
        let script = Script::parse(bytes, Some(dialect));
        let target = build_resized_request(&script, 30, 2, 3072);
        if let Ok(edited) = script.edit(&target) {
            prop_assert_eq!(Script::parse(edited.bytes(), Some(dialect)).request.compute_totals(), target.compute_totals());
            prop_assert!(edited.errors.len() <= script.errors.len());
        }
    }
}
