//! Hints to the CPU and the compiler. None changes a result.

#![allow(unsafe_code)]

/// Brings the cache line at `address`, which need not be valid, into L2.
///
/// This is assembly that claims to touch memory, so that it stays where it is written. The compiler
/// gathers the intrinsics into bursts, which overflow the core's queue of misses and can halve the
/// speed of decoding.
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

/// [`prefetch`], but on x86 into L1, for a line that is read soon and once. On Ice Lake, Q4_K then
/// decodes about 5% faster.
#[inline(always)]
pub fn prefetch_near(address: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch never faults and changes nothing, whatever the address.
    unsafe {
        std::arch::asm!("prefetcht0 [{0}]", in(reg) address, options(nostack, preserves_flags))
    };
    #[cfg(not(target_arch = "x86_64"))]
    prefetch(address);
}

/// Returns `value`, but hides from the compiler that it is the same.
#[inline(always)]
pub fn opaque<T>(value: &T) -> &T {
    #[cfg(target_arch = "x86_64")]
    {
        let mut address = std::ptr::from_ref(value).expose_provenance();
        // SAFETY: the assembly is a comment, so the address is still that of `value`.
        unsafe {
            std::arch::asm!("/* {0} */", inout(reg) address, options(pure, nomem, nostack, preserves_flags));
            &*std::ptr::with_exposed_provenance(address)
        }
    }
    #[cfg(not(target_arch = "x86_64"))]
    value
}
