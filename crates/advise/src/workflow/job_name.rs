//! The names that the engines give their jobs in a scheduler.

use jobsize_core::Text;

use super::Engine;

/// For each form of name: its engine, the text before the step, and the text between the step and the tag.
const FORMS: [(Engine, &str, &str); 3] = [
    (Engine::Nextflow, "nf-", "_("),
    (Engine::Snakemake, "rule_", "_wildcards_"),
    (Engine::Snakemake, "snakejob.", "."),
];

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct JobName<'a> {
    pub engine: Engine,
    /// With Nextflow's `:` replaced by `_`.
    pub step: &'a str,
    pub tag: &'a str,
    /// The name up to `tag`.
    prefix: &'a str,
}

impl<'a> JobName<'a> {
    pub fn parse(name: &'a str) -> Option<Self> {
        FORMS.into_iter().find_map(|(engine, prefix, separator)| {
            let rest = name.strip_prefix(prefix)?;
            let (step, tag) = rest.split_once(separator).unwrap_or((rest, ""));
            let is_identifier = !step.is_empty() && step.chars().all(|c| c.is_alphanumeric() || c == '_');
            let prefix = &name[..name.len() - tag.len()];
            let tag = if engine == Engine::Nextflow { tag.strip_suffix(')').unwrap_or(tag) } else { tag };
            is_identifier.then_some(Self { engine, step, tag, prefix })
        })
    }

    /// Returns the name with `#` in place of the tag, which all tasks of the step share.
    pub fn mask_tag(&self) -> Text {
        format!("{}#{}", self.prefix, if self.engine == Engine::Nextflow { ")" } else { "" }).into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_split_into_step_and_tag() {
        let parse = |name| JobName::parse(name).map(|name| (name.step, name.tag));
        assert_eq!(parse("nf-WF_ALIGN_(liver_(2))"), Some(("WF_ALIGN", "liver_(2)")));
        assert_eq!(parse("rule_bwa_mem_wildcards_a_1"), Some(("bwa_mem", "a_1")));
        assert_eq!(parse("snakejob.sort.12.sh"), Some(("sort", "12.sh")));
        assert_eq!((parse("nf-core-launcher"), parse("rule_"), parse("train")), (None, None, None));
        assert_eq!(JobName::parse("nf-QC_(a)").unwrap().mask_tag(), "nf-QC_(#)");
    }
}
