//! DeformConv: each tap of each window is sampled at a position of its own, and a convolution weighs the samples.

use ulna_core::Dim;
use ulna_import::Result;

use super::convolution::{Convolution, kernel_sizes};
use super::sampling::{Filter, Kernel, Taps};
use super::window::Slide;
use crate::operator::Op;
use crate::value::Value;

pub fn deformable<'b>(op: &Op<'b>) -> Result<Value<'b>> {
    let [x, filter, offsets] = op.inputs()?;
    let slides = Slide::over(op, x, kernel_sizes(op, filter)?)?;
    let (groups, offset_groups) = (op.count("group", Some(1))?, op.count("offset_group", Some(1))?);
    let (batch, extents) = (x.size(0)?, x.dims().split_off(2));
    let places: Vec<_> = slides.iter().zip(&extents).map(|(slide, extent)| slide.places(extent, false)).collect();
    let windows = Windows { slides, places, batch: batch.clone(), offset_groups };

    let offsets = windows.by_sample(offsets.to_float()?, extents.len())?;
    let mut taps = windows.taps(offsets, 0, &extents[0])?;
    for (axis, extent) in extents.iter().enumerate().skip(1) {
        taps = taps.times(windows.taps(offsets, axis, extent)?, extent)?;
    }
    if let Some(mask) = op.optional(4)? {
        taps.weights = taps.weights.mul(windows.by_sample(mask.to_float()?, 1)?)?;
    }

    // Each offset group is an image of its own.
    let channels = filter.size(1)? * groups;
    let grouped = x.to_float()?.split_axis(1, dims![offset_groups, channels.clone() / offset_groups])?;
    let pixels = grouped.merge_axes(0..2)?.merge_axes(2..x.rank())?.to_channels_last()?;
    let samples = taps.apply(pixels, 1)?.split_axis(0, dims![&batch, offset_groups])?.transpose([0, 2, 1, 3])?;

    // An image with a row for each place and a column for each tap, which the filter covers in one window.
    let window = windows.window();
    let rows = samples.reshape(vec![batch, product(&windows.places), window.clone(), channels])?;
    let convolution = Convolution {
        filter: filter.to_float()?.merge_axes(2..filter.rank())?.unsqueeze(2)?,
        bias: op.optional(3)?.map(Value::to_float).transpose()?,
        slides: vec![Slide::unit(), Slide { size: window, ..Slide::unit() }],
        groups,
    };
    convolution.apply(rows)?.squeeze(2)?.split_axis(1, windows.places)?.to_channels_first()?.cast(x.data_type())
}

fn product(sizes: &[Dim]) -> Dim {
    sizes.iter().fold(Dim::from(1), |product, size| product * size)
}

/// The samples of one offset group are ordered by the place of their window, and then by tap.
struct Windows {
    slides: Vec<Slide>,
    places: Vec<Dim>,
    batch: Dim,
    offset_groups: usize,
}

impl Windows {
    fn window_sizes(&self) -> Vec<Dim> {
        self.slides.iter().map(|slide| slide.size.clone()).collect()
    }

    /// The taps of one window.
    fn window(&self) -> Dim {
        product(&self.window_sizes())
    }

    /// From `[batch, offset groups × taps × parts, places...]` to `[batch × offset groups, parts, samples]`.
    fn by_sample<'b>(&self, x: Value<'b>, parts: usize) -> Result<Value<'b>> {
        let mut expected = vec![self.batch.clone(), self.window() * self.offset_groups * parts];
        expected.extend(self.places.iter().cloned());
        require!(x.rank() == expected.len(), "{} does not have the rank of the input", x.info());
        let mut checked = x;
        for (axis, size) in expected.into_iter().enumerate() {
            checked = checked.split_axis(axis, vec![size])?;
        }
        let images = self.batch.clone() * self.offset_groups;
        let by_tap = checked.reshape(dims![images, self.window(), parts, product(&self.places)])?;
        by_tap.transpose([0, 2, 3, 1])?.merge_axes(2..4)
    }

    /// The pixels along one axis between which each sample lies.
    fn taps<'b>(&self, offsets: Value<'b>, axis: usize, extent: &Dim) -> Result<Taps<'b>> {
        let slide = &self.slides[axis];
        let starts = coordinates(offsets, &self.places, axis)?.mul(slide.stride)?.sub(&slide.padding[0])?;
        let distances = coordinates(offsets, &self.window_sizes(), axis)?.mul(slide.dilation)?;
        let exact = offsets.slice(1, axis, 1)?.add(starts.unsqueeze(1)?.add(distances)?.flatten()?)?;
        Taps::around(exact, Filter::Blend(Kernel::Linear))?.within(extent, None)
    }
}

/// For each element of a box, its position along one axis, in the type of `like`.
fn coordinates<'b>(like: Value<'b>, sizes: &[Dim], axis: usize) -> Result<Value<'b>> {
    like.builder.iota(&sizes[axis], like.data_type())?.along(axis, sizes.len())?.broadcast(sizes.to_vec())?.flatten()
}
