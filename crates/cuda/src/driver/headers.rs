//! Has a C++ compiler compare our signatures and constants with the vendors' headers.

use std::io::Write;
use std::mem::offset_of;
use std::process::{Command, Stdio};

use super::{CONSTANTS, Calls, FatBinaryCalls, GraphCalls, OverlapCalls, OwnContextCalls};
use crate::Vendor;
use crate::compiler::rtc::{FatBinCalls, NvrtcCalls, ProgramCalls};
use crate::overlap::{LaunchAttribute, LaunchConfig, PROGRAMMATIC_STREAM_SERIALIZATION};

type Signatures<'a> = &'a [(&'a str, &'a [&'a str])];

/// Reduces a type to what a call depends on: sizes, and what pointers lead to.
const SHAPES: &str = "
#include <type_traits>
template <int Bytes> struct Int;
template <class T> struct Pointer;
struct Opaque;
template <class T> struct Shape {
    static_assert(std::is_integral<T>::value || std::is_enum<T>::value, \"not passed as an integer\");
    using type = Int<sizeof(T)>;
};
template <class T> struct Shape<const T> : Shape<T> {};
template <class T, bool = std::is_scalar<T>::value> struct Behind { using type = Opaque; };
template <class T> struct Behind<T, true> { using type = Pointer<typename Shape<T>::type>; };
template <class T> struct Shape<T*> : Behind<T> {};
template <class... T> struct Call;
template <class R, class... P> Call<typename Shape<R>::type, typename Shape<P>::type...>* shape(R (*)(P...));
";

fn shape(rust: &str) -> String {
    match rust.trim() {
        "Handle" | "*const c_void" | "*mut c_void" => "Opaque".into(),
        "c_char" => "Int<1>".into(),
        "c_int" | "c_uint" => "Int<4>".into(),
        "u64" | "usize" => "Int<8>".into(),
        pointer => format!(
            "Pointer<{}>",
            shape(pointer.split_once(' ').expect(pointer).1)
        ),
    }
}

fn assertions(prefix: &str, signatures: Signatures) -> String {
    let assertion = |&(name, parameters): &(&str, &[&str])| {
        let shapes: Vec<_> = parameters
            .iter()
            .map(|parameter| shape(parameter))
            .collect();
        // A header that renames a function has a newer version of it.
        format!(
            "#ifdef {prefix}{name}\n#error {prefix}{name} is renamed\n#endif\n\
             static_assert(std::is_same<decltype(shape({prefix}{name})), Call<Int<4>, {}>*>::value, \"{name}\");\n",
            shapes.join(", ")
        )
    };
    signatures.iter().map(assertion).collect()
}

/// For `cuLaunchKernelEx` and the structs that it takes.
fn overlap_assertions() -> String {
    let config = |field, ours| (format!("offsetof(CUlaunchConfig, {field})"), ours);
    let attribute = |field, ours| (format!("offsetof(CUlaunchAttribute, {field})"), ours);
    let numbers = [
        ("sizeof(CUlaunchConfig)".into(), size_of::<LaunchConfig>()),
        config("gridDimX", offset_of!(LaunchConfig, grid)),
        config("blockDimX", offset_of!(LaunchConfig, block)),
        config("sharedMemBytes", offset_of!(LaunchConfig, shared_bytes)),
        config("hStream", offset_of!(LaunchConfig, stream)),
        config("attrs", offset_of!(LaunchConfig, attributes)),
        config("numAttrs", offset_of!(LaunchConfig, attribute_count)),
        (
            "sizeof(CUlaunchAttribute)".into(),
            size_of::<LaunchAttribute>(),
        ),
        (
            "alignof(CUlaunchAttribute)".into(),
            align_of::<LaunchAttribute>(),
        ),
        attribute("id", offset_of!(LaunchAttribute, id)),
        attribute(
            "value.programmaticStreamSerializationAllowed",
            offset_of!(LaunchAttribute, is_allowed),
        ),
        (
            "CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION".into(),
            PROGRAMMATIC_STREAM_SERIALIZATION as usize,
        ),
    ];
    let numbers =
        numbers.map(|(theirs, ours)| format!("static_assert({theirs} == {ours}, \"{theirs}\");\n"));
    format!(
        "#include <cstddef>\n{}{}",
        assertions("cu", OverlapCalls::SIGNATURES),
        numbers.concat()
    )
}

/// The compiler's complaints.
fn compile(vendor: Vendor, header: &str, assertions: &str) -> Result<(), String> {
    let includes = vendor
        .homes()
        .into_iter()
        .map(|home| format!("-I{}", home.join("include").display()));
    let mut command = Command::new("g++");
    command
        .args(["-fsyntax-only", "-w", "-xc++", "-"])
        .args(includes)
        .stdin(Stdio::piped())
        .stderr(Stdio::piped());
    let mut child = command.spawn().unwrap();
    write!(
        child.stdin.take().unwrap(),
        "#include <{header}>\n{SHAPES}{assertions}"
    )
    .unwrap();
    let output = child.wait_with_output().unwrap();
    if output.status.success() {
        Ok(())
    } else {
        Err(String::from_utf8_lossy(&output.stderr).into())
    }
}

fn check(vendor: Vendor, rtc: &str, own_calls: Signatures) {
    let (prefix, header) = (vendor.prefix(), vendor.name().to_ascii_lowercase() + ".h");
    // Older MUSA SDKs lack graphs with flags and MTRTC, and we run without either.
    let has =
        |header: &str, code: &str| vendor == Vendor::Cuda || compile(vendor, header, code).is_ok();
    let mut driver = assertions(
        prefix,
        &[
            Calls::SIGNATURES,
            OwnContextCalls::SIGNATURES,
            FatBinaryCalls::SIGNATURES,
        ]
        .concat(),
    );
    if has(&header, "auto* call = muGraphInstantiateWithFlags;") {
        driver += &assertions(prefix, GraphCalls::SIGNATURES);
    }
    if vendor == Vendor::Cuda {
        driver += &overlap_assertions();
    }
    for (name, value) in CONSTANTS {
        let prefix = if name.starts_with("ERROR") {
            vendor.name().into()
        } else {
            prefix.to_ascii_uppercase()
        };
        driver += &format!("static_assert({prefix}_{name} == {value}, \"{name}\");\n");
    }
    let require = |header: &str, code: &str| {
        compile(vendor, header, code).unwrap_or_else(|complaints| panic!("{complaints}"));
    };
    require(&header, &driver);
    let rtc_header = format!("{rtc}.h");
    if has(&rtc_header, "") {
        require(
            &rtc_header,
            &assertions(rtc, &[ProgramCalls::SIGNATURES, own_calls].concat()),
        );
    }
    let wrong = assertions(prefix, &[("MemAlloc_v2", &["*mut c_uint", "usize"])]);
    assert!(
        compile(vendor, &header, &wrong)
            .unwrap_err()
            .contains("static assertion failed: MemAlloc_v2")
    );
}

#[test]
#[ignore = "needs cuda.h and nvrtc.h under CUDA_HOME"]
fn cuda_agrees() {
    check(Vendor::Cuda, "nvrtc", NvrtcCalls::SIGNATURES);
}

#[test]
#[ignore = "needs musa.h under MUSA_HOME"]
fn musa_agrees() {
    check(Vendor::Musa, "mtrtc", FatBinCalls::SIGNATURES);
}
