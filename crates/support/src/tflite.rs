//! TFLite's metadata.

use flatbuffers::{Vector, VerifierOptions};

use crate::detections::{BoxForm, BoxLayout};
use crate::metadata_generated::{self as schema, FileUse};
use crate::{Error, Labels, Metadata, Normalization, Role, TensorMetadata, roles};

type Files<'a> = &'a [(&'a str, &'a [u8])];

/// Adds what the entry says. What the graph has shown stands.
pub(crate) fn read_into(metadata: &mut Metadata, bytes: &[u8], files: Files<'_>) -> Result<(), Error> {
    let bounds = VerifierOptions { max_apparent_size: bytes.len().saturating_mul(16), ..VerifierOptions::default() };
    let about = schema::root_as_about_with_opts(&bounds, bytes).map_err(|fault| {
        Error::Damaged(format!(
            "the model's metadata is damaged: {}",
            fault.to_string().lines().next().unwrap_or_default()
        ))
    })?;
    let texts = [about.name(), about.description(), about.version(), about.author(), about.license()].map(text);
    let keys = ["name", "description", "version", "author", "license"];
    metadata.about = keys.into_iter().zip(texts).filter(|(_, text)| !text.is_empty()).collect();

    let Some(main) = about.subgraphs().into_iter().flatten().next() else { return Ok(()) };
    // A file is read once, however many tensors name it.
    let mut unread = files.to_vec();
    for (tensors, ports) in [(&mut metadata.inputs, main.inputs()), (&mut metadata.outputs, main.outputs())] {
        // Otherwise they are those of another signature.
        let ports = ports.filter(|ports| ports.len() == tensors.len());
        tensors
            .iter_mut()
            .zip(ports.into_iter().flatten())
            .for_each(|(tensor, port)| read_port(tensor, port, &mut unread));
    }
    Ok(())
}

fn read_port(tensor: &mut TensorMetadata, port: schema::Port<'_>, unread: &mut Vec<(&str, &[u8])>) {
    tensor.description = text(port.description());
    let content = port.content();
    let (audio, boxes) = (content.and_then(|it| it.kind_as_audio()), content.and_then(|it| it.kind_as_boxes()));
    let image = content.and_then(|it| it.kind_as_image());
    let declared = image.map(|_| Role::Image).or(audio.map(|_| Role::Audio)).or(boxes.map(|_| Role::Boxes));
    tensor.role = tensor.role.or(declared).or_else(|| roles::by_name(&text(port.name())));
    tensor.boxes = tensor.boxes.or_else(|| box_layout(boxes?));
    tensor.sample_rate = audio.map(|audio| audio.sample_rate()).filter(|&rate| rate > 0);

    let step = port.steps().into_iter().flatten().find_map(|step| step.kind_as_normalize());
    let numbers = |list: Option<Vector<'_, f32>>| Vec::from_iter(list.into_iter().flatten());
    tensor.normalization = step.map(|step| Normalization::new(numbers(step.mean()), numbers(step.deviation())));

    let is_labels =
        |file: &schema::Attachment<'_>| matches!(file.use_(), FileUse::LabelsOfPositions | FileUse::LabelsOfValues);
    let name = port.files().into_iter().flatten().find(is_labels).map(|file| text(file.name()));
    let file = name.and_then(|name| unread.iter().position(|file| file.0 == name));
    tensor.labels = file.and_then(|file| Labels::read(unread.swap_remove(file).1).ok());
}

fn box_layout(boxes: schema::Boxes<'_>) -> Option<BoxLayout> {
    let form = match boxes.form() {
        schema::BoxForm::Corners => BoxForm::Corners,
        schema::BoxForm::CornerAndSize => BoxForm::CornerAndSize,
        schema::BoxForm::CentreAndSize => BoxForm::CentreAndSize,
        _ => return None,
    };
    let positions = Vec::from_iter(boxes.positions().into_iter().flatten().map(|position| position as usize % 4));
    Some(BoxLayout { form, positions: positions.try_into().unwrap_or([0, 1, 2, 3]), in_pixels: boxes.in_pixels() })
}

fn text(bytes: Option<Vector<'_, u8>>) -> String {
    String::from_utf8_lossy(bytes.unwrap_or_default().bytes()).trim().into()
}
