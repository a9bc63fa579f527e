#![allow(unsafe_code)]

use std::fs::File;
use std::io::{self, Read, Seek};
use std::path::{Path, PathBuf};

use memmap2::{Mmap, MmapMut};

use crate::{Buffer, Storage, private_copy};

/// A smaller file is read to the heap: neither a copy on the disk nor huge pages would pay.
const LARGE_FILE: u64 = 1 << 20;

/// How the contents of a file are taken.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum FileAccess {
    /// By [`Buffer::snapshot`].
    #[default]
    Snapshot,
    /// By [`Buffer::map`].
    Map,
    /// By [`Buffer::read`].
    Read,
}

impl Buffer {
    /// The contents of a file, taken in one of the three ways. An error names the path.
    pub fn open(path: impl AsRef<Path>, access: FileAccess) -> io::Result<Self> {
        match access {
            FileAccess::Snapshot => Self::snapshot(path),
            FileAccess::Map => Self::map(path),
            FileAccess::Read => Self::read(path),
        }
    }

    /// The contents that a file has now. It may then be overwritten, truncated or deleted. An error names the path.
    ///
    /// A large file is copied to an unnamed temporary file, which is mapped, so that only the parts in use take memory.
    /// Where no temporary folder is writable, on a disk and roomy enough, it is [read](Self::read).
    pub fn snapshot(path: impl AsRef<Path>) -> io::Result<Self> {
        open(path.as_ref(), |file| snapshot_in(&file, &private_copy::folders()))
    }

    /// Maps a file, which copies nothing. The file must not change while the buffer, or a network made of it, is alive:
    /// that gives wrong answers, or ends the process with SIGBUS. Replace a model in use by renaming another over it,
    /// or use [`Self::snapshot`]. An error names the path.
    pub fn map(path: impl AsRef<Path>) -> io::Result<Self> {
        open(path.as_ref(), |file| Mapping::new(&file).map(Self::new))
    }

    /// Reads all of a file into memory, after which it may change.
    pub fn read(path: impl AsRef<Path>) -> io::Result<Self> {
        open(path.as_ref(), |file| read_whole(&file))
    }
}

fn snapshot_in(file: &File, folders: &[PathBuf]) -> io::Result<Buffer> {
    let len = file.metadata()?.len();
    if len >= LARGE_FILE {
        for folder in folders {
            if let Ok(copy) = private_copy::make(file, len, folder) {
                return Mapping::new(&copy).map(Buffer::new);
            }
        }
    }
    read_whole(file)
}

fn read_whole(mut file: &File) -> io::Result<Buffer> {
    let len = file.metadata()?.len();
    file.rewind()?;
    if len < LARGE_FILE {
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes)?;
        return Ok(bytes.into());
    }
    let mut memory = MmapMut::map_anon(len.try_into().map_err(|_| io::ErrorKind::OutOfMemory)?)?;
    // Only a hint. Without huge pages, most of the time goes to page faults.
    #[cfg(target_os = "linux")]
    let _ = memory.advise(memmap2::Advice::HugePage);
    file.read_exact(&mut memory)?;
    Ok(Buffer::new(Anonymous(memory)))
}

fn open(path: &Path, take: impl FnOnce(File) -> io::Result<Buffer>) -> io::Result<Buffer> {
    let regular = || {
        if path.metadata()?.is_file() { File::open(path) } else { Err(io::Error::other("it is not a regular file")) }
    };
    regular().and_then(take).map_err(|cause| io::Error::new(cause.kind(), format!("cannot read {path:?}: {cause}")))
}

/// Memory with no file behind it, whose pages therefore cannot be released.
struct Anonymous(MmapMut);

impl Storage for Anonymous {
    fn bytes(&self) -> &[u8] {
        &self.0
    }
}

struct Mapping(Mmap);

impl Mapping {
    fn new(file: &File) -> io::Result<Self> {
        // SAFETY: the mapping is read-only. The file is a private copy, or the caller is told that it must not change.
        unsafe { Mmap::map(file) }.map(Self)
    }
}

impl Storage for Mapping {
    fn bytes(&self) -> &[u8] {
        &self.0
    }

    #[cfg(unix)]
    fn release(&self, range: std::ops::Range<usize>) {
        /// A multiple of every usual page size. Pages that a range only touches may hold what is read next.
        const PAGE: usize = 1 << 16;
        let start = range.start.next_multiple_of(PAGE);
        let end = range.end.min(self.0.len()) / PAGE * PAGE;
        if start < end {
            // SAFETY: the range is within a read-only mapping of a file, so a later read brings the same bytes back.
            // It is only a hint, and may fail.
            let _ = unsafe { self.0.unchecked_advise_range(memmap2::UncheckedAdvice::DontNeed, start, end - start) };
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_snapshot_outlasts_its_file_with_or_without_a_temporary_folder() {
        let folder = tempfile::tempdir().unwrap();
        let (path, missing) = (folder.path().join("model"), folder.path().join("missing"));
        let contents: Vec<_> = (0..LARGE_FILE + 5).map(|at| (at % 251) as u8).collect();
        for folders in [vec![missing.clone(), folder.path().into()], vec![missing]] {
            std::fs::write(&path, &contents).unwrap();
            let snapshot = snapshot_in(&File::open(&path).unwrap(), &folders).unwrap();
            std::fs::write(&path, "other").unwrap();
            snapshot.release();
            assert!(*snapshot == *contents);
            std::fs::remove_file(&path).unwrap();
        }
    }
}
