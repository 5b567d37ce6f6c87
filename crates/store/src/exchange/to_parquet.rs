//! Writes the table as Parquet, with flat columns that DuckDB, pandas and Spark all read.

use std::io::Write;

use jobsize_core::Job;
use parquet::basic::{Compression, ZstdLevel};
use parquet::data_type::{ByteArray, ByteArrayType, DoubleType, Int64Type};
use parquet::errors::Result;
use parquet::file::metadata::KeyValue;
use parquet::file::properties::WriterProperties;
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::parser::parse_message_type;

use super::{COLUMNS, Cell, Column, ColumnType, VERSION, VERSION_KEY};

const MAX_ROW_GROUP_ROWS: usize = 1 << 16;
const MAX_ROW_GROUP_TEXT_BYTES: usize = 64 << 20;

pub struct ParquetWriter<W: Write + Send> {
    file: SerializedFileWriter<W>,
    columns: Vec<ColumnBuffer>,
}

/// The buffered values of one column in the current row group. Only the vector for the column's type is used.
#[derive(Default)]
struct ColumnBuffer {
    definition_levels: Vec<i16>,
    integers: Vec<i64>,
    reals: Vec<f64>,
    text: Vec<u8>,
    text_ends: Vec<usize>,
}

impl<W: Write + Send> ParquetWriter<W> {
    pub fn new(output: W) -> Result<Self> {
        let schema = parse_message_type(&format!(
            "message jobs {{ {} }}",
            COLUMNS.iter().map(format_column_schema).collect::<String>()
        ))?;
        let properties = WriterProperties::builder()
            .set_compression(Compression::ZSTD(ZstdLevel::default()))
            .set_key_value_metadata(Some(vec![KeyValue::new(VERSION_KEY.into(), VERSION.to_string())]));
        let file = SerializedFileWriter::new(output, schema.into(), properties.build().into())?;
        Ok(Self { file, columns: COLUMNS.iter().map(|_| ColumnBuffer::default()).collect() })
    }

    pub fn push(&mut self, job: &Job) -> Result<()> {
        let mut text_bytes = 0;
        for (column, values) in COLUMNS.iter().zip(&mut self.columns) {
            values.push((column.get)(job));
            text_bytes += values.text.len();
        }
        if self.columns[0].definition_levels.len() == MAX_ROW_GROUP_ROWS || text_bytes > MAX_ROW_GROUP_TEXT_BYTES {
            self.write_row_group()
        } else {
            Ok(())
        }
    }

    pub fn finish(mut self) -> Result<()> {
        if !self.columns[0].definition_levels.is_empty() {
            self.write_row_group()?;
        }
        self.file.close().map(drop)
    }

    fn write_row_group(&mut self) -> Result<()> {
        let mut group = self.file.next_row_group()?;
        for (column, values) in COLUMNS.iter().zip(&mut self.columns) {
            let Some(mut column_writer) = group.next_column()? else { break };
            let ColumnBuffer { definition_levels, integers, reals, text, text_ends } = std::mem::take(values);
            match column.kind {
                ColumnType::Integer | ColumnType::Time => {
                    column_writer.typed::<Int64Type>().write_batch(&integers, Some(&definition_levels), None)
                }
                ColumnType::Real => {
                    column_writer.typed::<DoubleType>().write_batch(&reals, Some(&definition_levels), None)
                }
                ColumnType::Text => {
                    let text = ByteArray::from(text);
                    let starts = [0].iter().chain(&text_ends);
                    let cells: Vec<_> =
                        starts.zip(&text_ends).map(|(&start, &end)| text.slice(start, end - start)).collect();
                    column_writer.typed::<ByteArrayType>().write_batch(&cells, Some(&definition_levels), None)
                }
            }?;
            column_writer.close()?;
        }
        group.close().map(drop)
    }
}

impl ColumnBuffer {
    fn push(&mut self, cell: Cell) {
        self.definition_levels.push((!matches!(cell, Cell::Null)).into());
        match cell {
            Cell::Null => {}
            Cell::Integer(value) => self.integers.push(value),
            Cell::Time(time) => self.integers.push(time.as_microsecond()),
            Cell::Real(value) => self.reals.push(value),
            Cell::Text(text) => {
                self.text.extend_from_slice(text.as_bytes());
                self.text_ends.push(self.text.len());
            }
        }
    }
}

fn format_column_schema(Column { name, kind, .. }: &Column) -> String {
    match kind {
        ColumnType::Integer => format!("optional int64 {name};"),
        ColumnType::Real => format!("optional double {name};"),
        ColumnType::Time => format!("optional int64 {name} (TIMESTAMP(MICROS, true));"),
        ColumnType::Text => format!("optional binary {name} (STRING);"),
    }
}
