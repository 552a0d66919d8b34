//! Making and cancelling contexts, in wide trees and in deep ones.

use crate::{each, in_rounds};
use alloc::{format, vec::Vec};
use gobare::context::Context;
use gobare::time::Duration;

const SIZES: [usize; 4] = [1, 100, 10_000, 100_000];

pub fn all() {
    each("context/background", Context::background);
    let (root, _cancel) = Context::background().with_cancel();
    each("context/err", || assert!(root.err().is_none()));
    each("context/done", || assert!(root.done().try_recv().is_err()));
    each("context/with_value", || root.with_value(1u32));
    let valued = root.with_value(1u32);
    each("context/value", || valued.value::<u32>().unwrap());
    each("context/timeout_unreached", || {
        root.with_timeout(Duration::from_secs(3600)).1.cancel();
    });
    each("context/timeout_1us", || {
        let (context, _cancel) = root.with_timeout(Duration::from_micros(1));
        _ = context.done().recv();
        assert!(context.err().is_some());
    });
    for size in SIZES {
        let _siblings: Vec<_> = (0..size).map(|_| root.with_cancel()).collect();
        each(&format!("context/cancel_among/{size}"), || {
            root.with_cancel().1.cancel()
        });
    }
    for size in SIZES {
        in_rounds(&format!("context/wide/{size}"), size, || {
            cancel_tree(size, |_| 0)
        });
    }
    for size in SIZES {
        in_rounds(&format!("context/deep/{size}"), size, || {
            cancel_tree(size, |made| made)
        });
    }
}

/// Derives `size` contexts, each from the one whose index `parent` gives, and cancels the root.
fn cancel_tree(size: usize, parent: impl Fn(usize) -> usize) {
    let mut tree = Vec::with_capacity(size + 1);
    tree.push(Context::background().with_cancel());
    for made in 0..size {
        tree.push(tree[parent(made)].0.with_cancel());
    }
    tree[0].1.cancel();
    assert!(tree[size].0.err().is_some());
}
