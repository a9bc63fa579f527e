use super::operands::{counts, dims, weighted};
use super::window::Window;
use super::{Clamp, DataLayout, Infer, Inferred, Operands};
use crate::dynamic::{agree, may_divide};
use crate::{NodeView, Size, TensorInfo};

descriptor! {
    /// Operands: input, filter, \[bias\]. The filter is OHWI, or OIHW with the channels first. A filter with fewer
    /// input channels than the input makes a grouped convolution.
    ///
    /// An 8-bit filter with a float input is dynamic-range quantization.
    Convolution2d {;
        /// Zeros before and after each axis: `[[top, bottom], [left, right]]`.
        1 => padding: [[Size; 2]; 2] as [[impl Into<Size>; 2]; 2] = [[0.into(); 2]; 2],
        /// The stride.
        2 => stride: [usize; 2] = [1; 2],
        /// The dilation: the distance between the kernel's taps.
        3 => dilation: [usize; 2] = [1; 2],
        /// The layout of input, filter and result.
        4 => layout: DataLayout = DataLayout::ChannelsLast,
        /// The range of the result.
        5 => clamp: Clamp = Clamp::NONE,
    }
}

impl Infer for Convolution2d {
    fn infer(&self, operands: &Operands<'_>) -> Inferred {
        let ([input, filter], bias) = operands.with_optional()?;
        let [batch, height, width, channels] = self.layout.dims("input", input)?;
        let [outputs, rows, columns, filter_channels] = counts("filter", filter, self.layout.dims("filter", filter)?)?;
        weighted(input, filter, 0, bias)?;
        self.clamp.check()?;
        require!(
            channels != 0 && may_divide(filter_channels, channels),
            "filter has {filter_channels} input channels, input has {channels}"
        );
        let groups = channels.fixed().map_or(1, |channels| channels / filter_channels);
        require!(outputs % groups == 0, "{outputs} output channels do not divide into {groups} groups");
        let window =
            Window { size: [rows, columns], stride: self.stride, dilation: self.dilation, padding: self.padding };
        operands.float_or_quantized(
            self.layout.write(batch, &window.positions([height, width], operands)?, outputs.into()),
            input,
        )
    }

    fn multiply_adds(&self, node: NodeView<'_>) -> u64 {
        filter_per_result(node.input(1), 0, node.output(0))
    }
}

descriptor! {
    /// Operands: input, filter, \[bias\]. The filter is `[1, height, width, channels × multiplier]` in either layout.
    DepthwiseConvolution2d {;
        /// Zeros before and after each axis: `[[top, bottom], [left, right]]`.
        1 => padding: [[Size; 2]; 2] as [[impl Into<Size>; 2]; 2] = [[0.into(); 2]; 2],
        /// The stride.
        2 => stride: [usize; 2] = [1; 2],
        /// The dilation: the distance between the kernel's taps.
        3 => dilation: [usize; 2] = [1; 2],
        /// The layout of input and result.
        4 => layout: DataLayout = DataLayout::ChannelsLast,
        /// The range of the result.
        5 => clamp: Clamp = Clamp::NONE,
    }
}

impl Infer for DepthwiseConvolution2d {
    fn infer(&self, operands: &Operands<'_>) -> Inferred {
        let ([input, filter], bias) = operands.with_optional()?;
        let [batch, height, width, channels] = self.layout.dims("input", input)?;
        let [one, rows, columns, outputs] = counts("filter", filter, dims("filter", filter)?)?;
        weighted(input, filter, 3, bias)?;
        self.clamp.check()?;
        require!(one == 1 && may_divide(channels, outputs), "filter {filter} does not fit {channels} input channels");
        let window =
            Window { size: [rows, columns], stride: self.stride, dilation: self.dilation, padding: self.padding };
        operands.float_or_quantized(
            self.layout.write(batch, &window.positions([height, width], operands)?, outputs.into()),
            input,
        )
    }

    fn multiply_adds(&self, node: NodeView<'_>) -> u64 {
        filter_per_result(node.input(1), 3, node.output(0))
    }
}

descriptor! {
    /// Spreads each input pixel over a window of the result. Operands: input, filter, \[bias\], as for
    /// [`Convolution2d`].
    TransposeConvolution2d {;
        /// What is cut from the result before and after each axis.
        1 => padding: [[Size; 2]; 2] as [[impl Into<Size>; 2]; 2] = [[0.into(); 2]; 2],
        /// The stride: the distance in the result between neighbouring input pixels.
        2 => stride: [usize; 2] = [1; 2],
        /// The result's height and width. If given, it takes the place of the padding after each axis.
        3 => output_size: Option<[Size; 2]> as Option<[usize; 2]> = None,
        /// The layout of input, filter and result.
        4 => layout: DataLayout = DataLayout::ChannelsLast,
        /// The range of the result.
        5 => clamp: Clamp = Clamp::NONE,
    }
}

impl Infer for TransposeConvolution2d {
    fn infer(&self, operands: &Operands<'_>) -> Inferred {
        let ([input, filter], bias) = operands.with_optional()?;
        let [batch, height, width, channels] = self.layout.dims("input", input)?;
        let [outputs, rows, columns, filter_channels] = counts("filter", filter, self.layout.dims("filter", filter)?)?;
        weighted(input, filter, 0, bias)?;
        self.clamp.check()?;
        require!(agree(filter_channels, channels), "filter has {filter_channels} input channels, input has {channels}");
        Window { size: [rows, columns], stride: self.stride, dilation: [1; 2], padding: self.padding }.check()?;
        let natural = |axis: usize, input: Size, kernel: usize| {
            let ([before, after], spread) = (self.padding[axis], (input - 1).max(0) * self.stride[axis] + kernel);
            operands.size((spread - before - after).max(0))
        };
        let size = self.output_size.unwrap_or([natural(0, height, rows)?, natural(1, width, columns)?]);
        operands.float_or_quantized(self.layout.write(batch, &size, outputs.into()), input)
    }

    fn multiply_adds(&self, node: NodeView<'_>) -> u64 {
        filter_per_result(node.input(1), if self.layout == DataLayout::ChannelsLast { 3 } else { 1 }, node.input(0))
    }
}

descriptor! {
    /// Operands: input, filter, \[bias\]. The filter is DHWIO in either layout.
    Convolution3d {;
        /// Zeros before and after depth, height and width.
        1 => padding: [[Size; 2]; 3] as [[impl Into<Size>; 2]; 3] = [[0.into(); 2]; 3],
        /// The stride.
        2 => stride: [usize; 3] = [1; 3],
        /// The dilation: the distance between the kernel's taps.
        3 => dilation: [usize; 3] = [1; 3],
        /// The layout of input and result.
        4 => layout: DataLayout = DataLayout::ChannelsLast,
        /// The range of the result.
        5 => clamp: Clamp = Clamp::NONE,
    }
}

impl Infer for Convolution3d {
    fn infer(&self, operands: &Operands<'_>) -> Inferred {
        let ([input, filter], bias) = operands.with_optional()?;
        let [batch, extent @ .., channels] = self.layout.dims::<5>("input", input)?;
        let [size @ .., filter_channels, outputs] = counts("filter", filter, dims::<5>("filter", filter)?)?;
        weighted(input, filter, 4, bias)?;
        self.clamp.check()?;
        require!(agree(filter_channels, channels), "filter has {filter_channels} input channels, input has {channels}");
        let window = Window { size, stride: self.stride, dilation: self.dilation, padding: self.padding };
        operands
            .float_or_quantized(self.layout.write(batch, &window.positions(extent, operands)?, outputs.into()), input)
    }

    fn multiply_adds(&self, node: NodeView<'_>) -> u64 {
        filter_per_result(node.input(1), 4, node.output(0))
    }
}

/// The multiply-adds when each element of `result` takes one slice of the filter across `axis`.
#[expect(clippy::disallowed_methods, reason = "only fixed layers are counted")]
pub(super) fn filter_per_result(filter: &TensorInfo, axis: usize, result: &TensorInfo) -> u64 {
    (filter.elements() / filter.shape()[axis]) as u64 * result.elements() as u64
}
