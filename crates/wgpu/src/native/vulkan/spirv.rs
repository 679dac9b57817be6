//! SPIR-V for the kernels that use cooperative matrices.
//!
//! Those need the Vulkan memory model, in which an access is private to its thread, and not ordered
//! by barriers, unless it says otherwise. naga declares that model but marks no access
//! (gfx-rs/wgpu#8805). So these kernels are translated here, and each access to shared memory is
//! marked as GLSL's compiler marks it. Storage buffers need no marks, since no thread of these
//! kernels reads what another has written to one.

use std::collections::HashSet;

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
const OP_MATRIX_LOAD: u32 = 4457;
const OP_MATRIX_STORE: u32 = 4458;

const WORKGROUP_CLASS: u32 = 4;
const WORKGROUP_SCOPE: u32 = 2;
const MAKE_AVAILABLE: u32 = 0x8;
const MAKE_VISIBLE: u32 = 0x10;
const NON_PRIVATE: u32 = 0x20;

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
    spv::write_vec(&module, &info, &options, None).map_err(|error| error.to_string())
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

fn mark_shared_accesses(module: &[u32]) -> Result<Vec<u32>, String> {
    let mut marked = module
        .get(..HEADER_WORDS)
        .ok_or("its SPIR-V has no header")?
        .to_vec();
    let scope = marked[ID_BOUND];
    marked[ID_BOUND] += 1;
    let mut emit = |opcode: u32, operands: &[u32], more: &[u32]| {
        marked.push(((1 + operands.len() + more.len()) as u32) << 16 | opcode);
        marked.extend(operands.iter().chain(more));
    };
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
            Some(mask) => emit(opcode, operands, &[NON_PRIVATE | mask, scope]),
            None => emit(opcode, operands, &[]),
        }
        if let (OP_TYPE_INT, &[unsigned, 32, 0]) = (opcode, operands) {
            emit(OP_CONSTANT, &[unsigned, scope, WORKGROUP_SCOPE], &[]);
        }
    }
    Ok(marked)
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use guanaco_gpu::{Capabilities, CoopmatSize, variants};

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

    #[test]
    fn barriers_order_every_access_to_shared_memory() {
        let amd = Capabilities {
            subgroups: Some([32, 64]),
            coopmat_size: Some(CoopmatSize::square(16)),
            int8_dot: true,
            byte_permute: false,
            native: None,
            packs_weights: true,
            shared_bytes: 64 << 10,
            binding_bytes: 2 << 30,
        };
        let mut sources = variants(amd).unwrap();
        sources.retain(|source| source.wgsl.contains("coopLoad") && source.name.contains("Q4_K"));
        assert!(sources.len() > 2);
        for (index, source) in sources.iter().enumerate() {
            let before = unmarked(&source.wgsl, (1, 6)).unwrap();
            let after = mark_shared_accesses(&before).unwrap();
            let [marked, accesses] = count_marks(&before);
            assert!(
                marked == 0 && accesses > 0,
                "naga now marks accesses itself, so this module can go"
            );
            assert_eq!(count_marks(&after), [accesses, 0], "{}", source.name);
            assert_eq!(after.len(), before.len() + 2 * accesses + 4);
            if let Some(folder) = std::env::var_os("GUANACO_TEST_KEEP_SPIRV") {
                let path = std::path::Path::new(&folder).join(format!("{index}.spv"));
                std::fs::write(path, bytemuck::cast_slice(&after)).unwrap();
            }
        }
    }
}
