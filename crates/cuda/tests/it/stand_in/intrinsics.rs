//! The instructions that native kernels call, against plain arithmetic.

use super::{kernel, run};

/// The macros' bodies, which need nothing of a template but their names.
fn head() -> String {
    let text = include_str!("../../../src/native/kernels/intrinsics.wgsl");
    let functions = text.lines().filter(|line| line.starts_with("fn "));
    let head = Vec::from_iter(functions).join("\n");
    let names = [
        ("{{ name }}", "tile"),
        ("{{ target }}", "tile"),
        ("{{ buffer }}", "data"),
        ("{{ pending }}", "0"),
    ];
    let head = names
        .iter()
        .fold(head, |head, (from, to)| head.replace(from, to));
    format!("var<workgroup> tile: array<vec4<u32>, 64>;\n{head}")
}

fn level() -> u32 {
    let profile = std::env::var("STAND_IN_PROFILE").unwrap();
    profile
        .strip_prefix("sm_")
        .map_or(0, |n| n.parse().unwrap())
}

/// `data` has two matrices of 16 rows of 32 bytes. `product` has their fragments `a`, `b` and
/// `transposed`. Returns the 16 x 8 sums.
fn multiply(data: &[u32], wait: &str, product: &str) -> Result<Vec<i32>, String> {
    let body = format!(
        "if thread < 64u {{ copy_async_tile_from_data(thread, thread, true); }}
        commit_copies();
        {wait}
        workgroupBarrier();
        let lane = thread % 32u;
        let a = load_matrices_tile(2u * (lane % 16u) + lane / 16u);
        let b = load_matrices_tile(32u + 2u * (lane % 8u) + lane / 8u % 2u).xy;
        let transposed = load_transposed_tile(32u + 2u * (lane % 16u)).xy;
        let sums = vec4<i32>({product});
        for (var i = 0u; i < 4u; i++) {{
            data[8u * (lane / 4u + i / 2u * 8u) + lane % 4u * 2u + i % 2u] = bitcast<u32>(sums[i]);
        }}"
    );
    let words = run(&kernel(&head(), &body), data.into()).map_err(|error| error.to_string())?;
    Ok(bytemuck::cast_slice(&words[..128]).into())
}

fn expected(depth: usize, term: impl Fn(usize, usize, usize) -> i32) -> Vec<i32> {
    let sum = |i: usize| 5 + (0..depth).map(|k| term(i / 8, i % 8, k)).sum::<i32>();
    (0..128).map(sum).collect()
}

const WAIT: &str = "wait_for_copies_0();";

#[test]
#[ignore = "needs the stand-in"]
fn int8_products_are_exact_once_their_copies_are_waited_for() {
    let mut random = fastrand::Rng::with_seed(1);
    let data: Vec<u32> = (0..256).map(|_| random.u32(..)).collect();
    let bytes: &[i8] = bytemuck::cast_slice(&data);
    let term = |row: usize, column: usize, k: usize| {
        i32::from(bytes[32 * row + k]) * i32::from(bytes[512 + 32 * column + k])
    };
    let product = "mma_i8_k32(a, b, vec4(5))";
    let whole = multiply(&data, WAIT, product);
    if level() == 0 {
        return assert!(whole.unwrap_err().contains("without tensor cores"));
    }
    assert_eq!(whole.unwrap(), expected(32, term));
    let half = multiply(&data, WAIT, "mma_i8_k16(a.xy, b.x, vec4(5))");
    assert_eq!(half.unwrap(), expected(16, term));
    let unwaited = multiply(&data, "", product).unwrap();
    assert_eq!(unwaited == expected(32, term), level() < 80);
}

#[test]
#[ignore = "needs the stand-in"]
fn f16_products_take_either_layout() {
    const LEVELS: [(i32, u16); 4] = [(0, 0), (1, 0x3c00), (-2, 0xc000), (3, 0x4200)];
    if level() == 0 {
        return;
    }
    let mut random = fastrand::Rng::with_seed(2);
    let (numbers, bits): (Vec<_>, Vec<_>) = (0..512).map(|_| LEVELS[random.usize(..4)]).unzip();
    let data: Vec<u32> = bits
        .chunks(2)
        .map(|pair| u32::from(pair[0]) | u32::from(pair[1]) << 16)
        .collect();
    for (b, [across, down]) in [("b", [16, 1]), ("transposed", [1, 16])] {
        let term = |row: usize, column: usize, k: usize| {
            numbers[16 * row + k] * numbers[256 + across * column + down * k]
        };
        let sums = multiply(&data, WAIT, &format!("mma_f16(a, {b}, vec4(5.0))"));
        assert_eq!(sums.unwrap(), expected(16, term), "{b}");
    }
}
