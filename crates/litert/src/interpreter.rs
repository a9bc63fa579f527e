//! LiteRT's interpreter over Ulna's sessions: tensors by their numbers in the file, and resize, allocate, invoke.

use std::collections::BTreeSet;

use ulna::tflite::internal::{Outline, StoredSubgraph, StoredTensor, outline};
use ulna::{Buffer, Session, Tensor};

use crate::abi::{is_packed, sizes};
use crate::{Error, Exception, Options};

/// A tensor of the file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    /// The number of its subgraph.
    pub subgraph: usize,
    /// Its number there.
    pub tensor: usize,
}

/// An input or an output, by its position.
enum Port {
    Input(usize),
    Output(usize),
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Unallocated,
    /// The outputs have their shapes and their memory, unless a shape depends on the data.
    Allocated,
    /// The last run has succeeded, so all outputs have theirs.
    Invoked,
}

/// What the interpreter has of one subgraph.
struct Runner {
    session: Option<Session>,
    stage: Stage,
    /// For each tensor.
    shapes: Vec<Vec<i32>>,
}

/// One user of a `.tflite` file. Methods that take a [`Place`] or a subgraph panic if [`Self::find`] would refuse it.
pub struct Interpreter {
    file: Buffer,
    options: Options,
    outline: Outline,
    runners: Vec<Runner>,
}

impl Interpreter {
    /// Refuses only a damaged file. Other errors wait for [`Self::allocate`], since the model may load at other shapes.
    pub fn new(file: Buffer, options: Options) -> Result<Self, Error> {
        let outline =
            outline(&file).map_err(|error| Error::from(ulna::Error::from(error)).raised_as(Exception::Value))?;
        let mut runners: Vec<_> = outline.subgraphs.iter().map(Runner::new).collect();
        let session = options.load(&options.loader(), &file, 0).ok().and_then(|model| model.session().ok());
        runners[0].session = session.and_then(|session| with_stored_inputs(session, &outline.subgraphs[0]).ok());
        Ok(Self { file, options, outline, runners })
    }

    /// The file's subgraphs, tensors and signatures.
    pub fn outline(&self) -> &Outline {
        &self.outline
    }

    /// Checks a tensor's numbers.
    pub fn find(&self, subgraph: i64, tensor: i64) -> Result<Place, Error> {
        let subgraph = checked_index("subgraph", subgraph, self.runners.len())?;
        Ok(Place { subgraph, tensor: checked_index("tensor", tensor, self.outline.subgraphs[subgraph].tensors.len())? })
    }

    /// A tensor as the file declares it.
    pub fn stored(&self, place: Place) -> &StoredTensor {
        &self.outline.subgraphs[place.subgraph].tensors[place.tensor]
    }

    /// A tensor's bytes in the file, unless they are only the first value of an input or a variable tensor.
    pub fn constant(&self, place: Place) -> Option<&Buffer> {
        let stored = self.stored(place);
        if self.is_input(place) || stored.state.is_some() {
            return None;
        }
        stored.data.as_ref()
    }

    /// Whether a tensor is an input of its subgraph.
    pub fn is_input(&self, place: Place) -> bool {
        matches!(self.port(place), Some(Port::Input(_)))
    }

    /// Whether a subgraph has been allocated since its last resize.
    pub fn is_allocated(&self, subgraph: usize) -> bool {
        self.runners[subgraph].stage != Stage::Unallocated
    }

    /// The latest shape of a tensor. Once it is allocated, one between two operators has its stored shape.
    pub fn shape(&self, place: Place) -> &[i32] {
        &self.runners[place.subgraph].shapes[place.tensor]
    }

    /// Gives an input another shape from the next [`Self::allocate`] on. If `strict`, only dynamic dimensions may change.
    ///
    /// As in LiteRT, any other tensor can be resized too, and allocating then gives it the shape that follows from the
    /// inputs. One with data in the file cannot change.
    pub fn resize(&mut self, place: Place, shape: &[i32], strict: bool) -> Result<(), Error> {
        let (stored, current) = (self.stored(place), self.shape(place));
        let keeps = |axis: usize| shape[axis] == current[axis] || stored.dynamic_shape.get(axis) == Some(&-1);
        let reason = if shape.iter().any(|&size| size < 0) {
            "a size is negative"
        } else if strict && !(shape.len() == current.len() && (0..shape.len()).all(keeps)) {
            "a strict resize changes only dynamic dimensions"
        } else if shape == current {
            return Ok(());
        } else if stored.data.is_some() {
            "the file holds its data"
        } else {
            let runner = &mut self.runners[place.subgraph];
            runner.shapes[place.tensor] = shape.to_vec();
            runner.stage = Stage::Unallocated;
            return Ok(());
        };
        let message = format!("tensor {} {:?} cannot be resized to {shape:?}: {reason}", place.tensor, stored.name);
        Err(Error::runtime(ulna::ErrorKind::BadArgument, message))
    }

    /// Plans a subgraph for its inputs' shapes and resets its variable tensors, unless nothing has been resized.
    pub fn allocate(&mut self, subgraph: usize) -> Result<(), Error> {
        if self.is_allocated(subgraph) {
            return Ok(());
        }
        if self.runners[subgraph].session.is_none() {
            let session = self.open(subgraph)?;
            self.runners[subgraph].session = Some(with_stored_inputs(session, &self.outline.subgraphs[subgraph])?);
        }
        let (stored, runner) = (&self.outline.subgraphs[subgraph], &mut self.runners[subgraph]);
        let session = runner.session.as_mut().expect("it was just opened");
        for (position, &tensor) in stored.inputs.iter().enumerate() {
            session.resize_input(position, sizes(&runner.shapes[tensor]))?;
        }
        session.plan()?;
        runner.stage = Stage::Allocated;
        runner.note_inner_shapes(stored)?;
        runner.note_output_shapes(stored)?;
        self.reset_variables(subgraph)
    }

    /// Runs a subgraph.
    pub fn invoke(&mut self, subgraph: usize) -> Result<(), Error> {
        let runner = &mut self.runners[subgraph];
        let outcome = runner.allocated().map_err(|error| error.raised_as(Exception::Runtime))?.run();
        runner.stage = if outcome.is_ok() { Stage::Invoked } else { Stage::Allocated };
        outcome?;
        runner.note_output_shapes(&self.outline.subgraphs[subgraph])
    }

    /// Resets a subgraph's variable tensors. As in LiteRT, resource variables are not among those.
    pub fn reset_variables(&mut self, subgraph: usize) -> Result<(), Error> {
        let Some(session) = &mut self.runners[subgraph].session else { return Ok(()) };
        for name in self.outline.subgraphs[subgraph].tensors.iter().filter_map(|tensor| tensor.state.as_ref()) {
            if session.state_names().any(|used| used == name) {
                session.reset_state(name)?;
            }
        }
        Ok(())
    }

    /// An input or an output; `None` for any other tensor. Its memory stays where it is until the subgraph is allocated
    /// again or, if its shape depends on the data, run.
    pub fn live(&mut self, place: Place) -> Result<Option<&mut Tensor>, Error> {
        let Some(port) = self.port(place) else { return Ok(None) };
        let runner = &mut self.runners[place.subgraph];
        let has_run = runner.stage == Stage::Invoked;
        let session = runner.allocated()?;
        match port {
            Port::Input(position) => Ok(Some(session.input_mut(position)?)),
            Port::Output(position) if has_run || session.is_output_planned(position)? => {
                Ok(Some(session.output_mut(position)?))
            }
            Port::Output(_) => Err(Error::value(format!(
                "the shape of tensor {} depends on the data, so it exists only after a run",
                place.tensor
            ))),
        }
    }

    /// Lets a function read or change an input, an output or a variable tensor.
    pub fn with_bytes<T>(
        &mut self,
        place: Place,
        visit: impl FnOnce(&ulna::TensorInfo, &mut [u8]) -> T,
    ) -> Result<T, Error> {
        if let Some(tensor) = self.live(place)? {
            return Ok(visit(&tensor.info().clone(), tensor.bytes_mut()));
        }
        let stored = &self.outline.subgraphs[place.subgraph].tensors[place.tensor];
        let Some(name) = &stored.state else {
            let (index, name) = (place.tensor, &stored.name);
            return Err(Error::value(format!(
                "tensor {index} {name:?} is no input, output or variable, so Ulna does not keep it"
            )));
        };
        Ok(self.runners[place.subgraph].allocated()?.with_state(name, visit)?)
    }

    /// A tensor that is listed twice is read as its last input.
    fn port(&self, place: Place) -> Option<Port> {
        let subgraph = &self.outline.subgraphs[place.subgraph];
        let position = |ports: &[usize]| ports.iter().rposition(|&tensor| tensor == place.tensor);
        position(&subgraph.inputs).map(Port::Input).or_else(|| position(&subgraph.outputs).map(Port::Output))
    }

    /// A session for a subgraph. A model that did not load at its stored shapes is loaded at the subgraph's current ones.
    fn open(&mut self, subgraph: usize) -> Result<Session, Error> {
        let signature = self.outline.signatures.iter().find(|signature| signature.subgraph == subgraph);
        let key = match signature {
            Some(signature) if subgraph > 0 => ulna::Key::Name(&signature.name),
            _ => ulna::Key::Position(0),
        };
        if let Some(other) = self.runners.iter().find_map(|runner| runner.session.as_ref()) {
            return Ok(other.handle(key)?);
        }
        let loader = self.options.loader();
        let signatures = loader.describe(&self.file)?;
        let chosen = &signatures[key.find("signature", signatures.iter().map(|signature| &*signature.name))?];
        let shapes =
            self.outline.subgraphs[subgraph].inputs.iter().map(|&tensor| self.shape(Place { subgraph, tensor }));
        let inputs = chosen.inputs.iter().zip(shapes);
        let loader = inputs.fold(loader, |loader, (input, shape)| loader.input_shape(&input.name, sizes(shape)));
        let mut session = self.options.load(&loader, &self.file, 0)?.session()?;
        session.select(key)?;
        Ok(session)
    }
}

/// Gives each input that has data in the file those values, which it keeps until the program writes others.
fn with_stored_inputs(mut session: Session, subgraph: &StoredSubgraph) -> Result<Session, Error> {
    for (position, &tensor) in subgraph.inputs.iter().enumerate() {
        let stored = &subgraph.tensors[tensor];
        let Some(data) = &stored.data else { continue };
        let input = session.input_mut(position)?;
        if input.data_type().is_object() {
            *input = stored_strings(data, input.info())?;
            continue;
        }
        let size = input.info().bytes();
        if data.len() < size || is_packed(stored.element) {
            let (name, info, found) = (&stored.name, input.info(), data.len());
            return Err(Error::runtime(
                ulna::ErrorKind::Damaged,
                format!("input {name:?} is {info}, but the file holds {found} bytes for it"),
            ));
        }
        input.bytes_mut().copy_from_slice(&data[..size]);
    }
    Ok(session)
}

/// The strings in a tensor's data.
pub fn stored_strings(data: &[u8], info: &ulna::TensorInfo) -> Result<Tensor, Error> {
    ulna::tflite::internal::strings(data, info)
        .map_err(|reason| Error::runtime(ulna::ErrorKind::Damaged, reason.message))
}

fn checked_index(what: &str, index: i64, count: usize) -> Result<usize, Error> {
    match usize::try_from(index) {
        Ok(index) if index < count => Ok(index),
        _ => Err(Error::value(format!("there is no {what} {index}, only {count}"))),
    }
}

fn set_shape(shape: &mut Vec<i32>, sizes: &[usize]) {
    shape.clear();
    shape.extend(sizes.iter().map(|&size| size as i32));
}

impl Runner {
    fn new(subgraph: &StoredSubgraph) -> Self {
        let shapes = subgraph.tensors.iter().map(|tensor| tensor.shape.clone()).collect();
        Self { session: None, stage: Stage::Unallocated, shapes }
    }

    fn allocated(&mut self) -> Result<&mut Session, Error> {
        match &mut self.session {
            Some(session) if self.stage != Stage::Unallocated => Ok(session),
            _ => Err(Error::value("the tensors are not allocated; allocate them first, and after a resize".into())),
        }
    }

    /// Records the shapes of the outputs that have one by now.
    fn note_output_shapes(&mut self, subgraph: &StoredSubgraph) -> Result<(), Error> {
        let Some(session) = &self.session else { return Ok(()) };
        for (position, &tensor) in subgraph.outputs.iter().enumerate() {
            if self.stage == Stage::Invoked || session.is_output_planned(position)? {
                set_shape(&mut self.shapes[tensor], &session.output(position)?.shape());
            }
        }
        Ok(())
    }

    /// Gives each inner tensor its stored shape, or that of its state. This undoes any resize of it.
    fn note_inner_shapes(&mut self, subgraph: &StoredSubgraph) -> Result<(), Error> {
        let Some(session) = &mut self.session else { return Ok(()) };
        let ports: BTreeSet<_> = subgraph.inputs.iter().chain(&subgraph.outputs).copied().collect();
        for (tensor, stored) in subgraph.tensors.iter().enumerate() {
            if ports.contains(&tensor) {
                continue;
            }
            let shape = &mut self.shapes[tensor];
            match &stored.state {
                Some(name) if session.state_names().any(|used| used == name) => {
                    session.with_state(name, |info, _| set_shape(shape, &info.shape()))?;
                }
                _ => shape.clone_from(&stored.shape),
            }
        }
        Ok(())
    }
}
