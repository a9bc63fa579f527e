//! Translates the nodes of a graph or a function, and keeps what their names stand for.

use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use bytes::Bytes;
use ulna_import::Result;

use crate::builder::Builder;
use crate::item::Item;
use crate::model::{Model, standard_version, text};
use crate::operator::Op;
use crate::schema::{Attribute, Function, Graph, Node};
use crate::stand_in::Declarations;
use crate::{layers, order, tensors};

/// What decides the meaning of a node, besides the node.
#[derive(Clone)]
pub struct Context<'b> {
    pub model: &'b Model,
    /// The opset of the standard domain.
    pub version: Option<i64>,
    /// The user's seed for random operators.
    pub seed: Option<u64>,
    /// Whether an input has a dynamic dimension. If none has, reading the file again could not mend a false assumption.
    pub has_dynamic_inputs: bool,
    /// The attributes of the function that is being called.
    arguments: Rc<HashMap<&'b str, &'b Attribute>>,
    /// How many graphs and functions lie around it.
    depth: usize,
}

impl<'b> Context<'b> {
    pub fn of_model(model: &'b Model, seed: Option<u64>, has_dynamic_inputs: bool) -> Result<Self> {
        let version = standard_version(&model.root.opsets)?;
        Ok(Self { model, version, seed, has_dynamic_inputs, arguments: Rc::default(), depth: 0 })
    }

    pub fn deeper(&self) -> Self {
        Self { depth: self.depth + 1, ..self.clone() }
    }

    /// A node's attributes. One that refers to an argument which is not given is absent.
    fn attributes(&self, node: &'b Node) -> impl Iterator<Item = (&'b str, &'b Attribute)> {
        node.attributes.iter().filter_map(|attribute| match &*attribute.reference {
            "" => Some((&*attribute.name, attribute)),
            reference => Some((&*attribute.name, *self.arguments.get(reference)?)),
        })
    }
}

pub struct Scope<'b> {
    builder: &'b Builder<'b>,
    context: Context<'b>,
    items: HashMap<Bytes, Item<'b>>,
    /// The operands that the call of a function leaves out.
    absent: HashSet<Bytes>,
    /// The graph that is being translated; `None` in a function.
    graph: Option<&'b Graph>,
    /// What that graph declares. It is decoded for the first stand-in.
    declarations: Option<Declarations>,
}

impl<'b> Scope<'b> {
    pub fn new(builder: &'b Builder<'b>, context: Context<'b>) -> Self {
        Self { builder, context, items: HashMap::new(), absent: HashSet::new(), graph: None, declarations: None }
    }

    pub fn bind(&mut self, items: impl IntoIterator<Item = (Bytes, Item<'b>)>) {
        self.items.extend(items.into_iter().filter(|(name, _)| !name.is_empty()));
    }

    /// Adds the layers of a graph, and gives its outputs.
    pub fn call(mut self, graph: &'b Graph, arguments: Vec<Item<'b>>) -> Result<Vec<Item<'b>>> {
        let (model, budget, found) = (self.context.model, self.builder.budget, arguments.len());
        require!(graph.inputs.len() == found, "its graph takes {} inputs, but is given {found}", graph.inputs.len());
        for tensor in &graph.initializers {
            let item = Item::of(tensors::read(tensor, model, budget)?, self.builder)?;
            self.bind([(tensor.name.clone(), item)]);
        }
        for sparse in &graph.sparse_initializers {
            let item = Item::of(tensors::read_sparse(sparse, model, budget)?, self.builder)?;
            self.bind(sparse.values.as_ref().map(|values| (values.name.clone(), item)));
        }
        self.bind(graph.inputs.iter().map(|port| port.name.clone()).zip(arguments));
        self.graph = Some(graph);
        self.translate(&graph.nodes)?;
        budget.references(found + graph.outputs.len())?;
        graph.outputs.iter().map(|port| self.find(&port.name)).collect()
    }

    fn translate(&mut self, nodes: &'b [Node]) -> Result<()> {
        self.builder.budget.nesting(self.context.depth, "a graph or a function")?;
        self.builder.budget.layers(nodes.len().max(1))?;
        for node in nodes {
            let name = Some(&node.name).into_iter().chain(&node.outputs).find(|name| !name.is_empty());
            let name: Rc<str> = name.map_or("".into(), |name| text(name).into());
            self.builder.budget.text(name.len())?;
            self.builder.set_name(Rc::clone(&name));
            let first_layer = self.builder.graph().nodes().len();
            self.translate_node(node)
                .map_err(|reason| reason.within(format_args!("node {name:?} ({})", node.kind())))?;
            let operator = layers::names().map(|(_, name)| name).find(|&name| name == node.operator);
            self.builder.with(|importer| importer.graph.set_operator_from(first_layer, operator));
        }
        Ok(())
    }

    fn translate_node(&mut self, node: &'b Node) -> Result<()> {
        let attributes: Vec<_> = self.context.attributes(node).collect();
        let lists = attributes.iter().map(|(_, attribute)| 1 + attribute.integers.len() + attribute.floats.len());
        self.builder.budget.references(node.inputs.len() + node.outputs.len() + lists.sum::<usize>())?;
        let mut inputs = Vec::new();
        for name in &node.inputs {
            let is_absent = name.is_empty() || self.absent.contains(name);
            inputs.push(if is_absent { None } else { Some(self.find(name)?) });
        }
        let results = match self.context.model.function(node) {
            Some(function) => self.inline(function, attributes, inputs)?,
            // Unless stand-ins are asked for, the model has been refused by now.
            None if !layers::is_known(node.domain(), &node.operator) => self.stand_in(node, &inputs)?,
            None => {
                self.builder.budget.references(order::nested_size(node))?;
                let mut captured = Vec::new();
                for name in order::captures(node) {
                    let item = self.find(&name)?;
                    captured.push((name, item));
                }
                let op = Op::new(self.builder, self.context.clone(), node, attributes, inputs, captured);
                let results = layers::translate(&op)?;
                op.check_all_read()?;
                results
            }
        };
        let missing = (results.len()..node.outputs.len()).find(|&position| !node.outputs[position].is_empty());
        supported_if!(missing.is_none(), "its result {} is not supported", missing.unwrap_or_default());
        let results = results.into_iter().map(Item::widened).collect::<Result<Vec<_>>>()?;
        self.bind(node.outputs.iter().cloned().zip(results));
        Ok(())
    }

    fn stand_in(&mut self, node: &Node, inputs: &[Option<Item<'b>>]) -> Result<Vec<Item<'b>>> {
        let declarations = match (self.declarations.take(), self.graph) {
            (Some(known), _) => known,
            (None, Some(graph)) => Declarations::of(graph, self.builder.budget)?,
            (None, None) => Declarations::default(),
        };
        self.declarations.insert(declarations).stand_in(self.builder, node, inputs, &self.items)
    }

    fn inline(
        &self,
        function: &'b Function,
        attributes: Vec<(&'b str, &'b Attribute)>,
        inputs: Vec<Option<Item<'b>>>,
    ) -> Result<Vec<Item<'b>>> {
        self.builder.budget.references(function.defaults.len() + function.attributes.len() + function.inputs.len())?;
        let mut arguments: HashMap<_, _> = function.defaults.iter().map(|default| (&*default.name, default)).collect();
        for (name, attribute) in attributes {
            let is_known = arguments.contains_key(name) || function.attributes.iter().any(|known| known == name);
            require!(is_known, "unknown attribute {name:?}");
            arguments.insert(name, attribute);
        }
        let version = standard_version(&function.opsets)?.or(self.context.version);
        let mut scope =
            Self::new(self.builder, Context { version, arguments: arguments.into(), ..self.context.deeper() });
        require!(inputs.len() <= function.inputs.len(), "it takes at most {} operands", function.inputs.len());
        let given = function.inputs.iter().zip(inputs.into_iter().chain(std::iter::repeat(None)));
        for (name, item) in given {
            match item {
                Some(item) => scope.bind([(name.clone(), item)]),
                None => _ = scope.absent.insert(name.clone()),
            }
        }
        scope.translate(&function.nodes)?;
        self.builder.budget.references(function.outputs.len())?;
        function.outputs.iter().map(|name| scope.find(name)).collect()
    }

    fn find(&self, name: &Bytes) -> Result<Item<'b>> {
        Ok(self.items.get(name).cloned().ok_or_else(|| format!("nothing gives the value {:?}", text(name)))?)
    }
}
