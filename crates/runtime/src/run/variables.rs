//! The states that a session keeps from run to run.

use std::collections::HashMap;
use std::mem::swap;

use ulna_core::{Error, Tensor};

struct Variable {
    initial: Tensor,
    value: Tensor,
}

/// Signatures share states of one name.
#[derive(Default)]
pub struct Variables {
    all: Vec<Variable>,
    positions: HashMap<String, usize>,
}

impl Variables {
    /// Where some states are. Those that are new are added.
    pub fn positions(&mut self, states: &[(String, Tensor)]) -> Result<Vec<usize>, Error> {
        let mut positions = Vec::new();
        for (name, initial) in states {
            if !self.positions.contains_key(name) {
                self.all.push(Variable::new(initial)?);
                self.positions.insert(name.clone(), self.all.len() - 1);
            }
            positions.push(self.positions[name]);
        }
        Ok(positions)
    }

    /// Starts each of those states afresh whose shape follows an input that has been resized.
    pub fn fit(&mut self, positions: &[usize], states: &[(String, Tensor)]) -> Result<(), Error> {
        for (&position, (_, initial)) in positions.iter().zip(states) {
            if self.all[position].value.shape() != initial.shape() {
                self.all[position] = Variable::new(initial)?;
            }
        }
        Ok(())
    }

    pub fn value_mut(&mut self, position: usize) -> &mut Tensor {
        &mut self.all[position].value
    }

    /// Swaps some states with a run's tensors, or back.
    pub fn swap(&mut self, positions: &[usize], tensors: &mut [Tensor]) {
        positions.iter().zip(tensors).for_each(|(&position, tensor)| swap(&mut self.all[position].value, tensor));
    }

    /// Takes over what a run has made of some states.
    pub fn advance(&mut self, positions: &[usize], next: &mut [Tensor]) -> Result<(), Error> {
        let mut pairs = positions.iter().map(|&position| self.all[position].value.info()).zip(&*next);
        if let Some((state, next)) = pairs.find(|(state, next)| state.shape() != next.shape()) {
            return Err(Error::Binding(format!("a state of {state} is given {}", next.info())));
        }
        for (&position, next) in positions.iter().zip(next) {
            let value = &mut self.all[position].value;
            if value.info() == next.info() {
                swap(value, next);
            } else {
                // It keeps its own quantization.
                value.bytes_mut().copy_from_slice(next.bytes());
            }
        }
        Ok(())
    }

    pub fn reset(&mut self) {
        self.all.iter_mut().for_each(Variable::reset);
    }
}

impl Variable {
    fn new(initial: &Tensor) -> Result<Self, Error> {
        let mut variable = Self { initial: initial.clone(), value: Tensor::zeros(initial.info().clone())? };
        variable.reset();
        Ok(variable)
    }

    fn reset(&mut self) {
        self.value.bytes_mut().copy_from_slice(self.initial.bytes());
    }
}
