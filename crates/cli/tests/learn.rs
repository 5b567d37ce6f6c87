//! End-to-end tests of `jobsize learn` for learners, courses and sites.

mod support;

use std::fs;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::process::{Command, Stdio};

use support::{BINARY_PATH, CommandOutput, Sandbox, get_repository_root};

const PRACTICE_SCRIPT_PATH: &str = "jobsize-lessons/three-runs/assemble.sh";
const QUIZ_LESSON_TOML: &str = r#"title = "Where files go"
text = "Scratch is emptied every month."
[[questions]]
ask = "Where do results go?"
hint = "They should last."
choices = [{ text = "Scratch", why = "It is emptied." }, { text = "Projects", right = true, why = "It is kept." }]
"#;

fn create_started_sandbox() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox
        .run_jobsize(&["learn", "1"])
        .assert_exit_code(0)
        .assert_output_contains("Question 3 of 3")
        .assert_output_contains("jobsize learn 1 --check");
    sandbox
}

#[test]
fn full_course_is_graded_without_prompts() {
    let sandbox = Sandbox::new();
    sandbox
        .run_jobsize(&["learn", "--check", "--dir", "work"])
        .assert_exit_code(1)
        .assert_output_contains("not started");
    assert!(!sandbox.resolve_path("work").exists(), "grading must not create the work directory");
    for (lesson, number) in jobsize_learn::load_built_in_lessons().unwrap().iter().zip(1..) {
        let find_correct_index =
            |question: &jobsize_learn::Question| question.choices.iter().position(|choice| choice.is_correct);
        let letters: Vec<String> = lesson
            .questions
            .iter()
            .filter_map(find_correct_index)
            .map(|index| jobsize_learn::get_choice_letter(index).into())
            .collect();
        let run_learn = |extra_arguments: &[&str]| {
            sandbox.run_jobsize(&[&["learn", &format!("{number}"), "--dir", "work"], extra_arguments].concat())
        };
        run_learn(&["--answers", &letters.join(",")]).assert_exit_code(0);
        run_learn(&["--check"]).assert_exit_code(1).assert_output_contains("Not yet");
        let practice = lesson.practice.as_ref().unwrap();
        sandbox.write_file(&format!("work/{}/{}", lesson.name, practice.script_name), practice.solution.as_bytes());
        run_learn(&["--check"]).assert_exit_code(0).assert_output_contains("Lesson done");
    }
    sandbox.run_jobsize(&["learn", "--check", "--dir", "work"]).assert_exit_code(0).assert_output_contains("All done");
    assert_eq!(sandbox.run_json(&["learn", "--check", "--dir", "work"])["lessons"][5]["script"], "passes");
    sandbox
        .run_jobsize(&["learn", "--csv", "--dir", "work"])
        .assert_exit_code(0)
        .assert_output_contains("6,node-types,3,3,passes,true");
}

#[test]
fn suggested_command_succeeds_in_lesson_directory() {
    let sandbox = Sandbox::new();
    for lesson in jobsize_learn::load_built_in_lessons().unwrap() {
        let page = sandbox.run_jobsize(&["learn", &lesson.name]).assert_exit_code(0).stdout;
        let line = page.lines().find(|line| line.contains("--site")).unwrap();
        let mut command = sandbox.build_command(&line.split_whitespace().skip(1).collect::<Vec<_>>());
        CommandOutput::from_command(command.current_dir(sandbox.resolve_path("jobsize-lessons").join(&lesson.name)))
            .assert_exit_code(0);
    }
}

#[test]
fn advised_request_passes_size_checks() {
    let sandbox = create_started_sandbox();
    let [runs, site] = ["runs.txt", "site.toml"].map(|name| PRACTICE_SCRIPT_PATH.replace("assemble.sh", name));
    let count_findings = || sandbox.run_json(&["learn", "1"])["lessons"][0]["findings"].as_array().unwrap().len();
    assert_eq!(count_findings(), 3);
    sandbox.run_jobsize(&["advise", PRACTICE_SCRIPT_PATH, &runs, "--site", &site, "--write"]).assert_exit_code(0);
    assert_eq!(count_findings(), 0);
    sandbox.run_jobsize(&["learn", "1", "--check"]).assert_exit_code(1).assert_output_contains("late-directive");
}

#[test]
fn edits_are_preserved_and_deleted_file_is_restored() {
    let sandbox = create_started_sandbox();
    let initial_script = sandbox.read_file(PRACTICE_SCRIPT_PATH);
    assert_eq!(fs::metadata(sandbox.resolve_path(PRACTICE_SCRIPT_PATH)).unwrap().permissions().mode() & 0o077, 0);
    sandbox
        .write_file(PRACTICE_SCRIPT_PATH, "mine")
        .write_file("jobsize-lessons/three-runs/answers.txt", "# notes\n1 b");
    for extra_arguments in [&[][..], &["--solution"], &["--hint"], &["--answers", "-,c"]] {
        sandbox.run_jobsize(&[&["learn", "1"], extra_arguments].concat()).assert_exit_code(0);
    }
    assert_eq!(sandbox.read_file(PRACTICE_SCRIPT_PATH), "mine");
    assert_eq!(sandbox.read_file("jobsize-lessons/three-runs/answers.txt"), "# notes\n1 b\n2 c\n");
    fs::remove_file(sandbox.resolve_path(PRACTICE_SCRIPT_PATH)).unwrap();
    assert!(
        !sandbox
            .run_jobsize(&["learn", "three"])
            .assert_exit_code(0)
            .assert_output_contains("Question 3")
            .stdout
            .contains("Question 2")
    );
    assert_eq!(sandbox.read_file(PRACTICE_SCRIPT_PATH), initial_script);
}

#[test]
fn modified_records_do_not_affect_grade() {
    let sandbox = create_started_sandbox();
    let get_grades = || sandbox.run_json(&["learn", "1"]);
    let initial_grades = get_grades();
    sandbox
        .write_file("jobsize-lessons/three-runs/runs.txt", "")
        .write_file("jobsize-lessons/three-runs/site.toml", "");
    assert_eq!(get_grades(), initial_grades);
}

#[test]
fn terminal_quiz_supports_hints_and_retries() {
    let sandbox = Sandbox::new();
    let mut terminal = Command::new("/usr/bin/script");
    terminal
        .args(["-qec", &format!("{BINARY_PATH} learn 1"), "/dev/null"])
        .env_clear()
        .env("HOME", sandbox.resolve_path(""));
    terminal.env("PATH", sandbox.resolve_path("bin")).env("NO_COLOR", "1").stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut child = terminal.spawn().unwrap();
    let mut stdin = child.stdin.take().unwrap();
    stdin.write_all(b"?\nz\na\nB\n\na\n").unwrap();
    let terminal_output = String::from_utf8(child.wait_with_output().unwrap().stdout).unwrap();
    assert!(
        ["Hint: One core", "No. A thread", "Right. CPU time"].iter().all(|expected| terminal_output.contains(expected)),
        "{terminal_output}"
    );
    assert_eq!(sandbox.read_file("jobsize-lessons/three-runs/answers.txt"), "1 a\n1 b\n3 a\n");
}

#[test]
fn practice_script_exits_and_cannot_be_submitted() {
    let sandbox = create_started_sandbox();
    let mut bash = Command::new("/bin/bash");
    let output = CommandOutput::from_command(bash.arg(sandbox.resolve_path(PRACTICE_SCRIPT_PATH))).assert_exit_code(1);
    assert_eq!(output.stderr, "A practice script does nothing.\n");
    for name in ["sbatch", "sacct", "squeue", "scontrol"] {
        sandbox.install_stub(name, "[[ $0 != *sbatch ]] || touch submitted");
    }
    for command in [
        &["submit", PRACTICE_SCRIPT_PATH, "--force"][..],
        &["study", "run", PRACTICE_SCRIPT_PATH, "--cpus", "1,2", "--yes"],
    ] {
        sandbox
            .run_jobsize(&[command, &["--site", "none"]].concat())
            .assert_exit_code(2)
            .assert_output_contains("practice script");
    }
    assert!(!sandbox.resolve_path("submitted").exists());
}

#[test]
fn site_can_add_and_override_lessons() {
    let sandbox = Sandbox::new();
    sandbox.write_file(
        ".jobsize/config/lessons/storage/lesson.toml",
        format!("\u{feff}{}", QUIZ_LESSON_TOML.replace('\n', "\r\n")),
    );
    sandbox.write_file(
        ".jobsize/config/site.toml",
        "[[lessons]]\ntitle = 'Our queues'\ntext = \"Use \\u001b[31mshort.\"\n",
    );
    sandbox.write_file("course/1-node-types/lesson.toml", QUIZ_LESSON_TOML);
    sandbox
        .run_jobsize(&["learn"])
        .assert_exit_code(0)
        .assert_output_contains("7 storage Where files go 0 of 1")
        .assert_output_contains("8 our-queues");
    sandbox
        .run_jobsize(&["learn", "storage", "--answers", "b"])
        .assert_exit_code(0)
        .assert_output_contains("Lesson done");
    sandbox.run_jobsize(&["learn", "8"]).assert_exit_code(0).assert_output_contains("Use \\u{1b}[31mshort.");
    sandbox
        .run_jobsize(&["learn", "6", "--lessons", "course"])
        .assert_exit_code(0)
        .assert_output_contains("Lesson 6: Where files go");
}

#[test]
fn verify_reports_failing_solution() {
    let sandbox = Sandbox::new();
    CommandOutput::from_command(
        Command::new("cp").arg("-r").arg(get_repository_root().join("lessons")).arg(sandbox.resolve_path("own")),
    )
    .assert_exit_code(0);
    sandbox
        .run_jobsize(&["learn", "--verify", "--lessons", "own"])
        .assert_exit_code(0)
        .assert_output_contains("no fault in 6 lessons");
    sandbox.write_file("own/4-second-gpu/practice/trials.csv", "gpus,minutes\n1,150\n2,76\n4,70\n");
    sandbox
        .run_jobsize(&["learn", "--verify", "--lessons", "own"])
        .assert_exit_code(2)
        .assert_output_contains("second-gpu: its solution fails: GPUs");
}

#[test]
fn invalid_arguments_fail_without_writing_files() {
    let sandbox = Sandbox::new();
    sandbox.run_jobsize(&["learn", "9"]).assert_exit_code(2).assert_output_contains("from 1 to 6");
    sandbox
        .run_jobsize(&["learn", "gpu"])
        .assert_exit_code(2)
        .assert_output_contains("could be cpu-or-gpu or waiting-gpu");
    sandbox
        .run_jobsize(&["learn", "1", "--answers", "b,x"])
        .assert_exit_code(2)
        .assert_output_contains("`x` is no answer to question 2");
    sandbox
        .run_jobsize(&["learn", "1", "--answers", "a,a,a,a"])
        .assert_exit_code(2)
        .assert_output_contains("3 questions");
    sandbox.run_jobsize(&["learn", "--lessons", "nowhere"]).assert_exit_code(2).assert_output_contains("nowhere");
    assert!(!sandbox.resolve_path("jobsize-lessons").exists());
}
