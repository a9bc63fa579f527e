//! The functions through which a kernel reads and writes tensors, whatever their type.

use ulna_core::{DataType, Encoding, QuantParams, TensorInfo};

use super::Shader;
use crate::layout::Layout;
use crate::lowered::Operand;

/// What a kernel computes with.
#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    /// Floats, and whatever they hold exactly: quantized numbers, short integers and bools.
    Float,
    Integer,
    Long,
}

impl Kind {
    pub fn of(data_type: DataType) -> Self {
        match data_type {
            DataType::I32 => Self::Integer,
            DataType::I64 => Self::Long,
            _ => Self::Float,
        }
    }

    /// The type of four such numbers.
    pub fn vec4(self) -> &'static str {
        match self {
            Self::Float => "vec4f",
            Self::Integer => "vec4i",
            Self::Long => "Longs",
        }
    }
}

/// The type of a stored vec4, how its numbers come out of the `word`, and how a `value` goes into one.
fn codec(data_type: DataType) -> [&'static str; 3] {
    match data_type {
        DataType::F32 => ["vec4f", "word", "value"],
        DataType::F16 => ["vec4h", "vec4f(word)", "vec4h(value)"],
        DataType::I8 => ["u32", "vec4f(unpack4xI8(word))", "pack4xI8(vec4i(value))"],
        DataType::U8 => ["u32", "vec4f(unpack4xU8(word))", "pack4xU8(vec4u(value))"],
        DataType::Bool => ["u32", "truth(unpack4xU8(word) != vec4u())", "pack4xU8(vec4u(value))"],
        DataType::I16 => [
            "vec2i",
            "vec4f((word.xxyy << vec4u(16, 0, 16, 0)) >> vec4u(16))",
            "(vec2i(value.xz) & vec2i(0xffff)) | (vec2i(value.yw) << vec2u(16))",
        ],
        DataType::I32 => ["vec4i", "word", "value"],
        DataType::I64 => [
            "array<vec4i, 2>",
            "Longs(vec4(word[0].xz, word[1].xz), vec4(word[0].yw, word[1].yw))",
            "array(vec4(value.low.xy, value.high.xy).xzyw, vec4(value.low.zw, value.high.zw).xzyw)",
        ],
        other => unreachable!("`support` declines {other}"),
    }
}

fn quant_params(encoding: &Encoding) -> Option<QuantParams> {
    let quantization = encoding.quantization.as_ref()?;
    (encoding.data_type.size() <= 2).then(|| quantization.params()[0])
}

impl Shader {
    /// Declares `load_<name>(slice, row)` and `<name>_at(index)`, which give what a tensor stands for;
    /// `<name>_stored(index)`, which gives it as it is stored; and `<NAME>_ROWS`, `_CHANNELS` and `_SLICES`.
    pub fn read(&mut self, name: &str, operand: Operand, encoding: &Encoding) -> &mut Self {
        let Operand { storage, first_vec4, layout } = operand;
        let [stored, numbers, _] = codec(layout.data_type);
        let value = Kind::of(layout.data_type).vec4();
        let meaning = quant_params(encoding).map_or(numbers.into(), |params| self.dequantized(numbers, params));
        self.bind(name, format_args!("array<{stored}>"), storage, false, layout.bytes()).dimensions(name, layout);
        let capitals = name.to_uppercase();
        self.size(&format!("{capitals}_START"), first_vec4).declare(format_args!(
            "fn {name}_stored(index: u32) -> {stored} {{ return {name}[{capitals}_START + index]; }}\n\
             fn {name}_at(index: u32) -> {value} {{ let word = {name}_stored(index); return {meaning}; }}\n\
             fn load_{name}(slice: u32, row: u32) -> {value} {{ return {name}_at(slice * {capitals}_ROWS + row); }}"
        ))
    }

    /// Like [`Self::read`] for a quantized tensor, but gives LSBs: the stored numbers less their zero point.
    pub fn read_lsbs(&mut self, name: &str, operand: Operand, info: &TensorInfo) -> &mut Self {
        self.read(name, operand, &Encoding::quantized(info.data_type(), 1.0, info.quant_params().zero_point))
    }

    /// Like [`Self::read`] for `input`, but gives the stored numbers. `numbers.zero` is the one that stands for zero,
    /// and `dequantized_input` rounds a mean of them and gives what that stands for.
    pub fn read_stored(&mut self, operand: Operand, info: &TensorInfo) -> &mut Self {
        let dequantized = match quant_params(info.encoding()) {
            Some(params) => self.dequantized("nearest(stored)", params),
            None => "stored".into(),
        };
        self.read("input", operand, &info.data_type().into())
            .named_number("zero", info.quant_params().zero_point as f32);
        self.declare(format_args!("fn dequantized_input(stored: vec4f) -> vec4f {{ return {dequantized}; }}"))
    }

    /// Declares `store(value, slice, row)`, its argument's type `Value`, and `OUTPUT_ROWS`, `_CHANNELS` and `_SLICES`.
    pub fn write(&mut self, operand: Operand, encoding: &Encoding) -> &mut Self {
        let Operand { storage, layout, .. } = operand;
        let [stored, _, packed] = codec(layout.data_type);
        let kind = Kind::of(layout.data_type);
        let mut value = quant_params(encoding)
            .map_or("result".into(), |params| self.quantized("result", params, encoding.data_type));
        if kind != Kind::Long && !layout.channels.is_multiple_of(4) {
            value = format!("select(Value(), {value}, used_lanes(slice, OUTPUT_CHANNELS))");
        }
        self.bind("output", format_args!("array<{stored}>"), storage, true, layout.bytes())
            .dimensions("output", layout);
        self.declare(format_args!(
            "alias Value = {};\n\
             fn store(result: Value, slice: u32, row: u32) {{\n\
                 let value = {value};\n\
                 output[slice * OUTPUT_ROWS + row] = {packed};\n\
             }}",
            kind.vec4()
        ))
    }

    /// An expression for what a value would be after it was stored and loaded again.
    pub fn rounded(&mut self, value: &str, encoding: &Encoding) -> String {
        let Some(params) = quant_params(encoding) else { return value.into() };
        let stored = self.quantized(value, params, encoding.data_type);
        self.dequantized(&stored, params)
    }

    fn dequantized(&mut self, stored: &str, params: QuantParams) -> String {
        format!("({stored} - {}) * {}", self.number(params.zero_point as f32), self.number(params.scale))
    }

    fn quantized(&mut self, value: &str, params: QuantParams, data_type: DataType) -> String {
        let inverse = self.number(1.0 / params.scale);
        let zero = self.number(params.zero_point as f32);
        let (least, greatest) = data_type.limits();
        format!("clamp(nearest(({value}) * {inverse}) + {zero}, vec4f({least}), vec4f({greatest}))")
    }

    fn dimensions(&mut self, name: &str, layout: Layout) {
        for (what, count) in [("ROWS", layout.rows), ("CHANNELS", layout.channels), ("SLICES", layout.slices())] {
            self.size(&format!("{}_{what}", name.to_uppercase()), count);
        }
    }
}
