//! Where each layer of a graph runs, and why there.

use std::collections::HashMap;
use std::sync::Arc;

use ulna_core::{Backend, BackendError, BackendOptions, BackendRegistry, Dot, Executor, Graph, NodeView, Program};

use crate::compiler::{Compiler, Placed, RUNTIME};
use crate::{Error, Options, Refusal};

/// A graph as it is compiled, with the backend of each layer.
#[derive(Debug)]
pub struct Explanation {
    graph: Graph,
    /// By the layer's path. What the runtime runs has none.
    verdicts: HashMap<Vec<usize>, Verdict>,
    arena_bytes: Option<u64>,
    warnings: Vec<String>,
}

#[derive(Debug)]
struct Verdict {
    backend: Option<String>,
    refusals: Vec<Refusal>,
}

/// One layer of an [`Explanation`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Placement<'a> {
    /// `[7]` for layer 7, and `[7, 1, 2]` for layer 2 in the second of layer 7's [graphs](ulna_core::Layer::subgraphs).
    pub path: Vec<usize>,
    /// The layer.
    pub node: NodeView<'a>,
    /// The backend's id; `runtime` for a branch, a loop, an update in place or the condition of a counted loop;
    /// `None` if no listed backend takes the layer.
    pub backend: Option<&'a str>,
    /// Why each backend that is listed before that one does not run the layer.
    pub refusals: &'a [Refusal],
}

/// Compiles a graph as [`Model::compile`](crate::Model::compile) does, and tells what became of each layer. A layer
/// that no backend takes is no error here.
pub fn explain(graph: &Graph, registry: &BackendRegistry, options: &Options) -> Result<Explanation, Error> {
    options.limits.check_network(&graph.clone().into())?;
    let options = options.for_one_model();
    let graph = options.prepare(graph)?.into_owned();
    let listed = options.backends.iter().filter_map(|id| registry.get(id));
    let listed: Vec<_> = listed.map(|backend| (&**backend, backend.availability().err())).collect();
    let nobody = Nobody(&listed);
    let mut compiler = Compiler::new(registry, &options)?;
    compiler.add_last_resort(&nobody);
    compiler.compile(&graph)?;

    let mut verdicts = HashMap::new();
    for Placed { within, layers, backend, failed, .. } in &compiler.placed {
        let owner = within.chunks(2).fold(&graph, |graph, level| {
            graph.node(level[0]).layer().subgraphs().nth(level[1]).expect("the compiler came this way")
        });
        for (&layer, failed) in layers.iter().zip(failed) {
            let earlier = listed.iter().take_while(|(listed, _)| listed.id() != backend);
            let refusals = earlier.filter_map(|listed| {
                let failure = || failed.iter().find(|failure| failure.backend == listed.0.id()).cloned();
                refusal(listed, owner.node(layer)).or_else(failure)
            });
            let backend = (backend != nobody.id()).then(|| backend.clone());
            verdicts.insert([&within[..], &[layer]].concat(), Verdict { backend, refusals: refusals.collect() });
        }
    }
    let arenas = compiler.placed.iter().filter_map(|placed| placed.arena_bytes);
    let arena_bytes = arenas.map(|bytes| bytes as u64).reduce(u64::saturating_add);
    Ok(Explanation { graph, verdicts, arena_bytes, warnings: compiler.warnings })
}

impl Explanation {
    /// The graph that the backends were given: the optimized one, unless the options say otherwise.
    pub fn graph(&self) -> &Graph {
        &self.graph
    }

    /// All layers in order. Those within a branch or a loop follow it.
    pub fn layers(&self) -> Vec<Placement<'_>> {
        let mut layers = Vec::new();
        self.add_layers(&self.graph, &[], &mut layers);
        layers
    }

    /// The graph for Graphviz, coloured by backend.
    pub fn dot(&self) -> Dot<'_> {
        Dot::new(&self.graph).backends(|path| self.backend(path))
    }

    /// The working memory that one session's partitions take, as far as their backends plan it.
    pub fn arena_bytes(&self) -> Option<u64> {
        self.arena_bytes
    }

    /// As [`Model::warnings`](crate::Model::warnings).
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    fn backend(&self, path: &[usize]) -> Option<&str> {
        self.verdicts.get(path).map_or(Some(RUNTIME), |verdict| verdict.backend.as_deref())
    }

    fn add_layers<'a>(&'a self, graph: &'a Graph, within: &[usize], layers: &mut Vec<Placement<'a>>) {
        for node in graph.nodes() {
            let path = [within, &[node.index()]].concat();
            let refusals = self.verdicts.get(&path).map_or(&[][..], |verdict| &verdict.refusals);
            layers.push(Placement { backend: self.backend(&path), path: path.clone(), node, refusals });
            for (position, inner) in node.layer().subgraphs().enumerate() {
                self.add_layers(inner, &[&path[..], &[position]].concat(), layers);
            }
        }
    }
}

/// A listed backend, with the reason if it is unavailable.
type Listed<'a> = (&'a dyn Backend, Option<String>);

fn refusal((backend, unavailable): &Listed<'_>, node: NodeView<'_>) -> Option<Refusal> {
    let unavailable = unavailable.as_ref().map(|reason| format!("it is unavailable: {reason}"));
    let reason = unavailable.or_else(|| backend.supports(node).err())?;
    Some(Refusal { backend: backend.id().into(), reason })
}

/// Takes the layers that all listed backends decline, so that the others are placed as they would be.
struct Nobody<'a>(&'a [Listed<'a>]);

impl Backend for Nobody<'_> {
    fn id(&self) -> &str {
        "(none)"
    }

    fn availability(&self) -> Result<String, String> {
        Ok(String::new())
    }

    fn supports(&self, node: NodeView<'_>) -> Result<(), String> {
        let declined = self.0.iter().all(|listed| refusal(listed, node).is_some());
        if declined { Ok(()) } else { Err("it stands in only for layers that all backends decline".into()) }
    }

    fn compile(&self, _: &Graph, _: &BackendOptions) -> Result<Arc<dyn Program>, BackendError> {
        Ok(Arc::new(Nobody(&[])))
    }
}

impl Program for Nobody<'static> {
    fn executor(self: Arc<Self>) -> Result<Box<dyn Executor>, BackendError> {
        Err(BackendError::new("no backend takes these layers"))
    }
}
