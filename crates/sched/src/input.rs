//! Input stream for the format readers: decompressed, decoded to UTF-8, and with a prefix that can be peeked.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Cursor, Read};
use std::os::unix::fs::FileExt;

use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;

use crate::{Error, Result};

/// Number of bytes at the start or end of the input that format detection inspects.
const DETECTION_WINDOW_BYTES: usize = 64 << 10;
const MAX_LINE_BYTES: usize = 16 << 20;
/// Real records have a compression ratio of up to about 100, and a decompression bomb about 1,000.
const MAX_COMPRESSION_RATIO: u64 = 400;
const RATIO_CHECK_THRESHOLD_BYTES: u64 = 32 << 20;
const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];

pub struct Input<'a> {
    head: Vec<u8>,
    reader: BufReader<Box<dyn Read + 'a>>,
    /// Set for an uncompressed file, whose tail can be read without reading the whole file.
    seekable_file: Option<&'a File>,
    line_number: u64,
    line_unterminated: bool,
}

impl<'a> Input<'a> {
    pub fn new(mut source: impl Read + 'a) -> Result<Self> {
        let magic = read_prefix(&mut source, GZIP_MAGIC.len())?;
        let is_gzip = magic == GZIP_MAGIC;
        let source = Cursor::new(magic).chain(source);
        let decompressed: Box<dyn Read> =
            if is_gzip { Box::new(LimitedGzipDecoder::new(source)) } else { Box::new(source) };
        let mut text: Box<dyn Read> =
            Box::new(DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(decompressed));
        let mut head = read_prefix(&mut text, DETECTION_WINDOW_BYTES)?;
        if head.contains(&b'\r') && !head.contains(&b'\n') {
            replace_cr_with_lf(&mut head);
            text = Box::new(CrToLfReader(text));
        }
        let reader =
            BufReader::with_capacity(DETECTION_WINDOW_BYTES, Box::new(Cursor::new(head.clone()).chain(text)) as _);
        Ok(Self { head, reader, seekable_file: None, line_number: 0, line_unterminated: false })
    }

    pub fn from_file(file: &'a File) -> Result<Self> {
        let input = Self::new(file)?;
        let mut leading_bytes = [0; 4];
        let is_unencoded = file.read_exact_at(&mut leading_bytes, 0).is_ok() && input.head.starts_with(&leading_bytes);
        Ok(Self { seekable_file: is_unencoded.then_some(file), ..input })
    }

    /// Returns the first 64 KiB without consuming them.
    pub fn head(&self) -> &[u8] {
        &self.head
    }

    /// Returns whether [`head`](Self::head) contains the entire input.
    pub fn is_fully_buffered(&self) -> bool {
        self.head.len() < DETECTION_WINDOW_BYTES
    }

    /// Reads the next line into `line`, without its LF or CRLF. Returns false at end of input.
    pub fn read_next_line(&mut self, line: &mut Vec<u8>) -> Result<bool> {
        line.clear();
        loop {
            let buffer = self.reader.fill_buf()?;
            let end = memchr::memchr(b'\n', buffer);
            let length = end.unwrap_or(buffer.len());
            line.extend_from_slice(&buffer[..length]);
            self.reader.consume(length + usize::from(end.is_some()));
            if line.len() > MAX_LINE_BYTES {
                let line_number = self.line_number + 1;
                return Err(Error::InvalidData(format!(
                    "line {line_number} is over the limit of {} MiB",
                    MAX_LINE_BYTES >> 20
                )));
            }
            if end.is_none() && line.is_empty() {
                return Ok(false);
            }
            if end.is_some() || length == 0 {
                line.pop_if(|last| *last == b'\r');
                self.line_number += 1;
                self.line_unterminated = end.is_none();
                return Ok(true);
            }
        }
    }

    /// Returns the number of the line last read by [`read_next_line`](Self::read_next_line).
    pub fn line_number(&self) -> u64 {
        self.line_number
    }

    /// Returns whether the last line read had no terminator, as in a truncated file.
    pub fn is_line_unterminated(&self) -> bool {
        self.line_unterminated
    }

    /// Returns the last 64 KiB, which is where a job log has its usage summary.
    pub fn into_tail(mut self) -> Result<Vec<u8>> {
        if self.is_fully_buffered() {
            return Ok(self.head);
        }
        let mut tail = self.head;
        if let Some(file) = self.seekable_file {
            file.read_exact_at(&mut tail, file.metadata()?.len().saturating_sub(DETECTION_WINDOW_BYTES as u64))?;
            return Ok(tail);
        }
        let mut last_line_length = 0;
        while let length @ 1.. = (&mut self.reader).take(16 * DETECTION_WINDOW_BYTES as u64).read_to_end(&mut tail)? {
            last_line_length =
                memchr::memrchr2(b'\n', b'\r', &tail).map_or(last_line_length + length, |end| tail.len() - end);
            if last_line_length > MAX_LINE_BYTES {
                return Err(Error::InvalidData(format!(
                    "the input has a line over the limit of {} MiB",
                    MAX_LINE_BYTES >> 20
                )));
            }
            tail.drain(..tail.len() - DETECTION_WINDOW_BYTES);
        }
        Ok(tail)
    }
}

impl Read for Input<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.reader.read(buffer)
    }
}

impl BufRead for Input<'_> {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        self.reader.fill_buf()
    }

    fn consume(&mut self, amount: usize) {
        self.reader.consume(amount);
    }
}

fn read_prefix(source: &mut impl Read, count: usize) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(count);
    source.take(count as u64).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// Converts CR line endings, which macOS spreadsheets can write, to LF.
struct CrToLfReader<R>(R);

impl<R: Read> Read for CrToLfReader<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).inspect(|&length| replace_cr_with_lf(&mut buffer[..length]))
    }
}

fn replace_cr_with_lf(text: &mut [u8]) {
    text.iter_mut().filter(|byte| **byte == b'\r').for_each(|byte| *byte = b'\n');
}

/// Gzip decoder that limits the compression ratio. The remaining `Take` limit gives the count of compressed bytes read.
struct LimitedGzipDecoder<R> {
    decoder: MultiGzDecoder<io::Take<R>>,
    decompressed_bytes: u64,
}

impl<R: Read> LimitedGzipDecoder<R> {
    fn new(source: R) -> Self {
        Self { decoder: MultiGzDecoder::new(source.take(u64::MAX)), decompressed_bytes: 0 }
    }
}

impl<R: Read> Read for LimitedGzipDecoder<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length =
            self.decoder.read(buffer).map_err(|e| io::Error::other(format!("the gzip data is corrupt: {e}")))?;
        self.decompressed_bytes += length as u64;
        let compressed_bytes = u64::MAX - self.decoder.get_ref().limit();
        if self.decompressed_bytes > RATIO_CHECK_THRESHOLD_BYTES
            && self.decompressed_bytes / MAX_COMPRESSION_RATIO > compressed_bytes
        {
            let cause = format!(
                "it inflates over {MAX_COMPRESSION_RATIO} times, which is the limit; decompress it first if it is valid"
            );
            return Err(io::Error::other(cause));
        }
        Ok(length)
    }
}
