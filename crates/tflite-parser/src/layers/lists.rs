//! Writes to a tensor list, such as a `TensorArray` or the outputs of a Keras RNN.
//!
//! The converter makes `list[i] = item` a CONCATENATION of `list[:i]`, the item and `list[i + 1:]`. The shapes of those
//! slices depend on the data, but the three together are one `DynamicUpdateSlice`.

use ulna_core::dynamic::{agree, may_fit};
use ulna_core::layers::{BinaryOperation, Clamp, Concat, DynamicUpdateSlice, Gather};
use ulna_core::{DataType, Graph, Layer, ValueId};
use ulna_import::{Result, SMALL, is_small};

use crate::builder::Value;
use crate::operator::Op;

/// How many layers an index is followed back through.
const MAX_DEPTH: usize = 16;

pub struct Write {
    list: ValueId,
    item: ValueId,
    axis: usize,
    /// One integer.
    index: ValueId,
}

impl Write {
    /// The write that a CONCATENATION is, if it is one.
    pub fn recognize(op: &mut Op<'_, '_>, axis: i32) -> Result<Option<Self>> {
        if op.table.inputs().unwrap_or_default().len() != 3 || (0..3).any(|position| op.index(position).is_none()) {
            return Ok(None);
        }
        let parts = (0..3).map(|position| op.deferred_value(position)).collect::<Result<Vec<_>>>()?;
        match Self::of(&op.builder.graph, &parts, axis) {
            Some(write) if *op.info(write.list).encoding() == op.encoding(0)? => Ok(Some(write)),
            _ => Ok(None),
        }
    }

    fn of(graph: &Graph, parts: &[Value], axis: i32) -> Option<Self> {
        let &[
            Value::Slice { input: list, begin: head_begin, size: head_size },
            Value::Tensor(item),
            Value::Slice { input, begin: tail_begin, size: tail_size },
        ] = parts
        else {
            return None;
        };
        let (whole, part) = (graph.info(list).dims(), graph.info(item).dims());
        if input != list || part.rank() != whole.rank() {
            return None;
        }
        let axis = whole.axis(axis)?;
        let head_begin = elements(graph, head_begin, whole.rank())?;
        let head_size = elements(graph, head_size, whole.rank())?;
        let tail_begin = elements(graph, tail_begin, whole.rank())?;
        let tail_size = elements(graph, tail_size, whole.rank())?;

        let (zero, rest) = (Element::Constant(0), Element::Constant(-1));
        for other in (0..whole.rank()).filter(|&other| other != axis) {
            let whole_sizes = [rest, whole[other].fixed().map_or(rest, |count| Element::Constant(count as i64))];
            let is_whole = [head_begin[other], tail_begin[other]] == [zero; 2]
                && whole_sizes.contains(&head_size[other])
                && whole_sizes.contains(&tail_size[other])
                && agree(part[other], whole[other]);
            if !is_whole {
                return None;
            }
        }
        let (Element::Data(index), Element::Data(next)) = (head_size[axis], tail_begin[axis]) else { return None };
        let (start, end) = (Affine::of(graph, index), Affine::of(graph, next));
        let length = part[axis].fixed()?;
        let is_write = (head_begin[axis], tail_size[axis]) == (zero, rest)
            && may_fit(length, whole[axis])
            && end == Affine { offset: start.offset + length as i128, ..start };
        is_write.then_some(Self { list, item, axis, index })
    }

    pub fn emit(self, op: &mut Op<'_, '_>) -> Result<()> {
        let (list, mut item) = (op.info(self.list).clone(), self.item);
        if op.info(item).encoding() != list.encoding() {
            item = op.add_node(Concat::new(0), &[item], &[list.encoding().clone()])?[0];
        }
        // The update would clamp an index that is out of range. Looking it up among those that fit fails the run.
        let rank = list.rank();
        for axis in (0..rank).filter(|&axis| axis != self.axis) {
            item = op.with_size(item, axis, list.dims()[axis])?;
        }
        let length = op.info(item).dims()[self.axis];
        let places = op.builder.size(list.dims()[self.axis] - length + 1)?;
        let unit = op.integer_constant(&[rank], DataType::I32, |at| (at == self.axis).into())?;
        let offsets = op.multiples(1, places)?;
        let offsets = op.reshape(offsets, [places, 1.into()])?;
        let corners = op.binary(BinaryOperation::Mul, offsets, unit)?;
        let begin = op.add(Gather::new(), &[corners, self.index])?;
        let begin = op.reshape_fixed(begin, [rank])?;
        op.emit(DynamicUpdateSlice::new(), &[self.list, item, begin])
    }
}

/// One integer of a vector.
#[derive(Clone, Copy, PartialEq)]
enum Element {
    Constant(i64),
    /// A tensor of only that integer.
    Data(ValueId),
}

/// The integers of a vector that has `count` of them.
fn elements(graph: &Graph, vector: ValueId, count: usize) -> Option<Vec<Element>> {
    if graph.info(vector).dims() != [count] {
        return None;
    }
    (0..count).map(|position| element(graph, vector, position, MAX_DEPTH)).collect()
}

/// Whether a layer's result, of some rank, holds the elements of its operands one after the other.
fn joins_in_order(layer: &Layer, rank: usize) -> bool {
    match layer {
        Layer::Concat(concat) => concat.origins.is_none() && rank == 1,
        Layer::Stack(_) => rank == 1,
        layer => matches!(layer, Layer::Reshape(_)),
    }
}

/// Finds an integer among the parts from which its vector was put together.
fn element(graph: &Graph, vector: ValueId, mut position: usize, depth: usize) -> Option<Element> {
    let info = graph.info(vector);
    if !matches!(info.data_type(), DataType::I32 | DataType::I64) || info.is_quantized() || !is_small(info) {
        return None;
    }
    if let Some(constant) = graph.constant_value(vector) {
        return constant.to_i64().get(position).copied().map(Element::Constant);
    }
    let node = match graph.producer(vector) {
        Some(node) if depth > 0 && joins_in_order(node.layer(), info.rank()) => node,
        _ if info.fixed_elements() == Some(1) => return Some(Element::Data(vector)),
        _ => return None,
    };
    for &part in node.inputs.iter().take(SMALL) {
        match position.checked_sub(graph.info(part).fixed_elements()?) {
            Some(later) => position = later,
            None => return element(graph, part, position, depth - 1),
        }
    }
    None
}

/// An integer as `sign * base + offset`. The converter may fold the 1 of `i + 1` into the arithmetic that gives `i`.
#[derive(Clone, Copy, PartialEq)]
struct Affine {
    sign: i128,
    base: ValueId,
    offset: i128,
}

impl Affine {
    fn of(graph: &Graph, value: ValueId) -> Self {
        let steps = std::iter::successors(Some(Self { sign: 1, base: value, offset: 0 }), |form| form.earlier(graph));
        steps.take(MAX_DEPTH).last().expect("there is a first")
    }

    /// The same integer, from before the last constant was added or subtracted.
    fn earlier(self, graph: &Graph) -> Option<Self> {
        let node = graph.producer(self.base)?;
        let signs = match node.layer() {
            Layer::ElementwiseBinary(layer) if layer.clamp == Clamp::NONE => match layer.operation {
                BinaryOperation::Add => [self.sign, self.sign],
                BinaryOperation::Sub => [self.sign, -self.sign],
                _ => return None,
            },
            _ => return None,
        };
        let (side, constant, base) = match [0, 1].map(|side| element(graph, node.inputs[side], 0, MAX_DEPTH)) {
            [Some(Element::Constant(constant)), Some(Element::Data(base))] => (0, constant, base),
            [Some(Element::Data(base)), Some(Element::Constant(constant))] => (1, constant, base),
            _ => return None,
        };
        Some(Self { sign: signs[1 - side], base, offset: self.offset + signs[side] * i128::from(constant) })
    }
}
