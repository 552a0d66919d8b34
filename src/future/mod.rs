//! Running async code, such as an async driver crate, in a goroutine.
//!
//! With the `embassy-time` feature, gobare is also that crate's time driver.

#![forbid(unsafe_code)]

#[cfg(feature = "embassy-time")]
mod embassy;
pub(crate) mod timer_queue;

use alloc::sync::Arc;
use alloc::task::Wake;
use core::pin::pin;
use core::task::{Context, Poll, Waker};

use crate::chan::{self, Sender};
use crate::sched::WaitReason;

struct Signal(Sender<()>);

impl Wake for Signal {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        let _ = self.0.try_send(());
    }
}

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
    let (signal, signals) = chan::bounded(1);
    let waker = Waker::from(Arc::new(Signal(signal)));
    loop {
        if let Poll::Ready(output) = future.as_mut().poll(&mut Context::from_waker(&waker)) {
            timer_queue::cancel(&waker);
            return output;
        }
        signals.recv_as(WaitReason::Future, None);
    }
}
