//! Decision trees.

use ulna_core::{DataType, Error, NodeView};

use super::builder::Builder;
use crate::lowered::Operand;
use crate::operations::trees::Trees;
use crate::weights::TreeTables;

impl Builder<'_> {
    pub fn trees(&mut self, node: NodeView<'_>, tables: TreeTables<'_>) -> Result<Operand, Error> {
        // This lets the compiler drop the kernel and its packing.
        if !cfg!(feature = "trees") {
            unreachable!("the layer is declined without that feature");
        }
        let packed = self.cache.trees(tables)?;
        let input = self.stored(node.inputs[0]);
        let (rows, len) = (node.input(0).shape()[0], node.output(0).elements());
        Ok(match node.input(0).data_type() {
            DataType::F32 => self.emit::<f32>(Trees::<f32>::new(packed, rows), &[input], len),
            _ => self.emit::<i64>(Trees::<f64>::new(packed, rows), &[input], len),
        })
    }
}
