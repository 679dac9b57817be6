{# What `shortlist_cells.wgsl` and `shortlist.wgsl` share. The sizes of a row are arguments, so that
   all models have the same two kernels. #}
// The grids are small, so a thread may take the registers for all its loads.
const RESIDENT_WORKGROUPS = 1u;
// The tokens in a cell.
const DEPTH = {{ depth }}u;
const CELL_WORDS = {{ cell_words }}u;
// Below the key of every finite logit.
const NO_KEY = 0u;

// A row of logits, and the three arrays that have a word for each of its cells.
struct Row { logits: u32, width: u32, cells: u32, best_keys: u32, best_tokens: u32, second_keys: u32 }

fn row_at(index: u32) -> Row {
    let cells = {{ cells }};
    let at = {{ scratch }} + index * CELL_WORDS * cells;
    return Row({{ x.base }} + index * {{ x.stride }}, {{ width }}, cells, at, at + cells, at + 2u * cells);
}

// Past the row's end it repeats the last, so that no branch keeps a thread's loads apart.
fn logit_bits(row: Row, token: u32) -> u32 { return activations[row.logits + min(token, row.width - 1u)]; }

// An integer that orders as the float does, with both zeros equal.
fn key_of(bits: u32) -> u32 { return select(bits | F32_SIGN, ~bits, bits > F32_SIGN); }
