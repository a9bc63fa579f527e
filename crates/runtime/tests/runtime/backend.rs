//! A backend for tests that watch, or spoil, what is compiled.

use std::sync::Arc;

use ulna_core::{Backend, BackendError, BackendOptions, Graph, NodeView, Program};

type Compiled = Result<Arc<dyn Program>, BackendError>;

/// It takes every layer, and has only the methods that the first release required.
pub fn compiling(
    id: &'static str,
    compile: impl Fn(&Graph, &BackendOptions) -> Compiled + Send + Sync + 'static,
) -> impl Backend {
    Compiling(id, compile)
}

struct Compiling<F>(&'static str, F);

impl<F: Fn(&Graph, &BackendOptions) -> Compiled + Send + Sync> Backend for Compiling<F> {
    fn id(&self) -> &str {
        self.0
    }

    fn availability(&self) -> Result<String, String> {
        Ok(String::new())
    }

    fn supports(&self, node: NodeView<'_>) -> Result<(), String> {
        assert!(node.is_fixed(), "such a backend knows nothing of dynamic dimensions");
        Ok(())
    }

    fn compile(&self, graph: &Graph, options: &BackendOptions) -> Compiled {
        self.1(graph, options)
    }
}
