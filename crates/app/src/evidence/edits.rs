//! Writes advice into a script, and saves a backup with an evidence file.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use jobsize_advise::sizing::Advice;
use jobsize_core::{JobId, Resources};
use jobsize_script::Script;
use rustc_hash::FxHashSet;
use serde::{Deserialize, Serialize};

use super::run_match;
use crate::Application;
use crate::files;

const FORMAT_VERSION: u32 = 1;
const EVIDENCE_SUFFIX: &str = ".evidence.json";

/// The edit metadata that later advice needs. The file also contains the advice, for users to read.
#[derive(Serialize, Deserialize)]
pub struct EditRecord {
    #[serde(rename = "format")]
    format_version: u32,
    #[serde(rename = "script")]
    script_path: String,
    pub work_digest: u64,
    /// Unix seconds.
    pub unchanged_since: Option<i64>,
    #[serde(rename = "before")]
    pub previous_resources: Resources,
    #[serde(rename = "runs")]
    pub run_ids: FxHashSet<JobId>,
}

/// Replaces `old_script` at `path` with `new_script`, records `advice`, and returns the backup path.
pub fn write_advised_script(
    app: &Application,
    path: &Path,
    old_script: &Script,
    new_script: &Script,
    advice: &Advice,
) -> Result<PathBuf> {
    let edit = EditRecord {
        format_version: FORMAT_VERSION,
        script_path: get_canonical_path(path),
        work_digest: new_script.get_body().work_digest,
        unchanged_since: run_match::get_unchanged_since(path, old_script, &load_edit_records(app, path)),
        previous_resources: advice.current,
        run_ids: advice.runs.iter().map(|run| run.id.clone()).collect(),
    };
    let backup = files::rewrite_script(path, old_script.bytes(), new_script.bytes(), &app.get_data_directory()?)?;
    let mut record = serde_json::to_value(edit)?;
    record["advice"] = serde_json::to_value(advice)?;
    if let Err(error) =
        files::write_bytes(&backup.with_added_extension(&EVIDENCE_SUFFIX[1..]), record.to_string().as_bytes())
    {
        app.emit_warning(&format!("the script was edited, but its evidence was not kept: {error:#}"));
    }
    Ok(backup)
}

/// Returns the edit records of the script at `path`, oldest first. Unreadable records are skipped, which only makes
/// advice more conservative.
pub fn load_edit_records(app: &Application, path: &Path) -> Vec<EditRecord> {
    let Some(entries) = app.get_data_directory().ok().and_then(|dir| fs::read_dir(dir.join("edits")).ok()) else {
        return Vec::new();
    };
    let (script_path, suffix) =
        (get_canonical_path(path), format!("{}{EVIDENCE_SUFFIX}", files::get_backup_suffix(path)));
    let mut record_paths: Vec<PathBuf> =
        entries.flatten().map(|entry| entry.path()).filter(|path| path.to_string_lossy().ends_with(&suffix)).collect();
    record_paths.sort();
    let read_record = |record_path: PathBuf| serde_json::from_slice::<EditRecord>(&fs::read(record_path).ok()?).ok();
    record_paths
        .into_iter()
        .filter_map(read_record)
        .filter(|edit| edit.format_version == FORMAT_VERSION && edit.script_path == script_path)
        .collect()
}

fn get_canonical_path(path: &Path) -> String {
    fs::canonicalize(path).unwrap_or_else(|_| path.to_owned()).to_string_lossy().into_owned()
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    #[test]
    fn format_1_keeps_every_field() {
        let mut stored: Value =
            serde_json::from_str(include_str!("../../tests/data/format-1/edit.evidence.json")).unwrap();
        let edit: EditRecord = serde_json::from_value(stored.clone()).unwrap();
        stored.as_object_mut().unwrap().remove("advice");
        assert_eq!(serde_json::to_value(edit).unwrap(), stored);
    }
}
