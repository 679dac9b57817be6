//! Where a test's time went.

use std::time::Duration;

use guanaco_graph::OpTime;

/// A Markdown table. `total` is the time of the whole test.
pub fn table(ops: &[OpTime], total: Duration) -> String {
    if ops.is_empty() {
        return "note: this device keeps no profile".into();
    }
    let share = |time: Duration| format!("{:5.1}%", 100.0 * time.div_duration_f64(total));
    let rows = ops.iter().map(|op| {
        let rate = |count: u64| match count {
            0 => " ".repeat(6),
            _ => format!("{:6.1}", count as f64 / op.time.as_secs_f64() / 1e9),
        };
        let microseconds = op.time.as_secs_f64() * 1e6 / op.calls as f64;
        let (multiplies, bytes) = (rate(op.multiplies), rate(op.weight_bytes));
        format!(
            "| {} | {microseconds:9.1} | {multiplies} | {bytes} | {} |\n",
            share(op.time),
            op.name
        )
    });
    let rest = total.saturating_sub(ops.iter().map(|op| op.time).sum());
    format!(
        "\n|   time | µs a call | GMAC/s |   GB/s | op |\n| -----: | --------: | -----: | -----: | -- |\n\
         {}| {} |           |        |        | between ops |\n",
        rows.collect::<String>(),
        share(rest)
    )
}
