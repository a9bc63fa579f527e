//! Scaled dot-product attention, which the standard operator and those of ONNX Runtime share.

use ulna_core::layers::{self, Activation, ActivationFunction, Softmax};
use ulna_core::{DataType, Dim};
use ulna_import::Result;

use super::indexing::positions_from;
use crate::operator::Op;
use crate::value::{Value, concat};

/// From `[batch, length, heads × size]` to `[batch, heads, length, size]`.
pub fn split_heads(x: Value<'_>, heads: usize) -> Result<Value<'_>> {
    let [_, _, width] = x.sizes()?;
    x.split_axis(2, dims![heads, width / heads])?.transpose([0, 2, 1, 3])
}

pub fn merge_heads(x: Value<'_>) -> Result<Value<'_>> {
    x.transpose([0, 2, 1, 3])?.merge_axes(2..4)
}

/// Keys or values after those of earlier calls.
pub fn after<'b>(past: Option<Value<'b>>, new: Value<'b>) -> Result<Value<'b>> {
    past.map_or(Ok(new), |past| concat(&[past, new], 2))
}

/// The tensors are `[batch, heads, length, size]`. Several heads of the query may share one of the keys and values.
pub struct Attention<'b> {
    query: Value<'b>,
    keys: Value<'b>,
    values: Value<'b>,
    /// By default, the inverse root of a head's size.
    pub scale: Option<f32>,
    /// What the scores approach but never pass; 0 for no limit.
    pub soft_cap: f32,
    /// What is added to the scores.
    bias: Option<Value<'b>>,
    /// Whether a query that sees no key gives zeros.
    pub may_be_blind: bool,
}

/// The result, and the scores: capped, then biased, and then as probabilities.
struct Attended<'b> {
    result: Value<'b>,
    scores: [Value<'b>; 3],
}

impl<'b> Attention<'b> {
    pub fn new(query: Value<'b>, keys: Value<'b>, values: Value<'b>) -> Result<Self> {
        [query, keys, values].into_iter().try_for_each(|x| x.sizes::<4>().map(drop))?;
        Ok(Self { query, keys, values, scale: None, soft_cap: 0.0, bias: None, may_be_blind: false })
    }

    pub fn add_bias(&mut self, bias: Value<'b>) -> Result<()> {
        self.bias = Some(bias.cast(self.query.float_type())?.plus(self.bias)?);
        Ok(())
    }

    /// Adds a number to the scores where a condition does not hold.
    pub fn penalize_unless(&mut self, is_seen: Value<'b>, penalty: f32) -> Result<()> {
        self.add_bias(is_seen.builder.scalar(0.0, DataType::F32)?.keep_if(is_seen, penalty)?)
    }

    fn key_positions(&self) -> Result<Value<'b>> {
        self.keys.builder.iota(self.keys.size(2)?, DataType::I32)
    }

    /// Penalizes the keys from each batch entry's count on.
    pub fn limit_keys(&mut self, counts: Value<'b>, penalty: f32) -> Result<()> {
        self.penalize_unless(self.key_positions()?.less(counts.cast(DataType::I32)?.along(0, 4)?)?, penalty)
    }

    /// Hides the keys that lie further before or after a query than its window reaches. `starts` has the position
    /// among the keys of each batch entry's first query, or one for all.
    pub fn limit_window(&mut self, starts: Value<'b>, [before, after]: [Option<i64>; 2]) -> Result<()> {
        if before.is_none() && after.is_none() {
            return Ok(());
        }
        let queries = positions_from(starts.cast(DataType::I32)?, self.query.size(2)?)?;
        let lead = self.key_positions()?.sub(queries.unsqueeze(1)?.unsqueeze(3)?)?;
        let reach = |reach: Option<i64>| reach.unwrap_or(i64::MAX).min(i32::MAX.into());
        self.penalize_unless(lead.at_least(-reach(before))?.and(lead.at_most(reach(after))?)?, f32::NEG_INFINITY)
    }

    /// The causal mask of ONNX Runtime's own operators. The first query lies at `start` among the keys, and the last
    /// sees all of them, however many there are.
    pub fn limit_to_past(&mut self, start: Dim) -> Result<()> {
        let last = self.query.size(2)? - 1;
        let queries = self.query.builder.iota(self.query.size(2)?, DataType::I32)?.along(2, 4)?;
        let reach = queries.add(start)?.replace_if(queries.equal(last)?, i32::MAX)?;
        self.penalize_unless(self.key_positions()?.at_most(reach)?, f32::NEG_INFINITY)
    }

    /// The result, from one `Attention` layer if that can express the case.
    pub fn apply(&self) -> Result<Value<'b>> {
        let default_scale = self.query.size(3)?.fixed().map(|size| (size as f32).sqrt().recip());
        let fits = self.query.float_type() == DataType::F32
            && self.soft_cap <= 0.0
            && self.bias.is_none_or(|bias| bias.rank() <= 4);
        let scale = match self.scale.or(default_scale) {
            Some(scale) if fits => scale,
            _ => return Ok(self.with_scores()?.result),
        };
        let mut operands = vec![self.query.to_f32()?, self.keys.to_f32()?, self.values.to_f32()?];
        if let Some(bias) = self.bias {
            operands.push(bias.reshape_to(&[&[1.into(); 4][bias.rank()..], &bias.shape()].concat())?);
        }
        let layer = layers::Attention::new(scale).nan_as_zero(self.may_be_blind);
        self.query.builder.layer(layer, &operands)?.cast(self.query.data_type())
    }

    /// The formula in plain layers, which can also cap the scores, give them, and compute in `f64`.
    fn with_scores(&self) -> Result<Attended<'b>> {
        let [.., size] = self.query.sizes::<4>()?;
        let (builder, float_type) = (self.query.builder, self.query.float_type());
        let scale = match self.scale {
            Some(scale) => builder.scalar(scale, float_type)?,
            None => builder.number(size, float_type)?.sqrt()?.recip()?,
        };
        let raw = self.query.to_float()?.matmul(self.for_all_heads(self.keys)?, true)?.mul(scale)?;
        let cap = Activation::new(ActivationFunction::TanH).a(self.soft_cap).b(self.soft_cap.recip());
        let capped = if self.soft_cap > 0.0 { raw.apply(cap)? } else { raw };
        let biased = capped.plus(self.bias)?;
        let mut weights = biased.apply(Softmax::new())?;
        if self.may_be_blind {
            weights = weights.replace_if(weights.differs_from(weights)?, 0)?;
        }
        let result = weights.matmul(self.for_all_heads(self.values)?, false)?;
        Ok(Attended { result: result.cast(self.query.data_type())?, scores: [capped, biased, weights] })
    }

    /// Keys or values, repeated for each head of the query that shares them.
    fn for_all_heads(&self, x: Value<'b>) -> Result<Value<'b>> {
        let x = x.cast(self.query.float_type())?;
        if x.shape()[1] == self.query.shape()[1] {
            return Ok(x);
        }
        x.repeat(1, x.builder.fixed(self.query.size(1)? / x.size(1)?)?)
    }
}

pub fn attention<'b>(op: &Op<'b>) -> Result<Vec<Value<'b>>> {
    op.ignore(&["softmax_precision"]);
    let is_merged = op.input(0)?.rank() == 3;
    let operand = |position, name| match (op.input(position)?, op.optional_integer(name)?) {
        (x, _) if is_merged => split_heads(x, op.count(name, None)?),
        (x, heads) => x.split_axis(1, vec![heads.map_or(x.size(1)?, Dim::from)]),
    };
    let (query, past) = (operand(0, "q_num_heads")?, op.optional(4)?);
    let (keys, values) =
        (after(past, operand(1, "kv_num_heads")?)?, after(op.optional(5)?, operand(2, "kv_num_heads")?)?);
    let mut attention = Attention::new(query, keys, values)?;
    (attention.scale, attention.soft_cap) = (op.optional_float("scale")?, op.float("softcap", 0.0)?);

    let (mask, counts) = (op.optional(3)?, op.optional(6)?);
    if let Some(mask) = mask {
        let (axis, count) = (mask.axis(-1)?, keys.size(2)?);
        match mask.data_type() {
            DataType::Bool => attention.penalize_unless(mask.fit(axis, count, 0.0)?, f32::NEG_INFINITY)?,
            _ => attention.add_bias(mask.to_float()?.fit(axis, count, f32::NEG_INFINITY)?)?,
        }
    }
    let starts = match (past, counts) {
        (None, Some(counts)) => counts.sub(query.size(2)?)?,
        _ => op.builder.number(past.map_or(Ok(0.into()), |past| past.size(2))?, DataType::I32)?,
    };
    let reach = |name| op.integer(name, -1).map(|reach| Some(reach).filter(|&reach| reach >= 0));
    let (before, ahead) = (reach("left_window_size")?, reach("right_window_size")?);
    attention.limit_window(starts, [before, if op.flag("is_causal", false)? { Some(0) } else { ahead }])?;
    counts.map_or(Ok(()), |counts| attention.limit_keys(counts, f32::NEG_INFINITY))?;
    attention.may_be_blind = mask.is_some() || counts.is_some() || before.is_some();

    let stage = op.integer("qk_matmul_output_mode", 0)?;
    let stage = [0, 0, 1, 2]
        .get(stage as usize)
        .ok_or_else(|| format!("attribute \"qk_matmul_output_mode\" cannot be {stage}"))?;
    let (result, scores) = if op.wants(3) {
        let Attended { result, scores } = attention.with_scores()?;
        (result, Some(scores[*stage].cast(query.data_type())?))
    } else {
        (attention.apply()?, None)
    };
    let mut results = vec![if is_merged { merge_heads(result)? } else { result }, keys, values];
    results.extend(scores);
    Ok(results)
}
