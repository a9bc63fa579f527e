//! Writing files that are never seen half written.

use std::fs;
use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result};
use atomic_write_file::AtomicWriteFile;

/// A path's extension in lower case.
pub fn extension(path: &Path) -> String {
    path.extension().unwrap_or_default().to_string_lossy().to_lowercase()
}

/// Writes one file, in a folder that exists.
pub fn write(path: &Path, contents: &[u8]) -> Result<()> {
    let write = || {
        // A device, a pipe or a link is written through, not replaced.
        if path.symlink_metadata().is_ok_and(|metadata| !metadata.is_file()) {
            return fs::write(path, contents);
        }
        let mut file = AtomicWriteFile::open(path)?;
        file.write_all(contents)?;
        file.commit()
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}

/// Creates a folder, and moves there the files that `fill` has written into another, once all are complete.
pub fn fill_folder(folder: &Path, fill: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
    let write = || {
        fs::create_dir_all(folder)?;
        let staging = tempfile::tempdir_in(folder)?;
        fill(staging.path())?;
        for entry in fs::read_dir(&staging)?.collect::<Result<Vec<_>, _>>()? {
            let path = folder.join(entry.file_name());
            if let Some(replaced) = path.metadata().ok().filter(fs::Metadata::is_file) {
                fs::set_permissions(entry.path(), replaced.permissions())?;
            }
            fs::rename(entry.path(), path)?;
        }
        anyhow::Ok(())
    };
    write().with_context(|| format!("cannot write to {}", folder.display()))
}
