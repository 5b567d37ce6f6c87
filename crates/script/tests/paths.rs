//! Tests detection of the paths that a script writes, deletes or enters.

use jobsize_script::Script;
use jobsize_script::body::paths::{Access, JobEnvironment, Location, PathTrace};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

struct StubEnvironment;

impl JobEnvironment for StubEnvironment {
    fn get_variable(&self, name: &str) -> Option<String> {
        (name == "HOME").then(|| "/home/u".to_owned())
    }

    fn read_script(&self, location: &Location) -> Option<String> {
        match location.to_string().as_str() {
            "settings.sh" => Some("OUT=/data/out\n".to_owned()),
            "bin/clean.sh" => Some("cd \"$(dirname \"$0\")\"\nrm -rf \"$1\"\n".to_owned()),
            "loop.sh" => Some("./loop.sh\n".to_owned()),
            _ => None,
        }
    }
}

fn trace_body(body: &str) -> PathTrace {
    Script::parse(format!("#!/bin/bash\n{body}\n"), None).trace_paths(&StubEnvironment, &["/arg/one".to_owned()], ".")
}

/// Returns the changes that `body` makes outside the submit directory, formatted as `Access location`.
fn list_external_changes(body: &str) -> Vec<String> {
    let is_outside = |location: &Location| match location {
        Location::Relative(path) => path.starts_with(".."),
        other => *other != Location::Private,
    };
    let uses = trace_body(body).uses.into_iter();
    let changes = uses.filter(|path_use| {
        !matches!(path_use.access, Access::Read | Access::Unspecified) && is_outside(&path_use.location)
    });
    changes.map(|path_use| format!("{:?} {}", path_use.access, path_use.location)).collect()
}

#[test]
fn changes_outside_submit_directory_are_detected() {
    let unknown_directory = format!("ChangeDirectory {}", Location::Unknown);
    for (body, expected) in [
        ("./sim > /data/out.txt", "Write /data/out.txt"),
        ("./sim 2>> ~/sim.log", "Write /home/u/sim.log"),
        ("cat > /data/in.txt <<END\nx\nEND", "Write /data/in.txt"),
        ("cp -r out \"$HOME/results\"", "Write /home/u/results"),
        ("cp -t /data a b", "Write /data"),
        ("mv /data/queue/a .", "Write /data/queue/a"),
        ("./sim | tee ../log.txt", "Write ../log.txt"),
        ("cd sub; touch ../../done", "Write ../done"),
        ("(cd sub; make); touch ../done", "Write ../done"),
        ("cd $SLURM_SUBMIT_DIR/..", "ChangeDirectory .."),
        ("cd", "ChangeDirectory /home/u"),
        ("cd $SCRATCH/run", &unknown_directory),
        ("cd $(git rev-parse --show-toplevel)", &unknown_directory),
        ("W=/scratch/u; D=$W/run; rm -rf $D", "Delete /scratch/u/run"),
        ("D=out; if true; then D=/data/out; fi; rm -r $D", "Delete /data/out"),
        ("for d in a /data/b; do rm -r $d; done", "Delete /data/b"),
        ("rm -r ${TARGET:-/data/tmp}", "Delete /data/tmp"),
        ("rm -r /scratch/$SLURM_JOB_NAME", "Delete /scratch/*"),
        ("rm \"$1\"", "Delete /arg/one"),
        ("clean() { rm -r \"$1\"; }\nclean /data/x", "Delete /data/x"),
        ("trap 'rm -rf /data/tmp' EXIT", "Delete /data/tmp"),
        ("srun -n 1 bash -c 'echo 1 > /data/x'", "Write /data/x"),
        ("source settings.sh; ./sim > $OUT/a", "Write /data/out/a"),
        ("bash bin/clean.sh ../../old", "Delete ../old"),
        ("find /data -name '*.tmp' -delete", "Delete /data"),
        ("sed -i s/a/b/ /data/in", "Write /data/in"),
        ("gunzip /data/in.gz", "Write /data/in.gz"),
        ("tar czf /data/all.tgz out", "Write /data/all.tgz"),
        ("tar -xf a.tar -C /data", "Write /data"),
        ("dd if=a of=/data/b", "Write /data/b"),
        ("rsync -a out/ host:backup", "Write host:backup"),
        ("python train.py --output_dir=/data/run", "Write /data/run"),
        ("OPTIONS=\"-v -o /data/run\"; ./sim $OPTIONS", "Write /data/run"),
        ("export CHECKPOINT_DIR=/data/ckpt", "Write /data/ckpt"),
    ] {
        assert_eq!(list_external_changes(body), [expected], "{body}");
    }
}

#[test]
fn reads_and_job_private_paths_are_not_changes() {
    for body in [
        "cd $SLURM_SUBMIT_DIR; ./sim /data/ref.fa ../input > out.txt 2>&1",
        "cd \"$PBS_O_WORKDIR\" || exit; ./sim < /data/in > /dev/null",
        "cp /data/ref.fa .; gzip -c /data/a > a.gz; tar xf /data/a.tar",
        "cd sub && ./sim && cp out ../out; cd ..",
        "for d in run*; do cd $d; make; cd -; done",
        "for f in /data/*.fq; do ./sim $f > $(basename $f .fq).bam; done",
        "for f in /data/*.fq; do name=${f##*/}; mkdir $name; done",
        "sample=$(sed -n 1p list); ./sim > $sample.txt",
        "W=/scratch/$USER/$SLURM_JOB_ID; mkdir -p $W; cd $W; cp out $SLURM_SUBMIT_DIR; rm -rf $W",
        "cd $TMPDIR; rm -rf *; T=$(mktemp -d); rm -r $T",
        "./sim -o \"${JOBSIZE_TRIAL_DIR:-/data/results}/out\"",
        "D=$(pwd)/out-$(date +%s); mkdir $D; ./sim --output $PWD/x",
        "echo \"rm -rf /data\" # rm -rf /data",
        "export PATH=/opt/bin:$PATH; ./loop.sh",
    ] {
        assert_eq!(list_external_changes(body), [""; 0], "{body}");
    }
}

#[test]
fn only_unassigned_variables_without_default_are_inherited() {
    let trace = trace_body("A=1; echo $A $SLURM_A ${SLURM_B:-1} $((SLURM_C + 1)) '$SLURM_D'\ncat <<E\n$PBS_E\nE");
    assert_eq!(Vec::from_iter(trace.inherited_variables.into_keys()), ["PBS_E", "SLURM_A", "SLURM_C"]);
}

#[test]
fn deep_nesting_is_reported_as_truncated() {
    assert!(trace_body(&format!("{}rm /x{}", "( ".repeat(300), " )".repeat(300))).truncated_at.is_some());
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(12), cases: 500, ..ProptestConfig::default() })]

    #[test]
    fn arbitrary_suffix_preserves_earlier_deletion(suffix in r#"([a-z$"'(){}/.~ é;&|<>=:\n-]|cd |set |\$\{|\$\(|for a in |source |eval |\(\))*"#) {
        let uses = trace_body(&format!("rm /data/x\ntrue\n{suffix}")).uses;
        prop_assert!(uses.iter().any(|path_use| path_use.access == Access::Delete && path_use.location.to_string() == "/data/x"));
    }
}
