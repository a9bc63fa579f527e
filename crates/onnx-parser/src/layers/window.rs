//! The geometry of kernels and pooling windows, along any number of axes.

use ulna_core::layers::ScatterNdFunction;
use ulna_core::semantics::padding_for_same;
use ulna_core::{DataType, Dim, Size};
use ulna_import::Result;

use crate::builder::Builder;
use crate::operator::Op;
use crate::value::Value;

/// How a window slides along one axis.
#[derive(Clone)]
pub struct Slide {
    pub size: Dim,
    pub stride: usize,
    pub dilation: usize,
    pub padding: [Dim; 2],
}

#[derive(Clone, Copy, PartialEq)]
pub enum AutoPad {
    None,
    Valid,
    /// An odd element of padding goes last.
    SameUpper,
    SameLower,
}

impl AutoPad {
    pub fn read(op: &Op<'_>) -> Result<Self> {
        let (none, upper, lower) = (Self::None, Self::SameUpper, Self::SameLower);
        op.choice(
            "auto_pad",
            &[("NOTSET", none), ("", none), ("VALID", Self::Valid), ("SAME_UPPER", upper), ("SAME_LOWER", lower)],
        )
    }
}

impl Slide {
    /// A window of one element, for an axis that a layer has and the operator lacks.
    pub fn unit() -> Self {
        Self { size: 1.into(), stride: 1, dilation: 1, padding: [0.into(), 0.into()] }
    }

    /// With the strides, dilations and explicit padding of an operator.
    pub fn read(op: &Op<'_>, sizes: Vec<Dim>) -> Result<Vec<Self>> {
        let count = sizes.len();
        let strides = op.sizes("strides", count)?.unwrap_or_else(|| vec![1; count]);
        let dilations = op.sizes("dilations", count)?.unwrap_or_else(|| vec![1; count]);
        let pads = op.sizes("pads", 2 * count)?.unwrap_or_else(|| vec![0; 2 * count]);
        require!(count > 0, "it has no spatial axis");
        require!(!strides.contains(&0) && !dilations.contains(&0), "a stride or a dilation is zero");
        let is_padded = AutoPad::read(op)? != AutoPad::Valid;
        let mut slides = Vec::new();
        for (axis, size) in sizes.into_iter().enumerate() {
            let padding = if is_padded { [pads[axis], pads[count + axis]] } else { [0; 2] }.map(Dim::from);
            slides.push(Self { size, stride: strides[axis], dilation: dilations[axis], padding });
        }
        Ok(slides)
    }

    /// Like [`Self::read`], with the padding that `auto_pad` asks for, over the axes of a tensor from the third on.
    pub fn over(op: &Op<'_>, x: Value<'_>, sizes: Vec<Dim>) -> Result<Vec<Self>> {
        require!(x.rank() == sizes.len() + 2, "a window of {} axes does not fit {}", sizes.len(), x.info());
        let (mut slides, auto_pad) = (Self::read(op, sizes)?, AutoPad::read(op)?);
        if matches!(auto_pad, AutoPad::None | AutoPad::Valid) {
            return Ok(slides);
        }
        for (slide, &extent) in slides.iter_mut().zip(&x.shape()[2..]) {
            slide.padding = padding_for_same(extent.into(), slide.size.clone(), slide.stride, slide.dilation);
            if auto_pad == AutoPad::SameLower {
                slide.padding.reverse();
            }
        }
        Ok(slides)
    }

    /// From the first tap to the last.
    pub fn reach(&self) -> Dim {
        (self.size.clone() - 1) * self.dilation + 1
    }

    /// How many places it takes. With `rounds_up`, the last may overhang the padding, if it starts within the axis.
    pub fn places(&self, extent: &Dim, rounds_up: bool) -> Dim {
        let [before, after] = &self.padding;
        let room = extent.clone() + before + after - self.reach();
        match rounds_up {
            true => ((room + (self.stride - 1)) / self.stride).min((extent.clone() + before - 1) / self.stride) + 1,
            false => room / self.stride + 1,
        }
    }
}

/// The fields of a layer's descriptor.
pub struct Window<const AXES: usize> {
    pub stride: [usize; AXES],
    pub dilation: [usize; AXES],
    pub padding: [[Size; 2]; AXES],
}

impl<const AXES: usize> Window<AXES> {
    pub fn of(builder: &Builder<'_>, slides: &[Slide]) -> Result<Self> {
        supported_if!(slides.len() == AXES, "it takes at most {AXES} spatial axes");
        let amounts = builder.sizes(slides.iter().flat_map(|slide| slide.padding.clone()))?;
        Ok(Self {
            stride: std::array::from_fn(|axis| slides[axis].stride),
            dilation: std::array::from_fn(|axis| slides[axis].dilation),
            padding: std::array::from_fn(|axis| [amounts[2 * axis], amounts[2 * axis + 1]]),
        })
    }
}

/// `[places, taps]`: where each tap of each window lies in the flattened axes. Those in the padding lie just past them.
pub fn taps<'b>(builder: &'b Builder<'b>, slides: &[Slide], extents: &[Dim], places: &[Dim]) -> Result<Value<'b>> {
    let count = |count: &Dim| builder.iota(count, DataType::I32);
    let (mut positions, mut total) = (builder.zeros(dims![1, 1], DataType::I32)?, Dim::from(1));
    for ((slide, extent), places) in slides.iter().zip(extents).zip(places) {
        let starts = count(places)?.mul(slide.stride)?.sub(&slide.padding[0])?.along(1, 4)?;
        let own = starts.add(count(&slide.size)?.mul(slide.dilation)?)?;
        let earlier = positions.unsqueeze(1)?.unsqueeze(3)?;
        let is_inside = own.is_within(extent)?.and(earlier.less(&total)?)?;
        total = total * extent;
        positions = earlier.mul(extent)?.add(own)?.keep_if(is_inside, &total)?.merge_axes(2..4)?.merge_axes(0..2)?;
    }
    Ok(positions)
}

/// Adds each window of columns to its place in an image.
pub fn columns_to_image<'b>(op: &Op<'b>) -> Result<Value<'b>> {
    let [columns, extents, sizes] = op.inputs()?;
    let (extents, slides) = (extents.numbers()?, Slide::read(op, sizes.numbers()?)?);
    require!(extents.len() == slides.len() && extents.len() < ulna_core::MAX_RANK, "its blocks do not fit its image");
    let places: Vec<_> = slides.iter().zip(&extents).map(|(slide, extent)| slide.places(extent, false)).collect();
    let positions = taps(op.builder, &slides, &extents, &places)?;
    let ([batch, rows, _], [places, count]) = (columns.sizes()?, positions.sizes()?);
    let (channels, area) = (rows / count, Dim::product(&op.builder.sizes(extents.clone())?));
    let updates = columns.reshape(dims![batch, &channels, count, places])?.transpose([3, 2, 0, 1])?;
    let image = op.builder.zeros(dims![area.clone() + 1, batch, &channels], columns.data_type())?;
    let image = image.scatter(positions.unsqueeze(2)?, updates, ScatterNdFunction::Add)?;
    image.slice(0, 0, area)?.transpose([1, 2, 0])?.split_axis(2, extents)
}
