{# One pass of a merge sort for top-k: it merges each two neighbouring runs, sorted in descending
   order, and keeps only the best `top_k`. y is the row, and a thread moves one entry. Its new rank
   is its rank in its own run plus the count of entries that beat it in the other, which a binary
   search finds. So threads need no shared memory and no barrier.

       source:  | 9  5  2 | 8  7  1 |      5 has rank 1 in its run, and 8 and 7 beat it,
       sorted:  | 9  8  7   5  2  1 |      so it goes to 1 + 2
   #}
// An entry is (key, index).
const ENTRY_WORDS = {{ entry_words }}u;

// How many of a run's entries the previous pass kept.
fn run_length(run_index: u32) -> u32 {
    let first = min(run_index * {{ run }}, {{ width }});
    return min(min({{ run }}, {{ width }} - first), {{ top_k }});
}

fn run(group_id: vec3<u32>) {
    let entry = group_id.x * THREADS + thread;
    let run_index = entry / {{ run }};
    let rank = entry % {{ run }};
    if rank >= run_length(run_index) { return; }
    let row = ENTRY_WORDS * group_id.y * {{ width }};
    let key = activations[{{ source }} + row + ENTRY_WORDS * entry];
    let other_run = {{ source }} + row + ENTRY_WORDS * (run_index ^ 1u) * {{ run }};
    var low = 0u;
    var high = run_length(run_index ^ 1u);
    while low < high {
        let middle = (low + high) / 2u;
        let other_key = activations[other_run + ENTRY_WORDS * middle];
        // The earlier run has the lower indices, so it wins a tie.
        if other_key > key || (other_key == key && run_index % 2u == 1u) { low = middle + 1u; } else { high = middle; }
    }
    if rank + low < {{ top_k }} {
        let at = {{ sorted }} + row + ENTRY_WORDS * ((run_index - run_index % 2u) * {{ run }} + rank + low);
        activations[at] = key;
        activations[at + 1u] = activations[{{ source }} + row + ENTRY_WORDS * entry + 1u];
    }
}
