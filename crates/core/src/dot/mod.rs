//! Graphs as text for Graphviz.

mod label;

use std::fmt::{self, Write};

use label::record;

use crate::{Graph, Layer, NodeView, ValueId};

/// Backends get these in the order in which they appear. All are light enough for black text.
const COLOURS: [&str; 7] = ["#cfe3f7", "#fde0b8", "#c9ebdc", "#dcd6f2", "#f7f3b8", "#f3d4e6", "#c5eef2"];
/// Further readers of a value get a note in the place of an edge. An unrolled loop would otherwise be all edges.
const MOST_READERS: usize = 4;
/// Beyond this many layers, Graphviz would spend minutes on straightening edges.
const LARGE_GRAPH: usize = 500;
const BOUNDARY: &str = "style=\"filled,rounded\" fillcolor=\"#e8e8e8\"";

/// Gives the backend of the layer at a path.
type BackendOf<'a> = dyn Fn(&[usize]) -> Option<&'a str> + 'a;

/// A graph that prints in Graphviz's dot language.
///
/// Each layer is a record of its [parameters](NodeView::parameters) and constants, and each edge has its tensor's type
/// and shape. The graphs of a branch or a loop are drawn in frames beside it.
///
/// ```
/// use ulna_core::{DataType, Dot, Graph, TensorInfo, layers::Softmax};
///
/// let mut graph = Graph::new();
/// let scores = graph.input("scores", TensorInfo::new([1, 10], DataType::F32)?);
/// graph.add(Softmax::new(), &[scores])?;
/// assert!(Dot::new(&graph).to_string().contains(r"{Softmax|Beta : 1.000000\lAxis : -1\l"));
/// # Ok::<(), ulna_core::Error>(())
/// ```
#[must_use]
pub struct Dot<'a> {
    graph: &'a Graph,
    brief: bool,
    backend_of: Box<BackendOf<'a>>,
}

impl<'a> Dot<'a> {
    /// The graph with all parameters, and without backends.
    pub fn new(graph: &'a Graph) -> Self {
        Self { graph, brief: false, backend_of: Box::new(|_| None) }
    }

    /// Whether a layer shows only what it computes, its position and its backend, for an overview of a large graph.
    pub fn brief(mut self, brief: bool) -> Self {
        self.brief = brief;
        self
    }

    /// Names each layer's backend, and colours the layer by it.
    ///
    /// The function is given a layer's path: `[7]` is layer 7, and `[7, 1, 2]` is layer 2 in the second of layer 7's
    /// [graphs](Layer::subgraphs).
    pub fn backends(mut self, backend_of: impl Fn(&[usize]) -> Option<&'a str> + 'a) -> Self {
        self.backend_of = Box::new(backend_of);
        self
    }
}

impl fmt::Debug for Dot<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Dot").field("brief", &self.brief).finish_non_exhaustive()
    }
}

impl fmt::Display for Dot<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(concat!(
            "digraph Network {\n",
            "    graph [fontname=\"Helvetica\" fontsize=12 ranksep=0.25 nodesep=0.3 compound=true];\n",
            "    node [shape=record style=filled fontname=\"Helvetica\" fontsize=10 color=\"#555555\"];\n",
            "    edge [fontname=\"Helvetica\" fontsize=9 fontcolor=\"#1a4f8b\" color=\"#555555\" arrowsize=0.7];\n",
        ))?;
        if self.graph.nodes().len() > LARGE_GRAPH {
            f.write_str("    graph [nslimit=1];\n")?;
        }
        Writer { dot: self, out: f, backends: Vec::new(), path: Vec::new() }.graph(self.graph)?;
        f.write_str("}\n")
    }
}

/// The node that gives a value.
#[derive(Clone)]
struct Source {
    id: String,
    /// How a note calls it.
    title: String,
    readers: usize,
}

impl Source {
    fn new(id: &str, kind: &str, position: usize) -> Option<Self> {
        Some(Self { id: id.into(), title: format!("{kind} {position}"), readers: 0 })
    }
}

struct Writer<'a, 'b> {
    dot: &'b Dot<'a>,
    out: &'b mut dyn Write,
    /// The further backends met so far, whose positions choose their colours.
    backends: Vec<&'a str>,
    /// The way to the graph that is being written: a layer and one of its graphs, for each level.
    path: Vec<usize>,
}

impl<'a> Writer<'a, '_> {
    fn graph(&mut self, graph: &Graph) -> fmt::Result {
        let mut sources = vec![None; graph.value_count()];
        for (position, input) in graph.inputs().iter().enumerate() {
            let id = self.boundary("Input", position, &input.name, None)?;
            sources[input.value.index()] = Source::new(&id, "input", position);
        }
        for (position, state) in graph.states().iter().enumerate() {
            let id = self.boundary("State", position, &state.name, None)?;
            sources[state.before.index()] = Source::new(&id, "state", position);
        }
        for node in graph.nodes() {
            let id = self.layer(node)?;
            // The order of operands matters, and cannot be seen from where their edges arrive.
            let numbered = node.inputs.iter().filter(|value| sources[value.index()].is_some()).count() > 1;
            for (position, &value) in node.inputs.iter().enumerate() {
                self.edge(graph, &mut sources, value, &id, numbered.then_some(position))?;
            }
            node.outputs.iter().for_each(|value| sources[value.index()] = Source::new(&id, "layer", node.index()));
            self.frames(node, &id)?;
        }
        let outputs = graph.outputs().iter().map(|output| ("Output", &output.name, output.value));
        let states = graph.states().iter().map(|state| ("NextState", &state.name, state.after));
        for (position, (kind, name, value)) in outputs.enumerate().chain(states.enumerate()) {
            let constant = graph.constant_value(value).map(|tensor| tensor.info().to_string());
            let id = self.boundary(kind, position, name, constant)?;
            self.edge(graph, &mut sources, value, &id, None)?;
        }
        Ok(())
    }

    fn boundary(&mut self, kind: &str, at: usize, name: &str, constant: Option<String>) -> Result<String, fmt::Error> {
        let id = self.id(kind, at);
        let entries = [("Position", at.to_string()), ("Name", name.into()), ("Constant", constant.unwrap_or_default())];
        let label = record(kind, &[&present(entries)]);
        self.line(format_args!("{id} [label=\"{label}\" {BOUNDARY}];"))?;
        Ok(id)
    }

    fn layer(&mut self, node: NodeView<'_>) -> Result<String, fmt::Error> {
        let id = self.id("Layer", node.index());
        let backend = (self.dot.backend_of)(&[&self.path[..], &[node.index()]].concat());
        let mut parameters = node.parameters();
        let mut constants = Vec::new();
        let mut name = String::new();
        if self.dot.brief {
            // `Function` names what a layer does only if it comes first. Further down it is a fused activation.
            let names_it = |key: &str| key.ends_with("Operation") || ["Operator", "Type"].contains(&key);
            let is_function = parameters.first().is_some_and(|(key, _)| key == "Function");
            parameters.retain(|(key, _)| names_it(key) || is_function && key == "Function");
        } else {
            let constant = |at| Some((format!("Constant#{at}"), node.constant(at)?.info().to_string()));
            constants.extend((0..node.inputs.len()).filter_map(constant));
            name.clone_from(&node.name);
        }
        let backend_id = backend.unwrap_or_default().into();
        let identity =
            present([("Position", node.index().to_string()), ("LayerName", name), ("BackendID", backend_id)]);
        let label = record(node.layer().kind(), &[&parameters, &constants, &identity]);
        let colour = self.colour(backend);
        self.line(format_args!("{id} [label=\"{label}\" fillcolor=\"{colour}\"];"))?;
        Ok(id)
    }

    fn colour(&mut self, backend: Option<&'a str>) -> &'static str {
        let Some(backend) = backend else { return "#ffffff" };
        let position = self.backends.iter().position(|&known| known == backend).unwrap_or_else(|| {
            self.backends.push(backend);
            self.backends.len() - 1
        });
        COLOURS[position % COLOURS.len()]
    }

    /// Constants have no source: their readers list them.
    fn edge(
        &mut self,
        graph: &Graph,
        sources: &mut [Option<Source>],
        value: ValueId,
        target: &str,
        operand: Option<usize>,
    ) -> fmt::Result {
        let Some(source) = &mut sources[value.index()] else { return Ok(()) };
        let mut from = source.id.clone();
        source.readers += 1;
        if source.readers > MOST_READERS {
            from = self.id(&format!("Note_{}", value.index()), source.readers);
            self.line(format_args!("{from} [label=\"from {}\" shape=plain style=\"\"];", source.title))?;
        }
        let mut label = format!(" {}", graph.describe(graph.info(value)));
        if let Some(producer) = graph.producer(value).filter(|producer| producer.outputs.len() > 1) {
            write!(label, "\\l result {}", value.index() - producer.outputs[0].index())?;
        }
        if let Some(operand) = operand {
            write!(label, "\\l operand {operand}")?;
        }
        self.line(format_args!("{from} -> {target} [label=\"{label}\\l\"];"))
    }

    /// Draws each graph of a layer in a frame, to which a dashed line leads.
    fn frames(&mut self, node: NodeView<'_>, id: &str) -> fmt::Result {
        let roles = if matches!(node.layer(), Layer::If(_)) { ["then", "else"] } else { ["condition", "body"] };
        for (position, (role, graph)) in roles.into_iter().zip(node.layer().subgraphs()).enumerate() {
            let frame = format!("cluster_{id}_{role}");
            let title = format!("{role} of layer {}", node.index());
            self.line(format_args!("subgraph {frame} {{"))?;
            self.path.extend([node.index(), position]);
            self.line(format_args!("graph [label=\"{title}\" labeljust=l style=\"dashed,rounded\"];"))?;
            self.graph(graph)?;
            let members = [("Input", graph.inputs().len()), ("Layer", graph.nodes().len())];
            let first = members.into_iter().chain([("Output", graph.outputs().len())]).find(|&(_, count)| count > 0);
            let first = first.map(|(kind, _)| self.id(kind, 0));
            self.path.truncate(self.path.len() - 2);
            self.line(format_args!("}}"))?;
            if let Some(first) = first {
                self.line(format_args!("{id} -> {first} [lhead={frame} style=dashed arrowhead=empty minlen=2];"))?;
            }
        }
        Ok(())
    }

    fn id(&self, kind: &str, position: usize) -> String {
        self.path.iter().chain([&position]).fold(kind.into(), |id, part| format!("{id}_{part}"))
    }

    fn line(&mut self, text: fmt::Arguments<'_>) -> fmt::Result {
        writeln!(self.out, "{:indent$}{text}", "", indent = 4 + 2 * self.path.len())
    }
}

/// The entries that have a value.
fn present<const N: usize>(entries: [(&str, String); N]) -> Vec<(String, String)> {
    entries.into_iter().filter(|(_, value)| !value.is_empty()).map(|(key, value)| (key.into(), value)).collect()
}
