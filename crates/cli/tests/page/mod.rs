//! Reads the data in a dashboard page.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

/// Returns the overview's data, and the page of each job and array.
pub fn decode_page_data(page: &str) -> (Value, Vec<Value>) {
    let json = page.split_once(r#"id="data">"#).unwrap().1.split_once("</script>").unwrap().0;
    let jobs = serde_json::from_str::<Value>(json).unwrap()["jobs"].take();
    let details = jobs["details"].as_array().unwrap().iter().flat_map(|batch| {
        let gzip = BASE64_STANDARD.decode(batch["packed"].as_str().unwrap()).unwrap();
        serde_json::from_reader::<_, Vec<Value>>(flate2::read::GzDecoder::new(&gzip[..])).unwrap()
    });
    let details = details.collect();
    (jobs, details)
}
