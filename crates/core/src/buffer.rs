use std::ops::{Deref, Range};
use std::sync::Arc;

/// The owner of bytes that constants share: a mapped file, a `Vec`, or static data.
pub trait Storage: Send + Sync + 'static {
    /// The bytes; the same ones on every call.
    fn bytes(&self) -> &[u8];

    /// Hints that a range will not be read soon. It must stay readable.
    fn release(&self, _range: Range<usize>) {}
}

impl Storage for Vec<u8> {
    fn bytes(&self) -> &[u8] {
        self
    }
}

impl Storage for &'static [u8] {
    fn bytes(&self) -> &[u8] {
        self
    }
}

/// A range of reference-counted, immutable bytes. It reads as a slice.
#[derive(Clone)]
pub struct Buffer {
    storage: Arc<dyn Storage>,
    range: Range<usize>,
}

impl Buffer {
    /// All bytes of a storage.
    pub fn new(storage: impl Storage) -> Self {
        Self { range: 0..storage.bytes().len(), storage: Arc::new(storage) }
    }

    /// A part that shares the storage, or `None` if the range is out of bounds.
    pub fn slice(&self, range: Range<usize>) -> Option<Self> {
        self.get(range.clone())?;
        let start = self.range.start;
        Some(Self { storage: Arc::clone(&self.storage), range: start + range.start..start + range.end })
    }

    /// Hints that these bytes will not be read soon.
    pub fn release(&self) {
        self.storage.release(self.range.clone());
    }
}

impl Deref for Buffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.storage.bytes()[self.range.clone()]
    }
}

impl From<Vec<u8>> for Buffer {
    fn from(bytes: Vec<u8>) -> Self {
        Self::new(bytes)
    }
}

impl From<&'static [u8]> for Buffer {
    fn from(bytes: &'static [u8]) -> Self {
        Self::new(bytes)
    }
}

/// What `include_bytes!` gives.
impl<const N: usize> From<&'static [u8; N]> for Buffer {
    fn from(bytes: &'static [u8; N]) -> Self {
        Self::new(bytes.as_slice())
    }
}

impl std::fmt::Debug for Buffer {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Buffer({} bytes)", self.len())
    }
}
