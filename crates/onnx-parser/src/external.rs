//! Weights in files beside the model's.

use std::borrow::Cow;

use ulna_core::Buffer;
use ulna_import::{ModelData, Result};

use crate::model::text;
use crate::schema::{Attribute, Entry, Graph, SparseTensor, Tensor};

pub struct ExternalData(pub ModelData);

impl ExternalData {
    /// The bytes to which a tensor's entries point. Without a length among those, there are `expected`.
    pub fn read(&self, entries: &[Entry], expected: usize) -> Result<Buffer> {
        let location = entry(entries, "location").ok_or("its external data has no location")?;
        let offset = count(entries, "offset", 0)?;
        let length = count(entries, "length", expected)?;
        let file = self.0.external(&location)?;
        let refusal = || format!("{location:?} has {} bytes, too few for {length} at offset {offset}", file.len());
        Ok(file.slice(offset..offset.saturating_add(length)).ok_or_else(refusal)?)
    }

    /// Opens the files of a graph's tensors, and of those in its branches and loops.
    pub fn open_graph(&self, graph: &Graph) {
        graph.initializers.iter().for_each(|tensor| self.open_tensor(tensor));
        graph.sparse_initializers.iter().for_each(|tensor| self.open_sparse(tensor));
        graph.nodes.iter().flat_map(|node| &node.attributes).for_each(|attribute| self.open_attribute(attribute));
    }

    pub fn open_attribute(&self, attribute: &Attribute) {
        attribute.tensor.iter().for_each(|tensor| self.open_tensor(tensor));
        attribute.sparse_tensor.iter().for_each(|tensor| self.open_sparse(tensor));
        attribute.graph.iter().for_each(|graph| self.open_graph(graph));
    }

    fn open_sparse(&self, sparse: &SparseTensor) {
        sparse.values.iter().chain(&sparse.indices).for_each(|tensor| self.open_tensor(tensor));
    }

    fn open_tensor(&self, tensor: &Tensor) {
        if tensor.is_external
            && let Some(location) = entry(&tensor.external, "location")
        {
            // A failure is kept, and reported if the tensor is ever read.
            let _ = self.0.external(&location);
        }
    }
}

fn entry<'a>(entries: &'a [Entry], key: &str) -> Option<Cow<'a, str>> {
    entries.iter().rfind(|entry| entry.key == key).map(|entry| text(&entry.value))
}

fn count(entries: &[Entry], key: &str, default: usize) -> Result<usize> {
    let Some(value) = entry(entries, key) else { return Ok(default) };
    Ok(value.parse().map_err(|_| format!("its {key} is {value:?}, which is no count"))?)
}
