//! Finding nodes, and resolving their addresses and interrupts.

use super::builder::{GIC, Tree};
use crate::{DeviceTree, DmaRange, Line, Node, Trigger};

#[track_caller]
fn check(tree: Tree, path: &str, check: impl FnOnce(Node<'_>)) {
    check(DeviceTree::new(&tree.blob()).unwrap().find(path).unwrap());
}

/// A device behind a second bus, which maps its address 0 to 0x7e80_0000 of the first.
fn nested() -> Tree {
    (Tree::machine().bus("/soc/inner", &[0, 0x7e80_0000, 0x1_0000])).cells(
        "/soc/inner/device@40/reg",
        &[0x40, 0x10, 0x2000, 0x100, 0x1_0000, 4],
    )
}
const DEVICE: &str = "/soc/inner/device";

#[test]
fn nodes_are_found_by_path_alias_and_compatible() {
    let tree = (Tree::machine().text("/soc/spare/compatible", "arm,pl011"))
        .text("/soc/spare/status", "disabled")
        .cells("/soc/a-name-of-more-than-thirty-one-characters", &[5]);
    check(tree, "serial0", |uart| {
        let tree = uart.tree();
        let name = |path| tree.find(path).map(Node::name);
        assert_eq!(name("/soc/serial"), Some("serial@7e201000"));
        assert_eq!(name("/"), Some(""));
        assert_eq!(
            ["/soc/ser", "/soc/serial@1", "serial1", ""].map(name),
            [None; 4]
        );
        assert_eq!(tree.find_compatible("arm,pl011").count(), 1);
        assert_eq!(
            uart.parent()
                .unwrap()
                .u32("a-name-of-more-than-thirty-one-characters"),
            Some(5)
        );
        assert!(tree.root().parent().is_none());
        assert!(
            uart.properties()
                .map(|(name, _)| name)
                .eq(["compatible", "reg", "interrupts"])
        );
        assert_eq!(uart.property("re"), None);
    });
}

#[test]
fn reg_is_translated_through_every_bus() {
    check(nested(), DEVICE, |device| {
        assert_eq!(device.reg(0), Ok(0x3f80_0040..0x3f80_0050));
        assert_eq!(device.reg(1), Ok(0x3f80_2000..0x3f80_2100));
        assert!(
            device
                .reg(2)
                .unwrap_err()
                .to_string()
                .contains("`inner` has no valid `ranges`")
        );
        assert!(device.reg(3).is_err());
    });
}

#[test]
fn a_bus_without_ranges_is_not_mapped() {
    check(nested().without("/soc/inner/ranges"), DEVICE, |device| {
        assert!(device.reg(0).is_err())
    });
}

#[test]
fn pci_addresses_match_by_space_alone() {
    let io_then_memory = [
        0x100_0000,
        0,
        0,
        0x10,
        0,
        0x1000,
        0x200_0000,
        0,
        0,
        0x1f,
        0,
        0x1000_0000,
    ];
    let tree = (Tree::machine()
        .bus("/pcie", &io_then_memory)
        .cells("/pcie/#address-cells", &[3]))
    .bus("/pcie/rp1", &[0x4000_0000, 0x8201_0000, 0, 0, 0x40_0000])
    .cells("/pcie/rp1/serial/reg", &[0x4000_0100, 0x100]);
    check(tree, "/pcie/rp1/serial", |uart| {
        assert_eq!(uart.reg(0).unwrap().start, 0x1f_0000_0100)
    });
}

#[test]
fn dma_ranges_narrow_through_every_bus() {
    let ranges = |device: Node<'_>| Vec::from_iter(device.dma_ranges().unwrap());
    let range = |physical, bus_start| DmaRange {
        physical,
        bus_start,
    };
    check(nested(), DEVICE, |device| {
        assert_eq!(ranges(device), [range(0..u64::MAX, 0)])
    });
    let outer = nested().cells("/soc/dma-ranges", &[0xc000_0000, 0, 0, 0x3000_0000]);
    check(outer.clone(), DEVICE, |device| {
        assert_eq!(ranges(device), [range(0..0x3000_0000, 0xc000_0000)]);
    });
    check(
        outer.cells("/soc/inner/dma-ranges", &[0, 0xb000_0000, 0x2000_0000]),
        DEVICE,
        |device| {
            assert_eq!(ranges(device), [range(0..0x1000_0000, 0x1000_0000)]);
        },
    );
}

#[test]
fn coherence_is_inherited_from_the_nearest_node_that_says() {
    check(nested(), DEVICE, |device| {
        assert!(!device.is_dma_coherent())
    });
    let tree = nested().cells("/soc/dma-coherent", &[]);
    check(tree.clone(), DEVICE, |device| {
        assert!(device.is_dma_coherent())
    });
    let tree = tree.cells("/soc/inner/dma-noncoherent", &[]);
    check(tree, DEVICE, |device| assert!(!device.is_dma_coherent()));
}

#[test]
fn interrupts_resolve_by_index_and_name() {
    let line = |number, trigger| Ok(Line { number, trigger });
    let plain = nested().cells(
        "/soc/inner/device@40/interrupts",
        &[0, 5, 4, 0, 6, 1, 0, 988, 4],
    );
    let extended = [GIC, 0, 5, 4, GIC, 0, 6, 1, GIC, 0, 988, 4];
    for tree in [
        plain,
        nested().cells("/soc/inner/device@40/interrupts-extended", &extended),
    ] {
        check(
            tree.text("/soc/inner/device@40/interrupt-names", "rx\0tx"),
            DEVICE,
            |device| {
                assert_eq!(device.interrupt(0), line(37, Trigger::Level));
                assert_eq!(device.interrupt_by_name("tx"), line(38, Trigger::Edge));
                assert!(device.interrupt(2).is_err() && device.interrupt(3).is_err());
            },
        );
    }
}

#[test]
fn interrupts_pass_through_a_map() {
    let tree = (nested().cells("/soc/inner/#interrupt-cells", &[1]))
        .cells("/soc/inner/interrupt-map-mask", &[0, 0xf])
        .cells(
            "/soc/inner/interrupt-map",
            &[0, 1, GIC, 0, 20, 4, 0, 2, GIC, 0, 30, 4],
        )
        .cells("/soc/inner/device@40/interrupts", &[0x12, 3]);
    check(tree, DEVICE, |device| {
        assert_eq!(device.interrupt(0).unwrap().number, 62);
        assert!(device.interrupt(1).is_err());
    });
}

#[test]
fn a_loop_of_interrupt_parents_is_an_error() {
    let tree = Tree::machine()
        .cells("/timer/phandle", &[9])
        .cells("/timer/interrupt-parent", &[9]);
    check(tree, "/timer", |timer| assert!(timer.interrupt(0).is_err()));
}
