//! Tensors in memory that is borrowed for the length of one call.

#![allow(unsafe_code)]

use std::ptr::NonNull;

use crate::{Error, Tensor, TensorInfo};

/// A clone of such a tensor is a copy.
impl Tensor {
    /// A tensor that reads borrowed bytes. Writing to it copies them first.
    ///
    /// # Safety
    /// It must be dropped before the borrow ends.
    pub unsafe fn borrowing(info: TensorInfo, bytes: &[u8]) -> Result<Self, Error> {
        Self::from_loan(info, Loan { len: bytes.len(), memory: bytes.into(), writable: false })
    }

    /// A tensor that writes to borrowed bytes for as long as they have room, whatever it is [recycled](Self::recycle) as.
    ///
    /// # Safety
    /// It must be dropped before the borrow ends.
    pub unsafe fn borrowing_mut(info: TensorInfo, bytes: &mut [u8]) -> Result<Self, Error> {
        Self::from_loan(info, Loan { len: bytes.len(), memory: bytes.into(), writable: true })
    }
}

/// Bytes that stay valid for as long as this exists.
pub(crate) struct Loan {
    memory: NonNull<[u8]>,
    len: usize,
    writable: bool,
}

// SAFETY: a loan is a `&[u8]` or a `&mut [u8]`, both of which may be sent and shared.
unsafe impl Send for Loan {}
// SAFETY: as above.
unsafe impl Sync for Loan {}

impl Loan {
    pub fn bytes(&self) -> &[u8] {
        // SAFETY: the memory outlives the loan, and only the loan can write to it.
        unsafe { &self.memory.as_ref()[..self.len] }
    }

    pub fn is_writable(&self) -> bool {
        self.writable
    }

    pub fn bytes_mut(&mut self) -> &mut [u8] {
        assert!(self.writable);
        // SAFETY: a writable loan was made of an exclusive borrow that outlives it, and is never cloned.
        unsafe { &mut self.memory.as_mut()[..self.len] }
    }

    /// Takes the length of a tensor, if the memory is aligned for it and has room.
    pub fn fit(&mut self, info: &TensorInfo) -> bool {
        // An empty slice of bytes may start anywhere.
        if self.memory.is_empty() {
            self.memory = NonNull::slice_from_raw_parts(NonNull::<u64>::dangling().cast(), 0);
        }
        let fits =
            info.bytes() <= self.memory.len() && self.memory.addr().get().is_multiple_of(info.data_type().size());
        if fits {
            self.len = info.bytes();
        }
        fits
    }
}
