//! The six sbatch options that request GPUs.

use crate::{Directive, Word};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    Job,
    Node,
    Task,
    Socket,
}

/// One `[gpu:][type:][count]` item of an option's list.
pub struct GpuRequest {
    pub item: Word,
    /// The byte length of the resource name in `item`, such as `gpu` in `--gres`.
    pub name_length: usize,
    pub model: Option<Word>,
    pub count: Option<Word>,
}

pub const GPU_OPTIONS: [(&str, Scope); 6] = [
    ("gpus", Scope::Job),
    ("gpus-per-node", Scope::Node),
    ("gres", Scope::Node),
    ("gpus-per-task", Scope::Task),
    ("tres-per-task", Scope::Task),
    ("gpus-per-socket", Scope::Socket),
];

impl GpuRequest {
    pub fn get_gpu_count(&self) -> u32 {
        let count = self.count.as_ref().map_or(Some(1), |count| parse_scaled_count(&count.text));
        count.and_then(|count| count.try_into().ok()).unwrap_or(0)
    }
}

pub fn parse_gpu_requests(directive: &Directive) -> Vec<GpuRequest> {
    let items = directive.value.iter().flat_map(|list| list.split(b','));
    items.filter_map(|item| parse_gpu_request(&directive.name, item)).collect()
}

fn parse_gpu_request(option: &str, item: Word) -> Option<GpuRequest> {
    let mut name_length = 0;
    if !option.starts_with("gpus") {
        let name = ["gpu", "gres:gpu", "gres/gpu"].into_iter().find(|name| {
            item.text.strip_prefix(name).is_some_and(|rest| rest.is_empty() || rest.starts_with([':', '=']))
        })?;
        name_length = name.len();
    }
    let rest = item.slice_from(if name_length == 0 { 0 } else { (name_length + 1).min(item.text.len()) });
    let (model, count) = match rest.text.rfind([':', '=']) {
        Some(index) => (Some(rest.slice(0..index)), Some(rest.slice_from(index + 1))),
        None if rest.text.is_empty() => (None, None),
        None if parse_scaled_count(&rest.text).is_some() || rest.text.parse::<f64>().is_ok() => (None, Some(rest)),
        None => (Some(rest), None),
    };
    Some(GpuRequest { item, name_length, model, count })
}

pub fn is_well_formed(directive: &Directive) -> bool {
    let has_valid_count =
        |request: &GpuRequest| request.count.as_ref().is_none_or(|count| parse_scaled_count(&count.text).is_some());
    !directive.get_value_text().is_empty()
        && !directive.get_value_text().ends_with(':')
        && parse_gpu_requests(directive).iter().all(has_valid_count)
}

/// Parses `text` as an integer with an optional binary suffix.
pub fn parse_scaled_count(text: &str) -> Option<u64> {
    let number = text.trim_end_matches(|c: char| c.is_ascii_alphabetic());
    let exponent = match &*text[number.len()..].to_ascii_lowercase() {
        "" => 0,
        suffix => ["k", "m", "g", "t", "p"].iter().position(|candidate| *candidate == suffix)? + 1,
    };
    number.parse::<u64>().ok()?.checked_mul(1 << (10 * exponent))
}
