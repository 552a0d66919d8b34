//! Stopping the other cores by interrupt when the program ends, like Linux's `smp_send_stop`.

use core::marker::PhantomData;
use core::sync::atomic::{AtomicUsize, Ordering::*};

use crate::arch::{firmware, interrupts};
use crate::cpu::{Guard, core_index};
use crate::machine::interrupt;

/// The core that is ending the program, like Linux's `panic_cpu`.
static LAST_CORE: AtomicUsize = AtomicUsize::new(NO_CORE);
const NO_CORE: usize = usize::MAX;

/// Proof that this core is the one ending the program: it is guarded and masked for good, and every
/// other core has been told to stop.
#[derive(Clone, Copy)]
pub struct LastCore {
    /// This core was already ending the program, as when a fatal report itself fails.
    pub is_reentry: bool,
    _not_send: PhantomData<*const ()>,
}

/// Makes this core the one that ends the program. If another core was first, this one halts.
pub fn stop_other_cores() -> LastCore {
    core::mem::forget(Guard::enter());
    interrupts::mask();
    let me = core_index();
    let claimed = LAST_CORE.compare_exchange(NO_CORE, me, AcqRel, Acquire);
    match claimed {
        Ok(_) => interrupt::stop_other_cores(),
        Err(core) if core == me => {}
        Err(_) => firmware::halt(),
    }
    LastCore {
        is_reentry: claimed.is_err(),
        _not_send: PhantomData,
    }
}
