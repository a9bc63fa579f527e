use crate::Layer;
use crate::layers::DataLayout;

/// What an NCHW layer means: its NHWC twin, and how many of its leading operands are transposed to suit that twin.
/// The twin's result is transposed back. `None` for any other layer.
pub fn channels_last_twin(layer: &Layer) -> Option<(Layer, usize)> {
    layer.layout().filter(|&layout| layout == DataLayout::ChannelsFirst)?;
    let mut twin = layer.clone();
    *twin.layout_mut()? = DataLayout::ChannelsLast;
    let filter_too = matches!(layer, Layer::Convolution2d(_) | Layer::TransposeConvolution2d(_));
    Some((twin, 1 + usize::from(filter_too)))
}
