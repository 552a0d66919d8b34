//! Cancellation, deadlines and values that follow a piece of work, like Go's `context`.

mod tree;
mod values;

use alloc::boxed::Box;
use alloc::sync::Arc;
use core::any::Any;
use core::error::Error;
use core::fmt;
use core::sync::atomic::Ordering::{AcqRel, Relaxed};

use self::tree::{Node, Reason};
use self::values::Values;
use crate::chan::Receiver;
use crate::time::{Duration, Instant};

/// Tells work when to stop. Contexts form a tree, and ending one ends all that derive from it.
/// Clones are cheap, and are the same context.
///
/// ```
/// # #![no_std]
/// # #![no_main]
/// use gobare::context::{Context, ContextError};
/// use gobare::{chan, go, select, time::Duration};
///
/// # #[gobare::main]
/// # fn main() {
/// let (_tx, jobs) = chan::bounded::<u32>(0);
/// let (context, _cancel) = Context::background().with_timeout(Duration::from_millis(2));
/// let worker = go(move || loop {
///     select! {
///         recv(jobs) -> _job => {}
///         recv(context.done()) -> _ => break context.err(),
///     }
/// });
/// assert_eq!(worker.join(), Some(ContextError::DeadlineExceeded));
/// # }
/// ```
#[derive(Clone)]
pub struct Context {
    node: Arc<Node>,
    values: Values,
}

/// Why a [`Context`] has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ContextError {
    /// It or an ancestor was cancelled.
    Canceled,
    /// Its deadline passed.
    DeadlineExceeded,
}

/// The error that a context was cancelled with.
pub type Cause = Arc<dyn Error + Send + Sync>;

impl Context {
    /// A context that never ends, for the root of a tree.
    pub fn background() -> Self {
        Self {
            node: Node::root(),
            values: Values::default(),
        }
    }

    /// A child that also ends when its [`Cancel`] is used or dropped.
    #[must_use = "dropping the `Cancel` cancels the context"]
    pub fn with_cancel(&self) -> (Self, Cancel) {
        self.child(None)
    }

    /// As [`with_cancel`](Self::with_cancel), and it ends after `timeout` at the latest.
    #[must_use = "dropping the `Cancel` cancels the context"]
    pub fn with_timeout(&self, timeout: Duration) -> (Self, Cancel) {
        self.child(Instant::now().checked_add(timeout))
    }

    /// As [`with_cancel`](Self::with_cancel), and it ends at `deadline` at the latest.
    #[must_use = "dropping the `Cancel` cancels the context"]
    pub fn with_deadline(&self, deadline: Instant) -> (Self, Cancel) {
        self.child(Some(deadline))
    }

    fn child(&self, deadline: Option<Instant>) -> (Self, Cancel) {
        let node = self.node.child(deadline);
        let cancel = Cancel(node.clone());
        (
            Self {
                node,
                values: self.values.clone(),
            },
            cancel,
        )
    }

    /// A child that carries `value`. The type is the key, so wrap a common type in one of your own.
    ///
    /// ```
    /// # #![no_std]
    /// # #![no_main]
    /// use gobare::context::Context;
    ///
    /// # #[gobare::main]
    /// # fn main() {
    /// struct RequestId(u32);
    ///
    /// let (context, _cancel) = Context::background().with_value(RequestId(7)).with_cancel();
    /// assert_eq!(context.value::<RequestId>().unwrap().0, 7);
    /// # }
    /// ```
    #[must_use]
    pub fn with_value<T: Any + Send + Sync>(&self, value: T) -> Self {
        Self {
            node: self.node.clone(),
            values: self.values.with(value),
        }
    }

    /// A context with the same values that never ends.
    #[must_use]
    pub fn without_cancel(&self) -> Self {
        Self {
            node: Node::root(),
            values: self.values.clone(),
        }
    }

    /// A channel that carries nothing, and is closed when the context ends.
    pub fn done(&self) -> &Receiver<()> {
        &self.node.done
    }

    /// Why it has ended. This is `Some` exactly when [`done`](Self::done) is closed.
    pub fn err(&self) -> Option<ContextError> {
        self.node.reason().map(|reason| reason.error)
    }

    /// What was given to [`Cancel::cancel_with`], or else the same as [`err`](Self::err).
    pub fn cause(&self) -> Option<Cause> {
        let Reason { error, cause } = self.node.reason()?;
        Some(cause.unwrap_or_else(|| Arc::new(error)))
    }

    /// The earliest deadline of this context and its ancestors.
    pub fn deadline(&self) -> Option<Instant> {
        self.node.deadline
    }

    /// The value of type `T` that is nearest on the way to the root.
    pub fn value<T: Any>(&self) -> Option<&T> {
        self.values.get()
    }
}

/// Ends a [`Context`]. Dropping the last clone does so too, which stands for Go's `defer cancel()`:
/// bind it to a name, since `_` drops it at once.
///
/// ```
/// # #![no_std]
/// # #![no_main]
/// use gobare::context::{Context, ContextError};
///
/// # #[gobare::main]
/// # fn main() {
/// let (parent, cancel) = Context::background().with_cancel();
/// let (child, _cancel) = parent.with_cancel();
/// cancel.cancel_with("the link is down");
/// assert_eq!(child.err(), Some(ContextError::Canceled));
/// gobare::println!("{}", child.cause().unwrap());
/// # }
/// ```
#[must_use = "dropping it cancels the context"]
pub struct Cancel(Arc<Node>);

impl Cancel {
    /// Ends the context, unless it has ended. All its descendants have too when this returns.
    pub fn cancel(&self) {
        self.cancel_node(None);
    }

    /// As [`cancel`](Self::cancel), with an error or a message for [`Context::cause`].
    pub fn cancel_with(&self, cause: impl Into<Box<dyn Error + Send + Sync>>) {
        self.cancel_node(Some(cause.into().into()));
    }

    fn cancel_node(&self, cause: Option<Cause>) {
        self.0.cancel(&Reason {
            error: ContextError::Canceled,
            cause,
        });
    }
}

impl Clone for Cancel {
    fn clone(&self) -> Self {
        self.0.cancel_handles.fetch_add(1, Relaxed);
        Self(self.0.clone())
    }
}

impl Drop for Cancel {
    fn drop(&mut self) {
        if self.0.cancel_handles.fetch_sub(1, AcqRel) == 1 {
            self.cancel();
        }
    }
}

impl fmt::Debug for Context {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Context")
            .field("deadline", &self.deadline())
            .field("err", &self.err())
            .finish_non_exhaustive()
    }
}

impl fmt::Debug for Cancel {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Cancel").finish_non_exhaustive()
    }
}

impl fmt::Display for ContextError {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Canceled => "context canceled",
            Self::DeadlineExceeded => "context deadline exceeded",
        })
    }
}

impl Error for ContextError {}
