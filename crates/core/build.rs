//! Embeds every profile under `sites/`, so that adding a site needs no Rust.

use std::path::Path;
use std::{env, fs};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=../../sites");
    let mut entries = Vec::new();
    for entry in fs::read_dir("../../sites")? {
        let path = entry?.path();
        if let Some(name) = path.file_name().and_then(|name| name.to_str()?.strip_suffix(".toml")) {
            entries.push(format!("({name:?}, {:?}),", fs::read_to_string(&path)?));
        }
    }
    entries.sort();
    Ok(fs::write(Path::new(&env::var("OUT_DIR")?).join("sites.rs"), format!("&[{}]", entries.concat()))?)
}
