//! Layers that trade space, batch and channels for each other.

use super::operands::axis;
use super::{DataLayout, Infer, Inferred, Movement, Operands};
use crate::dynamic::may_divide;
use crate::{Size, TensorInfo};

descriptor! {
    /// Moves each square of pixels into the channels of one pixel.
    SpaceToDepth {
        /// The side of the square.
        1 => block_size: usize;
        /// The layout of input and result.
        2 => layout: DataLayout = DataLayout::ChannelsLast,
    }
}

impl Infer for SpaceToDepth {
    fn movement(&self) -> Option<Movement> {
        Some(Movement::Whole)
    }

    fn infer(&self, operands: &Operands<'_>) -> Inferred {
        let [input] = operands.exactly()?;
        let block = self.block_size;
        let [batch, height, width, channels] = self.layout.dims("input", input)?;
        require!(may_divide(block, height) && may_divide(block, width), "{input} is not made of blocks of {block}");
        let size = [operands.size(height / block)?, operands.size(width / block)?];
        operands.moved(self.layout.write(batch, &size, operands.size(channels * block * block)?), input)
    }
}

descriptor! {
    /// The inverse of [`SpaceToDepth`].
    DepthToSpace {
        /// The side of the square.
        1 => block_size: usize;
        /// The layout of input and result.
        2 => layout: DataLayout = DataLayout::ChannelsLast,
    }
}

impl Infer for DepthToSpace {
    fn movement(&self) -> Option<Movement> {
        Some(Movement::Whole)
    }

    fn infer(&self, operands: &Operands<'_>) -> Inferred {
        let [input] = operands.exactly()?;
        let block = self.block_size;
        let [batch, height, width, channels] = self.layout.dims("input", input)?;
        let area = block.saturating_mul(block);
        require!(may_divide(area, channels), "{channels} channels do not fill blocks of {block} by {block}");
        let size = [operands.size(height * block)?, operands.size(width * block)?];
        operands.moved(self.layout.write(batch, &size, operands.size(channels / area)?), input)
    }
}

descriptor! {
    /// Pads the spatial axes with zeros, then makes a batch entry of each position within a block.
    SpaceToBatchNd {
        /// The block's size along each spatial axis.
        1 => block_shape: Vec<usize>,
        /// Zeros before and after each spatial axis.
        2 => padding: Vec<[Size; 2]> as Vec<[usize; 2]>;
        /// The layout of input and result.
        3 => layout: DataLayout = DataLayout::ChannelsLast,
    }
}

impl Infer for SpaceToBatchNd {
    fn infer(&self, operands: &Operands<'_>) -> Inferred {
        let [input] = operands.exactly()?;
        let (mut batch, mut extent, channels) = spatial(self.layout, input, &self.block_shape, &self.padding)?;
        for ((dim, &block), &[before, after]) in extent.iter_mut().zip(&self.block_shape).zip(&self.padding) {
            let padded = operands.size(*dim + before + after)?;
            require!(may_divide(block, padded), "a padded axis of {padded} is not made of blocks of {block}");
            (*dim, batch) = (operands.size(padded / block)?, operands.size(batch * block)?);
        }
        operands.moved(self.layout.write(batch, &extent, channels), input)
    }
}

descriptor! {
    /// The inverse of [`SpaceToBatchNd`].
    BatchToSpaceNd {
        /// The block's size along each spatial axis.
        1 => block_shape: Vec<usize>,
        /// What is cut off before and after each spatial axis.
        2 => crops: Vec<[Size; 2]> as Vec<[usize; 2]>;
        /// The layout of input and result.
        3 => layout: DataLayout = DataLayout::ChannelsLast,
    }
}

impl Infer for BatchToSpaceNd {
    fn movement(&self) -> Option<Movement> {
        Some(Movement::Whole)
    }

    fn infer(&self, operands: &Operands<'_>) -> Inferred {
        let [input] = operands.exactly()?;
        let (mut batch, mut extent, channels) = spatial(self.layout, input, &self.block_shape, &self.crops)?;
        for ((dim, &block), &[before, after]) in extent.iter_mut().zip(&self.block_shape).zip(&self.crops) {
            require!(may_divide(block, batch), "the batch of {input} is not made of blocks of {:?}", self.block_shape);
            let cropped = operands.size(*dim * block - before - after);
            *dim = cropped.map_err(|_| format!("crops {:?} are too large", self.crops))?;
            batch = operands.size(batch / block)?;
        }
        operands.moved(self.layout.write(batch, &extent, channels), input)
    }
}

/// The batch, the spatial dimensions and the channels of an input that is cut into blocks.
fn spatial(
    layout: DataLayout,
    input: &TensorInfo,
    block: &[usize],
    margins: &[[Size; 2]],
) -> Result<(Size, Vec<Size>, Size), String> {
    require!(!block.contains(&0) && margins.len() == block.len(), "block {block:?} does not fit {margins:?}");
    match *layout.read(input) {
        [batch, ref extent @ .., channels] if extent.len() == block.len() => Ok((batch, extent.to_vec(), channels)),
        _ => Err(format!("block {block:?} does not fit {input}")),
    }
}

descriptor! {
    /// Deals out the channels of several groups in turn, as ShuffleNet does.
    ChannelShuffle {
        /// The number of groups.
        1 => groups: usize,
        /// The axis of the channels.
        2 => axis: i32;
    }
}

impl Infer for ChannelShuffle {
    fn movement(&self) -> Option<Movement> {
        Some(Movement::Whole)
    }

    fn infer(&self, operands: &Operands<'_>) -> Inferred {
        let [input] = operands.exactly()?;
        let channels = input.dims()[axis(input, self.axis)?];
        let groups = self.groups;
        require!(may_divide(groups, channels), "{channels} channels do not divide into {groups} groups");
        operands.moved(input.dims(), input)
    }
}
