//! Reads the tasks that an HTML execution report embeds as JavaScript.

use std::io::Read;

use bstr::ByteSlice;
use jobsize_sched::{Error, Input, Result, Sink};
use serde::Deserialize;
use serde_json::{Map, Value};

use super::fields::{FIELD_NAMES, Fields, TaskReader};
use crate::Records;

const MAX_REPORT_BYTES: u64 = 512 << 20;

#[derive(Deserialize)]
struct ReportData {
    trace: Option<Vec<Map<String, Value>>>,
}

pub fn read_report(input: &mut Input, records: &mut Records, sink: &mut Sink) -> Result<()> {
    let mut page = Vec::new();
    input.take(MAX_REPORT_BYTES).read_to_end(&mut page)?;
    let find_object = |index: usize| {
        let value = page[index + "window.data".len()..].trim_ascii_start().strip_prefix(b"=")?.trim_ascii_start();
        value.starts_with(b"{").then_some(value)
    };
    let json = to_json(page.find_iter("window.data").find_map(find_object).unwrap_or_default());
    let data = ReportData::deserialize(&mut serde_json::Deserializer::from_str(&json)).map_err(|error| {
        Error::InvalidData(format!(
            "the report's table of tasks is missing or truncated ({error}); use the run's trace"
        ))
    })?;
    let Some(tasks) = data.trace else {
        sink.add_warning("a report of over 10,000 tasks does not list them; use the run's trace");
        return Ok(());
    };
    let mut task_reader = TaskReader::new();
    for mut task in tasks {
        task.values_mut().filter(|value| value.is_number()).for_each(|value| *value = value.to_string().into());
        let fields = Fields::from_fn(|field| task.get(FIELD_NAMES[field])?.as_str());
        task_reader.add_task(&fields, records, sink).unwrap_or_else(|cause| sink.report_unreadable(0, cause));
    }
    Ok(())
}

/// Removes the backslash from each `\'`, which JavaScript allows and JSON does not.
fn to_json(script: &[u8]) -> String {
    let fragments: Vec<String> = script.to_str_lossy().split(r"\\").map(|text| text.replace(r"\'", "'")).collect();
    fragments.join(r"\\")
}
