{# What every tiled matmul starts with: its weights, its input, and the pairs of its tile.

   With experts, all of a tile's pairs have one expert; `group_by_expert.wgsl` lists the tiles. A
   matmul per head needs no list: its tiles take the heads in rotation, for each block of tokens. #}
{% include "matmul_common.wgsl" %}
{% include "matmul_input.wgsl" %}
const TOKENS = {{ tokens }}u;

// The workgroup's pairs.
struct Tile { expert: u32, first: u32, count: u32 }

fn tile_at(index: u32) -> Tile {
{% if heads is defined %}
    let first = min(index / {{ heads }} * TOKENS, metadata[{{ count_field }}]);
    return Tile(index % {{ heads }}, first, min(TOKENS, metadata[{{ count_field }}] - first));
{% elif has_experts %}
    if index >= activations[{{ tiles }}] { return Tile(); }
    let at = {{ tiles }} + 1u + {{ tile_words }}u * index;
    return Tile(activations[at], activations[at + 1u], activations[at + 2u]);
{% else %}
    return Tile(0u, index * TOKENS, min(TOKENS, metadata[{{ count_field }}] - index * TOKENS));
{% endif %}
}

// Past the tile's end, its last pair is repeated.
fn pair_at(tile: Tile, token: u32) -> u32 {
    let index = tile.first + min(token, tile.count - 1u);
{% if heads is defined %}
    return index * {{ heads }} + tile.expert;
{% else %}
    return {% if has_experts %}activations[{{ sorted_pairs }} + index]{% else %}index{% endif %};
{% endif %}
}
