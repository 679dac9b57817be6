{# Lists the tokens of a row that are above its cut, the (LEN + 1)-th greatest logit, from the cells
   that `shortlist_cells.wgsl` left. y is the row, which one workgroup of 2 * LEN threads takes.

   Thread t owns the column of cells t, t + THREADS and so on. The (LEN + 1)-th greatest of the
   columns' maxima is a floor that the cut cannot be below, and about 1.4 * LEN tokens are above it.
   Only those are collected, into one slot of shared memory for each thread, and rank-sorted.

       columns' maxima:  | 5 | 9 | 2 | 7 |    LEN = 2, so the floor is 5
       above the floor:  | 7 | 9 | 8 | . |    8 shares a column with 9
       shortlist:        | 9 | 8 |            the cut is 7

   A cell's logits are read again only if its second best is above the floor too. If the slots
   overflow, the cut of those that fitted is a higher floor, and the collection is repeated. The
   order of the slots varies from run to run, and changes no result. #}
{% include "shortlist_common.wgsl" %}
const LEN = {{ len }}u;
// The cells of a column that are loaded together, one for each bit of a mask.
const BATCH = 32u;
const NO_TOKEN = -1.0;

var<workgroup> keys: array<u32, THREADS>;
var<workgroup> tokens: array<u32, THREADS>;
// The cells whose best is above the floor.
var<workgroup> chosen_cells: array<u32, THREADS>;
var<workgroup> cell_count: atomic<u32>;
var<workgroup> slot_count: atomic<u32>;
var<workgroup> cut: u32;
var<workgroup> has_overflowed: u32;

// Past the column's end it repeats the first.
fn best_key(row: Row, cell: u32) -> u32 { return activations[row.best_keys + select(thread, cell, cell < row.cells)]; }

// The place of the thread's slot among all. No two slots have the same key and token.
fn rank_slots() -> u32 {
    workgroupBarrier();
    let key = keys[thread];
    let token = tokens[thread];
    var rank = 0u;
    for (var other = 0u; other < THREADS; other++) {
        rank += u32(keys[other] > key) | (u32(keys[other] == key) & u32(tokens[other] < token));
    }
    if rank == LEN { cut = key; }
    return rank;
}

fn choose_cells(row: Row, floor_key: u32) {
    for (var first = thread; first < row.cells; first += BATCH * THREADS) {
        var above = 0u;
        for (var i = 0u; i < BATCH; i++) {
            let cell = first + i * THREADS;
            above |= (u32(best_key(row, cell) > floor_key) & u32(cell < row.cells)) << i;
        }
        for (; above != 0u; above &= above - 1u) {
            let slot = atomicAdd(&cell_count, 1u);
            if slot < THREADS { chosen_cells[slot] = first + firstTrailingBit(above) * THREADS; }
        }
    }
}

fn collect(key: u32, token: u32) {
    let slot = atomicAdd(&slot_count, 1u);
    if slot < THREADS {
        keys[slot] = key;
        tokens[slot] = token;
    }
}

fn collect_cell(row: Row, cell: u32, floor_key: u32) {
    let best = activations[row.best_keys + cell];
    let best_token = activations[row.best_tokens + cell];
    if activations[row.second_keys + cell] <= floor_key {
        collect(best, best_token);
        return;
    }
    var above = 0u;
    for (var i = 0u; i < DEPTH; i++) {
        let token = cell + i * row.cells;
        above |= (u32(key_of(logit_bits(row, token)) > floor_key) & u32(token < row.width)) << i;
    }
    for (; above != 0u; above &= above - 1u) {
        let token = cell + firstTrailingBit(above) * row.cells;
        collect(key_of(logit_bits(row, token)), token);
    }
}

fn run(group_id: vec3<u32>) {
    let row = row_at(group_id.y);
    var maximum = NO_KEY;
    for (var first = thread; first < row.cells; first += BATCH * THREADS) {
        for (var i = 0u; i < BATCH; i++) { maximum = max(maximum, best_key(row, first + i * THREADS)); }
    }
    keys[thread] = maximum;
    tokens[thread] = thread;
    var rank = rank_slots();

    loop {
        let floor_key = workgroupUniformLoad(&cut);
        // A slot that stays empty ranks after all the others.
        keys[thread] = floor_key;
        tokens[thread] = thread;
        if thread == 0u {
            atomicStore(&cell_count, 0u);
            atomicStore(&slot_count, 0u);
        }
        workgroupBarrier();
        choose_cells(row, floor_key);
        workgroupBarrier();
        if thread < atomicLoad(&cell_count) { collect_cell(row, chosen_cells[thread], floor_key); }
        rank = rank_slots();
        if thread == 0u {
            has_overflowed = u32(max(atomicLoad(&cell_count), atomicLoad(&slot_count)) > THREADS);
        }
        if workgroupUniformLoad(&has_overflowed) == 0u { break; }
    }

    if rank < LEN {
        let is_listed = keys[thread] > cut;
        let at = {{ out }} + CHOICE_WORDS * (group_id.y * LEN + rank);
        store_f32(at, select(NO_TOKEN, f32(tokens[thread]), is_listed));
        activations[at + 1u] = select(0u, logit_bits(row, tokens[thread]), is_listed);
    }
}
