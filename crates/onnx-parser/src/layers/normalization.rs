//! The normalizations, and softmax.

use ulna_core::layers::{
    BatchNormalization, DataLayout, GroupNormalization, LayerNormalization, LogSoftmax, Normalization, ReduceOperation,
    Softmax, UnaryOperation,
};
use ulna_core::{DataType, Dim};
use ulna_import::Result;

use super::quantization::Scales;
use crate::operator::Op;
use crate::value::Value;

/// What a softmax or its like takes as a row.
pub struct Rows {
    axis: usize,
    /// Whether all later axes belong to it too, as before opset 13.
    takes_later_axes: bool,
}

impl Rows {
    pub fn standard(op: &Op<'_>) -> Result<Self> {
        let takes_later_axes = !op.since(13);
        Ok(Self { axis: op.axis(op.input(0)?, if takes_later_axes { 1 } else { -1 })?, takes_later_axes })
    }

    /// QLinearSoftmax says which opset it follows, but has one default axis for all.
    pub fn quantized(op: &Op<'_>) -> Result<Self> {
        Ok(Self { axis: op.axis(op.input(0)?, -1)?, takes_later_axes: op.required("opset")? < 13 })
    }

    fn apply<'b>(&self, x: Value<'b>, function: impl Fn(Value<'b>, usize) -> Result<Value<'b>>) -> Result<Value<'b>> {
        let rows = if self.takes_later_axes { x.merge_axes(self.axis..x.rank())? } else { x };
        function(rows, self.axis)?.reshape(x.dims())
    }
}

pub fn softmax(x: Value<'_>, rows: Rows) -> Result<Value<'_>> {
    rows.apply(x, |x, axis| x.apply(Softmax::new().axis(axis as i32)))
}

pub fn log_softmax<'b>(op: &Op<'b>) -> Result<Value<'b>> {
    Rows::standard(op)?.apply(op.input(0)?, |x, axis| x.apply(LogSoftmax::new().axis(axis as i32)))
}

pub fn hardmax<'b>(op: &Op<'b>) -> Result<Value<'b>> {
    Rows::standard(op)?.apply(op.input(0)?, |x, axis| {
        let positions = op.builder.iota(x.size(axis as i64)?, DataType::I64)?.along(axis, x.rank())?;
        x.arg_max(axis)?.unsqueeze(axis)?.equal(positions)?.cast(x.data_type())
    })
}

/// A tensor that is scaled to a mean square of 1 over its last axes, and the statistics that were used.
struct Standardized<'b> {
    result: Value<'b>,
    mean: Option<Value<'b>>,
    inverse_deviation: Value<'b>,
}

/// The statistics are computed in its [float type](Value::float_type). With `centers`, the mean is taken off first.
fn standardize(x: Value<'_>, axis: usize, epsilon: f32, centers: bool) -> Result<Standardized<'_>> {
    let mean_of = |x| Value::reduce(x, ReduceOperation::Mean, axis..x.rank(), true);
    let wide = x.to_float()?;
    let (mut mean, mut deviations) = (None, wide);
    if centers {
        let own = mean_of(wide)?;
        (mean, deviations) = (Some(own), wide.sub(own)?);
    }
    let inverse_deviation = mean_of(deviations.square()?)?.add(epsilon)?.unary(UnaryOperation::Rsqrt)?;
    Ok(Standardized { result: deviations.mul(inverse_deviation)?.cast(x.data_type())?, mean, inverse_deviation })
}

/// A layer or RMS normalization over the axes from `axis` on.
struct RowNormalization<'b> {
    x: Value<'b>,
    axis: usize,
    epsilon: f32,
    centers: bool,
}

impl<'b> RowNormalization<'b> {
    /// The result, in the type of the scale. It comes from one `LayerNormalization` if that can express the case.
    fn apply(&self, scale: Value<'b>, bias: Option<Value<'b>>) -> Result<Value<'b>> {
        let Self { x, axis, epsilon, centers } = *self;
        if x.float_type() != DataType::F32 || !self.is_row(scale) || !bias.is_none_or(|bias| self.is_row(bias)) {
            return self.plain()?.result.cast(scale.data_type())?.mul(scale)?.plus(bias);
        }
        let is_one_axis = axis + 1 == x.rank();
        let mut operands = vec![if is_one_axis { x } else { x.merge_axes(axis..x.rank())? }.to_f32()?];
        for row in [scale].into_iter().chain(bias) {
            operands.push(row.flatten()?.to_f32()?);
        }
        let rows = x.builder.layer(LayerNormalization::new().epsilon(epsilon).centered(centers), &operands)?;
        if is_one_axis { rows } else { rows.reshape(x.dims())? }.cast(scale.data_type())
    }

    /// Whether a scale or a bias has one value for each element of a row, and so needs no broadcasting.
    fn is_row(&self, operand: Value<'b>) -> bool {
        let shape = operand.shape();
        shape.is_fixed()
            && !shape.has_empty_axis()
            && *shape == self.x.shape()[self.axis..]
            && operand.float_type() == DataType::F32
    }

    fn plain(&self) -> Result<Standardized<'b>> {
        standardize(self.x, self.axis, self.epsilon, self.centers)
    }

    /// The mean and the inverse deviation of each row. The mean is 0 if it is not taken off.
    fn statistics(&self) -> Result<[Value<'b>; 2]> {
        let Standardized { mean, inverse_deviation, .. } = self.plain()?;
        let mean = match mean {
            Some(mean) => mean.to_f32()?,
            None => self.x.builder.zeros(inverse_deviation.dims(), DataType::F32)?,
        };
        Ok([mean, inverse_deviation.to_f32()?])
    }
}

pub fn layer<'b>(op: &Op<'b>) -> Result<Vec<Value<'b>>> {
    op.ignore(&["stash_type"]);
    let [x, scale] = op.inputs()?;
    let rows = RowNormalization { x, axis: op.axis(x, -1)?, epsilon: op.float("epsilon", 1e-5)?, centers: true };
    let mut results = vec![rows.apply(scale, op.optional(2)?)?];
    if op.wants(1) || op.wants(2) {
        results.extend(rows.statistics()?);
    }
    Ok(results)
}

pub fn root_mean_square<'b>(op: &Op<'b>) -> Result<Vec<Value<'b>>> {
    op.ignore(&["stash_type"]);
    let [x, scale] = op.inputs()?;
    let rows = RowNormalization { x, axis: op.axis(x, -1)?, epsilon: op.float("epsilon", 1e-5)?, centers: false };
    let mut results = vec![rows.apply(scale, None)?];
    if op.wants(1) {
        results.push(rows.plain()?.inverse_deviation.to_f32()?);
    }
    Ok(results)
}

/// Normalizes the sum of two tensors and a bias, and gives that sum too.
pub fn skip<'b>(op: &Op<'b>, centers: bool) -> Result<Vec<Value<'b>>> {
    let [x, skipped, scale] = op.inputs()?;
    let (shift, bias) = if centers { (op.optional(3)?, op.optional(4)?) } else { (None, op.optional(3)?) };
    let sum = x.plus(bias)?.add(skipped)?;
    let rows = RowNormalization { x: sum, axis: sum.axis(-1)?, epsilon: op.float("epsilon", 1e-12)?, centers };
    let result = rows.apply(scale, shift)?;
    // Results are bound by position, so the sum also fills the places of statistics that nothing reads.
    let [mean, inverse_deviation] = if op.wants(1) || op.wants(2) { rows.statistics()? } else { [sum; 2] };
    Ok(vec![result, mean, inverse_deviation, sum])
}

/// The constant operands of an embedding layer, by their position.
struct EmbeddingTables<'a, 'b> {
    op: &'a Op<'b>,
    is_quantized: bool,
}

impl<'b> EmbeddingTables<'_, 'b> {
    fn whole(&self, position: usize) -> Result<Value<'b>> {
        self.dequantize(position, self.op.input(position)?)
    }

    fn rows(&self, position: usize, indices: Value<'b>) -> Result<Value<'b>> {
        self.dequantize(position, self.op.input(position)?.gather(0, indices)?)
    }

    fn dequantize(&self, position: usize, stored: Value<'b>) -> Result<Value<'b>> {
        if !self.is_quantized {
            return Ok(stored);
        }
        Scales::read(self.op, [position + 6, position + 11], 0)?.dequantize(stored)
    }
}

/// BERT's first layer. Its results are the embeddings, the tokens in each sentence, and the sum before it is normalized.
pub fn embed<'b>(op: &Op<'b>, is_quantized: bool) -> Result<Vec<Value<'b>>> {
    let tables = EmbeddingTables { op, is_quantized };
    op.ignore(&["mask_index_type"]);
    let tokens = op.input(0)?;
    let [batch, length] = tokens.sizes()?;
    let positions = match op.optional(8)? {
        Some(positions) if !is_quantized => positions,
        _ => op.builder.iota(length, DataType::I32)?,
    };
    let segments = op.optional(1)?.map(|segments| tables.rows(4, segments)).transpose()?;
    let sum = tables.rows(2, tokens)?.add(tables.rows(3, positions)?)?.plus(segments)?;
    let normalization = RowNormalization { x: sum, axis: 2, epsilon: op.float("epsilon", 1e-12)?, centers: true };
    let result = normalization.apply(tables.whole(5)?, Some(tables.whole(6)?))?;
    let counts = match op.optional(7)? {
        Some(mask) => mask.equal(1)?.cast(DataType::I32)?.sum(1)?,
        None => op.builder.zeros(dims![batch], DataType::I32)?,
    };
    Ok(vec![result, counts, sum])
}

/// Applies the factors and the offsets that the second and third operands have for each position along axis 1.
fn rescale<'b>(op: &Op<'b>, x: Value<'b>) -> Result<Value<'b>> {
    x.mul(op.input(1)?.along(1, x.rank())?)?.add(op.input(2)?.along(1, x.rank())?)
}

/// The number of channels, if a `GroupNormalization` can take the operands.
fn channels_for_layer(op: &Op<'_>) -> Result<Option<usize>> {
    let [x, scale, bias] = op.inputs()?;
    let fits = x.rank() > 2 && *scale.shape() == [x.shape()[1]] && bias.shape() == scale.shape();
    if !fits || x.float_type() != DataType::F32 {
        return Ok(None);
    }
    Ok(x.shape()[1].fixed().filter(|&channels| channels > 0))
}

fn as_layer<'b>(op: &Op<'b>, groups: usize) -> Result<Value<'b>> {
    let [x, scale, bias] = op.inputs()?;
    let layer = GroupNormalization::new(groups).epsilon(op.float("epsilon", 1e-5)?);
    op.builder.layer(layer, &[x.to_f32()?, scale.to_f32()?, bias.to_f32()?])?.cast(x.data_type())
}

pub fn instance<'b>(op: &Op<'b>) -> Result<Value<'b>> {
    if let Some(channels) = channels_for_layer(op)? {
        return as_layer(op, channels);
    }
    rescale(op, standardize(op.input(0)?, 2, op.float("epsilon", 1e-5)?, true)?.result)
}

pub fn group<'b>(op: &Op<'b>) -> Result<Value<'b>> {
    op.ignore(&["stash_type"]);
    let (x, groups) = (op.input(0)?, op.count("num_groups", None)?);
    if op.since(21) && channels_for_layer(op)?.is_some() {
        return as_layer(op, groups);
    }
    let grouped = x.split_axis(1, dims![groups, x.size(1)? / groups])?.merge_axes(2..x.rank() + 1)?;
    let result = standardize(grouped, 2, op.float("epsilon", 1e-5)?, true)?.result;
    if op.since(21) { rescale(op, result.reshape(x.dims())?) } else { rescale(op, result)?.reshape(x.dims()) }
}

/// In training mode the statistics are the batch's own. Further results are then the running mean and variance, and the
/// batch's mean and inverse deviation.
pub fn batch<'b>(op: &Op<'b>) -> Result<Vec<Value<'b>>> {
    let [x, scale, bias, mean, variance] = op.inputs()?;
    let (epsilon, momentum) = (op.float("epsilon", 1e-5)?, op.float("momentum", 0.9)?);
    // Further outputs mean training even if nothing reads them.
    let is_training = if op.since(14) { op.flag("training_mode", false)? } else { op.node.outputs.len() > 1 };
    // With `spatial` unset, each element of an example has statistics of its own. A vector has one channel.
    let rows = if op.flag("spatial", true)? && x.rank() != 1 { x } else { x.merge_axes(1..x.rank())? }.to_float()?;
    let list = |each: Value<'b>| each.flatten()?.cast(rows.data_type());
    if !is_training {
        let operands = [rows, list(mean)?, list(variance)?, list(bias)?, list(scale)?];
        let layer = BatchNormalization::new().epsilon(epsilon).layout(DataLayout::ChannelsFirst);
        return Ok(vec![op.builder.layer(layer, &operands)?.cast(x.data_type())?.reshape(x.dims())?]);
    }
    let own_mean = mean_by_channel(rows)?;
    let deviations = rows.sub(own_mean)?;
    let own_variance = mean_by_channel(deviations.square()?)?;
    let inverse_deviation = own_variance.add(epsilon)?.unary(UnaryOperation::Rsqrt)?;
    let (scale, bias) = (list(scale)?.along(1, rows.rank())?, list(bias)?.along(1, rows.rank())?);
    Ok(vec![
        deviations.mul(inverse_deviation)?.mul(scale)?.add(bias)?.cast(x.data_type())?.reshape(x.dims())?,
        running_statistic(mean, own_mean, momentum)?,
        running_statistic(variance, own_variance, momentum)?,
        own_mean.flatten()?.cast(x.data_type())?,
        inverse_deviation.flatten()?.cast(x.data_type())?,
    ])
}

fn mean_by_channel(x: Value<'_>) -> Result<Value<'_>> {
    x.reduce(ReduceOperation::Mean, (0..x.rank()).filter(|&axis| axis != 1), true)
}

/// Moves a stored mean or variance towards the batch's own.
fn running_statistic<'b>(stored: Value<'b>, own: Value<'b>, momentum: f32) -> Result<Value<'b>> {
    let kept = stored.flatten()?.cast(own.data_type())?.mul(momentum)?;
    kept.add(own.flatten()?.mul(1.0 - momentum)?)?.cast(stored.data_type())
}

pub fn mean_variance<'b>(op: &Op<'b>) -> Result<Value<'b>> {
    let x = op.input(0)?;
    let axes =
        op.integers("axes")?.unwrap_or(&[0, 2, 3]).iter().map(|&axis| x.axis(axis)).collect::<Result<Vec<_>>>()?;
    let mean_of = |x: Value<'b>| x.reduce(ReduceOperation::Mean, axes.iter().copied(), true);
    x.in_float(|x| {
        let deviations = x.sub(mean_of(x)?)?;
        deviations.div(mean_of(deviations.square()?)?.sqrt()?.add(op.float("epsilon", 1e-9)?)?)
    })
}

pub fn lp<'b>(op: &Op<'b>) -> Result<Value<'b>> {
    op.input(0)?.in_float(|x| {
        let sum = |terms: Value<'b>| terms.reduce(ReduceOperation::Sum, [op.axis(x, -1)?], true);
        let norm = match op.integer("p", 2)? {
            1 => sum(x.abs()?)?,
            2 => sum(x.square()?)?.sqrt()?,
            other => return Err(format!("attribute \"p\" must be 1 or 2, but is {other}").into()),
        };
        x.div(norm.replace_if(norm.equal(0)?, 1)?)
    })
}

pub fn local_response<'b>(op: &Op<'b>) -> Result<Value<'b>> {
    let (x, size) = (op.input(0)?, op.count("size", None)?);
    let (alpha, beta, bias) = (op.float("alpha", 1e-4)? / size as f32, op.float("beta", 0.75)?, op.float("bias", 1.0)?);
    if x.rank() == 4 && size % 2 == 1 && x.data_type() != DataType::F64 {
        return x.apply(Normalization::new(size).alpha(alpha).beta(beta).k(bias).layout(DataLayout::ChannelsFirst));
    }
    x.in_float(|x| {
        let squares = x.square()?.pad(1, [(size - 1) / 2, size / 2].map(Dim::from), 0.0)?;
        let windows = super::indexing::positions_from(op.builder.iota(x.size(1)?, DataType::I32)?, size.into())?;
        let base = squares.gather(1, windows)?.sum(2)?.mul(alpha)?.add(bias)?;
        x.div(super::elementwise::power(base, op.builder.scalar(beta, x.data_type())?)?)
    })
}
