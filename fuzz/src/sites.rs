//! Profiles, and what schedulers say of their nodes and queues.

use std::sync::LazyLock;

use jobsize_core::{Dialect, Site};
use jobsize_render::site::{self as render, Occupancy};
use jobsize_sched::probe::{pbs, slurm};
use jobsize_script::Script;

use crate::{assert_terminal_safe, scripts};

static SITES: LazyLock<[Site; 5]> = LazyLock::new(|| {
    ["", "eth-euler", "nesi-mahuika", "osc-pitzer", "qut-aqua"]
        .map(|name| Site::load_built_in(name).unwrap_or_default())
});

pub fn select_site(seed: usize) -> &'static Site {
    &SITES[seed % SITES.len()]
}

pub fn fuzz_constraint(expression: &str) {
    let mut request = Script::parse("#!/bin/sh\n", None).request;
    request.parts[0].features = vec![expression.into()];
    let site = select_site(expression.len());
    site.compute_placement(&request);
    site.find_unknown_features(expression).count();
}

pub fn fuzz_profile(bytes: &[u8]) {
    if let Ok(site) = Site::parse(&String::from_utf8_lossy(bytes)) {
        exercise_site(&site);
    }
}

/// Uses `bytes` as the output of every scheduler command.
pub fn fuzz_survey(bytes: &[u8]) {
    let text = || String::from_utf8_lossy(bytes).into_owned();
    let slurm =
        slurm::CommandOutputs { config: text(), partitions: text(), nodes: text(), qos_table: text(), help: text() };
    let pbs = pbs::CommandOutputs { server: text(), queues: text(), nodes: text() };
    for survey in [
        slurm::parse_outputs(&slurm),
        pbs::parse_outputs(Dialect::Pbs, &pbs),
        pbs::parse_outputs(Dialect::Torque, &pbs),
    ] {
        let nodes: Vec<_> = survey.nodes.iter().zip(survey.site.nodes.iter().cycle()).collect();
        assert_terminal_safe(&Occupancy::new(&survey.site, &nodes, None, false).render_text(80));
        exercise_site(&survey.site);
    }
}

fn exercise_site(site: &Site) {
    assert_terminal_safe(&render::render_profile(site, 80));
    let header = match site.dialect {
        Some(Dialect::Pbs) => "#PBS -l select=2:ncpus=4:mem=8gb:ngpus=1,walltime=2:00:00",
        Some(Dialect::Torque) => "#PBS -l nodes=2:ppn=4,mem=8gb,walltime=2:00:00",
        _ => "#SBATCH -n2 -c4 --mem=8G -t120 --gpus=1",
    };
    scripts::check_on_site(&Script::parse(format!("#!/bin/sh\n{header}\n"), site.dialect), site);
}
