//! Booting as boards do: with their trees, their consoles, their loader and no semihosting.

use std::fs;
use std::path::Path;
use std::process::Command;

use gobare_cli::install;

use crate::harness::{
    Session, boot, changed_tree, compile_tree, decompile_tree, example, finish, gobare, linux_tree,
};

const ALL_FOUR: &str = "cores: [0, 1, 2, 3]";
const NO_SEMIHOSTING: [&str; 2] = ["--boot-args", "gobare.semihosting=0"];

fn with_tree(example: &str, board: &str, dtb: &Path) -> Command {
    let mut command = boot(example, &["--board", board, "--dtb"]);
    command.arg(dtb);
    command
}

/// The source of the tree that QEMU makes for `virt` with these options.
fn virt_source(machine: &[&str]) -> String {
    let folder = tempfile::tempdir().unwrap();
    let dtb = folder.path().join("virt.dtb");
    let dump = format!("-machine dumpdtb={}", dtb.display());
    finish(boot("census", machine).args(["--qemu-args", &dump])).exits(0);
    decompile_tree(&dtb)
}

/// Runs `check` with the path of a Pi 3 whose console is its second port, the mini UART.
fn with_mini_uart_board(check: impl FnOnce(&str)) {
    let folder = tempfile::tempdir().unwrap();
    let board = "description = ''\nqemu = { machine = 'raspi3b', serial = 1 }";
    fs::write(folder.path().join("board.toml"), board).unwrap();
    check(folder.path().to_str().unwrap());
}

#[test]
#[ignore = "needs Linux's device trees in LINUX_DTBS"]
fn a_pi_3_boots_with_linuxs_tree() {
    let dtb = linux_tree("bcm2837-rpi-3-b");
    with_mini_uart_board(|board| {
        finish(with_tree("census", board, &dtb).args(NO_SEMIHOSTING))
            .exits(0)
            .prints(&[ALL_FOUR]);
    });
}

#[test]
#[ignore = "needs Linux's device trees in LINUX_DTBS"]
fn a_zcu102_boots_with_linuxs_tree() {
    let dtb = linux_tree("zynqmp-zcu102-rev1.0");
    finish(with_tree("census", "zcu102", &dtb).args(NO_SEMIHOSTING))
        .exits(0)
        .prints(&[ALL_FOUR]);
}

#[test]
fn every_board_switches_off_and_reboots_by_itself() {
    for board in [
        "qemu-virt --entry el1",
        "qemu-virt --entry el2",
        "rpi3",
        "zcu102",
    ] {
        let words = Vec::from_iter(
            ["--board"]
                .into_iter()
                .chain(board.split(' '))
                .chain(NO_SEMIHOSTING),
        );
        let once = finish(&mut boot("census", &words));
        assert_eq!(once.exits(0).stdout.matches(ALL_FOUR).count(), 1, "{once}");

        let mut session = Session::start(boot("census", &words).arg("reboot"));
        for text in [ALL_FOUR, "rebooting", ALL_FOUR] {
            session.expect(text);
        }
    }
}

#[test]
fn cores_in_several_clusters_start_and_a_missing_one_is_left_out() {
    // With a GICv3 QEMU puts 16 cores in a cluster, so the last two are 0x100 and 0x101.
    let machine = ["--cores", "18", "--memory", "128M"];
    let drop_core = |core| format!("/delete-node/ cpu@{core};");
    let dropped: String = (2..16).map(drop_core).collect();
    let absent = r#"cpu@500 { reg = <0x500>; enable-method = "psci"; };"#;
    let changes = format!("/ {{ cpus {{ /delete-node/ cpu-map; {dropped} {absent} }}; }};");
    let dtb = compile_tree(&(virt_source(&machine) + &changes));
    finish(with_tree("census", "qemu-virt", &dtb).args(machine))
        .exits(0)
        .prints(&["core 0x500 did not start", ALL_FOUR]);
}

#[test]
fn a_core_that_never_arrives_is_reported_and_left_out() {
    // The third core is released through an address that it does not watch.
    let tree = changed_tree("rpi3", "&{/cpus/cpu@2} { cpu-release-addr = <0 0xf8>; };");
    let mut command = boot("scenarios", &["describe", "--board", "rpi3", "--dtb"]);
    let run = finish(command.arg(&tree));
    run.exits(0)
        .prints(&["core 0x2", "never arrived", "3 cores, 3 procs"]);
}

#[test]
fn a_core_that_the_firmware_refuses_is_reported_and_left_out() {
    // This board's tree lists four cores however many QEMU is given.
    let args = ["describe", "--board", "zcu102", "--qemu-args", "-smp 3"];
    let run = finish(&mut boot("scenarios", &args));
    run.exits(0)
        .prints(&["core 0x3", "left out", "3 cores, 3 procs"]);
}

#[test]
fn holes_and_reservations_are_never_touched() {
    // QEMU replaces the nodes called "memory" and leaves these. Nothing answers at the second.
    let changes = r#"/ {
        ocm@fffc0000 { device_type = "memory"; reg = <0 0xfffc0000 0 0x40000>; };
        nothing@800000000 { device_type = "memory"; reg = <8 0 0 0x1000000>; };
        reserved-memory {
            #address-cells = <2>;
            #size-cells = <2>;
            ranges;
            most@1000000 { reg = <0 0x1000000 0 0x7e000000>; };
            secure@800000000 { reg = <8 0 0 0x1000000>; no-map; };
        };
    };"#;
    let dtb = changed_tree("zcu102", changes);
    let outcome = finish(with_tree("census", "zcu102", &dtb).arg("fill"));
    let filled = outcome.exits(0).stdout.split("filled: ").nth(1).unwrap();
    let mebibytes: u32 = filled.split(' ').next().unwrap().parse().unwrap();
    // There are 16 MiB on each side of the big reservation.
    assert!((20..32).contains(&mebibytes), "{outcome}");
}

#[test]
fn memory_above_4_gib_is_used() {
    let machine = ["--cores", "2", "--memory", "3136M"];
    // RAM starts at 1 GiB, so this leaves only the 64 MiB above 4 GiB.
    let source = virt_source(&machine).replacen(";", "; /memreserve/ 0x40000000 0xc0000000;", 1);
    finish(
        with_tree("census", "qemu-virt", &compile_tree(&source))
            .args(machine)
            .arg("fill"),
    )
    .exits(0)
    .prints(&["cores: [0, 1]", "filled: 6"]);
}

#[test]
fn a_fault_in_the_tree_is_reported_on_the_console() {
    let dtb = changed_tree("zcu102", r#"&gic { compatible = "acme,intc"; };"#);
    finish(&mut with_tree("census", "zcu102", &dtb))
        .exits(2)
        .prints(&["no driver for the interrupt controller `acme,intc`"]);
}

#[test]
fn every_console_takes_input() {
    let converse = |board: &str, tree_of: &str, changes: &str| {
        let dtb = changed_tree(tree_of, changes);
        let mut session = Session::start(with_tree("census", board, &dtb).arg("listen"));
        session.expect("listening");
        // The second is longer than any FIFO.
        for line in ["hello".into(), "0123456789".repeat(30)] {
            session.send(format!("{line}\r"));
            session.expect(&format!("heard {line}."));
        }
        session.send("\x04");
        session.finish().exits(0);
    };
    converse("zcu102", "zcu102", "");
    converse("rpi3", "rpi3", "");
    converse("rpi3", "rpi3", "&pl011 { /delete-property/ interrupts; };");
    with_mini_uart_board(|board| {
        let mini_uart = r#"/ { chosen { stdout-path = "serial1"; }; };"#;
        converse(board, "rpi3", mini_uart);
        // The mini UART is close enough to a 16550 to test that driver.
        let model = r#"compatible = "snps,dw-apb-uart"; reg-shift = <2>; reg-io-width = <4>;"#;
        converse(
            board,
            "rpi3",
            &format!("{mini_uart} &mini_uart {{ {model} }};"),
        );
    });
}

#[test]
fn a_program_supplies_its_own_console_driver() {
    let dtb = changed_tree("rpi3", r#"&pl011 { compatible = "acme,uart"; };"#);
    finish(&mut with_tree("console_driver", "rpi3", &dtb))
        .exits(0)
        .prints(&["Hello", "the Acme driver has sent 7 bytes"]);
}

/// Debian's U-Boot on QEMU's virt machine, entering the kernel at EL2.
fn u_boot(folder: &Path, devices: &str) -> Session {
    let loader = install::system("/usr/lib/u-boot/qemu_arm64/u-boot.bin", "u-boot-qemu").unwrap();
    let machine = "-nodefaults -display none -serial stdio -m 256M -smp 4 -cpu cortex-a53 \
                   -machine virt,virtualization=on,gic-version=3";
    let mut qemu = Command::new(install::qemu().unwrap());
    qemu.current_dir(folder)
        .args(machine.split(' '))
        .args(devices.split(' '));
    Session::start(qemu.arg("-bios").arg(loader))
}

fn package(folder: &Path, options: &[&str]) {
    let mut image = gobare();
    image
        .current_dir(folder)
        .arg("image")
        .arg(example("census"));
    finish(image.args(["--board", "u-boot"]).args(options)).exits(0);
}

#[test]
fn u_boot_starts_a_card() {
    let folder = tempfile::tempdir().unwrap();
    let words = r#"GOMAXPROCS=4 name="a b"; reset #&"#;
    package(folder.path(), &["--out", "sd.img", "--boot-args", words]);
    let disk = "-drive if=none,id=sd,format=raw,file=sd.img -device virtio-blk-device,drive=sd";
    u_boot(folder.path(), disk).finish().exits(0).prints(&[
        "Starting kernel",
        &format!("arguments: {words}\r\n"),
        ALL_FOUR,
    ]);
}

#[test]
fn u_boot_fetches_the_image_by_tftp() {
    let folder = tempfile::tempdir().unwrap();
    package(folder.path(), &["--out", "Image"]);
    // The server is part of QEMU, and the guest can reach nothing else.
    let network = "-netdev user,id=net,restrict=on,tftp=. -device virtio-net-device,netdev=net";
    let mut session = u_boot(folder.path(), network);
    session.expect("autoboot");
    for line in [
        "",
        "setenv autoload no; dhcp",
        "tftpboot ${kernel_addr_r} Image && booti ${kernel_addr_r} - ${fdtcontroladdr}",
    ] {
        session.send(format!("{line}\n"));
        session.expect(if line.contains("booti") {
            ALL_FOUR
        } else {
            "=> "
        });
    }
    session.finish().exits(0);
}
