//! `gobare probe`.

use std::fs;
use std::path::Path;

use crate::harness::{Finished, compile_tree, finish, gobare, linux_tree, root};

fn probe(dtb: &Path) -> Finished {
    finish(gobare().arg("probe").arg(dtb))
}

/// The file, then its cores, controller and console as `fdtget` shows them.
const LINUX_TREES: &[[&str; 4]] = &[
    [
        "bcm2837-rpi-3-b",
        "4 by spin-table",
        "BCM2836 at 0x40000000",
        "mini UART at 0x3f215040",
    ],
    [
        "bcm2711-rpi-4-b",
        "4 by spin-table",
        "GICv2 at 0xff841000",
        "mini UART at 0xfe215040",
    ],
    [
        "bcm2712-rpi-5-b",
        "4 by psci",
        "GICv2 at 0x107fff9000",
        "PL011 at 0x107d001000",
    ],
    [
        "imx8mm-evk",
        "4 by psci",
        "GICv3 at 0x38800000",
        "i.MX UART at 0x30890000",
    ],
    [
        "rk3399-rockpro64",
        "6 by psci",
        "GICv3 at 0xfee00000",
        "DesignWare 16550 at 0xff1a0000",
    ],
    [
        "rk3588-rock-5b",
        "8 by psci",
        "GICv3 at 0xfe600000",
        "DesignWare 16550 at 0xfeb50000",
    ],
    [
        "sun50i-a64-pine64-plus",
        "4 by psci",
        "GICv2 at 0x1c81000",
        "DesignWare 16550 at 0x1c28000",
    ],
    [
        "zynqmp-zcu102-rev1.0",
        "4 by psci",
        "GICv2 at 0xf9010000",
        "Cadence UART at 0xff000000",
    ],
];

#[test]
#[ignore = "needs Linux's device trees in LINUX_DTBS"]
fn real_boards_are_understood() {
    for [name, cores, interrupts, console] in LINUX_TREES {
        let dtb = linux_tree(name);
        probe(&dtb).exits(0).prints(&[
            &format!("cores: {cores} "),
            "memory: ",
            &format!("interrupts: {interrupts} "),
            &format!("console: {console} "),
        ]);
    }
}

#[test]
#[ignore = "needs Linux's device trees in LINUX_DTBS"]
fn a_missing_driver_is_named_after_the_rest() {
    let dtb = linux_tree("sdm845-db845c");
    probe(&dtb)
        .exits(1)
        .prints(&["cores: 8 by psci", "interrupts: GICv3 at 0x17a00000"])
        .complains("no driver for the console `qcom,geni-debug-uart`");
}

#[test]
fn a_file_that_is_no_whole_tree_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    let cut = folder.path().join("cut.dtb");
    fs::write(
        &cut,
        &fs::read(root().join("boards/rpi3/qemu.dtb")).unwrap()[..500],
    )
    .unwrap();
    probe(&cut).exits(1).complains("truncated: 500 bytes of");
    probe(&root().join("boards/rpi3/qemu.dts"))
        .exits(1)
        .complains("not a device tree blob");
    probe(folder.path()).exits(1).complains("cannot read");
}

#[test]
fn our_trees_match_their_sources() {
    for board in ["rpi3", "zcu102"] {
        let folder = root().join("boards").join(board);
        let compiled = compile_tree(&fs::read_to_string(folder.join("qemu.dts")).unwrap());
        let is_current = fs::read(&compiled).unwrap() == fs::read(folder.join("qemu.dtb")).unwrap();
        assert!(
            is_current,
            "run `dtc -o qemu.dtb qemu.dts` in boards/{board}"
        );
        probe(&compiled)
            .exits(0)
            .prints(&["cores: 4 ", "console: "]);
    }
}
