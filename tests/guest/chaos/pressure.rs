//! Memory pressure.

use alloc::vec::Vec;
use core::hint::black_box;
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use gobare::chan::{self, Receiver, RecvError};
use gobare::{Builder, context::Context, runtime, scope, select, sync::Mutex, time::Ticker};

use super::priorities;
use crate::support::{self, HOUR, Rng, ms, us};

const SLEEPERS: usize = 300;
/// These go too deep to be packed at times. The runtime's reserve must be able to hold all their stacks.
const DEEP_SLEEPERS: usize = 24;

/// Makes a request that must fail, which drains every core's cache and takes no memory from others.
pub fn ask_for_too_much() {
    // The program itself takes over 1 MiB, so this cannot fit.
    let size = runtime::mem_stats().total - (1 << 20);
    assert!(Vec::<u8>::new().try_reserve_exact(size).is_err());
}

/// Takes memory until the heap refuses, while goroutines keep waking on stacks being packed. Some go
/// on selecting, timing out and locking once nothing is left. Returns how many bytes it got.
///
/// This runs between rounds, because a worker that needed memory now would end the program.
pub fn exhaust_memory(seed: u64) -> usize {
    let mut rng = Rng::new(seed);
    let (wake, woken) = chan::bounded(0);
    let (wakes, lock) = (AtomicUsize::new(0), Mutex::new(()));
    let (root, cancel) = Context::background().with_cancel();
    let mut blocks: Vec<Vec<u8>> = Vec::with_capacity(4_096);
    let (mut sent, mut taken) = (0, 0);

    scope(|scope| {
        for _ in 0..SLEEPERS {
            let (mark, woken, wakes) = (rng.word(), &woken, &wakes);
            let sleeper = move || {
                let local = [mark; 32];
                black_box(&local);
                for () in woken {
                    assert_eq!(black_box(&local), &[mark; 32]);
                    wakes.fetch_add(1, Relaxed);
                }
            };
            let builder = Builder::new().priority(priorities::any(&mut rng));
            builder.go_scoped(scope, sleeper).unwrap();
        }
        for _ in 0..DEEP_SLEEPERS {
            let (mut rng, priority) = (Rng::new(rng.word()), priorities::any(&mut rng));
            let (woken, wakes, lock, context) = (&woken, &wakes, &lock, root.with_timeout(HOUR));
            let ticker = Ticker::new(ms(20));
            let sleeper = move || {
                let mark = rng.word();
                let local = [mark; 32];
                black_box(&local);
                while receive(woken, &context.0, &ticker, &mut rng).is_ok() {
                    assert_eq!(black_box(&local), &[mark; 32]);
                    let _held = lock.lock();
                    _ = context.0.done().recv_timeout(rng.duration_below(us(20)));
                    wakes.fetch_add(1, Relaxed);
                }
                assert!(context.0.done().recv().is_err());
            };
            let builder = Builder::new().priority(priority);
            builder.go_scoped(scope, sleeper).unwrap();
        }
        let mut wake_some = |most| {
            for _ in 0..rng.below(most) {
                wake.send(()).unwrap();
                sent += 1;
            }
        };
        let mut size = 1 << 30;
        while size >= 1 << 14 {
            let mut block = Vec::new();
            match block.try_reserve_exact(size) {
                Ok(()) => blocks.push(block),
                Err(_) => size /= 2,
            }
            wake_some(40);
        }
        let rest = support::exhaust_memory();
        wake_some(400);
        cancel.cancel();
        wake.close();
        drop(rest);
        taken = blocks.drain(..).map(|block| block.capacity()).sum();
    });
    assert_eq!(wakes.into_inner(), sent);
    taken
}

/// Waits for a message in one of the ways there are, none of which may need memory.
fn receive(
    woken: &Receiver<()>,
    context: &Context,
    ticker: &Ticker,
    rng: &mut Rng,
) -> Result<(), RecvError> {
    match rng.below(4) {
        0 => woken.recv(),
        1 => woken
            .recv_timeout(rng.duration_below(ms(5)))
            .or_else(|_| woken.recv()),
        2 => select! { recv(woken) -> got => got, recv(ticker.receiver()) -> _ => woken.recv() },
        _ => select! { recv(woken) -> got => got, recv(context.done()) -> _ => woken.recv() },
    }
}
