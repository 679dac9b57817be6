//! Asks for memory before it is needed.

#![allow(unsafe_code)]

/// Brings the cache line at `address`, which need not be valid, into L2.
///
/// This is assembly that claims to touch memory, so that it stays where it is written. The compiler gathers
/// the intrinsics into bursts, which overflow the core's queue of misses and can halve the speed of decoding.
#[inline(always)]
pub fn prefetch(address: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch never faults and changes nothing, whatever the address.
    unsafe {
        std::arch::asm!("prefetcht1 [{0}]", in(reg) address, options(nostack, preserves_flags))
    };
    #[cfg(target_arch = "aarch64")]
    // SAFETY: as above.
    unsafe {
        std::arch::asm!("prfm pldl2keep, [{0}]", in(reg) address, options(nostack, preserves_flags))
    };
    let _ = address;
}
