//! Mapping devices, and DMA.

use alloc::{string::ToString, vec::Vec};

use gobare::platform::{self, DmaRange, Error, MapError, Registers, dma};
use gobare::runtime::mem_stats;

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
