//! Convolutions. Each moves its channels last and back again, and the optimizer cancels those transposes.

use ulna_core::layers::{Convolution2d, Convolution3d, DepthwiseConvolution2d};
use ulna_core::{DataType, Dim, Layer};
use ulna_import::Result;

use super::elementwise;
use super::window::{Slide, Window};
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
    slides: Vec<Slide>,
    groups: usize,
) -> Result<Value<'b>> {
    let x = x.to_channels_last()?;
    let x = x.split_axis(x.rank() - 1, vec![filter.size(1)? * groups])?;
    Convolution { filter, bias, slides, groups }.apply(x)?.to_channels_first()
}

fn is_depthwise(filter: Value<'_>, groups: usize) -> bool {
    groups > 1 && filter.shape()[1] == 1
}

/// Which axis of an image has size 1 in a convolution along one axis: 0 for the height, and 1 for the width.
///
/// Threads share out rows, so the long axis is as a rule the height. Depthwise kernels are fast only along the width.
pub fn spare_axis(filter: Value<'_>, groups: usize) -> usize {
    usize::from(!is_depthwise(filter, groups))
}

/// A convolution of channels-last tensors, with a filter in ONNX's order: `[outputs, inputs of a group, window...]`.
pub struct Convolution<'b> {
    pub filter: Value<'b>,
    pub bias: Option<Value<'b>>,
    pub slides: Vec<Slide>,
    pub groups: usize,
}

impl<'b> Convolution<'b> {
    pub fn apply(&self, x: Value<'b>) -> Result<Value<'b>> {
        match self.slides.len() {
            1 => self.on_lines(x),
            2 => self.on_images(x),
            3 if self.is_depthwise() && x.data_type().is_float() => self.frame_by_frame(x),
            _ => self.on_volumes(x),
        }
    }

    fn is_depthwise(&self) -> bool {
        is_depthwise(self.filter, self.groups)
    }

    fn on_lines(&self, x: Value<'b>) -> Result<Value<'b>> {
        let spare = spare_axis(self.filter, self.groups);
        let mut slides = self.slides.clone();
        slides.insert(spare, Slide::unit());
        let planar = Self { filter: self.filter.unsqueeze(spare + 2)?, slides, ..*self };
        planar.on_images(x.unsqueeze(spare + 1)?)?.squeeze(spare + 1)
    }

    fn on_images(&self, x: Value<'b>) -> Result<Value<'b>> {
        let Window { stride, dilation, padding } = Window::of(x.builder, &self.slides)?;
        if self.is_depthwise() {
            let layer = DepthwiseConvolution2d::new().stride(stride).dilation(dilation).padding(padding);
            return weighted(layer, x, self.filter.transpose([1, 2, 3, 0])?, self.bias);
        }
        let layer = Convolution2d::new().stride(stride).dilation(dilation).padding(padding);
        weighted(layer, x, self.filter.to_channels_last()?, self.bias)
    }

    /// The layer has no groups, so each group gets its own.
    fn on_volumes(&self, x: Value<'b>) -> Result<Value<'b>> {
        let Window { stride, dilation, padding } = Window::of(x.builder, &self.slides)?;
        let layer = Convolution3d::new().stride(stride).dilation(dilation).padding(padding);
        let groups = self.groups;
        require!((self.filter.size(0)? % groups).fixed() == Some(0), "its filters do not divide into {groups} groups");
        let (outputs, inputs) = (self.filter.size(0)? / groups, self.filter.size(1)?);
        let mut parts = Vec::new();
        for group in 0..groups {
            let first = outputs.clone() * group;
            let filter = self.filter.slice(0, &first, &outputs)?.transpose([2, 3, 4, 1, 0])?;
            let bias = self.bias.map(|bias| bias.slice(0, &first, &outputs)).transpose()?;
            parts.push(weighted(layer.clone(), x.slice(4, inputs.clone() * group, &inputs)?, filter, bias)?);
        }
        concat(&parts, 4)
    }

    /// A depthwise convolution of a volume is a sum of convolutions of images, one for each frame of its filter.
    fn frame_by_frame(&self, x: Value<'b>) -> Result<Value<'b>> {
        let depth = &self.slides[0];
        let (batch, frames) = (x.size(0)?, depth.places(&x.size(1)?, false));
        let padded = x.pad(1, depth.padding.clone(), 0.0)?;
        let mut sum = None;
        for tap in 0..x.builder.fixed(&depth.size)? {
            let start = Dim::from(tap) * depth.dilation;
            let images = match depth.stride {
                1 => padded.slice(1, start, &frames)?,
                stride => padded.gather(1, x.builder.iota(&frames, DataType::I32)?.mul(stride)?.add(start)?)?,
            };
            let bias = if tap == 0 { self.bias } else { None };
            let planar = Self { filter: self.filter.index(2, tap)?, bias, slides: self.slides[1..].to_vec(), ..*self };
            sum = Some(planar.on_images(images.merge_axes(0..2)?)?.plus(sum)?);
        }
        sum.ok_or("its filter is empty")?.split_axis(0, vec![batch, frames])
    }
}

/// Adds a layer whose operands are an input, a filter and perhaps a bias.
pub fn weighted<'b>(
    layer: impl Into<Layer>,
    x: Value<'b>,
    filter: Value<'b>,
    bias: Option<Value<'b>>,
) -> Result<Value<'b>> {
    let mut operands = vec![x, filter];
    operands.extend(bias);
    x.builder.layer(layer, &operands)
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
