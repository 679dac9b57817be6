//! Warnings and notes are `tracing` events, which the command prints. The library collects those of
//! a load instead.

use std::cell::RefCell;
use std::fmt::{Debug, Display, Write};

use tracing::field::Field;
use tracing::{Dispatch, Event, Metadata, Subscriber};
use tracing_subscriber::filter::filter_fn;
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};

/// The target of events that are printed with no level prefix, at the verbosity of warnings.
pub const NOTE: &str = "guanaco::note";

thread_local! {
    static COLLECTED: RefCell<Option<Vec<String>>> = const { RefCell::new(None) };
}

/// Logs a warning about a load, unless [`collect_warnings`] takes it.
pub fn warning(text: impl Display) {
    if let Some(text) = uncollected(text.to_string()) {
        tracing::warn!("{text}");
    }
}

/// Like [`warning`], with the target [`NOTE`].
pub fn note(text: impl Display) {
    if let Some(text) = uncollected(text.to_string()) {
        tracing::warn!(target: NOTE, "{text}");
    }
}

fn uncollected(text: String) -> Option<String> {
    COLLECTED.with_borrow_mut(|collected| match collected {
        Some(warnings) => {
            warnings.push(text);
            None
        }
        None => Some(text),
    })
}

/// Runs `work`, and returns each [`warning`] and [`note`] that it gives on this thread.
///
/// A scoped subscriber would not do, because `tracing` is the application's to configure: its
/// `max_level_*` features remove events at compile time, and once any subscriber has been set, it
/// stops forwarding the whole process's events to `log`.
pub fn collect_warnings<T>(work: impl FnOnce() -> T) -> (T, Vec<String>) {
    struct Restore(Option<Vec<String>>);
    impl Drop for Restore {
        fn drop(&mut self) {
            COLLECTED.set(self.0.take());
        }
    }

    let _outer = Restore(COLLECTED.replace(Some(vec![])));
    (work(), COLLECTED.take().unwrap_or_default())
}

/// A subscriber that passes the message of each enabled event to `sink`. It ignores dependencies'
/// events.
pub fn subscriber(
    is_enabled: impl Fn(&Metadata<'_>) -> bool + Send + Sync + 'static,
    sink: impl Fn(&Metadata<'_>, String) + Send + Sync + 'static,
) -> Dispatch {
    let filter = filter_fn(move |event| event.target().starts_with("guanaco") && is_enabled(event));
    tracing_subscriber::registry()
        .with(Messages(sink))
        .with(filter)
        .into()
}

struct Messages<F>(F);

impl<S: Subscriber, F: Fn(&Metadata<'_>, String) + 'static> Layer<S> for Messages<F> {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let mut text = String::new();
        event.record(&mut |field: &Field, value: &dyn Debug| {
            let _ = match field.name() {
                "message" => write!(text, "{value:?}"),
                name => write!(text, " {name}={value:?}"),
            };
        });
        (self.0)(event.metadata(), text);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_warning_goes_to_the_innermost_collector_on_its_thread() {
        let (inner, outer) = collect_warnings(|| {
            std::thread::spawn(|| warning("another thread's"))
                .join()
                .unwrap();
            warning("first");
            let ((), inner) = collect_warnings(|| warning("inner"));
            let panicked = std::panic::catch_unwind(|| collect_warnings(|| panic!("a bug")));
            assert!(panicked.is_err());
            note("last");
            inner
        });
        assert_eq!(inner, ["inner"]);
        assert_eq!(outer, ["first", "last"]);
        assert_eq!(uncollected("later".into()).as_deref(), Some("later"));
    }
}
