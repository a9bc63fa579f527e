//! Layers on plain bytes, whose zero points are operands.

use smallvec::{SmallVec, smallvec};
use ulna_core::layers::{self, IntegerConvolution2d};
use ulna_core::semantics::Rearrangement;
use ulna_core::{Error, Layer, NodeView, Tensor, ToFixed};

use super::builder::Builder;
use super::conditions::{MOST_ELEMENTS, is_depthwise_in_effect, unless};
use super::method::window;
use crate::ElementType;
use crate::gemm::{Layout, Precision, RhsShape};
use crate::lowered::Operand;
use crate::operations::dynamic_quantize::{QuantizeBy, RANGE_BLOCK, Ranges, params};
use crate::operations::elementwise::Map;
use crate::operations::geometry::Geometry;
use crate::operations::im2col::Im2Col;
use crate::operations::integer_depthwise::IntegerDepthwise;
use crate::operations::integer_matmul::{Granularity, IntegerMatMul, Right, Scales};
use crate::weights::{Matrix, Order, Weights};

#[derive(Clone, Copy)]
pub enum Integer<'a> {
    Quantize,
    MatMul(&'a layers::IntegerMatMul),
    Convolution(&'a IntegerConvolution2d),
}

impl<'a> Integer<'a> {
    /// The method for one of these layers, or the reason why there is none.
    pub fn of(node: NodeView<'a>) -> Result<Self, String> {
        match node.layer() {
            Layer::IntegerMatMul(layer) => Ok(Self::MatMul(layer)),
            Layer::IntegerConvolution2d(layer) => {
                let (channels, filter) = (node.input(0).shape()[3], node.input(1).shape());
                let pixels = node.output(0).elements() / filter[0];
                let windows = pixels.saturating_mul(filter[1] * filter[2]).saturating_mul(channels);
                unless(windows > MOST_ELEMENTS, "its windows are too large")?;
                Ok(Self::Convolution(layer))
            }
            _ => Ok(Self::Quantize),
        }
    }

    /// A bound on what its operations keep on the heap: tables of matrices and panels, and int8 copies of constants.
    pub fn table_bytes(self, node: NodeView<'_>) -> u64 {
        let result = node.output(0).shape();
        let (matrices, columns, is_packed) = match self {
            Self::Quantize => (0, 0, false),
            Self::MatMul(layer) => {
                let matrices = result[..result.rank() - 2].iter().product();
                (matrices, result[result.rank() - 1], can_pack(node, layer.transpose_y))
            }
            Self::Convolution(_) => {
                (node.input(0).shape()[3], result[3], can_pack(node, true) && !is_depthwise_in_effect(node))
            }
        };
        let copied = (0..node.inputs.len()).filter(|&input| input != 1 || !is_packed);
        let copies: u64 = copied.filter_map(|input| node.constant(input)).map(|copy| copy.bytes().len() as u64).sum();
        3 * size_of::<usize>() as u64 * matrices as u64 + 64 * columns as u64 + copies
    }
}

/// Whether the right matrices are constants that [`Weights`] can read. Several must be stored column by column.
fn can_pack(node: NodeView<'_>, transposed: bool) -> bool {
    let shape = node.input(1).shape();
    node.constant(1).is_some() && (transposed || shape[..shape.rank() - 2].iter().all(|&size| size == 1))
}

/// The sizes of a batch of GEMMs, and how their right matrices are stored.
struct GemmBatch {
    m: usize,
    shape: RhsShape,
    transposed: bool,
    /// The right matrix for each left one.
    partners: Vec<usize>,
}

impl Builder<'_> {
    pub fn integer(&mut self, node: NodeView<'_>, method: Integer<'_>) -> Result<SmallVec<[Operand; 1]>, Error> {
        Ok(match method {
            Integer::Quantize => self.dynamic_quantize(node).into_iter().collect(),
            Integer::MatMul(layer) => smallvec![self.integer_matmul(node, layer)?],
            Integer::Convolution(layer) if is_depthwise_in_effect(node) => {
                smallvec![self.integer_depthwise(node, layer)]
            }
            Integer::Convolution(layer) => smallvec![self.integer_convolution(node, layer)?],
        })
    }

    fn dynamic_quantize(&mut self, node: NodeView<'_>) -> [Operand; 3] {
        let (kernels, input) = (self.kernels, self.stored(node.inputs[0]));
        let count = 2 * input.len().div_ceil(RANGE_BLOCK);
        let ranges = self.emit::<f32>(Ranges { kernels, len: input.len() }, &[input], count);
        let scale = Map::rows("scale of a range", 1.0, [count, 1], |ranges, scale: &mut [f32]| {
            scale[0] = params(ranges).scale;
        });
        let zero_point = Map::rows("zero point of a range", 1.0, [count, 1], |ranges, zero_point: &mut [i8]| {
            zero_point[0] = params(ranges).zero_point as i8;
        });
        let scale = self.emit::<f32>(scale.into_conversion(), &[ranges], 1);
        let zero_point = self.emit::<i8>(zero_point.into_conversion(), &[ranges], 1);
        [self.emit::<i8>(QuantizeBy { kernels }, &[input, scale, zero_point], input.len()), scale, zero_point]
    }

    fn integer_matmul(&mut self, node: NodeView<'_>, layer: &layers::IntegerMatMul) -> Result<Operand, Error> {
        let (x, y, result) = (node.input(0).shape(), node.input(1).shape(), node.output(0).shape());
        let (batch, &[rows, n]) = result.split_last_chunk().expect("the result holds matrices");
        let (y_batch, k) = (&y[..y.rank() - 2], x[x.rank() - 1]);
        let left = self.stored(node.inputs[0]);
        let left = self.broadcast_to(left, &x, &[batch, &[rows, k]].concat());
        let zero_points = [
            self.zero_points(node, 2, &[batch, &[rows, 1]].concat()),
            self.zero_points(node, 3, &[y_batch, &[1, n]].concat()),
        ];
        // With one right matrix, the left ones are just more rows.
        let (m, partners) =
            if y.elements() == k * n { (left.len() / k, vec![0]) } else { (rows, partners(y_batch, batch)) };
        let gemms = GemmBatch { m, shape: RhsShape::plain(n, k), transposed: layer.transpose_y, partners };
        self.integer_gemms(node, left, zero_points, gemms)
    }

    /// Each group is a GEMM of its windows, which are written out a band at a time.
    fn integer_convolution(&mut self, node: NodeView<'_>, layer: &IntegerConvolution2d) -> Result<Operand, Error> {
        let (input, filter, result) = (node.input(0).shape(), node.input(1).shape(), node.output(0).shape());
        let (groups, k, pixels) = (input[3] / filter[3], filter.elements() / filter[0], result.elements() / filter[0]);
        let window = window(node, layer.stride, layer.dilation, layer.padding.to_fixed());
        let geometry = Geometry { output_channels: k, ..Geometry::new(input, result, window) };
        let zero_points = [self.stored(node.inputs[2]), self.zero_points(node, 3, &[filter[0]])];
        let mut left = self.stored(node.inputs[0]);
        if groups > 1 || !geometry.is_pointwise() {
            let operation = Im2Col { geometry, images: input[0], groups };
            left = self.emit::<i8>(operation, &[left, zero_points[0]], groups * pixels * k);
        }
        let n = filter[0] / groups;
        let gemms =
            GemmBatch { m: pixels, shape: RhsShape::plain(n, k), transposed: true, partners: (0..groups).collect() };
        let sums = self.integer_gemms(node, left, zero_points, gemms)?;
        Ok(self.rearrange(sums, 0, &[(pixels, n as isize), (groups, (pixels * n) as isize), (n, 1)]))
    }

    fn integer_depthwise(&mut self, node: NodeView<'_>, layer: &IntegerConvolution2d) -> Operand {
        let (input, filter, result) = (node.input(0).shape(), node.input(1).shape(), node.output(0).shape());
        let (channels, taps) = (filter[0], filter[1] * filter[2]);
        let window = window(node, layer.stride, layer.dilation, layer.padding.to_fixed());
        let geometry = Geometry { channels, ..Geometry::new(input, result, window) };
        let [images, weights, zero_point, of_channels] = [0, 1, 2, 3].map(|at| self.stored(node.inputs[at]));
        let inputs = [
            // The kernel has no depth multiplier, so channels are repeated.
            self.rearrange(images, 0, &[(images.len(), 1), (channels / input[3], 0)]),
            zero_point,
            self.rearrange(weights, 0, &[(taps, 1), (channels, taps as isize)]),
            self.broadcast_to(of_channels, &[of_channels.len()], &[channels]),
        ];
        self.emit::<i32>(IntegerDepthwise { kernels: self.kernels, geometry }, &inputs, result.elements())
    }

    fn integer_gemms(
        &mut self,
        node: NodeView<'_>,
        left: Operand,
        zero_points: [Operand; 2],
        GemmBatch { m, shape, transposed, partners }: GemmBatch,
    ) -> Result<Operand, Error> {
        let kernels = self.kernels;
        let scales = node.inputs.get(4).map(|&scales| self.stored(scales));
        let mut inputs = vec![left, zero_points[0], zero_points[1]];
        inputs.extend(scales);
        let right = match node.constant(1) {
            Some(tensor) if can_pack(node, transposed) => {
                let rows = tensor.elements() / shape.k;
                let sources = [Weights { tensor, rows, transposed: !transposed }];
                let matrix = Matrix { sources: &sources, order: Order::Rows, groups: rows / shape.n, shape };
                Right::Packed(self.cache.gemm(kernels, matrix, Precision::I8)?)
            }
            _ => {
                inputs.push(self.stored(node.inputs[1]));
                Right::Data { layout: Layout::new(kernels, Precision::I8, shape), transposed }
            }
        };
        let granularity = Granularity {
            by_row: zero_points[0].len() > 1,
            by_column: zero_points[1].len() > 1,
            scales: match scales.map(Operand::len) {
                None => Scales::None,
                Some(1) => Scales::One,
                Some(_) => Scales::ByColumn,
            },
        };
        let element_type = if scales.is_some() { ElementType::F32 } else { ElementType::I32 };
        let operation = IntegerMatMul::new(kernels, m, right, partners, granularity);
        Ok(self.emit_as(element_type, operation, &inputs, node.output(0).elements()))
    }

    /// The zero points at a position: one if all are known to be equal, and else one for each element of `shape`.
    fn zero_points(&mut self, node: NodeView<'_>, position: usize, shape: &[usize]) -> Operand {
        let stored = self.stored(node.inputs[position]);
        if stored.len() == 1 || node.constant(position).is_some_and(is_uniform) {
            return stored.view(0..1);
        }
        self.broadcast_to(stored, &node.input(position).shape(), shape)
    }

    fn broadcast_to(&mut self, operand: Operand, from: &[usize], to: &[usize]) -> Operand {
        self.rearrange(operand, 0, &Rearrangement::broadcast(from, to).axes)
    }
}

fn is_uniform(bytes: &Tensor) -> bool {
    bytes.bytes().iter().all(|&byte| byte == bytes.bytes()[0])
}

/// For each matrix of a batch, its position in an operand that broadcasts to that batch.
fn partners(operand: &[usize], batch: &[usize]) -> Vec<usize> {
    let mut partners = vec![0];
    for (size, stride) in Rearrangement::broadcast(operand, batch).axes {
        partners = partners.iter().flat_map(|start| (0..size).map(move |at| start + at * stride as usize)).collect();
    }
    partners
}
