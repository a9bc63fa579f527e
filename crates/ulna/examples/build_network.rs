//! Builds a small detector of dark patches in code, and saves it for the `detect` example:
//! `cargo run -p ulna --example build_network patches.ulna`

use anyhow::{Context, Result};
use ulna::layers::{Convolution2d, DetectionPostProcess, Pooling2d, PoolingAlgorithm, Reshape};
use ulna::{DataType, Graph, Tensor, TensorInfo};

/// The image is cut into this many cells each way, of `CELL` pixels.
const CELLS: usize = 4;
const CELL: usize = 8;

fn main() -> Result<()> {
    let path = std::env::args_os().nth(1).context("usage: build_network OUT.ulna")?;
    let mut graph = Graph::new();
    let image = graph.input("image", TensorInfo::new([1, CELLS * CELL, CELLS * CELL, 3], DataType::F32)?);

    // A cell's score is its darkness: 1 where pixels are -1, and 0 where they are 1.
    let filter = graph.constant(Tensor::from_values([1, 1, 1, 3], &[-1.0f32 / 6.0; 3])?);
    let bias = graph.constant(Tensor::from_values([1], &[0.5f32])?);
    let darkness = graph.add(Convolution2d::new(), &[image, filter, bias])?;
    let cells = graph.add(Pooling2d::new(PoolingAlgorithm::Average, [CELL; 2]).stride([CELL; 2]), &[darkness])?;
    let scores = graph.add(Reshape::new(vec![1, CELLS * CELLS, 1]), &[cells])?;

    // Each cell is an anchor: the centre's y and x, the height and the width. The boxes are the anchors, unmoved.
    let anchor = |at: usize| [(at / CELLS) as f32 + 0.5, (at % CELLS) as f32 + 0.5, 1.0, 1.0];
    let anchors: Vec<_> = (0..CELLS * CELLS).flat_map(anchor).map(|cells| cells / CELLS as f32).collect();
    let anchors = graph.constant(Tensor::from_values([CELLS * CELLS, 4], &anchors)?);
    let offsets = graph.constant(Tensor::zeros(TensorInfo::new([1, CELLS * CELLS, 4], DataType::F32)?)?);
    let best_three = DetectionPostProcess::new(1, 3).score_threshold(0.1);
    let results = graph.add_node("detection", best_three, &[offsets, scores, anchors], &[])?;
    for (name, result) in ["boxes", "classes", "scores", "count"].into_iter().zip(results) {
        graph.output(name, result)?;
    }

    print!("{graph}");
    Ok(ulna::save(&graph.into(), path)?)
}
