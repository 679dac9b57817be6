{# The first of the two passes that find the likeliest tokens; `shortlist.wgsl` is the second. y is
   the row of logits, and a thread reduces one cell of DEPTH tokens to its best key, that key's
   token, and its second best key. It needs no shared memory and no barrier.

       token:  | 0  1  2 .. cells - 1 | cells  cells + 1 ..  | 2 * cells ..
       cell:   | 0  1  2 .. cells - 1 |   0        1     ..  |     0     ..

   Cells are interleaved so that loads coalesce, and because likely tokens have neighbouring ids:
   few cells then hold two of them. The host will not see the logits, so this pass also checks that
   they are finite. #}
{% include "shortlist_common.wgsl" %}

fn run(group_id: vec3<u32>) {
    let row = row_at(group_id.y);
    let cell = group_id.x * THREADS + thread;
    var best = NO_KEY;
    var best_token = 0u;
    var second = NO_KEY;
    var largest_magnitude = 0u;
{# Unrolled, so that all of a thread's loads are in flight at once. #}
{% for i in range(depth) %}
    let bits_{{ i }} = logit_bits(row, cell + {{ i }}u * row.cells);
{% endfor %}
{% for i in range(depth) %}
    {
        let token = cell + {{ i }}u * row.cells;
        let bits = bits_{{ i }};
        let key = select(NO_KEY, key_of(bits), token < row.width);
        largest_magnitude = max(largest_magnitude, bits & ~F32_SIGN);
        second = max(second, min(key, best));
        best_token = select(best_token, token, key > best);
        best = max(best, key);
    }
{% endfor %}
    activations[row.best_keys + cell] = best;
    activations[row.best_tokens + cell] = best_token;
    activations[row.second_keys + cell] = second;
    if largest_magnitude >= F32_INFINITY {
        atomicMin(&flags[span_of(row_of_output(group_id.y))], {{ node }});
    }
}
