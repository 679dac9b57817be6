//! Finds the nodes that only the outputs depend on, and runs them on the requested rows alone.
//!
//! In prefill this skips the output head and all that follows the last op with state.

use crate::{Node, Op, Rows, StateUse, Value};

/// Also returns, for each of `outputs`, the value that holds its requested rows.
pub(crate) fn narrow_to_outputs(nodes: Vec<Node>, outputs: &[Value]) -> (Vec<Node>, Vec<Value>) {
    // `None` marks a node that nothing uses.
    let mut needed: Vec<Option<Rows>> = vec![None; nodes.len()];
    outputs
        .iter()
        .for_each(|output| needed[output.0] = Some(Rows::Outputs));
    for (index, node) in nodes.iter().enumerate().rev() {
        let properties = node.op.properties();
        // Later layers may read that KV cache, which is no input of theirs.
        let writes_cache = matches!(properties.state, Some(StateUse::WritesCache(_)));
        if writes_cache || (needed[index].is_some() && properties.needs_every_row()) {
            needed[index] = Some(Rows::Tokens);
        }
        let Some(rows) = needed[index] else { continue };
        for input in node.op.inputs() {
            if needed[input.0] != Some(Rows::Tokens) {
                needed[input.0] = Some(rows);
            }
        }
    }

    let mut narrowed = Narrowed {
        nodes: vec![],
        selections: vec![],
    };
    let (mut moved_to, mut selected) = (vec![Value(0); nodes.len()], vec![]);
    for (index, mut node) in nodes.into_iter().enumerate() {
        let Some(rows) = needed[index] else { continue };
        for input in node.op.inputs_mut() {
            *input = narrowed.with_rows(moved_to[input.0], rows);
        }
        moved_to[index] = narrowed.push(Node { rows, ..node });
        if outputs.contains(&Value(index)) {
            // Selected at once, so that the outputs keep their order and the logits stay last.
            selected.push(narrowed.with_rows(moved_to[index], Rows::Outputs));
        }
    }
    (narrowed.nodes, selected)
}

struct Narrowed {
    nodes: Vec<Node>,
    /// Each selected value and its selection.
    selections: Vec<(Value, Value)>,
}

impl Narrowed {
    fn push(&mut self, node: Node) -> Value {
        self.nodes.push(node);
        Value(self.nodes.len() - 1)
    }

    fn with_rows(&mut self, x: Value, rows: Rows) -> Value {
        let &Node {
            shape,
            stage,
            rows: has,
            ..
        } = &self.nodes[x.0];
        if has == rows {
            return x;
        }
        if let Some(&(_, selection)) = self.selections.iter().find(|(source, _)| *source == x) {
            return selection;
        }
        let selection = self.push(Node {
            op: Op::SelectOutputs { x },
            shape,
            rows,
            stage,
            ends_stage: false,
            takes_embeddings: false,
        });
        self.selections.push((x, selection));
        selection
    }
}
