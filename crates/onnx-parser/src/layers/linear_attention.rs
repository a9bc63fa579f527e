//! Linear attention: a matrix for each head, which every token updates and reads.

use ulna_core::DataType;
use ulna_import::Result;

use crate::loops::{Loop, Outcome};
use crate::operator::Op;
use crate::value::Value;

/// An operand with `own` heads as `[batch, length, heads, rows, size]`. A head of the state may have several rows of queries.
fn by_head(x: Value<'_>, own: usize, heads: usize) -> Result<Value<'_>> {
    let [_, _, width] = x.sizes()?;
    let repeated = x.to_f32()?.split_axis(2, dims![own, width / own])?.repeat(2, heads.div_ceil(own))?;
    repeated.split_axis(2, dims![heads, own.div_ceil(heads)])
}

pub fn linear_attention<'b>(op: &Op<'b>) -> Result<Vec<Value<'b>>> {
    op.ignore(&["chunk_size"]);
    let rules =
        [("gated_delta", [true; 2]), ("linear", [false; 2]), ("gated", [true, false]), ("delta", [false, true])];
    let [decays, corrects] = op.choice("update_rule", &rules)?;
    let (query_heads, key_heads) = (op.count("q_num_heads", None)?, op.count("kv_num_heads", None)?);
    let heads = if op.integer("v_num_heads", 0)? == 0 { key_heads } else { op.count("v_num_heads", None)? };
    let [batch, length, _] = op.input(0)?.sizes()?;
    let queries = by_head(op.input(0)?, query_heads, heads)?;
    let keys = by_head(op.input(1)?, key_heads, heads)?;
    let values = by_head(op.input(2)?, heads, heads)?;
    let scale = match op.float("scale", 0.0)? {
        0.0 => op.builder.number(keys.size(4)?, DataType::F32)?.sqrt()?.recip()?,
        given => op.builder.scalar(given, DataType::F32)?,
    };
    let mut shared = vec![queries.mul(scale)?, keys, values];
    if decays {
        shared.push(by_head(op.input(4)?, heads, heads)?.exp()?.transpose([0, 1, 2, 4, 3])?);
    }
    if corrects {
        shared.push(op.input(5)?.to_f32()?.unsqueeze(3)?.unsqueeze(4)?);
    }
    let (past, dims) = (op.optional(3)?, dims![batch, heads, keys.size(4)?, values.size(4)?]);
    let state = match past {
        Some(past) => past.to_f32()?.reshape(dims)?,
        None => op.builder.zeros(dims, DataType::F32)?,
    };

    let results = Loop::counted(length.into(), vec![state], shared, op.builder)?.add(|round| {
        let token = round.shared.iter().map(|all| all.gather(1, round.index)).collect::<Result<Vec<_>>>()?;
        let (mut state, mut value) = (round.carried[0], token[2]);
        if decays {
            state = state.mul(token[3])?;
        }
        if corrects {
            value = value.sub(token[1].matmul(state, false)?)?.mul(token[token.len() - 1])?;
        }
        // The key's row becomes a column by a reshape. A transpose would be moved after the outer product.
        state = state.add(token[1].squeeze(2)?.unsqueeze(3)?.mul(value)?)?;
        let mut scanned = vec![token[0].matmul(state, false)?];
        if op.wants(2) {
            scanned.push(state);
        }
        Ok(Outcome { condition: None, carried: vec![state], scanned })
    })?;
    let (own_type, state_type) = (op.input(0)?.data_type(), past.unwrap_or(op.input(0)?).data_type());
    let mut outputs = vec![results[1].merge_axes(2..5)?.move_axis(0, 1)?.cast(own_type)?, results[0].cast(state_type)?];
    if let Some(history) = results.get(2) {
        outputs.push(history.move_axis(0, 1)?.cast(state_type)?);
    }
    Ok(outputs)
}
