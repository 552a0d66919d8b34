//! One value for each core.

use super::{Guard, MAX_CORES};

/// One `T` for each core, on cache lines of its own.
#[repr(transparent)]
pub struct PerCore<T>([Padded<T>; MAX_CORES]);

#[repr(C, align(64))]
struct Padded<T>(T);

impl<T> PerCore<T> {
    /// Typically `PerCore::new([const { T::new() }; MAX_CORES])`.
    pub const fn new(values: [T; MAX_CORES]) -> Self {
        let values = core::mem::ManuallyDrop::new(values);
        let first = (&raw const values).cast::<T>();
        let mut padded = [const { core::mem::MaybeUninit::<Padded<T>>::uninit() }; MAX_CORES];
        let mut index = 0;
        while index < MAX_CORES {
            // SAFETY: each value is read once, and `values` never drops it.
            padded[index].write(Padded(unsafe { first.add(index).read() }));
            index += 1;
        }
        // SAFETY: the loop filled every element.
        unsafe { (&raw const padded).cast::<Self>().read() }
    }

    /// This core's value, for as long as the caller cannot leave the core.
    #[inline(always)]
    pub fn get<'a>(&'a self, guard: &'a Guard) -> &'a T {
        // SAFETY: every core's index is below `MAX_CORES`.
        unsafe { &self.0.get_unchecked(guard.core_index()).0 }
    }

    #[inline(always)]
    pub fn of(&self, core: usize) -> &T {
        &self.0[core].0
    }

    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.0.iter().map(|padded| &padded.0)
    }
}
