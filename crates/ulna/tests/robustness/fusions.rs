//! A fused graph gives the answers of its plain layers at all sizes, also where two dynamic sizes only look equal.

use anyhow::{Result, ensure};
use fastrand::Rng;
use ulna::layers::{BinaryOperation as B, *};
use ulna::{DataType, Graph, Layer, Loader, Session, Size, Tensor, TensorInfo, ValueId};
use ulna_conformance::Tolerance;
use ulna_core::dynamic::{Sizes, dimensions_of};

const RUNS: usize = 5;
const HEADS: usize = 2;
const WIDTH: usize = 8;

/// One axis of an input.
#[derive(Clone, Copy)]
enum Axis {
    Fixed(usize),
    /// A dimension of its own, with its size in each run.
    Dynamic([usize; RUNS]),
}

/// A random graph, with the shapes of its inputs in each run.
struct Case {
    random: Rng,
    graph: Graph,
    inputs: Vec<Vec<Axis>>,
}

impl Axis {
    fn size(self, run: usize) -> usize {
        match self {
            Self::Fixed(size) => size,
            Self::Dynamic(sizes) => sizes[run],
        }
    }
}

impl Case {
    fn one_in(&mut self, times: u32) -> bool {
        self.random.u32(..times) == 0
    }

    fn any_axis(&mut self) -> Axis {
        Axis::Dynamic(std::array::from_fn(|_| if self.one_in(30) { 0 } else { self.random.u32(1..=4) as usize }))
    }

    /// The same axis, or one that broadcasts to it in some runs.
    fn sometimes_one(&mut self, axis: Axis) -> Axis {
        if !self.one_in(5) {
            return axis;
        }
        Axis::Dynamic(std::array::from_fn(|run| if self.random.bool() { 1 } else { axis.size(run) }))
    }

    fn input(&mut self, axes: &[Axis]) -> ValueId {
        let size = |axis: &Axis| if let Axis::Fixed(size) = *axis { size.into() } else { self.graph.dimension("n", 1) };
        let shape = Vec::from_iter(axes.iter().map(size));
        self.inputs.push(axes.into());
        self.graph.input(format!("x{}", self.inputs.len()), TensorInfo::sized(shape, DataType::F32).unwrap())
    }

    /// An input with some axes, of which any may be 1 in some runs.
    fn operand(&mut self, axes: &[Axis]) -> ValueId {
        let axes = Vec::from_iter(axes.iter().map(|&axis| self.sometimes_one(axis)));
        self.input(&axes)
    }

    /// What a value's axes are in each run.
    fn axes(&self, value: ValueId) -> Vec<Axis> {
        let size_in = |size: Size, run: usize| {
            let mut sizes = Sizes::new(dimensions_of(&self.graph));
            for (input, axes) in self.graph.inputs().iter().zip(&self.inputs) {
                sizes.set_all(&self.graph.info(input.value).dims(), axes.iter().map(|axis| axis.size(run) as i64));
            }
            sizes.size(size).unwrap()
        };
        let axis = |&size: &Size| match size.fixed() {
            None => Axis::Dynamic(std::array::from_fn(|run| size_in(size, run))),
            Some(count) => Axis::Fixed(count),
        };
        self.graph.info(value).dims().iter().map(axis).collect()
    }

    /// As a rule the value itself. Else it gets the sizes of another input: its own, or those with two of them swapped.
    fn perhaps_reshaped(&mut self, value: ValueId) -> Result<ValueId> {
        if !self.one_in(4) {
            return Ok(value);
        }
        let mut axes = self.axes(value);
        let mut dynamic = Vec::from_iter((0..axes.len()).filter(|&at| matches!(axes[at], Axis::Dynamic(_))));
        self.random.shuffle(&mut dynamic);
        if let [a, b, ..] = dynamic[..]
            && self.random.bool()
        {
            axes.swap(a, b);
        }
        let like = self.input(&axes);
        self.add(Reshape::sized(self.graph.info(like).dims().to_vec()), &[value])
    }

    fn add(&mut self, layer: impl Into<Layer>, operands: &[ValueId]) -> Result<ValueId> {
        Ok(self.graph.add(layer, operands)?)
    }

    fn with_number(&mut self, operation: B, value: ValueId, number: f32) -> Result<ValueId> {
        let number = self.graph.constant(Tensor::from_values([], &[number])?);
        self.add(ElementwiseBinary::new(operation), &[value, number])
    }

    /// Queries, keys or values, which may come with their positions before their heads.
    fn heads(&mut self, outer: &[Axis], positions: Axis) -> Result<ValueId> {
        let mut axes = Vec::from_iter(outer.iter().map(|&axis| self.sometimes_one(axis)));
        axes.extend([positions, Axis::Fixed(WIDTH)]);
        if outer.len() < 2 || self.random.bool() {
            return Ok(self.input(&axes));
        }
        axes.swap(1, 2);
        let by_position = self.input(&axes);
        let by_head = self.add(Transpose::new(vec![0, 2, 1, 3]), &[by_position])?;
        self.perhaps_reshaped(by_head)
    }

    fn attention(&mut self) -> Result<ValueId> {
        let outer = [self.any_axis(), Axis::Fixed(HEADS)];
        let outer = &outer[..self.random.u32(1..=2) as usize];
        let [rows, columns] = [self.any_axis(), self.any_axis()];
        let positions = self.sometimes_one(rows);
        let operands = [self.heads(outer, positions)?, self.heads(outer, columns)?];
        let mut scores = self.add(BatchMatMul::new().transpose_y(true), &operands)?;
        scores = self.with_number(B::Mul, scores, 0.5)?;
        if self.random.bool() {
            let bias = self.operand(&[outer, &[rows, columns]].concat());
            scores = self.add(ElementwiseBinary::new(B::Add), &[scores, bias])?;
        }
        scores = self.perhaps_reshaped(scores)?;
        let weights = self.add(Softmax::new(), &[scores])?;
        let weights = self.perhaps_reshaped(weights)?;
        let axes = self.axes(weights);
        let values = self.heads(&axes[..outer.len()], axes[outer.len() + 1])?;
        self.add(BatchMatMul::new(), &[weights, values])
    }

    fn mean_of_rows(&mut self, x: ValueId) -> Result<ValueId> {
        let mean = self.add(Reduce::new(ReduceOperation::Mean).axes(Some(vec![-1])).keep_dims(true), &[x])?;
        self.perhaps_reshaped(mean)
    }

    fn normalization(&mut self) -> Result<ValueId> {
        let axes = [self.any_axis(), self.any_axis(), Axis::Fixed(WIDTH)];
        let mut x = self.input(&axes);
        if self.random.bool() {
            let mean = self.mean_of_rows(x)?;
            x = self.add(ElementwiseBinary::new(B::Sub), &[x, mean])?;
        }
        let squares = self.add(ElementwiseBinary::new(B::Mul), &[x, x])?;
        let mean = self.mean_of_rows(squares)?;
        let sum = self.with_number(B::Add, mean, 1e-5)?;
        let root = self.add(ElementwiseUnary::new(UnaryOperation::Sqrt), &[sum])?;
        self.add(ElementwiseBinary::new(B::Div), &[x, root])
    }

    fn tensors(&mut self, run: usize) -> Result<Vec<Tensor>> {
        let mut tensors = Vec::new();
        for axes in &self.inputs {
            let shape = Vec::from_iter(axes.iter().map(|axis| axis.size(run)));
            let values = Vec::from_iter((0..shape.iter().product()).map(|_| 4.0 * self.random.f32() - 2.0));
            tensors.push(Tensor::from_values(shape, &values)?);
        }
        Ok(tensors)
    }
}

/// Runs a session, and tells whether a fused layer took part.
fn run(session: &mut Session, inputs: &[Tensor]) -> Result<bool> {
    for (position, input) in inputs.iter().enumerate() {
        session.set_input(position, input.clone())?;
    }
    let mut layers = session.profile()?.into_iter().flat_map(|step| step.layers);
    Ok(layers.any(|kind| kind == "Attention" || kind == "LayerNormalization"))
}

/// For each run that the plain layers take, whether it was fused.
fn compare(seed: u64) -> Result<Vec<bool>> {
    let mut case = Case { random: Rng::with_seed(seed), graph: Graph::new(), inputs: Vec::new() };
    let result = if seed.is_multiple_of(3) { case.normalization()? } else { case.attention()? };
    case.graph.output("y", result)?;
    let mut plain = Loader::new().backends(["cpu-ref"]).optimize(false).compile(case.graph.clone())?.session()?;
    let mut optimized = Loader::new().threads(1).compile(case.graph.clone())?.session()?;
    let mut fused = Vec::new();
    for number in 0..RUNS {
        let inputs = case.tensors(number)?;
        if run(&mut plain, &inputs).is_ok() {
            fused.push(run(&mut optimized, &inputs)?);
            let verdict = Tolerance::LAYER.check(optimized.outputs(), &[plain.output(0)?.clone()]);
            ensure!(verdict.is_ok(), "run {number}: {verdict:?} in\n{}", case.graph);
        }
    }
    Ok(fused)
}

#[test]
fn fused_graphs_give_the_plain_answers_at_changing_shapes() {
    let graphs =
        Vec::from_iter((0..400).map(|seed| compare(seed).unwrap_or_else(|error| panic!("seed {seed}: {error}"))));
    let always_fused = graphs.iter().filter(|runs| runs.len() == RUNS && !runs.contains(&false)).count();
    let fused_again = graphs.iter().filter(|runs| runs.windows(2).any(|pair| pair == [false, true])).count();
    assert!(
        always_fused > 150 && fused_again > 30,
        "{always_fused} graphs always fuse, and {fused_again} come back to it"
    );
}
