//! Layers that combine neighbours or whole axes: pooling, normalizations and reductions.

use ulna_core::layers::{
    ArgMinMax, ArgMinMaxFunction, CumulativeSum, PaddingMethod, Pooling2d, Pooling3d, PoolingAlgorithm, Reduce,
    ReduceOperation, UnaryOperation,
};
use ulna_core::semantics::Rearrangement;
use ulna_core::{DataType, Error, NodeView, QuantParams, Shape, TensorInfo, ToFixed, f16};

use super::builder::Builder;
use super::conditions::is_global_mean;
use super::movement::filler;
use crate::kernels::elementwise::Function;
use crate::kernels::normalization::RowFunction;
use crate::kernels::pooling::LEAST_BYTES;
use crate::kernels::reduction::Reducer;
use crate::lowered::Operand;
use crate::operations::elementwise::Map;
use crate::operations::geometry::{Axis, Geometry, Window};
use crate::operations::narrow_pooling::NarrowPooling;
use crate::operations::pooling::Pooling;
use crate::operations::reduction;
use crate::operations::sum::{Sum, Terms};
use crate::quantization::{is_8_bit, signed, signed_params};
use crate::{ElementType, HalfKernels, Kernels};

/// LiteRT takes means and blends of the stored integers, and rounds halves away from zero. The kernels round them to
/// even, so the integers are first stretched by a hair.
pub const STRETCHED: QuantParams = QuantParams { scale: 1.0 + 1.0 / (1 << 20) as f32, zero_point: 0 };

/// Whether a pool is a mean of so few pixels that it may be taken in `f16`, and none of them is padding.
fn is_short_mean(layer: &Pooling2d) -> bool {
    let counts_padding = layer.padding_method == PaddingMethod::IgnoreValue && layer.padding != [[0; 2]; 2];
    layer.algorithm == PoolingAlgorithm::Average && layer.size[0] * layer.size[1] <= 16 && !counts_padding
}

impl Builder<'_> {
    /// Stored numbers as floats that [`Self::round_stored`] makes a result of.
    fn stored_as_floats(&mut self, stored: Operand, node: NodeView<'_>) -> Operand {
        self.dequantize(stored, signed(STRETCHED, node.input(0).data_type()))
    }

    pub fn round_stored(&mut self, floats: Operand, node: NodeView<'_>) -> Operand {
        let plain = TensorInfo::new([], node.output(0).data_type()).expect("a scalar is within every limit");
        self.quantize(floats, &plain)
    }

    pub fn pooling(&mut self, node: NodeView<'_>, layer: &Pooling2d) -> Result<Operand, Error> {
        let kernels = self.kernels;
        let info = node.input(0);
        let len = node.output(0).elements();
        let mut shape = info.shape();
        let mut window =
            Window { size: layer.size, stride: layer.stride, dilation: [1; 2], padding: layer.padding.to_fixed() };
        let max = layer.algorithm == PoolingAlgorithm::Max;
        if (max || is_short_mean(layer))
            && let Some(halves) = self.halves_of_pixels(node)
        {
            let operation =
                Pooling::<f16>::of_floats(halves, max, Geometry::new(shape, node.output(0).shape(), window));
            let input = self.halved(node.inputs[0]);
            let pooled = self.emit::<f16>(operation, &[input], len);
            return Ok(self.clamp(pooled, node.output(0), layer.clamp));
        }
        let mut input = self.stored(node.inputs[0]);
        let is_l2 = layer.algorithm == PoolingAlgorithm::L2;
        if is_l2 {
            input = self.map(Function::WholePower(2), input);
        }
        if !max && layer.padding_method == PaddingMethod::IgnoreValue {
            let [rows, columns] = std::mem::take(&mut window.padding);
            let (padded, dims) = self.pad(input, &shape, &[[0; 2], rows, columns, [0; 2]], &filler(info, None, 0.0)?);
            (input, shape) = (padded, Shape::new(dims)?);
        }
        let geometry = Geometry::new(shape, node.output(0).shape(), window);

        let mut pooled = if is_8_bit(info) && max && geometry.channels < LEAST_BYTES {
            self.emit::<i8>(NarrowPooling::of_bytes(kernels, geometry), &[input], len)
        } else if is_8_bit(info) && max {
            self.emit::<i8>(Pooling::of_bytes(kernels, geometry), &[input], len)
        } else if is_global_mean(node, layer) {
            let whole = [layer.size[0] * layer.size[1], geometry.channels];
            let means = self.sum(input, whole, signed(STRETCHED, info.data_type()), whole[0]);
            self.round_stored(means, node)
        } else {
            let floats = self.stored_as_floats(input, node);
            let pooled = self.pool_floats(floats, max, geometry);
            self.round_stored(pooled, node)
        };
        if is_l2 {
            pooled = self.map(Function::Unary(UnaryOperation::Sqrt), pooled);
        }
        Ok(self.clamp(pooled, node.output(0), layer.clamp))
    }

    /// The maximum of each window, or else its mean, in which padding does not count.
    fn pool_floats(&mut self, floats: Operand, max: bool, geometry: Geometry) -> Operand {
        let images = floats.len() / (geometry.y.input * geometry.input_row());
        let (kernels, len) = (self.kernels, geometry.result_at(images, 0));
        if geometry.channels < kernels.lanes() {
            let reducer = if max { Reducer::Max } else { Reducer::Sum };
            return self.emit::<f32>(NarrowPooling::of_floats(kernels, reducer, geometry), &[floats], len);
        }
        // Large windows that overlap are pooled along the rows first, and then down the columns.
        let Geometry { y, x, .. } = geometry;
        let (height, width) = (y.size.min(y.input) as f32, x.size.min(x.input) as f32);
        let rows_per_result = y.input as f32 / y.output as f32;
        if 2.0 * (rows_per_result * width + height) < height * width {
            let rows = self.pool_floats(floats, max, Geometry { y: Axis::pointwise(y.input), ..geometry });
            return self.pool_floats(rows, max, Geometry { x: Axis::pointwise(x.output), ..geometry });
        }
        self.emit::<f32>(Pooling::of_floats(kernels.floats(), max, geometry), &[floats], len)
    }

    /// Pools each frame, and then along the frames.
    pub fn pooling_3d(&mut self, node: NodeView<'_>, layer: &Pooling3d) -> Operand {
        let (mut floats, mut dims) = (self.stored(node.inputs[0]), node.input(0).shape().to_vec());
        let (max, mut padding) = (layer.algorithm == PoolingAlgorithm::Max, layer.padding.to_fixed());
        if !max && layer.padding_method == PaddingMethod::IgnoreValue {
            let [frames, rows, columns] = std::mem::take(&mut padding);
            (floats, dims) = self.pad(floats, &dims, &[[0; 2], frames, rows, columns, [0; 2]], &0f32.to_ne_bytes());
        }
        let result = node.output(0).shape();
        let [time, y, x] = [0, 1, 2].map(|axis| Axis {
            input: dims[axis + 1],
            output: result[axis + 1],
            size: layer.size[axis],
            stride: layer.stride[axis],
            dilation: 1,
            padding: padding[axis][0],
        });
        let frames = self.pool_floats(floats, max, Geometry { y, x, channels: dims[4], output_channels: dims[4] });
        let frame = y.output * x.output * dims[4];
        let along = Geometry { y: time, x: Axis::pointwise(1), channels: frame, output_channels: frame };
        let pooled = self.pool_floats(frames, max, along);
        self.clamp(pooled, node.output(0), layer.clamp)
    }

    /// The kernels in `f16`, if an image is held in that and its pixels fill a vector.
    pub fn halves_of_pixels(&mut self, node: NodeView<'_>) -> Option<&'static dyn HalfKernels> {
        self.following_halves(node, 0).filter(|halves| node.input(0).shape()[3] >= halves.lanes())
    }

    pub fn normalize(&mut self, node: NodeView<'_>, axis: i32, function: RowFunction) -> Operand {
        let kernels = self.kernels;
        let shape = node.input(0).shape();
        let name = match function {
            RowFunction::Softmax { .. } => "softmax f32",
            RowFunction::LogSoftmax { .. } => "log-softmax f32",
            RowFunction::L2 { .. } => "L2 normalization f32",
            RowFunction::LocalResponse { .. } => "local response f32",
        };
        let [outer, length, inner] = shape.around(shape.axis(axis).expect("the graph has checked the axis"));
        let swapped = |a: usize, b: usize| [(outer, (a * b) as isize), (b, 1), (a, b as isize)];
        let floats = self.floats(node.inputs[0]);
        let rows = self.rearrange(floats, 0, &swapped(length, inner));
        let operation =
            Map::rows(name, 1.2, [length; 2], move |input, output| kernels.normalize(function, length, input, output));
        let rows = self.emit::<f32>(operation, &[rows], rows.len());
        let result = self.rearrange(rows, 0, &swapped(inner, length));
        self.quantize(result, node.output(0))
    }

    pub fn reduce(&mut self, node: NodeView<'_>, layer: &Reduce, reducer: Reducer) -> Operand {
        let kernels = self.kernels;
        let info = node.input(0);
        let len = node.output(0).elements();
        let reduced = layer.reduced(info.shape());
        // The reduced axes are brought together at the last of them, which moves nothing if they are neighbours.
        let end = reduced.iter().rposition(|&reduced| reduced).map_or(0, |last| last + 1);
        let mut order: Vec<_> = (0..reduced.len()).collect();
        order[..end].sort_by_key(|&axis| reduced[axis]);
        let stored = self.stored(node.inputs[0]);
        let input = self.rearrange(stored, 0, &Rearrangement::reordered(&info.shape(), order).axes);

        let shape = [input.len() / len, info.shape()[end..].iter().product()];
        if info.data_type() != DataType::F32 && !info.is_quantized() {
            return self.reduce_integers(input, info.data_type(), shape, (layer.operation, reducer));
        }
        let params = signed_params(info);
        let floats = if reducer == Reducer::Sum {
            self.sum(input, shape, params, if layer.operation == ReduceOperation::Mean { shape[0] } else { 1 })
        } else if is_8_bit(info) && (shape[1] == 1 || shape[1] >= LEAST_BYTES) {
            return self.emit::<i8>(
                reduction::of_integers(kernels, Kernels::combine_i8, shape, reducer),
                &[input],
                len,
            );
        } else {
            let floats = self.dequantize(input, params);
            self.emit::<f32>(reduction::of_floats(kernels, shape, reducer), &[floats], len)
        };
        self.quantize(floats, node.output(0))
    }

    /// Plain integers or bools, along the middle axis of `[outer, length, inner]`.
    fn reduce_integers(
        &mut self,
        input: Operand,
        data_type: DataType,
        shape @ [length, _]: [usize; 2],
        (operation, reducer): (ReduceOperation, Reducer),
    ) -> Operand {
        let (kernels, len, is_mean) = (self.kernels, input.len() / length, operation == ReduceOperation::Mean);
        if data_type != DataType::I64 && !is_mean {
            let input = self.cast(input, data_type, DataType::I32);
            let operation = reduction::of_integers(kernels, Kernels::combine_i32, shape, reducer);
            let totals = self.emit::<i32>(operation, &[input], len);
            return self.cast(totals, DataType::I32, data_type);
        }
        let input = self.cast(input, data_type, DataType::I64);
        let operation = reduction::of_integers(kernels, Kernels::combine_i64, shape, reducer);
        let mut totals = self.emit::<i64>(operation, &[input], len);
        if is_mean {
            totals = self.convert_each("mean i64", totals, move |sum: i64| sum / length as i64);
        }
        self.cast(totals, DataType::I64, data_type)
    }

    /// The dequantized sums along the middle axis of `[outer, length, inner]`, over a divisor.
    fn sum(&mut self, stored: Operand, [length, inner]: [usize; 2], params: QuantParams, divisor: usize) -> Operand {
        let (terms, input, params) = match stored.element_type() {
            ElementType::I8 => (Terms::Bytes, stored, params),
            ElementType::I16 => (Terms::Words, self.dequantize(stored, QuantParams::UNIT), params),
            _ => (Terms::Floats, stored, QuantParams::UNIT),
        };
        let (zero_point, scale) = (params.zero_point, f64::from(params.scale) / divisor as f64);
        let operation = Sum { kernels: self.kernels, terms, length, inner, zero_point, scale };
        self.emit::<f32>(operation, &[input], input.len() / length)
    }

    pub fn cumulative_sum(&mut self, node: NodeView<'_>, layer: &CumulativeSum) -> Operand {
        let (input, shape) = (self.stored(node.inputs[0]), node.input(0).shape());
        let [_, lengths @ ..] = shape.around(shape.axis(layer.axis).expect("the graph has checked the axis"));
        macro_rules! sums {
            ($type:ty, $add:expr) => {
                self.emit::<$type>(
                    reduction::running_sums([layer.exclusive, layer.reverse], lengths, $add, |sum| sum as $type),
                    &[input],
                    input.len(),
                )
            };
        }
        match input.element_type() {
            ElementType::F32 => sums!(f32, |sum: f64, term| sum + term),
            ElementType::I32 => sums!(i32, i32::wrapping_add),
            _ => sums!(i64, i64::wrapping_add),
        }
    }

    pub fn arg_min_max(&mut self, node: NodeView<'_>, layer: &ArgMinMax) -> Operand {
        let input = self.stored(node.inputs[0]);
        let shape = node.input(0).shape();
        let len = node.output(0).elements();
        let [_, length, inner] = shape.around(shape.axis(layer.axis).expect("the graph has checked the axis"));
        let greatest = layer.function == ArgMinMaxFunction::Max;
        let (kernels, shape) = (self.kernels, [length, inner]);
        let in_rows = greatest && inner == 1 && length >= kernels.lanes();
        let positions = match input.element_type() {
            ElementType::I8 if in_rows => {
                self.emit::<i32>(reduction::arg_max(kernels, Kernels::arg_max_i8, length), &[input], len)
            }
            ElementType::F32 if in_rows => {
                self.emit::<i32>(reduction::arg_max(kernels, Kernels::arg_max_f32, length), &[input], len)
            }
            ElementType::F32 if inner >= kernels.lanes() => {
                self.emit::<i32>(reduction::position_in_columns(kernels, shape, greatest), &[input], len)
            }
            ElementType::I8 => self.emit::<i32>(reduction::position::<i8>(shape, greatest), &[input], len),
            ElementType::F32 => self.emit::<i32>(reduction::position::<f32>(shape, greatest), &[input], len),
            _ => {
                let wide = self.cast_value(node.inputs[0], DataType::I64);
                self.emit::<i32>(reduction::position::<i64>(shape, greatest), &[wide], len)
            }
        };
        self.cast(positions, DataType::I32, node.output(0).data_type())
    }
}
