//! The retry job: a small job that depends on a submission with `--retry`, so that no process runs on the login node.
//!
//! It starts on any outcome. A dependency on failure would miss a kill masked by exit status 0, and would stay pending
//! indefinitely after a success.

use anyhow::Result;
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use jobsize_core::job_id::get_submission_id;
use jobsize_core::{Dialect, Seconds};
use jobsize_sched::queue::RETRY_JOB_NAME as NAME;
use jobsize_sched::submission::{JobReceipt, SubmitCommand, is_ambiguous_failure};
use jobsize_script::Script;

use crate::Application;
use crate::copy::{Attempt, SubmitValues, build_exec_command, quote_shell_word};

const RETRY_JOB_WALLTIME: Seconds = Seconds(600);

/// The retry job's variable that holds the attempt's values. The scheduler drops it when that job ends.
pub(super) const VALUES_VARIABLE: &str = "JOBSIZE_RETRY_VALUES";

/// Submits the retry job for `attempt`, which `receipt` names, and returns its ID.
pub fn submit_retry_job(
    app: &Application,
    dialect: Dialect,
    attempt: &Attempt,
    receipt: &JobReceipt,
) -> Result<String> {
    let job_script = attempt.parse_script(dialect);
    let text = build_retry_job_script(app, attempt, &receipt.id)?;
    let values = BASE64_URL_SAFE_NO_PAD.encode(serde_json::to_vec(&attempt.values)?);
    let submit_with_options = |submit_options: &[String]| {
        let command = SubmitCommand {
            input: Some(text.clone().into_bytes()),
            variables: vec![(VALUES_VARIABLE, Some(values.clone()))],
            directory: Some(attempt.submit_directory.clone()),
            ..SubmitCommand::new(dialect, submit_options)
        };
        command.submit().map(|(receipt, _)| receipt.id)
    };
    let mut submit_options = build_retry_job_options(&job_script, &receipt.id);
    submit_options.extend(receipt.cluster.as_ref().map(|cluster| format!("--clusters={cluster}")));
    // The job's queue may accept only GPU or large jobs, and the default queue may deny this user, so both are tried.
    let result = submit_with_options(&submit_options).or_else(|error| {
        submit_options
            .extend(copy_options(&job_script, &[("partition", "--partition"), ("qos", "--qos"), ("queue", "-q")]));
        match job_script.request.queue.as_ref().or(job_script.request.qos.as_ref()) {
            Some(_) if !is_ambiguous_failure(&error) => submit_with_options(&submit_options),
            _ => Err(error),
        }
    });
    Ok(result?)
}

/// Returns the values that this retry job was given.
pub(super) fn read_values(app: &Application) -> Option<SubmitValues> {
    serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(app.get_variable(VALUES_VARIABLE)?).ok()?).ok()
}

fn build_retry_job_options(job_script: &Script, id: &str) -> Vec<String> {
    let format_qsub_options = |resource_spec: &str, dependency_type: &str| {
        format!(
            "-N {NAME} -W depend={dependency_type}:{id} -l {resource_spec} -l walltime={RETRY_JOB_WALLTIME} -m n -o /dev/null -e /dev/null"
        )
    };
    let line = match job_script.dialect {
        Dialect::Slurm => {
            format!(
                "-J {NAME} -d afterany:{id} -n 1 -c 1 -t {RETRY_JOB_WALLTIME} --mem-per-cpu=500M --export=ALL -o /dev/null -e /dev/null"
            )
        }
        Dialect::Pbs => format_qsub_options("select=1:ncpus=1:mem=500mb", "afterany"),
        Dialect::Torque => format_qsub_options(
            "nodes=1:ppn=1,mem=500mb",
            if job_script.request.array.is_some() { "afteranyarray" } else { "afterany" },
        ),
    };
    let mut submit_options: Vec<String> = line.split(' ').map(str::to_owned).collect();
    submit_options.extend(copy_options(job_script, &[("account", "-A"), ("project", "-P")]));
    if job_script.dialect.is_same_family(Dialect::Pbs) {
        // The resubmission reads the variables that the job inherited from the user's shell from the retry job's
        // environment.
        let exported = job_script.list_exported_variables().into_iter();
        let inherited = exported.filter(|(_, value)| value.is_none()).map(|(name, _)| name);
        submit_options.extend(job_script.get_directive("-V").map(|_| "-V".to_owned()));
        submit_options
            .extend(["-v".to_owned(), inherited.chain([VALUES_VARIABLE.into()]).collect::<Vec<_>>().join(",")]);
    }
    submit_options
}

fn copy_options(job_script: &Script, names: &[(&str, &str)]) -> Vec<String> {
    names
        .iter()
        .filter_map(|&(name, flag)| Some([flag.to_owned(), job_script.get_value(name)?.to_owned()]))
        .flatten()
        .collect()
}

/// Returns the retry job's script. It unsets the variables that the user's shell did not have, since the resubmission
/// inherits its environment.
fn build_retry_job_script(app: &Application, attempt: &Attempt, id: &str) -> Result<String> {
    let names: Vec<String> = app.config.variables.keys().cloned().collect();
    let mut variables = Vec::from_iter(app.get_variable("PATH").map(|path| ("PATH", path.to_owned())));
    if let Some(site) = &app.config.site {
        let site = std::fs::canonicalize(site).map_or(site.clone(), |path| path.to_string_lossy().into_owned());
        variables.push(("JOBSIZE_SITE", site));
    }
    let log_path = attempt.submit_directory.join(format!("{NAME}-{}.log", get_submission_id(id)));
    Ok(format!(
        r#"#!/bin/bash
user_variables={names}
for name in $(compgen -e); do [[ $user_variables == *" $name "* ]] || unset "$name"; done
output=$({jobsize} submit --retry-job {id} --unattended 2>&1)
[[ -z $output ]] || (umask 077; printf '%s\n' "$output" >>{log})
"#,
        names = quote_shell_word(&format!(" HOME {VALUES_VARIABLE} {} ", names.join(" ")))?,
        jobsize = build_exec_command(app, variables)?,
        id = quote_shell_word(id)?,
        log = quote_shell_word(&log_path.to_string_lossy())?,
    ))
}
