//! Moving the elements of values.

use ulna_core::layers::*;
use ulna_core::{DataType, Dim, Encoding, Layer, Size, TensorInfo};

use super::Value;
use crate::Result;

/// Joins values along an axis.
pub fn concat<'b>(parts: &[Value<'b>], axis: usize) -> Result<Value<'b>> {
    match *parts {
        [] => Err("it has nothing to join".into()),
        [only] => Ok(only),
        [first, ..] => first.builder.layer(Concat::new(axis as i32), parts),
    }
}

/// Joins values along a new axis.
pub fn stack<'b>(parts: &[Value<'b>], axis: usize) -> Result<Value<'b>> {
    parts.first().ok_or("it has nothing to join")?.builder.layer(Stack::new(axis as i32), parts)
}

/// What lies beyond the ends of an axis.
#[derive(Clone, Copy, PartialEq)]
pub enum Border {
    /// Copies of the edge.
    Edge,
    /// The other end.
    Wrap,
    /// A mirror image that does not repeat the edge.
    Reflect,
    /// A mirror image that repeats the edge.
    Symmetric,
}

impl Value<'_> {
    /// The same elements in another shape.
    pub fn reshape(self, dims: Vec<Dim>) -> Result<Self> {
        self.reshape_to(&self.builder.sizes(dims)?)
    }

    /// [`Self::reshape`] for sizes that the graph already has.
    pub fn reshape_to(self, sizes: &[Size]) -> Result<Self> {
        self.relabel(sizes, self.info().encoding().clone())
    }

    /// The same stored numbers with another shape or quantization. A constant stays one, however large it is.
    pub fn relabel(self, sizes: &[Size], encoding: Encoding) -> Result<Self> {
        let info = TensorInfo::sized(sizes, encoding.clone())?;
        match self.constant().filter(|tensor| info.fixed_elements() == Some(tensor.elements())) {
            _ if info == self.info() => Ok(self),
            Some(tensor) => self.builder.constant(tensor.reinterpret(info)?),
            None => self.apply_as(Reshape::sized(sizes.into()), encoding),
        }
    }

    /// A tensor of one element, with rank 0.
    pub fn scalar(self) -> Result<Self> {
        self.reshape_to(&[])
    }

    /// All elements along one axis.
    pub fn flatten(self) -> Result<Self> {
        self.merge_axes(0..self.rank())
    }

    /// Merges neighbouring axes into one. An empty range inserts an axis of size 1.
    pub fn merge_axes(self, axes: std::ops::Range<usize>) -> Result<Self> {
        let (shape, mut dims) = (self.shape(), self.dims());
        require!(axes.start <= axes.end && axes.end <= dims.len(), "{} has too few dimensions", self.info());
        dims.splice(axes.clone(), [Dim::product(&shape[axes])]);
        self.reshape(dims)
    }

    /// Makes several axes of one.
    pub fn split_axis(self, axis: usize, parts: Vec<Dim>) -> Result<Self> {
        let mut dims = self.dims();
        self.axis(axis as i64)?;
        dims.splice(axis..=axis, parts);
        self.reshape(dims)
    }

    /// Inserts an axis of size 1.
    pub fn unsqueeze(self, axis: usize) -> Result<Self> {
        self.merge_axes(axis..axis)
    }

    /// Removes an axis of size 1.
    pub fn squeeze(self, axis: usize) -> Result<Self> {
        self.split_axis(axis, Vec::new())
    }

    /// A list as a tensor of some rank, which lies along one axis and broadcasts along the others.
    pub fn along(self, axis: usize, rank: usize) -> Result<Self> {
        self.reshape((0..rank).map(|at| if at == axis { Dim::product(&self.shape()) } else { 1.into() }).collect())
    }

    /// Permutes the axes. Axis `i` of the result is axis `sources[i]`.
    pub fn transpose(self, sources: impl IntoIterator<Item = usize>) -> Result<Self> {
        let sources: Vec<_> = sources.into_iter().collect();
        if sources.iter().copied().eq(0..self.rank()) { Ok(self) } else { self.apply(Transpose::new(sources)) }
    }

    /// Moves one axis, and keeps the order of the others.
    pub fn move_axis(self, from: usize, to: usize) -> Result<Self> {
        self.axis(from.max(to) as i64)?;
        let mut sources: Vec<_> = (0..self.rank()).filter(|&axis| axis != from).collect();
        sources.insert(to, from);
        self.transpose(sources)
    }

    /// NCHW to NHWC, for any rank.
    pub fn to_channels_last(self) -> Result<Self> {
        self.move_axis(1, self.axis(-1)?)
    }

    /// NHWC to NCHW, for any rank.
    pub fn to_channels_first(self) -> Result<Self> {
        self.move_axis(self.axis(-1)?, 1)
    }

    /// Reverses the order along an axis.
    pub fn reverse(self, axis: usize) -> Result<Self> {
        self.apply(ReverseV2::new(vec![axis as i32]))
    }

    /// Broadcasts to a shape.
    pub fn broadcast(self, dims: Vec<Dim>) -> Result<Self> {
        let sizes = self.builder.sizes(dims)?;
        if sizes == *self.shape() { Ok(self) } else { self.apply(BroadcastTo::sized(sizes)) }
    }

    /// Repeats each element along an axis.
    pub fn repeat(self, axis: usize, times: usize) -> Result<Self> {
        let mut dims = self.dims();
        self.axis(axis as i64)?;
        if times == 1 {
            return Ok(self);
        }
        dims.insert(axis + 1, times.into());
        self.unsqueeze(axis + 1)?.broadcast(dims)?.merge_axes(axis..axis + 2)
    }

    /// A range of one axis.
    pub fn slice(self, axis: usize, start: impl Into<Dim>, size: impl Into<Dim>) -> Result<Self> {
        let axis = self.axis(axis as i64)?;
        let (mut begin, mut sizes) = (vec![Size::from(0); self.rank()], self.shape().to_vec());
        (begin[axis], sizes[axis]) = (self.builder.size(start)?, self.builder.size(size)?);
        if begin[axis] == 0 && sizes == *self.shape() { Ok(self) } else { self.apply(Slice::sized(begin, sizes)) }
    }

    /// What lies at one position of an axis, which is removed.
    pub fn index(self, axis: usize, position: usize) -> Result<Self> {
        self.slice(axis, position, 1)?.squeeze(axis)
    }

    /// An element of a list. It is constant if it comes from a constant part of a concatenation.
    pub fn element(self, mut position: usize) -> Result<Self> {
        let parts = match self.source() {
            Some((Layer::Concat(_), parts)) if self.rank() == 1 && self.is_fixed() => parts,
            _ => return self.index(0, position),
        };
        for part in parts {
            match position.checked_sub(self.builder.fixed(part.size(0)?)?) {
                Some(later) => position = later,
                None => return part.index(0, position),
            }
        }
        Err(format!("the list {} is too short", self.info()).into())
    }

    /// Cuts an axis into parts of the given sizes.
    pub fn split(self, axis: usize, parts: Vec<Dim>) -> Result<Vec<Self>> {
        let (axis, parts) = (self.axis(axis as i64)?, self.builder.sizes(parts)?);
        self.builder.budget.values(parts.len())?;
        let total = parts.iter().try_fold(Dim::from(0), |total, &part| self.builder.settled(total + part))?;
        let mut dims = self.dims();
        dims[axis] = total;
        // The reshape has the run check that the parts fill the axis.
        let (whole, shape) = (self.reshape(dims)?, self.shape());
        let layer = self.builder.with(|importer| importer.splitter(shape, axis, &parts))?;
        self.builder.add(layer, &[whole], &[])
    }

    /// Cuts an axis into equal parts.
    pub fn chunks<const COUNT: usize>(self, axis: usize) -> Result<[Self; COUNT]> {
        let parts = self.split(axis, vec![self.size(axis as i64)? / COUNT; COUNT])?;
        Ok(std::array::from_fn(|part| parts[part]))
    }

    /// Pads one axis with a number.
    pub fn pad(self, axis: usize, amounts: [Dim; 2], value: f32) -> Result<Self> {
        let mut padding = vec![[Size::from(0); 2]; self.rank()];
        let [before, after] = amounts.map(|amount| self.builder.size(amount));
        padding[self.axis(axis as i64)?] = [before?, after?];
        if padding[axis] == [0; 2] { Ok(self) } else { self.apply(Pad::sized(padding).value(value)) }
    }

    /// Cuts the end of an axis, or pads it with a number, to give it a size.
    pub fn fit(self, axis: usize, size: Dim, value: f32) -> Result<Self> {
        let missing = (size.clone() - self.size(axis as i64)?).max(0);
        self.pad(axis, [0.into(), missing], value)?.slice(axis, 0, size)
    }

    /// Picks positions of an axis. No index may be negative.
    pub fn gather(self, axis: usize, indices: Self) -> Result<Self> {
        self.builder.layer(Gather::new().axis(axis as i32), &[self, indices])
    }

    /// Indices into an axis of a size, of which the negative ones count from its end.
    pub fn counted_from_start(self, size: Dim) -> Result<Self> {
        require!(self.data_type().is_integer(), "indices must be integers, but are {}", self.info());
        if self.constant().is_some_and(|indices| indices.to_i64().iter().all(|&index| index >= 0)) {
            return Ok(self);
        }
        let indices = if self.data_type() == DataType::I32 { self } else { self.cast(DataType::I64)? };
        indices.replace_if(indices.less(0)?, indices.add(size)?)
    }

    /// Maps whole positions, which may be floats, from beyond the ends of an axis to within it.
    pub fn folded_into(self, size: Dim, border: Border) -> Result<Self> {
        match border {
            Border::Edge => self.clamp(0, size - 1),
            Border::Wrap => self.modulo(size.max(1)),
            Border::Reflect | Border::Symmetric => {
                let repeats = i64::from(border == Border::Symmetric);
                let period = ((size + repeats - 1) * 2).max(1);
                let phase = self.modulo(&period)?;
                phase.min(phase.sub_from(period - repeats)?)
            }
        }
    }

    /// The coordinates of the elements that are not zero, one row for each.
    pub fn non_zero(self) -> Result<Self> {
        let flags = self.cast(DataType::Bool)?;
        let count = flags.cast(DataType::I32)?.reduce(ReduceOperation::Sum, 0..self.rank(), false)?.number()?;
        flags.apply_as(NonZero::sized(self.builder.size(count)?), DataType::I64)
    }

    /// Writes updates to the slices of this that rows of coordinates point to.
    pub fn scatter(self, coordinates: Self, updates: Self, function: ScatterNdFunction) -> Result<Self> {
        self.builder.layer(ScatterNd::sized(function, self.shape().to_vec()), &[coordinates, updates, self])
    }
}
