//! GroupQueryAttention, which ONNX Runtime's model builder writes, and its kinds of KV cache.

use ulna_core::dynamic::dimensions_mut;
use ulna_core::{DataType, Dim};
use ulna_import::Result;

use super::attention::{Attention, merge_heads, split_heads};
use super::blocks::unpack;
use super::indexing::{positions_from, take_along, update_cache};
use super::rotary::rotate;
use crate::operator::Op;
use crate::value::Value;

/// Where one call's tokens lie in the sequence of each entry of the batch.
struct Step<'b> {
    starts: Value<'b>,
    ends: Value<'b>,
    /// No end lies beyond it.
    total: Dim,
    /// How many keys a query sees at most, with its own.
    window: Option<i64>,
}

impl<'b> Step<'b> {
    fn read(op: &Op<'b>, length: Dim) -> Result<Self> {
        let ends = op.input(5)?.flatten()?.add(1)?;
        let starts = match op.optional(16)? {
            Some(lengths) => ends.sub(lengths.flatten()?)?,
            // A first call may have prompts that are padded at the end.
            None => ends.sub(length)?.max(0)?,
        };
        let window = op.optional_integer("local_window_size")?.filter(|&window| window > 0);
        Ok(Self { starts, ends, total: op.input(6)?.number()?, window })
    }
}

pub fn group_query<'b>(op: &Op<'b>) -> Result<Vec<Value<'b>>> {
    let [mut query, mut keys, values] = heads(op)?;
    let step = Step::read(op, query.size(2)?)?;
    let is_interleaved = op.flag("rotary_interleaved", false)?;
    if let Some(angles) = angles(op, &step, query.size(2)?)? {
        query = rotate(query, angles, is_interleaved)?;
        keys = rotate(keys, angles, is_interleaved)?;
    }
    let keys = Cache::update(op, &step, keys, KEYS)?;
    let values = Cache::update(op, &step, values, VALUES)?;

    let mut attention = Attention::new(query, keys.visible, values.visible)?;
    attention.scale = op.optional_float("scale")?.filter(|&scale| scale != 0.0);
    attention.soft_cap = op.float("softcap", 0.0)?;
    if let Some(bias) = op.optional(10)? {
        attention.add_bias(keys.visible_columns(bias)?)?;
    }
    if op.flag("causal", true)? {
        let starts = keys.evicted.map_or(Ok(step.starts), |evicted| step.starts.sub(evicted))?;
        attention.limit_window(starts, [step.window.map(|window| window - 1), Some(0)])?;
    } else {
        require!(step.window.is_none(), "only causal attention can have a window");
        attention.limit_keys(step.ends, f32::NEG_INFINITY)?;
    }
    let sinks = sinks(op, query)?;
    if let Some(sinks) = sinks {
        attention.add_sinks(sinks)?;
    }

    let stage = op.integer("qk_output", 0)?;
    if stage == 0 || !op.wants(3) {
        return Ok(vec![merge_heads(attention.apply()?)?, keys.present, values.present]);
    }
    supported_if!(keys.evicted.is_none(), "it cannot give the scores of a cache that evicts");
    let attended = attention.with_scores()?;
    let scores = match stage {
        1 => attended.biased.keep_if(attended.biased.differs_from(f32::NEG_INFINITY)?, 0)?,
        2 => attended.weights,
        other => return Err(format!("attribute \"qk_output\" cannot be {other}").into()),
    };
    let scores = scores.slice(3, usize::from(sinks.is_some()), step.total)?.cast(query.data_type())?;
    Ok(vec![merge_heads(attended.result)?, keys.present, values.present, scores])
}

/// The query, and the new keys and values, which may all lie in the first operand.
fn heads<'b>(op: &Op<'b>) -> Result<[Value<'b>; 3]> {
    let (heads, groups) = (op.count("num_heads", None)?, op.count("kv_num_heads", None)?);
    if let Some(keys) = op.optional(1)? {
        return Ok([split_heads(op.input(0)?, heads)?, split_heads(keys, groups)?, split_heads(op.input(2)?, groups)?]);
    }
    let parts = split_heads(op.input(0)?, heads + 2 * groups)?.split(1, dims![heads, groups, groups])?;
    Ok([parts[0], parts[1], parts[2]])
}

/// The cosines and the sines of the new tokens, if those are to be rotated.
fn angles<'b>(op: &Op<'b>, step: &Step<'b>, length: Dim) -> Result<Option<[Value<'b>; 2]>> {
    let (cosines, sines, given) = (op.optional(7)?, op.optional(8)?, op.optional(9)?);
    if !op.flag("do_rotary", false)? {
        return Ok(None);
    }
    let (cosines, sines) = cosines.zip(sines).ok_or("it has no table of angles")?;
    let rows = match given {
        Some(rows) => rows,
        // The padding of a chunk may reach past the table.
        None if op.has(16) => positions_from(step.starts, length)?.min(step.ends.sub(1)?.along(0, 2)?)?,
        None => positions_from(step.starts, length)?,
    };
    Ok(Some([cosines.gather(0, rows)?.unsqueeze(1)?, sines.gather(0, rows)?.unsqueeze(1)?]))
}

/// A smooth softmax has sinks of 0.
fn sinks<'b>(op: &Op<'b>, query: Value<'b>) -> Result<Option<Value<'b>>> {
    let is_smooth = op.integer("smooth_softmax", 0)? == 1;
    match op.optional(11)? {
        Some(sinks) => sinks.reshape(vec![query.size(1)?]).map(Some),
        None if is_smooth => op.builder.scalar(0.0, DataType::F32).map(Some),
        None => Ok(None),
    }
}

/// The operands and the attribute that belong to one of the two caches.
struct Role {
    past: usize,
    scale: usize,
    quantization: &'static str,
}

const KEYS: Role = Role { past: 3, scale: 12, quantization: "k_quant_type" };
const VALUES: Role = Role { past: 4, scale: 13, quantization: "v_quant_type" };

/// The keys or the values, with those of earlier calls.
struct Cache<'b> {
    /// What the next call is given.
    present: Value<'b>,
    /// What this call attends to.
    visible: Value<'b>,
    /// For a cache that holds only a window: how many positions of each sequence lie before the visible ones.
    evicted: Option<Value<'b>>,
}

impl<'b> Cache<'b> {
    fn update(op: &Op<'b>, step: &Step<'b>, new: Value<'b>, role: Role) -> Result<Self> {
        let quantization = CacheQuantization::read(op, new, &role)?;
        let stored = quantization.as_ref().map_or(Ok(new), |quantization| quantization.quantize(new))?;
        let past = op.optional(role.past)?;
        if let Some(past) = past {
            past.sizes::<4>()?;
            default_to_head_size(past, stored);
        }
        let mut cache = if op.flag("sliding_window_cache", false)? {
            Self::windowed(past.ok_or("it has no cache to slide")?, stored, step)?
        } else {
            let mut present = stored;
            if let Some(past) = past {
                present = update_cache(past, stored, 2, step.starts, past.size(2)?.max(&step.total))?;
            }
            Self { present, visible: present.slice(2, 0, &step.total)?, evicted: None }
        };
        if let Some(quantization) = quantization {
            cache.visible = quantization.dequantize(cache.visible, new)?;
        }
        Ok(cache)
    }

    /// The latest positions lie in order from row 0 on. When the cache is full, all but a window of them are evicted.
    fn windowed(past: Value<'b>, new: Value<'b>, step: &Step<'b>) -> Result<Self> {
        let (capacity, window) = (past.size(2)?, step.window.ok_or("its sliding cache has no window")?);
        // As a size it cannot be negative, which refuses a cache that is shorter than the window.
        let slack = Dim::from(past.builder.size(capacity.clone() - window)?);
        let evicted_at = |end: Value<'b>| -> Result<_> {
            let at_once = slack.clone() + 1;
            end.sub(&capacity)?.max(0)?.add(&slack)?.div(&at_once)?.mul(&at_once)
        };
        let (before, after) = (evicted_at(step.starts)?, evicted_at(step.ends)?);
        let visible = update_cache(past, new, 2, step.starts.sub(before)?, new.size(2)? + &capacity)?;
        let rows = positions_from(after.sub(before)?, capacity)?.unsqueeze(1)?.unsqueeze(3)?;
        let is_filled = rows.less(step.ends.sub(before)?.along(0, 4)?)?;
        let present = take_along(visible, 2, rows.keep_if(is_filled, 0)?)?.keep_if(is_filled, 0)?;
        Ok(Self { present, visible, evicted: Some(before) })
    }

    /// The part of a bias that belongs to the visible positions.
    fn visible_columns(&self, bias: Value<'b>) -> Result<Value<'b>> {
        let count = self.visible.size(2)?;
        let Some(evicted) = self.evicted else { return bias.slice(3, 0, count) };
        let [_, heads, queries, total] = bias.sizes()?;
        let columns = positions_from(evicted, count)?.min(total - 1)?.unsqueeze(1)?.unsqueeze(1)?;
        take_along(bias.broadcast(dims![self.visible.size(0)?, heads, queries, total])?, 3, columns)
    }
}

/// The model builder leaves the size of a cache's heads dynamic, though only one fits.
fn default_to_head_size(cache: Value<'_>, rows: Value<'_>) {
    if let (Some(&declared), Some(size)) = (cache.shape().last(), rows.shape().last().and_then(|size| size.fixed())) {
        cache.builder.with(|importer| dimensions_mut(&mut importer.graph).set_defaults(&[declared], &[size]));
    }
}

/// A cache of int8, or of 4-bit numbers that are offset by 8 and share a byte in twos.
struct CacheQuantization<'b> {
    scale: Value<'b>,
    is_packed: bool,
}

impl<'b> CacheQuantization<'b> {
    fn read(op: &Op<'b>, new: Value<'b>, role: &Role) -> Result<Option<Self>> {
        let kinds = [("NONE", None), ("PER_TENSOR", Some(false)), ("PER_CHANNEL", Some(true))];
        let bits = op.integer("kv_cache_bit_width", 0)?;
        let Some(is_per_channel) = op.choice(role.quantization, &kinds)? else { return Ok(None) };
        supported_if!(matches!(bits, 4 | 8), "a quantized cache cannot have {bits} bits");
        let shape = if is_per_channel { dims![new.size(1)?, 1, new.size(3)?] } else { Vec::new() };
        Ok(Some(Self { scale: op.input(role.scale)?.to_f32()?.reshape(shape)?, is_packed: bits == 4 }))
    }

    fn quantize(&self, x: Value<'b>) -> Result<Value<'b>> {
        let numbers = x.to_f32()?.div(self.scale)?.round()?;
        if !self.is_packed {
            return numbers.clamp(-128, 127)?.cast(DataType::I8);
        }
        let pairs = numbers.clamp(-8, 7)?.add(8)?.split_axis(3, dims![x.size(3)? / 2, 2])?;
        pairs.index(4, 1)?.mul(16)?.add(pairs.index(4, 0)?)?.cast(DataType::U8)
    }

    /// Rows of the width and the type of `like`.
    fn dequantize(&self, stored: Value<'b>, like: Value<'b>) -> Result<Value<'b>> {
        let numbers = if self.is_packed { unpack(stored, 4, &like.size(3)?)?.sub(8)? } else { stored.to_f32()? };
        numbers.mul(self.scale)?.cast(like.data_type())
    }
}
