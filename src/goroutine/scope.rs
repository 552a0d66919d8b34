//! Goroutines that borrow from their parent.

use alloc::sync::Arc;
use core::fmt;
use core::marker::PhantomData;

use super::JoinHandle;
use crate::sched::{self, SpawnOptions};
use crate::sync::wait_group::{Counter, Member};
use crate::vm::OutOfMemory;

/// Runs `f`, and then waits for every goroutine that it started through the [`Scope`]. Those may
/// therefore borrow whatever outlives this call.
///
/// ```
/// # #![no_std]
/// # #![no_main]
/// # #[gobare::main]
/// # fn main() {
/// let mut numbers = [1, 2, 3, 4];
/// gobare::scope(|s| {
///     for half in numbers.chunks_mut(2) {
///         s.go(move || half.reverse());
///     }
/// });
/// assert_eq!(numbers, [2, 1, 4, 3]);
/// # }
/// ```
pub fn scope<'env, F, T>(f: F) -> T
where
    F: for<'scope> FnOnce(&'scope Scope<'scope, 'env>) -> T,
{
    let scope = Scope {
        running: Arc::new(Counter::new()),
        lifetimes: PhantomData,
    };
    // A panic never unwinds, so nothing gets past the wait.
    let result = f(&scope);
    // Only the counter inside a `WaitGroup` moves.
    _ = scope.running.wait(&mut None);
    result
}

/// Starts goroutines that may borrow for `'env`. See [`scope`].
pub struct Scope<'scope, 'env: 'scope> {
    /// On the heap, because the last child is still touching it when the parent returns.
    running: Arc<Counter>,
    /// Both are invariant, or a child could borrow something that the closure is about to drop.
    lifetimes: PhantomData<(&'scope mut &'scope (), &'env mut &'env ())>,
}

impl<'scope> Scope<'scope, '_> {
    /// Runs `f` in a new goroutine, which ends before the scope does.
    #[inline]
    #[track_caller]
    pub fn go<F, T>(&'scope self, f: F) -> ScopedJoinHandle<'scope, T>
    where
        F: FnOnce() -> T + Send + 'scope,
        T: Send + 'scope,
    {
        sched::or_die(self.spawn(f, None))
    }

    #[inline]
    #[track_caller]
    pub(super) fn spawn<T: Send + 'scope>(
        &'scope self,
        f: impl FnOnce() -> T + Send + 'scope,
        options: Option<SpawnOptions>,
    ) -> Result<ScopedJoinHandle<'scope, T>, OutOfMemory> {
        let member = Member::new(self.running.clone());
        // SAFETY: the scope does not end before `member` is dropped, and the handle cannot leave it.
        let handle = unsafe { sched::spawn_unchecked(f, move || drop(member), options) }?;
        Ok(ScopedJoinHandle(JoinHandle(handle), PhantomData))
    }
}

impl fmt::Debug for Scope<'_, '_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Scope").finish_non_exhaustive()
    }
}

/// A [`JoinHandle`] that cannot leave its [`scope`].
#[derive(Debug)]
pub struct ScopedJoinHandle<'scope, T>(JoinHandle<T>, PhantomData<&'scope ()>);

impl<T> ScopedJoinHandle<'_, T> {
    /// Parks until the goroutine has finished, and returns its result.
    #[inline(always)]
    pub fn join(self) -> T {
        self.0.join()
    }

    /// Whether [`join`](Self::join) would return at once.
    pub fn is_finished(&self) -> bool {
        self.0.is_finished()
    }

    /// The goroutine's [`id`](super::Goroutine::id).
    pub fn id(&self) -> u64 {
        self.0.id()
    }
}
