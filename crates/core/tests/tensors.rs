//! Tensors, and the rules of a graph that are not those of one layer.

use ulna_core::layers::{Activation, TopK};
use ulna_core::{Buffer, DataType, Encoding, Error, Graph, Network, QuantParams, Quantization, Tensor, TensorInfo};

#[test]
fn quantizing_rounds_halves_away_from_zero_and_saturates() -> Result<(), Error> {
    let info = TensorInfo::new([5], Encoding::quantized(DataType::I8, 0.5, 10))?;
    let tensor = Tensor::from_f32(info, &[0.25, -0.25, 1.2, 1e9, f32::NEG_INFINITY])?;
    assert_eq!(tensor.values::<i8>()?, [11, 9, 12, 127, -128]);
    assert_eq!(tensor.to_f32(), [0.5, -0.5, 1.0, 58.5, -69.0]);
    Ok(())
}

#[test]
fn a_whole_tensor_is_rounded_as_each_of_its_numbers_is() -> Result<(), Error> {
    let halves = (-40_000..40_000).step_by(7).chain(-300..300).map(|whole| whole as f32 + 0.5);
    let near_halves = halves.flat_map(|half| [half.next_down(), half, half.next_up()]);
    let odd = [0.0, -0.0, 1e-45, -1e-45, 1e30, f32::INFINITY, f32::NEG_INFINITY, f32::NAN];
    let floats: Vec<_> = near_halves.chain(odd).collect();
    for (data_type, zero_point) in [(DataType::I8, -128), (DataType::U8, 131), (DataType::I16, 0), (DataType::I32, 5)] {
        for scale in [1.0, 0.25, 0.0173, 0.0] {
            let params = QuantParams { scale, zero_point };
            let info = TensorInfo::new([floats.len()], Encoding::quantized(data_type, scale, zero_point))?;
            let tensor = Tensor::from_f32(info, &floats)?;
            let stored: Vec<_> = floats.iter().map(|&float| params.quantize(float, data_type)).collect();
            assert!(tensor.to_i64() == stored, "{data_type} on {params:?}");
            assert!(tensor.to_f32().into_iter().eq(stored.into_iter().map(|stored| params.dequantize(stored))));
        }
    }
    Ok(())
}

#[test]
fn scales_per_channel_lie_along_their_axis() -> Result<(), Error> {
    let floats = |axis| {
        let params = [1.0, 10.0].map(|scale| QuantParams { scale, zero_point: 0 });
        let info = TensorInfo::new([2, 2], Encoding::with(DataType::I8, Quantization::per_channel(axis, params)))?;
        Tensor::new(info, &[1i8, 2, 3, 4]).map(|tensor| tensor.to_f32())
    };
    assert_eq!(floats(0)?, [1.0, 2.0, 30.0, 40.0]);
    assert_eq!(floats(1)?, [1.0, 20.0, 3.0, 40.0]);
    Ok(())
}

#[test]
fn writing_to_a_shared_tensor_leaves_the_others_alone() -> Result<(), Error> {
    let original = Tensor::from_buffer(TensorInfo::new([2], DataType::I32)?, vec![1, 0, 0, 0, 2, 0, 0, 0].into())?;
    let mut copy = original.clone();
    assert_eq!(copy.bytes().as_ptr(), original.bytes().as_ptr());
    copy.values_mut::<i32>()?[0] = 7;
    assert_eq!((original.to_i64(), copy.to_i64()), (vec![1, 2], vec![7, 2]));
    Ok(())
}

#[test]
fn unaligned_bytes_read_as_aligned_ones_do() -> Result<(), Error> {
    for start in 0..4 {
        let bytes = Buffer::from([vec![0; start], vec![1, 2, 0, 0]].concat()).slice(start..start + 4).unwrap();
        assert_eq!(Tensor::from_buffer(TensorInfo::new([], DataType::I32)?, bytes)?.values::<i32>()?, [513]);
    }
    Ok(())
}

#[test]
fn misuse_is_an_error_that_says_why() -> Result<(), Error> {
    let pair = Tensor::from_values([2], &[1.0f32, 2.0])?;
    let (mut graph, mut other) = (Graph::new(), Graph::new());
    let state = graph.state("s", pair.clone())?;
    let input = graph.input("x", TensorInfo::new([3], DataType::F32)?);
    other.state("s", Tensor::from_values([2], &[0.0f32; 2])?)?;
    let outcomes = [
        TensorInfo::new([1; 9], DataType::F32).map(drop),
        TensorInfo::new([0, 1 << 20, 1 << 20], DataType::F32).map(drop),
        TensorInfo::new([1], Encoding::quantized(DataType::F32, 1.0, 0)).map(drop),
        TensorInfo::new([1], Encoding::quantized(DataType::U8, f32::NAN, 0)).map(drop),
        TensorInfo::new([1], Encoding::quantized(DataType::U8, 1.0, -1)).map(drop),
        TensorInfo::new([3], Encoding::with(DataType::I8, Quantization::per_channel(0, [QuantParams::UNIT; 2])))
            .map(drop),
        Tensor::from_values([3], &[1, 2]).map(drop),
        Tensor::from_buffer(pair.info().clone(), vec![0; 7].into()).map(drop),
        pair.values::<i32>().map(drop),
        graph.add(TopK::new(1), &[input]).map(drop),
        graph.add_as(Activation::relu(), &[input], DataType::I32).map(drop),
        graph.state("s", pair).map(drop),
        graph.update_state(state, input),
        other.add(Activation::relu(), &[input]).map(drop),
        Network::from(graph.clone()).add_signature("main", Graph::new()),
        Network::from(graph.clone()).add_signature("other", other),
    ];
    assert_eq!(graph.nodes().len(), 0, "a refused layer leaves nothing behind");
    insta::assert_snapshot!(outcomes.map(|outcome| outcome.unwrap_err().to_string()).join("\n"));
    Ok(())
}

#[test]
fn a_graph_can_be_cut_back_to_what_it_was() -> Result<(), ulna_core::Error> {
    let mut graph = ulna_core::Graph::new();
    let x = graph.input("x", TensorInfo::new([2], DataType::F32)?);
    let kept = graph.state("kept", Tensor::from_values([2], &[0.0f32; 2])?)?;
    let y = graph.add(ulna_core::layers::Activation::relu(), &[x])?;
    graph.output("y", y)?;
    let before = graph.clone();
    for within_the_layer in [0, 1] {
        let halves = graph.add_node("", ulna_core::layers::Splitter::along(&[2], 0, &[1, 1]), &[y], &[])?;
        let gone = graph.state("gone", Tensor::from_values([2], &[0.0f32; 2])?)?;
        graph.input("z", TensorInfo::new([2], DataType::F32)?);
        graph.update_state(kept, gone)?;
        graph.output("half", halves[0])?;
        graph.truncate(before.value_count() + within_the_layer);
        assert_eq!(graph, before);
    }
    Ok(())
}
