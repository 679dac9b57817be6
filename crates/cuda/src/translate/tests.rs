use super::*;

const PLAIN: Target = Target {
    warp: 128,
    ptx: false,
    level: 22,
    multiprocessors: 1,
    shared_bytes: 1024,
};

fn code(head: &str, body: &str, target: Target) -> Result<String> {
    let wgsl = format!(
        "{head}
        @group(0) @binding(1) var<storage, read> input: array<vec4<u32>>;
        @group(0) @binding(2) var<storage, read_write> out: array<u32>;
        @compute @workgroup_size(32) fn main(@builtin(local_invocation_index) thread: u32) {{ {body} }}"
    );
    let source = Source {
        name: "test".into(),
        wgsl,
        args: 4,
        writes: vec![false, true],
    };
    translate(&source, target).map(|translation| translation.code)
}

#[test]
fn what_has_no_translation_is_refused_by_name() {
    let matrices =
        "enable f16; enable wgpu_cooperative_matrix; var<workgroup> tile: array<f32, 256>;";
    let store = "coopStore(coop_mat16x16<f32, C>(), &tile[0], 16u);";
    for (head, body, expected) in [
        (
            "",
            "out[0] = u32(atan(f32(thread)));",
            "the function Atan has no translation",
        ),
        ("", "out[0] = arrayLength(&input);", "ArrayLength"),
        (
            "",
            "out[0] = subgroupAdd(thread);",
            "SubgroupCollectiveOperation",
        ),
        ("", "out[0] = u32(u64(thread));", "width: 8"),
        ("", "out[0] = nothing;", "not valid"),
        (matrices, store, "without tensor cores"),
        (
            "var<workgroup> big: array<u32, 257>;",
            "big[thread] = 1u;",
            "needs 1040 bytes",
        ),
        (
            "@group(0) @binding(0) var<uniform> args: array<vec4u, 2>;",
            "out[0] = args[1].x;",
            "the 4 words",
        ),
        (
            "@group(0) @binding(3) var<storage> third: array<u32>;",
            "out[0] = third[0];",
            "not among its buffers",
        ),
    ] {
        let message = code(head, body, PLAIN).unwrap_err().to_string();
        assert!(message.contains(expected), "{body}: {message}");
    }
}

#[test]
fn only_buffers_that_are_read_are_restricted_and_vectors_load_whole() {
    let code = code(
        "",
        "let four = input[thread]; out[thread] = four.x + four.w;",
        PLAIN,
    )
    .unwrap();
    for part in [
        "const u32x4* __restrict__ g0, u32* g1)",
        "alignas(16) u32 v[4]",
        "u32x4 t1; t1 = g0[",
    ] {
        assert!(code.contains(part), "{part} is not in {code}");
    }
}

#[test]
fn a_vec4_of_scalars_is_one_access() {
    let store = "fn store_vec4_out(index: u32, words: vec4<u32>) { out[4u * index] = words.x; }";
    let whole = code(store, "store_vec4_out(thread, input[0]);", PLAIN).unwrap();
    assert!(whole.contains("*(u32x4*)&g0[4u * a0] = a1;"), "{whole}");
    let error = code("fn load_vec4_nothing() {}", "load_vec4_nothing();", PLAIN).unwrap_err();
    assert!(error.to_string().contains("names no array"), "{error}");
}

#[test]
fn every_variant_translates_without_headers_macros_or_ptx() {
    let target = Target {
        shared_bytes: 48 << 10,
        ..PLAIN
    };
    for source in guanaco_gpu::variants(target.capabilities()).unwrap() {
        let code = translate(&source, target)
            .unwrap_or_else(|error| panic!("{}: {error}", source.name))
            .code;
        assert!(
            ["#include", "#if", "asm"]
                .iter()
                .all(|part| !code.contains(part)),
            "{}",
            source.name
        );
    }
}
