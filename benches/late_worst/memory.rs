//! Allocating, spawning, packing and reclaiming.

use alloc::{boxed::Box, vec, vec::Vec};
use core::hint::{black_box, spin_loop};
use core::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use gobare::platform::{DmaRange, dma};
use gobare::runtime::{self, mem_stats};
use gobare::time::{Duration, Instant, sleep};
use gobare::{Builder, JoinHandle, Priority, chan, go, yield_now};

use crate::{Load, probe};

pub const LOADS: &[Load] = &[
    Load::Fixed("churn", churn),
    Load::Fixed("small_blocks", small_blocks),
    Load::Fixed("realloc", realloc),
    Load::Fixed("deep_stacks", deep_stacks),
    Load::Fixed("large_closures", large_closures),
    Load::Fixed("new_stack_limit", new_stack_limit),
    Load::Sized("edge_spawn", edge_spawn),
    Load::Fixed("edge_high", edge_high),
    Load::Fixed("edge_unpackable", edge_unpackable),
    Load::Fixed("edge_growth", edge_growth),
    Load::Fixed("edge_refusal", edge_refusal),
    Load::Fixed("dma", dma),
];

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;

/// Goroutines that run `first` and then park. They are started and ended one at a time, so that no
/// queue of the scheduler's is ever long.
struct Parked {
    wake: chan::Sender<bool>,
    woken: chan::Receiver<bool>,
    handles: Vec<JoinHandle<()>>,
}

impl Parked {
    fn with_capacity(count: usize) -> Self {
        let ((wake, woken), handles) = (chan::bounded(0), Vec::with_capacity(count));
        Self {
            wake,
            woken,
            handles,
        }
    }

    /// Adds one that has been `deepest` frames of 2 KiB deep, and parks at `depth`.
    fn add(&mut self, deepest: usize, depth: usize) {
        let woken = self.woken.clone();
        self.handles.push(go(move || {
            descend(deepest, &|| ());
            descend(depth, &|| while woken.recv() == Ok(true) {});
        }));
        yield_now();
    }

    /// Has each run and park again, or end.
    fn wake_each(&self, goes_on: bool) {
        for _ in &self.handles {
            self.wake.send(goes_on).unwrap();
            yield_now();
        }
    }
}

impl Drop for Parked {
    fn drop(&mut self) {
        self.wake_each(false);
        self.handles.drain(..).for_each(JoinHandle::join);
    }
}

/// Runs `work` under `depth` frames of 2 KiB.
fn descend(depth: usize, work: &dyn Fn()) {
    #[inline(never)]
    fn frame(depth: usize, work: &dyn Fn()) {
        let bytes = core::mem::MaybeUninit::<[u8; 2 * KIB]>::uninit();
        descend(depth - 1, work);
        black_box(&bytes);
    }
    if depth > 0 {
        frame(depth, work)
    } else {
        work()
    }
}

fn try_bytes(size: usize) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    bytes.try_reserve_exact(size).ok()?;
    Some(black_box(bytes))
}

/// Takes all memory but about `spare` bytes.
fn ballast(spare: usize) -> Vec<u8> {
    let size = mem_stats().free - spare;
    try_bytes(size - size / 500).expect("the ballast fits")
}

/// Goroutines spawn, allocate and grow their stacks, and the scavenger shrinks and packs those.
fn churn() {
    const SCAN_PERIOD: Duration = Duration::from_millis(400);
    const MS: Duration = Duration::from_millis(1);
    let mut parked = Parked::with_capacity(600);
    let mut add_some = || {
        for round in 0..100 {
            parked.add(usize::pow(round % 20, 2), round % 2);
            drop(black_box(vec![1u8; 16 << (round % 18)]));
        }
    };
    let stack_bytes = || mem_stats().stack_in_use;

    // The probe watches only the scans, so find when one is.
    add_some();
    let before = stack_bytes();
    while stack_bytes() + MIB > before {
        probe::skip(MS);
    }
    let scan = Instant::now();
    for cycle in 1..=5 {
        add_some();
        probe::skip(scan + cycle * SCAN_PERIOD - 5 * MS - Instant::now());
        let (start, before) = (Instant::now(), stack_bytes());
        if cycle < 5 {
            sleep(20 * MS);
        } else {
            // A busy core takes its steps after ticks.
            while start.elapsed() < 60 * MS {}
        }
        assert!(cycle < 3 || stack_bytes() < before, "it missed a scan");
    }
}

/// Frees blocks in an order that leaves each in a span of its own, and then empties those.
fn small_blocks() {
    fn scatter<const SIZE: usize>() {
        const SPANS: usize = 600;
        let per_span = 4096 / SIZE;
        let mut blocks = Vec::new();
        blocks.resize_with(SPANS * per_span.min(32), || Some(Box::new([0u8; SIZE])));
        for first in 0..per_span {
            let spread = black_box(&mut blocks).iter_mut().skip(first);
            spread.step_by(per_span).for_each(|block| *block = None);
        }
    }
    scatter::<16>();
    scatter::<128>();
    scatter::<2048>();
    scatter::<4096>();
}

/// A block doubles up to 256 MiB and is halved again, moving each time.
fn realloc() {
    let mut bytes = vec![1u8];
    for order in 12..=28 {
        bytes.reserve_exact(1 << order);
        black_box(&bytes);
    }
    for order in (12..28).rev() {
        bytes.shrink_to(1 << order);
        black_box(&bytes);
    }
    // Each of these has page tables of its own.
    let sparse = |_| alloc::alloc::Layout::from_size_align(1, 1 << 30).unwrap();
    for layout in (0..200).map(sparse) {
        // SAFETY: the layout is not empty, and the block is freed with it.
        unsafe {
            let block = black_box(alloc::alloc::alloc(layout));
            assert!(!block.is_null());
            alloc::alloc::dealloc(block, layout);
        }
    }
}

/// Stacks grow to up to 32 MiB, and their goroutines end.
fn deep_stacks() {
    for depth in (0..=14).map(|order| 1 << order).chain(1..300) {
        go(move || descend(depth, &|| ())).join();
    }
    let roomy = Builder::new().min_stack(16 * MIB).max_stack(1 << 30);
    roomy.go(|| ()).unwrap().join();
}

/// Closures and results of a MiB, which the goroutine or its handle frees.
fn large_closures() {
    let run = || {
        for _ in 0..3 {
            let bytes = black_box([1u8; MIB]);
            black_box(go(move || bytes).join());
            drop(go(move || black_box(&bytes).len()));
            yield_now();
        }
    };
    go(run).join();
}

/// A core's cached stacks become useless all at once.
fn new_stack_limit() {
    let fill_cache = || {
        let mut parked = Parked::with_capacity(64);
        (0..64).for_each(|_| parked.add(0, 0));
    };
    fill_cache();
    let limit = runtime::set_max_stack(MIB);
    fill_cache();
    runtime::set_max_stack(limit);
    fill_cache();
}

/// Starts more goroutines than there are pages for, and wakes each.
fn edge_spawn(count: usize) {
    let mut parked = Parked::with_capacity(count);
    let _ballast = ballast(MIB + count * 700);
    (0..count).for_each(|_| parked.add(0, 0));
    drop(parked);
}

/// A High goroutine writes to more packed stacks than fit unpacked, and no lower one runs.
fn edge_high() {
    const COUNT: usize = 2_000;
    let mut parked = Parked::with_capacity(COUNT);
    let _ballast = ballast(MIB + COUNT * 700);
    (0..COUNT).for_each(|_| parked.add(0, 0));
    let wake = parked.wake.clone();
    let high = Builder::new().priority(Priority::High);
    let waker = high.go(move || {
        for _ in 0..COUNT / 200 {
            (0..200).for_each(|_| wake.send(true).unwrap());
            sleep(Duration::from_millis(1));
        }
    });
    waker.unwrap().join();
}

/// The few stacks that can be packed lie among thousands that cannot.
fn edge_unpackable() {
    let (mut deep, mut shallow) = (Parked::with_capacity(5_000), Parked::with_capacity(1_000));
    (0..5_000).for_each(|_| deep.add(0, 1));
    let _ballast = ballast(2 * MIB);
    (0..1_000).for_each(|_| shallow.add(0, 0));
    shallow.wake_each(true);
    drop(shallow);
}

/// A stack grows into the memory of parked and preempted goroutines' dead stacks.
fn edge_growth() {
    let mut parked = Parked::with_capacity(100);
    (0..100).for_each(|_| parked.add(60, 0));
    let (returned, stop) = (AtomicUsize::new(0), AtomicBool::new(false));
    gobare::scope(|scope| {
        scope.go(|| {
            descend(4_000, &|| ());
            returned.fetch_add(1, Relaxed);
            while !stop.load(Relaxed) {
                spin_loop();
            }
        });
        while returned.load(Relaxed) == 0 {
            yield_now();
        }
        let _ballast = ballast(MIB);
        descend(8_000, &|| ());
        stop.store(true, Relaxed);
    });
}

/// Blocks and goroutines are asked for until they are refused.
fn edge_refusal() {
    let (mut blocks, mut parked) = (Vec::with_capacity(20_000), Parked::with_capacity(4_000));
    (0..500).for_each(|_| parked.add(4, 0));
    let ballast = ballast(2 * MIB);
    while parked.handles.len() < parked.handles.capacity() {
        let woken = parked.woken.clone();
        let named = Builder::new().name("parked");
        match named.go(move || while woken.recv() == Ok(true) {}) {
            Ok(handle) => parked.handles.push(handle),
            Err(_) => break,
        }
        yield_now();
    }
    for size in [256 * KIB, 4 * KIB, 512] {
        blocks.extend(core::iter::from_fn(|| try_bytes(size)));
    }
    parked.wake_each(true);
    drop((parked, blocks, ballast));
}

/// DMA memory of every kind is cut from freed frames, fragmented and given back.
fn dma() {
    drop(ballast(MIB));
    let everything = DmaRange {
        physical: 0..u64::MAX,
        bus_start: 0,
    };
    let memory = dma::Allocator::new([everything], false);
    for len in [100, 4 * KIB] {
        let mut held = Vec::from_iter((0..600).map(|_| memory.coherent(len).ok()));
        held.iter_mut().step_by(2).for_each(|block| *block = None);
        held.extend((0..20).map(|_| Some(memory.coherent(2 * len).unwrap())));
    }
    for len in (7..=24).map(|order| 1 << order) {
        black_box((memory.buffer(len).unwrap(), memory.coherent(len).unwrap()));
    }
    // The searches have left the free frames in another order, which the heap and stacks now take.
    let _block = try_bytes(64 * MIB);
    go(|| descend(20_000, &|| ())).join();
}
