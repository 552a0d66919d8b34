//! Choosing the console.

use super::builder::Tree;
use crate::{ConsoleDescription, DeviceTree, Line, UartModel};

const UART: &str = "/soc/serial@7e201000";

/// The console's model and interrupt.
fn find(tree: &Tree) -> Result<(UartModel, Option<Line>), String> {
    let blob = tree.blob();
    ConsoleDescription::find(DeviceTree::new(&blob).unwrap(), UartModel::from_compatible)
        .map(|console| (console.driver, console.interrupt))
        .map_err(|error| error.to_string())
}

fn with_model(compatible: &str) -> Tree {
    Tree::machine().text(&format!("{UART}/compatible"), compatible)
}

#[test]
fn without_a_stdout_path_the_alias_or_any_uart_serves() {
    let tree = (Tree::machine()
        .without("/chosen")
        .text("/soc/second/compatible", "ns16550a"))
    .cells("/soc/second/reg", &[0x7e00_0000, 8])
    .text("/aliases/serial0", "/soc/second");
    assert_eq!(find(&tree).unwrap().0, UartModel::Ns16550);
    assert_eq!(find(&tree.without("/aliases")).unwrap().0, UartModel::Pl011);
}

#[test]
fn a_console_that_cannot_be_used_says_why() {
    for (tree, message) in [
        (
            with_model("acme,uart\0acme,old"),
            "no driver for the console `acme,uart`",
        ),
        (
            Tree::machine().text("/chosen/stdout-path", "serial9"),
            "`stdout-path`",
        ),
        (
            Tree::machine().cells(&format!("{UART}/reg-shift"), &[40]),
            "`reg-shift`",
        ),
        (
            Tree::machine().cells(&format!("{UART}/reg"), &[0x7e20_1001, 8]),
            "`reg`",
        ),
    ] {
        let error = find(&tree).unwrap_err();
        assert!(error.contains(message), "{error}");
    }
}

#[test]
fn a_console_behind_an_unknown_controller_is_polled() {
    let tree = (Tree::machine()
        .cells("/soc/interrupt-parent", &[2])
        .cells("/gpc/phandle", &[2]))
    .text("/gpc/compatible", "acme,wakeup")
    .cells("/gpc/interrupt-controller", &[])
    .cells("/gpc/#interrupt-cells", &[3]);
    assert_eq!(find(&tree).unwrap().1, None);
}
