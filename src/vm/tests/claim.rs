//! The claim protocol under loom, on the state word that ships. A cell stands for the stack's
//! bytes, so loom reports any two uses of them that the word fails to order.

use loom::cell::UnsafeCell;
use loom::sync::{Arc, Mutex};
use loom::thread;

use super::state::{Saved, State, StateWord};

const SP: usize = 0xffff_2000_0000_0f00;
const SAVED: Saved = Saved {
    physical: 0x4000_0f00,
    len: 0x100,
};

struct Stack {
    word: StateWord,
    /// The live bytes, while they are mapped.
    page: UnsafeCell<Option<u32>>,
    /// The lock of `vm`, and the store.
    store: Mutex<Option<u32>>,
}

impl Stack {
    fn new(state: State) -> Arc<Self> {
        Arc::new(Self {
            word: StateWord::new(state),
            page: UnsafeCell::new(Some(0)),
            store: Mutex::new(None),
        })
    }

    fn replace_page(&self, change: impl FnOnce(Option<u32>) -> Option<u32>) {
        // SAFETY: loom checks that nobody else is using the cell.
        self.page.with_mut(|page| unsafe { *page = change(*page) });
    }

    /// Counts one run in the stack's bytes, and switches away.
    fn run(&self) {
        self.replace_page(|runs| Some(runs.expect("a running goroutine's stack is mapped") + 1));
        self.word.store(State::idle(SP));
    }

    fn claim(&self) {
        assert_eq!(
            self.word
                .claim(|| self.reopen(State::InUse), thread::yield_now),
            SP
        );
    }

    fn reopen(&self, then: State) -> Option<usize> {
        let mut store = self.store.lock().unwrap();
        match self.word.load() {
            State::Packed(_) => self.replace_page(|_| store.take()),
            State::Packing(_) => {}
            State::Shrinking { .. } => panic!("a stack is seen half sealed"),
            _ => return None,
        }
        self.word.store(then);
        Some(SP)
    }

    /// Ages the stack, seals it and finishes, releasing the lock in between.
    fn pack(&self) {
        for new in [
            State::Idle {
                sp: SP,
                age: 1,
                touched: false,
            },
            State::Shrinking { sp: SP },
        ] {
            let _store = self.store.lock().unwrap();
            let idle = self.word.load();
            if matches!(idle, State::Idle { .. })
                && self.word.exchange(idle, new)
                && new == (State::Shrinking { sp: SP })
            {
                self.word.store(State::Packing(SAVED));
            }
        }
        let mut store = self.store.lock().unwrap();
        if self.word.load() == State::Packing(SAVED) {
            self.replace_page(|bytes| std::mem::replace(&mut *store, bytes));
            self.word.store(State::Packed(SAVED));
        }
    }

    fn runs(&self) -> Option<u32> {
        self.claim();
        // SAFETY: as in `replace_page`.
        self.page.with(|page| unsafe { *page })
    }
}

fn race(first: State, runs: u32, actors: &'static [fn(&Stack)]) {
    let mut model = loom::model::Builder::new();
    model.preemption_bound = Some(3);
    model.check(move || {
        let stack = Stack::new(first);
        let threads: Vec<_> = actors
            .iter()
            .map(|actor| {
                let stack = stack.clone();
                thread::spawn(move || actor(&stack))
            })
            .collect();
        threads
            .into_iter()
            .for_each(|thread| thread.join().unwrap());
        assert_eq!(stack.runs(), Some(runs));
    });
}

fn resume(stack: &Stack) {
    stack.claim();
    stack.run();
}

#[test]
fn loom_a_goroutine_is_resumed_while_it_switches_away_and_is_packed() {
    race(State::InUse, 2, &[Stack::run, resume, Stack::pack]);
}

#[test]
fn loom_a_borrower_and_the_scheduler_unpack_a_stack_once() {
    fn borrow(stack: &Stack) {
        stack.reopen(State::Idle {
            sp: SP,
            age: 0,
            touched: true,
        });
    }
    race(State::idle(SP), 1, &[Stack::pack, resume, borrow]);
}
