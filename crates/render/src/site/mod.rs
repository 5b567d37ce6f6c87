//! Text, CSV and JSON output for sites: profiles, request summaries and node occupancy.

mod occupancy;
mod profile;
mod request_summary;
mod soonest;

use jobsize_core::Bytes;
use jobsize_core::site::NodeType;
use jobsize_core::text::format_count;
pub use occupancy::Occupancy;
pub use profile::{
    ProfileListEntry, build_profile_json, render_profile, render_profile_list, write_profile_csv,
    write_profile_list_csv,
};
pub use request_summary::RequestSummary;
pub use soonest::{explain_choice, render_options};

/// Formats a GPU share: "42 CPUs, 244 GiB".
fn format_gpu_share((cpus, memory): (u32, Option<Bytes>)) -> String {
    format_count(cpus, "CPU") + &memory.map(|memory| format!(", {memory}")).unwrap_or_default()
}

/// Formats the GPUs of `node`: "4 H100 80 GiB".
fn format_gpus(node: &NodeType) -> String {
    let descriptions = node.gpus.iter().map(|gpu| {
        let model = gpu.model.as_deref().unwrap_or("GPU").to_owned();
        let fields =
            [gpu.count.map(|count| count.to_string()), Some(model), gpu.get_vram().map(|vram| vram.to_string())];
        fields.into_iter().flatten().collect::<Vec<_>>().join(" ")
    });
    descriptions.collect::<Vec<_>>().join(", ")
}
