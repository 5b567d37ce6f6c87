//! A sliding buffer over input that is not line-oriented.

use std::io::Read;

use crate::{Error, Result};

const MIN_READ_BYTES: usize = 128 << 10;
const MAX_BUFFER_BYTES: usize = 16 << 20;

pub(crate) struct SlidingBuffer<'a> {
    source: &'a mut dyn Read,
    bytes: Vec<u8>,
    start: usize,
    pub at_eof: bool,
}

impl<'a> SlidingBuffer<'a> {
    pub fn new(source: &'a mut dyn Read) -> Self {
        Self { source, bytes: Vec::new(), start: 0, at_eof: false }
    }

    pub fn as_slice(&self) -> &[u8] {
        &self.bytes[self.start..]
    }

    pub fn advance(&mut self, length: usize) {
        self.start += length;
    }

    /// Reads more input, at least doubling the buffer so that rescanning it takes linear time overall.
    pub fn grow(&mut self) -> Result<()> {
        self.bytes.drain(..std::mem::take(&mut self.start));
        if self.bytes.len() > MAX_BUFFER_BYTES {
            return Err(Error::InvalidData(format!(
                "a value or record is over the limit of {} MiB",
                MAX_BUFFER_BYTES >> 20
            )));
        }
        let read_size = self.bytes.len().max(MIN_READ_BYTES);
        self.bytes.reserve(read_size);
        self.at_eof = self.source.take(read_size as u64).read_to_end(&mut self.bytes)? < read_size;
        Ok(())
    }
}
