//! The built-in table of GPU models.

use std::sync::LazyLock;

use serde::Deserialize;

use crate::{Bytes, Text};

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct GpuModel {
    pub name: Text,
    /// The nominal size, which is slightly more than a program can use.
    pub gb: u32,
    /// MIG profiles, smallest first, such as `1g.10gb`.
    #[serde(default)]
    pub mig: Vec<Text>,
}

/// Returns the model table. A model available in several sizes has an entry for each.
pub fn get_gpu_models() -> &'static [GpuModel] {
    #[derive(Deserialize)]
    struct Table {
        models: Vec<GpuModel>,
    }
    static TABLE: LazyLock<Table> = LazyLock::new(|| {
        toml::from_str(include_str!("gpus.toml")).expect("gpus.toml must parse as the GPU model table")
    });
    &TABLE.models
}

/// Splits `name` into lower-case tokens of letters or digits: `A100-SXM4` gives a, 100, sxm, 4.
fn tokenize_name(name: &str) -> Vec<String> {
    let lower = name.to_ascii_lowercase();
    let groups = lower.as_bytes().chunk_by(|a, b| {
        (a.is_ascii_digit() && b.is_ascii_digit()) || (a.is_ascii_alphabetic() && b.is_ascii_alphabetic())
    });
    groups
        .filter(|group| group[0].is_ascii_alphanumeric())
        .map(|group| String::from_utf8_lossy(group).into_owned())
        .collect()
}

/// Returns the last size in `tokens`: 80 for `a100_80gb`, 20 for `a100_3g.20gb`.
fn parse_size_gb(tokens: &[String]) -> Option<u32> {
    let mut sizes = tokens.windows(2).filter(|pair| matches!(&*pair[1], "g" | "gb"));
    sizes.next_back()?[0].parse().ok().filter(|gb| (4..1000).contains(gb) && *gb != 7)
}

impl GpuModel {
    pub fn get_vram(&self) -> Bytes {
        Bytes::GIB * self.gb
    }

    /// Returns each MIG profile with its nominal memory.
    pub fn iter_slices(&self) -> impl Iterator<Item = (&str, Bytes)> {
        self.mig
            .iter()
            .filter_map(|profile| Some((profile.as_str(), Bytes::GIB * parse_size_gb(&tokenize_name(profile))?)))
    }

    /// Returns the entries that match a scheduler's or driver's `name`: several if it does not specify the size.
    pub fn find_matching(name: &str) -> Vec<&'static Self> {
        let name_tokens = tokenize_name(name);
        let get_match_length = |model: &Self| {
            let model_tokens = tokenize_name(&model.name);
            // Comparing entire tokens prevents `T4` from matching `T4000`, and `H100` from matching `GH100`.
            name_tokens.windows(model_tokens.len()).any(|group| group == model_tokens).then_some(model_tokens.len())
        };
        let max_length = get_gpu_models().iter().filter_map(get_match_length).max();
        let mut matching_models: Vec<_> = get_gpu_models()
            .iter()
            .filter(|model| max_length.is_some() && get_match_length(model) == max_length)
            .collect();
        if let Some(gb) = parse_size_gb(&name_tokens)
            .filter(|gb| matching_models.iter().any(|model| model.gb == *gb) && !Self::is_slice(name))
        {
            matching_models.retain(|model| model.gb == gb);
        }
        matching_models
    }

    /// Returns the only entry that matches `name`, or `None` if it matches none or several sizes.
    pub fn find_unique(name: &str) -> Option<&'static Self> {
        <[_; 1]>::try_from(Self::find_matching(name)).ok().map(|[model]| model)
    }

    /// Returns whether `requested` and `other` are definitely different models, or only `requested` is a MIG slice.
    pub fn are_different_models(requested: &str, other: &str) -> bool {
        let family = |name| Self::find_matching(name).first().map(|model| tokenize_name(&model.name));
        let Some((requested_family, other_family)) = family(requested).zip(family(other)) else { return false };
        !requested_family.starts_with(&other_family) && !other_family.starts_with(&requested_family)
            || Self::is_slice(requested) && !Self::is_slice(other)
    }

    /// Returns whether `name` denotes an AMD GPU, such as `mi250x`.
    pub fn is_amd(name: &str) -> bool {
        !name.is_empty() && tokenize_name(name).iter().any(|token| matches!(&**token, "mi" | "amd" | "instinct"))
    }

    /// Returns whether `name` denotes a MIG slice, such as `a100_3g.20gb`.
    pub fn is_slice(name: &str) -> bool {
        tokenize_name(name).windows(4).any(|group| group[0].len() == 1 && group[1] == "g" && group[3] == "gb")
    }

    /// Returns the nominal VRAM of the GPU or MIG slice called `name`.
    pub fn get_vram_by_name(name: &str) -> Option<Bytes> {
        let model = Self::find_unique(name);
        // The `10g` in `A10G` is not a size.
        let is_model_name = model.is_some_and(|model| parse_size_gb(&tokenize_name(&model.name)).is_some());
        let size_in_name = parse_size_gb(&tokenize_name(name)).filter(|_| !is_model_name);
        size_in_name.map(|gb| Bytes::GIB * gb).or(model.map(Self::get_vram))
    }
}
