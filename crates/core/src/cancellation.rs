use std::sync::atomic::{AtomicBool, Ordering};

use crate::Error;

/// A flag with which any thread ends a session's runs early. An executor finds it in the session's
/// [`Shared`](crate::Shared).
#[derive(Debug, Default)]
pub struct Cancellation(AtomicBool);

impl Cancellation {
    /// Fails the current run, and each later one until [`Self::reset`].
    pub fn cancel(&self) {
        self.0.store(true, Ordering::Relaxed);
    }

    /// Lets runs succeed again.
    pub fn reset(&self) {
        self.0.store(false, Ordering::Relaxed);
    }

    /// [`Error::Cancelled`] if the flag is set.
    #[inline]
    pub fn check(&self) -> Result<(), Error> {
        if self.0.load(Ordering::Relaxed) { Err(Error::Cancelled) } else { Ok(()) }
    }
}
