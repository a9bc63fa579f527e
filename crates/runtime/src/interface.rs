//! What users see of a compiled signature.

use ulna_core::Port;

/// Layers that run together on one backend.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Partition {
    /// The backend's id.
    pub backend: String,
    /// The kinds of the layers, in order.
    pub layers: Vec<&'static str>,
    /// Their multiply-adds in one run.
    pub multiply_adds: u64,
}

/// What one signature of a model takes and gives, and where it runs.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Interface {
    /// The signature's name.
    pub name: String,
    /// The inputs, in the model's order.
    pub inputs: Vec<Port>,
    /// The outputs, in the model's order.
    pub outputs: Vec<Port>,
    /// The partitions, those within branches and loops included, at the shapes of a new session.
    pub partitions: Vec<Partition>,
}
