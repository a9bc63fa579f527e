#![allow(unsafe_code)]

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use memmap2::Mmap;

use crate::{Buffer, Storage};

impl Buffer {
    /// Maps a file, so that only the parts which are read take memory. The file must not change while the buffer, or
    /// a network made of it, is alive, or the process may end with SIGBUS. Replace a model in use by renaming another over it,
    /// or use [`Self::read`]. An error names the path.
    pub fn map(path: impl AsRef<Path>) -> io::Result<Self> {
        open(path.as_ref(), |file| Mapping::new(&file).map(Self::new))
    }

    /// Reads all of a file into memory, after which it may change.
    pub fn read(path: impl AsRef<Path>) -> io::Result<Self> {
        open(path.as_ref(), |mut file| {
            let mut bytes = Vec::new();
            file.read_to_end(&mut bytes)?;
            Ok(bytes.into())
        })
    }
}

fn open(path: &Path, take: impl FnOnce(File) -> io::Result<Buffer>) -> io::Result<Buffer> {
    let regular = || {
        if path.metadata()?.is_file() { File::open(path) } else { Err(io::Error::other("it is not a regular file")) }
    };
    regular().and_then(take).map_err(|cause| io::Error::new(cause.kind(), format!("cannot read {path:?}: {cause}")))
}

struct Mapping(Mmap);

impl Mapping {
    fn new(file: &File) -> io::Result<Self> {
        // SAFETY: the mapping is read-only, and the caller is told that the file must not change.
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
