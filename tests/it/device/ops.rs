//! Single ops on the device.

use super::device;
use crate::support::{guanaco, succeed};

#[test]
#[ignore = "needs tools/with-device"]
fn the_quick_tier_passes() {
    let report = succeed(guanaco().args(["check-ops", "--tier", "quick", "-b", &device()]));
    assert!(
        report.ends_with(" ok, 0 failed, 0 unsupported\n"),
        "{report}"
    );
}
