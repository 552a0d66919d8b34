//! Guest tests with every kind of verdict, for the end-to-end tests of the runner.
#![no_std]
#![no_main]

use gobare::println;

#[gobare::main]
fn main() {
    println!("main ran");
}

#[gobare::test(cores = [1, 2], memory = "128M", boot_args = "colour=blue")]
fn passes() {
    println!("{} cores", gobare::runtime::num_cpu());
    assert!(gobare::runtime::mem_stats().total <= 128 << 20);
    assert!(gobare::runtime::boot_args().contains("colour=blue"));
}

#[gobare::test]
#[should_panic(expected = "as planned")]
fn passes_by_panicking() {
    panic!("as planned");
}

#[gobare::test]
#[ignore = "takes a while"]
fn slow() {}

#[cfg(test)]
mod fails {
    #[gobare::test]
    fn by_panicking() {
        panic!("not as planned");
    }

    #[gobare::test]
    fn by_error() -> Result<(), &'static str> {
        Err("no luck")
    }

    #[gobare::test]
    #[should_panic]
    fn by_not_panicking() {}

    #[gobare::test]
    #[should_panic(expected = "this")]
    fn by_another_panic() {
        panic!("that");
    }

    #[gobare::test(timeout = 1)]
    fn by_hanging() {
        gobare::time::sleep(gobare::time::Duration::from_secs(3600));
    }
}
