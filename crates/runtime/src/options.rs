use std::borrow::Cow;

use ulna_core::{BackendOptions, Budget, Graph, Limits, Shared};

use crate::Error;
use crate::passes::optimize_within;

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
        }
    }

    /// The same options with a fresh budget and nothing shared yet, for one model.
    pub(crate) fn for_one_model(&self) -> Self {
        let mut options = self.clone();
        options.backend_options.budget = Budget::new(&options.limits);
        options.backend_options.shared = Shared::default();
        options
    }

    /// A graph as the backends are given it.
    pub(crate) fn prepare<'a>(&self, graph: &'a Graph) -> Result<Cow<'a, Graph>, Error> {
        if !self.optimize {
            return Ok(Cow::Borrowed(graph));
        }
        Ok(Cow::Owned(optimize_within(graph, &self.backend_options.budget)?))
    }
}
