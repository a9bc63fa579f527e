//! ConvTranspose. The layer takes images, with no groups and no dilation. Any other case is an ordinary convolution.

use ulna_core::Dim;
use ulna_core::layers::TransposeConvolution2d;
use ulna_import::Result;

use super::convolution::{Convolution, kernel_sizes, weighted};
use super::window::{AutoPad, Slide, Window};
use crate::operator::Op;
use crate::value::Value;

pub fn transposed<'b>(op: &Op<'b>) -> Result<Value<'b>> {
    let [x, mut filter] = op.inputs()?;
    let (bias, groups) = (op.optional(2)?, op.count("group", Some(1))?);
    let mut slides = Slide::read(op, kernel_sizes(op, filter)?)?;
    require!(x.rank() == filter.rank(), "the filter {} does not fit {}", filter.info(), x.info());
    supported_if!(slides.len() <= 3, "it takes at most 3 spatial axes");
    let mut sizes = result_sizes(op, x, &mut slides)?;
    let mut x = x.to_channels_last()?;
    if groups > 1 || slides.len() > 2 || slides.iter().any(|slide| slide.dilation > 1) {
        return by_phases(x, Convolution { filter, bias, slides, groups }, &sizes)?.to_channels_first();
    }
    let is_line = slides.len() == 1;
    if is_line {
        slides.push(Slide::unit());
        sizes.push(1.into());
        (x, filter) = (x.unsqueeze(2)?, filter.unsqueeze(3)?);
    }
    let Window { stride, padding, .. } = Window::of(op.builder, &slides)?;
    let sizes = op.builder.sizes(sizes)?;
    let mut layer = TransposeConvolution2d::new().stride(stride).padding(padding);
    layer.output_size = Some([sizes[0], sizes[1]]);
    let result = weighted(layer, x, filter.transpose([1, 2, 3, 0])?, bias)?;
    (if is_line { result.squeeze(2)? } else { result }).to_channels_first()
}

/// The spatial sizes of the result. Where they are given, the padding follows from them.
fn result_sizes(op: &Op<'_>, x: Value<'_>, slides: &mut [Slide]) -> Result<Vec<Dim>> {
    let (count, auto_pad) = (slides.len(), AutoPad::read(op)?);
    let extra = op.sizes("output_padding", count)?.unwrap_or_else(|| vec![0; count]);
    // Some exporters give the batch and the channels too.
    let listed = op.integers("output_shape")?.map_or(0, <[i64]>::len);
    let given = op.sizes("output_shape", if listed == count + 2 { listed } else { count })?;
    let mut sizes = Vec::new();
    for (axis, slide) in slides.iter_mut().enumerate() {
        let extent = Dim::from(x.shape()[axis + 2]);
        let natural = (extent.clone() - 1) * slide.stride + slide.reach() + extra[axis];
        let (size, excess) = match (&given, auto_pad) {
            (Some(given), _) => {
                let size = given[given.len() - count + axis];
                (Dim::from(size), natural - size)
            }
            (None, AutoPad::None | AutoPad::Valid) => {
                sizes.push(natural - &slide.padding[0] - &slide.padding[1]);
                continue;
            }
            (None, _) => (natural.min(extent * slide.stride), slide.reach() + extra[axis] - slide.stride),
        };
        let excess = excess.max(0);
        let before = (excess.clone() + usize::from(auto_pad != AutoPad::SameUpper)) / 2;
        slide.padding = [before.clone(), excess - before];
        sizes.push(size);
    }
    Ok(sizes)
}

/// At a stride `s`, the result at `s q + p` is `Σ x[q - t] w[s t + p]` over `t`. So each *phase* `p` is an ordinary
/// convolution with a part of the filter. One convolution computes all phases as channels, which are then interleaved.
fn by_phases<'b>(mut x: Value<'b>, transposed: Convolution<'b>, sizes: &[Dim]) -> Result<Value<'b>> {
    let Convolution { filter, mut bias, slides, mut groups } = transposed;
    let channel_axis = x.rank() - 1;
    x = x.split_axis(channel_axis, vec![filter.size(0)?])?;

    // From here on the filter is `[phases, inputs, outputs of a group, window...]`.
    let mut filter = filter.unsqueeze(0)?;
    let mut ordinary = Vec::new();
    for (axis, (slide, size)) in slides.iter().zip(sizes).enumerate() {
        filter = split_into_phases(filter, axis + 3, slide)?;
        let dilation = if slide.stride == 1 { slide.dilation } else { 1 };
        let mut own = Slide { size: filter.shape()[axis + 3].into(), dilation, ..Slide::unit() };
        let needed = (size.clone() + &slide.padding[0] + (slide.stride - 1)) / slide.stride;
        own.padding = [own.reach() - 1, (needed - x.shape()[axis + 1]).max(0)];
        ordinary.push(own);
    }
    let phases = x.builder.fixed(filter.size(0)?)?;
    let by_group = filter.split_axis(1, dims![groups, filter.size(1)? / groups])?;
    let filter = by_group.move_axis(3, 2)?.merge_axes(0..3)?;
    if let Some(once) = bias {
        bias = Some(once.flatten()?.unsqueeze(0)?.repeat(0, phases)?.flatten()?);
    }
    if groups > 1 {
        // Each phase has all groups, and so gets a copy of the input's channels.
        x = x.unsqueeze(channel_axis)?.repeat(channel_axis, phases)?.merge_axes(channel_axis..channel_axis + 2)?;
        groups = x.builder.fixed(Dim::from(groups) * phases)?;
    }

    let mut result = interleave(Convolution { filter, bias, slides: ordinary, groups }.apply(x)?, &slides, phases)?;
    for (axis, (slide, size)) in slides.iter().zip(sizes).enumerate() {
        result = result.slice(axis + 1, &slide.padding[0], size)?;
    }
    Ok(result)
}

/// Moves the phases of one axis of a window into the filter's first axis, and mirrors the taps that are left.
fn split_into_phases<'b>(mut filter: Value<'b>, axis: usize, slide: &Slide) -> Result<Value<'b>> {
    if slide.stride == 1 {
        return filter.reverse(axis);
    }
    if slide.dilation > 1 {
        filter = filter.unsqueeze(axis + 1)?.fit(axis + 1, slide.dilation.into(), 0.0)?.merge_axes(axis..axis + 2)?;
    }
    let taps = (slide.reach() + (slide.stride - 1)) / slide.stride;
    let whole = filter.fit(axis, taps.clone() * slide.stride, 0.0)?.split_axis(axis, dims![taps, slide.stride])?;
    whole.reverse(axis)?.move_axis(axis + 1, 1)?.merge_axes(0..2)
}

/// From `[batch, positions..., phases × channels]` to `[batch, positions × strides..., channels]`.
fn interleave<'b>(x: Value<'b>, slides: &[Slide], phases: usize) -> Result<Value<'b>> {
    let count = slides.len();
    let channels = x.size(-1)? / phases;
    let mut split: Vec<_> = slides.iter().map(|slide| Dim::from(slide.stride)).collect();
    split.push(channels.clone());
    let (mut order, mut sizes) = (vec![0], vec![x.size(0)?]);
    for (axis, slide) in (1..).zip(slides) {
        order.extend([axis, axis + count]);
        sizes.push(x.shape()[axis] * slide.stride);
    }
    order.push(2 * count + 1);
    sizes.push(channels);
    x.split_axis(count + 1, split)?.transpose(order)?.reshape(sizes)
}
