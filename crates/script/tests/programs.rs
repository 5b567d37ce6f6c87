//! What identifies a script's work, and what its programs do with their allocation.

use jobsize_script::Script;
use jobsize_script::body::paths::{JobEnvironment, Location};
use jobsize_script::program::{ProgramTraits, list_path_candidates};

fn parse_script(body: &str) -> Script {
    Script::parse(format!("#!/bin/bash\n#SBATCH -c 8\n{body}\n"), None)
}

fn analyze_program(text: &str) -> ProgramTraits {
    let mut traits = ProgramTraits::default();
    traits.add_program("program", text, false);
    traits
}

struct EmptyEnvironment;

impl JobEnvironment for EmptyEnvironment {
    fn get_variable(&self, _: &str) -> Option<String> {
        None
    }

    fn read_script(&self, _: &Location) -> Option<String> {
        None
    }
}

#[test]
fn only_logging_statements_leave_command_digest_unchanged() {
    let compute_digest = |line: &str| parse_script(&format!("{line}\n./run in.dat")).get_body().command_digest;
    for line in ["set -euo pipefail", "echo \"on $(hostname)\" >&2", "date; pwd", "module list", "python3 --version"] {
        assert_eq!(compute_digest(line), compute_digest(""), "{line}");
    }
    for line in
        ["echo 9 > in.dat", "echo $(./prepare)", "set -- 9", "echo 9 | ./prepare", "f() { echo 9; }", "printf -v n 9"]
    {
        assert_ne!(compute_digest(line), compute_digest(""), "{line}");
    }
}

#[test]
fn checkpoint_is_test_that_skips_work() {
    let count_checkpoints = |line: &str| parse_script(line).trace_paths(&EmptyEnvironment, &[], ".").checkpoints.len();
    for line in [
        "[ -f done ] || { ./stage; touch done; }",
        "if [[ ! -s out.bam ]]; then bwa mem a b; fi",
        "test -e done && exit 0",
        "if [ -f state.cpt ]; then ./resume; else ./start; fi",
    ] {
        assert_eq!(count_checkpoints(line), 1, "{line}");
    }
    for line in [
        "[ -f in.dat ] || { echo missing; exit 1; }",
        "if [ -f in.dat ]; then ./run; fi",
        "[ -d out ] || mkdir out",
        "[ -f env ] && . env",
    ] {
        assert_eq!(count_checkpoints(line), 0, "{line}");
    }
}

#[test]
fn cpu_count_that_changes_result_is_recognized() {
    for text in [
        "n <- detectCores()\nset.seed(1)\nmclapply(items, f, mc.cores = n)",
        "n = int(os.environ['SLURM_CPUS_PER_TASK'])\nfor chain in range(n): run(chain)",
        "cpus = os.cpu_count()\ndraws = 1000 * cpus",
    ] {
        assert!(analyze_program(text).depends_on_cpu_count.is_some(), "{text}");
    }
    let pool = analyze_program("n = len(os.sched_getaffinity(0))\nPool(n - 2).map(f, range(100))");
    assert_eq!((pool.depends_on_cpu_count, pool.min_cpus.unwrap().0), (None, 3));
    assert_eq!(analyze_program("random.seed(1)\n# os.cpu_count()"), ProgramTraits::default());
    for (body, expected) in [
        ("for i in $(seq $SLURM_CPUS_PER_TASK); do ./run $i & done", true),
        ("./run -t $SLURM_CPUS_PER_TASK --seed 1", false),
    ] {
        assert_eq!(ProgramTraits::from_script(&parse_script(body)).depends_on_cpu_count.is_some(), expected, "{body}");
    }
}

#[test]
fn driver_waits_for_other_jobs() {
    let is_driver = |body: &str| ProgramTraits::from_script(&parse_script(body)).waits_for_jobs.is_some();
    assert!(
        is_driver("sbatch \\\n --wait stage.sh") && is_driver("while squeue -hj $id | grep -q .; do sleep 9; done")
    );
    assert!(is_driver("snakemake --executor slurm") && is_driver("python3 - <<END\nimport submitit\nEND"));
    assert!(
        !is_driver("./run; sbatch next.sh")
            && !is_driver("snakemake --cores 8")
            && !is_driver("echo use sbatch --wait")
    );
}

#[test]
fn program_names_its_variables_and_files() {
    let text =
        "import model.net\nos.environ['SET'] = '1'\nn = os.getenv('STEPS'), os.environ['SET']\nopen(f'data/{name}.fq')";
    assert_eq!(Vec::from_iter(analyze_program(text).variables), ["STEPS"]);
    assert_eq!(list_path_candidates(text, false), ["model/net.py", "data/*.fq"]);
}
