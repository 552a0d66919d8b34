//! Printing, dumps, traces, shared interrupt lines and futures' delays.

use alloc::{boxed::Box, format, string::String, sync::Arc, task::Wake, vec::Vec};
use core::convert::Infallible;
use core::future::poll_fn;
use core::hint::black_box;
use core::task::{Context, Poll, Waker};

use embedded_hal_async::delay::DelayNs;
use embedded_io::Write;
use gobare::future::block_on;
use gobare::irq::{Interrupt, Trigger};
use gobare::time::{Delay, Duration, Instant, sleep};
use gobare::{Builder, chan, go, platform, print, println, runtime, scope, trace, yield_now};

use crate::Load;
use crate::harness::fan_out;

pub const LOADS: &[Load] = &[
    Load::Fixed("print", print_from_goroutines),
    Load::Fixed("handler_print", print_from_a_handler),
    Load::Fixed("dump", dump),
    Load::Fixed("goroutine_list", list_goroutines),
    Load::Sized("trace", trace_a_crowd),
    Load::Fixed("trace_events", trace_large_events),
    Load::Fixed("line_sharers", share_a_line),
    Load::Sized("future_delays", delay_futures),
    // Last of these, since the goroutine that calls such wakers never ends.
    Load::Fixed("foreign_wakers", delay_with_foreign_wakers),
];

/// A line that no device of QEMU's `virt` raises.
const SPARE_LINE: u32 = 52;

/// Takes as long to send as any text, and shows nothing on a terminal.
fn blank(len: usize) -> String {
    "\r".repeat(len)
}

fn print_from_goroutines() {
    fan_out(8, |_| {
        for len in [1, 100, 2_000, 5_000] {
            print!("{}", blank(len));
        }
    });
    print!("{}", "\n".repeat(24));
    platform::console().flush().unwrap();
}

/// The first print fills the buffer, and the others find it full.
fn print_from_a_handler() {
    let (texts, printed) = chan::unbounded::<Arc<str>>();
    let line = Interrupt::claim_number(SPARE_LINE, Trigger::Edge).unwrap();
    let handler = line.attach(move || print!("{}", printed.try_recv().unwrap()));
    for len in [16 << 10, 100, 16 << 10, 1 << 20] {
        // The copy that stays here keeps the freeing out of the handler.
        let text: Arc<str> = blank(len).into();
        texts.send(text.clone()).unwrap();
        handler.raise();
        while Arc::strong_count(&text) > 1 {}
    }
    platform::console().flush().unwrap();
    println!();
}

/// Runs `work` under more calls than a backtrace shows.
fn at_depth(work: impl FnOnce()) {
    #[inline(never)]
    fn descend(depth: usize, work: &mut dyn FnMut()) {
        match depth {
            0 => work(),
            _ => descend(depth - 1, work),
        }
        black_box(depth);
    }
    let mut work = Some(work);
    descend(70, &mut || work.take().unwrap()());
}

/// Runs `work` beside `count` parked goroutines, and one with a name of `name_len` bytes.
fn beside_parked(count: usize, name_len: usize, work: impl FnOnce()) {
    let (release, gate) = chan::bounded::<()>(0);
    let wait = || _ = gate.recv();
    scope(|scope| {
        let named = Builder::new().name("n".repeat(name_len));
        named.go_scoped(scope, wait).unwrap();
        for _ in 0..count {
            scope.go(wait);
        }
        work();
        drop(release);
    });
}

fn dump() {
    beside_parked(2, 200, || at_depth(runtime::dump_goroutines));
}

/// It takes each goroutine in a step of its own, as a trace does, so more of them would show no more.
fn list_goroutines() {
    beside_parked(1_000, 1 << 20, || _ = runtime::goroutines());
}

struct Discard;

impl embedded_io::ErrorType for Discard {
    type Error = Infallible;
}

impl Write for Discard {
    fn write(&mut self, bytes: &[u8]) -> Result<usize, Infallible> {
        Ok(bytes.len())
    }

    fn flush(&mut self) -> Result<(), Infallible> {
        Ok(())
    }
}

/// The buffer is small because the probe's own events fill it.
fn traced(work: impl FnOnce()) {
    trace::set_buffer_size(1 << 20);
    trace::start_to(Discard).unwrap();
    work();
    trace::stop().unwrap();
}

fn trace_a_crowd(count: usize) {
    beside_parked(count, 1 << 20, || traced(yield_now));
}

/// Events with the longest texts and the deepest stacks.
fn trace_large_events() {
    let text = "x".repeat(2_000);
    let work = || {
        for round in 0..50 {
            trace::log(&text[1..], &format!("{round}{text}"));
            let named = Builder::new().name(&text[1..]).go(|| ());
            named.unwrap().join();
            go(yield_now).join();
        }
    };
    traced(|| at_depth(work));
}

fn share_a_line() {
    let claim = || Interrupt::claim_number(SPARE_LINE, Trigger::Level).unwrap();
    let sharers: Vec<_> = (0..10_000).map(|_| claim()).collect();
    let handler = claim().attach(|| {});
    handler.raise();
    sleep(Duration::from_millis(1));
    sharers.iter().for_each(Interrupt::wait);
}

/// A time by which `count` futures can have begun to wait.
fn common_deadline(count: usize) -> Instant {
    Instant::now() + Duration::from_micros(4) * count as u32
}

async fn delay_until(deadline: Instant) {
    let left = deadline.saturating_duration_since(Instant::now());
    Delay.delay_ns(left.as_nanos() as u32).await;
}

fn delay_futures(count: usize) {
    let deadline = common_deadline(count);
    fan_out(count, |_| block_on(delay_until(deadline)));
}

/// Stands for a combinator's waker, or another executor's.
struct Forward(Waker);

impl Wake for Forward {
    fn wake(self: Arc<Self>) {
        self.0.wake_by_ref();
    }
}

fn delay_with_foreign_wakers() {
    let count = 10_000;
    let deadline = common_deadline(count);
    let mut delays: Vec<_> = (0..count)
        .map(|_| Box::pin(delay_until(deadline)))
        .collect();
    block_on(poll_fn(|context| {
        let waker = Waker::from(Arc::new(Forward(context.waker().clone())));
        let context = &mut Context::from_waker(&waker);
        delays.retain_mut(|delay| delay.as_mut().poll(context).is_pending());
        if delays.is_empty() {
            Poll::Ready(())
        } else {
            Poll::Pending
        }
    }));
}
