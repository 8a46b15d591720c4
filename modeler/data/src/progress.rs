//! How long work says how far it has come. The caller decides whether and how to show it.

use std::{fmt, sync::Arc};

#[derive(Clone, Copy, Debug)]
pub struct Step<'a> {
    /// Such as "joining and filtering".
    pub doing: &'a str,
    /// How many parts are done, and of how many, if that is known.
    pub parts: Option<(usize, usize)>,
}

type Listener = dyn Fn(Step<'_>) + Send + Sync;

/// By default nobody listens.
#[derive(Clone, Default)]
pub struct Progress(Option<Arc<Listener>>);

impl Progress {
    pub fn new(listener: impl Fn(Step<'_>) + Send + Sync + 'static) -> Self {
        Self(Some(Arc::new(listener)))
    }

    pub fn start(&self, doing: &str) {
        self.tell(Step { doing, parts: None });
    }

    pub fn count(&self, doing: &str, done: usize, all: usize) {
        self.tell(Step {
            doing,
            parts: Some((done, all)),
        });
    }

    fn tell(&self, step: Step<'_>) {
        if let Some(listener) = &self.0 {
            listener(step);
        }
    }
}

impl fmt::Debug for Progress {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("Progress")
    }
}
