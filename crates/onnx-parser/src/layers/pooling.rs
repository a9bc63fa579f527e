//! Pooling. What the layers cannot do is done on gathered windows.

use ulna_core::layers::{
    OutputShapeRounding, PaddingMethod, Pooling2d, Pooling3d, PoolingAlgorithm, ReduceOperation, ScatterNdFunction,
};
use ulna_core::{DataType, Dim, Layer};
use ulna_import::Result;

use super::elementwise::power;
use super::window::{Slide, Window, taps};
use crate::operator::{Op, missing};
use crate::value::Value;

pub fn global(x: Value<'_>, operation: ReduceOperation) -> Result<Value<'_>> {
    x.reduce(operation, 2..x.rank(), true)
}

struct Pool<'b> {
    x: Value<'b>,
    slides: Vec<Slide>,
    rounds_up: bool,
    /// The result's spatial sizes.
    places: Vec<Dim>,
}

impl<'b> Pool<'b> {
    fn read(op: &Op<'b>, x: Value<'b>) -> Result<Self> {
        let (slides, rounds_up) = (Slide::over(op, x, window_sizes(op, x)?)?, op.flag("ceil_mode", false)?);
        Self::new(x, slides, rounds_up)
    }

    fn new(x: Value<'b>, mut slides: Vec<Slide>, rounds_up: bool) -> Result<Self> {
        if !rounds_up {
            for (slide, extent) in slides.iter_mut().zip(&x.dims()[2..]) {
                slide.padding[1] = x.builder.settled(overhang(slide, extent) + &slide.padding[1])?;
            }
        }
        Ok(Self { x, places: Self::places(&slides, x, rounds_up), slides, rounds_up })
    }

    fn places(slides: &[Slide], x: Value<'b>, rounds_up: bool) -> Vec<Dim> {
        slides.iter().zip(&x.dims()[2..]).map(|(slide, extent)| slide.places(extent, rounds_up)).collect()
    }

    fn has_layer(&self) -> bool {
        self.slides.len() <= 3 && self.slides.iter().all(|slide| slide.dilation == 1)
    }

    fn layer(&self, algorithm: PoolingAlgorithm, padding_method: PaddingMethod) -> Result<Value<'b>> {
        let (builder, x) = (self.x.builder, self.x.to_channels_last()?);
        let rounding = if self.rounds_up { OutputShapeRounding::Ceiling } else { OutputShapeRounding::Floor };
        let mut slides = self.slides.clone();
        if slides.len() == 1 {
            slides.insert(0, Slide::unit());
        }
        let sizes = slides.iter().map(|slide| builder.fixed(&slide.size)).collect::<Result<Vec<_>>>()?;
        let layer: Layer = if let [height, width] = sizes[..] {
            let Window { stride, padding, .. } = Window::of(builder, &slides)?;
            let layer = Pooling2d::new(algorithm, [height, width]).stride(stride).padding(padding);
            layer.padding_method(padding_method).rounding(rounding).into()
        } else {
            let Window { stride, padding, .. } = Window::of(builder, &slides)?;
            let layer = Pooling3d::new(algorithm, [sizes[0], sizes[1], sizes[2]]).stride(stride).padding(padding);
            layer.padding_method(padding_method).rounding(rounding).into()
        };
        let pooled = if self.slides.len() == 1 { x.unsqueeze(1)?.apply(layer)?.squeeze(1)? } else { x.apply(layer)? };
        pooled.to_channels_first()
    }

    fn taps(&self) -> Result<Value<'b>> {
        taps(self.x.builder, &self.slides, &self.x.dims()[2..], &self.places)
    }

    /// `[batch, channels, places, taps]` of a tensor with the input's spatial sizes.
    fn windows(&self, x: Value<'b>, taps: Value<'b>, padding: f32) -> Result<Value<'b>> {
        x.merge_axes(2..x.rank())?.pad(2, [0.into(), 1.into()], padding)?.gather(2, taps)
    }

    fn sum(&self, x: Value<'b>) -> Result<Value<'b>> {
        self.windows(x, self.taps()?, 0.0)?.sum(3)?.split_axis(2, self.places.clone())
    }
}

/// How much more padding gives a window that is larger than its axis the places that it has in ONNX Runtime, which rounds
/// their count towards zero. So the window has one place if it is too large by less than a stride.
fn overhang(slide: &Slide, extent: &Dim) -> Dim {
    let needed = slide.reach() - &slide.padding[0] - &slide.padding[1];
    // Padding that is dynamic comes from `auto_pad`, and always fits.
    if needed.fixed().is_none_or(|needed| needed <= 1) || slide.stride == 1 {
        return 0.into();
    }
    (needed - extent).max(0).min(slide.stride - 1)
}

fn window_sizes(op: &Op<'_>, x: Value<'_>) -> Result<Vec<Dim>> {
    let sizes = op.sizes("kernel_shape", x.rank().saturating_sub(2))?.ok_or_else(|| missing("kernel_shape"))?;
    require!(!sizes.contains(&0), "its window is empty");
    Ok(sizes.into_iter().map(Dim::from).collect())
}

pub fn average<'b>(op: &Op<'b>, x: Value<'b>) -> Result<Value<'b>> {
    let mut slides = Slide::over(op, x, window_sizes(op, x)?)?;
    let mut pool = Pool::new(x, slides.clone(), op.flag("ceil_mode", false)?)?;
    let mut counts_padding = op.flag("count_include_pad", false)?;
    let may_overhang =
        slides.iter().zip(&x.dims()[2..]).any(|(slide, extent)| overhang(slide, extent).fixed() != Some(0));
    if counts_padding && may_overhang && !pool.rounds_up && op.since(19) {
        // From this opset on, ONNX Runtime counts the padding but not the overhang.
        pool = Pool::new(with_zero_padding(x, &mut slides)?, slides, false)?;
        counts_padding = false;
    }
    if pool.has_layer() {
        let method = if counts_padding { PaddingMethod::IgnoreValue } else { PaddingMethod::Exclude };
        return pool.layer(PoolingAlgorithm::Average, method);
    }
    let overhangs = pool.places != Pool::places(&pool.slides, x, false);
    supported_if!(
        !(counts_padding && overhangs),
        "its last windows overhang the padding, and ONNX and ONNX Runtime disagree on whether such taps count"
    );
    if counts_padding {
        pool.x = with_zero_padding(pool.x, &mut pool.slides)?;
    }
    let ones = op.builder.number(1, x.data_type())?.broadcast([dims![1, 1], pool.x.dims().split_off(2)].concat())?;
    pool.sum(pool.x)?.div(pool.sum(ones)?.max(1)?)
}

/// Moves the padding from some slides into the tensor.
fn with_zero_padding<'b>(mut x: Value<'b>, slides: &mut [Slide]) -> Result<Value<'b>> {
    for (axis, slide) in (2..).zip(slides) {
        x = x.pad(axis, std::mem::replace(&mut slide.padding, Slide::unit().padding), 0.0)?;
    }
    Ok(x)
}

pub fn sum<'b>(op: &Op<'b>, x: Value<'b>) -> Result<Value<'b>> {
    Pool::read(op, x)?.sum(x)
}

/// The `p`-norm of whatever `sum` adds up.
pub fn norm<'b>(op: &Op<'b>, sum: impl Fn(Value<'b>) -> Result<Value<'b>>) -> Result<Value<'b>> {
    let (x, p) = (op.input(0)?, op.count("p", Some(2))? as f64);
    let number = |number: f64| op.builder.scalar(number, x.float_type());
    x.in_float(|x| power(sum(power(x.abs()?, number(p)?)?)?, number(p.recip())?))
}

pub fn max<'b>(op: &Op<'b>) -> Result<Vec<Value<'b>>> {
    let (x, is_column_major) = (op.input(0)?, op.flag("storage_order", false)?);
    let pool = Pool::read(op, x)?;
    if pool.has_layer() && !op.wants(1) {
        return Ok(vec![pool.layer(PoolingAlgorithm::Max, PaddingMethod::Exclude)?]);
    }
    let (taps, extents) = (pool.taps()?, &x.shape()[2..]);
    let windows = pool.windows(x, taps, f32::NEG_INFINITY)?;
    let ([batch, channels, places, count], area) = (windows.sizes()?, Dim::product(extents));
    let iota = |count: Dim| op.builder.iota(count, DataType::I64);
    let chosen = windows.arg_max(3)?.add(iota(places.into())?.mul(count)?)?;
    // A tap in the padding wins only where all values are the least, and the first tap in the input then takes its place.
    let positions = taps.flatten()?.gather(0, chosen)?;
    let first = taps.reduce(ReduceOperation::Min, [1], false)?;
    let mut positions = positions.keep_if(positions.less(&area)?, first)?.cast(DataType::I64)?;
    if is_column_major {
        let reversed = iota(area.clone())?.reshape_to(&Vec::from_iter(extents.iter().rev().copied()))?;
        positions = reversed.transpose((0..extents.len()).rev())?.flatten()?.gather(0, positions)?;
    }
    let planes = iota(batch * channels)?.mul(area)?.reshape(dims![batch, channels, 1])?;
    let results = [windows.reduce(ReduceOperation::Max, [3], false)?, positions.add(planes)?];
    results.into_iter().map(|result| result.split_axis(2, pool.places.clone())).collect()
}

pub fn unpool<'b>(op: &Op<'b>) -> Result<Value<'b>> {
    let [x, positions] = op.inputs()?;
    let (slides, mut dims) = (Slide::read(op, window_sizes(op, x)?)?, x.dims());
    for (size, slide) in dims[2..].iter_mut().zip(slides) {
        *size = (size.clone() - 1) * slide.stride + slide.reach() - &slide.padding[0] - &slide.padding[1];
    }
    if let Some(given) = op.optional(2)? {
        dims = given.numbers()?;
    }
    let zeros = op.builder.zeros(dims, x.data_type())?;
    zeros.flatten()?.scatter(positions.along(0, 2)?, x.flatten()?, ScatterNdFunction::Update)?.reshape(zeros.dims())
}
