//! The architectures.

use anyhow::Result;
use ulna::ValueId;
use ulna::layers::*;

use super::builder::{Build, Builder};

#[derive(Clone, Copy, clap::ValueEnum)]
#[value(rename_all = "snake_case")]
pub enum Architecture {
    DsCnn,
    MobilenetV1,
    MobilenetV2,
    Resnet18,
    Transformer,
}

impl Architecture {
    pub(super) fn build(self) -> Build {
        match self {
            Self::DsCnn => ds_cnn,
            Self::MobilenetV1 => mobilenet_v1,
            Self::MobilenetV2 => mobilenet_v2,
            Self::Resnet18 => resnet18,
            Self::Transformer => transformer,
        }
    }
}

impl std::fmt::Display for Architecture {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(clap::ValueEnum::to_possible_value(self).expect("none is hidden").get_name())
    }
}

const IMAGE: &[usize] = &[1, 224, 224, 3];

/// A keyword spotter, at the sizes of MLPerf Tiny's.
fn ds_cnn(net: &mut Builder) -> Result<ValueId> {
    let spectrogram = net.input(&[1, 49, 10, 1])?;
    let mut x = net.convolution(spectrogram, 64, 5, 2, Clamp::RELU)?;
    for _ in 0..4 {
        x = net.depthwise(x, 1)?;
        x = net.convolution(x, 64, 1, 1, Clamp::RELU)?;
    }
    classifier(net, x, 12)
}

fn mobilenet_v1(net: &mut Builder) -> Result<ValueId> {
    let image = net.input(IMAGE)?;
    let mut x = net.convolution(image, 32, 3, 2, Clamp::RELU6)?;
    for (channels, blocks, stride) in [(64, 1, 1), (128, 2, 2), (256, 2, 2), (512, 6, 2), (1024, 2, 2)] {
        for block in 0..blocks {
            x = net.depthwise(x, if block == 0 { stride } else { 1 })?;
            x = net.convolution(x, channels, 1, 1, Clamp::RELU6)?;
        }
    }
    classifier(net, x, 1000)
}

fn mobilenet_v2(net: &mut Builder) -> Result<ValueId> {
    let image = net.input(IMAGE)?;
    let mut x = net.convolution(image, 32, 3, 2, Clamp::RELU6)?;
    x = net.depthwise(x, 1)?;
    x = net.convolution(x, 16, 1, 1, Clamp::NONE)?;
    for (channels, blocks, stride) in [(24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1)] {
        for block in 0..blocks {
            let mut y = net.convolution(x, 6 * net.channels(x), 1, 1, Clamp::RELU6)?;
            y = net.depthwise(y, if block == 0 { stride } else { 1 })?;
            y = net.convolution(y, channels, 1, 1, Clamp::NONE)?;
            x = if block == 0 { y } else { sum(net, x, y, Clamp::NONE)? };
        }
    }
    x = net.convolution(x, 1280, 1, 1, Clamp::RELU6)?;
    classifier(net, x, 1000)
}

fn resnet18(net: &mut Builder) -> Result<ValueId> {
    let image = net.input(IMAGE)?;
    let mut x = net.convolution(image, 64, 7, 2, Clamp::RELU)?;
    x = net.add(Pooling2d::new(PoolingAlgorithm::Max, [3, 3]).stride([2, 2]).padding(net.same(x, 3, 2)), &[x])?;
    for channels in [64, 64, 128, 128, 256, 256, 512, 512] {
        let stride = channels / net.channels(x);
        let mut y = net.convolution(x, channels, 3, stride, Clamp::RELU)?;
        y = net.convolution(y, channels, 3, 1, Clamp::NONE)?;
        if stride > 1 {
            x = net.convolution(x, channels, 1, stride, Clamp::NONE)?;
        }
        x = sum(net, x, y, Clamp::RELU)?;
    }
    classifier(net, x, 1000)
}

/// Attention and feed-forward layers at the sizes of MiniLM, for 128 tokens, without the normalizations.
fn transformer(net: &mut Builder) -> Result<ValueId> {
    let (tokens, heads, head_size) = (128, 12, 32);
    let swap = || Transpose::new(vec![0, 2, 1, 3]);
    let mut x = net.input(&[1, tokens, heads * head_size])?;
    for _ in 0..6 {
        let mut project = || {
            let all = net.dense(x, heads * head_size, Clamp::NONE)?;
            let split = net.add(Reshape::new(vec![1, tokens, heads, head_size]), &[all])?;
            net.add(swap(), &[split])
        };
        let (queries, keys, values) = (project()?, project()?, project()?);
        let mut y = net.add(BatchMatMul::new().transpose_y(true), &[queries, keys])?;
        y = net.softmax(y, 1.0 / (head_size as f32).sqrt())?;
        y = net.add(BatchMatMul::new(), &[y, values])?;
        y = net.add(swap(), &[y])?;
        y = net.add(Reshape::new(vec![1, tokens, heads * head_size]), &[y])?;
        y = net.branch(y, heads * head_size)?;
        x = sum(net, x, y, Clamp::NONE)?;
        y = net.dense(x, 4 * heads * head_size, Clamp::RELU)?;
        y = net.branch(y, heads * head_size)?;
        x = sum(net, x, y, Clamp::NONE)?;
    }
    Ok(x)
}

fn sum(net: &mut Builder, a: ValueId, b: ValueId, clamp: Clamp) -> Result<ValueId> {
    net.add(ElementwiseBinary::new(BinaryOperation::Add).clamp(clamp), &[a, b])
}

/// It ends with the logits, since in int8 the shares of a thousand classes would all be zero, whatever went wrong.
fn classifier(net: &mut Builder, features: ValueId, classes: usize) -> Result<ValueId> {
    let pooled = net.add(Reduce::new(ReduceOperation::Mean).axes(Some(vec![1, 2])), &[features])?;
    net.dense(pooled, classes, Clamp::NONE)
}
