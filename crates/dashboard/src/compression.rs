//! Compresses job detail pages in batches. The browser decompresses a batch only when one of its pages is opened.

use std::io::Write;

use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::Compression;
use flate2::write::GzEncoder;
use serde::Serialize;

const BATCH_SIZE_BYTES: usize = 1 << 19;

#[derive(Serialize)]
pub struct Batch {
    /// The index of the first item in the batch.
    #[serde(rename = "first")]
    first_index: usize,
    /// A JSON array, gzip-compressed and base64-encoded.
    #[serde(rename = "packed")]
    encoded_items: String,
}

#[derive(Default)]
pub struct BatchCompressor {
    batches: Vec<Batch>,
    pending_json: Vec<u8>,
    first_pending_index: usize,
    item_count: usize,
}

impl BatchCompressor {
    /// Appends `item`. Items are indexed from 0 in insertion order.
    pub fn add_item(&mut self, item: &impl Serialize) {
        self.pending_json.push(if self.pending_json.is_empty() { b'[' } else { b',' });
        serde_json::to_writer(&mut self.pending_json, item).expect("every key is a string");
        self.item_count += 1;
        if self.pending_json.len() >= BATCH_SIZE_BYTES {
            self.flush_batch();
        }
    }

    fn flush_batch(&mut self) {
        self.pending_json.push(b']');
        let mut gzip = GzEncoder::new(Vec::new(), Compression::new(5));
        let bytes =
            gzip.write_all(&self.pending_json).and_then(|()| gzip.finish()).expect("writing to memory can't fail");
        self.batches
            .push(Batch { first_index: self.first_pending_index, encoded_items: BASE64_STANDARD.encode(bytes) });
        self.pending_json.clear();
        self.first_pending_index = self.item_count;
    }

    pub fn finish(mut self) -> Vec<Batch> {
        if !self.pending_json.is_empty() {
            self.flush_batch();
        }
        self.batches
    }
}
