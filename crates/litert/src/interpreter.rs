//! LiteRT's interpreter over Ulna's sessions: tensors by their numbers in the file, and resize, allocate, invoke.

use ulna::tflite::internal::{Outline, StoredTensor, outline};
use ulna::{Buffer, Session, Tensor};

use crate::abi::sizes;
use crate::{Error, Options};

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
    /// The outputs have their shapes, and keep their memory.
    Planned,
    /// The outputs' shapes depend on the data.
    Unplanned {
        has_run: bool,
    },
}

/// What the interpreter has of one subgraph.
struct Runner {
    session: Option<Session>,
    stage: Stage,
    input_shapes: Vec<Vec<i32>>,
    output_shapes: Vec<Vec<i32>>,
}

/// One user of a `.tflite` file. Methods that take a [`Place`] or a subgraph panic if [`Self::find`] would refuse it.
pub struct Interpreter {
    file: Buffer,
    options: Options,
    outline: Outline,
    runners: Vec<Runner>,
}

impl Interpreter {
    /// Only a damaged file is refused here. Anything else is by [`Self::allocate`], as other shapes may mend it.
    pub fn new(file: Buffer, options: Options) -> Result<Self, Error> {
        let outline = outline(&file).map_err(|error| Error::Value(error.to_string()))?;
        let runners = outline.subgraphs.iter().map(|subgraph| {
            let [input_shapes, output_shapes] = [&subgraph.inputs, &subgraph.outputs]
                .map(|ports| ports.iter().map(|&tensor| subgraph.tensors[tensor].shape.clone()).collect());
            Runner { session: None, stage: Stage::Unallocated, input_shapes, output_shapes }
        });
        let mut runners: Vec<_> = runners.collect();
        runners[0].session = options.load(&options.loader(), &file, 0).ok().and_then(|model| model.session().ok());
        Ok(Self { file, options, outline, runners })
    }

    /// The file's subgraphs, tensors and signatures.
    pub fn outline(&self) -> &Outline {
        &self.outline
    }

    /// Checks a tensor's numbers.
    pub fn find(&self, subgraph: i64, tensor: i64) -> Result<Place, Error> {
        let within = |what: &str, index: i64, count: usize| {
            let refusal = || Error::Value(format!("there is no {what} {index}, only {count}"));
            usize::try_from(index).ok().filter(|&index| index < count).ok_or_else(refusal)
        };
        let subgraph = within("subgraph", subgraph, self.runners.len())?;
        Ok(Place { subgraph, tensor: within("tensor", tensor, self.outline.subgraphs[subgraph].tensors.len())? })
    }

    /// A tensor as the file declares it.
    pub fn stored(&self, place: Place) -> &StoredTensor {
        &self.outline.subgraphs[place.subgraph].tensors[place.tensor]
    }

    /// The latest shape of an input or an output, and the stored one of any other tensor.
    pub fn shape(&self, place: Place) -> &[i32] {
        let runner = &self.runners[place.subgraph];
        match self.port(place) {
            Some(Port::Input(position)) => &runner.input_shapes[position],
            Some(Port::Output(position)) => &runner.output_shapes[position],
            None => &self.stored(place).shape,
        }
    }

    /// Gives an input another shape from the next [`Self::allocate`] on. If `strict`, only dynamic dimensions may change.
    pub fn resize(&mut self, place: Place, shape: &[i32], strict: bool) -> Result<(), Error> {
        let (stored, current) = (self.stored(place), self.shape(place));
        let refuse = |reason: &str| {
            Err(Error::Runtime(format!(
                "tensor {} {:?} cannot be resized to {shape:?}: {reason}",
                place.tensor, stored.name
            )))
        };
        let keeps = |axis: usize| shape[axis] == current[axis] || stored.dynamic_shape.get(axis) == Some(&-1);
        if !matches!(self.port(place), Some(Port::Input(_))) {
            return refuse("it is no input");
        } else if shape.iter().any(|&size| size < 0) {
            return refuse("a size is negative");
        } else if strict && !(shape.len() == current.len() && (0..shape.len()).all(keeps)) {
            return refuse("a strict resize changes only dynamic dimensions");
        } else if shape == current {
            return Ok(());
        }
        let runner = &mut self.runners[place.subgraph];
        let inputs = self.outline.subgraphs[place.subgraph].inputs.iter().zip(&mut runner.input_shapes);
        inputs.filter(|(tensor, _)| **tensor == place.tensor).for_each(|(_, own)| shape.clone_into(own));
        runner.stage = Stage::Unallocated;
        Ok(())
    }

    /// Plans a subgraph for its inputs' shapes and resets its variable tensors, unless nothing has been resized.
    pub fn allocate(&mut self, subgraph: usize) -> Result<(), Error> {
        if self.runners[subgraph].stage != Stage::Unallocated {
            return Ok(());
        }
        if self.runners[subgraph].session.is_none() {
            self.runners[subgraph].session = Some(self.open(subgraph)?);
        }
        let runner = &mut self.runners[subgraph];
        let session = runner.session.as_mut().expect("it was just opened");
        for (position, shape) in runner.input_shapes.iter().enumerate() {
            session.resize_input(position, sizes(shape))?;
        }
        if session.plan()? {
            runner.stage = Stage::Planned;
            runner.note_output_shapes();
        } else {
            runner.stage = Stage::Unplanned { has_run: false };
        }
        self.reset_variables(subgraph)
    }

    /// Runs a subgraph.
    pub fn invoke(&mut self, subgraph: usize) -> Result<(), Error> {
        let runner = &mut self.runners[subgraph];
        let outcome = runner.allocated().map_err(|error| Error::Runtime(error.to_string()))?.run();
        if runner.stage != Stage::Planned {
            runner.stage = Stage::Unplanned { has_run: outcome.is_ok() };
            if outcome.is_ok() {
                runner.note_output_shapes();
            }
        }
        Ok(outcome?)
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

    /// An input or an output, whose memory stays where it is until the subgraph is allocated or run. `None` for any
    /// other tensor.
    pub fn live(&mut self, place: Place) -> Result<Option<&mut Tensor>, Error> {
        let Some(port) = self.port(place) else { return Ok(None) };
        let runner = &mut self.runners[place.subgraph];
        Ok(Some(match port {
            Port::Input(position) => runner.allocated()?.input_mut(position)?,
            Port::Output(_) if runner.stage == (Stage::Unplanned { has_run: false }) => {
                return Err(Error::Value(
                    "a shape in the model depends on the data, so its outputs exist only after a run".into(),
                ));
            }
            Port::Output(position) => runner.allocated()?.output_mut(position)?,
        }))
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
            return Err(Error::Value(format!(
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

    /// A session for a subgraph. If the model could not be loaded with its stored shapes, it is with that subgraph's.
    fn open(&mut self, subgraph: usize) -> Result<Session, Error> {
        let signature = self.outline.signatures.iter().find(|signature| signature.subgraph == subgraph);
        let key = signature.filter(|_| subgraph > 0).map_or(ulna::Key::Position(0), |found| (&found.name).into());
        if let Some(other) = self.runners.iter().find_map(|runner| runner.session.as_ref()) {
            return Ok(other.handle(key)?);
        }
        let loader = self.options.loader();
        let signatures = loader.describe(&self.file)?;
        let chosen = &signatures[key.find("signature", signatures.iter().map(|signature| &*signature.name))?];
        let inputs = chosen.inputs.iter().zip(&self.runners[subgraph].input_shapes);
        let loader = inputs.fold(loader, |loader, (input, shape)| loader.input_shape(&input.name, sizes(shape)));
        let mut session = self.options.load(&loader, &self.file, 0)?.session()?;
        session.select(key)?;
        Ok(session)
    }
}

impl Runner {
    fn allocated(&mut self) -> Result<&mut Session, Error> {
        let session = self.session.as_mut().filter(|_| self.stage != Stage::Unallocated);
        session.ok_or_else(|| {
            Error::Value("the tensors are not allocated; allocate them first, and after a resize".into())
        })
    }

    fn note_output_shapes(&mut self) {
        for (shape, output) in self.output_shapes.iter_mut().zip(self.session.iter().flat_map(Session::outputs)) {
            shape.clear();
            shape.extend(output.shape().iter().map(|&size| size as i32));
        }
    }
}
