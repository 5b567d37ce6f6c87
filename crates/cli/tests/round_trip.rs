//! Random jobs keep their fields through every format of `report` and `history export`.

#[allow(dead_code, reason = "only the job generator is used")]
#[path = "../../store/tests/store/jobs.rs"]
mod jobs;
mod support;

use std::fs::File;

use jobsize_core::Job;
use jobsize_core::job::Submission;
use jobsize_store::exchange::{self, ImportError, ParquetWriter};
use support::Sandbox;

/// Runs `command_line` and parses its standard output. The jobs are sorted by id.
fn read_output(sandbox: &Sandbox, command_line: &str) -> Vec<Job> {
    let output = sandbox.build_command(&command_line.split(' ').collect::<Vec<_>>()).output().unwrap();
    assert!(output.status.success(), "{command_line}: {}", String::from_utf8_lossy(&output.stderr));
    let mut jobs = Vec::new();
    let file = File::open(sandbox.write_file("output", output.stdout).resolve_path("output")).unwrap();
    let result = exchange::read_export(file, |job| {
        jobs.push(job);
        Ok::<_, ImportError>(())
    });
    assert!(matches!(result, Ok(true)), "{command_line}: {result:?}");
    jobs.sort_by(|left, right| left.id.cmp(&right.id));
    jobs
}

fn remove_series(mut job: Job) -> Job {
    job.drop_series();
    job
}

fn remove_paths_and_series(mut job: Job) -> Job {
    let Submission { work_dir, command_line, script_path, stdout_path, stderr_path, .. } = job.submission_mut();
    [work_dir, command_line, script_path, stdout_path, stderr_path].into_iter().for_each(|field| *field = None);
    job.submission.take_if(|submission| **submission == Submission::default());
    remove_series(job)
}

#[test]
fn every_output_format_round_trips() {
    let (sandbox, mut generator) = (Sandbox::new(), jobs::JobGenerator::new(7, 1 << 40));
    let mut writer = ParquetWriter::new(File::create(sandbox.resolve_path("jobs.parquet")).unwrap()).unwrap();
    (1..=200).for_each(|number| writer.push(&generator.generate_job(number)).unwrap());
    writer.finish().unwrap();
    sandbox.run_jobsize(&["history", "import", "jobs.parquet"]).assert_exit_code(0);
    let stored = read_output(&sandbox, "history export --with-paths --format parquet");
    assert_eq!(stored.len(), 200);
    sandbox.run_jobsize(&["history", "export", "--with-paths", "--output", "stored.parquet"]).assert_exit_code(0);
    for (command_line, remove_omitted_fields) in [
        ("history export --with-paths --format json", std::convert::identity as fn(Job) -> Job),
        ("history export --with-paths --format csv", remove_series),
        ("history export --format csv", remove_paths_and_series),
        ("report stored.parquet --csv", remove_paths_and_series),
        ("report stored.parquet --json", remove_paths_and_series),
    ] {
        let actual = read_output(&sandbox, command_line);
        assert_eq!(actual.len(), stored.len(), "{command_line}");
        for (actual, stored) in actual.into_iter().zip(&stored) {
            assert_eq!(actual, remove_omitted_fields(stored.clone()), "{command_line}");
        }
    }
}
