//! Layers that move elements without computing new ones.

use ulna_core::Tensor;
use ulna_core::layers::*;
use ulna_core::{DataType, Shape, ValueId};

use super::Precision::{F32, I32};
use super::windows::{image, in_layout};
use super::{Kind, NUMBERS};
use crate::sketch::Sketch;

pub const KINDS: &[Kind] = &[
    ("Reshape", NUMBERS, 4, reshape),
    ("Transpose", NUMBERS, 24, |s| one(s, |shape| Transpose::new(s.permutation(shape.rank())))),
    ("Permute", NUMBERS, 4, |s| one(s, |shape| Permute::new(s.permutation(shape.rank())))),
    ("Slice", NUMBERS, 12, |s| one(s, |shape| slice(s, shape))),
    ("StridedSlice", NUMBERS, 16, |s| one(s, |shape| strided_slice(s, shape))),
    ("Pad", NUMBERS, 20, |s| _ = pad(s, s.input(s.dims(1..=4)))),
    ("Tile", NUMBERS, 6, |s| one(s, |shape| Tile::new(shape.iter().map(|_| s.int(1..=2)).collect()))),
    ("BroadcastTo", NUMBERS, 6, broadcast_to),
    ("ReverseV2", NUMBERS, 4, |s| one(s, |shape| ReverseV2::new(vec![s.int(0..=shape.rank() - 1) as i32]))),
    ("Fill", NUMBERS, 2, |s| _ = s.compute(Fill::new(s.dims(0..=3)).value(1.0), &[])),
    ("ShapeOf", &[F32], 2, |s| one(s, |_| ShapeOf::new())),
    ("Rank", &[F32], 2, |s| one(s, |_| Rank::new())),
    ("Concat", NUMBERS, 24, concat),
    ("Splitter", NUMBERS, 12, |s| one(s, |shape| splitter(s, shape))),
    ("Stack", NUMBERS, 8, stack),
    ("SpaceToDepth", NUMBERS, 4, space_to_depth),
    ("DepthToSpace", NUMBERS, 4, depth_to_space),
    ("SpaceToBatchNd", NUMBERS, 4, space_to_batch),
    ("BatchToSpaceNd", NUMBERS, 4, batch_to_space),
    ("ChannelShuffle", NUMBERS, 4, channel_shuffle),
    ("Gather", NUMBERS, 12, gather),
    ("GatherNd", NUMBERS, 6, gather_nd),
    ("ScatterNd", &[F32, I32], 8, scatter_nd),
    ("GatherElements", NUMBERS, 8, gather_elements),
    ("ScatterElements", &[F32, I32], 12, scatter_elements),
    ("OneHot", &[F32, I32], 4, one_hot),
    ("DynamicSlice", NUMBERS, 6, |s| movable_box(s, false)),
    ("UpdateCache", NUMBERS, 12, update_cache),
    ("DynamicUpdateSlice", NUMBERS, 8, |s| movable_box(s, true)),
    ("ReverseSequence", NUMBERS, 6, reverse_sequence),
    ("NonZero", &[F32], 2, non_zero),
    ("Unique", &[I32], 2, |s| _ = s.add(Unique::new(), &[s.feed(s.indices([s.int(1..=20)], 6))])),
    ("WriteSizes", &[I32], 2, |s| _ = s.add(WriteSizes::new(vec![3], s.dims(3..=3)), &[])),
];

/// Its count must hold for other inputs too, so no element is zero.
fn non_zero(s: &Sketch) {
    // A constant, since other inputs would have another count.
    let input = s.indices(s.dims(1..=3), 2);
    let count = input.to_i64().into_iter().filter(|&number| number != 0).count();
    s.add(NonZero::new(count), &[s.constant(input)]);
}

/// One layer on one input of any shape.
fn one<L: Into<Layer>>(s: &Sketch, layer: impl Fn(Shape) -> L) {
    let x = s.input(match s.int(0..=9) {
        0 | 1 => vec![s.channels(), s.int(1..=3), s.channels()],
        2 => vec![s.int(1..=2), s.int(16..=80), s.int(1..=2), s.int(16..=80)],
        3 => vec![s.int(200..=600), s.int(2..=5)],
        _ => s.dims(1..=5),
    });
    s.add(layer(s.shape(x)), &[x]);
}

fn reshape(s: &Sketch) {
    one(s, |shape| Reshape::new(s.permutation(shape.rank()).into_iter().map(|axis| shape[axis]).collect()));
}

pub fn slice(s: &Sketch, shape: Shape) -> Slice {
    let size: Vec<_> = shape.iter().map(|&dim| s.pick(&[dim, s.int(1..=dim)])).collect();
    Slice::new(shape.iter().zip(&size).map(|(dim, size)| s.int(0..=dim - size)).collect(), size)
}

pub fn strided_slice(s: &Sketch, shape: Shape) -> StridedSlice {
    let Slice { begin, size, .. } = slice(s, shape);
    let plain = s.one_in(2);
    let mut layer = StridedSlice::new(Vec::new(), Vec::new(), Vec::new());
    for (axis, &dim) in shape.iter().enumerate() {
        let first = begin[axis].get() as i64;
        let last = (begin[axis].get() + size[axis].get() - 1) as i64;
        let stride = if plain { 1 } else { s.pick(&[1, 1, 2, 3, -1, -2]) };
        layer.begin.push(if stride > 0 { first } else { last });
        layer.end.push(if stride > 0 { last + 1 } else { first - 1 - dim as i64 });
        layer.stride.push(stride);
        layer.shrink_axis_mask |= u32::from(!plain && stride > 0 && s.one_in(5)) << axis;
    }
    layer
}

pub fn pad(s: &Sketch, x: ValueId) -> ValueId {
    use PaddingMode::*;
    let mode = s.pick(&[Constant, Constant, Constant, Reflect, Symmetric]);
    let margin = |dim: usize| s.int(0..=if mode == Constant { 2 } else { (dim - 1).min(2) });
    let layer = Pad::new(s.shape(x).iter().map(|&dim| [margin(dim), margin(dim)]).collect()).mode(mode);
    if mode == Constant && s.one_in(4) {
        return s.add(layer, &[x, s.constant(s.like(x, [1]))]);
    }
    s.add(layer.value(s.pick(&[0.0, 0.0, 1.0])), &[x])
}

fn broadcast_to(s: &Sketch) {
    let dims = s.dims(1..=4);
    let small: Vec<_> = dims[s.int(0..=1)..].iter().map(|&dim| s.pick(&[1, dim])).collect();
    s.add(BroadcastTo::new(dims), &[s.input(small)]);
}

fn concat(s: &Sketch) {
    let first = s.input(s.dims(1..=4));
    let mut layer = Concat::new(s.pick(&[-1, s.axis(first)]));
    let mut operands = vec![first];
    for _ in 0..s.int(1..=3) {
        let mut dims = s.shape(first).to_vec();
        dims[s.shape(first).axis(layer.axis).expect("the axis was drawn for it")] = s.channels();
        operands.push(if s.one_in(6) { s.input(dims) } else { s.feed_or_constant(s.like(first, dims)) });
    }
    if s.one_in(6) {
        layer = Concat::at(layer.corners(&operands.iter().map(|&value| s.shape(value)).collect::<Vec<_>>()));
    }
    s.add(layer, &operands);
}

pub fn splitter(s: &Sketch, shape: Shape) -> Splitter {
    let axis = s.pick(&[shape.rank() - 1, s.int(0..=shape.rank() - 1)]);
    if shape[axis] == 1 || s.one_in(5) {
        return Splitter::new(vec![slice(s, shape), slice(s, shape)]);
    }
    let first = s.int(1..=shape[axis] - 1);
    Splitter::along(&shape, axis, &[first, shape[axis] - first])
}

fn stack(s: &Sketch) {
    let x = s.input(s.dims(0..=3));
    let others = (0..s.int(1..=3)).map(|_| s.feed_or_constant(s.like(x, s.shape(x))));
    let operands: Vec<_> = [x].into_iter().chain(others).collect();
    s.add(Stack::new(s.int(0..=s.shape(x).rank()) as i32), &operands);
}

fn space_to_depth(s: &Sketch) {
    let block = s.int(2..=3);
    let (x, layout) = image(s, &[block * s.int(1..=3), block * s.int(1..=3)], s.channels());
    s.add(SpaceToDepth::new(block).layout(layout), &[x]);
}

fn depth_to_space(s: &Sketch) {
    let block = s.int(2..=3);
    let (x, layout) = image(s, &[s.int(1..=3), s.int(1..=3)], block * block * s.int(1..=9));
    s.add(DepthToSpace::new(block).layout(layout), &[x]);
}

fn space_to_batch(s: &Sketch) {
    let (x, layout) = image(s, &[2 * s.int(1..=3) + 1, 3 * s.int(1..=3)], s.channels());
    s.add(SpaceToBatchNd::new(vec![2, 3], vec![[1, 0], [1, 2]]).layout(layout), &[x]);
}

fn batch_to_space(s: &Sketch) {
    let layout = s.pick(&[DataLayout::ChannelsLast, DataLayout::ChannelsFirst]);
    let x = s.input(in_layout(layout, 6 * s.int(1..=2), &[s.int(1..=3), s.int(2..=3)], s.channels()));
    s.add(BatchToSpaceNd::new(vec![2, 3], vec![[s.int(0..=1), 0], [1, s.int(0..=2)]]).layout(layout), &[x]);
}

fn channel_shuffle(s: &Sketch) {
    let groups = s.int(2..=4);
    let (x, layout) = image(s, &[s.int(1..=4), s.int(1..=4)], groups * s.int(1..=9));
    s.add(ChannelShuffle::new(groups, if layout == DataLayout::ChannelsLast { 3 } else { 1 }), &[x]);
}

fn gather(s: &Sketch) {
    let dims = s.dims(1..=4);
    let axis = s.int(0..=dims.len() - 1);
    let batch_dims = usize::from(axis > 0 && s.one_in(4));
    let positions = s.indices([&dims[..batch_dims], &s.dims(0..=2)].concat(), dims[axis]);
    let operands = if s.one_in(2) {
        [s.constant(s.data(dims)), s.feed(positions)]
    } else {
        [s.input(dims), s.feed_or_constant(positions)]
    };
    s.add(Gather::new().axis(axis as i32).batch_dims(batch_dims), &operands);
}

/// A shape, coordinates within it, and the shape of the slices to which they point.
fn coordinates(s: &Sketch) -> (Vec<usize>, ValueId, Vec<usize>) {
    let dims = vec![s.int(3..=5), s.int(3..=5), s.int(3..=9)];
    let count = s.int(1..=7);
    let depth = s.int(1..=3);
    let slices = [&[count], &dims[depth..]].concat();
    (dims, s.feed_or_constant(s.indices([count, depth], 3)), slices)
}

fn gather_nd(s: &Sketch) {
    let (dims, coordinates, _) = coordinates(s);
    s.add(GatherNd::new(), &[s.input(dims), coordinates]);
}

fn scatter_nd(s: &Sketch) {
    use ScatterNdFunction::*;
    let (dims, coordinates, slices) = coordinates(s);
    let mut operands = vec![coordinates, s.input(slices)];
    operands.extend(s.one_in(2).then(|| s.input(&dims)));
    s.add(ScatterNd::new(s.pick(&[Update, Add, Sub, Max, Min, Mul]), dims), &operands);
}

/// An input, indices along one of its axes, and that axis.
fn element_indices(s: &Sketch) -> (ValueId, ValueId, i32) {
    let x = s.input(s.dims(1..=3));
    let (axis, mut dims) = (s.axis(x), s.shape(x).to_vec());
    let position = s.shape(x).axis(axis).expect("it is one of the input's");
    let size = std::mem::replace(&mut dims[position], s.channels()) as f32;
    let indices = s.numbers(dims, s.pick(&[DataType::I32, DataType::I64]), [-size, size - 1.0]);
    (x, s.feed_or_constant(indices), axis)
}

fn gather_elements(s: &Sketch) {
    let (x, indices, axis) = element_indices(s);
    s.add(GatherElements::new(axis), &[x, indices]);
}

fn scatter_elements(s: &Sketch) {
    use ScatterNdFunction::*;
    let (x, indices, axis) = element_indices(s);
    // Products of these cannot overflow.
    let updates = s.feed(s.numbers(s.shape(indices), s.info(x).data_type(), [-1.2, 1.2]));
    s.add(ScatterElements::new(s.pick(&[Update, Add, Sub, Max, Min, Mul]), axis), &[x, indices, updates]);
}

fn one_hot(s: &Sketch) {
    let [on, off] = [(); 2].map(|()| s.constant(s.data([1])));
    s.add(OneHot::new(5).axis(s.pick(&[-1, 0])), &[s.feed(s.indices(s.dims(0..=2), 6)), on, off]);
}

fn update_cache(s: &Sketch) {
    let mut dims = s.dims(2..=4);
    let (axis, count) = (s.int(0..=dims.len() - 1), s.int(1..=3));
    let length = dims[axis] + count + s.int(0..=2);
    let cache = s.input(&dims);
    dims[axis] = count;
    let mut operands = vec![cache, s.feed(s.like(cache, &dims))];
    if !s.one_in(3) {
        let entries = if axis == 0 || s.one_in(3) { 1 } else { dims[0] };
        let starts = Vec::from_iter((0..entries).map(|_| s.int(0..=length - count) as i64));
        operands.push(s.feed(Tensor::from_values([entries], &starts).expect("it is one axis")));
    }
    s.add(UpdateCache::new(axis as i32, length), &operands);
}

fn movable_box(s: &Sketch, update: bool) {
    let size = s.dims(1..=3);
    let x = s.input(size.iter().map(|dim| dim + 2).collect::<Vec<_>>());
    let begin = s.feed(s.indices([size.len()], 3));
    if update {
        s.add(DynamicUpdateSlice::new(), &[x, s.feed(s.like(x, size)), begin]);
    } else {
        s.add(DynamicSlice::new(size), &[x, begin]);
    }
}

fn reverse_sequence(s: &Sketch) {
    let dims = s.dims(2..=4);
    let [time, batch] = s.permutation(dims.len())[..2] else { unreachable!("there are two axes") };
    let lengths = s.indices([dims[batch]], dims[time] + 1);
    s.add(ReverseSequence::new(time as i32, batch as i32), &[s.input(&dims), s.feed(lengths)]);
}
