//! Warnings and notes are `tracing` events. The command prints them, and the library collects them.

use std::fmt::{Debug, Write};
use std::sync::{LazyLock, mpsc};

use tracing::field::Field;
use tracing::{Dispatch, Event, Level, Metadata, Subscriber};
use tracing_subscriber::filter::filter_fn;
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};

/// The target of events that are printed with no level prefix, at the verbosity of warnings.
pub const NOTE: &str = "guanaco::note";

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

/// Runs `work`, and returns the warnings that it logs on this thread. No other subscriber sees
/// them.
pub fn collect_warnings<T>(work: impl FnOnce() -> T) -> (T, Vec<String>) {
    // While only one subscriber exists, `tracing` lets the first thread to reach a call site decide
    // whether it is enabled for all threads, even a thread with no subscriber. A second one
    // prevents that.
    static SECOND: LazyLock<Dispatch> = LazyLock::new(|| subscriber(|_| false, |_, _| {}));
    LazyLock::force(&SECOND);

    let (sender, warnings) = mpsc::channel();
    let collector = subscriber(
        |event| *event.level() <= Level::WARN,
        move |_, text| drop(sender.send(text)),
    );
    let result = tracing::dispatcher::with_default(&collector, work);
    (result, warnings.try_iter().collect())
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
    use tracing::{info, warn};

    use super::*;

    #[test]
    fn only_our_warnings_on_this_thread_are_collected() {
        let log = |text: &str| warn!("{text}");
        let ((), warnings) = collect_warnings(|| {
            std::thread::spawn(move || log("another thread's"))
                .join()
                .unwrap();
            log("\"ours\"");
            warn!(target: "hyper", "a dependency's");
            info!("no warning");
        });
        assert_eq!(warnings, ["\"ours\""]);
    }
}
