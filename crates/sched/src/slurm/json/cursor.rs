//! Scans the outer structure of a large JSON document and passes each value to serde as a slice, which is serde's fast
//! path.

use std::io::Read;

use serde::de::{DeserializeOwned, IgnoredAny};

use crate::{Error, Result};

const MIN_READ_BYTES: usize = 1 << 20;
/// Large enough for a job with about 20,000 steps.
const MAX_VALUE_BYTES: usize = 256 << 20;

pub struct Cursor<'a> {
    source: &'a mut dyn Read,
    buffer: Vec<u8>,
    position: usize,
}

fn build_json_error(cause: &str) -> Error {
    Error::InvalidData(format!("the JSON is {cause}; save the output of `sacct --json` again"))
}

impl<'a> Cursor<'a> {
    pub fn new(source: &'a mut dyn Read) -> Self {
        Self { source, buffer: Vec::new(), position: 0 }
    }

    /// Reads more input, at least doubling the buffer. Returns false at end of input.
    fn fill_buffer(&mut self) -> Result<bool> {
        self.buffer.drain(..std::mem::take(&mut self.position));
        if self.buffer.len() >= MAX_VALUE_BYTES {
            return Err(Error::InvalidData(format!(
                "one JSON value is over the limit of {} MiB",
                MAX_VALUE_BYTES >> 20
            )));
        }
        Ok(self.source.take(self.buffer.len().max(MIN_READ_BYTES) as u64).read_to_end(&mut self.buffer)? > 0)
    }

    /// Advances to the next byte that satisfies `predicate`, and returns it.
    fn advance_until(&mut self, predicate: impl Fn(&u8) -> bool) -> Result<Option<u8>> {
        loop {
            if let Some(offset) = self.buffer[self.position..].iter().position(&predicate) {
                self.position += offset;
                return Ok(Some(self.buffer[self.position]));
            }
            self.position = self.buffer.len();
            if !self.fill_buffer()? {
                return Ok(None);
            }
        }
    }

    /// Skips any prompt or warning and the opening brace of the next document. Returns false at end of input.
    pub fn skip_to_object(&mut self) -> Result<bool> {
        let found = self.advance_until(|byte| *byte == b'{')?.is_some();
        self.position += usize::from(found);
        Ok(found)
    }

    pub fn expect_byte(&mut self, expected: u8) -> Result<()> {
        let found =
            self.advance_until(|byte| !byte.is_ascii_whitespace())?.ok_or_else(|| build_json_error("truncated"))?;
        self.position += 1;
        if found == expected { Ok(()) } else { Err(build_json_error("malformed")) }
    }

    /// Advances to the next item. If `closing_byte` comes first, consumes it and returns false.
    pub fn advance_to_next_item(&mut self, closing_byte: u8) -> Result<bool> {
        let found = self
            .advance_until(|byte| !byte.is_ascii_whitespace() && *byte != b',')?
            .ok_or_else(|| build_json_error("truncated"))?;
        self.position += usize::from(found == closing_byte);
        Ok(found != closing_byte)
    }

    /// Deserializes the next value. The inner error means valid JSON that does not match `T`; that value is skipped.
    pub fn read_value<T: DeserializeOwned>(&mut self) -> Result<Result<T, String>> {
        match self.parse()? {
            Ok(value) => Ok(Ok(value)),
            Err(cause) => self
                .parse::<IgnoredAny>()?
                .map(|_| Err(cause))
                .map_err(|cause| build_json_error(&format!("malformed ({cause})"))),
        }
    }

    fn parse<T: DeserializeOwned>(&mut self) -> Result<Result<T, String>> {
        loop {
            let mut values = serde_json::Deserializer::from_slice(&self.buffer[self.position..]).into_iter();
            let (value, end) = (values.next(), self.position + values.byte_offset());
            match value {
                // A number at the end of the buffer may continue in the next block.
                Some(Ok(value)) if end < self.buffer.len() => {
                    self.position = end;
                    return Ok(Ok(value));
                }
                Some(Err(error)) if !error.is_eof() => {
                    // Drop the line and column, which are relative to the value instead of the file.
                    return Ok(Err(error.to_string().split(" at line ").next().unwrap_or_default().to_owned()));
                }
                _ if self.fill_buffer()? => {}
                _ => return Err(build_json_error("truncated")),
            }
        }
    }
}
