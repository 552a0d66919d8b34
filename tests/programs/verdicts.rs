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
mod partial {
    use gobare::{go, print, testing};

    #[gobare::test]
    fn skipped() {
        print!("an unfinished line");
        go(|| testing::skip(format_args!("needs {} disks", 2))).join();
    }

    #[gobare::test]
    #[should_panic]
    fn skipped_before_its_panic() {
        testing::skip("needs a watchdog");
    }

    #[gobare::test]
    fn cut_short() {
        testing::cut_short("3 of 20 rounds");
    }
}

#[cfg(test)]
mod fails {
    #[gobare::test]
    fn by_panicking_after_the_text_of_a_skip() {
        gobare::println!("gobare-test: skipped: only text");
        panic!("not skipped");
    }

    #[gobare::test]
    fn by_the_status_of_a_skip_alone() {
        gobare::exit(77);
    }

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
