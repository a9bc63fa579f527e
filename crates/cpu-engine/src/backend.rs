use std::sync::Arc;

use ulna_core::{Backend, BackendError, BackendOptions, Graph, NodeView, PreparedGraph, Program};

use crate::lower::{Lowering, LoweringError};
use crate::program::CpuProgram;
use crate::{Kernels, lower};

/// The engine as a backend, with the kernels of one instruction set.
#[derive(Clone)]
pub struct CpuBackend {
    id: &'static str,
    kernels: Result<&'static dyn Kernels, String>,
}

impl CpuBackend {
    /// A backend with kernels, or with the reason why this processor has none.
    pub fn new(id: &'static str, kernels: Result<&'static dyn Kernels, String>) -> Self {
        Self { id, kernels }
    }
}

impl std::fmt::Debug for CpuBackend {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}: {:?}", self.id, self.availability())
    }
}

impl Backend for CpuBackend {
    fn id(&self) -> &str {
        self.id
    }

    fn aliases(&self) -> &[&str] {
        &["CpuAcc"]
    }

    fn availability(&self) -> Result<String, String> {
        self.kernels.clone().map(|kernels| kernels.name().into())
    }

    fn supports(&self, node: NodeView<'_>) -> Result<(), String> {
        lower::supports(node)
    }

    fn uses_winograd(&self, node: NodeView<'_>, options: &BackendOptions) -> bool {
        self.kernels.as_ref().is_ok_and(|&kernels| lower::uses_winograd(kernels, node, options))
    }

    fn compile(&self, graph: &Graph, options: &BackendOptions) -> Result<Arc<dyn Program>, BackendError> {
        let kernels = self.kernels.clone().map_err(BackendError::new)?;
        let mut lowering = Lowering::new(kernels, graph, options, false)?;
        Ok(Arc::new(CpuProgram::new(&mut lowering, graph, options)?))
    }

    fn prepare(&self, graph: &Graph, options: &BackendOptions) -> Option<Box<dyn PreparedGraph>> {
        let kernels = *self.kernels.as_ref().ok()?;
        Some(Box::new(Lowering::new(kernels, graph, options, true).ok()?))
    }
}

impl PreparedGraph for Lowering {
    fn specialize(
        &mut self,
        graph: &Graph,
        options: &BackendOptions,
    ) -> Result<Option<Arc<dyn Program>>, BackendError> {
        match CpuProgram::new(self, graph, options) {
            Ok(program) => Ok(Some(Arc::new(program))),
            Err(LoweringError::Unsupported(_)) => Ok(None),
            Err(LoweringError::Failed(error)) => Err(error.into()),
        }
    }
}

/// Implements [`Backend`] for a newtype of [`CpuBackend`], which keeps the engine out of a backend's public interface.
#[macro_export]
macro_rules! delegate_backend {
    ($backend:ty) => {
        impl ulna_core::Backend for $backend {
            fn id(&self) -> &str {
                self.0.id()
            }

            fn aliases(&self) -> &[&str] {
                self.0.aliases()
            }

            fn availability(&self) -> Result<String, String> {
                self.0.availability()
            }

            fn supports(&self, node: ulna_core::NodeView<'_>) -> Result<(), String> {
                self.0.supports(node)
            }

            fn uses_winograd(&self, node: ulna_core::NodeView<'_>, options: &ulna_core::BackendOptions) -> bool {
                self.0.uses_winograd(node, options)
            }

            fn compile(
                &self,
                graph: &ulna_core::Graph,
                options: &ulna_core::BackendOptions,
            ) -> Result<std::sync::Arc<dyn ulna_core::Program>, ulna_core::BackendError> {
                self.0.compile(graph, options)
            }

            fn prepare(
                &self,
                graph: &ulna_core::Graph,
                options: &ulna_core::BackendOptions,
            ) -> Option<Box<dyn ulna_core::PreparedGraph>> {
                self.0.prepare(graph, options)
            }
        }
    };
}
