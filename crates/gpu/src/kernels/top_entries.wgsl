{# Keeps the PICKS greatest of a stream of entries, in shared memory that does not grow with it. An
   entry is two words, compared as one number, and no two are equal.

   Threads `offer` entries, which are appended if they reach the `cut`. When there might be no room
   for another round of offers, `trim` finds the PICKS-th greatest by a radix select, makes that the
   cut, and drops the rest. The cut soon rejects nearly all, so a long stream needs few trims.

       PICKS = 2     entries   | 47 | 12 | 41 | 63 |     first digit: one 6, then two 4s, of which 1 is wanted
                     trimmed   | 47 | 63 |               second digit: one 7, which is all that is wanted

   The order of the entries varies from run to run, and changes no result. #}
const PICKS = {{ count }}u;
// The most entries that are offered between two calls of `make_room`.
const ROUND = {{ round }}u;
const CAPACITY = {{ capacity }}u;
const DIGIT_BITS = 4u;
const BINS = 1u << DIGIT_BITS;
const WORD_DIGITS = 32u / DIGIT_BITS;
// Each digit has its own histogram, so one store of each thread clears them all.
const_assert 2u * WORD_DIGITS * BINS == THREADS;

var<workgroup> entries: array<vec2<u32>, CAPACITY>;
var<workgroup> entry_count: atomic<u32>;
var<workgroup> histograms: array<atomic<u32>, THREADS>;
var<private> cut: vec2<u32>;

fn clear_entries() {
    cut = vec2(0u);
    if thread == 0u { atomicStore(&entry_count, 0u); }
    workgroupBarrier();
}

fn offer(entry: vec2<u32>) {
    if entry.x > cut.x || (entry.x == cut.x && entry.y >= cut.y) { entries[atomicAdd(&entry_count, 1u)] = entry; }
}

// Exactly PICKS of the entries reach the result.
fn find_cut(size: u32) -> vec2<u32> {
    var prefix = vec2(0u);
    var mask = vec2(0u);
    // How many of the entries that have the prefix are to be kept.
    var wanted = PICKS;
    for (var digit = 0u; digit < 2u * WORD_DIGITS; digit++) {
        let shift = 32u - DIGIT_BITS * (digit % WORD_DIGITS + 1u);
        let is_low = digit >= WORD_DIGITS;
        for (var i = thread; i < size; i += THREADS) {
            let entry = entries[i];
            if all((entry & mask) == prefix) {
                atomicAdd(&histograms[digit * BINS + (select(entry.x, entry.y, is_low) >> shift) % BINS], 1u);
            }
        }
        workgroupBarrier();
        var bin = BINS - 1u;
        var in_bin = atomicLoad(&histograms[digit * BINS + bin]);
        while in_bin < wanted && bin > 0u {
            wanted -= in_bin;
            bin--;
            in_bin = atomicLoad(&histograms[digit * BINS + bin]);
        }
        let unit = vec2(u32(!is_low), u32(is_low)) << vec2(shift);
        prefix |= unit * bin;
        mask |= unit * (BINS - 1u);
        if in_bin == wanted { break; }
    }
    return prefix;
}

// Leaves only the best PICKS if there are more than `limit`, and returns how many entries there are.
// The whole workgroup must call it.
fn trim(limit: u32) -> u32 {
    workgroupBarrier();
    let size = atomicLoad(&entry_count);
    atomicStore(&histograms[thread], 0u);
    workgroupBarrier();
    if size <= limit { return size; }
    cut = find_cut(size);
    if thread == 0u { atomicStore(&entry_count, 0u); }
    // An entry moves only to a place that has been read.
    for (var first = 0u; first < size; first += THREADS) {
        let entry = entries[min(first + thread, size - 1u)];
        workgroupBarrier();
        if first + thread < size { offer(entry); }
    }
    workgroupBarrier();
    return PICKS;
}

// After a round of offers. After the last it leaves the result, and returns how many entries that has.
fn make_room(is_last: bool) -> u32 { return trim(select(CAPACITY - ROUND, PICKS, is_last)); }
