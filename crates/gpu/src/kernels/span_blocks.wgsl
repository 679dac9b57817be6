{# For a grid whose workgroups along y each take a block of `rows` rows of one span. #}

// A span's first workgroup along y. Each span gets one spare, so no two spans share a workgroup.
fn first_block(span: u32, rows: u32) -> u32 { return span + span_at(span).first / rows; }

fn span_of_block(block: u32, rows: u32) -> u32 {
    var low = 0u;
    var high = span_of(token_count() - 1u);
    while low < high {
        let middle = (low + high + 1u) / 2u;
        if first_block(middle, rows) <= block { low = middle; } else { high = middle - 1u; }
    }
    return low;
}
