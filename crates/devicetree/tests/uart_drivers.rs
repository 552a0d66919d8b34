//! The kernel's drivers for the UARTs that no emulated board has, built for the host and opened
//! from a tree, with plain memory for their registers.

#[path = "../../../src/machine"]
#[expect(dead_code, reason = "only the kernel calls the rest")]
mod machine {
    mod registers;
    pub mod uart;

    use registers::{MapDevice, Registers};
}

#[path = "../src/tests/builder.rs"]
#[expect(dead_code, reason = "the reader's own tests call the rest")]
mod builder;

use core::cell::Cell;
use core::ptr::NonNull;

use gobare_devicetree::{ConsoleDescription, DeviceTree};

use crate::builder::Tree;
use crate::machine::uart::{Uart, built_in_driver};

const UART: &str = "/soc/serial@7e201000";

fn with_model(compatible: &str) -> Tree {
    Tree::machine().text(&format!("{UART}/compatible"), compatible)
}

/// Opens the tree's console over memory in which every word is `fill`.
fn open(tree: &Tree, registers: &'static [Cell<u32>; 0x100], fill: u32) -> Uart {
    registers.iter().for_each(|register| register.set(fill));
    let blob = tree.blob();
    let console =
        ConsoleDescription::find(DeviceTree::new(&blob).unwrap(), built_in_driver).unwrap();
    // SAFETY: the cells are as large as a port, and are never freed.
    unsafe { Uart::open(&console, &mut |_, _| NonNull::from(registers).cast()) }
}

#[test]
fn a_designware_uart_follows_reg_shift_and_reg_io_width() {
    let registers = &*Box::leak(Box::new([const { Cell::new(0) }; 0x100]));
    for (shift, width, untouched) in [(2, 4, 0), (2, 1, 0x7700), (3, 4, 0)] {
        let tree = (with_model("rockchip,rk3399-uart\0snps,dw-apb-uart"))
            .cells(&format!("{UART}/reg-shift"), &[shift])
            .cells(&format!("{UART}/reg-io-width"), &[width]);
        let uart = open(&tree, registers, 0x7700);
        let register = |number: usize| &registers[(number << shift) / 4];
        assert!(!uart.try_write(b'x') && uart.try_read().is_none() && !uart.is_drained());

        register(5).set(0x61);
        assert!(uart.try_write(b'x') && uart.is_drained());
        assert_eq!(register(0).get(), untouched | u32::from(b'x'));
        assert_eq!(uart.try_read(), Some(b'x'));
        uart.listen(false, true);
        assert_eq!(register(1).get(), untouched | 2);
    }
}

#[test]
fn an_imx_uart_is_driven_without_disturbing_its_set_up() {
    let registers = &*Box::leak(Box::new([const { Cell::new(0) }; 0x100]));
    let register = |offset: usize| &registers[offset / 4];
    let uart = open(
        &with_model("fsl,imx8mm-uart\0fsl,imx6q-uart"),
        registers,
        0x4010,
    );
    assert_eq!(
        [register(0x80).get(), register(0x84).get()],
        [0x4011, 0x4017]
    );
    assert!(!uart.try_write(b'x') && uart.try_read().is_none() && !uart.is_drained());

    register(0xb4).set(0);
    register(0x98).set(0b1001);
    register(0).set(0x8000 | u32::from(b'y'));
    assert!(uart.try_write(b'x') && uart.is_drained());
    assert_eq!(
        (register(0x40).get(), uart.try_read()),
        (b'x'.into(), Some(b'y'))
    );
    uart.listen(true, true);
    assert_eq!(
        [register(0x80).get(), register(0x8c).get()],
        [0x4051, 0x4011]
    );
}
