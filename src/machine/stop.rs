//! Stopping the other cores by interrupt when the program ends, like Linux's `smp_send_stop`.

use core::marker::PhantomData;
use core::sync::atomic::{AtomicUsize, Ordering::*};

use super::interrupt::send_ipi;
use crate::arch::{firmware, interrupts, on_system_stack};
use crate::cpu::{Guard, ONLINE, core_index};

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

impl LastCore {
    /// Runs `f` on the system stack.
    pub fn on_system_stack(self, f: impl FnOnce()) {
        // SAFETY: the guard is held for good, so parking is a fatal error instead of a switch.
        unsafe { on_system_stack(f) }
    }
}

/// Whether a core is ending the program. Any other that sees this halts.
#[inline(always)]
pub(super) fn is_stopping() -> bool {
    LAST_CORE.load(Relaxed) != NO_CORE
}

/// Makes this core the one that ends the program. If another core was first, this one halts.
pub fn stop_other_cores() -> LastCore {
    core::mem::forget(Guard::enter());
    interrupts::mask();
    let me = core_index();
    let claimed = LAST_CORE.compare_exchange(NO_CORE, me, SeqCst, Acquire);
    match claimed {
        Ok(_) => ONLINE
            .get()
            .iter()
            .filter(|&core| core != me)
            .for_each(send_ipi),
        Err(core) if core == me => {}
        Err(_) => firmware::halt(),
    }
    LastCore {
        is_reentry: claimed.is_err(),
        _not_send: PhantomData,
    }
}
