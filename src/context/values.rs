//! The values of a context: a list whose tail it shares with its ancestors.

#![forbid(unsafe_code)]

use alloc::boxed::Box;
use alloc::sync::Arc;
use core::any::Any;
use core::iter::successors;

#[derive(Clone, Default)]
pub struct Values(Option<Arc<Entry>>);

struct Entry {
    value: Box<dyn Any + Send + Sync>,
    older: Values,
}

impl Values {
    pub fn with<T: Any + Send + Sync>(&self, value: T) -> Self {
        Self(Some(Arc::new(Entry {
            value: Box::new(value),
            older: self.clone(),
        })))
    }

    pub fn get<T: Any>(&self) -> Option<&T> {
        successors(self.0.as_ref(), |entry| entry.older.0.as_ref())
            .find_map(|entry| entry.value.downcast_ref())
    }
}

impl Drop for Values {
    /// In a loop, because a list can be longer than a stack is deep.
    fn drop(&mut self) {
        while let Some(mut entry) = self.0.take().and_then(Arc::into_inner) {
            self.0 = entry.older.0.take();
        }
    }
}
