//! Random programs against a model of what every stack and region should hold.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;

use proptest::prelude::*;
use proptest::sample::Index;

use super::{claim, config, hardware, idle_stack, space_of, with_frames};
use crate::vm::PAGE;
use crate::vm::growth::Fault;
use crate::vm::regions::{Backing, slot_size};
use crate::vm::relaxed::RelaxedAccess;
use crate::vm::space::{AddressSpace, STEP_PAGES};
use crate::vm::stack::Stack;
use crate::vm::state::State;

#[derive(Clone, Debug)]
enum Step {
    Spawn(usize),
    /// Resumes a goroutine, which goes to the first depth and parks at the second.
    Run(Index, usize, usize),
    Borrow(Index, Index),
    Exit(Index),
    Allocate(usize),
    Free(Index),
    Scan,
    Assist,
    PackNow(Index),
}

fn step() -> impl Strategy<Value = Step> {
    let depth = || {
        prop_oneof![6 => 1..128usize, 2 => 128..2_000usize, 1 => 2_000..80_000usize]
            .prop_map(|n| n * 16)
    };
    let index = any::<Index>;
    prop_oneof![
        3 => (1..30usize).prop_map(Step::Spawn),
        6 => (index(), depth(), depth()).prop_map(|(which, deepest, parked)| Step::Run(which, deepest, parked)),
        6 => (index(), index()).prop_map(|(which, word)| Step::Borrow(which, word)),
        4 => index().prop_map(Step::Exit),
        2 => (2..=STEP_PAGES).prop_map(Step::Allocate),
        2 => index().prop_map(Step::Free),
        10 => Just(Step::Scan),
        3 => Just(Step::Assist),
        1 => index().prop_map(Step::PackNow),
    ]
}

struct Goroutine {
    stack: &'static Stack,
    sp: usize,
}

struct Model {
    space: Box<AddressSpace>,
    goroutines: Vec<Goroutine>,
    regions: Vec<(usize, usize)>,
    words: BTreeMap<usize, u64>,
    serial: u64,
}

impl Model {
    /// The word at `address`, after handling faults, unless memory runs out.
    fn reach(&mut self, address: usize) -> Option<&'static AtomicU64> {
        loop {
            if let Some(word) = hardware::word_at(address) {
                return Some(word);
            }
            let handled: Result<(), Fault> =
                with_frames(&mut self.space, |space| space.handle_fault(address, 0))?;
            handled.expect("the address is in a stack");
        }
    }

    /// Checks the word at `address` and writes a new value to it.
    fn touch(&mut self, address: usize) -> Option<()> {
        let word = self.reach(address)?;
        self.serial += 1;
        if let Some(expected) = self.words.insert(address, self.serial) {
            assert_eq!(word.get(), expected, "at {address:#x}");
        }
        word.set(self.serial);
        Some(())
    }

    fn known(&self, from: usize, to: usize) -> Vec<usize> {
        self.words
            .range(from..to)
            .map(|(&address, _)| address)
            .collect()
    }

    fn check_and_forget(&mut self, from: usize, to: usize) {
        for address in self.known(from, to) {
            self.touch(address)
                .expect("live words of a running goroutine are mapped");
            self.words.remove(&address);
        }
    }

    fn resume(&mut self, which: usize) -> Option<&'static Stack> {
        let Goroutine { stack, sp } = self.goroutines[which];
        assert_eq!(claim(&mut self.space, stack)?, sp);
        Some(stack)
    }

    fn run(&mut self, which: usize, deepest: usize, parked: usize) -> Option<()> {
        let stack = self.resume(which)?;
        let top = stack.top();
        let mut sp = top;
        for depth in (16..deepest.max(parked))
            .step_by(3_008)
            .chain([deepest.max(parked)])
        {
            if self.touch(top - depth).is_none() {
                break;
            }
            sp = top - depth.min(parked);
        }
        self.touch(sp.min(top - 16));
        self.check_and_forget(stack.bounds().start, sp);
        assert!(stack.size().is_power_of_two() && stack.size() >= top - sp);
        self.goroutines[which].sp = sp;
        stack.word.store(State::idle(sp));
        Some(())
    }

    fn exit(&mut self, which: usize) -> Option<()> {
        let stack = self.resume(which)?;
        self.check_and_forget(stack.bounds().start, stack.top());
        self.goroutines.swap_remove(which);
        self.space.destroy(stack);
        Some(())
    }

    fn free(&mut self, which: usize) {
        let (start, pages) = self.regions.swap_remove(which);
        self.check_and_forget(start, start + pages * PAGE);
        self.space.truncate_region(start, 0..pages, Backing::Own);
    }

    /// Returns `None` if there was nothing to do it to, or no memory.
    fn take(&mut self, step: Step) -> Option<()> {
        let pick = |index: Index, len: usize| (len > 0).then(|| index.index(len));
        let count = self.goroutines.len();
        match step {
            Step::Spawn(count) => {
                for _ in 0..count {
                    let stack = idle_stack(&mut self.space, 64)?;
                    self.goroutines.push(Goroutine {
                        stack,
                        sp: stack.top() - 64,
                    });
                    self.touch(stack.top() - 64)?;
                }
            }
            Step::Run(which, deepest, parked) => self.run(pick(which, count)?, deepest, parked)?,
            Step::Borrow(which, word) => {
                let Goroutine { stack, sp } = self.goroutines[pick(which, count)?];
                let known = self.known(sp, stack.top());
                self.touch(known[pick(word, known.len())?])?;
            }
            Step::Exit(which) => self.exit(pick(which, count)?)?,
            Step::Allocate(pages) => {
                let slot = slot_size(pages * PAGE, 1)?;
                let start = with_frames(&mut self.space, |space| space.new_region(slot, pages))??;
                self.regions.push((start, pages));
                (0..pages).try_for_each(|page| self.touch(start + page * PAGE))?;
            }
            Step::Free(which) => self.free(pick(which, self.regions.len())?),
            Step::Scan => drop(self.space.scan()),
            Step::Assist => _ = self.space.refill_if_due() && self.space.assist(None),
            Step::PackNow(which) => self
                .space
                .pack_now(self.goroutines[pick(which, count)?].stack),
        }
        Some(())
    }
}

proptest! {
    #![proptest_config(config(150))]

    #[test]
    fn no_word_and_no_frame_is_ever_lost(frames in 200..2_000usize, steps in prop::collection::vec(step(), 0..400)) {
        let space = space_of(frames);
        let mut model = Model { space, goroutines: vec![], regions: vec![], words: BTreeMap::new(), serial: 0 };
        for step in steps {
            model.take(step);
            let at = model.space.usage();
            prop_assert_eq!(at.free + at.regions + at.stacks + at.packed + at.tables, at.total);
        }
        while !model.regions.is_empty() {
            model.free(0);
        }
        // The deepest first, since a packed stack may have to wait for its memory.
        model.goroutines.sort_by_key(|goroutine| goroutine.stack.mapped_pages());
        while let Some(last) = model.goroutines.len().checked_sub(1) {
            prop_assert!(model.exit(last).is_some());
        }
        while model.space.flush_deferred() {}
        prop_assert_eq!(model.space.pool.ready(), frames);
    }
}
