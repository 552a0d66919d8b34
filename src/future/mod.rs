//! Running async code, such as an async driver crate, in a goroutine.
//!
//! With the `embassy-time` feature, gobare is also that crate's time driver.
//!
//! A future's timers are served at the priority of the goroutine that polls it, whatever the
//! executor. They go on working after the program has been refused memory, though a future whose
//! waker is not [`block_on`]'s own may then be polled over and over until its time has come.

#[cfg(feature = "embassy-time")]
mod embassy;
pub(crate) mod timer_queue;

use core::pin::pin;
use core::task::{Context, Poll};

use crate::sched::or_die;
use crate::wait::Parker;

/// Runs `future` to its end, and parks only the calling goroutine while it is pending. Any core or
/// interrupt handler may use its waker.
///
/// ```
/// # #![no_std]
/// # #![no_main]
/// use embedded_hal_async::delay::DelayNs;
/// use gobare::{future::block_on, time::Delay};
///
/// # #[gobare::main]
/// # fn main() {
/// let answer = block_on(async {
///     Delay.delay_ms(1).await;
///     42
/// });
/// assert_eq!(answer, 42);
/// # }
/// ```
pub fn block_on<F: IntoFuture>(future: F) -> F::Output {
    let mut future = pin!(future.into_future());
    let waker = or_die(Parker::new_waker());
    let parker = Parker::of(&waker).expect("the waker is a parker's");
    loop {
        if let Poll::Ready(output) = future.as_mut().poll(&mut Context::from_waker(&waker)) {
            return output;
        }
        parker.park();
    }
}
