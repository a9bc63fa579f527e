use std::any::{Any, TypeId};
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};

/// What the partitions of one model, or of one session, have in common: one value of each type that a backend asks for.
/// Its clones hold the same values.
///
/// ```
/// use std::sync::Mutex;
///
/// #[derive(Default)]
/// struct Partitions(Mutex<usize>);
///
/// let shared = ulna_core::Shared::default();
/// *shared.clone().get::<Partitions>().0.lock().unwrap() += 1;
/// assert_eq!(*shared.get::<Partitions>().0.lock().unwrap(), 1);
/// ```
#[derive(Clone, Debug, Default)]
pub struct Shared(Arc<Mutex<BTreeMap<TypeId, Arc<dyn Any + Send + Sync>>>>);

impl Shared {
    /// The value of a type, which is made on first use. A type that is private to a backend is that backend's alone.
    pub fn get<T: Any + Default + Send + Sync>(&self) -> Arc<T> {
        let mut values = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let value = values.entry(TypeId::of::<T>()).or_insert_with(|| Arc::new(T::default()));
        Arc::clone(value).downcast().expect("each value is kept under its own type")
    }

    /// Drops the values that nothing else holds.
    pub fn drop_unused(&self) {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).retain(|_, value| Arc::strong_count(value) > 1);
    }
}
