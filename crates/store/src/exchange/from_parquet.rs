//! Reads the table from Parquet, column by column.

use std::cell;
use std::fs::File;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;

use jiff::Timestamp;
use jobsize_core::Job;
use parquet::basic::{Compression, ConvertedType};
use parquet::column::reader::{ColumnReader, ColumnReaderImpl};
use parquet::data_type::DataType;
use parquet::file::reader::{FileReader, SerializedFileReader};
use parquet::schema::types::ColumnDescriptor;

use super::{COLUMNS, Cell, Column, ImportError, VERSION_KEY, build_job, check_version};

const BATCH_ROW_COUNT: usize = 2048;

pub fn read_jobs<E: From<ImportError>>(file: File, mut visit: impl FnMut(Job) -> Result<(), E>) -> Result<(), E> {
    let file = catch_parquet_panic(|| Ok(SerializedFileReader::new(file)?))?;
    let schema = file.metadata().file_metadata().schema_descr();
    let column_indices = find_column_indices(&file)?;
    let mut row = 0;
    for group in 0..file.num_row_groups() {
        let mut readers: Vec<_> = catch_parquet_panic(|| {
            let group = file.get_row_group(group)?;
            column_indices.iter().map(|&(_, index)| Ok(group.get_column_reader(index)?)).collect()
        })?;
        loop {
            let column_batches: Vec<_> = catch_parquet_panic(|| {
                readers
                    .iter_mut()
                    .zip(&column_indices)
                    .map(|(reader, &(_, index))| read_cells(reader, &schema.column(index)))
                    .collect()
            })?;
            let row_count = column_batches[0].len();
            if column_batches.iter().any(|column_cells| column_cells.len() != row_count) {
                return Err(ImportError::InvalidSchema("the columns have different row counts".into()).into());
            }
            if row_count == 0 {
                break;
            }
            let mut column_batches: Vec<_> = column_batches.into_iter().map(Vec::into_iter).collect();
            for _ in 0..row_count {
                row += 1;
                let column_cells = column_indices
                    .iter()
                    .zip(&mut column_batches)
                    .filter_map(|(&(column, _), column_cells)| Some((column, column_cells.next()?)));
                visit(build_job(row, column_cells)?)?;
            }
        }
    }
    Ok(())
}

/// Runs `decode`, and converts a panic into an error without printing a backtrace. The Parquet library panics on some
/// corrupt files.
fn catch_parquet_panic<T>(decode: impl FnOnce() -> Result<T, ImportError>) -> Result<T, ImportError> {
    thread_local!(static IS_DECODING: cell::Cell<bool> = const { cell::Cell::new(false) });
    static INSTALL_PANIC_HOOK: Once = Once::new();
    INSTALL_PANIC_HOOK.call_once(|| {
        let previous_hook = panic::take_hook();
        panic::set_hook(Box::new(move |panic_info| {
            if !IS_DECODING.get() {
                previous_hook(panic_info)
            }
        }));
    });
    IS_DECODING.set(true);
    let decoded = panic::catch_unwind(AssertUnwindSafe(decode));
    IS_DECODING.set(false);
    decoded.unwrap_or(Err(ImportError::Corrupt))
}

pub fn has_version_marker(file: File) -> bool {
    catch_parquet_panic(|| Ok(SerializedFileReader::new(file)?)).is_ok_and(|file| {
        file.metadata().file_metadata().key_value_metadata().into_iter().flatten().any(|entry| entry.key == VERSION_KEY)
    })
}

/// Returns each of `COLUMNS` that `file` contains, with its column index.
fn find_column_indices(file: &SerializedFileReader<File>) -> Result<Vec<(&'static Column, usize)>, ImportError> {
    let metadata = file.metadata().file_metadata();
    let version = metadata.key_value_metadata().into_iter().flatten().find(|entry| entry.key == VERSION_KEY);
    version.and_then(|entry| entry.value.as_ref()?.parse().ok()).map_or(Ok(()), check_version)?;
    let find_index =
        |name: &str| metadata.schema_descr().columns().iter().position(|column| column.path().parts() == [name]);
    if let Some(missing) = ["id", "used_seconds"].into_iter().find(|name| find_index(name).is_none()) {
        return Err(ImportError::InvalidSchema(format!("required column `{missing}` is missing")));
    }
    let mut chunks = file.metadata().row_groups().iter().flat_map(|group| group.columns());
    if chunks.any(|chunk| {
        !matches!(chunk.compression(), Compression::ZSTD(_) | Compression::SNAPPY | Compression::UNCOMPRESSED)
    }) {
        return Err(ImportError::UnsupportedCompression);
    }
    Ok(COLUMNS.iter().filter_map(|column| Some((column, find_index(column.name)?))).collect())
}

fn read_cells(reader: &mut ColumnReader, column: &ColumnDescriptor) -> Result<Vec<Cell<'static>>, ImportError> {
    match (reader, column.converted_type()) {
        (ColumnReader::Int64ColumnReader(reader), ConvertedType::TIMESTAMP_MICROS) => {
            read_batch(reader, |value| Timestamp::from_microsecond(value).map_or(Cell::Null, Cell::Time))
        }
        (ColumnReader::Int64ColumnReader(reader), ConvertedType::TIMESTAMP_MILLIS) => {
            read_batch(reader, |value| Timestamp::from_millisecond(value).map_or(Cell::Null, Cell::Time))
        }
        (ColumnReader::Int64ColumnReader(reader), _) => read_batch(reader, Cell::Integer),
        (ColumnReader::Int32ColumnReader(reader), _) => read_batch(reader, |value| Cell::Integer(value.into())),
        (ColumnReader::DoubleColumnReader(reader), _) => read_batch(reader, Cell::Real),
        (ColumnReader::ByteArrayColumnReader(reader), _) => {
            read_batch(reader, |text| Cell::Text(String::from_utf8_lossy(text.data()).into_owned().into()))
        }
        _ => Err(ImportError::InvalidSchema(format!("column `{}` has type {}", column.name(), column.physical_type()))),
    }
}

fn read_batch<T: DataType>(
    reader: &mut ColumnReaderImpl<T>,
    to_cell: impl Fn(T::T) -> Cell<'static>,
) -> Result<Vec<Cell<'static>>, ImportError> {
    let (mut definition_levels, mut values) = (Vec::new(), Vec::new());
    let (row_count, ..) = reader.read_records(BATCH_ROW_COUNT, Some(&mut definition_levels), None, &mut values)?;
    // A non-nullable column has no definition levels.
    definition_levels.resize(row_count, 1);
    let mut values = values.into_iter().map(to_cell);
    Ok(definition_levels
        .iter()
        .map(|&level| if level > 0 { values.next().unwrap_or(Cell::Null) } else { Cell::Null })
        .collect())
}
