//! Repeats a call for a while after the last sign of use.

use std::sync::mpsc::{self, RecvTimeoutError, SyncSender};
use std::time::Duration;

/// Its thread sleeps while nothing is due, and ends when this is dropped.
pub struct Heartbeat(SyncSender<()>);

impl Heartbeat {
    pub fn new(
        period: Duration,
        beats: u32,
        beat: impl Fn() + Send + 'static,
    ) -> std::io::Result<Self> {
        let (sender, renewals) = mpsc::sync_channel(1);
        let run = move || {
            let mut left = 0;
            loop {
                // Sleeping apart from the channel spares each step the cost of waking this thread.
                let renewal = if left == 0 {
                    renewals.recv().map_err(RecvTimeoutError::from)
                } else {
                    std::thread::sleep(period);
                    renewals.recv_timeout(Duration::ZERO)
                };
                left = match renewal {
                    Ok(()) => beats,
                    Err(RecvTimeoutError::Timeout) => left,
                    Err(RecvTimeoutError::Disconnected) => return,
                };
                beat();
                left = left.saturating_sub(1);
            }
        };
        std::thread::Builder::new()
            .name("heartbeat".into())
            .spawn(run)?;
        Ok(Self(sender))
    }

    /// Starts the count of beats afresh.
    pub fn renew(&self) {
        let _ = self.0.try_send(());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_renewal_gives_its_beats_and_dropping_ends_the_thread() {
        let (sender, beats) = mpsc::channel();
        let heartbeat =
            Heartbeat::new(Duration::ZERO, 3, move || sender.send(()).unwrap()).unwrap();
        for _ in 0..2 {
            heartbeat.renew();
            assert_eq!(beats.iter().take(3).count(), 3);
        }
        drop(heartbeat);
        assert_eq!(beats.iter().count(), 0);
    }
}
