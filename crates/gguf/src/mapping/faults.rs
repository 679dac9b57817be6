//! Handles the SIGBUS from reading a mapped file that was truncated, or whose disk was removed.

use std::ffi::{c_int, c_void};
use std::sync::OnceLock;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::{iter, mem, ptr};

/// One mapping's entry in an append-only list, which the signal handler reads without locking.
#[derive(Debug)]
struct Entry {
    is_taken: AtomicBool,
    /// Zero unless `end` is this mapping's too.
    start: AtomicUsize,
    end: AtomicUsize,
    has_faulted: AtomicBool,
    next: OnceLock<Box<Entry>>,
}

impl Entry {
    const fn new() -> Self {
        Self {
            is_taken: AtomicBool::new(false),
            start: AtomicUsize::new(0),
            end: AtomicUsize::new(0),
            has_faulted: AtomicBool::new(false),
            next: OnceLock::new(),
        }
    }

    /// Zeros the mapping, if it holds `address`. All of it goes at once, or every page would fault
    /// in turn.
    fn replace_with_zeros(&self, address: usize) -> bool {
        let (start, end) = (self.start.load(SeqCst), self.end.load(SeqCst));
        if start == 0 || !(start..end).contains(&address) || self.start.load(SeqCst) != start {
            return false;
        }
        self.has_faulted.store(true, SeqCst);
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED;
        // SAFETY: the range is a whole mapping of ours, which the faulting thread keeps alive by
        // reading it. It stays readable, and its owner unmaps it as usual. `mmap` is a bare system
        // call, so safe in a handler.
        let mapped = unsafe {
            libc::mmap(
                start as *mut c_void,
                end - start,
                libc::PROT_READ,
                flags,
                -1,
                0,
            )
        };
        mapped != libc::MAP_FAILED
    }
}

static FIRST: Entry = Entry::new();
static PREVIOUS_ACTION: OnceLock<libc::sigaction> = OnceLock::new();

/// While it lives, a fault in its mapping turns the mapping into zeros.
#[derive(Debug)]
pub(super) struct Guard(&'static Entry);

impl Guard {
    /// `bytes` are a whole mapping.
    pub(super) fn new(bytes: &[u8]) -> Self {
        PREVIOUS_ACTION.get_or_init(install);
        let mut entry = &FIRST;
        while entry.is_taken.swap(true, SeqCst) {
            entry = entry.next.get_or_init(|| Box::new(Entry::new()));
        }
        entry.has_faulted.store(false, SeqCst);
        entry.end.store(bytes.as_ptr_range().end as usize, SeqCst);
        entry.start.store(bytes.as_ptr() as usize, SeqCst);
        Self(entry)
    }

    pub(super) fn has_faulted(&self) -> bool {
        self.0.has_faulted.load(SeqCst)
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        self.0.start.store(0, SeqCst);
        self.0.is_taken.store(false, SeqCst);
    }
}

/// Returns the action that it replaces.
fn install() -> libc::sigaction {
    // SAFETY: all zeros are a valid `sigaction`, and `on_fault` has the signature that `SA_SIGINFO`
    // asks for.
    unsafe {
        let (mut action, mut earlier): (libc::sigaction, libc::sigaction) = mem::zeroed();
        action.sa_sigaction = on_fault as *const () as usize;
        action.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK;
        libc::sigaction(libc::SIGBUS, &action, &mut earlier);
        earlier
    }
}

extern "C" fn on_fault(signal: c_int, info: *mut libc::siginfo_t, _context: *mut c_void) {
    // SAFETY: the kernel passes a valid `siginfo_t`, which for SIGBUS has an address.
    let address = unsafe { (*info).si_addr() } as usize;
    let mut entries = iter::successors(Some(&FIRST), |entry| entry.next.get().map(Box::as_ref));
    if !entries.any(|entry| entry.replace_with_zeros(address))
        && let Some(earlier) = PREVIOUS_ACTION.get()
    {
        // The instruction runs again, and its fault then goes where it would have gone.
        // SAFETY: this is the action that `sigaction` itself gave.
        unsafe { libc::sigaction(signal, earlier, ptr::null_mut()) };
    }
}
