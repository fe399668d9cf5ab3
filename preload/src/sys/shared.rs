//! Shared state that needs no lock, and is therefore safe in signal handlers and across `fork`. It is never freed.

use std::ptr;
use std::sync::atomic::{AtomicPtr, Ordering};

/// A value that is made on first use. The child of a fork inherits it, unless it calls [`Self::forget`].
pub struct PerProcess<T>(AtomicPtr<T>);

impl<T: Sync + 'static> PerProcess<T> {
    pub const fn new() -> Self {
        Self(AtomicPtr::new(ptr::null_mut()))
    }

    pub fn get(&self) -> Option<&'static T> {
        // SAFETY: the pointer is null or a leaked box.
        unsafe { self.0.load(Ordering::Acquire).as_ref() }
    }

    /// Threads that race each make a value, and all but one are leaked unused.
    pub fn get_or_init(&self, make: impl FnOnce() -> T) -> &'static T {
        self.get().unwrap_or_else(|| {
            let made = Box::into_raw(Box::new(make()));
            let winner = self.0.compare_exchange(ptr::null_mut(), made, Ordering::AcqRel, Ordering::Acquire);
            // SAFETY: both are leaked boxes.
            unsafe { &*winner.err().unwrap_or(made) }
        })
    }

    pub fn forget(&self) {
        self.0.store(ptr::null_mut(), Ordering::Release);
    }
}

/// A list that only grows.
pub struct List<T>(AtomicPtr<Link<T>>);

struct Link<T> {
    value: T,
    older: *const Link<T>,
}

impl<T: Sync + 'static> List<T> {
    pub const fn new() -> Self {
        Self(AtomicPtr::new(ptr::null_mut()))
    }

    pub fn push(&self, value: T) -> &'static T {
        self.push_prepared(value, |_| ())
    }

    /// Calls `prepare` with the value in its final place, before other threads can see it.
    pub fn push_prepared(&self, value: T, prepare: impl FnOnce(&'static T)) -> &'static T {
        let link = Box::into_raw(Box::new(Link { value, older: ptr::null() }));
        // SAFETY: links are never freed, and their values never change.
        let value = unsafe { &(*link).value };
        prepare(value);
        self.0.update(Ordering::AcqRel, Ordering::Acquire, |newest| {
            // SAFETY: nobody else sees the link until this update succeeds.
            unsafe { (*link).older = newest };
            link
        });
        value
    }

    /// Newest first.
    pub fn iter(&self) -> impl Iterator<Item = &'static T> + use<T> {
        // SAFETY: each pointer is null or a link in the list.
        let follow = |link: *const Link<T>| unsafe { link.as_ref() };
        std::iter::successors(follow(self.0.load(Ordering::Acquire)), move |link| follow(link.older))
            .map(|link| &link.value)
    }
}
