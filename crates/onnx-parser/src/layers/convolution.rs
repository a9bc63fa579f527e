//! Convolutions. Each moves its channels last and back again, and the optimizer cancels those transposes.

use ulna_core::layers::{Convolution2d, Convolution3d, DepthwiseConvolution2d, TransposeConvolution2d};
use ulna_core::{Dim, Layer};
use ulna_import::Result;

use super::elementwise;
use super::window::{AutoPad, Slide, Window};
use crate::operator::{Op, missing};
use crate::value::{Value, concat};

/// The sizes of a filter's window.
pub fn kernel_sizes(op: &Op<'_>, filter: Value<'_>) -> Result<Vec<Dim>> {
    let sizes = filter.shape().iter().skip(2).map(|&size| op.builder.fixed(size)).collect::<Result<Vec<_>>>()?;
    let fits = op.sizes("kernel_shape", sizes.len())?.is_none_or(|declared| declared == sizes);
    require!(fits, "attribute \"kernel_shape\" does not fit the filter {}", filter.info());
    Ok(sizes.into_iter().map(Dim::from).collect())
}

pub fn convolve<'b>(op: &Op<'b>, x: Value<'b>, filter: Value<'b>, bias: Option<Value<'b>>) -> Result<Value<'b>> {
    let slides = Slide::over(op, x, kernel_sizes(op, filter)?)?;
    with_slides(x, filter, bias, slides, op.count("group", Some(1))?)
}

fn with_slides<'b>(
    x: Value<'b>,
    filter: Value<'b>,
    bias: Option<Value<'b>>,
    mut slides: Vec<Slide>,
    groups: usize,
) -> Result<Value<'b>> {
    let builder = x.builder;
    let (outputs, inputs) = (filter.size(0)?, filter.size(1)?);
    let is_depthwise = groups > 1 && inputs.fixed() == Some(1);
    let x = x.to_channels_last()?;
    let x = x.split_axis(x.rank() - 1, vec![inputs * groups])?;
    let add =
        |layer: Layer, x, filter, bias| builder.layer(layer, &Vec::from_iter([x, filter].into_iter().chain(bias)));
    if slides.len() > 2 {
        let Window { stride, dilation, padding } = Window::of(builder, &slides)?;
        let layer = Layer::from(Convolution3d::new().stride(stride).dilation(dilation).padding(padding));
        let part = |value: Value<'b>, axis, total: &Dim, group: usize| {
            value.slice(axis, total.clone() / groups * group, total.clone() / groups)
        };
        require!((outputs.clone() % groups).fixed() == Some(0), "its filters do not divide into {groups} groups");
        let group = |group| {
            let bias = bias.map(|bias| part(bias, 0, &outputs, group)).transpose()?;
            let filter = part(filter, 0, &outputs, group)?.transpose([2, 3, 4, 1, 0])?;
            add(layer.clone(), part(x, 4, &x.size(4)?, group)?, filter, bias)
        };
        return concat(&(0..groups).map(group).collect::<Result<Vec<_>>>()?, 4)?.to_channels_first();
    }
    // Threads share out rows, so a single axis becomes the height. Depthwise kernels are fast only along the width.
    let spare = (slides.len() == 1).then_some(usize::from(!is_depthwise));
    let (mut x, mut filter) = (x, filter);
    if let Some(axis) = spare {
        slides.insert(axis, Slide::unit());
        (x, filter) = (x.unsqueeze(axis + 1)?, filter.unsqueeze(axis + 2)?);
    }
    let Window { stride, dilation, padding } = Window::of(builder, &slides)?;
    let result = if is_depthwise {
        let layer = DepthwiseConvolution2d::new().stride(stride).dilation(dilation).padding(padding);
        add(layer.into(), x, filter.transpose([1, 2, 3, 0])?, bias)?
    } else {
        let layer = Convolution2d::new().stride(stride).dilation(dilation).padding(padding);
        add(layer.into(), x, filter.to_channels_last()?, bias)?
    };
    spare.map_or(Ok(result), |axis| result.squeeze(axis + 1))?.to_channels_first()
}

pub fn fused<'b>(op: &Op<'b>) -> Result<Value<'b>> {
    let result = convolve(op, op.input(0)?, op.input(1)?, op.optional(2)?)?.plus(op.optional(3)?)?;
    let parameters = op.floats("activation_params")?.unwrap_or_default();
    let name = op.text("activation")?.ok_or_else(|| missing("activation"))?;
    elementwise::named(result, &name, [0, 1].map(|at| parameters.get(at).copied()))
}

/// A depthwise convolution over time, which also gives the last inputs for the next call.
pub fn causal<'b>(op: &Op<'b>) -> Result<Vec<Value<'b>>> {
    let ([x, filter], bias) = (op.inputs()?, op.optional(2)?);
    let ([_, _, length], [channels, _, size]) = (x.sizes()?, filter.sizes()?);
    let slide = Slide { size: size.into(), dilation: op.count("dilation", Some(1))?, ..Slide::unit() };
    let history = slide.reach() - 1;
    let whole = match op.optional(3)? {
        Some(past) => concat(&[past.split_axis(2, vec![history.clone()])?, x], 2)?,
        None => x.pad(2, [history.clone(), 0.into()], 0.0)?,
    };
    let result =
        if length == 0 { x } else { with_slides(whole, filter, bias, vec![slide], op.builder.fixed(channels)?)? };
    let is_gated = op.choice("activation", &[("none", false), ("silu", true), ("swish", true)])?;
    Ok(vec![if is_gated { elementwise::swish(result, 1.0)? } else { result }, whole.slice(2, length, history)?])
}

pub fn transposed<'b>(op: &Op<'b>) -> Result<Value<'b>> {
    let ([x, filter], bias, groups) = (op.inputs()?, op.optional(2)?, op.count("group", Some(1))?);
    let mut slides = Slide::read(op, kernel_sizes(op, filter)?)?;
    require!(x.rank() == filter.rank(), "the filter {} does not fit {}", filter.info(), x.info());
    let mut sizes = result_sizes(op, x, &mut slides)?;
    if groups > 1 || slides.len() > 2 || slides.iter().any(|slide| slide.dilation > 1) {
        return as_convolution(x, filter, bias, slides, &sizes, groups);
    }
    let is_line = slides.len() == 1;
    let (mut x, mut filter) = (x.to_channels_last()?, filter);
    if is_line {
        slides.push(Slide::unit());
        sizes.push(1.into());
        (x, filter) = (x.unsqueeze(2)?, filter.unsqueeze(3)?);
    }
    let (Window { stride, padding, .. }, sizes) = (Window::of(op.builder, &slides)?, op.builder.sizes(sizes)?);
    let mut layer = TransposeConvolution2d::new().stride(stride).padding(padding);
    layer.output_size = Some([sizes[0], sizes[1]]);
    let result =
        op.builder.layer(layer, &Vec::from_iter([x, filter.transpose([1, 2, 3, 0])?].into_iter().chain(bias)))?;
    (if is_line { result.squeeze(2)? } else { result }).to_channels_first()
}

/// The spatial sizes of a transposed convolution's result. Where they are given, the padding follows from them.
fn result_sizes(op: &Op<'_>, x: Value<'_>, slides: &mut [Slide]) -> Result<Vec<Dim>> {
    let (count, auto_pad) = (slides.len(), AutoPad::read(op)?);
    let extra = op.sizes("output_padding", count)?.unwrap_or_else(|| vec![0; count]);
    // Some exporters give the batch and the channels too.
    let listed = op.integers("output_shape")?.map_or(0, <[i64]>::len);
    let given = op.sizes("output_shape", if listed == count + 2 { listed } else { count })?;
    let size = |(axis, slide): (usize, &mut Slide)| {
        let extent = Dim::from(x.shape()[axis + 2]);
        let natural = (extent.clone() - 1) * slide.stride + slide.reach() + extra[axis];
        let (size, excess) = match (&given, auto_pad) {
            (Some(given), _) => {
                (Dim::from(given[given.len() - count + axis]), natural - given[given.len() - count + axis])
            }
            (None, AutoPad::None | AutoPad::Valid) => return natural - &slide.padding[0] - &slide.padding[1],
            (None, _) => (natural.min(extent * slide.stride), slide.reach() + extra[axis] - slide.stride),
        };
        let excess = excess.max(0);
        let before = (excess.clone() + usize::from(auto_pad != AutoPad::SameUpper)) / 2;
        slide.padding = [before.clone(), excess - before];
        size
    };
    Ok(slides.iter_mut().enumerate().map(size).collect())
}

/// A transposed convolution is an ordinary one, with the filter mirrored, of the input spread out with zeros.
fn as_convolution<'b>(
    mut x: Value<'b>,
    mut filter: Value<'b>,
    bias: Option<Value<'b>>,
    mut slides: Vec<Slide>,
    sizes: &[Dim],
    groups: usize,
) -> Result<Value<'b>> {
    for (axis, (slide, size)) in (2..).zip(slides.iter_mut().zip(sizes)) {
        let spread = x.unsqueeze(axis + 1)?.fit(axis + 1, slide.stride.into(), 0.0)?.merge_axes(axis..axis + 2)?;
        let (start, length) = (slide.padding[0].clone(), size.clone() + slide.reach() - 1);
        let padded = spread.pad(axis, [slide.reach() - 1, 0.into()], 0.0)?;
        x = padded.fit(axis, start.clone() + &length, 0.0)?.slice(axis, start, length)?;
        filter = filter.reverse(axis)?;
        *slide = Slide { size: slide.size.clone(), dilation: slide.dilation, ..Slide::unit() };
    }
    let by_group = filter.split_axis(0, dims![groups, filter.size(0)? / groups])?;
    with_slides(x, by_group.move_axis(2, 1)?.merge_axes(0..2)?, bias, slides, groups)
}
