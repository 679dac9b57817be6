//! Weights that are stored in a rotated basis, where they quantise better.

use std::collections::HashMap;
use std::sync::Arc;

use crate::{Builder, Value, Vector};

/// An orthogonal map `R` of a weight's inputs: `order`, then `signs`, then the Hadamard transform.
/// The weight `W` is stored as `W Rᵀ`, so its matmul must be given `R x`.
#[derive(Debug, PartialEq)]
pub struct Rotation {
    /// Input `i` is taken from place `order[i]`. A table that is looked up has none.
    pub order: Option<Vec<usize>>,
    /// 1 or -1 for each input.
    pub signs: Option<Vector>,
    /// Of [`Op::Hadamard`](crate::Op::Hadamard).
    pub block: usize,
}

#[derive(Default)]
pub(crate) struct Rotations {
    by_weight: HashMap<String, Arc<Rotation>>,
    /// Each rotated input so far, by its source and the address of its rotation.
    made: HashMap<(Value, usize), Value>,
}

impl Builder {
    /// Declares that the tensors of this name are stored rotated. Their matmuls then rotate their
    /// input, and their lookups rotate the row back. Matmuls with the same input and the same `Arc`
    /// share one transform.
    pub fn declare_rotated(&mut self, weight: &str, rotation: Arc<Rotation>) {
        self.rotations.by_weight.insert(weight.into(), rotation);
    }

    /// `x` in the basis of `weight`. It may hold an input for each of several experts.
    pub(crate) fn input_for(&mut self, weight: &str, x: Value) -> Value {
        let Some(rotation) = self.rotations.by_weight.get(weight).cloned() else {
            return x;
        };
        let key = (x, Arc::as_ptr(&rotation).addr());
        if let Some(&rotated) = self.rotations.made.get(&key) {
            return rotated;
        }
        let ordered = match &rotation.order {
            Some(order) => self.gather(&[x], order.iter().copied()),
            None => x,
        };
        let signed = self.with_signs(ordered, &rotation);
        let rotated = self.hadamard(signed, rotation.block);
        self.rotations.made.insert(key, rotated);
        rotated
    }

    /// A row of `table` in the model's own basis. Both steps are their own inverses.
    pub(crate) fn row_of(&mut self, table: &str, row: Value) -> Value {
        let Some(rotation) = self.rotations.by_weight.get(table).cloned() else {
            return row;
        };
        let signed = self.hadamard(row, rotation.block);
        self.with_signs(signed, &rotation)
    }

    fn with_signs(&mut self, x: Value, rotation: &Rotation) -> Value {
        let width = self.width(x);
        match &rotation.signs {
            None => x,
            Some(signs) if signs.len() == width => self.mul_vector(x, signs.clone()),
            Some(signs) => self.mul_vector(x, signs.iter().copied().cycle().take(width).collect()),
        }
    }
}
