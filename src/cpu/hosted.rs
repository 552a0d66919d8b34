//! The guard on a host, where threads stand for cores and nothing interrupts them.

use core::fmt;
use core::marker::PhantomData;

pub struct Guard(PhantomData<*const ()>);

impl Guard {
    pub fn enter() -> Self {
        Self(PhantomData)
    }

    pub fn is_nested(&self) -> bool {
        false
    }

    pub fn proof(&self) -> Guarded<'_> {
        Guarded(PhantomData)
    }

    pub fn core_index(&self) -> usize {
        core_index()
    }
}

#[derive(Clone, Copy)]
pub struct Guarded<'a>(PhantomData<&'a Guard>);

impl Guarded<'_> {
    pub fn guard(self) -> Guard {
        Guard::enter()
    }
}

impl Drop for Guard {
    fn drop(&mut self) {}
}

pub fn core_index() -> usize {
    0
}

pub fn relax() {
    #[cfg(all(loom, test))]
    loom::thread::yield_now();
}

pub fn stop(message: fmt::Arguments) -> ! {
    panic!("fatal error: {message}")
}
