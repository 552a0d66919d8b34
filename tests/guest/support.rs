//! Helpers that several test modules share.

use alloc::alloc::{Layout, alloc, dealloc};
use alloc::{sync::Arc, vec::Vec};
use core::mem::{self, ManuallyDrop};
use core::ptr::NonNull;
use core::{
    arch::asm,
    hint::black_box,
    sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::SeqCst},
};

use gobare::{
    Builder, JoinHandle, Priority, current, go, platform,
    runtime::{self, GoroutineInfo, State},
    testing,
    time::{Duration, Instant},
    yield_now,
};

/// The scheduler's time slice.
pub const SLICE: Duration = ms(10);

/// How late an urgent goroutine may be under `icount`. The bound is that of optimised code.
pub const BOUND: Duration = us(if cfg!(debug_assertions) { 15 } else { 5 });

/// Longer than any test runs.
pub const HOUR: Duration = Duration::from_secs(3600);

pub const fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}

pub const fn us(count: u64) -> Duration {
    Duration::from_micros(count)
}

/// SplitMix64: the same seed gives the same choices.
pub struct Rng(u64);

impl Rng {
    pub fn new(seed: u64) -> Self {
        Self(seed)
    }

    pub fn word(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^ (mixed >> 31)
    }

    pub fn below(&mut self, bound: usize) -> usize {
        (self.word() % bound as u64) as usize
    }

    pub fn duration_below(&mut self, bound: Duration) -> Duration {
        Duration::from_nanos(self.word() % bound.as_nanos() as u64)
    }
}

/// A one-way signal that wakes nobody, so that it cannot hide a lost wake-up.
#[derive(Default)]
pub struct Flag(AtomicBool);

impl Flag {
    pub const fn new() -> Self {
        Self(AtomicBool::new(false))
    }

    pub fn raise(&self) {
        self.0.store(true, SeqCst);
    }

    pub fn is_raised(&self) -> bool {
        self.0.load(SeqCst)
    }

    /// Waits in a loop without calls: only preemption or another core ends it.
    pub fn spin(&self) {
        while !self.is_raised() {}
    }
}

/// The cores on which [`Cores::note`] has run.
#[derive(Default)]
pub struct Cores(AtomicUsize);

impl Cores {
    pub const fn new() -> Self {
        Self(AtomicUsize::new(0))
    }

    pub fn note(&self) {
        self.0.fetch_or(1 << runtime::core_id(), SeqCst);
    }

    pub fn count(&self) -> usize {
        self.0.load(SeqCst).count_ones() as usize
    }
}

/// Counts the drops of the tokens that it hands out.
#[derive(Clone, Default)]
pub struct Drops(Arc<AtomicUsize>);

#[derive(Debug)]
pub struct Token(Arc<AtomicUsize>);

impl Drops {
    pub fn token(&self) -> Token {
        Token(self.0.clone())
    }

    pub fn count(&self) -> usize {
        self.0.load(SeqCst)
    }
}

impl Drop for Token {
    fn drop(&mut self) {
        self.0.fetch_add(1, SeqCst);
    }
}

/// Runs about four instructions a step, none of them in the runtime.
pub fn compute(steps: usize) {
    for step in 0..steps {
        black_box(step);
    }
}

/// Keeps the core busy without parking.
pub fn busy_for(duration: Duration) {
    let start = Instant::now();
    while start.elapsed() < duration {
        // Reading the clock is slow under `icount`, so it is done seldom.
        compute(250);
    }
}

/// Counts the rounds of a race test from zero up to `wanted`, for at most two seconds.
pub fn rounds(wanted: usize) -> impl Iterator<Item = usize> {
    rounds_within(wanted, ms(2_000))
}

/// Counts from zero up to `wanted`. After ten rounds it stops once `budget` is spent, and the test
/// is reported as cut short.
pub fn rounds_within(wanted: usize, budget: Duration) -> impl Iterator<Item = usize> {
    let start = Instant::now();
    (0..wanted).take_while(move |&done| {
        let goes_on = done < 10 || start.elapsed() < budget;
        if !goes_on {
            testing::cut_short(format_args!("{done} of {wanted} rounds"));
        }
        goes_on
    })
}

/// Spins until every other core is asleep without a P. Yielding would wake them.
pub fn wait_until_other_cores_sleep() {
    let others = runtime::num_cpu() - 1;
    loop {
        let stats = runtime::sched_stats();
        if (stats.idle_procs, stats.idle_threads, stats.spinning_threads) == (others, others, 0) {
            return;
        }
    }
}

/// Whether a device's line can be sent to a chosen core. A Pi 3 sends them all to one.
pub fn can_route_interrupts() -> bool {
    platform::find_device("brcm,bcm2836-armctrl-ic").is_err()
}

pub fn yield_until(mut condition: impl FnMut() -> bool) {
    while !condition() {
        yield_now();
    }
}

/// Runs `work(0)` to `work(count - 1)`, each in a goroutine, and gathers the results.
pub fn in_parallel<T: Send>(count: usize, work: impl Fn(usize) -> T + Sync) -> Vec<T> {
    let work = &work;
    gobare::scope(|scope| {
        let workers: Vec<_> = (0..count).map(|id| scope.go(move || work(id))).collect();
        workers.into_iter().map(|worker| worker.join()).collect()
    })
}

/// The runtime's record of a goroutine, or `None` once it has ended.
pub fn info(id: u64) -> Option<GoroutineInfo> {
    runtime::goroutines().into_iter().find(|info| info.id == id)
}

/// Starts `work`, and returns with its goroutine's id once that is parked.
pub fn go_parked_with_id<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> (u64, JoinHandle<T>) {
    const UNKNOWN: u64 = u64::MAX;
    let id = Arc::new(AtomicU64::new(UNKNOWN));
    let own_id = id.clone();
    let handle = go(move || {
        own_id.store(current().id(), SeqCst);
        work()
    });
    yield_until(|| id.load(SeqCst) != UNKNOWN);
    let id = id.load(SeqCst);
    yield_until(|| {
        let info = info(id).expect("the goroutine should park, but it finished");
        matches!(info.state, State::Waiting(_))
    });
    (id, handle)
}

/// Starts `work` and returns once it is parked. Panics if it finishes instead.
pub fn go_parked<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> JoinHandle<T> {
    go_parked_with_id(work).1
}

pub fn go_at<T: Send + 'static>(
    priority: Priority,
    work: impl FnOnce() -> T + Send + 'static,
) -> JoinHandle<T> {
    Builder::new().priority(priority).go(work).unwrap()
}

/// The priority that the caller runs at, with any boost or demotion.
pub fn own_priority() -> Priority {
    info(current().id()).unwrap().priority
}

/// Starts `count` Normal loops that never yield.
pub fn hog_until(stop: &'static Flag, count: usize) {
    for _ in 0..count {
        go(|| stop.spin());
    }
}

/// How long `work` takes.
pub fn timed(work: impl FnOnce()) -> Duration {
    let start = Instant::now();
    work();
    start.elapsed()
}

/// The time that all the cores have been awake for.
pub fn busy_time() -> Duration {
    runtime::sched_stats()
        .cores
        .iter()
        .map(|core| core.busy)
        .sum()
}

/// Starts `work` as `High`. On one core, it has parked or finished when this returns.
pub fn go_high_until_parked<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> JoinHandle<T> {
    let handle = go_at(Priority::High, work);
    yield_now();
    handle
}

/// Returns only if `count` goroutines can run at the same instant.
///
/// They wait for each other with interrupts masked, so they cannot take turns on one core.
pub fn meet_on_distinct_cores(count: usize) {
    let (arrived, cores) = (AtomicUsize::new(0), Cores::new());
    in_parallel(count, |_| {
        runtime::without_interrupts(|| {
            cores.note();
            arrived.fetch_add(1, SeqCst);
            while arrived.load(SeqCst) < count {}
        });
    });
    assert_eq!(cores.count(), count);
}

pub fn interrupts_masked() -> bool {
    const IRQ_MASK: u64 = 1 << 7;
    let daif: u64;
    // SAFETY: reading DAIF changes nothing.
    unsafe { asm!("mrs {}, daif", out(reg) daif, options(nostack, preserves_flags)) };
    daif & IRQ_MASK != 0
}

#[inline(always)]
pub fn stack_pointer() -> usize {
    let pointer;
    // SAFETY: reading SP changes nothing.
    unsafe { asm!("mov {}, sp", out(reg) pointer, options(nomem, nostack, preserves_flags)) };
    pointer
}

/// Runs `work` with `bytes` more of the stack in use, a multiple of 16, each page of it touched.
pub fn at_depth<F: FnOnce() -> T, T>(bytes: usize, work: F) -> T {
    extern "C" fn run<F: FnOnce() -> T, T>(call: &mut (Option<F>, Option<T>)) {
        call.1 = call.0.take().map(|work| work());
    }
    let mut call = (Some(work), None);
    // SAFETY: nothing is live below SP, which is put back. The callee preserves x20.
    unsafe {
        asm!(
            "mov x20, sp",
            "2: cmp x1, #4096",
            "csel x3, x1, x2, lo",
            "sub sp, sp, x3",
            "ldr xzr, [sp]",
            "subs x1, x1, x3",
            "b.ne 2b",
            "bl {run}",
            "mov sp, x20",
            run = sym run::<F, T>,
            in("x0") &raw mut call,
            in("x1") bytes & !15,
            in("x2") 4096usize,
            out("x20") _,
            clobber_abi("C"),
        );
    }
    call.1.expect("the work has run")
}

/// Allocates until blocks of every size are refused, and gives what holds them.
pub fn exhaust_memory() -> impl Sized {
    /// A block and its size. Each block holds the one before, so keeping them takes no other memory.
    struct Blocks(*mut Blocks, usize);

    fn layout(size: usize) -> Layout {
        Layout::from_size_align(size, align_of::<Blocks>()).unwrap()
    }

    impl Drop for Blocks {
        fn drop(&mut self) {
            while !self.0.is_null() {
                // SAFETY: the block was allocated with that size, and filled below.
                unsafe {
                    let earlier = self.0.read();
                    let last = ManuallyDrop::new(mem::replace(self, earlier));
                    dealloc(last.0.cast(), layout(last.1));
                }
            }
        }
    }

    let mut blocks = Blocks(core::ptr::null_mut(), 0);
    let small = (1..=256).rev().map(|step| step * size_of::<Blocks>());
    for size in [1 << 20, 1 << 14].into_iter().chain(small) {
        // SAFETY: no size is zero, and each is enough for a `Blocks`.
        unsafe {
            while let Some(block) = NonNull::new(black_box(alloc(layout(size))).cast()) {
                block.write(mem::replace(&mut blocks, Blocks(block.as_ptr(), size)));
            }
        }
    }
    blocks
}
