//! SPIR-V for the kernels that use cooperative matrices.
//!
//! Those need the Vulkan memory model, in which an access is private to its thread, and not ordered
//! by barriers, unless it says otherwise. naga declares that model but marks no access
//! (gfx-rs/wgpu#8805). So these kernels are translated here, and each access to shared memory is
//! marked as GLSL's compiler marks it. Storage buffers need no marks, since no thread of these
//! kernels reads what another has written to one.
//!
//! WGSL's matrices are also all square. A kernel that declares another shape has its types' rows and
//! columns replaced here.

use std::collections::{HashMap, HashSet};

use ash::vk;
use wgpu::hal::api::Vulkan;
use wgpu::naga::back::spv::{self, Capability};
use wgpu::naga::proc::{BoundsCheckPolicies, BoundsCheckPolicy};
use wgpu::naga::valid::{self, ModuleInfo, ValidationFlags, Validator};
use wgpu::naga::{self, Module};

const HEADER_WORDS: usize = 5;
/// The word of the header that is above every id.
const ID_BOUND: usize = 3;

const OP_TYPE_INT: u32 = 21;
const OP_TYPE_POINTER: u32 = 32;
const OP_CONSTANT: u32 = 43;
const OP_FUNCTION_PARAMETER: u32 = 55;
const OP_VARIABLE: u32 = 59;
const OP_LOAD: u32 = 61;
const OP_STORE: u32 = 62;
const OP_ACCESS_CHAIN: u32 = 65;
const OP_TYPE_MATRIX: u32 = 4456;
const OP_MATRIX_LOAD: u32 = 4457;
const OP_MATRIX_STORE: u32 = 4458;

const WORKGROUP_CLASS: u32 = 4;
const WORKGROUP_SCOPE: u32 = 2;
const MAKE_AVAILABLE: u32 = 0x8;
const MAKE_VISIBLE: u32 = 0x10;
const NON_PRIVATE: u32 = 0x20;
/// A matrix type's use: the left factor, the right one, or else the sums.
const USE_A: u32 = 0;
const USE_B: u32 = 1;

/// The constants by which a kernel declares the shape of its matrices.
const SHAPE_NAMES: [&str; 3] = ["COOPMAT_M", "COOPMAT_N", "COOPMAT_K"];

/// `None` if wgpu's own translation is right, as it is on other APIs and without matrices.
pub fn translate_if_needed(device: &wgpu::Device, wgsl: &str) -> Result<Option<Vec<u32>>, String> {
    // SAFETY: The handles are only queried.
    let hal = unsafe { device.as_hal::<Vulkan>() };
    let Some(hal) = hal.filter(|_| wgsl.contains("wgpu_cooperative_matrix")) else {
        return Ok(None);
    };
    let instance = hal.shared_instance();
    // SAFETY: The device is one of the instance's.
    let properties = unsafe {
        instance
            .raw_instance()
            .get_physical_device_properties(hal.raw_physical_device())
    };
    let version = match properties.api_version.min(instance.instance_api_version()) {
        vk::API_VERSION_1_3.. => (1, 6),
        vk::API_VERSION_1_2.. => (1, 5),
        _ => (1, 3),
    };
    mark_shared_accesses(&unmarked(wgsl, version)?).map(Some)
}

pub fn parse(wgsl: &str) -> Result<(Module, ModuleInfo), String> {
    let module = naga::front::wgsl::parse_str(wgsl).map_err(|error| error.emit_to_string(wgsl))?;
    let info = Validator::new(ValidationFlags::all(), valid::Capabilities::all()).validate(&module);
    Ok((module, info.map_err(|error| error.emit_to_string(wgsl))?))
}

fn unmarked(wgsl: &str, lang_version: (u8, u8)) -> Result<Vec<u32>, String> {
    let (module, info) = parse(wgsl)?;
    // Only what every device with matrices has.
    let capabilities = [
        Capability::Shader,
        Capability::Matrix,
        Capability::Float16,
        Capability::GroupNonUniform,
        Capability::GroupNonUniformShuffle,
        Capability::CooperativeMatrixKHR,
        Capability::VulkanMemoryModel,
    ];
    let unchecked = BoundsCheckPolicy::Unchecked;
    let options = spv::Options {
        lang_version,
        flags: spv::WriterFlags::empty(),
        capabilities: Some(capabilities.into_iter().collect()),
        // Bindings keep their numbers, as they do in wgpu when they count from 0 without a gap.
        fake_missing_bindings: true,
        bounds_check_policies: BoundsCheckPolicies {
            index: unchecked,
            buffer: unchecked,
            ..Default::default()
        },
        zero_initialize_workgroup_memory: spv::ZeroInitializeWorkgroupMemoryMode::None,
        force_loop_bounding: false,
        emit_int_div_checks: false,
        use_storage_input_output_16: false,
        ..Default::default()
    };
    let words =
        spv::write_vec(&module, &info, &options, None).map_err(|error| error.to_string())?;
    match declared_shape(&module) {
        Some(shape) => reshape_matrices(&words, shape),
        None => Ok(words),
    }
}

fn declared_shape(module: &Module) -> Option<[u32; 3]> {
    let [m, n, k] = SHAPE_NAMES.map(|name| {
        let mut constants = module.constants.iter().map(|(_, constant)| constant);
        let constant = constants.find(|constant| constant.name.as_deref() == Some(name))?;
        match module.global_expressions[constant.init] {
            naga::Expression::Literal(naga::Literal::U32(size)) => Some(size),
            _ => None,
        }
    });
    Some([m?, n?, k?])
}

/// Each one's opcode and operands.
fn instructions(module: &[u32]) -> impl Iterator<Item = (u32, &[u32])> {
    let mut rest = module.get(HEADER_WORDS..).unwrap_or_default();
    std::iter::from_fn(move || {
        let (first, operands) = rest
            .split_off(..*rest.first()? as usize >> 16)?
            .split_first()?;
        Some((first & 0xffff, operands))
    })
}

/// A module that is being written.
struct Rewritten(Vec<u32>);

impl Rewritten {
    fn with_header_of(module: &[u32]) -> Result<Self, String> {
        let header = module
            .get(..HEADER_WORDS)
            .ok_or("its SPIR-V has no header")?;
        Ok(Self(header.to_vec()))
    }

    fn new_id(&mut self) -> u32 {
        self.0[ID_BOUND] += 1;
        self.0[ID_BOUND] - 1
    }

    fn emit(&mut self, opcode: u32, operands: &[u32], more: &[u32]) {
        self.0
            .push(((1 + operands.len() + more.len()) as u32) << 16 | opcode);
        self.0.extend(operands.iter().chain(more));
    }
}

/// Makes A M x K, B K x N, and the sums M x N. Loads and stores take their extent from the type.
fn reshape_matrices(module: &[u32], [m, n, k]: [u32; 3]) -> Result<Vec<u32>, String> {
    let mut reshaped = Rewritten::with_header_of(module)?;
    // Each one's type and value.
    let mut constants = HashMap::new();
    for (opcode, operands) in instructions(module) {
        if let (OP_CONSTANT, &[ty, id, value]) = (opcode, operands) {
            constants.insert(id, (ty, value));
        }
        let (OP_TYPE_MATRIX, &[id, component, scope, _, _, usage]) = (opcode, operands) else {
            reshaped.emit(opcode, operands, &[]);
            continue;
        };
        let &(integer, role) = constants
            .get(&usage)
            .ok_or("a matrix's use is not a constant")?;
        let sizes = match role {
            USE_A => [m, k],
            USE_B => [k, n],
            _ => [m, n],
        };
        let [rows, columns] = sizes.map(|size| {
            let id = reshaped.new_id();
            reshaped.emit(OP_CONSTANT, &[integer, id, size], &[]);
            id
        });
        reshaped.emit(opcode, &[id, component, scope, rows, columns, usage], &[]);
    }
    Ok(reshaped.0)
}

fn mark_shared_accesses(module: &[u32]) -> Result<Vec<u32>, String> {
    let mut marked = Rewritten::with_header_of(module)?;
    let scope = marked.new_id();
    // The ids of pointers into shared memory, and of their types.
    let mut shared = HashSet::new();
    for (opcode, operands) in instructions(module) {
        let mask = match (opcode, operands) {
            (OP_TYPE_POINTER, &[id, WORKGROUP_CLASS, _]) => {
                shared.insert(id);
                None
            }
            (OP_VARIABLE | OP_ACCESS_CHAIN | OP_FUNCTION_PARAMETER, &[ty, id, ..])
                if shared.contains(&ty) =>
            {
                shared.insert(id);
                None
            }
            (OP_LOAD, &[_, _, pointer]) | (OP_MATRIX_LOAD, &[_, _, pointer, _, _]) => {
                shared.contains(&pointer).then_some(MAKE_VISIBLE)
            }
            (OP_STORE, &[pointer, _]) | (OP_MATRIX_STORE, &[pointer, _, _, _]) => {
                shared.contains(&pointer).then_some(MAKE_AVAILABLE)
            }
            _ => None,
        };
        match mask {
            Some(mask) => marked.emit(opcode, operands, &[NON_PRIVATE | mask, scope]),
            None => marked.emit(opcode, operands, &[]),
        }
        if let (OP_TYPE_INT, &[unsigned, 32, 0]) = (opcode, operands) {
            marked.emit(OP_CONSTANT, &[unsigned, scope, WORKGROUP_SCOPE], &[]);
        }
    }
    Ok(marked.0)
}

#[cfg(test)]
mod tests {
    use guanaco_gpu::{Capabilities, CoopmatSize, Source, variants};

    use super::*;

    /// Loads and stores of shared memory: how many are marked as they must be, and how many are
    /// not. It finds them in its own way, by the variable that each pointer leads back to.
    fn count_marks(module: &[u32]) -> [usize; 2] {
        let (mut classes, mut constants, mut counts) = (HashMap::new(), HashMap::new(), [0; 2]);
        for (opcode, operands) in instructions(module) {
            let (pointer, plain, mask) = match opcode {
                OP_LOAD => (operands[2], 3, 0x30),
                OP_STORE => (operands[0], 2, 0x28),
                OP_MATRIX_LOAD => (operands[2], 5, 0x30),
                OP_MATRIX_STORE => (operands[0], 4, 0x28),
                _ => {
                    match opcode {
                        OP_CONSTANT => constants.insert(operands[1], operands[2]),
                        OP_VARIABLE => classes.insert(operands[1], operands[2]),
                        OP_ACCESS_CHAIN => classes.insert(operands[1], classes[&operands[2]]),
                        _ => None,
                    };
                    continue;
                }
            };
            if classes[&pointer] == WORKGROUP_CLASS {
                let is_marked = matches!(operands[plain..], [own, scope] if own == mask && constants[&scope] == 2);
                counts[usize::from(!is_marked)] += 1;
            } else {
                assert_eq!(operands.len(), plain);
            }
        }
        counts
    }

    /// The Q4_K tiles and the attention kernels of a device whose matrices have this shape.
    fn kernels([m, n, k]: [u32; 3], subgroups: [u32; 2]) -> Vec<Source> {
        let capabilities = Capabilities {
            subgroups: Some(subgroups),
            coopmat_size: Some(CoopmatSize {
                m,
                n,
                k,
                element_f16s: 4,
            }),
            int8_dot: true,
            byte_permute: false,
            native: None,
            packs_weights: true,
            merges_dispatches: true,
            shared_bytes: 64 << 10,
            binding_bytes: 2 << 30,
        };
        let mut sources = variants(capabilities).unwrap();
        let is_wanted = |name: &str| name.contains("Q4_K") || name.starts_with("attention");
        sources.retain(|source| source.wgsl.contains("coopLoad") && is_wanted(&source.name));
        assert!(sources.len() > 2);
        sources
    }

    fn keep_if_asked(name: &str, module: &[u32]) {
        if let Some(folder) = std::env::var_os("GUANACO_TEST_KEEP_SPIRV") {
            let path = std::path::Path::new(&folder).join(format!("{name}.spv"));
            std::fs::write(path, bytemuck::cast_slice(module)).unwrap();
        }
    }

    #[test]
    fn matrices_get_the_shape_that_their_kernel_declares() {
        // Between them, each side differs from each other.
        for [m, n, k] in [[8, 16, 16], [16, 8, 16]] {
            for (index, source) in kernels([m, n, k], [16, 32]).iter().enumerate() {
                let module =
                    mark_shared_accesses(&unmarked(&source.wgsl, (1, 6)).unwrap()).unwrap();
                let (mut constants, mut types) = (HashMap::new(), vec![]);
                for (opcode, operands) in instructions(&module) {
                    match opcode {
                        OP_CONSTANT => _ = constants.insert(operands[1], operands[2]),
                        OP_TYPE_MATRIX => types.push([5, 3, 4].map(|at| constants[&operands[at]])),
                        _ => {}
                    }
                }
                types.sort_unstable();
                assert_eq!(types, [[0, m, k], [1, k, n], [2, m, n]], "{}", source.name);
                keep_if_asked(&format!("{m}x{n}x{k}-{index}"), &module);
            }
        }
    }

    #[test]
    fn barriers_order_every_access_to_shared_memory() {
        for (index, source) in kernels([16; 3], [32, 64]).iter().enumerate() {
            let before = unmarked(&source.wgsl, (1, 6)).unwrap();
            let after = mark_shared_accesses(&before).unwrap();
            let [marked, accesses] = count_marks(&before);
            assert!(
                marked == 0 && accesses > 0,
                "naga now marks accesses itself, so this module can go"
            );
            assert_eq!(count_marks(&after), [accesses, 0], "{}", source.name);
            assert_eq!(after.len(), before.len() + 2 * accesses + 4);
            keep_if_asked(&index.to_string(), &after);
        }
    }
}
