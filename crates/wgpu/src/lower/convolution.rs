//! Convolutions and dense layers, in floats and in packed bytes.

use bytemuck::cast_slice;
use ulna_core::{DataType, NodeView, Tensor, TensorInfo, f16};

use super::blocking::Blocking;
use super::filter::Filter;
use super::{Lowered, Lowering};
use crate::layout::Layout;
use crate::lowered::Operand;
use crate::resident::Weights;
use crate::shader::{Shader, kernel};

impl Lowering<'_> {
    pub(super) fn convolution(&mut self, node: NodeView<'_>) -> Lowered {
        let filter = Filter::of(node).expect("the layer has weights");
        let blocking @ Blocking { pixels, slices, blocks, k_slices, .. } = Blocking::new(&filter, self.tuning);
        let bytes = blocking.weight_count() * self.layout(node.input(0)).data_type.size();
        self.budget.hold(bytes as u64, format_args!("the weights of {node}"))?;
        let items = filter.windows.count();
        let all_blocks = blocks * filter.phase_count();
        let runs = items.div_ceil(pixels);
        // Each thread that shares K leaves its whole tile in workgroup memory.
        let room = self.gpu.limits.max_compute_workgroup_storage_size as usize / (16 * pixels * slices);
        let workgroup @ [_, splits] = self.tuning.split_k(runs, runs * all_blocks, k_slices, room);

        let packed = node.input(0).is_quantized();
        let (arithmetic, precision) = if packed {
            (kernel!("gemm_packed"), "i8")
        } else {
            (kernel!("gemm_float"), if self.half { "f16" } else { "f32" })
        };
        let split = if splits > 1 { format!(" split {splits}") } else { String::new() };
        let name = format!("{} {precision} {pixels}x{}{split}", filter.name(), 4 * slices);
        let mut shader = if filter.slides() {
            let mut shader =
                Shader::new(name, &[kernel!("window"), kernel!("taps"), arithmetic, kernel!("convolution")]);
            filter.windows.declare(&mut shader);
            shader.extent("PHASES", filter.phases).offset("SHIFT", filter.shift).count("CHANNEL_BLOCKS", blocks);
            shader
        } else {
            Shader::new(name, &[kernel!("rows"), arithmetic, kernel!("convolution")]).with_uniform_sizes()
        };
        shader.in_workgroups(workgroup, items, pixels, all_blocks).size("K_SLICES", k_slices);
        shader.count("PIXELS", pixels).count("SLICES", slices).count("ACCUMULATORS", pixels * slices);
        shader.flag("WHOLE_BLOCKS", blocks * slices == filter.outputs.div_ceil(4));
        shader.flag("GROUPED", filter.group_outputs < filter.outputs);
        shader.size("GROUP_INPUTS", filter.group_inputs).size("GROUP_OUTPUTS", filter.group_outputs);

        let input = self.operand(node.inputs[0]);
        let input = self.aside(|lowering| lowering.reshaped(input, filter.inputs))?;
        shader.read("input", input, &node.input(0).data_type().into());
        if packed {
            self.attribution.integer = true;
            self.packed_weights(&mut shader, node, blocking)?;
        } else {
            shader.flag("HALF", self.half).declare(format_args!("alias Scalar = {precision};"));
            self.float_weights(&mut shader, node, blocking)?;
            self.bias(&mut shader, node)?;
        }
        self.emit_with_epilogue(node, shader)
    }

    fn float_weights(&mut self, shader: &mut Shader, node: NodeView<'_>, blocking: Blocking<'_>) -> Lowered {
        fn arranged<T>(blocking: Blocking<'_>, entry: impl Fn(Option<usize>) -> T) -> Vec<T> {
            let mut entries = Vec::with_capacity(blocking.weight_count());
            blocking.arrange(false, |_, _, position| entries.push(entry(position)));
            entries
        }
        let Some(weights) = node.constant(1) else {
            let positions = arranged(blocking, |position| position.map_or(u32::MAX, |position| position as u32));
            let weights = self.operand(node.inputs[1]);
            let Operand { storage, layout, .. } = self.aside(|lowering| lowering.picked(weights, &positions))?;
            shader.bind("weights", "array<Weights>", storage, false, layout.bytes());
            return Ok(());
        };
        let packed = self.resident.weights(weights, blocking.packing(false), || {
            let weights = weights.to_f32();
            let weight = |position: Option<usize>| position.map_or(0.0, |position| weights[position]);
            if self.half {
                self.upload_table("weights", cast_slice(&arranged(blocking, |at| f16::from_f32(weight(at)))))
            } else {
                self.upload_table("weights", cast_slice(&arranged(blocking, weight)))
            }
        })?;
        self.bind_table(shader, "weights", "Weights", packed);
        Ok(())
    }

    /// Unsigned bytes are shifted to signed ones. Where the filter has no weight its zero point stands in.
    fn packed_weights(&mut self, shader: &mut Shader, node: NodeView<'_>, blocking: Blocking<'_>) -> Lowered {
        let input = node.input(0);
        let weights = node.constant(1).expect("quantized weights are constants");
        let flip = |info: &TensorInfo| if info.data_type() == DataType::U8 { 0x80 } else { 0 };
        let signed = |stored: u8, info: &TensorInfo| (stored ^ flip(info)) as i8;
        let outputs = blocking.blocks * blocking.slices * 4;
        let params: Vec<_> = (0..outputs).map(|output| weights.info().channel_quant_params(output)).collect();
        let zeros: Vec<_> = params.iter().map(|params| signed(params.zero_point as u8, weights.info())).collect();

        let packed = self.resident.weights(weights, blocking.packing(true), || {
            let mut packed = Vec::with_capacity(blocking.weight_count());
            let mut sums = vec![0i32; blocking.filter.phase_count() * outputs];
            let stored = weights.bytes();
            blocking.arrange(true, |phase, output, position| {
                let weight = position.map_or(zeros[output], |position| signed(stored[position], weights.info()));
                sums[phase * outputs + output] += i32::from(weight) - i32::from(zeros[output]);
                packed.push(weight);
            });
            self.upload_table("weights", cast_slice(&packed)).map(|table| Weights { sums, ..table })
        })?;

        let input_zero = input.quant_params().zero_point as u8;
        let biases = node.constant(2).map(Tensor::to_i64).unwrap_or_default();
        let mut channels = Vec::<[u32; 4]>::new();
        for (slice, sums) in packed.sums.chunks(4).enumerate() {
            let output = |lane: usize| slice * 4 % outputs + lane;
            let bias = |lane| {
                biases.get(output(lane)).copied().unwrap_or(0)
                    - i64::from(signed(input_zero, input)) * i64::from(sums[lane])
            };
            channels.push(std::array::from_fn(|lane| bias(lane) as u32));
            channels
                .push(std::array::from_fn(|lane| (input.quant_params().scale * params[output(lane)].scale).to_bits()));
            channels.push(std::array::from_fn(|lane| zeros[output(lane)] as u32));
        }
        shader.count("TO_SIGNED", usize::from(flip(input)) * 0x0101_0101).named_number("zero", input_zero.into());
        shader.flag("SYMMETRIC", zeros.iter().all(|&zero| zero == 0));
        self.bind_table(shader, "weights", "Weights", packed);
        self.table(shader, "channels", "Channels", cast_slice(&channels))
    }

    /// Binds `bias`, as one row of floats.
    pub(super) fn bias(&mut self, shader: &mut Shader, node: NodeView<'_>) -> Lowered {
        let Layout { channels, .. } = self.layout(node.output(0));
        let bias = match (node.inputs.get(2), node.constant(2)) {
            (None, _) => self.floats(&vec![0.0; channels], channels)?,
            (_, Some(bias)) => self.floats(&bias.to_f32(), channels)?,
            (Some(&bias), None) => {
                let bias = self.operand(bias);
                self.aside(|lowering| lowering.reshaped(bias, channels))?
            }
        };
        shader.read("bias", bias, &DataType::F32.into());
        Ok(())
    }

    /// A constant of floats, in rows.
    pub(super) fn floats(&mut self, values: &[f32], channels: usize) -> Lowered<Operand> {
        Ok(self.constant(&Tensor::from_values([values.len() / channels, channels], values)?))
    }
}
