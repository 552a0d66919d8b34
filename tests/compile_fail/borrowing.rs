#![no_std]
#![no_main]

use gobare::{chan, go, scope, sync::WaitGroup, time};

fn a_goroutine_borrows_a_local() {
    let count = 0;
    // error: closure may outlive the current function
    go(|| count + 1);
}

fn a_member_of_a_wait_group_borrows_a_local(group: &WaitGroup) {
    let count = 0;
    // error: closure may outlive the current function
    group.go(|| assert_eq!(count, 0));
}

fn a_callback_borrows_a_local() {
    let count = 0;
    // error: closure may outlive the current function
    time::after_func(time::Duration::ZERO, || assert_eq!(count, 0));
}

fn a_scoped_goroutine_borrows_from_inside_the_scope() {
    scope(|s| {
        let count = 0;
        // error: closure may outlive the current function
        s.go(|| count + 1);
    });
}

fn a_scoped_handle_escapes() {
    // error: lifetime may not live long enough
    scope(|s| s.go(|| 1)).join();
}

fn two_scoped_goroutines_change_one_value() {
    let mut count = 0;
    scope(|s| {
        s.go(|| count += 1);
        // error: cannot borrow `count` as mutable more than once
        s.go(|| count += 1);
    });
}

fn a_chosen_operation_outlives_its_channel() {
    let (_tx, rx) = chan::bounded::<u8>(0);
    let mut select = chan::Select::new();
    select.recv(&rx);
    let _operation = select.select();
    drop(select);
    // error: cannot move out of `rx` because it is borrowed
    drop(rx);
}

fn a_message_outlives_what_it_borrows(tx: &chan::Sender<&'static u8>) {
    let (local, shorter) = (0, tx.clone());
    // error: `local` does not live long enough
    shorter.send(&local).unwrap();
}
