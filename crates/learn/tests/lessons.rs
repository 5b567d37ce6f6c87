//! Tests the built-in lessons against the rules of `check` and `advise`.

use jobsize_learn::{Answers, FileContents, Lesson, grade_script, load_built_in_lessons, parse_lessons, verify_lesson};

fn load_lesson(name: &str) -> Lesson {
    load_built_in_lessons().unwrap().into_iter().find(|candidate| candidate.name == name).unwrap()
}

/// Returns the findings for the solution of lesson `name` after replacing `from` with `to`.
fn grade_modified_solution(name: &str, from: &str, to: &str) -> String {
    let built_in_lesson = load_lesson(name);
    let practice = built_in_lesson.practice.as_ref().unwrap();
    assert!(practice.solution.contains(from), "{name} has no {from}");
    let graded = grade_script(&built_in_lesson, practice, practice.solution.replace(from, to).as_bytes()).unwrap();
    let findings = graded.diagnostics.iter().map(|diagnostic| &diagnostic.finding).chain(&graded.findings);
    findings.map(|finding| format!("{}: {}\n", finding.rule, finding.message)).collect()
}

#[test]
fn initial_scripts_fail_and_solutions_pass() {
    let lessons = load_built_in_lessons().unwrap();
    assert_eq!(lessons.len(), 6);
    for lesson in &lessons {
        let practice = lesson.practice.as_ref().unwrap();
        assert!(
            !grade_script(lesson, practice, practice.files[&practice.script_name].as_bytes()).unwrap().is_passing()
        );
        verify_lesson(lesson).unwrap();
    }
}

#[test]
fn alternative_valid_solutions_pass() {
    for (name, from, to) in [
        ("three-runs", "--mem=24G", "--mem-per-cpu=6G"),
        ("three-runs", "24G", "32G"),
        ("three-runs", "04:30:00", "4:00:00"),
        ("three-runs", "04:30:00", "04:10:00"),
        ("cpu-or-gpu", "64gb", "120gb"),
        ("cpu-or-gpu", "ncpus=12", "ncpus=6"),
        ("waiting-gpu", "\"$SLURM_CPUS_PER_TASK\"", "8"),
        ("waiting-gpu", "--gpus=1", "--gres=gpu:1"),
        ("waiting-gpu", "05:30:00", "04:00:00"),
        ("second-gpu", "\"$SLURM_GPUS_ON_NODE\"", "1"),
        ("second-gpu", "04:00:00", "05:00:00"),
        ("scale-up", "08:00:00", "6:00:00"),
        ("scale-up", "32G", "26G"),
        ("node-types", "01:30:00", "02:00:00"),
    ] {
        assert_eq!(grade_modified_solution(name, from, to), "", "{name}: {to}");
    }
}

#[test]
fn invalid_solution_reports_expected_finding() {
    for (name, from, to, expected) in [
        ("three-runs", "24G", "17G", "Memory: 17 GiB is too low"),
        ("three-runs", "24G", "18G", "Memory: 18 GiB leaves too little room"),
        ("three-runs", "24G", "64G", "Memory: 64 GiB is too high"),
        ("three-runs", "#SBATCH --mem=24G\n", "", "Memory: the script doesn't say"),
        ("three-runs", "task=4", "task=2", "CPUs: 2 is too low"),
        ("three-runs", "task=4", "task=16", "CPUs: 16 is too high"),
        ("three-runs", "04:30:00", "02:06:00", "Time: 2 h 6 min leaves too little room"),
        ("three-runs", "#SBATCH --time=04:30:00", "# jobsize: keep\n#SBATCH --time=24:00:00", "Time: 24 h is too high"),
        ("three-runs", "04:30:00", "3:00:00", "bursts"),
        ("three-runs", "04:30:00", "soon", "bad-time"),
        ("three-runs", "module load", "# jobsize: ignore late-directive\nmodule load", "silenced"),
        ("three-runs", "; exit 1", "", "guard"),
        ("three-runs", "# jobsize: practice", "#", "guard"),
        ("three-runs", "#SBATCH --partition=practice-only\n", "", "guard"),
        ("cpu-or-gpu", "cd \"$PBS_O_WORKDIR\"", "", "working-directory"),
        ("cpu-or-gpu", "ncpus=12", "ncpus=2", "CPUs: 2 is too low"),
        ("cpu-or-gpu", ":ngpus=1", "", "GPUs"),
        ("waiting-gpu", "--gpus=1", "--gpus=4", "GPUs: 4 is too high"),
        ("waiting-gpu", "\"$SLURM_CPUS_PER_TASK\"", "1", "loaders"),
        ("waiting-gpu", "05:30:00", "01:00:00", "Time: 1 h is too low"),
        ("second-gpu", "--gpus=1", "--gpus=2", "GPUs: 2 is too high"),
        ("second-gpu", "\"$SLURM_GPUS_ON_NODE\"", "4", "gpu-count"),
        ("second-gpu", "04:00:00", "02:00:00", "Time: 2 h is too low"),
        ("scale-up", "08:00:00", "01:30:00", "Time: 1 h 30 min is too low"),
        ("scale-up", "32G", "8G", "Memory: 8 GiB is too low"),
        ("node-types", "=newer", "=older", "`older`"),
        ("node-types", "01:30:00", "01:10:00", "leaves too little room"),
    ] {
        let findings = grade_modified_solution(name, from, to);
        assert!(findings.contains(expected), "{name} with {to:?} gave: {findings}");
    }
}

#[test]
fn answer_parser_accepts_format_variants() {
    let lesson = load_lesson("three-runs");
    let parse_correctness = |text| -> Vec<_> {
        Answers::parse(text)
            .unwrap()
            .get_selected_choices(&lesson)
            .iter()
            .map(|choice| choice.map(|choice| choice.is_correct))
            .collect()
    };
    assert_eq!(parse_correctness("1 a\n1 b\n3 c\n"), [Some(true), None, Some(false)]);
    assert_eq!(parse_correctness("\u{feff}1. B\r\n\r\n# mine\r\nQ2: c)\r\n3a # sure\r\n"), [Some(true); 3]);
    assert_eq!(parse_correctness("1 b\r2 c\r3 a"), [Some(true); 3]);
    assert_eq!(Answers::parse("1 b, 2 c").unwrap_err(), 1);
    assert_eq!(Answers::parse("1 b\nc\n").unwrap_err(), 2);
}

fn build_lesson_files() -> FileContents {
    let practice = load_lesson("three-runs").practice.unwrap();
    let practice_files = practice.files.iter().map(|(name, text)| (format!("own/practice/{name}"), text.clone()));
    let text = include_str!("../../../lessons/1-three-runs/lesson.toml").to_owned();
    practice_files
        .chain([("own/lesson.toml".into(), text), ("own/solution/assemble.sh".into(), practice.solution)])
        .collect()
}

#[test]
fn invalid_lesson_reports_expected_error() {
    for (file, from, to, expected) in [
        ("lesson.toml", "right = true, ", "", "question 1 needs"),
        ("lesson.toml", "runs.txt", "rums.txt", "practice/rums.txt is missing"),
        ("lesson.toml", "title =", "titel =", "titel"),
        ("solution/assemble.sh", "24G", "2G", "its solution fails: Memory"),
        ("practice/assemble.sh", "exit 1", "true", "must exit at once"),
        ("practice/runs.txt", "JobID", "Job", "runs.txt"),
    ] {
        let mut files = build_lesson_files();
        files.entry(format!("own/{file}")).and_modify(|text| *text = text.replace(from, to));
        let error = parse_lessons(&files).and_then(|lessons| verify_lesson(&lessons[0])).unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn mutated_lesson_files_never_panic() {
    let (mut rng, valid_files, mut valid_count) = (fastrand::Rng::with_seed(9), build_lesson_files(), 0);
    for _ in 0..300 {
        let mut files = valid_files.clone();
        let text = files.values_mut().nth(rng.usize(..valid_files.len())).unwrap();
        let offset = rng.usize(..text.len() - 4);
        text.replace_range(
            offset..offset + rng.usize(..4),
            ["", "é", "\n", "99999999999999999999", "\"", "-"][offset % 6],
        );
        let _ = Answers::parse(text);
        for parsed_lesson in parse_lessons(&files).unwrap_or_default() {
            valid_count += usize::from(verify_lesson(&parsed_lesson).is_ok());
        }
    }
    assert!((1..300).contains(&valid_count), "{valid_count} of 300 mutated lessons were valid");
}
