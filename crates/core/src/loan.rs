//! Tensors in memory that is borrowed for the length of one call.

#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::ptr::NonNull;
use std::sync::Arc;

use crate::{Error, Tensor, TensorInfo};

/// Makes tensors of borrowed bytes. A clone of such a tensor is a copy.
#[derive(Debug, Default)]
pub struct Lender {
    /// Each loan holds a clone, so the count tells whether all have ended.
    token: Arc<()>,
}

impl Lender {
    /// Runs `body`, which must drop every tensor that it makes of the scope. If one outlives it, even through a panic,
    /// the process aborts: that tensor's memory is about to be reused.
    pub fn scope<'data, R>(&mut self, body: impl FnOnce(&Scope<'_, 'data>) -> R) -> R {
        body(&Scope { token: &mut self.token, data: PhantomData })
    }
}

/// Lends bytes that live for `'data`, which outlasts the call of [`Lender::scope`].
pub struct Scope<'lender, 'data> {
    token: &'lender mut Arc<()>,
    /// Invariant, or else `'data` could shrink to a lifetime that ends within the call.
    data: PhantomData<&'data mut &'data ()>,
}

impl<'data> Scope<'_, 'data> {
    /// A tensor that reads the bytes. Writing to it copies them first.
    pub fn read(&self, info: TensorInfo, bytes: &'data [u8]) -> Result<Tensor, Error> {
        Tensor::from_loan(info, self.loan(bytes.into(), false))
    }

    /// A tensor that writes to the bytes for as long as they have room, whatever it is [recycled](Tensor::recycle) as.
    pub fn write(&self, info: TensorInfo, bytes: &'data mut [u8]) -> Result<Tensor, Error> {
        Tensor::from_loan(info, self.loan(bytes.into(), true))
    }

    fn loan(&self, memory: NonNull<[u8]>, writable: bool) -> Loan {
        Loan { memory, len: memory.len(), writable, _token: Arc::clone(self.token) }
    }
}

impl Drop for Scope<'_, '_> {
    fn drop(&mut self) {
        if Arc::get_mut(self.token).is_none() {
            eprintln!("ulna: a tensor in borrowed memory was kept past the end of its run");
            std::process::abort();
        }
    }
}

/// Bytes that stay valid for as long as this exists: its [`Scope`] does not end before.
pub(crate) struct Loan {
    memory: NonNull<[u8]>,
    len: usize,
    writable: bool,
    _token: Arc<()>,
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
