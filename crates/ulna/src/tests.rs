//! What the front door adds to the crates behind it.

use crate::{Error, Limit, Limits, Loader, Model, load, read_file, save};

const SAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../cli/sample/digits.tflite");

fn answer(model: Model) -> Result<Vec<u8>, Error> {
    let mut session = model.session()?;
    session
        .input_mut(&model.inputs()[0].name)?
        .set_f32(&(0..784).map(|at| (at % 9) as f32 / 9.0).collect::<Vec<_>>())?;
    session.run()?;
    Ok(session.output(0)?.bytes().into())
}

#[test]
fn a_saved_model_is_known_by_its_contents_and_keeps_its_shapes() -> anyhow::Result<()> {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("misnamed.tflite");
    save(&Loader::new().parse(read_file(SAMPLE)?)?, &path)?;
    assert_eq!(answer(load(&path)?)?, answer(load(SAMPLE)?)?);

    let signature = Loader::new().describe(&read_file(&path)?)?.remove(0);
    let input = &signature.inputs[0];
    assert_eq!(input.dynamic_axes(), [false; 4]);
    let loader = Loader::new().signature(&signature.name);
    loader.clone().input_shape(&input.name, [1, 28, 28, 1]).load(&path)?;
    assert!(matches!(
        loader.clone().input_shape(&input.name, [2, 28, 28, 1]).load(&path),
        Err(Error::FixedShape { .. })
    ));
    assert!(loader.input_shape("other", [1]).load(&path).unwrap_err().to_string().starts_with("there is no input"));

    let mut limits = Limits::default();
    limits.layers = 1;
    for file in [&path, &SAMPLE.into()] {
        let refusal = Loader::new().limits(limits).parse(read_file(file)?).unwrap_err();
        assert_eq!(refusal.limit(), Some(Limit::Layers), "{refusal}");
    }
    let network = Loader::new().parse(read_file(SAMPLE)?)?;
    assert_eq!(Loader::new().limits(limits).compile(network).unwrap_err().limit(), Some(Limit::Layers));
    Ok(())
}

#[test]
fn a_limit_that_is_met_in_reading_a_file_again_is_named() -> anyhow::Result<()> {
    use ulna_runtime::Source;

    let mut source = crate::formats::FileSource {
        last_rows: Vec::new(),
        format: &crate::tflite::FORMAT,
        data: read_file(SAMPLE)?.into(),
        options: Default::default(),
    };
    source.options.limits.layers = 1;
    let signature = Loader::new().describe(&source.data.bytes)?.remove(0);
    let refusal = source.graph(&signature.name, &[signature.inputs[0].info.shape()]).unwrap_err();
    assert_eq!(refusal.limit(), Some(Limit::Layers), "{refusal}");
    Ok(())
}

#[cfg(feature = "ndarray")]
#[test]
fn arrays_go_in_and_out_whatever_their_strides() -> anyhow::Result<()> {
    use crate::{DataType, Encoding, Tensor, TensorInfo};
    use ndarray::array;

    let floats = array![[0.0f32, 1.0], [0.5, -1.0], [2.0, 100.0]];
    assert_eq!(Tensor::from_array(floats.t())?.values::<f32>()?, [0.0, 0.5, 2.0, 1.0, -1.0, 100.0]);

    let mut tensor = Tensor::zeros(TensorInfo::new([1, 2, 3], Encoding::quantized(DataType::I8, 0.5, 1))?)?;
    tensor.set_array_f32(floats.t())?;
    assert_eq!(tensor.view::<i8>()?, array![[[1, 2, 5], [3, -1, 127]]].into_dyn());
    tensor.view_mut::<i8>()?[[0, 1, 2]] = 7;
    assert_eq!(tensor.to_array_f32(), array![[[0.0, 0.5, 2.0], [1.0, -1.0, 3.0]]].into_dyn());

    let refusal = tensor.set_array_f32(&floats).unwrap_err();
    assert_eq!(refusal.to_string(), "expected an array of shape [1,2,3], found [3, 2]");
    assert!(tensor.set_array(floats.t()).is_err() && tensor.view::<u8>().is_err());
    Ok(())
}
