use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// The values that were used last, at most `CAPACITY` of them.
pub struct LruCache<T, const CAPACITY: usize>(Mutex<VecDeque<Arc<T>>>);

impl<T, const CAPACITY: usize> Default for LruCache<T, CAPACITY> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T, const CAPACITY: usize> LruCache<T, CAPACITY> {
    /// A value that suits, which then counts as the last one used.
    pub fn find(&self, suits: impl Fn(&T) -> bool) -> Option<Arc<T>> {
        let known = self.lock().iter().find(|value| suits(value)).cloned();
        known.map(|known| self.insert(known))
    }

    /// Makes a value the last one used.
    pub fn insert(&self, value: Arc<T>) -> Arc<T> {
        let mut values = self.lock();
        values.retain(|other| !Arc::ptr_eq(other, &value));
        values.truncate(CAPACITY - 1);
        values.push_front(Arc::clone(&value));
        value
    }

    fn lock(&self) -> MutexGuard<'_, VecDeque<Arc<T>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
