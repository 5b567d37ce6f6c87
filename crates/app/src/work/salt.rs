//! The user's salt, which is created on first use.

use std::fs;
use std::io::Write;
use std::path::Path;
use std::sync::LazyLock;

use jobsize_core::work::Salt;

/// Returns the salt in `data_directory`. If none can be stored, it returns a random one, which matches no stored digest.
pub fn load_salt(data_directory: Option<&Path>) -> Salt {
    static RANDOM_SALT: LazyLock<Salt> = LazyLock::new(|| {
        let mut bytes = [0; 16];
        getrandom::fill(&mut bytes).expect("the kernel provides random bytes");
        Salt(bytes)
    });
    let Some(directory) = data_directory else { return *RANDOM_SALT };
    let path = directory.join("salt");
    let read_salt = || Some(Salt(fs::read(&path).ok()?.try_into().ok()?));
    let create_salt = || {
        crate::files::create_dir(directory).ok()?;
        let mut file = tempfile::NamedTempFile::new_in(directory).ok()?;
        file.write_all(&RANDOM_SALT.0).ok()?;
        file.as_file().sync_all().ok()?;
        // If another process has created one meanwhile, that one is used.
        let _ = file.persist_noclobber(&path);
        read_salt()
    };
    read_salt().or_else(create_salt).unwrap_or(*RANDOM_SALT)
}
