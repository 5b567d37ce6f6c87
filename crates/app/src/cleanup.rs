//! Removes expired files and stored values from the data directory, at most once a day.

use std::fs;
use std::path::Path;

use anyhow::Result;
use serde_json::Value;

use crate::{Application, copy, files, history};

const CLEANUP_INTERVAL_SECONDS: i64 = 86_400;

/// Cleans the data directory if that is due. A failure loses nothing, and the work is repeated the next day.
pub(crate) fn clean_if_due(app: &Application) {
    let Ok(directory) = app.get_data_directory() else { return };
    let marker = directory.join("cleaned");
    let last_time = fs::read_to_string(&marker).ok().and_then(|text| text.parse::<i64>().ok());
    if !directory.is_dir()
        || last_time.is_some_and(|time| app.get_unix_time().abs_diff(time) < CLEANUP_INTERVAL_SECONDS as u64)
    {
        return;
    }
    let _ = copy::clean_attempts(app);
    // Only files from before the first cleanup can hold values.
    let redact = || -> Result<()> {
        redact_edit_records(&directory.join("edits"))?;
        Ok(history::locate_history(app)?.redact_stored_jobs()?)
    };
    if last_time.is_some() || redact().is_ok() {
        let _ = files::write_unsynced(&marker, app.get_unix_time().to_string().as_bytes());
    }
}

/// Removes the finding that quoted the runs' arguments from the advice in each edit's evidence.
fn redact_edit_records(directory: &Path) -> Result<()> {
    let paths = fs::read_dir(directory).into_iter().flatten().flatten().map(|entry| entry.path());
    for path in paths.filter(|path| path.to_string_lossy().ends_with(".evidence.json")) {
        let Ok(mut record) = serde_json::from_slice::<Value>(&fs::read(&path)?) else { continue };
        if let Some(Value::Array(findings)) = record.pointer_mut("/advice/findings")
            && findings.extract_if(.., |finding| finding["rule"] == "arguments").count() > 0
        {
            files::write_bytes(&path, record.to_string().as_bytes())?;
        }
    }
    Ok(())
}

/// Deletes the submitted copies, including what waiting retries would resubmit.
pub fn delete_submitted_copies(app: &Application) -> Result<()> {
    match fs::remove_dir_all(copy::get_attempt_directory(app)?) {
        Err(error) if error.kind() != std::io::ErrorKind::NotFound => Err(error.into()),
        _ => Ok(()),
    }
}
