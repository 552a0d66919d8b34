//! Cores, memory, power and boot arguments.

use super::builder::Tree;
use crate::{
    Conduit, ConsoleDescription, ControllerDescription, Description, EnableMethod, MAX_CORES,
    UartModel,
};

#[track_caller]
fn check(tree: Tree, check: impl FnOnce(Description<'_>)) {
    check(Description::read(&tree.blob()).unwrap());
}

#[test]
fn a_plain_machine_is_read() {
    check(Tree::machine(), |machine| {
        let gic = ControllerDescription::GicV2 {
            distributor: 0x4004_1000,
            cpu_interface: 0x4004_2000,
        };
        assert_eq!(machine.controller, gic);
        assert_eq!(machine.timer_interrupt.number, 27);
        assert_eq!(machine.power.psci, Some(Conduit::Smc));
        assert_eq!(machine.boot_args, "");
        let console = ConsoleDescription::find(machine.tree, UartModel::from_compatible).unwrap();
        assert_eq!(
            (console.address, console.interrupt.unwrap().number),
            (0x3f20_1000, 153)
        );
    });
}

#[test]
fn cores_are_numbered_at_any_affinity_level() {
    let tree = (Tree::machine()
        .core(0x100)
        .core(0x1_0000)
        .core(0x1_0000_0000)
        .core(7)
        .core(8))
    .text("/cpus/cpu@7/status", "fail")
    .text("/cpus/cpu@8/status", "disabled")
    .cells("/cpus/cpu-map/cluster0/core0/cpu", &[9])
    .text("/cpus/l2-cache/compatible", "cache");
    check(tree, |machine| {
        let mpidrs: Vec<_> = machine.cores.iter().map(|core| core.mpidr).collect();
        assert_eq!(mpidrs, [0, 0x100, 0x1_0000, 0x1_0000_0000, 8]);
    });
}

#[test]
fn cores_past_the_limit_are_counted() {
    check((1..11).fold(Tree::machine(), Tree::core), |machine| {
        assert_eq!(
            (machine.cores.len(), machine.cores_left_out),
            (MAX_CORES, 11 - MAX_CORES)
        );
    });
}

#[test]
fn each_core_has_its_own_start_method() {
    let tree = (Tree::machine().core(1).core(2))
        .text("/cpus/cpu@1/enable-method", "spin-table")
        .cells("/cpus/cpu@1/cpu-release-addr", &[0, 0xe0])
        .text("/cpus/cpu@2/enable-method", "vendor,smp");
    let starts = |machine: Description<'_>| {
        Vec::from_iter(machine.cores.iter().map(|core| core.enable_method))
    };
    check(tree.clone(), |machine| {
        assert_eq!(
            starts(machine),
            [
                EnableMethod::Psci,
                EnableMethod::SpinTable(0xe0),
                EnableMethod::Unsupported
            ]
        );
    });
    check(
        tree.clone().cells("/cpus/cpu@1/cpu-release-addr", &[0, 0]),
        |machine| {
            assert_eq!(starts(machine)[1], EnableMethod::Unsupported);
        },
    );
    check(tree.without("/psci"), |machine| {
        assert_eq!(starts(machine)[0], EnableMethod::Unsupported)
    });
}

#[test]
fn memory_is_sorted_and_no_byte_is_listed_twice() {
    let tree = Tree::machine()
        .ram(
            "/memory@800000000",
            &[8, 0, 0x8000_0000, 0, 0x3000_0000, 0x1000, 0, 0x5000_0000, 0],
        )
        .ram(
            "/memory@8000000",
            &[0, 0x1800_0000, 0x800_0000, 0, 0x800_0000, 0x1000_0000],
        )
        .ram("/secram@e000000", &[1, 0, 0x1000])
        .text("/secram@e000000/status", "disabled");
    check(tree, |machine| {
        assert_eq!(
            machine.memory,
            [
                0..0x2000_0000,
                0x3000_0000..0x3000_1000,
                0x8_0000_0000..0x8_8000_0000
            ]
        );
    });
}

#[test]
fn every_kind_of_reservation_is_found() {
    let tree = (Tree::machine()
        .reserve(0, 0x1000)
        .bus("/reserved-memory", &[]))
    .cells("/reserved-memory/atf@10000/reg", &[0x1_0000, 0x7_0000])
    .cells("/reserved-memory/atf@10000/no-map", &[])
    .cells("/reserved-memory/screen@200000/reg", &[0x20_0000, 0x100])
    .cells("/reserved-memory/cma/size", &[0x400_0000])
    .cells("/reserved-memory/off@300000/reg", &[0x30_0000, 0x100])
    .text("/reserved-memory/off@300000/status", "disabled")
    .cells("/chosen/linux,initrd-start", &[0x80_0000])
    .cells("/chosen/linux,initrd-end", &[0, 0x90_0000]);
    check(tree, |machine| {
        let found = Vec::from_iter(
            machine
                .reserved
                .into_iter()
                .map(|one| (one.range, one.no_map)),
        );
        let expected = [
            (0..0x1000, false),
            (0x1_0000..0x8_0000, true),
            (0x20_0000..0x20_0100, false),
            (0x80_0000..0x90_0000, false),
        ];
        assert_eq!(found, expected);
    });
}

#[test]
fn the_virtual_timer_is_found_by_name() {
    let tree = Tree::machine()
        .cells("/timer/interrupts", &[1, 14, 4, 1, 3, 4])
        .text("/timer/interrupt-names", "phys\0virt");
    check(tree, |machine| {
        assert_eq!(machine.timer_interrupt.number, 19)
    });
}

#[test]
fn boot_arguments_end_where_the_text_does() {
    let tree = Tree::machine().bytes("/chosen/bootargs", b"GOMAXPROCS=2 caf\xe9\0");
    check(tree, |machine| {
        assert_eq!(machine.boot_args, "GOMAXPROCS=2 caf")
    });
}

#[test]
fn a_fault_is_named() {
    let machine = Tree::machine;
    let islands: Vec<u32> = (0..40).flat_map(|high| [high, 0, 0x1000]).collect();
    for (tree, message) in [
        (machine().without("/timer"), "has no generic timer"),
        (machine().without("/cpus/cpu@0"), "has no cores"),
        (
            machine().cells("/cpus/cpu@1/reg", &[0]),
            "`cpu@1` has no valid `reg`",
        ),
        (
            machine().text("/psci/method", "svc"),
            "`psci` has no valid `method`",
        ),
        (
            machine().text("/gic/compatible", "apple,aic"),
            "interrupt controller `apple,aic`",
        ),
        (
            machine().cells("/timer/interrupt-parent", &[77]),
            "`interrupt-parent`",
        ),
        (
            machine().cells("/#address-cells", &[0]),
            "`/` has no valid `#address-cells`",
        ),
        (
            machine().ram("/memory@0", &[0, 0]),
            "`memory@0` has no valid `reg`",
        ),
        (
            machine().ram("/memory@0", &[!0, !0, 2]),
            "`memory@0` has no valid `reg`",
        ),
        (
            machine().ram("/memory@0", &islands),
            "more than 32 ranges of memory",
        ),
    ] {
        let error = Description::read(&tree.blob()).unwrap_err().to_string();
        assert!(error.contains(message), "{error}");
    }
}
