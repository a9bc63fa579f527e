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

/// Appends keys or values to those of earlier calls.
pub fn append<'b>(past: Option<Value<'b>>, new: Value<'b>) -> Result<Value<'b>> {
    past.map_or(Ok(new), |past| concat(&[past, new], 2))
}

/// The tensors are `[batch, heads, length, size]`. Several heads of the query may share one of the keys and values.
pub struct Attention<'b> {
    query: Value<'b>,
    keys: Value<'b>,
    values: Value<'b>,
    /// By default, the inverse root of a head's size.
    pub scale: Option<f32>,
    /// Scores become `soft_cap × tanh(score / soft_cap)`, unless it is 0.
    pub soft_cap: f32,
    /// What is added to the scores.
    bias: Option<Value<'b>>,
    causal: Option<CausalMask<'b>>,
    /// Whether a query that sees no key gives zeros.
    pub nan_as_zero: bool,
}

/// See [`layers::Attention::causal`].
#[derive(Clone, Copy)]
struct CausalMask<'b> {
    starts: Value<'b>,
    before: Option<i64>,
}

/// The result, and the scores: capped, then biased, and then as probabilities.
pub struct Attended<'b> {
    pub result: Value<'b>,
    pub capped: Value<'b>,
    pub biased: Value<'b>,
    pub weights: Value<'b>,
}

impl<'b> Attention<'b> {
    pub fn new(query: Value<'b>, keys: Value<'b>, values: Value<'b>) -> Result<Self> {
        for operand in [query, keys, values] {
            operand.sizes::<4>()?;
        }
        Ok(Self { query, keys, values, scale: None, soft_cap: 0.0, bias: None, causal: None, nan_as_zero: false })
    }

    pub fn add_bias(&mut self, bias: Value<'b>) -> Result<()> {
        self.bias = Some(bias.cast(self.query.float_type())?.plus(self.bias)?);
        Ok(())
    }

    /// Adds a number to the scores where a condition does not hold.
    pub fn penalize_unless(&mut self, is_seen: Value<'b>, penalty: f32) -> Result<()> {
        self.add_bias(penalties(is_seen, penalty)?)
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
        let starts = starts.cast(DataType::I32)?.flatten()?;
        if after == Some(0) {
            self.causal = Some(CausalMask { starts, before });
        } else if before.is_some() || after.is_some() {
            self.penalize_unless(self.is_in_window(starts, [before, after])?, f32::NEG_INFINITY)?;
        }
        Ok(())
    }

    /// `[batch, 1, queries, keys]`: whether a key lies in the window of a query.
    fn is_in_window(&self, starts: Value<'b>, reaches: [Option<i64>; 2]) -> Result<Value<'b>> {
        let queries = positions_from(starts, self.query.size(2)?)?;
        let distances = self.key_positions()?.sub(queries.unsqueeze(1)?.unsqueeze(3)?)?;
        let [before, after] = reaches.map(|reach| reach.unwrap_or(i64::MAX).min(i32::MAX.into()));
        distances.at_least(-before)?.and(distances.at_most(after)?)
    }

    /// The causal mask of ONNX Runtime's own operators. The first query lies at `start` among the keys, and the last
    /// sees all of them, however many there are.
    pub fn limit_to_past(&mut self, start: Dim) -> Result<()> {
        let (builder, length) = (self.query.builder, self.query.size(2)?);
        let surplus = builder.settled(self.keys.size(2)? - &start - &length)?;
        if surplus.fixed().is_some_and(|surplus| surplus <= 0) {
            return self.limit_window(builder.number(start, DataType::I32)?, [None, Some(0)]);
        }
        let queries = builder.iota(&length, DataType::I32)?.along(2, 4)?;
        let reach = queries.add(start)?.replace_if(queries.equal(length - 1)?, i32::MAX)?;
        self.penalize_unless(self.key_positions()?.at_most(reach)?, f32::NEG_INFINITY)
    }

    /// Gives each head's softmax one more score, which adds only to the divisor. It becomes the bias of a first key and
    /// value of zeros, so this must come after all masks.
    pub fn add_sinks(&mut self, sinks: Value<'b>) -> Result<()> {
        if let Some(CausalMask { starts, before }) = self.causal.take() {
            match before {
                // The layer's window would hide the first key.
                Some(_) => self.penalize_unless(self.is_in_window(starts, [before, Some(0)])?, f32::NEG_INFINITY)?,
                None => self.causal = Some(CausalMask { starts: starts.add(1)?, before }),
            }
        }
        let one_before = || [Dim::from(1), Dim::from(0)];
        if let Some(bias) = self.bias {
            self.bias = Some(bias.pad(bias.axis(-1)?, one_before(), 0.0)?);
        }
        self.add_bias(sinks.to_float()?.along(1, 4)?.pad(3, [0.into(), self.keys.size(2)?], 0.0)?)?;
        self.keys = self.keys.pad(2, one_before(), 0.0)?;
        self.values = self.values.pad(2, one_before(), 0.0)?;
        Ok(())
    }

    /// The result, from one `Attention` layer if that can express the case.
    pub fn apply(&self) -> Result<Value<'b>> {
        let default_scale = self.query.size(3)?.fixed().map(|size| (size as f32).sqrt().recip());
        let fits = self.query.float_type() == DataType::F32 && self.bias.is_none_or(|bias| bias.rank() <= 4);
        let scale = match self.scale.or(default_scale) {
            Some(scale) if fits => scale,
            _ => return Ok(self.with_scores()?.result),
        };
        let mut operands = vec![self.query.to_f32()?, self.keys.to_f32()?, self.values.to_f32()?];
        if let Some(bias) = self.bias {
            operands.push(bias.reshape_to(&[&[1.into(); 4][bias.rank()..], &bias.shape()].concat())?);
        }
        let mut layer = layers::Attention::new(scale).nan_as_zero(self.nan_as_zero).soft_cap(self.soft_cap.max(0.0));
        if let Some(CausalMask { starts, before }) = self.causal {
            let window = before.map_or(0, |before| before.min(i64::from(i32::MAX) - 1) as usize + 1);
            layer = layer.causal(true).window(window);
            operands.push(starts);
        }
        self.query.builder.layer(layer, &operands)?.cast(self.query.data_type())
    }

    /// The formula in plain layers, which can also give the scores, and compute in `f64`.
    pub fn with_scores(&self) -> Result<Attended<'b>> {
        let [.., size] = self.query.sizes::<4>()?;
        let (builder, float_type) = (self.query.builder, self.query.float_type());
        let scale = match self.scale {
            Some(scale) => builder.scalar(scale, float_type)?,
            None => builder.number(size, float_type)?.sqrt()?.recip()?,
        };
        let raw = self.query.to_float()?.matmul(self.for_all_heads(self.keys)?, true)?.mul(scale)?;
        let cap = Activation::new(ActivationFunction::TanH).a(self.soft_cap).b(self.soft_cap.recip());
        let capped = if self.soft_cap > 0.0 { raw.apply(cap)? } else { raw };
        let mut biased = capped.plus(self.bias)?;
        if let Some(CausalMask { starts, before }) = self.causal {
            let is_seen = self.is_in_window(starts, [before, Some(0)])?;
            biased = biased.add(penalties(is_seen, f32::NEG_INFINITY)?.cast(float_type)?)?;
        }
        let mut weights = biased.apply(Softmax::new())?;
        if self.nan_as_zero {
            weights = weights.replace_if(weights.differs_from(weights)?, 0)?;
        }
        let result = weights.matmul(self.for_all_heads(self.values)?, false)?;
        Ok(Attended { result: result.cast(self.query.data_type())?, capped, biased, weights })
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

/// 0 where a condition holds, and elsewhere a penalty.
fn penalties(is_seen: Value<'_>, penalty: f32) -> Result<Value<'_>> {
    is_seen.builder.scalar(0.0, DataType::F32)?.keep_if(is_seen, penalty)
}

/// An operand as `[batch, heads, length, size]`. The attribute `name` has the number of its heads.
fn by_head<'b>(op: &Op<'b>, position: usize, name: &str) -> Result<Value<'b>> {
    let x = op.input(position)?;
    if op.input(0)?.rank() == 3 {
        return split_heads(x, op.count(name, None)?);
    }
    match op.optional_integer(name)? {
        // The reshape checks the number.
        Some(heads) => x.split_axis(1, dims![heads]),
        None => Ok(x),
    }
}

/// How far a window reaches to one side, unless it has no limit.
fn window_reach(op: &Op<'_>, name: &str) -> Result<Option<i64>> {
    Ok(op.optional_integer(name)?.filter(|&reach| reach >= 0))
}

pub fn attention<'b>(op: &Op<'b>) -> Result<Vec<Value<'b>>> {
    op.ignore(&["softmax_precision"]);
    let query = by_head(op, 0, "q_num_heads")?;
    let past = op.optional(4)?;
    let keys = append(past, by_head(op, 1, "kv_num_heads")?)?;
    let values = append(op.optional(5)?, by_head(op, 2, "kv_num_heads")?)?;
    let mut attention = Attention::new(query, keys, values)?;
    attention.scale = op.optional_float("scale")?;
    attention.soft_cap = op.float("softcap", 0.0)?;

    let (mask, counts) = (op.optional(3)?, op.optional(6)?);
    if let Some(mask) = mask {
        let (axis, count) = (mask.axis(-1)?, keys.size(2)?);
        match mask.data_type() {
            DataType::Bool => attention.penalize_unless(mask.fit(axis, count, 0.0)?, f32::NEG_INFINITY)?,
            _ => attention.add_bias(mask.to_float()?.fit(axis, count, f32::NEG_INFINITY)?)?,
        }
    }
    let starts = match (past, counts) {
        (Some(past), _) => op.builder.number(past.size(2)?, DataType::I32)?,
        (None, Some(counts)) => counts.sub(query.size(2)?)?,
        (None, None) => op.builder.number(0, DataType::I32)?,
    };
    let before = window_reach(op, "left_window_size")?;
    let after = window_reach(op, "right_window_size")?;
    attention.limit_window(starts, [before, if op.flag("is_causal", false)? { Some(0) } else { after }])?;
    if let Some(counts) = counts {
        attention.limit_keys(counts, f32::NEG_INFINITY)?;
    }
    attention.nan_as_zero = mask.is_some() || counts.is_some() || before.is_some();

    let stage = match op.integer("qk_matmul_output_mode", 0)? {
        0 | 1 => 0,
        2 => 1,
        3 => 2,
        other => return Err(format!("attribute \"qk_matmul_output_mode\" cannot be {other}").into()),
    };
    let mut results = if op.wants(3) {
        let Attended { result, capped, biased, weights } = attention.with_scores()?;
        vec![result, keys, values, [capped, biased, weights][stage].cast(query.data_type())?]
    } else {
        vec![attention.apply()?, keys, values]
    };
    if op.input(0)?.rank() == 3 {
        results[0] = merge_heads(results[0])?;
    }
    Ok(results)
}
