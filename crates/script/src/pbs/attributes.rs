//! Validates the `name=value` lists of qsub's `-W`. Names vary by release and vendor, so unknown names are accepted.

use jobsize_core::Dialect;

use super::flags::get_qsub;
use crate::directive::Header;
use crate::{ParseError, ParseErrorKind, Word};

const ATTRIBUTE_NAMES: &str = "block create_resv_from_job depend group_list interactive max_run_subjobs \
    release_nodes_on_stageout run_count sandbox stagein stageout tolerate_node_failures umask";
const DEPENDENCY_TYPES: &str =
    "after afterok afternotok afterany before beforeok beforenotok beforeany on runone synccount syncwith";

pub fn validate_attributes(dialect: Dialect, header: &mut Header) {
    let lists = header.directives.iter().filter(|directive| directive.name == "-W");
    for error in lists.filter_map(|directive| validate_attribute_list(&directive.raw_name, directive.value.as_ref()?)) {
        // These are OpenPBS rules. Most also apply to Torque.
        if get_qsub(dialect).is_strict { header.errors.push(error) } else { header.warnings.push(error) }
    }
}

fn validate_attribute_list(flag: &Word, list: &Word) -> Option<ParseError> {
    let build_error = |name: &Word, value: &Word, expected: &str| {
        ParseError::from_invalid_value(ParseErrorKind::InvalidValue, name, value, expected)
    };
    let Some(pairs) = parse_attributes(list) else {
        return Some(build_error(flag, list, "NAME=VALUE pairs with commas between"));
    };
    pairs.into_iter().find_map(|(name, value)| {
        let text = value.text.to_ascii_lowercase();
        let (is_valid, expected) = match &*name.text {
            "block" | "interactive" => (matches!(&*text, "true" | "false"), "true or false"),
            "umask" | "run_count" | "max_run_subjobs" => (value.parse_count().is_some(), "a whole number"),
            "sandbox" => (matches!(&*text, "home" | "private" | "o_workdir"), "HOME or PRIVATE"),
            "depend" => (
                value.split(b',').iter().all(|item| is_dependency(&item.trim())),
                "a kind and job ids, as in afterok:123",
            ),
            "stagein" | "stageout" => (text.contains('@') && text.contains(':'), "FILE@HOST:FILE"),
            attribute_name => {
                let correction = name
                    .find_typo_correction(ATTRIBUTE_NAMES)
                    .filter(|correction| !correction.eq_ignore_ascii_case(attribute_name))?;
                return Some(build_error(flag, &name, &format!("`{correction}`")));
            }
        };
        (!is_valid).then(|| build_error(&name, &value, expected))
    })
}

/// Parses `list` into name-value pairs. A value extends across commas up to the next item that contains `=`.
fn parse_attributes(list: &Word) -> Option<Vec<(Word, Word)>> {
    let mut start_offsets = Vec::new();
    let mut offset = 0;
    for item in list.split(b',') {
        start_offsets.extend(item.text.contains('=').then_some(offset));
        offset += item.text.len() + 1;
    }
    if start_offsets.first() != Some(&0) || list.text.trim_ascii_end().ends_with(',') {
        return None;
    }
    let end_offsets = start_offsets.iter().skip(1).map(|next| next - 1).chain([list.text.len()]);
    let parse_attribute = |(&start, end)| {
        let (name, value) = list.slice(start..end).split_once(&['=']);
        let (name, value) = (name.trim(), value?.trim());
        let is_quoted =
            value.text.len() > 1 && value.text.starts_with(['"', '\'']) && value.text.ends_with(['"', '\'']);
        (!name.text.is_empty()).then(|| (name, if is_quoted { value.slice(1..value.text.len() - 1) } else { value }))
    };
    start_offsets.iter().zip(end_offsets).map(parse_attribute).collect()
}

fn is_dependency(item: &Word) -> bool {
    let (kind, Some(ids)) = item.split_once(&[':']) else { return false };
    let is_known = DEPENDENCY_TYPES.split(' ').any(|candidate| candidate == kind.text);
    let is_plausible_type = kind.find_typo_correction(DEPENDENCY_TYPES).is_none() && !kind.text.is_empty();
    let are_valid_ids = ids.text.split_terminator(':').all(|id| id.starts_with(|c: char| c.is_ascii_digit()));
    (is_known || is_plausible_type) && !ids.text.is_empty() && are_valid_ids
}
