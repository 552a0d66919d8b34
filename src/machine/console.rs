//! Chooses the console's driver, from those that the program registered and the built-in ones.

use gobare_devicetree::{ConsoleDescription, DeviceTree, Error};

use super::UartDriver;
use super::uart::built_in_driver;

/// Makes a [`UartDriver`] available for the console. It is preferred to a built-in driver for the
/// same `compatible` string.
///
/// `examples/console_driver.rs` is a whole driver.
#[macro_export]
macro_rules! console_driver {
    ($driver:expr) => {
        const _: () = {
            #[used]
            #[unsafe(link_section = ".gobare_consoles")]
            static DRIVER: &dyn $crate::platform::UartDriver = &$driver;
        };
    };
}

/// The drivers that the program registered with `console_driver!`.
fn registered_drivers() -> &'static [&'static dyn UartDriver] {
    unsafe extern "Rust" {
        static __gobare_consoles_start: [&'static dyn UartDriver; 0];
        static __gobare_consoles_end: [&'static dyn UartDriver; 0];
    }
    let (start, end) = (
        &raw const __gobare_consoles_start,
        &raw const __gobare_consoles_end,
    );
    let count = (end.addr() - start.addr()) / size_of::<&dyn UartDriver>();
    // SAFETY: the linker script puts the statics of `console_driver!`, and nothing else, here.
    unsafe { core::slice::from_raw_parts(start.cast(), count) }
}

/// The console's UART and its driver.
pub fn find_console(
    tree: DeviceTree<'_>,
) -> Result<ConsoleDescription<'_, &'static dyn UartDriver>, Error<'_>> {
    ConsoleDescription::find(tree, |compatible| {
        let mut registered = registered_drivers().iter().copied();
        registered
            .find(|driver| driver.compatible().contains(&compatible))
            .or_else(|| built_in_driver(compatible))
    })
}
