mod cache_key;
mod equality;
mod fingerprint;
mod memory;
mod requests;
mod sampling;
mod sharing;
mod shortlists;
mod slots;
mod speculation;
mod state;
mod stop;
mod support;
mod text;

/// Seeded, so that a failure can be seen again.
fn cases(cases: u32) -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config {
        cases,
        rng_seed,
        failure_persistence: None,
        ..Default::default()
    }
}
