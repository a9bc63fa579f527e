//! Reading text, and writing files that are never seen half written.

use std::fs;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, ensure};

/// Far more than any labels take, or any list of numbers that had better be text.
const MAX_TEXT_BYTES: u64 = 256 << 20;

/// UTF-8, or UTF-16 with a byte-order mark. All kinds of line ending become `\n`.
pub fn read_text(file: impl Read) -> Result<String> {
    let mut bytes = Vec::new();
    file.take(MAX_TEXT_BYTES + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= MAX_TEXT_BYTES, "it is past the limit of {} MiB for text", MAX_TEXT_BYTES >> 20);
    let (text, encoding, malformed) = encoding_rs::UTF_8.decode(&bytes);
    ensure!(!malformed, "it is not {} text", encoding.name());
    Ok(text.replace("\r\n", "\n").replace('\r', "\n"))
}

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
        let staging = tempfile::tempdir_in(path.parent().unwrap_or(path))?;
        let draft = staging.path().join("draft");
        fs::write(&draft, contents).and_then(|()| fs::rename(&draft, path))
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
            fs::rename(entry.path(), folder.join(entry.file_name()))?;
        }
        anyhow::Ok(())
    };
    write().with_context(|| format!("cannot write to {}", folder.display()))
}
