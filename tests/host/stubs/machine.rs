//! What the scheduler needs from the other floors. Interrupts between cores are modelled. There are no
//! stacks, so a goroutine is only a descriptor that cores pass between them.

#[path = "arch.rs"]
mod base_arch;
#[path = "upcall.rs"]
mod base_upcall;

pub mod arch {
    pub use super::base_arch::*;

    pub mod interrupts {
        pub use super::super::base_arch::interrupts::*;
        pub use crate::machine::interrupt::wait;
    }

    pub mod switch {
        use std::cell::Cell;
        use std::ptr::NonNull;

        use super::local::{self, TaskHead};
        use crate::cpu::atomic::AtomicUsize;

        thread_local! {
            /// Takes the place of all that a core does between a goroutine's switch and its return.
            pub static ON_SWITCH: Cell<Option<fn(*const TaskHead)>> = const { Cell::new(None) };
        }

        pub unsafe fn switch(
            _: &AtomicUsize,
            to: *const TaskHead,
            _: &AtomicUsize,
        ) -> NonNull<TaskHead> {
            let own = local::task();
            ON_SWITCH.get().expect("the test expects a switch")(to);
            own
        }

        #[repr(align(16))]
        pub struct Context;

        impl Context {
            pub fn starting(_: unsafe extern "C" fn() -> !) -> Self {
                Self
            }
        }

        pub unsafe fn switch_and_restart(
            _: &AtomicUsize,
            _top: usize,
            _: unsafe extern "C" fn() -> !,
            _: *const TaskHead,
            _: &AtomicUsize,
        ) -> ! {
            unreachable!("there are no stacks")
        }

        pub unsafe fn leave_for_scheduler(_: *const TaskHead) -> ! {
            unreachable!("there are no stacks")
        }

        pub unsafe fn resume(_: *const TaskHead, _stack_pointer: usize) -> ! {
            unreachable!("there are no stacks")
        }
    }

    pub mod frames {
        pub fn current() -> usize {
            0
        }

        pub fn calls_by_record(
            _: usize,
            _: impl FnMut(usize) -> Option<[usize; 2]>,
        ) -> std::iter::Empty<usize> {
            std::iter::empty()
        }
    }
}

pub mod machine {
    pub mod interrupt {
        use std::cell::Cell;
        #[cfg(not(loom))]
        use std::sync::{Condvar, LazyLock, Mutex};

        #[cfg(loom)]
        use loom::sync::{Condvar, Mutex};

        use crate::arch::vectors::Frame;
        use crate::cpu::clock::NEVER;
        use crate::cpu::{Guard, core_index};

        /// Whether a core has an IPI pending.
        type Lines = [(Mutex<bool>, Condvar); 3];

        #[cfg(loom)]
        loom::lazy_static!(static ref IPIS: Lines = Lines::default(););
        #[cfg(not(loom))]
        static IPIS: LazyLock<Lines> = LazyLock::new(Lines::default);

        thread_local! {
            /// Whether a core's timer ends its WFI. Without that, a lost wake-up is a deadlock.
            pub static TIMERS_FIRE: Cell<bool> = const { Cell::new(false) };
        }

        pub fn send_ipi(core: usize) {
            *IPIS[core].0.lock().unwrap() = true;
            IPIS[core].1.notify_one();
        }

        /// Acknowledges an IPI of `core`, and returns whether there was one.
        pub fn take_ipi(core: usize) -> bool {
            std::mem::take(&mut IPIS[core].0.lock().unwrap())
        }

        pub fn wait() {
            if TIMERS_FIRE.get() && crate::sched::next_tick(&Guard::enter()) != NEVER {
                return;
            }
            let (pending, sent) = &IPIS[core_index()];
            let mut pending = pending.lock().unwrap();
            while !*pending {
                pending = sent.wait(pending).unwrap();
            }
        }

        pub unsafe fn dispatch<R>(
            guard: &Guard,
            _: Option<&Frame>,
            on_exit: impl FnOnce() -> R,
        ) -> R {
            take_ipi(guard.core_index());
            on_exit()
        }
    }
}

/// No trace is ever on.
pub mod events {
    pub use gobare_trace_format::Event;

    use crate::cpu::Guard;

    pub fn is_on() -> bool {
        false
    }

    pub fn record_if_on(_: &Guard, _: impl FnOnce() -> Event) {}

    pub fn record_with<const N: usize>(_: &Guard, _: Event, _: [&str; N], _: impl Iterator) {}
}

pub mod heap {
    use std::alloc::{Layout, alloc};
    use std::cell::RefCell;
    use std::ptr::NonNull;

    use crate::cpu::Guard;
    use crate::vm::AllocPriority;

    thread_local! {
        /// Takes the place of freeing, so that a use after that is a failure and not a crash.
        pub static ON_FREE: RefCell<Option<Box<dyn FnOnce()>>> = const { RefCell::new(None) };
    }

    pub struct BlockLayout(Layout);

    impl BlockLayout {
        pub const fn of(layout: Layout) -> Self {
            Self(layout)
        }
    }

    pub fn allocate(_: &Guard, layout: &BlockLayout, _: AllocPriority) -> Option<NonNull<u8>> {
        // SAFETY: a task begins with its descriptor, so it is not empty.
        NonNull::new(unsafe { alloc(layout.0) })
    }

    pub unsafe fn free(_: &Guard, _: NonNull<u8>, _: &BlockLayout) {
        ON_FREE.take().expect("it is freed once")();
    }

    pub fn try_box<T>(value: T, _: AllocPriority) -> Result<Box<T>, T> {
        Ok(Box::new(value))
    }

    pub fn drain_own_cache(_: &Guard) -> bool {
        false
    }

    pub use {
        drain_own_cache as drain_caches, drain_own_cache as handle_drain_request,
        drain_own_cache as is_drain_requested,
    };

    pub unsafe fn with_cache_offered(_: &Guard, sleep: impl FnOnce()) {
        sleep();
    }
}

pub mod vm {
    use std::ops::Range;

    use crate::cpu::atomic::AtomicUsize;

    pub const PAGE: usize = 4096;
    pub const DEFAULT_STACK_LIMIT: usize = PAGE;
    pub const MAX_STACK_LIMIT: usize = PAGE;

    #[derive(Debug)]
    pub struct OutOfMemory;

    pub enum AllocPriority {
        Program,
        Runtime,
    }

    pub fn system_stack(_core: usize) -> Range<usize> {
        0..0
    }

    /// None can be made.
    pub enum Stack {}

    macro_rules! uncallable {
        ($([$($keyword:ident)+] $name:ident($($argument:ty),*) $(-> $result:ty)?;)*) => {$(
            pub $($keyword)+ $name(&self, $(_: $argument),*) $(-> $result)? {
                match *self {}
            }
        )*};
    }

    impl Stack {
        pub fn new(_min_size: usize, _limit: usize) -> Result<&'static Self, OutOfMemory> {
            Err(OutOfMemory)
        }

        pub fn try_new(_min_size: usize, _limit: usize) -> Result<&'static Self, OutOfMemory> {
            Err(OutOfMemory)
        }

        pub fn pack_now(_top: usize) {}

        uncallable! {
            [fn] top() -> usize;
            [fn] limit() -> usize;
            [fn] bounds() -> Range<usize>;
            [fn] is_minimal() -> bool;
            [fn] keep_resident(bool);
            [fn] claim() -> usize;
            [fn] try_claim() -> bool;
            [unsafe fn] state_word() -> &AtomicUsize;
            [unsafe fn] set_idle(usize);
            [unsafe fn] destroy();
        }
    }

    /// It never has work.
    pub mod assist {
        use crate::arch::vectors::Frame;
        use crate::cpu::Guard;

        pub fn is_wanted() -> bool {
            false
        }

        pub fn is_debtor(_: &Guard) -> bool {
            false
        }

        pub fn step(_: &Frame) -> bool {
            false
        }
    }

    /// It never has work.
    pub mod scavenger {
        use crate::cpu::Guard;
        use crate::cpu::clock::NEVER;

        pub fn note_activity() {}

        pub fn at_tick(_: &Guard, _now: u64) {}

        pub fn has_steps_left(_: &Guard) -> bool {
            false
        }

        pub fn assist(_: &Guard, _drain: fn(&Guard) -> bool) -> bool {
            false
        }

        pub fn before_sleep(_: &Guard, _deadline: u64, _drain: fn(&Guard) -> bool) -> u64 {
            NEVER
        }
    }
}

/// There are no waits, and a timer is only a goroutine that a test has left in [`upcall::SLEEPER`].
pub mod upcall {
    use std::cell::Cell;

    pub use super::base_upcall::*;
    use crate::cpu::{Guard, GuardToken};
    use crate::sched::{self, Priority, Waiting};

    thread_local! {
        /// Whom the one due timer wakes.
        pub static SLEEPER: Cell<Option<Waiting>> = const { Cell::new(None) };
    }

    pub struct WaitStorage;
    pub struct WakeClaim;

    impl WakeClaim {
        pub const fn new() -> Self {
            Self
        }
    }

    pub fn reprogram_timer(_: &Guard) {}

    pub use reprogram_timer as update_timer_migration;

    pub fn fire_timer(_: GuardToken, core: usize, priority: Priority) -> Option<Waiting> {
        sched::unmark_timers(core, priority).then(|| SLEEPER.take())?
    }

    /// Loom reports one itself.
    pub fn is_deadlocked(_: &Guard) -> bool {
        false
    }
}
