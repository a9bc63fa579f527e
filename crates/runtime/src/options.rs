use std::borrow::Cow;
use std::fmt::Debug;
use std::sync::Arc;

use ulna_core::{BackendOptions, Budget, Graph, Layer, Limits, Shape};

use crate::Error;
use crate::passes::{Fusions, finish, simplify};

/// How a network is compiled.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Options {
    /// The ids of the backends that may be used, the most preferred first.
    pub backends: Vec<String>,
    /// What those backends are told.
    pub backend_options: BackendOptions,
    /// Whether the graphs go through [`optimize`](crate::optimize) first.
    pub optimize: bool,
    /// Whether sessions keep the results of every layer, for [`Session::layers`](crate::Session::layers). That
    /// takes memory for all of them, and keeps backends from fusing layers.
    pub keep_layers: bool,
    /// How much the model, and each run of it, may ask for.
    pub limits: Limits,
    /// Outputs that become inputs after each run, as pairs of their names. See [`Session::run`](crate::Session::run).
    pub bindings: Vec<(String, String)>,
    /// Whether a bound `f32` KV cache that grows in place is kept in `f16`.
    pub f16_cache: bool,
    /// Whether compiling fails if a graph cannot take the default sizes of its dynamic dimensions. If not, a run at
    /// those sizes does.
    pub check_default_shapes: bool,
    /// Where a graph comes from when [`Session::resize_input`](crate::Session::resize_input) changes a fixed dimension.
    pub source: Option<Arc<dyn Source>>,
    /// Whether a backend that is a [last resort](ulna_core::Backend::last_resort) is used although others are listed.
    pub(crate) takes_last_resorts: bool,
}

/// What a network was made of, such as a file, and can make it for other shapes.
pub trait Source: Debug + Send + Sync {
    /// The graph of a signature, for inputs of some shapes; or why there is none. Its inputs, outputs and states have
    /// the same names and order as before. A dimension that it makes dynamic will not be asked for again.
    fn graph(&self, signature: &str, shapes: &[Shape]) -> Result<Graph, Error>;

    /// Like [`Self::graph`], with all dimensions fixed. It is asked for where the sizes of a run break what the source's
    /// dynamic graph [assumes](ulna_core::layers::AssumeSizes), so a source that assumes nothing need not have one.
    fn fixed_graph_for(&self, _signature: &str, _shapes: &[Shape]) -> Option<Result<Graph, Error>> {
        None
    }
}

impl Options {
    /// The default options with a list of backends.
    pub fn new(backends: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self {
            backends: backends.into_iter().map(Into::into).collect(),
            backend_options: BackendOptions::default(),
            optimize: true,
            keep_layers: false,
            limits: Limits::default(),
            bindings: Vec::new(),
            f16_cache: false,
            check_default_shapes: false,
            source: None,
            takes_last_resorts: false,
        }
    }

    /// A graph as the backends are given it.
    pub(crate) fn optimized<'a>(&self, graph: &'a Graph, budget: &Budget) -> Result<Optimized<'a>, Error> {
        if !self.optimize {
            return Ok(Optimized { graph: Cow::Borrowed(graph), unfused: None });
        }
        let simplified = simplify(graph, budget)?;
        if simplified.is_fixed() {
            return Ok(Optimized { graph: Cow::Owned(finish(simplified, Fusions::All, budget)?), unfused: None });
        }
        let graph = finish(simplified.clone(), Fusions::All, budget)?;
        let unfused = has_assumptions(&graph).then_some(simplified);
        Ok(Optimized { graph: Cow::Owned(graph), unfused })
    }
}

fn has_assumptions(graph: &Graph) -> bool {
    graph.nodes().any(|node| {
        matches!(node.layer(), Layer::AssumeSizes(_)) || node.layer().subgraphs().any(|inner| has_assumptions(inner))
    })
}

/// An optimized graph.
pub(crate) struct Optimized<'a> {
    pub graph: Cow<'a, Graph>,
    /// What it was before fusion, if the graph assumes sizes to be equal. The two share their constants.
    pub unfused: Option<Graph>,
}
