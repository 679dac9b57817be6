{# A causal depthwise convolution. y is the row, and a thread takes one channel.

   The recurrent state holds each channel's last HISTORY inputs. The outputs that read it are a
   span's first HISTORY rows, and one thread computes them all. Only that thread touches the state,
   so it can overwrite the state with no barrier between workgroups.

       4 taps:    state      | rows of the span
                  s0  s1  s2 | 0   1   2   3   4   5
       workgroup y:          | 0   0   0   3   4   5     (1 and 2 return at once)
   #}
const HISTORY = {{ taps - 1 }}u;
const WIDTH = {{ width }}u;

// The input `back` tokens before the span's token `index`.
fn past_input(span: Span, channel: u32, index: u32, back: u32) -> f32 {
    if back <= index { return load_f32({{ x.base }} + (span.first + index - back) * {{ x.stride }} + channel); }
    if span.position == 0u { return 0.0; }
    return bitcast<f32>(state[(span.state_index * WIDTH + channel) * HISTORY + HISTORY + index - back]);
}

fn run(group_id: vec3<u32>) {
    let channel = group_id.x * THREADS + thread;
    let span = span_at(span_of(group_id.y));
    let token = group_id.y - span.first;
    if channel >= WIDTH || (token > 0u && token < HISTORY) { return; }
    for (var index = token; index < min(max(token + 1u, HISTORY), span.rows); index++) {
        var sum = {% if bias is defined %}load_constant({{ bias }} + channel){% else %}0.0{% endif %};
        for (var tap = 0u; tap <= HISTORY; tap++) {
            sum += load_constant({{ weight }} + channel * (HISTORY + 1u) + tap) * past_input(span, channel, index, HISTORY - tap);
        }
        store_f32({{ out }} + (span.first + index) * WIDTH + channel, sum);
    }
    // Oldest first, so that no value is read after it is replaced.
    for (var i = 0u; token == 0u && i < HISTORY; i++) {
        state[(span.state_index * WIDTH + channel) * HISTORY + i] = bitcast<u32>(past_input(span, channel, span.rows, HISTORY - i));
    }
}
