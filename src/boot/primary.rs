//! Booting the first core, like Go's `rt0_go` and `schedinit`: it sets up the devices and memory,
//! spawns the main goroutine, and enters the scheduler.

use core::ptr::NonNull;
use core::time::Duration;

use super::arguments::Arguments;
use super::{cores, program};
use crate::arch::firmware;
use crate::console::{self, println};
use crate::cpu::{Guard, ONLINE, clock, fatal};
use crate::diag::{dump, schedtrace, stop};
use crate::goroutine::Builder;
use crate::machine::{
    Controller, Description, DeviceTree, Power, PowerDescription, Uart, find_console, interrupt,
    tree_size,
};
use crate::{platform, sched, trace, vm};

const SLICE: Duration = Duration::from_millis(10);

/// # Safety
/// Called once, by the entry code.
pub unsafe extern "C" fn entry(tree_address: u64) -> ! {
    // SAFETY: this is the first Rust on the first core.
    unsafe { sched::init_m(0) };
    clock::start();
    // Without a tree there is no console on which to say so.
    // SAFETY: the boot protocol passes the tree's address, and leaves its bytes to the program.
    let Some(blob) = (unsafe { vm::map_tree(tree_address, tree_size) }) else {
        firmware::halt()
    };
    let Ok(tree) = DeviceTree::new(blob) else {
        firmware::halt()
    };

    platform::set_device_tree(tree);
    if let Ok(description) = find_console(tree) {
        // SAFETY: the tree describes this machine, and nothing else drives the console.
        console::set_uart(unsafe { Uart::open(&description, &mut map) });
    }
    let arguments = Arguments::parse(tree.boot_args(), |word, expected| {
        println!("gobare: ignoring the boot argument {word}: {expected}");
    });
    stop::set_semihosting(arguments.semihosting);
    // SAFETY: as for the console.
    let power =
        stop::set_power(unsafe { Power::open(&or_die(PowerDescription::find(tree)), &mut map) });

    let machine = or_die(Description::read(blob));
    if machine.memory.is_empty() {
        fatal!("cannot boot: the device tree lists no memory");
    }
    vm::set_poison(arguments.poison);
    if arguments.pack_always {
        sched::pack_at_every_park();
    }
    // SAFETY: the tree describes this machine, and no other core has started.
    unsafe {
        vm::init(
            machine.memory.iter().cloned(),
            machine.reserved.iter().map(|held| held.range.clone()),
        )
    };
    // SAFETY: as for the console.
    interrupt::set_controller(or_die(unsafe { Controller::open(&machine, &mut map) }));
    or_die(interrupt::controller().init_core(0));

    sched::set_time_slice(arguments.slice.unwrap_or(SLICE));
    ONLINE.insert(0);
    sched::set_gomaxprocs(&Guard::enter(), 1);
    console::start(dump::request);
    if let Some(bytes) = program::max_stack() {
        sched::set_default_stack_limit(bytes);
    }
    let (others, left_out) = (machine.cores.clone(), machine.cores_left_out);
    // The other cores are started from the main goroutine, so that it always begins on this one.
    or_die(Builder::new().name("main").go(move || {
        cores::start_all(&others, left_out, power);
        sched::set_gomaxprocs(
            &Guard::enter(),
            arguments.gomaxprocs.map_or(usize::MAX, usize::from),
        );
        if let Some(period) = arguments.schedtrace {
            schedtrace::start(period, arguments.scheddetail);
        }
        if let Some(bytes) = arguments.trace_buffer_bytes {
            trace::set_buffer_size(bytes);
        }
        if arguments.trace_semihosting {
            trace::use_semihosting();
        }
        if arguments.trace {
            trace::start_at_boot(arguments.flight_recorder);
        }
        stop::exit(program::run(arguments.test));
    }));
    // SAFETY: the core is online, and whatever the main goroutine needs has moved to it.
    unsafe { sched::start_m() }
}

pub(super) fn map(address: u64, len: usize) -> NonNull<u8> {
    or_die(vm::map_device(address, len))
}

fn or_die<T>(step: Result<T, impl core::fmt::Display>) -> T {
    step.unwrap_or_else(|error| fatal!("cannot boot: {error}"))
}
