//! How the results of a loop's body become its next inputs, without being copied.

use super::{Plan, Slot};

/// What ends a round. All numbers are slots of the body's plan.
#[derive(Default)]
pub struct Carry {
    /// First, results that cannot move are copied to spare slots: constants, and those that are given twice.
    pub copies: Vec<[usize; 2]>,
    /// Then these pairs trade their tensors, in order. A result that already lies in its input's slot is in none.
    pub swaps: Vec<[usize; 2]>,
}

impl Carry {
    /// Adds the spare slots to the plan.
    pub fn new(body: &mut Plan) -> Self {
        let mut carry = Self::default();
        let mut sources = body.outputs.clone();
        let mut taken: Vec<_> = (0..body.slots.len()).map(|slot| sources.get(slot) == Some(&slot)).collect();
        for (input, source) in sources.iter_mut().enumerate().filter(|(input, source)| input != *source) {
            let info = body.slots[input].info();
            let moves = matches!(&body.slots[*source], Slot::Variable(own) if own.encoding() == info.encoding());
            if !moves || std::mem::replace(&mut taken[*source], true) {
                carry.copies.push([*source, body.slots.len()]);
                *source = body.slots.len();
                body.slots.push(Slot::Variable(info.clone()));
            }
        }

        // Where the tensor is that each slot began with, and the reverse.
        let mut places: Vec<_> = (0..body.slots.len()).collect();
        let mut origins = places.clone();
        for (input, source) in sources.into_iter().enumerate() {
            let place = places[source];
            if place != input {
                carry.swaps.push([input, place]);
                places.swap(origins[input], source);
                origins.swap(input, place);
            }
        }
        carry
    }
}
