//! Layers that take positions as data, or give them.

use smallvec::{SmallVec, smallvec};
use ulna_core::layers::{self, ScatterNdFunction};
use ulna_core::{DataType, Error, Layer, NodeView, Shape};

use super::builder::Builder;
use super::conditions::{is_castable, is_plain_wide, no_kernel, unless, wide_indices};
use super::movement::filler;
use crate::ElementType;
use crate::lowered::Operand;
use crate::operations::elementwise::Map;
use crate::operations::indexing::{Gather, OneHot, Positions, ReverseSequences, Scatter, SliceAxis};
use crate::operations::movement::StridedRange;
use crate::operations::search::{TopK, TrueFlags, sort_key};
use crate::operations::strided::{DynamicSlice, Strided};

#[derive(Clone, Copy)]
pub enum Indexing<'a> {
    Gather(&'a layers::Gather),
    GatherElements(&'a layers::GatherElements),
    GatherNd,
    ScatterElements(&'a layers::ScatterElements),
    ScatterNd(ScatterNdFunction),
    DynamicSlice,
    UpdateSlice,
    ReverseSequence(&'a layers::ReverseSequence),
    UpdateCache { axis: i32 },
    OneHot { axis: i32 },
    NonZero,
    TopK,
}

impl<'a> Indexing<'a> {
    /// The method for one of these layers, or the reason why there is none.
    pub fn of(node: NodeView<'a>) -> Result<Self, String> {
        use DataType::{Bool, F32, I8, I16, I32, U8};
        let input = node.input(0);
        match node.layer() {
            Layer::Gather(layer) => {
                wide_indices(node.input(1))?;
                Ok(Self::Gather(layer))
            }
            Layer::GatherElements(layer) => {
                wide_indices(node.input(1))?;
                Ok(Self::GatherElements(layer))
            }
            Layer::GatherNd(_) => {
                wide_indices(node.input(1))?;
                Ok(Self::GatherNd)
            }
            Layer::ScatterElements(layer) => {
                wide_indices(node.input(1))?;
                let sets_bools = input.data_type() == Bool && layer.function == ScatterNdFunction::Update;
                let suits = input.data_type() == F32 || is_plain_wide(input) || sets_bools;
                unless(!suits, "it scatters only float32, int32, int64 and bools")?;
                Ok(Self::ScatterElements(layer))
            }
            Layer::ScatterNd(layer) => Self::scatter_nd(node, layer.function),
            Layer::DynamicUpdateSlice(_) => {
                wide_indices(node.input(2))?;
                Ok(Self::UpdateSlice)
            }
            Layer::DynamicSlice(_) => {
                wide_indices(node.input(1))?;
                unless(input.rank() == 0, "it does not slice a scalar")?;
                Ok(Self::DynamicSlice)
            }
            Layer::ReverseSequence(layer) => {
                wide_indices(node.input(1))?;
                Ok(Self::ReverseSequence(layer))
            }
            Layer::UpdateCache(layer) => {
                let lengthens = input.dims() != node.output(0).dims();
                unless(lengthens && input.data_type() == U8, "it does not lengthen uint8")?;
                Ok(Self::UpdateCache { axis: layer.axis })
            }
            Layer::OneHot(layer) => Ok(Self::OneHot { axis: layer.axis }),
            Layer::NonZero(_) => {
                let is_plain = is_castable(input) && input.quantization().is_none();
                unless(!is_plain, "it searches neither quantized numbers nor float64")?;
                Ok(Self::NonZero)
            }
            Layer::TopK(_) => {
                let fits_key = matches!(input.data_type(), F32 | I8 | U8 | I16 | I32);
                unless(!fits_key, "it sorts only float32 and integers of up to 32 bits")?;
                Ok(Self::TopK)
            }
            other => Err(no_kernel(other)),
        }
    }

    fn scatter_nd(node: NodeView<'a>, function: ScatterNdFunction) -> Result<Self, String> {
        wide_indices(node.input(0))?;
        let result = node.output(0);
        let alike = node.input_infos().skip(1).all(|info| info.encoding() == result.encoding());
        unless(!alike, "its operands and its result are quantized differently")?;
        let computes = result.data_type() == DataType::F32 || is_plain_wide(result);
        unless(function != ScatterNdFunction::Update && !computes, "it combines only float32, int32 and int64")?;
        Ok(Self::ScatterNd(function))
    }
}

/// Constant indices as a few ranges, if they are that and all lie below `length`.
fn as_ranges(node: NodeView<'_>, length: usize) -> Option<Vec<StridedRange>> {
    const MOST: usize = 4;
    let indices = node.constant(1)?.to_i64();
    let mut found: Vec<StridedRange> = Vec::new();
    for (at, &index) in indices.iter().enumerate() {
        if !(0..length as i64).contains(&index) || found.len() > MOST {
            return None;
        }
        let step = (index - indices[at.saturating_sub(1)]) as isize;
        match found.last_mut() {
            Some(last) if last.count == 1 || last.step == step => (last.step, last.count) = (step, last.count + 1),
            _ => found.push(StridedRange { start: index as usize, step: 1, count: 1 }),
        }
    }
    Some(found)
}

/// The sizes of the first operand before, along and after an axis.
pub fn around(node: NodeView<'_>, axis: i32) -> [usize; 3] {
    let shape = node.input(0).shape();
    shape.around(shape.axis(axis).expect("the graph has checked the axis"))
}

/// The sizes of the leading axes of a shape that some coordinates run along.
fn addressed_axes(shape: Shape, coordinates: Shape) -> Vec<usize> {
    shape[..coordinates[coordinates.rank() - 1]].to_vec()
}

impl Builder<'_> {
    pub fn indexing(&mut self, node: NodeView<'_>, method: Indexing<'_>) -> Result<SmallVec<[Operand; 1]>, Error> {
        Ok(smallvec![match method {
            Indexing::Gather(layer) => self.gather(node, layer),
            Indexing::GatherElements(layer) => self.gather_elements(node, layer),
            Indexing::GatherNd => self.gather_nd(node),
            Indexing::ScatterElements(layer) => self.scatter_elements(node, layer),
            Indexing::ScatterNd(function) => self.scatter_nd(node, function)?,
            Indexing::DynamicSlice => self.dynamic_slice(node),
            Indexing::ReverseSequence(layer) => self.reverse_sequence(node, layer),
            Indexing::UpdateSlice => self.update_slice(node),
            Indexing::UpdateCache { axis } => self.update_cache(node, axis),
            Indexing::OneHot { axis } => self.one_hot(node, axis),
            Indexing::NonZero => self.non_zero(node),
            Indexing::TopK => return Ok(SmallVec::from_slice(&self.top_k(node))),
        }])
    }

    /// The checked positions to which one of a layer's operands points. `noun` is what a message calls an index.
    pub fn positions(&mut self, node: NodeView<'_>, input: usize, sizes: Vec<usize>, noun: &str) -> Operand {
        let coordinates = self.stored(node.inputs[input]);
        let len = coordinates.len() / sizes.len();
        self.emit::<i32>(Positions { sizes, subject: format!("{node}: {noun}") }, &[coordinates], len)
    }

    /// Takes slices along the middle axis of a table. The positions are one list for each of `lists` equal shares of it.
    fn take(&mut self, input: Operand, table: [usize; 3], positions: Operand, lists: usize) -> Operand {
        let [outer, _, inner] = table;
        let count = positions.len() / lists;
        let operation =
            Gather { element_size: input.element_type().size(), table, count, blocks_per_list: outer / lists };
        self.emit_as(input.element_type(), operation, &[input, positions], outer * count * inner)
    }

    fn gather(&mut self, node: NodeView<'_>, layer: &layers::Gather) -> Operand {
        let (input, shape) = (self.stored(node.inputs[0]), node.input(0).shape());
        let table = around(node, layer.axis);
        let lists = shape[..layer.batch_dims].iter().product();
        self.pick(input, node.output(0).elements(), |builder, input| {
            if lists == 1
                && let Some(ranges) = as_ranges(node, table[1])
            {
                return builder.gather_ranges(input, [table[1], table[2]], ranges);
            }
            let positions = builder.positions(node, 1, vec![table[1]], "index");
            builder.take(input, table, positions, lists)
        })
    }

    fn gather_nd(&mut self, node: NodeView<'_>) -> Operand {
        let input = self.stored(node.inputs[0]);
        let sizes = addressed_axes(node.input(0).shape(), node.input(1).shape());
        let slices = sizes.iter().product();
        let positions = self.positions(node, 1, sizes, "index");
        self.pick(input, node.output(0).elements(), |builder, input| {
            builder.take(input, [1, slices, input.len() / slices], positions, 1)
        })
    }

    fn scatter_nd(&mut self, node: NodeView<'_>, function: ScatterNdFunction) -> Result<Operand, Error> {
        let result = node.output(0);
        let operation = function.operation();
        let is_widened = operation.is_some() && result.data_type() == DataType::I32;
        let mut inputs = vec![self.positions(node, 0, addressed_axes(result.shape(), node.input(0).shape()), "index")];
        for &value in &node.inputs[1..] {
            let operand = if is_widened { self.cast_value(value, DataType::I64) } else { self.stored(value) };
            inputs.push(operand);
        }
        let filler = match inputs.len() {
            3 => None,
            _ if is_widened => Some(0i64.to_ne_bytes().to_vec()),
            _ => Some(filler(result, None, 0.0)?),
        };
        let (element_type, count) = (inputs[1].element_type(), inputs[0].len());
        let scatter = Scatter { element_type, count, slice: inputs[1].len() / count, operation, filler };
        let scattered = self.emit_as(element_type, scatter, &inputs, result.elements());
        Ok(if is_widened { self.cast(scattered, DataType::I64, DataType::I32) } else { scattered })
    }

    fn dynamic_slice(&mut self, node: NodeView<'_>) -> Operand {
        let (input, shape, size) = (self.stored(node.inputs[0]), node.input(0).shape(), node.output(0).shape());
        let strides = Vec::from_iter(shape.strides().iter().map(|&stride| stride as isize));
        let starts = Vec::from_iter(shape.iter().zip(size.iter()).map(|(whole, part)| whole - part + 1));
        let corner = self.positions(node, 1, starts.clone(), "start");
        let axes = Vec::from_iter(size.iter().copied().zip(strides.iter().copied()));
        let operation = DynamicSlice {
            at_origin: Strided::new(self.kernels, input.element_type().size(), input.len(), 0, &axes),
            starts: starts.into_iter().zip(strides).rev().collect(),
        };
        self.pick(input, size.elements(), |builder, input| {
            builder.emit_as(input.element_type(), operation, &[input, corner], size.elements())
        })
    }

    fn reverse_sequence(&mut self, node: NodeView<'_>, layer: &layers::ReverseSequence) -> Operand {
        let input = self.stored(node.inputs[0]);
        let [_, timesteps, time_stride] = around(node, layer.sequence_axis);
        let [_, entries, batch_stride] = around(node, layer.batch_axis);
        let slice = time_stride.min(batch_stride);
        let operation = ReverseSequences {
            element_size: input.element_type().size(),
            len: input.len(),
            slice,
            time: SliceAxis { size: timesteps, stride: time_stride / slice },
            batch: SliceAxis { size: entries, stride: batch_stride / slice },
        };
        let lengths = self.positions(node, 1, vec![timesteps + 1], "length");
        self.emit_as(input.element_type(), operation, &[input, lengths], input.len())
    }

    fn one_hot(&mut self, node: NodeView<'_>, axis: i32) -> Operand {
        let shape = node.output(0).shape();
        let [_, depth, inner] = shape.around(shape.axis(axis).expect("the graph has checked the axis"));
        let indices = self.cast_value(node.inputs[0], DataType::I64);
        let (on, off) = (self.stored(node.inputs[1]), self.stored(node.inputs[2]));
        self.emit_as(on.element_type(), OneHot { depth, inner }, &[indices, on, off], shape.elements())
    }

    fn non_zero(&mut self, node: NodeView<'_>) -> Operand {
        let (shape, result) = (node.input(0).shape(), node.output(0));
        let (flags, count) = (self.cast_value(node.inputs[0], DataType::Bool), result.shape()[0]);
        let search = TrueFlags { length: flags.len(), count, names: [node.to_string(), result.to_string()] };
        let mut found = self.emit::<i32>(search, &[flags], count);
        if shape.rank() > 1 {
            let operation = Map::rows("coordinates", 8.0, [1, shape.rank()], move |from, to| unravel(&shape, from, to));
            found = self.emit::<i32>(operation.into_conversion(), &[found], result.elements());
        }
        self.cast(found, DataType::I32, result.data_type())
    }

    /// The values and their positions.
    fn top_k(&mut self, node: NodeView<'_>) -> [Operand; 2] {
        let (input, shape) = (self.stored(node.inputs[0]), node.input(0).shape());
        let table @ [rows, length, _] = shape.around(shape.rank() - 1);
        let keys = match input.element_type() {
            ElementType::F32 => self.convert_each("sort keys", input, sort_key),
            _ => self.cast_value(node.inputs[0], DataType::I32),
        };
        let len = node.output(0).elements();
        let positions = self.emit::<i32>(TopK { length, k: len / rows }, &[keys], len);
        [self.take(input, table, positions, rows), self.cast(positions, DataType::I32, node.output(1).data_type())]
    }
}

/// The coordinates of each position.
fn unravel(shape: &[usize], positions: &[i32], coordinates: &mut [i32]) {
    for (&position, point) in positions.iter().zip(coordinates.chunks_exact_mut(shape.len())) {
        let mut rest = position as u32;
        for axis in (1..shape.len()).rev() {
            point[axis] = (rest % shape[axis] as u32) as i32;
            rest /= shape[axis] as u32;
        }
        point[0] = rest as i32;
    }
}
