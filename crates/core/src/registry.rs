use std::sync::Arc;

use crate::Backend;

/// The backends that a program knows, by id and in order of preference.
#[derive(Clone, Default)]
pub struct BackendRegistry {
    backends: Vec<Arc<dyn Backend>>,
}

impl BackendRegistry {
    /// A registry without backends.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a backend at the end, or in the place of one with the same id.
    pub fn register(&mut self, backend: impl Backend + 'static) -> &mut Self {
        match self.backends.iter_mut().find(|known| known.id() == backend.id()) {
            Some(known) => *known = Arc::new(backend),
            None => self.backends.push(Arc::new(backend)),
        }
        self
    }

    /// The backend with an id, or else with that [alias](Backend::aliases). Of several that share an alias, it is the
    /// first that can run here.
    pub fn get(&self, id: &str) -> Option<&Arc<dyn Backend>> {
        self.iter().find(|backend| backend.id() == id).or_else(|| {
            let named: Vec<_> = self.iter().filter(|backend| backend.aliases().contains(&id)).collect();
            // Asking a GPU backend for its availability opens the device, so a sole match is not asked.
            let available = |backend: &&Arc<dyn Backend>| named.len() > 1 && backend.availability().is_ok();
            named.iter().copied().find(available).or(named.first().copied())
        })
    }

    /// All backends, whether they can run here or not.
    pub fn iter(&self) -> impl Iterator<Item = &Arc<dyn Backend>> {
        self.backends.iter()
    }
}

impl std::fmt::Debug for BackendRegistry {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_list().entries(self.iter().map(|backend| backend.id())).finish()
    }
}
