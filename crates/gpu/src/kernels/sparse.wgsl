{# For sparse attention. A row's kernel sees its picked blocks, and then the positions after the last
   complete block, as one short context, so it never touches the other keys.

       blocks of 4, at position 17     | 0 1 2 3 | 4 5 6 7 | 8 9 10 11 | 12 13 14 15 | 16 17
       with picks 1 and 3                        | 0 1 2 3 |           |  4  5  6  7 |  8  9
   #}
const PICK_BLOCK = {{ picks.block }}u;
const PICKS = {{ picks.count }}u;

fn complete_blocks(row: u32) -> u32 { return (position_of(row) + 1u) / PICK_BLOCK; }

// The row's own position in its short context.
fn seen_position(row: u32) -> u32 {
    return position_of(row) - (max(complete_blocks(row), PICKS) - PICKS) * PICK_BLOCK;
}

// Where a position of the short context is in the pool, counted through its pages.
fn picked_slot(row: u32, seen: u32) -> u32 {
    let complete = complete_blocks(row);
    let index = seen / PICK_BLOCK;
    let pick = u32(load_f32({{ picks.base }} + row * {{ picks.stride }} + min(index, PICKS - 1u)));
    let position = select(complete, min(pick, complete - 1u), index < min(complete, PICKS)) * PICK_BLOCK + seen % PICK_BLOCK;
    return page_of(span_of(row), {{ pool }}, position / PAGE) * PAGE + position % PAGE;
}
