use std::io::{Seek, Write};

use jobsize_core::{Bytes, CpuTime, Job, State};
use jobsize_store::exchange::{self, ImportError, ParquetWriter};

use crate::format::load_format_1_jobs;
use crate::jobs::JobGenerator;

const CSV: &str = "id,name,state,ended,used_seconds,used_cpu_seconds,used_mem_bytes\n\
                   7,'=a,completed,2026-03-01T00:00:00Z,60,1.5,1024\n";
const JSON: &str = r#"{"jobsize_export":1,"jobs":[{"id":"7","name":"=a","state":"completed","ended":1772323200,
    "used":{"seconds":60,"cpu_seconds":1.5,"mem_bytes":1024,"gpus":[]},"caveats":[]}]}"#;

fn import_jobs(bytes: impl AsRef<[u8]>) -> Result<Option<Vec<Job>>, ImportError> {
    let (mut file, mut jobs) = (tempfile::tempfile()?, Vec::new());
    file.write_all(bytes.as_ref())?;
    file.rewind()?;
    let is_export = exchange::read_export(file, |job| {
        jobs.push(job);
        Ok::<_, ImportError>(())
    })?;
    Ok(is_export.then_some(jobs))
}

fn export_parquet(jobs: &[Job]) -> Vec<u8> {
    let mut bytes = Vec::new();
    let mut writer = ParquetWriter::new(&mut bytes).unwrap();
    jobs.iter().for_each(|job| writer.push(job).unwrap());
    writer.finish().unwrap();
    bytes
}

#[test]
fn parquet_round_trip_preserves_every_field() {
    let mut generator = JobGenerator::new(2, 1 << 50);
    let jobs: Vec<Job> = (0..2100).map(|number| generator.generate_job(number)).collect();
    let imported = import_jobs(export_parquet(&jobs)).unwrap().unwrap();
    assert_eq!(imported.len(), jobs.len());
    imported.iter().zip(&jobs).for_each(|(imported, job)| assert_eq!(imported, job));
    assert_eq!(import_jobs(export_parquet(&[])).unwrap(), Some(vec![]));
}

#[test]
fn format_1_export_imports_all_jobs() {
    assert_eq!(import_jobs(include_bytes!("../data/format-1.parquet")).unwrap(), Some(load_format_1_jobs()));
}

#[test]
fn format_variants_import_identically() {
    let expected = import_jobs(CSV).unwrap().unwrap();
    let job = &expected[0];
    assert_eq!((&*job.name, job.state, job.ended), ("=a", State::Completed, Some(1_772_323_200)));
    assert_eq!((job.used.cpu.unwrap().value, job.used.get_peak_memory()), (CpuTime(1500), Some(Bytes::KIB)));
    for variant in [
        format!("\u{feff}{}", CSV.replace('\n', "\r\n")),
        format!("My jobs\n\n{CSV}\n,,,,,,\n"),
        CSV.replace(',', ";").replace("1.5", "1,5"),
        CSV.replace(',', "\t"),
        CSV.replace(',', ", "),
        format!("{CSV}Total,,,,60,1.5,1024\n"),
        CSV.replace("id,", "\"ID\",").replace("completed", "COMPLETED").replace("1024", "1024.0"),
        CSV.replace("T00:00:00Z", " 01:00:00+01"),
        CSV.replace("2026-03-01T00:00:00Z", "1772323200"),
        format!("\u{feff}{JSON}"),
    ] {
        assert_eq!(import_jobs(&variant).unwrap().as_ref(), Some(&expected), "{variant}");
    }
}

#[test]
fn invalid_export_returns_specific_error() {
    for (text, expected_message) in [
        (CSV.replace("1024", "1.07E+11"), "job 1: \"1.07E+11\" is not a valid `used_mem_bytes`"),
        (CSV.replace(":00Z", ":00"), "is not a valid `ended`"),
        (CSV.replace(",1024", ""), "job 1 has 6 cells"),
        (CSV.replace("\n7", "\n"), "job 1 has no `id`"),
        (JSON.replace("export\":1", "export\":2"), "export format 2"),
        (JSON.replace("]}]}", "]}"), "EOF"),
    ] {
        let error = import_jobs(text).unwrap_err().to_string();
        assert!(error.contains(expected_message), "{error}");
    }
}

#[test]
fn non_export_files_are_not_recognized() {
    for text in ["", "JobID|State\n1|COMPLETED\n", r#"{"meta":{},"jobs":[{"job_id":1,"id":2}]}"#] {
        assert_eq!(import_jobs(text).unwrap(), None);
    }
}

#[test]
fn mutated_exports_never_panic() {
    let mut random = fastrand::Rng::with_seed(3);
    for original in [CSV.into(), JSON.into(), export_parquet(&load_format_1_jobs()[..4])] {
        let mutate = |_| {
            let mut bytes: Vec<u8> = original.clone();
            (0..random.usize(1..4)).for_each(|_| bytes[random.usize(..original.len())] = random.u8(..));
            bytes
        };
        assert!((0..500).map(mutate).filter(|bytes| import_jobs(bytes).is_err()).count() > 0);
    }
}

#[test]
fn parquet_library_panic_returns_error() {
    assert!(import_jobs(include_bytes!("../data/damaged.parquet")).is_err());
}
