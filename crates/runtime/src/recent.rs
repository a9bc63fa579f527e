use std::collections::VecDeque;
use std::sync::{Arc, Mutex, PoisonError};

/// The values that were used last, at most `CAPACITY` of them.
pub(crate) struct Recent<T, const CAPACITY: usize>(Mutex<VecDeque<Arc<T>>>);

impl<T, const CAPACITY: usize> Default for Recent<T, CAPACITY> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T, const CAPACITY: usize> Recent<T, CAPACITY> {
    /// A value that suits, or else a new one. Making it does not hold up other threads.
    pub fn find_or_make<E>(
        &self,
        suits: impl Fn(&T) -> bool,
        make: impl FnOnce() -> Result<T, E>,
    ) -> Result<Arc<T>, E> {
        let lock = || self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let known = lock().iter().find(|value| suits(value)).cloned();
        let value = known.map_or_else(|| make().map(Arc::new), Ok)?;
        let mut values = lock();
        values.retain(|other| !Arc::ptr_eq(other, &value));
        values.truncate(CAPACITY - 1);
        values.push_front(Arc::clone(&value));
        Ok(value)
    }
}
