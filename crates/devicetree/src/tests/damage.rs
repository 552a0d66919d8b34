//! No blob makes the reader panic or hang.

use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;

use super::builder::{Tree, assemble, words};
use crate::{
    ConsoleDescription, Description, DeviceTree, Error, MAX_TREE_SIZE, UartModel, tree_size,
};

/// A tree with every property that the reader knows.
fn rich() -> Tree {
    (Tree::machine()
        .core(1)
        .reserve(0, 0x1000)
        .bus("/reserved-memory", &[]))
    .cells("/reserved-memory/atf/reg", &[0x1_0000, 0x7_0000])
    .cells("/reserved-memory/atf/no-map", &[])
    .text("/cpus/cpu@1/status", "okay")
    .text("/chosen/linux,stdout-path", "/soc/serial@7e201000")
    .cells("/soc/dma-coherent", &[])
    .cells("/soc/inner/dma-noncoherent", &[])
    .text("/soc/inner/device/interrupt-names", "done")
    .text("/cpus/cpu@1/enable-method", "spin-table")
    .cells("/cpus/cpu@1/cpu-release-addr", &[0, 0xe0])
    .text("/gic/compatible", "arm,gic-v3")
    .cells("/gic/#redistributor-regions", &[1])
    .cells("/gic/redistributor-stride", &[0, 0x4_0000])
    .cells("/gic/#address-cells", &[0])
    .text("/chosen/bootargs", "GOMAXPROCS=1")
    .cells("/chosen/linux,initrd-start", &[0x80_0000])
    .cells("/chosen/linux,initrd-end", &[0x90_0000])
    .cells("/soc/dma-ranges", &[0xc000_0000, 0, 0, 0x3000_0000])
    .cells("/soc/serial@7e201000/reg-shift", &[2])
    .cells("/soc/serial@7e201000/reg-io-width", &[4])
    .cells("/soc/serial@7e201000/reg-offset", &[0])
    .bus("/soc/inner", &[0, 0x7e80_0000, 0x1_0000])
    .cells("/soc/inner/dma-ranges", &[0, 0xc000_0000, 0x1000])
    .cells("/soc/inner/#interrupt-cells", &[1])
    .cells("/soc/inner/interrupt-map-mask", &[0, 0xf])
    .cells("/soc/inner/interrupt-map", &[0, 1, 1, 0, 20, 4])
    .cells("/soc/inner/device/reg", &[0, 4])
    .cells("/soc/inner/device/interrupts", &[1])
    .cells("/soc/inner/other/interrupts-extended", &[1, 0, 7, 4])
}

fn find_console(blob: &[u8]) -> Result<ConsoleDescription<'_, UartModel>, Error<'_>> {
    ConsoleDescription::find(DeviceTree::new(blob)?, UartModel::from_compatible)
}

/// Runs every query on the blob, and checks the invariants that boot relies on.
fn read_all(blob: &[u8]) {
    for node in DeviceTree::new(blob)
        .into_iter()
        .flat_map(DeviceTree::nodes)
    {
        let dma_ranges = node.dma_ranges().map(Iterator::count);
        let answers = (
            node.reg(0),
            node.interrupt(0),
            dma_ranges,
            node.properties().count(),
        );
        std::hint::black_box((&answers, node.is_dma_coherent()));
    }
    if let Ok(console) = find_console(blob) {
        assert_eq!(console.address % 4, 0);
    }
    match Description::read(blob) {
        Ok(machine) => {
            assert!(!machine.cores.is_empty());
            assert!(machine.memory.iter().all(|range| !range.is_empty()));
            assert!(
                machine
                    .memory
                    .is_sorted_by(|low, high| low.end < high.start)
            );
        }
        Err(error) => assert!(!error.to_string().contains(char::is_control), "{error:?}"),
    }
}

fn cell() -> impl Strategy<Value = u32> {
    prop_oneof![
        0..10u32,
        select(&[u32::MAX, u32::MAX - 3, 1 << 31, 1 << 30][..]),
        any::<u32>()
    ]
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 2000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn garbled_words_are_survived(changes in prop::collection::vec((any::<Index>(), cell()), 1..4)) {
        let mut blob = rich().blob();
        let (blob_words, _) = blob.as_chunks_mut();
        for (place, value) in changes {
            *place.get_mut(blob_words) = value.to_be_bytes();
        }
        read_all(&blob);
    }

    #[test]
    fn absurd_properties_are_survived(
        changes in prop::collection::vec((select(rich().paths()), prop::collection::vec(cell(), 0..7)), 1..4),
    ) {
        read_all(&changes.iter().fold(rich(), |tree, (path, cells)| tree.cells(path, cells)).blob());
    }
}

#[test]
fn the_undamaged_tree_is_whole() {
    let blob = rich().blob();
    Description::read(&blob).unwrap();
    find_console(&blob).unwrap();
}

#[test]
fn every_truncation_is_reported() {
    let blob = rich().blob();
    assert_eq!(tree_size(blob.first_chunk().unwrap()), Some(blob.len()));
    for found in 8..blob.len() {
        let error = DeviceTree::new(&blob[..found]).unwrap_err();
        assert_eq!(
            error,
            Error::Truncated {
                expected: blob.len(),
                found
            }
        );
    }
    assert_eq!(DeviceTree::new(b"/dts-v1/;").unwrap_err(), Error::NotATree);
}

#[test]
fn an_oversized_tree_is_refused_by_its_header() {
    let header = words(&[0xd00d_feed, MAX_TREE_SIZE as u32 + 1]);
    assert_eq!(tree_size(header.first_chunk().unwrap()), None);
    assert!(matches!(
        DeviceTree::new(&header),
        Err(Error::TooMany { .. })
    ));
}

#[test]
fn nesting_is_limited() {
    let nested = |depth| {
        assemble(
            &[],
            &words(&[[1, 0].repeat(depth), [2].repeat(depth)].concat()),
            &[],
        )
    };
    read_all(&nested(64));
    assert_eq!(DeviceTree::new(&nested(64)).unwrap().nodes().count(), 64);
    for depth in [65, 100_000] {
        let error = DeviceTree::new(&nested(depth)).unwrap_err().to_string();
        assert_eq!(error, "the device tree has more than 64 levels of nesting");
    }
}
