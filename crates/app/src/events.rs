//! What the application reports while it works.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event<'a> {
    Note(&'a str),
    /// Something failed, and the work continues without it.
    Warning(&'a str),
    /// Slow work has started, such as a scheduler query. `Finished` follows.
    Started(&'a str),
    /// The number of jobs read so far from a large input. `Finished` follows.
    JobsRead(u64),
    Finished,
}

pub trait EventSink: Send + Sync {
    fn emit(&self, event: Event);
}

impl<F: Fn(Event) + Send + Sync> EventSink for F {
    fn emit(&self, event: Event) {
        self(event);
    }
}
