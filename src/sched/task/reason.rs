//! Why a goroutine is parked.

#![forbid(unsafe_code)]

use core::fmt;

macro_rules! reasons {
    ($($(#[$doc:meta])* $name:ident = $text:literal,)*) => {
        /// What a parked goroutine waits for. It displays in the words of Go's goroutine dumps.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        #[repr(u8)]
        pub enum WaitReason {
            $($(#[$doc])* $name,)*
        }

        impl WaitReason {
            /// Every reason, in the order of their numbers.
            pub(crate) const ALL: &[Self] = &[$(Self::$name),*];

            pub(crate) fn text(self) -> &'static str {
                match self {
                    $(Self::$name => $text,)*
                }
            }
        }
    };
}

reasons! {
    /// A message.
    ChanReceive = "chan receive",
    /// A receiver, or room in a channel.
    ChanSend = "chan send",
    /// One of the cases of a select.
    Select = "select",
    /// A time to come.
    Sleep = "sleep",
    /// Another goroutine's result.
    Join = "join",
    /// A device's interrupt.
    Interrupt = "interrupt",
    /// Input, or room for output.
    Io = "IO wait",
    /// A future's waker.
    Future = "future",
    /// A `Mutex`.
    Mutex = "sync.Mutex.Lock",
    /// A `WaitGroup`, or the end of a scope.
    WaitGroup = "sync.WaitGroup.Wait",
    /// An `RwLock`, to read.
    RwLockRead = "sync.RWMutex.RLock",
    /// The readers of an `RwLock`, to write.
    RwLockWrite = "sync.RWMutex.Lock",
    /// A `Condvar`.
    Condvar = "sync.Cond.Wait",
    /// Permits of a `Semaphore`.
    Semaphore = "semacquire",
    /// The others at a `Barrier`.
    Barrier = "sync.Barrier.Wait",
}

impl fmt::Display for WaitReason {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(self.text())
    }
}
