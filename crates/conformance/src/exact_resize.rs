//! The second right answer for an int8 bilinear resize.
//!
//! LiteRT's reference kernel, and so `cpu-ref`, rounds the stride between samples to 1/1024 of a pixel. The error adds
//! up along an axis. XNNPACK, which LiteRT uses by default, samples the exact positions.

use ulna_core::layers::ResizeMethod;
use ulna_core::{BackendError, DataType, Graph, Layer, NodeView, Tensor};

pub fn applies(node: NodeView<'_>) -> bool {
    matches!(node.layer(), Layer::Resize(layer) if layer.method == ResizeMethod::Bilinear)
        && node.input(0).data_type() == DataType::I8
}

/// Like [`ulna_cpu_ref::evaluate`], but such a resize works on dequantized values.
pub fn evaluate(node: NodeView<'_>, operands: &[&Tensor]) -> Result<Vec<Tensor>, BackendError> {
    if !applies(node) {
        return ulna_cpu_ref::evaluate(node, operands);
    }
    let (mut graph, floats) = (Graph::new(), operands[0].encode(DataType::F32)?);
    let input = graph.input("", floats.info().clone());
    graph.add(node.layer().clone(), &[input])?;
    let resized = ulna_cpu_ref::evaluate(graph.node(0), &[&floats])?;
    Ok(vec![resized[0].encode(node.output(0).encoding().clone())?])
}

#[cfg(test)]
mod tests {
    use ulna_core::layers::Resize;
    use ulna_core::{Encoding, TensorInfo};

    use super::*;
    use crate::{Case, Precision, Tolerance};

    #[test]
    fn either_answer_passes_and_no_third() {
        let info = TensorInfo::new([1, 1, 256, 1], Encoding::quantized(DataType::I8, 1.0, 0)).unwrap();
        let mut graph = Graph::new();
        let x = graph.input("x", info.clone());
        let y = graph.add(Resize::new(ResizeMethod::Bilinear, [1, 1920]), &[x]).unwrap();
        graph.output("y", y).unwrap();
        let stripes = Tensor::from_f32(info, &[-100.0, 100.0].repeat(128)).unwrap();
        let exact = evaluate(graph.node(0), &[&stripes]).unwrap();
        // Column 1899 lies a fifth of the way from pixel 253 to pixel 254.
        assert_eq!(exact[0].to_i64()[1899], 60);

        let (precision, tolerance) = (Precision::I8, Tolerance::LAYER);
        let case = Case { name: String::new(), kind: "Resize", precision, graph, inputs: vec![stripes], tolerance };
        let mut outputs = case.reference().unwrap();
        assert!(tolerance.check(&outputs, &exact).is_err());
        case.check(&exact).unwrap();
        case.check(&outputs).unwrap();
        outputs[0].bytes_mut()[0] ^= 4;
        assert!(case.check(&outputs).is_err());
    }
}
