//! Starting the other cores. They come up one at a time, so that they are numbered without gaps
//! even if some never do.

use core::time::Duration;

use super::primary::map;
use crate::arch::{entry, firmware};
use crate::console::println;
use crate::cpu::{Guard, MAX_CORES, ONLINE, clock, fatal, num_online, relax};
use crate::machine::{Core, Error, Power, interrupt};
use crate::{sched, vm};

const START_TIMEOUT: Duration = Duration::from_secs(3);

/// Called on core 0, while that is the only one with a P.
pub fn start_all(cores: &[Core], mut left_out: usize, power: &Power) {
    let own = firmware::mpidr() & Core::AFFINITY_MASK;
    for core in cores.iter().filter(|core| core.mpidr != own) {
        if num_online() == MAX_CORES {
            left_out += 1;
        } else if let Err(error) = start(core, power) {
            println!(
                "gobare: core {:#x} did not start and is left out: {error}",
                core.mpidr
            );
        }
    }
    if left_out != 0 {
        println!("gobare: {left_out} cores are left out: at most {MAX_CORES} are used");
    }
}

fn start(core: &Core, power: &Power) -> Result<(), Error<'static>> {
    // Guarded, so that the new core cannot be handed this goroutine.
    let _guard = Guard::enter();
    let index = num_online();
    let address = vm::prepare_core(index, core.mpidr);
    // SAFETY: `prepare_core` has set up the stack and index that the entry code needs.
    let requested = unsafe { power.start_core(core, address, &mut map) };
    let deadline = clock::after(START_TIMEOUT);
    while num_online() == index {
        if (requested.is_err() || clock::now() > deadline) && entry::cancel_secondary() {
            return requested.and(Err(Error::Hardware("it never arrived")));
        }
        relax();
    }
    Ok(())
}

/// # Safety
/// Called once on each other core, by the entry code.
pub unsafe extern "C" fn entry(index: usize) -> ! {
    // SAFETY: the entry code lets one core through with each index.
    unsafe { sched::init_m(index) };
    if let Err(error) = interrupt::controller().init_core(index) {
        fatal!("cannot boot core {index}: {error}");
    }
    ONLINE.insert(index);
    // SAFETY: the core is online, and has nothing on its stack.
    unsafe { sched::start_m() }
}
