//! Pooling and resizing: each result is a mean or a choice of nearby pixels.

use ulna_core::layers::{PaddingMethod, PoolingAlgorithm, Reduce, ReduceOperation, Resize, ResizeMethod};
use ulna_core::semantics::Blend;
use ulna_core::{Layer, NodeView, ToFixed};

use super::window::{Windows, three};
use super::{Lowered, Lowering};
use crate::shader::{Shader, kernel};

/// What `Pooling2d` and `Pooling3d` share.
pub struct Pool {
    algorithm: PoolingAlgorithm,
    padding_method: PaddingMethod,
    /// Where the padding after the image ends.
    end: [isize; 3],
    pub windows: Windows,
}

impl Pool {
    pub fn of(node: NodeView<'_>) -> Self {
        let (algorithm, padding_method, size, stride, padding) = match node.layer() {
            Layer::Pooling2d(pool) => {
                (pool.algorithm, pool.padding_method, &pool.size[..], &pool.stride[..], &pool.padding[..])
            }
            Layer::Pooling3d(pool) => {
                (pool.algorithm, pool.padding_method, &pool.size[..], &pool.stride[..], &pool.padding[..])
            }
            other => unreachable!("{} is no pooling", other.kind()),
        };
        let padding = &padding.to_fixed()[..];
        let windows = Windows::of(node, size, stride, &[], padding);
        let end = std::array::from_fn(|axis| (windows.image[axis] + three(padding, [0; 2])[axis][1]) as isize);
        Self { algorithm, padding_method, end, windows }
    }

    /// The same as a reduction, if the one window is a whole image and has enough pixels for a workgroup.
    pub fn as_reduction(&self, rank: usize) -> Option<Reduce> {
        let Windows { image, filter, result, .. } = self.windows;
        let operation = match self.algorithm {
            _ if filter != image || result != [1; 3] || self.windows.is_padded() || self.windows.taps() < 32 => {
                return None;
            }
            PoolingAlgorithm::Max => ReduceOperation::Max,
            PoolingAlgorithm::Average => ReduceOperation::Mean,
            _ => return None,
        };
        Some(Reduce::new(operation).axes(Some((1..rank as i32 - 1).collect())))
    }
}

impl Lowering<'_> {
    pub(super) fn pooling(&mut self, node: NodeView<'_>) -> Lowered {
        let (pool, result) = (Pool::of(node), self.layout(node.output(0)));
        if let Some(reduction) = pool.as_reduction(node.input(0).shape().rank()) {
            return self.reduce(node, &reduction);
        }
        let maximum = pool.algorithm == PoolingAlgorithm::Max;
        let mut shader = Shader::new("pooling", &[kernel!("window"), kernel!("pooling")]);
        pool.windows.declare(&mut shader);
        shader.flag("MAXIMUM", maximum).flag("ROOT_OF_SQUARES", pool.algorithm == PoolingAlgorithm::L2);
        shader
            .flag("PADDING_COUNTS", !maximum && pool.padding_method == PaddingMethod::IgnoreValue)
            .offset("PADDED_END", pool.end);
        shader
            .for_each(self.tuning, result.rows, result.slices())
            .read_stored(self.operand(node.inputs[0]), node.input(0));
        self.emit_with_epilogue(node, shader)
    }

    pub(super) fn resize(&mut self, node: NodeView<'_>, layer: &Resize) -> Lowered {
        let input = node.input(0);
        let result = self.layout(node.output(0));
        let bilinear = layer.method == ResizeMethod::Bilinear;
        let entry = |blend: &Blend| [blend.first as u32, blend.second as u32, blend.weight.to_bits()];
        let sources: Vec<_> = Blend::exact(layer, input).iter().flatten().map(entry).collect();

        let mut shader = Shader::new("resize", &[kernel!("resize")]);
        shader
            .flag("BILINEAR", bilinear)
            .extent("IMAGE", three(&input.shape()[1..3], 1))
            .extent("RESULT", three(&layer.size.to_fixed(), 1));
        shader.for_each(self.tuning, result.rows, result.slices()).read_stored(self.operand(node.inputs[0]), input);
        self.table(&mut shader, "sources", "Source", bytemuck::cast_slice(&sources))?;
        self.emit_with_epilogue(node, shader)
    }
}
