//! Mapping devices, and DMA.

use alloc::{string::ToString, vec::Vec};
use core::arch::asm;
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use gobare::irq::Interrupt;
use gobare::platform::{self, DmaRange, Error, MapError, Registers, dma};
use gobare::runtime::mem_stats;
use gobare::time::sleep;

use crate::support::*;

/// QEMU's configuration device, which can copy its signature to any address.
struct FwCfg(Registers<0x18>);

impl FwCfg {
    fn open() -> Self {
        let node = platform::find_device("qemu,fw-cfg-mmio").unwrap();
        // SAFETY: it is given only the addresses of DMA memory, and finishes at once.
        Self(unsafe { platform::map_device(node, 0) }.unwrap())
    }

    fn copy_signature(&self, request: &mut dma::Coherent, to: u64) {
        const SELECT_AND_READ: u32 = 0b1010;
        request.write(0, SELECT_AND_READ.to_be());
        request.write(4, 4u32.to_be());
        request.write(8, to.to_be());
        self.0
            .write(0x10, ((request.bus_address() >> 32) as u32).to_be());
        self.0.write(0x14, (request.bus_address() as u32).to_be());
        assert_eq!(request.read::<u32>(0), 0, "the device refused");
    }
}

fn everything() -> DmaRange {
    DmaRange {
        physical: 0..u64::MAX,
        bus_start: 0,
    }
}

#[gobare::test(cores = 1)]
fn a_device_writes_to_every_page_of_a_buffer_by_its_bus_address() {
    let fw_cfg = FwCfg::open();
    let node = platform::find_device("qemu,fw-cfg-mmio").unwrap();
    let described = dma::Allocator::for_device(node).unwrap();
    for memory in [described, dma::Allocator::new([everything()], false)] {
        let mut request = memory.coherent(16).unwrap();
        let lent = memory.buffer(3 << 20).unwrap().lend();
        for offset in (0..lent.size() as u64).step_by(4096) {
            fw_cfg.copy_signature(&mut request, lent.bus_address() + offset);
        }
        assert!(
            lent.reclaim()
                .chunks(4096)
                .all(|page| page.starts_with(b"QEMU\0"))
        );
    }
}

#[gobare::test(cores = 1)]
fn memory_lies_within_reach_and_has_the_address_that_the_device_uses() {
    const WINDOW: u64 = 0x5000_0000;
    let physical = WINDOW..WINDOW + (4 << 20);
    let bus_start = 0xc000_0000;
    let memory = dma::Allocator::new(
        [DmaRange {
            physical,
            bus_start,
        }],
        false,
    );
    let mut request = dma::Allocator::new([everything()], true)
        .coherent(16)
        .unwrap();
    let shared = memory.coherent(4).unwrap();
    assert!((bus_start..bus_start + (4 << 20)).contains(&shared.bus_address()));
    FwCfg::open().copy_signature(&mut request, shared.bus_address() - bus_start + WINDOW);
    assert_eq!(shared.read::<u32>(0).to_ne_bytes(), *b"QEMU");

    for len in [4 << 20, usize::MAX] {
        let refusal = memory.buffer(len).unwrap_err().to_string();
        assert!(refusal.contains("within the device's reach"));
    }
}

#[gobare::test(cores = 1, memory = "64M", boot_args = "gobare.poison=1")]
fn buffers_are_zeroed_aligned_reused_and_apart_from_the_heap() {
    let (memory, mut rng) = (dma::Allocator::new([everything()], true), Rng::new(6));
    let mut held: Vec<_> = (0..16).map(|_| memory.buffer(0).unwrap()).collect();
    let free = mem_stats().free;
    for _ in 0..1000 {
        let len = 1 + rng.below(9000);
        let lent = memory.buffer(len).unwrap().lend();
        assert_eq!(
            lent.bus_address() % len.next_power_of_two().min(4096) as u64,
            0
        );
        let mut buffer = lent.reclaim();
        assert!(buffer.iter().all(|&byte| byte == 0));
        buffer.fill(0xdd);
        held[rng.below(16)] = buffer;
    }
    assert!(free - mem_stats().free < 512 << 10);

    let mut rest = Vec::<u8>::new();
    rest.reserve_exact(mem_stats().free - (1 << 20));
    rest.resize(rest.capacity(), 0);
    assert!(
        held.iter()
            .all(|buffer| buffer.iter().all(|&byte| byte == 0xdd))
    );
}

/// Uses every frame once, and frees them all.
fn peak() {
    let try_block = || {
        let mut block = Vec::<u8>::new();
        block.try_reserve_exact(64 << 10).ok().map(|()| block)
    };
    let mut blocks = Vec::with_capacity(mem_stats().total >> 16);
    blocks.extend(core::iter::from_fn(try_block));
    core::hint::black_box(blocks);
}

#[gobare::test(cores = 1, memory = "64M")]
fn dma_memory_can_be_had_after_a_peak_and_goes_back() {
    let fw_cfg = FwCfg::open();
    for is_cached in [true, false, true] {
        peak();
        let memory = dma::Allocator::new([everything()], is_cached);
        let free = mem_stats().free;
        let mut request = memory.coherent(16).unwrap();
        // The device tree and a few frames that are in use split the rest into several runs.
        let large = memory.coherent(8 << 20).unwrap();
        fw_cfg.copy_signature(&mut request, large.bus_address() + (7 << 20));
        assert_eq!(large.read::<u32>(7 << 20).to_ne_bytes(), *b"QEMU");
        let start = large.as_ptr().addr().get();
        assert_eq!(is_write_back(start), is_cached);

        drop((request, large));
        assert!(is_write_back(start));
        assert!(mem_stats().free + (16 << 10) >= free);
        assert!(Vec::<u8>::new().try_reserve_exact(free - (1 << 20)).is_ok());
    }
}

/// Asks the MMU for the type of the memory at `address`.
fn is_write_back(address: usize) -> bool {
    gobare::runtime::without_interrupts(|| {
        let result: usize;
        // SAFETY: a translation changes only PAR_EL1.
        unsafe { asm!("at s1e1r, {0}", "isb", "mrs {0}, par_el1", inout(reg) address => result) };
        result >> 56 == 0xff
    })
}

#[gobare::test(cores = 1, memory = "64M")]
fn dma_memory_comes_from_the_lowest_free_addresses() {
    let window = |physical: core::ops::Range<u64>| DmaRange {
        bus_start: physical.start,
        physical,
    };
    let ranges = [window(0x4200_0000..u64::MAX), window(0..0x4200_0000)];
    let memory = dma::Allocator::new(ranges, true);
    let megabytes = || [(); 3].map(|()| memory.coherent(1 << 20).unwrap());
    let before = megabytes().map(|block| block.bus_address());
    assert!(before.is_sorted() && before[2] < 0x4100_0000, "{before:x?}");
    peak();
    let after = megabytes().map(|block| block.bus_address());
    assert!(after.is_sorted() && after[2] < 0x4100_0000, "{after:x?}");
}

#[gobare::test(cores = 1, memory = "32M")]
fn idle_stacks_are_shrunk_for_dma_memory() {
    let (_release, gate) = gobare::chan::bounded::<()>(0);
    let free = mem_stats().free;
    go_parked(move || (at_depth(free / 8 * 7, || ()), gate.recv()));
    let memory = dma::Allocator::new([everything()], true);
    let quarters = [(); 2].map(|()| memory.buffer(free / 4));
    assert!(quarters.iter().all(Result::is_ok));
}

#[gobare::test(cores = [2, 4], memory = "64M", boot_args = "gobare.slice_us=500")]
fn cores_share_out_dma_memory_while_the_heap_takes_frames() {
    let free = mem_stats().free;
    in_parallel(4, |id| {
        let memory = dma::Allocator::new([everything()], id % 2 == 0);
        let (mut rng, mut held) = (Rng::new(id as u64), [const { None }; 6]);
        for round in rounds(300) {
            let most = 1 << rng.below(20);
            let mut block = memory.coherent(8 + rng.below(most)).unwrap();
            let (mark, last) = (rng.word(), block.size() / 8 * 8 - 8);
            assert_eq!((block.read::<u64>(0), block.read::<u64>(last)), (0, 0));
            block.write(0, mark);
            block.write(last, mark);
            let heap = alloc::vec![0xeeu8; rng.below(64 << 10)];
            if let Some((block, last, mark, _)) = held[round % 6].replace((block, last, mark, heap))
            {
                assert_eq!((block.read(0), block.read(last)), (mark, mark));
            }
        }
    });
    assert!(mem_stats().free + (1 << 20) > free);
}

#[gobare::test(cores = 1)]
#[should_panic(expected = "no aligned 8 bytes at offset 8 of 12")]
fn coherent_memory_checks_its_bounds() {
    let memory = dma::Allocator::new([everything()], true);
    memory.coherent(12).unwrap().read::<u64>(8);
}

#[gobare::test(cores = 1)]
fn what_cannot_be_mapped_is_refused_with_the_reason() {
    let missing = platform::find_device("acme,widget").unwrap_err();
    assert_eq!(
        missing.to_string(),
        "this machine has no `acme,widget` device"
    );
    let clock = platform::find_device("arm,pl031").unwrap();
    let ram = platform::device_tree()
        .find("/memory")
        .unwrap()
        .reg(0)
        .unwrap();
    // SAFETY: no register is touched.
    unsafe {
        let refusal = platform::map_device::<0x2000>(clock, 0).unwrap_err();
        assert!(matches!(
            refusal,
            Error::TooFewRegisters { found: 0x1000, .. }
        ));
        assert!(matches!(
            platform::map_device::<4>(clock, 1),
            Err(Error::Tree(_))
        ));
        let refusal = platform::map_physical::<4>(ram.end - 4).unwrap_err();
        assert_eq!(refusal, Error::Map(MapError::OverlapsRam));
        for address in [2, u64::MAX - 3] {
            let refusal = platform::map_physical::<4>(address).unwrap_err();
            assert_eq!(refusal, Error::Map(MapError::BadRange));
        }
    }
}

#[gobare::test(cores = 1)]
fn a_device_that_is_opened_again_takes_no_new_mapping() {
    assert_eq!(FwCfg::open().0.as_ptr(), FwCfg::open().0.as_ptr());
}

#[gobare::test(cores = 1)]
fn a_handler_that_shares_the_consoles_line_may_print() {
    static RUNS: AtomicUsize = AtomicUsize::new(0);
    let Ok(uart) = platform::find_device("arm,pl011") else {
        gobare::testing::skip("needs a PL011");
    };
    let handler = Interrupt::claim(uart, 0).unwrap().attach(|| {
        gobare::println!("run {}", RUNS.fetch_add(1, Relaxed));
    });
    handler.raise();
    sleep(ms(20));
    assert!((1..10).contains(&RUNS.load(Relaxed)));
}
