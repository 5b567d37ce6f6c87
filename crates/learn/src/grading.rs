//! Grades a learner's script with the rules of `check` and `advise`.

use jobsize_advise::sizing::{Action, Advice, SizedResource};
use jobsize_core::{Bytes, Finding, Request, Resources, Seconds, Severity, Site};
use jobsize_lint::{self as lint, Diagnostic};
use jobsize_script::Script;
use regex_lite::Regex;

use crate::target::TargetRequest;
use crate::{Lesson, LessonError, Practice};

/// A request passes from `MIN_HEADROOM_RATIO` times the usage up to `MAX_REQUEST_TO_ADVICE_RATIO` times the advice.
const MIN_HEADROOM_RATIO: f64 = 1.15;
const MAX_REQUEST_TO_ADVICE_RATIO: f64 = 1.5;

pub struct GradedScript {
    pub script: Script,
    /// Lint diagnostics from `check`.
    pub diagnostics: Vec<Diagnostic>,
    /// Guard, command and sizing errors that `check` does not cover.
    pub findings: Vec<Finding>,
}

impl GradedScript {
    pub fn is_passing(&self) -> bool {
        self.diagnostics.is_empty() && self.findings.is_empty()
    }
}

/// Grades the script `text` against the records embedded in `practice`. No other file of the learner is read.
pub fn grade_script(lesson: &Lesson, practice: &Practice, text: &[u8]) -> Result<GradedScript, LessonError> {
    compute_grade(practice, text).map_err(|message| LessonError { lesson: lesson.name.clone(), problem: message })
}

/// Verifies that the initial script of `lesson` is guarded and fails, and that its solution passes.
pub fn verify_lesson(lesson: &Lesson) -> Result<(), LessonError> {
    let Some(practice) = &lesson.practice else { return Ok(()) };
    let initial_grade = grade_script(lesson, practice, practice.files[&practice.script_name].as_bytes())?;
    let solution_grade = grade_script(lesson, practice, practice.solution.as_bytes())?;
    let mut solution_findings =
        solution_grade.diagnostics.iter().map(|diagnostic| &diagnostic.finding).chain(&solution_grade.findings);
    let message = match solution_findings.next() {
        _ if !is_guarded(&initial_grade.script) => {
            "its script needs `# jobsize: practice`, and must exit at once".to_owned()
        }
        Some(finding) => format!("its solution fails: {}", finding.message),
        None if initial_grade.is_passing() => "its initial script already passes unmodified".to_owned(),
        None => return Ok(()),
    };
    Err(LessonError { lesson: lesson.name.clone(), problem: message })
}

fn compute_grade(practice: &Practice, text: &[u8]) -> Result<GradedScript, String> {
    let site = practice.parse_site()?;
    let initial_script = Script::parse(practice.files[&practice.script_name].as_bytes(), site.dialect);
    let script = Script::parse(text, Some(initial_script.dialect));
    let lint_script = |script| lint::lint_script(&lint::Context::new(script, &site, &()));
    // A note is retained only if the initial script triggers the same rule.
    let initial_rule_ids: Vec<&str> =
        lint_script(&initial_script).iter().map(|diagnostic| diagnostic.finding.rule).collect();
    let mut diagnostics = lint_script(&script);
    diagnostics.retain(|diagnostic| {
        diagnostic.finding.severity != Severity::Note || initial_rule_ids.contains(&diagnostic.finding.rule)
    });

    let mut findings = Vec::new();
    if !is_guarded(&script) || script.request.queue != initial_script.request.queue {
        let message = "Keep the `# jobsize: practice` comment, the queue, and the exit as the first command. \
            They stop this script from ever running.";
        findings.push(create_error_finding("guard", message));
    }
    if script.lines().any(|line| line.parse_instruction("ignore").is_some()) {
        findings.push(create_error_finding("silenced", "Mend what `check` finds, in place of turning its rules off."));
    }
    for expectation in &practice.expectations {
        let pattern = Regex::new(&expectation.pattern).map_err(|error| format!("{}: {error}", expectation.pattern))?;
        if !iter_command_lines(&script).any(|line| pattern.is_match(line)) {
            findings.push(create_error_finding("command", &expectation.failure_message));
        }
    }
    let target = TargetRequest::from_practice(practice, &initial_script.request, &site)?;
    // Size checks are skipped for a script with parse errors, which the scheduler would reject.
    if script.errors.is_empty() {
        findings.extend(check_request_size(&script.request, &target, &site));
    }
    Ok(GradedScript { script, diagnostics, findings })
}

fn create_error_finding(rule: &'static str, message: impl Into<String>) -> Finding {
    Finding::new(Severity::Error, rule, message)
}

fn iter_command_lines(script: &Script) -> impl Iterator<Item = &str> {
    script.lines().map(|line| line.text.trim()).filter(|line| !line.is_empty() && !line.starts_with('#'))
}

fn is_guarded(script: &Script) -> bool {
    let has_exit_command =
        |line: &str| line.split(';').any(|command| command.split_whitespace().next() == Some("exit"));
    script.lines().any(|line| line.parse_instruction("practice").is_some())
        && iter_command_lines(script).next().is_some_and(has_exit_command)
}

fn check_request_size(request: &Request, target: &TargetRequest, site: &Site) -> Vec<Finding> {
    let [requested, advised] =
        [request, &target.request].map(|request| site.normalize_request(request).compute_totals());
    let advice = target.compute_advice(request, site);
    let resource_kinds = [SizedResource::Gpus, SizedResource::Cpus, SizedResource::Memory, SizedResource::Time];
    let check_resource =
        |resource| check_resource_size(resource, [&requested, &advised, &target.peak_usage], advice.as_ref());
    let mut findings: Vec<Finding> = resource_kinds.into_iter().filter_map(check_resource).collect();
    let get_node_types = |request| site.compute_placement(request).collect_node_types();
    let required_node_types = get_node_types(&target.request);
    let has_node_type_constraint = target.request.parts.iter().any(|part| !part.features.is_empty());
    if let Some(unexpected_node) = get_node_types(request)
        .iter()
        .find(|node| !required_node_types.contains(node))
        .filter(|_| has_node_type_constraint)
    {
        findings.push(create_error_finding(
            "node-type",
            format!("Node type: the job can land on `{}` nodes.", unexpected_node.name),
        ));
    }
    findings
}

/// Reports whether the request for `resource` is too low or too high, without revealing the advised value.
fn check_resource_size(
    resource: SizedResource,
    resources: [&Resources; 3],
    advice: Option<&Advice>,
) -> Option<Finding> {
    let [requested, advised, needed] = resources.map(|resources| get_resource_amount(resource, resources));
    let build_finding = |message: String| {
        Some(create_error_finding("size", format!("{}: {message}.", capitalize_label(resource.get_label()))))
    };
    let advised = advised?;
    let Some(requested) = requested else {
        return build_finding("the script doesn't say how much it needs".to_owned());
    };
    let line = advice.and_then(|advice| advice.lines.iter().find(|line| line.resource == resource));
    let action = line.map(|line| line.action);
    let (min_ratio, max_ratio) = match resource {
        SizedResource::Time | SizedResource::Memory => (MIN_HEADROOM_RATIO, MAX_REQUEST_TO_ADVICE_RATIO),
        SizedResource::Cpus => (1.0, MAX_REQUEST_TO_ADVICE_RATIO),
        SizedResource::Gpus | SizedResource::Nodes => (1.0, 1.0),
    };
    let min_amount = needed.map_or(advised, |needed| needed * min_ratio).min(advised);
    let (requested_text, needed_text) =
        (format_amount(resource, requested), needed.map(|needed| format_amount(resource, needed)));
    let usage_clause = needed_text.map(|needed_text| format!(" for work that needs {needed_text}"));
    if requested < min_amount || action == Some(Action::Raise) {
        let shortfall_text =
            if needed.is_some_and(|needed| requested >= needed) { "leaves too little room" } else { "is too low" };
        let advice_clause =
            line.filter(|line| line.action == Action::Raise).map(|line| format!(". Ask for: {}", line.reason));
        build_finding(match usage_clause {
            Some(usage_clause) => {
                format!("{requested_text} {shortfall_text}{usage_clause}{}", advice_clause.unwrap_or_default())
            }
            None => format!("nothing shows that {requested_text} would be enough"),
        })
    } else if requested > advised * max_ratio && action != Some(Action::Keep) {
        build_finding(format!(
            "{requested_text} is too high{}",
            usage_clause.as_deref().unwrap_or(" for what it gains")
        ))
    } else {
        None
    }
}

fn get_resource_amount(resource: SizedResource, resources: &Resources) -> Option<f64> {
    match resource {
        SizedResource::Time => resources.seconds.map(|time| time.0 as f64),
        SizedResource::Memory => resources.mem_bytes.map(|bytes| bytes.0 as f64),
        SizedResource::Cpus => resources.cpus.map(f64::from),
        SizedResource::Gpus => resources.gpus.map(f64::from),
        SizedResource::Nodes => resources.nodes.map(f64::from),
    }
}

fn format_amount(resource: SizedResource, value: f64) -> String {
    match resource {
        SizedResource::Time => Seconds(value as u64).format_duration(),
        SizedResource::Memory => Bytes(value as u64).to_string(),
        SizedResource::Cpus | SizedResource::Gpus | SizedResource::Nodes => value.to_string(),
    }
}

fn capitalize_label(label: &str) -> String {
    label[..1].to_uppercase() + &label[1..]
}
