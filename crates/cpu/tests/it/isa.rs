use guanaco_cpu::Cpu;

/// Without `GUANACO_TEST_ISAS`, a run under an emulator could pass on the portable kernels alone.
#[test]
fn the_expected_instruction_sets_are_found() {
    let found: Vec<_> = Cpu::every_isa().iter().map(Cpu::isa).collect();
    assert_eq!(found.last(), Some(&"portable"));
    if let Ok(expected) = std::env::var("GUANACO_TEST_ISAS") {
        assert_eq!(found.join(","), expected);
    }
}
