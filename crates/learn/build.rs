//! Embeds every file under `lessons/`, so that adding a lesson needs no Rust.

use std::path::Path;
use std::{env, fs};

const LESSONS_DIRECTORY: &str = "../../lessons";

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed={LESSONS_DIRECTORY}");
    let mut entries = String::new();
    for entry in walkdir::WalkDir::new(LESSONS_DIRECTORY).sort_by_file_name() {
        let path = entry?.into_path();
        if path.is_file() {
            entries += &format!("({:?}, {:?}),", path.strip_prefix(LESSONS_DIRECTORY)?, fs::read_to_string(&path)?);
        }
    }
    Ok(fs::write(Path::new(&env::var("OUT_DIR")?).join("lessons.rs"), format!("&[{entries}]"))?)
}
