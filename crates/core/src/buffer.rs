use std::ops::{Deref, Range};
use std::sync::Arc;

/// The owner of bytes that constants share: a mapped file, a `Vec`, or static data.
pub trait Storage: Send + Sync + 'static {
    /// The bytes. A [`Buffer`] asks once, and keeps what it is given.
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

type Bytes<'a> = &'a [u8];

self_cell::self_cell!(
    /// A storage with its first answer. Tensors rely on the length and the alignment, which a later one need not have.
    struct Pinned {
        owner: Box<dyn Storage>,
        #[covariant]
        dependent: Bytes,
    }
);

/// A range of reference-counted, immutable bytes. It reads as a slice.
#[derive(Clone)]
pub struct Buffer {
    storage: Arc<Pinned>,
    range: Range<usize>,
}

impl Buffer {
    /// All bytes of a storage.
    pub fn new(storage: impl Storage) -> Self {
        let storage = Pinned::new(Box::new(storage), |storage| storage.bytes());
        Self { range: 0..storage.borrow_dependent().len(), storage: Arc::new(storage) }
    }

    /// A part that shares the storage, or `None` if the range is out of bounds.
    pub fn slice(&self, range: Range<usize>) -> Option<Self> {
        self.get(range.clone())?;
        let start = self.range.start;
        Some(Self { storage: Arc::clone(&self.storage), range: start + range.start..start + range.end })
    }

    /// Hints that these bytes will not be read soon.
    pub fn release(&self) {
        self.storage.borrow_owner().release(self.range.clone());
    }

    /// A number that is the same for all buffers that share a storage, and for no other while that lives.
    #[doc(hidden)]
    pub fn storage_id(&self) -> usize {
        Arc::as_ptr(&self.storage).addr()
    }

    /// How many buffers share the storage, this one included.
    #[doc(hidden)]
    pub fn storage_users(&self) -> usize {
        Arc::strong_count(&self.storage)
    }
}

impl Deref for Buffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.storage.borrow_dependent()[self.range.clone()]
    }
}

impl PartialEq for Buffer {
    fn eq(&self, other: &Self) -> bool {
        **self == **other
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
