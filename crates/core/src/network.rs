use std::collections::{BTreeMap, BTreeSet};

use crate::{Buffer, Error, Graph, Tensor};

/// One way into a network.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Signature {
    /// The name by which it is chosen.
    pub name: String,
    /// What it computes.
    pub graph: Graph,
}

/// A whole model: one or more named graphs that share their states. The first is the default.
#[derive(Clone, Debug, PartialEq)]
pub struct Network {
    signatures: Vec<Signature>,
    names: BTreeSet<String>,
    /// What each state starts as.
    states: BTreeMap<String, Tensor>,
    metadata: BTreeMap<String, Buffer>,
}

impl Network {
    /// A network of one signature.
    pub fn new(name: impl Into<String>, graph: Graph) -> Self {
        let mut network =
            Self { signatures: Vec::new(), names: BTreeSet::new(), states: BTreeMap::new(), metadata: BTreeMap::new() };
        network.push(name.into(), graph);
        network
    }

    /// Adds a signature. Its name must be new, and its states must be like those of equal name in the others.
    pub fn add_signature(&mut self, name: impl Into<String>, graph: Graph) -> Result<(), Error> {
        let name = name.into();
        if self.names.contains(&name) {
            return Err(Error::Binding(format!("there already is a signature {name:?}")));
        }
        for new in graph.states() {
            if let Some(known) = self.states.get(&new.name).filter(|&known| *known != new.initial) {
                let (old, state) = (known.info(), &new.name);
                return Err(Error::Binding(format!("state {state:?} of {name:?} does not start as the same {old}")));
            }
        }
        self.push(name, graph);
        Ok(())
    }

    /// All signatures; at least one.
    pub fn signatures(&self) -> &[Signature] {
        &self.signatures
    }

    /// The default signature's graph.
    pub fn graph(&self) -> &Graph {
        &self.signatures[0].graph
    }

    /// What travels with the model and does not affect its results, in the order of the names: the metadata of a
    /// `.tflite` file, or whatever has been set.
    pub fn metadata(&self) -> impl ExactSizeIterator<Item = (&str, &Buffer)> {
        self.metadata.iter().map(|(name, bytes)| (&**name, bytes))
    }

    /// Adds or replaces an entry of the metadata.
    pub fn set_metadata(&mut self, name: impl Into<String>, bytes: impl Into<Buffer>) {
        self.metadata.insert(name.into(), bytes.into());
    }

    fn push(&mut self, name: String, graph: Graph) {
        self.names.insert(name.clone());
        self.states.extend(graph.states().iter().map(|state| (state.name.clone(), state.initial.clone())));
        self.signatures.push(Signature { name, graph });
    }
}

impl From<Graph> for Network {
    fn from(graph: Graph) -> Self {
        Self::new("main", graph)
    }
}
