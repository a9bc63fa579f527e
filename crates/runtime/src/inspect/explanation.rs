//! Where each layer of a graph runs, and why there.

use std::collections::HashMap;
use std::sync::Arc;

use ulna_core::{
    Backend, BackendError, BackendOptions, BackendRegistry, Budget, Cost, Dot, Executor, Graph, NodeView, Program,
};

use crate::compile::visit::visit_segments;
use crate::compile::{Backends, Compiler, Placed, RUNTIME, Role, dynamic};
use crate::passes::missed_fusions;
use crate::{Error, Options, Port, Refusal};

/// A graph as it is compiled, with the backend of each layer.
#[derive(Debug)]
pub struct Explanation {
    graph: Graph,
    /// By the layer's path. What the runtime runs has none.
    verdicts: HashMap<Vec<usize>, Verdict>,
    /// By the layer's path.
    missed_fusions: HashMap<Vec<usize>, &'static str>,
    arena_bytes: Option<u64>,
    warnings: Vec<String>,
}

#[derive(Debug)]
struct Verdict {
    backend: Option<String>,
    refusals: Vec<Refusal>,
    cost: Cost,
}

impl Verdict {
    /// The plain layers of an expanded composite may have several verdicts. One without a backend counts first, and
    /// then that of the most preferred backend.
    fn outranks(&self, other: &Self) -> bool {
        (self.backend.is_some(), self.refusals.len()) < (other.backend.is_some(), other.refusals.len())
    }
}

/// One layer of an [`Explanation`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Placement<'a> {
    /// `[7]` for layer 7, and `[7, 1, 2]` for layer 2 in the second of layer 7's [graphs](ulna_core::Layer::subgraphs).
    pub path: Vec<usize>,
    /// The layer.
    pub node: NodeView<'a>,
    /// The backend's id; `runtime` for a branch, a loop, an update in place, the condition of a counted loop, a layer
    /// that only tells sizes, or one that cannot take its default sizes and is placed when it has others;
    /// `None` if no listed backend takes the layer. A composite that is expanded has the first backend of its plain layers.
    pub backend: Option<&'a str>,
    /// Why each backend that is listed before that one does not run the layer.
    pub refusals: &'a [Refusal],
    /// If the layer ends what looks like attention or another composite layer: which, and why it was not fused.
    pub missed_fusion: Option<&'static str>,
    /// The layer's own work, with dynamic dimensions at their default sizes.
    pub cost: Cost,
}

/// Compiles a graph as [`Model::compile`](crate::Model::compile) does, and tells what became of each layer. A layer
/// that no backend takes is no error here. Dynamic dimensions are taken at their default sizes, and those that depend
/// on the data as 1.
pub fn explain(graph: &Graph, registry: &BackendRegistry, options: &Options) -> Result<Explanation, Error> {
    options.limits.check_graph(graph)?;
    let budget = Budget::new(&options.limits);
    let mut backends = Backends::new(registry, options)?;
    let graph = options.optimized(graph, &budget)?.graph.into_owned();
    let listed = options.backends.iter().filter_map(|id| registry.get(id));
    let listed: Vec<_> = listed.map(|backend| (Arc::clone(backend), backend.availability().err())).collect();
    backends.available.push(Arc::new(Nobody(listed.clone())));
    let mut explanation = Explanation {
        graph: graph.clone(),
        verdicts: HashMap::new(),
        missed_fusions: HashMap::new(),
        arena_bytes: None,
        warnings: backends.warnings(),
    };
    if options.optimize {
        explanation.add_missed_fusions(&graph, &[])?;
    }
    if graph.is_fixed() {
        explanation.add(&graph, Compiler::new(&backends, &budget), &listed, <[usize]>::to_vec)?;
        return Ok(explanation);
    }
    let shapes: Vec<_> = Port::all(&graph, graph.inputs()).iter().map(|port| port.info.shape()).collect();
    let plan = dynamic::plan(&graph, Role::Entry { bindings: &[] }, &backends)?;
    visit_segments(&plan, &shapes, Some(1), &mut |visit| {
        let Ok(resolved) = visit.segment.resolve(visit.shapes, visit.sizes) else { return Ok(()) };
        options.limits.check_graph(&resolved)?;
        explanation.add(&resolved, Compiler::new(&backends, &budget), &listed, |path| {
            let mut path = unresolved_path(&visit.segment.graph, &resolved, path);
            path[0] = visit.segment.layers[path[0]];
            [visit.within, &path].concat()
        })
    })?;
    Ok(explanation)
}

/// Where a layer of a resolved graph is in the dynamic one, which also has layers that only tell sizes.
fn unresolved_path(dynamic: &Graph, resolved: &Graph, path: &[usize]) -> Vec<usize> {
    let node = resolved.node(path[0]);
    let original = node.outputs.first().and_then(|&value| dynamic.producer(value)).unwrap_or(node);
    let inner =
        path.get(1).and_then(|&position| original.layer().subgraphs().zip(node.layer().subgraphs()).nth(position));
    let rest =
        inner.map(|(dynamic, resolved)| [vec![path[1]], unresolved_path(dynamic, resolved, &path[2..])].concat());
    [vec![original.index()], rest.unwrap_or_default()].concat()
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

    /// Compiles a graph of fixed shapes, and notes each layer's verdict under the path that `locate` makes of its own.
    fn add(
        &mut self,
        graph: &Graph,
        mut compiler: Compiler<'_>,
        listed: &[Listed],
        locate: impl Fn(&[usize]) -> Vec<usize>,
    ) -> Result<(), Error> {
        compiler.placed = Some(Vec::new());
        compiler.compile(graph, &[])?;
        self.warnings.append(&mut compiler.report.warnings);
        for Placed { within, layers, backend, failed, arena_bytes } in compiler.placed.iter().flatten() {
            let owner = within.chunks(2).fold(graph, |graph, level| {
                graph.node(level[0]).layer().subgraphs().nth(level[1]).expect("the compiler came this way")
            });
            for (&layer, failed) in layers.iter().zip(failed) {
                let earlier = listed.iter().take_while(|(listed, _)| listed.id() != backend);
                let refusals = earlier.filter_map(|listed| {
                    let failure = || failed.iter().find(|failure| failure.backend == listed.0.id()).cloned();
                    refusal(listed, owner.node(layer)).or_else(failure)
                });
                let backend = (backend != NOBODY).then(|| backend.clone());
                let verdict = Verdict { backend, refusals: refusals.collect(), cost: owner.node(layer).cost() };
                let path = locate(&[&within[..], &[layer]].concat());
                if self.verdicts.get(&path).is_none_or(|other| verdict.outranks(other)) {
                    self.verdicts.insert(path, verdict);
                }
            }
            if let Some(bytes) = arena_bytes {
                self.arena_bytes = Some(self.arena_bytes.unwrap_or(0).saturating_add(*bytes as u64));
            }
        }
        Ok(())
    }

    fn add_missed_fusions(&mut self, graph: &Graph, within: &[usize]) -> Result<(), Error> {
        for (layer, reason) in missed_fusions(graph)? {
            self.missed_fusions.insert([within, &[layer]].concat(), reason);
        }
        for node in graph.nodes() {
            for (position, inner) in node.layer().subgraphs().enumerate() {
                self.add_missed_fusions(inner, &[within, &[node.index(), position]].concat())?;
            }
        }
        Ok(())
    }

    fn backend(&self, path: &[usize]) -> Option<&str> {
        self.verdicts.get(path).map_or(Some(RUNTIME), |verdict| verdict.backend.as_deref())
    }

    fn add_layers<'a>(&'a self, graph: &'a Graph, within: &[usize], layers: &mut Vec<Placement<'a>>) {
        for node in graph.nodes() {
            let path = [within, &[node.index()]].concat();
            let verdict = self.verdicts.get(&path);
            let (refusals, cost) = verdict.map_or((&[][..], node.cost()), |verdict| (&verdict.refusals, verdict.cost));
            let missed_fusion = self.missed_fusions.get(&path).copied();
            layers.push(Placement {
                backend: self.backend(&path),
                path: path.clone(),
                node,
                refusals,
                missed_fusion,
                cost,
            });
            for (position, inner) in node.layer().subgraphs().enumerate() {
                self.add_layers(inner, &[&path[..], &[position]].concat(), layers);
            }
        }
    }
}

/// A listed backend, with the reason if it is unavailable.
type Listed = (Arc<dyn Backend>, Option<String>);

fn refusal((backend, unavailable): &Listed, node: NodeView<'_>) -> Option<Refusal> {
    let unavailable = unavailable.as_ref().map(|reason| format!("it is unavailable: {reason}"));
    let reason = unavailable.or_else(|| backend.takes(node).err())?;
    Some(Refusal { backend: backend.id().into(), reason })
}

/// Takes the layers that all listed backends decline, so that the others are placed as they would be.
struct Nobody(Vec<Listed>);

const NOBODY: &str = "(none)";

impl Backend for Nobody {
    fn id(&self) -> &str {
        NOBODY
    }

    fn availability(&self) -> Result<String, String> {
        Ok(String::new())
    }

    fn supports(&self, node: NodeView<'_>) -> Result<(), String> {
        let declined = self.0.iter().all(|listed| refusal(listed, node).is_some());
        if declined { Ok(()) } else { Err("it stands in only for layers that all backends decline".into()) }
    }

    fn compile(&self, _: &Graph, _: &BackendOptions) -> Result<Arc<dyn Program>, BackendError> {
        Ok(Arc::new(Nobody(Vec::new())))
    }
}

impl Program for Nobody {
    fn executor(self: Arc<Self>) -> Result<Box<dyn Executor>, BackendError> {
        Err(BackendError::new("no backend takes these layers"))
    }
}
