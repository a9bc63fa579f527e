//! Dense layers with weights in blocks.

use ulna_core::{Error, NodeView};

use super::builder::Builder;
use super::fusion::Fusion;
use super::siblings::weights_of;
use crate::lowered::Operand;
use crate::operations::blocks::BlockDense;
use crate::weights::{BlockMatrix, BlockWeights};

impl Builder<'_> {
    /// Computes a layer along with its [siblings](super::siblings), whose results it defines.
    pub fn block_dense(
        &mut self,
        node: NodeView<'_>,
        own_weights: BlockWeights<'_>,
        fusion: &Fusion,
    ) -> Result<Operand, Error> {
        let siblings = Vec::from_iter(fusion.siblings.iter().map(|&layer| self.graph.node(layer)));
        let mut sources = vec![own_weights];
        sources.extend(siblings.iter().map(|&sibling| weights_of(sibling).expect("only such layers are joined")));
        let matrix = BlockMatrix { sources: &sources, is_gated: fusion.gate.is_some() };
        let weights = self.cache.blocks(self.kernels, matrix)?;

        let mut inputs = vec![self.stored(node.inputs[0])];
        inputs.extend(fusion.residual.map(|value| self.floats(value)));
        let (m, n) = (node.output(0).elements() / own_weights.columns(), weights.n);
        let operation = BlockDense {
            kernels: self.kernels,
            weights,
            m,
            k: inputs[0].len() / m,
            gate: fusion.gate,
            has_residual: fusion.residual.is_some(),
            clamp: fusion.activation.as_clamp().expect("it takes over no other activation"),
        };
        let joined = self.emit::<f32>(operation, &inputs, m * n);
        if matrix.is_gated {
            return Ok(joined);
        }

        // Of a single row, each layer's columns are a view.
        let mut start = own_weights.columns();
        let own = self.rearrange(joined, 0, &[(m, n as isize), (start, 1)]);
        for (sibling, source) in siblings.iter().zip(&sources[1..]) {
            let result = self.rearrange(joined, start, &[(m, n as isize), (source.columns(), 1)]);
            self.define(sibling.outputs[0], result);
            start += source.columns();
        }
        Ok(own)
    }
}
