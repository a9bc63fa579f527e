//! GEMMs of two batches of matrices, neither of which need be a constant.

use ulna_core::NodeView;
use ulna_core::layers::BatchMatMul;
use ulna_core::semantics::Rearrangement;

use super::{Lowered, Lowering};
use crate::shader::{Shader, kernel};

impl Lowering<'_> {
    pub(super) fn batched_gemm(&mut self, node: NodeView<'_>, layer: &BatchMatMul) -> Lowered {
        let shape = node.output(0).shape();
        let result = self.layout(node.output(0));
        let (batches, &[rows, _]) = shape.split_last_chunk().expect("the result holds matrices");
        let batch_count = result.rows / rows;
        let strip = self.tuning.strip(rows, batch_count * result.slices());
        let strips = rows.div_ceil(strip);

        let quantized = node.input(0).is_quantized();
        let arithmetic = if quantized { kernel!("batched_gemm_quantized") } else { kernel!("batched_gemm_float") };
        let mut shader = Shader::new(format!("batched GEMM {strip}x4"), &[arithmetic, kernel!("batched_gemm")]);
        if quantized {
            shader.flag("BYTES", node.input(0).data_type().size() == 1);
            shader.named_number("scale", node.input_infos().map(|info| info.quant_params().scale).product());
        }
        shader.count("ROWS", rows).count("STRIP", strip).count("STRIPS", strips);
        shader.for_each(self.tuning, batch_count * strips, result.slices());
        for (position, (name, transposed)) in
            [("left", layer.transpose_x), ("right", layer.transpose_y)].into_iter().enumerate()
        {
            let info = node.input(position);
            let mut operand = self.operand(node.inputs[position]);
            let shape = info.shape();
            let (own_batches, &[height, width]) = shape.split_last_chunk().expect("an operand holds matrices");
            if transposed {
                let walk = Rearrangement::reordered(&[operand.layout.rows / height, height, width], [0, 2, 1]);
                operand = self.aside(|lowering| lowering.walked(operand, &walk, height))?;
            }
            if quantized {
                shader.read_lsbs(name, operand, info);
            } else {
                shader.read(name, operand, info.encoding());
            }
            shader.walk(&format!("{name}_matrix"), 0, &Rearrangement::broadcast(own_batches, batches).axes);
        }
        self.emit_with_epilogue(node, shader)
    }
}
