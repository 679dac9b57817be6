{# Sorts the step's (token, expert) pairs by expert, and cuts each expert's pairs into tiles for
   `matmul_tile.wgsl`. The host never sees the routing, so it launches the most tiles that any
   routing can need, and the spare workgroups return at once.

   It is a counting sort in one workgroup: all threads build a histogram with shared atomics, thread
   0 turns that into offsets and lists the tiles, and all threads scatter the pairs.

       tiles:          | count | expert, first, size | expert, first, size | ...
                                          |                     |
       sorted_pairs:                      | pairs of expert 2   | pairs of expert 5 | ...

   The order within an expert varies from run to run, and changes no result. #}

var<workgroup> offsets: array<atomic<u32>, {{ max_experts }}>;

fn expert_of(pair: u32) -> u32 { return u32(load_f32({{ routing }} + CHOICE_WORDS * pair)); }

fn run(group_id: vec3<u32>) {
    let pairs = metadata[{{ count_field }}] * {{ top_k }};
    for (var expert = thread; expert < {{ experts }}; expert += THREADS) { atomicStore(&offsets[expert], 0u); }
    workgroupBarrier();
    for (var pair = thread; pair < pairs; pair += THREADS) { atomicAdd(&offsets[expert_of(pair)], 1u); }
    workgroupBarrier();
    if thread == 0u {
        var offset = 0u;
        var tile_count = 0u;
        for (var expert = 0u; expert < {{ experts }}; expert++) {
            let end = offset + atomicLoad(&offsets[expert]);
            atomicStore(&offsets[expert], offset);
            for (; offset < end; offset = min(offset + {{ tokens }}u, end)) {
                let at = {{ tiles }} + 1u + {{ tile_words }}u * tile_count;
                activations[at] = expert;
                activations[at + 1u] = offset;
                activations[at + 2u] = min({{ tokens }}u, end - offset);
                tile_count++;
            }
        }
        activations[{{ tiles }}] = tile_count;
    }
    workgroupBarrier();
    for (var pair = thread; pair < pairs; pair += THREADS) {
        activations[{{ sorted_pairs }} + atomicAdd(&offsets[expert_of(pair)], 1u)] = pair;
    }
}
