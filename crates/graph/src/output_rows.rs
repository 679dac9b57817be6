//! Finds the nodes that only the logits depend on, and runs them on the requested rows alone.
//!
//! During a prompt this skips the output head and all that follows the last op with state.

use crate::{Node, Op, Rows, Value};

/// Whether the op reads a token's id or position, or keeps state.
fn needs_every_token(op: &Op) -> bool {
    matches!(op, Op::Embed { .. } | Op::Rope { .. } | Op::Attention(_) | Op::Recurrent { .. })
}

/// Also returns the output rows of `hidden`, which is `logits` or comes before it.
pub(crate) fn narrow_to_outputs(nodes: Vec<Node>, hidden: Value, logits: Value) -> (Vec<Node>, Value) {
    // `None` marks a node that nothing uses.
    let mut wanted: Vec<Option<Rows>> = vec![None; nodes.len()];
    wanted[logits.0] = Some(Rows::Outputs);
    wanted[hidden.0] = Some(Rows::Outputs);
    for (index, node) in nodes.iter().enumerate().rev() {
        let stores_keys = matches!(&node.op, Op::Attention(op) if op.store.is_some()) && index <= logits.0;
        if stores_keys || (wanted[index].is_some() && needs_every_token(&node.op)) {
            wanted[index] = Some(Rows::Tokens);
        }
        let Some(rows) = wanted[index] else { continue };
        for input in node.op.inputs() {
            if wanted[input.0] != Some(Rows::Tokens) {
                wanted[input.0] = Some(rows);
            }
        }
    }

    let mut narrowed = Narrowed { nodes: vec![], selections: vec![] };
    let mut moved_to = vec![Value(0); nodes.len()];
    for (index, mut node) in nodes.into_iter().enumerate() {
        let Some(rows) = wanted[index] else { continue };
        for input in node.op.inputs_mut() {
            *input = narrowed.with_rows(moved_to[input.0], rows);
        }
        moved_to[index] = narrowed.push(Node { rows, ..node });
        if index == hidden.0 {
            // Selected here, so that the logits stay last.
            narrowed.with_rows(moved_to[index], Rows::Outputs);
        }
    }
    let hidden = narrowed.with_rows(moved_to[hidden.0], Rows::Outputs);
    narrowed.with_rows(moved_to[logits.0], Rows::Outputs);
    (narrowed.nodes, hidden)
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
        let &Node { shape, stage, rows: has, .. } = &self.nodes[x.0];
        if has == rows {
            return x;
        }
        if let Some(&(_, selection)) = self.selections.iter().find(|(source, _)| *source == x) {
            return selection;
        }
        let selection =
            self.push(Node { op: Op::SelectOutputs { x }, shape, rows, stage, ends_stage: false });
        self.selections.push((x, selection));
        selection
    }
}
