use crate::{Error, Graph};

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
}

impl Network {
    /// A network of one signature.
    pub fn new(name: impl Into<String>, graph: Graph) -> Self {
        Self { signatures: vec![Signature { name: name.into(), graph }] }
    }

    /// Adds a signature. Its name must be new, and its states must be like those of equal name in the others.
    pub fn add_signature(&mut self, name: impl Into<String>, graph: Graph) -> Result<(), Error> {
        let name = name.into();
        if self.signatures.iter().any(|signature| signature.name == name) {
            return Err(Error::Binding(format!("there already is a signature {name:?}")));
        }
        for known in self.signatures.iter().flat_map(|signature| signature.graph.states()) {
            if let Some(new) = graph.states().iter().find(|new| new.name == known.name && new.initial != known.initial)
            {
                let (old, state) = (known.initial.info(), &new.name);
                return Err(Error::Binding(format!("state {state:?} of {name:?} does not start as the same {old}")));
            }
        }
        self.signatures.push(Signature { name, graph });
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
}

impl From<Graph> for Network {
    fn from(graph: Graph) -> Self {
        Self::new("main", graph)
    }
}
