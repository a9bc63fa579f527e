//! What a loader needs to know of a file format.

use ulna_core::{Buffer, Limits, Network, Port, Signature};

use crate::{ModelData, ParseError, ParserOptions};

/// A file format. Each parser exports one, and the loader uses nothing else of it.
#[derive(Debug)]
pub struct Format {
    /// Whether some bytes begin as a file of this format does.
    pub recognizes: fn(&[u8]) -> bool,
    /// Reads a model.
    pub parse: fn(ModelData, &ParserOptions) -> Result<Network, ParseError>,
    /// Reads the signatures and their inputs, and no operators.
    pub describe: fn(&Buffer, &Limits) -> Result<Vec<SignatureInfo>, ParseError>,
    /// The bytes of the constants, in the types that they are stored in, if the file can be read.
    pub weight_bytes: fn(&Buffer, &Limits) -> Option<u64>,
    /// Whether weights may lie in other files.
    pub has_external_data: bool,
}

/// One way into a model.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct SignatureInfo {
    /// Its name; `main` if the file gives none.
    pub name: String,
    /// Its inputs, in the model's order.
    pub inputs: Vec<Port>,
}

impl SignatureInfo {
    /// A signature with its inputs.
    pub fn new(name: impl Into<String>, inputs: Vec<Port>) -> Self {
        Self { name: name.into(), inputs }
    }
}

/// Dynamic dimensions have their default sizes.
impl From<&Signature> for SignatureInfo {
    fn from(Signature { name, graph, .. }: &Signature) -> Self {
        Self::new(name, Port::all(graph, graph.inputs()))
    }
}
