//! Copies a model's file to one that has no name, so that nothing can change it.
//!
//! A model needs its stored weights again for some new shapes, but seldom. In a file on a disk, the system can evict
//! them meanwhile, whereas on the heap they would double the model's memory.

use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::path::{Path, PathBuf};

/// Writes of this size get large pages in the page cache, which are quick to map. `io::copy` makes smaller ones.
const CHUNK_BYTES: usize = 256 << 10;

/// Where a copy may go, the most preferred first.
pub(crate) fn folders() -> Vec<PathBuf> {
    let mut folders = vec![std::env::temp_dir()];
    if cfg!(target_os = "linux") {
        // Many distributions keep `/tmp` in memory, and this folder on a disk.
        folders.push("/var/tmp".into());
    }
    folders
}

/// A copy of a file of `len` bytes, in a folder. The system frees it when it is closed and unmapped.
pub(crate) fn make(mut original: &File, len: u64, folder: &Path) -> io::Result<File> {
    let mut copy = tempfile::tempfile_in(folder)?;
    #[cfg(unix)]
    check_room(&copy, len)?;
    #[cfg(target_os = "linux")]
    {
        const TMPFS_MAGIC: u32 = 0x0102_1994;
        if rustix::fs::fstatfs(&copy)?.f_type as u32 == TMPFS_MAGIC {
            return Err(io::Error::other("the folder is in memory, so a copy there would save none"));
        }
        // Btrfs and XFS can share the blocks until the original changes.
        if rustix::fs::ioctl_ficlone(&copy, original).is_ok() {
            return Ok(copy);
        }
        // It makes the copy faster, but not every file system has it.
        let _ = rustix::fs::fallocate(&copy, rustix::fs::FallocateFlags::KEEP_SIZE, 0, len);
    }
    original.rewind()?;
    let mut buffer = vec![0; CHUNK_BYTES];
    for start in (0..len).step_by(CHUNK_BYTES) {
        let chunk = &mut buffer[..(len - start).min(CHUNK_BYTES as u64) as usize];
        original.read_exact(chunk)?;
        copy.write_all(chunk)?;
    }
    Ok(copy)
}

#[cfg(unix)]
fn check_room(copy: &File, len: u64) -> io::Result<()> {
    use rustix::process::{Resource, getrlimit};

    // Writing past this limit would end the process with SIGXFSZ.
    if getrlimit(Resource::Fsize).current.is_some_and(|allowed| allowed < len) {
        return Err(io::ErrorKind::FileTooLarge.into());
    }
    // Other programs need the disk too.
    let disk = rustix::fs::fstatvfs(copy)?;
    if disk.f_bavail.saturating_mul(disk.f_frsize) / 2 < len {
        return Err(io::ErrorKind::StorageFull.into());
    }
    Ok(())
}
