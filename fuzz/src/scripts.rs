//! Scripts, through check, fix, edit and advise.

use jobsize_core::{Bytes, Job, Seconds, Site};
use jobsize_lint::Context;
use jobsize_render::{check, site::RequestSummary};
use jobsize_sched::{Input, Sink};
use jobsize_script::Script;

use crate::{DIALECTS, assert_terminal_safe, jobs, sites};

const RUN: &[u8] = b"JobID|State|Elapsed|TotalCPU|AllocCPUS|ReqMem|MaxRSS|NTasks|Timelimit\n\
    1|COMPLETED|00:20:00|00:19:00|4|8G|||02:00:00\n1.batch|COMPLETED|00:20:00|00:19:00|4||1G|1|\n";

pub fn fuzz_script(bytes: &[u8]) {
    let script = Script::parse(bytes, DIALECTS.get(bytes.len() % 8).copied());
    let site = sites::select_site(bytes.len() / 8);
    check_on_site(&script, site);
    let (fixed, _) = jobsize_lint::fix_script(&Context::new(&script, site, &()));
    assert_terminal_safe(&jobsize_render::diff::render_changed_lines(script.bytes(), fixed.bytes()));

    let mut target = script.request.clone();
    target.walltime = Some(Seconds(5400));
    target.parts[0].cpus = script.get_cpu_step(0).saturating_mul(3);
    target.parts[0].memory = Some(jobsize_core::request::MemoryRequest::PerNode(Bytes(3 << 30)));
    if let Ok(edited) = script.edit(&target) {
        assert_eq!(edited.request.walltime, target.walltime);
        assert!(edited.bytes().ends_with(&script.bytes()[script.header_end()..]) || script.text().contains("#PBS"));
    }
    let _ = script.build_submit_args(&target);
}

pub fn check_on_site(script: &Script, site: &Site) {
    for diagnostic in
        check::locate_diagnostics(script, jobsize_lint::lint_script(&Context::new(script, site, &()))).iter().take(10)
    {
        assert_terminal_safe(&check::render_diagnostic("job.sh", diagnostic, 80));
    }
    assert_terminal_safe(&RequestSummary::new(site, &script.request).render_text(80));
    let mut runs = Vec::new();
    let mut push_job = |job| {
        runs.push(Job { dialect: script.dialect, ..job });
        Ok(())
    };
    jobsize_sched::read_jobs(Input::new(RUN).unwrap(), None, &mut Sink::new(None, &mut push_job)).unwrap();
    jobs::check_advice(script, &runs, site);
}
