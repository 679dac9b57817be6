//! Translated WGSL means what WGSL says. Numbers come from `args`, so that nothing is folded on the
//! way.

use super::*;

const HEAD: &str = "
    enable f16;
    const TABLE = array(vec2(1u, 2u), vec2(3u, 4u), vec2(5u));
    struct Pair { first: u32, rest: array<i32, 2> }
    var<private> calls: u32 = 10u;
    var<private> primes: array<u32, 3> = array(2u, 3u, 5u);

    fn counted() -> u32 { calls++; return calls; }
    fn twice(x: ptr<function, u32>) { *x *= 2u; }
    fn swapped(one: u32) -> u32 { var v = vec2(one, 7u); v = v.yx; v[one] += 1u; return 10u * v.x + v.y; }
    fn by_value(one: u32) -> i32 {
        var a = Pair(one, array(4, 5));
        let b = a;
        a.rest[one] = 9;
        twice(&a.first);
        return 100 * i32(a.first) + 10 * a.rest[1] + b.rest[one];
    }
    fn flow(one: u32) -> u32 {
        var digits = 0u;
        var i = 0u;
        loop {
            let step = one;
            switch i {
                case 1u, 3u: { continue; }
                case 4u: { break; }
                default: { digits = 10u * digits + i; }
            }
            let nine = 9u * one;
            digits = 10u * digits + nine;
            continuing { i += step; break if i == 5u; }
        }
        return digits;
    }
    fn fresh(one: u32) -> u32 {
        var total = 0u;
        for (var i = 0u; i < 3u; i++) { var each: u32; each += one; total += each; }
        return total;
    }";

const NAMES: &str = "
    if thread != 0u { return; }
    let zero = args[0].x; let one = args[0].y; let two = args[0].z; let minus = -i32(one); let half = f32(one) / 2.0;
    let m = mat2x4(vec4(1.0, 2.0, 3.0, 4.0), vec4(half));";

#[test]
#[ignore = "needs the stand-in"]
fn expressions_have_wgsl_s_values() {
    let (signed, float) = (i32::cast_unsigned, f32::to_bits);
    let cases = [
        ("7u / zero + 7u % zero", 7),
        ("(minus * 2147483647 - 1) / minus", 0x8000_0000),
        ("(minus * 7) % 4", signed(-3)),
        ("2147483647 - minus", 0x8000_0000),
        ("one << (32u + two)", 4),
        ("(minus * 8) >> two", signed(-2)),
        ("abs(minus * 3) + sign(minus * 9)", 2),
        ("clamp(minus, 0, 5) + i32(min(two, 9u) + max(two, 9u))", 11),
        ("u32(-half * 9.0) + u32(half * 7.0)", 3),
        ("i32(half * 1e30) > 2000000000", 1),
        ("(half * -15.0) % 2.0", float(-1.5)),
        (
            "round(half * 5.0) + floor(-half) + fract(half * 3.0) + ceil(half) + trunc(-half)",
            float(2.5),
        ),
        (
            "mix(2.0, 4.0, half) + step(1.0, half) + fma(half, 4.0, 1.0) + saturate(half * 9.0)",
            float(7.0),
        ),
        (
            "exp2(half * 6.0) + log2(half) + inverseSqrt(half / 2.0) + pow(4.0, half) + ldexp(half, 3)",
            float(15.0),
        ),
        ("extractBits(0xabcdu * one, 4u * one, 8u)", 0xbc),
        ("extractBits(minus * 0x80, 4u * one, 4u)", signed(-8)),
        (
            "extractBits(~zero, zero, 32u * one) - extractBits(~zero, 32u * one, one)",
            u32::MAX,
        ),
        ("reverseBits(0x8000001du * one)", 0xb800_0001),
        ("insertBits(0xffffu * one, 0x12u, 4u * one, 8u)", 0xf12f),
        (
            "countOneBits(0xf1u * one) + 100u * countLeadingZeros(two) + 10000u * countTrailingZeros(zero)",
            323_005,
        ),
        (
            "firstLeadingBit(20u * one) + 10u * firstTrailingBit(20u * one)",
            24,
        ),
        ("firstLeadingBit(zero) & firstTrailingBit(zero)", u32::MAX),
        (
            "dot4I8Packed(0x80ff0102u * one, 0x7f030405u)",
            signed(-128 * 127 - 3 + 4 + 10),
        ),
        (
            "dot4U8Packed(0x80ff0102u * one, 0x7f030405u)",
            128 * 127 + 255 * 3 + 4 + 10,
        ),
        ("pack4xI8(unpack4xI8(0x80ff0102u * one).wzyx)", 0x0201_ff80),
        (
            "unpack4xI8(0x80ff0102u * one).w + i32(unpack4xU8(0x80ff0102u * one).z)",
            127,
        ),
        ("pack2x16float(vec2(half, -2.0))", 0xc000_3800),
        (
            "dot(unpack2x16float(0xc0000001u * one), vec2(16777216.0, 1.0))",
            float(-1.0),
        ),
        ("f32(f16(half * 4098.0) + 3.0h)", float(2052.0)),
        (
            "bitcast<u32>(bitcast<vec2<f16>>(0xc0003800u * one).yx)",
            0x3800_c000,
        ),
        (
            "dot(m * vec2(2.0, 4.0), vec4(1000.0, 100.0, 10.0, 1.0))",
            float(4690.0),
        ),
        (
            "dot(vec4(1.0, 0.0, 0.0, 2.0) * m, vec2(10.0, 1.0))",
            float(91.5),
        ),
        ("(transpose(m) * (m + m * 2.0))[one].x", float(15.0)),
        (
            "dot(select(vec3(1u), vec3(vec2(2u, 3u), 4u), vec3(zero, one, two) > vec3(0u)), vec3(100u, 10u, 1u))",
            134,
        ),
        (
            "any(vec2(zero, one) == vec2(1u)) && !all(vec2(zero, one) == vec2(1u))",
            1,
        ),
        (
            "vec4(5u, 6u, 7u, 8u)[two] + TABLE[one].y * 10u + TABLE[two][one] * 100u + primes[two] * 1000u",
            5547,
        ),
        ("array(one, two, 9u)[one]", 2),
        ("counted() * 100u + counted()", 1112),
        ("u32(zero == one && counted() > 0u) + calls", 12),
        ("swapped(one)", 72),
        ("by_value(one)", 295),
        ("flow(one)", 9299),
        ("fresh(one)", 3),
    ];
    let store = |(index, (expression, expected)): (usize, &(&str, u32))| {
        let is_test = *expected == 1;
        format!(
            "data[{index}] = {}({expression});\n",
            if is_test { "u32" } else { "bitcast<u32>" }
        )
    };
    let body = NAMES.to_owned() + &cases.iter().enumerate().map(store).collect::<String>();
    let results = run(&kernel(HEAD, &body), vec![0; THREADS]).unwrap();
    for ((expression, expected), result) in cases.into_iter().zip(results) {
        assert_eq!(result, expected, "{expression}");
    }
}

#[test]
#[ignore = "needs the stand-in"]
fn atomics_and_shuffles_gather_every_thread() {
    let head =
        "var<workgroup> cells: array<atomic<u32>, 3>; var<workgroup> signed_cell: atomic<i32>;";
    let body = "
        if thread < 3u { atomicStore(&cells[thread], 100u); atomicStore(&signed_cell, 0); }
        workgroupBarrier();
        atomicAdd(&cells[0], thread); atomicMax(&cells[1], thread); atomicMin(&cells[2], thread + 7u);
        atomicMin(&signed_cell, 5 - i32(thread));
        workgroupBarrier();
        var sum = vec2(f32(thread), 1.0);
        for (var distance = 1u; distance < lanes; distance *= 2u) { sum += subgroupShuffleXor(sum, distance); }
        if thread < 3u { data[thread] = atomicLoad(&cells[thread]); }
        if thread == 255u { data[3] = u32(-atomicLoad(&signed_cell)); data[4] = u32(sum.x); data[5] = u32(sum.y); data[6] = lanes; }";
    let results = run(&kernel(head, body), vec![0; 8]).unwrap();
    let lanes = results[6];
    assert_eq!(
        results[..6],
        [
            100 + 255 * 128,
            255,
            7,
            250,
            (256 - lanes..256).sum(),
            lanes
        ]
    );
}

#[test]
#[ignore = "needs the stand-in"]
fn matrices_multiply_in_every_layout() {
    let head = "enable f16; enable wgpu_cooperative_matrix; diagnostic(off, derivative_uniformity);
        var<workgroup> a: array<f16, 384>; var<workgroup> b: array<f16, 384>; var<workgroup> c: array<f32, 384>;";
    let data: Vec<u32> = (0..3 * 384)
        .map(|i: u32| i.wrapping_mul(0x9e37_79b9) >> 28)
        .collect();
    let has_matrices =
        std::env::var("STAND_IN_PROFILE").is_ok_and(|name| name == "sm_90" || name == "sm_120");
    for layouts in [["T", "", "", "T"], ["", "T", "T", ""]] {
        let [of_a, of_b, of_c, of_result] = layouts;
        let body = format!(
            "for (var i = thread; i < 384u; i += 256u) {{
                a[i] = f16(data[i]); b[i] = f16(data[384u + i]); c[i] = f32(data[768u + i]);
            }}
            workgroupBarrier();
            let left = coopLoad{of_a}<coop_mat16x16<f16, A>>(&a[8], 24u);
            let right = coopLoad{of_b}<coop_mat16x16<f16, B>>(&b[8], 24u);
            let sums = coopMultiplyAdd(left, right, coopLoad{of_c}<coop_mat16x16<f32, C>>(&c[8], 24u));
            workgroupBarrier();
            coopStore{of_result}(sums, &c[0], 16u);
            workgroupBarrier();
            data[thread] = u32(c[thread]);"
        );
        let results = run(&kernel(head, &body), data.clone());
        if !has_matrices {
            return assert!(
                results
                    .unwrap_err()
                    .to_string()
                    .contains("without tensor cores")
            );
        }
        let (results, by_rows) = (results.unwrap(), layouts.map(|layout| layout == "T"));
        let place = |matrix: usize, stride, row, column| {
            if by_rows[matrix] {
                row * stride + column
            } else {
                column * stride + row
            }
        };
        let at = |matrix: usize, row: usize, column: usize| {
            data[384 * matrix + 8 + place(matrix, 24, row, column)]
        };
        for (row, column) in (0..256).map(|i| (i / 16, i % 16)) {
            let expected = at(2, row, column)
                + (0..16)
                    .map(|k| at(0, row, k) * at(1, k, column))
                    .sum::<u32>();
            assert_eq!(
                results[place(3, 16, row, column)],
                expected,
                "{layouts:?} at {row}, {column}"
            );
        }
    }
}
