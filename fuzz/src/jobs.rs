//! Every format that holds jobs.

use std::fs;
use std::io::{Seek, Write};

use jobsize_advise::audit::{Auditor, RankBy};
use jobsize_advise::sizing::{self, Candidate, RunMatch, SizingInput};
use jobsize_advise::summary::{ArraySummary, JobView, Totals};
use jobsize_core::Job;
use jobsize_render::{advice, audit, report, style};
use jobsize_sched::{Input, Sink};
use jobsize_script::Script;
use jobsize_store::{History, Query, exchange};

use crate::{assert_terminal_safe, sites};

pub fn fuzz_records(bytes: &[u8]) {
    let mut jobs = Vec::new();
    let mut push_job = |job| {
        jobs.push(job);
        Ok(())
    };
    let _ =
        Input::new(bytes).and_then(|input| jobsize_sched::read_jobs(input, None, &mut Sink::new(None, &mut push_job)));
    jobsize_sched::logs::find_limit_kill(bytes);
    process_jobs(&jobs);
}

pub fn fuzz_recording(bytes: &[u8]) {
    if jobsize_record::is_supported_format(bytes) {
        process_jobs(&jobsize_record::read_jobs(bytes, "log").unwrap_or_default());
    }
}

pub fn fuzz_history(bytes: &[u8]) {
    let home = tempfile::tempdir().unwrap();
    fs::create_dir(home.path().join("history")).unwrap();
    fs::write(home.path().join("history/a.jobs"), repair_checksums(bytes)).unwrap();
    if let Ok(snapshot) = History::new(home.path()).open() {
        process_jobs(&snapshot.find_newest_jobs(&Query::default(), 4));
    }
}

/// Otherwise every mutation would stop at a checksum, short of the decoders.
fn repair_checksums(bytes: &[u8]) -> Vec<u8> {
    const HAS_CHECKSUM: u8 = 4;
    let mut bytes = bytes.to_vec();
    for start in 0..bytes.len() {
        let Ok(length) = zstd::zstd_safe::find_frame_compressed_size(&bytes[start..]) else { continue };
        let (frame, checksum) = bytes[start..start + length].split_at_mut(length - 4);
        let mut unchecked = frame.to_vec();
        unchecked.get_mut(4).into_iter().for_each(|flags| *flags &= !HAS_CHECKSUM);
        if let Ok(content) = zstd::bulk::decompress(&unchecked, 1 << 16) {
            checksum.copy_from_slice(&twox_hash::XxHash64::oneshot(0, &content).to_le_bytes()[..4]);
        }
    }
    bytes
}

pub fn fuzz_export(bytes: &[u8]) {
    let (mut file, mut jobs) = (tempfile::tempfile().unwrap(), Vec::new());
    file.write_all(bytes).and_then(|()| file.rewind()).unwrap();
    let _ = exchange::read_export::<exchange::ImportError>(file, |job| {
        jobs.push(job);
        Ok(())
    });
    process_jobs(&jobs);
}

fn process_jobs(jobs: &[Job]) {
    if jobs.is_empty() {
        return;
    }
    let site = sites::select_site(jobs.len());
    // More jobs would only slow each iteration.
    let first_jobs = &jobs[..jobs.len().min(4)];
    let mut auditor = Auditor::new(site, None);
    for job in first_jobs {
        assert_terminal_safe(&report::render_job(job, site, 80));
        serde_json::to_vec(&JobView::new(job, site)).unwrap();
        auditor.add(job.clone());
    }
    assert_terminal_safe(&audit::render_audit(&auditor.finish(RankBy::default()), &audit::Level::ALL, 5, 80));
    assert_terminal_safe(&report::render_job_table(
        &first_jobs.iter().map(|job| job.clone().into()).collect::<Vec<_>>(),
        site,
        80,
    ));
    assert_terminal_safe(&report::render_totals(&Totals::from_jobs(jobs), "job", 80));
    if let Some(array) = ArraySummary::from_tasks(jobs, site) {
        assert_terminal_safe(&report::render_array(&array, 80));
    }
    let header = "#!/bin/sh\n#SBATCH -c4 --mem=8G -t60\n#PBS -l ncpus=4,mem=8gb,walltime=1:00:00\n";
    check_advice(&Script::parse(header, Some(first_jobs[0].dialect)), first_jobs, site);
}

pub fn check_advice(script: &Script, jobs: &[Job], site: &jobsize_core::Site) {
    let runs: Vec<_> = jobs.iter().map(|job| Candidate::new(job, RunMatch::Named)).collect();
    let advised =
        sizing::compute_advice(&SizingInput { may_edit_body: true, ..SizingInput::for_script(script, &runs, site) });
    assert_terminal_safe(
        &(advice::render_advice("job.sh", &advised, site, 80) + &style::render_findings(&advised.findings, 80)),
    );
    if let Ok(edited) = sizing::apply_advice(script, &advised) {
        assert!(!script.errors.is_empty() || edited.errors.is_empty(), "the edit broke the script");
        assert_terminal_safe(&jobsize_render::diff::render_changed_lines(script.bytes(), edited.bytes()));
    }
}
