//! The backends of one model, with its packed weights. The model keeps them, to plan further shapes.

use std::sync::Arc;

use ulna_core::{Backend, BackendOptions, BackendRegistry, Budget, Limits, Shared};

use super::estimate::FallbackWarnings;
use crate::{Error, Key, Options, Refusal};

pub struct Backends {
    /// Those of the listed backends that can run here.
    pub available: Vec<Arc<dyn Backend>>,
    pub unavailable: Vec<Refusal>,
    pub limits: Limits,
    /// See [`Options::optimize`].
    pub optimize: bool,
    pub fallback_warnings: FallbackWarnings,
    /// See [`Options::f16_cache`].
    pub f16_cache: bool,
    /// Their `shared` holds the model's packed weights.
    backend_options: BackendOptions,
}

impl Backends {
    /// They have packed nothing yet.
    pub fn new(registry: &BackendRegistry, options: &Options) -> Result<Self, Error> {
        if options.backend_options.threads == Some(0) {
            return Err(Error::Options("the number of threads must be at least 1".into()));
        }
        let mut listed = Vec::new();
        for id in &options.backends {
            let known = registry.iter().map(|backend| backend.id());
            listed.push(registry.get(id).ok_or_else(|| Key::Name(id).not_found("backend", known))?);
        }
        let has_choice = !options.takes_last_resorts && listed.iter().any(|backend| backend.id() != listed[0].id());
        let (mut available, mut unavailable) = (Vec::new(), Vec::new());
        for backend in listed {
            match check_usable(&**backend, has_choice) {
                Ok(()) => available.push(Arc::clone(backend)),
                Err(reason) => unavailable.push(Refusal { backend: backend.id().into(), reason }),
            }
        }
        if available.is_empty() {
            return Err(Error::Unavailable(unavailable));
        }
        let backend_options = options.backend_options.clone();
        let mut backends = Self {
            available,
            unavailable,
            limits: options.limits,
            optimize: options.optimize,
            fallback_warnings: FallbackWarnings::default(),
            f16_cache: options.f16_cache,
            backend_options,
        };
        backends.forget_weights();
        Ok(backends)
    }

    pub fn backend_options(&self, budget: &Budget) -> BackendOptions {
        let mut options = self.backend_options.clone();
        options.budget = budget.clone();
        options
    }

    /// Lets go of the backends' caches, and so of the constants that only those still hold.
    pub fn forget_weights(&mut self) {
        self.backend_options.shared = Shared::default();
    }

    pub fn warnings(&self) -> Vec<String> {
        let skipped =
            |Refusal { backend, reason }: &Refusal| format!("{backend} is unavailable and is skipped: {reason}");
        self.unavailable.iter().map(skipped).inspect(|warning| tracing::warn!("{warning}")).collect()
    }
}

/// Gives the reason if a listed backend is to be skipped.
fn check_usable(backend: &dyn Backend, has_choice: bool) -> Result<(), String> {
    backend.availability()?;
    match backend.last_resort() {
        Some(reason) if has_choice => Err(reason),
        _ => Ok(()),
    }
}
