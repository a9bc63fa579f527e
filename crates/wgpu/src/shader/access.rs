//! The functions through which a kernel reads and writes tensors, whatever their type.

use ulna_core::{DataType, Encoding, QuantParams, TensorInfo};

use super::Shader;
use crate::layout::Layout;
use crate::plan::Operand;

/// What a kernel computes with.
#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    /// Floats, and whatever they hold exactly: quantized numbers, short integers and bools.
    Real,
    Integer,
    Long,
}

impl Kind {
    pub fn of(data_type: DataType) -> Self {
        match data_type {
            DataType::I32 => Self::Integer,
            DataType::I64 => Self::Long,
            _ => Self::Real,
        }
    }

    /// The type of four such numbers.
    pub fn quad(self) -> &'static str {
        match self {
            Self::Real => "vec4f",
            Self::Integer => "vec4i",
            Self::Long => "Longs",
        }
    }
}

/// The type of a stored quad, how its numbers come out of a `quad`, and how a `value` goes into one.
fn codec(data_type: DataType) -> [&'static str; 3] {
    match data_type {
        DataType::F32 => ["vec4f", "quad", "value"],
        DataType::F16 => ["vec4h", "vec4f(quad)", "vec4h(value)"],
        DataType::I8 => ["u32", "vec4f(unpack4xI8(quad))", "pack4xI8(vec4i(value))"],
        DataType::U8 => ["u32", "vec4f(unpack4xU8(quad))", "pack4xU8(vec4u(value))"],
        DataType::Bool => ["u32", "truth(unpack4xU8(quad) != vec4u())", "pack4xU8(vec4u(value))"],
        DataType::I16 => [
            "vec2i",
            "vec4f((quad.xxyy << vec4u(16, 0, 16, 0)) >> vec4u(16))",
            "(vec2i(value.xz) & vec2i(0xffff)) | (vec2i(value.yw) << vec2u(16))",
        ],
        DataType::I32 => ["vec4i", "quad", "value"],
        DataType::I64 => [
            "array<vec4i, 2>",
            "Longs(vec4(quad[0].xz, quad[1].xz), vec4(quad[0].yw, quad[1].yw))",
            "array(vec4(value.low.xy, value.high.xy).xzyw, vec4(value.low.zw, value.high.zw).xzyw)",
        ],
        other => unreachable!("`support` declines {other}"),
    }
}

fn grid(encoding: &Encoding) -> Option<QuantParams> {
    encoding
        .quantization
        .as_ref()
        .filter(|_| encoding.data_type.size() <= 2)
        .map(|quantization| quantization.params()[0])
}

impl Shader {
    /// Declares `load_<name>(slice, row)` and `<name>_at(index)`, which give what a tensor stands for;
    /// `<name>_quad(index)`, which gives it as it is stored; and `<NAME>_ROWS`, `_CHANNELS` and `_SLICES`.
    pub fn read(&mut self, name: &str, operand: Operand, encoding: &Encoding) -> &mut Self {
        let Operand { storage, first_quad, layout } = operand;
        let [stored, numbers, _] = codec(layout.data_type);
        let value = Kind::of(layout.data_type).quad();
        let meaning = grid(encoding).map_or(numbers.into(), |grid| self.dequantized(numbers, grid));
        self.bind(name, format_args!("array<{stored}>"), storage, false, layout.bytes()).dimensions(name, layout);
        let capitals = name.to_uppercase();
        self.size(&format!("{capitals}_START"), first_quad).declare(format_args!(
            "fn {name}_quad(index: u32) -> {stored} {{ return {name}[{capitals}_START + index]; }}\n\
             fn {name}_at(index: u32) -> {value} {{ let quad = {name}_quad(index); return {meaning}; }}\n\
             fn load_{name}(slice: u32, row: u32) -> {value} {{ return {name}_at(slice * {capitals}_ROWS + row); }}"
        ))
    }

    /// Like [`Self::read`] for `input`, but gives the stored numbers. `numbers.zero` is the one that stands for zero,
    /// and `real_input` rounds a mean of them and gives what that stands for.
    pub fn read_stored(&mut self, operand: Operand, info: &TensorInfo) -> &mut Self {
        let real = match grid(info.encoding()) {
            Some(grid) => self.dequantized("nearest(stored)", grid),
            None => "stored".into(),
        };
        self.read("input", operand, &info.data_type().into())
            .named_number("zero", info.quant_params().zero_point as f32);
        self.declare(format_args!("fn real_input(stored: vec4f) -> vec4f {{ return {real}; }}"))
    }

    /// Declares `store(value, slice, row)`, its argument's type `Value`, and `OUTPUT_ROWS`, `_CHANNELS` and `_SLICES`.
    pub fn write(&mut self, operand: Operand, encoding: &Encoding) -> &mut Self {
        let Operand { storage, layout, .. } = operand;
        let [stored, _, packed] = codec(layout.data_type);
        let kind = Kind::of(layout.data_type);
        let mut value =
            grid(encoding).map_or("result".into(), |grid| self.quantized("result", grid, encoding.data_type));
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
            kind.quad()
        ))
    }

    /// An expression for what a value would be after it was stored and loaded again.
    pub fn rounded(&mut self, value: &str, encoding: &Encoding) -> String {
        let Some(grid) = grid(encoding) else { return value.into() };
        let stored = self.quantized(value, grid, encoding.data_type);
        self.dequantized(&stored, grid)
    }

    fn dequantized(&mut self, stored: &str, grid: QuantParams) -> String {
        format!("({stored} - {}) * {}", self.number(grid.zero_point as f32), self.number(grid.scale))
    }

    fn quantized(&mut self, real: &str, grid: QuantParams, data_type: DataType) -> String {
        let inverse = self.number(1.0 / grid.scale);
        let zero = self.number(grid.zero_point as f32);
        let (least, greatest) = data_type.limits();
        format!("clamp(nearest(({real}) * {inverse}) + {zero}, vec4f({least}), vec4f({greatest}))")
    }

    fn dimensions(&mut self, name: &str, layout: Layout) {
        for (what, count) in [("ROWS", layout.rows), ("CHANNELS", layout.channels), ("SLICES", layout.slices())] {
            self.size(&format!("{}_{what}", name.to_uppercase()), count);
        }
    }
}
