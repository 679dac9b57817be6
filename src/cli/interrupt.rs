//! Lets a command stop cleanly on a signal. At all other times a signal ends the process as usual.

use std::ffi::c_int;
use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::flag;

/// A handler cannot be removed, so each signal's is installed once and switched through these
/// flags.
#[derive(Clone)]
struct Switch {
    signal: c_int,
    fatal: Arc<AtomicBool>,
    raised: Arc<AtomicBool>,
}

impl Switch {
    fn of(signal: c_int) -> io::Result<Self> {
        static INSTALLED: Mutex<Vec<Switch>> = Mutex::new(Vec::new());
        let mut installed = INSTALLED.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(switch) = installed.iter().find(|switch| switch.signal == signal) {
            return Ok(switch.clone());
        }
        let switch = Self {
            signal,
            fatal: Arc::new(true.into()),
            raised: Arc::default(),
        };
        flag::register_conditional_default(signal, switch.fatal.clone())?;
        flag::register(signal, switch.raised.clone())?;
        installed.push(switch.clone());
        Ok(switch)
    }
}

/// While one lives, its signals are recorded instead of ending the process.
pub struct Interrupt(Vec<Switch>);

impl Interrupt {
    pub const CTRL_C: c_int = SIGINT;
    pub const TERMINATE: c_int = SIGTERM;

    pub fn catch(signals: &[c_int]) -> io::Result<Self> {
        let switches = signals
            .iter()
            .copied()
            .map(Switch::of)
            .collect::<io::Result<Vec<_>>>()?;
        for switch in &switches {
            switch.raised.store(false, Ordering::SeqCst);
            switch.fatal.store(false, Ordering::SeqCst);
        }
        Ok(Self(switches))
    }

    pub fn is_raised(&self) -> bool {
        self.0
            .iter()
            .any(|switch| switch.raised.load(Ordering::SeqCst))
    }
}

impl Drop for Interrupt {
    fn drop(&mut self) {
        self.0
            .iter()
            .for_each(|switch| switch.fatal.store(true, Ordering::SeqCst));
    }
}
