use jobsize_script::{Line, Pins};

use crate::suggest::find_closest_name;
use crate::{Context, Diagnostic, Rule};

pub const RULE: Rule = Rule {
    name: "misspelt-comment",
    summary: "A `# jobsize:` comment with a misspelt name",
    explanation: "A slip in `# jobsize: keep time` would leave the time unprotected, and one in `# jobsize: ignore \
        RULE` silences nothing.",
    example: Some(("# jobsize: keep tiem", "# jobsize: keep time")),
    check_script,
};

fn check_script(context: &Context) -> Vec<Diagnostic> {
    let check_line = |line: Line| {
        let unknown_resource =
            line.parse_instruction("keep").into_iter().flatten().find(|word| !Pins::from_keyword(word).has_any());
        let resource_typo = unknown_resource
            .and_then(|word| Some((word, find_closest_name(word, ["time", "memory", "cpus", "gpus"])?)));
        let list_rule_names = || crate::rules::list_rules().map(|rule| rule.name);
        let mut unknown_rules = line
            .parse_instruction("ignore")
            .into_iter()
            .flatten()
            .filter(|word| list_rule_names().all(|name| name != *word));
        let (word, correction) = resource_typo
            .or_else(|| unknown_rules.find_map(|word| Some((word, find_closest_name(word, list_rule_names())?))))?;
        Some(
            RULE.build_warning(line.get_span(), format!("jobsize does not know `{word}`"))
                .with_help(format!("Did you mean `{correction}`?")),
        )
    };
    context.script.lines().filter_map(check_line).collect()
}
