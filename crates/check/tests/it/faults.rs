//! Plants one fault at a time in `reference`.

use std::sync::Arc;
use std::time::Duration;

use guanaco_check::{Case, Counts, Outcome, Runner, Tier, Tolerance, cases, test_batch_invariance};
use guanaco_graph::{
    Backend, Batch, BatchError, DeviceError, Forward, Graph, Op, PendingStep, Plan, PlanOptions,
    Reference, Reporting, Rounding, Stage, StateStore, StepOutput, Value,
};
use guanaco_quant::WeightType;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    None,
    /// The last number of a step is off by this share of the largest in its row.
    OneNumber(f32),
    /// The last number keeps what was there, which in a guarded plan is NaN.
    SkippedWrite,
    /// Every number is too large by this share.
    Drift(f32),
    /// In a step of one token, the last number is off by its lowest bit.
    DecodeDiffers,
    /// Positions start at 1, so a sequence inherits what its recurrent state held.
    StaleState,
    SkippedCopy,
    SkippedRead,
    SilentNan,
    BlamesEverySpan,
    AcceptsAnyBatch,
    Overrun,
    NoExperts,
    BrokenCompiler,
    Panic,
    Hang,
}

struct Faulty(Fault, Rounding);

impl Backend for Faulty {
    fn name(&self) -> &str {
        "faulty"
    }

    fn description(&self) -> String {
        format!("{:?}", self.0)
    }

    fn rounding(&self, _: WeightType) -> Rounding {
        self.1
    }

    fn refusal(&self, graph: &Graph, node: Value, _: &PlanOptions) -> Option<String> {
        let is_experts = matches!(graph.nodes()[node.0].op, Op::ExpertMatMul { .. });
        (self.0 == Fault::NoExperts && is_experts).then(|| "no experts".into())
    }

    fn compile(&self, graph: &Graph, options: &PlanOptions) -> Result<Box<dyn Plan>, DeviceError> {
        if self.0 == Fault::BrokenCompiler {
            return Err(DeviceError::Unsupported {
                device: "faulty".into(),
                what: "a syntax error".into(),
            });
        }
        let (plan, width) = (Reference.compile(graph, options)?, graph.logit_count());
        Ok(Box::new(FaultyPlan {
            plan,
            width,
            fault: self.0,
            guarded: options.guarded,
            non_finite: vec![],
        }))
    }
}

struct FaultyPlan {
    plan: Box<dyn Plan>,
    width: usize,
    fault: Fault,
    guarded: bool,
    non_finite: Vec<Option<Stage>>,
}

impl Forward for FaultyPlan {
    fn submit<'plan: 'batch, 'batch>(
        &'plan mut self,
        batch: &'batch Batch,
    ) -> Result<PendingStep<'plan, 'batch>, DeviceError> {
        Ok(PendingStep::deferred(|| self.run(batch)))
    }
}

impl FaultyPlan {
    fn run(&mut self, batch: &Batch) -> Result<StepOutput<'_>, DeviceError> {
        let mut batch = batch.clone();
        match self.fault {
            Fault::StaleState => batch.spans.iter_mut().for_each(|span| span.position += 1),
            Fault::Overrun if self.guarded => {
                return Err(DeviceError::Overrun {
                    device: "faulty".into(),
                    what: "a value".into(),
                });
            }
            Fault::Panic => panic!("planted"),
            Fault::Hang => loop {
                std::thread::park();
            },
            _ => {}
        }
        let StepOutput {
            mut values,
            non_finite,
        } = match self.plan.step(&batch) {
            Err(DeviceError::Batch(BatchError::Malformed(_)))
                if self.fault == Fault::AcceptsAnyBatch =>
            {
                StepOutput {
                    values: vec![&mut []],
                    non_finite: &[],
                }
            }
            result => result?,
        };
        self.non_finite = non_finite.to_vec();
        let logits = &mut *values[0];
        let largest = logits
            .iter()
            .rev()
            .take(self.width)
            .fold(0.0, |largest, x| x.abs().max(largest));
        match (self.fault, logits.last_mut()) {
            (Fault::OneNumber(share), Some(last)) => *last += share * largest,
            (Fault::SkippedWrite, Some(last)) if self.guarded => *last = f32::NAN,
            (Fault::Drift(share), _) => logits.iter_mut().for_each(|logit| *logit *= 1.0 + share),
            (Fault::DecodeDiffers, Some(last)) if batch.tokens.len() == 1 => *last = last.next_up(),
            (Fault::SilentNan, _) => self.non_finite.fill(None),
            (Fault::BlamesEverySpan, _) => self
                .non_finite
                .fill(non_finite.iter().find_map(|&stage| stage)),
            _ => {}
        }
        Ok(StepOutput {
            values,
            non_finite: &self.non_finite,
        })
    }
}

impl Reporting for FaultyPlan {}

impl StateStore for FaultyPlan {
    fn copy_page(&mut self, pool: usize, from: u32, to: u32) -> Result<(), DeviceError> {
        // The copies before the first step are the ones that spread the NaN.
        if self.fault == Fault::SkippedCopy && !self.non_finite.is_empty() {
            return Ok(());
        }
        self.plan.copy_page(pool, from, to)
    }

    fn copy_recurrent(&mut self, from: u32, to: u32) -> Result<(), DeviceError> {
        if self.fault == Fault::SkippedCopy {
            Ok(())
        } else {
            self.plan.copy_recurrent(from, to)
        }
    }

    fn read_position(
        &mut self,
        pool: usize,
        page: u32,
        at: usize,
        out: &mut [f32],
    ) -> Result<(), DeviceError> {
        if self.fault == Fault::SkippedRead {
            Ok(())
        } else {
            self.plan.read_position(pool, page, at, out)
        }
    }

    fn write_position(
        &mut self,
        pool: usize,
        page: u32,
        at: usize,
        row: &[f32],
    ) -> Result<(), DeviceError> {
        self.plan.write_position(pool, page, at, row)
    }

    fn read_recurrent(&mut self, index: u32, out: &mut [f32]) -> Result<(), DeviceError> {
        if self.fault == Fault::SkippedRead {
            Ok(())
        } else {
            self.plan.read_recurrent(index, out)
        }
    }

    fn write_recurrent(&mut self, index: u32, values: &[f32]) -> Result<(), DeviceError> {
        self.plan.write_recurrent(index, values)
    }

    fn page_bytes(&self, pool: usize) -> usize {
        self.plan.page_bytes(pool)
    }

    fn recurrent_bytes(&self) -> usize {
        self.plan.recurrent_bytes()
    }
}

fn matching(tier: Tier, text: &str) -> Vec<Case> {
    let mut cases = cases(tier, 0);
    cases.retain(|case| case.to_string().contains(text));
    assert!(!cases.is_empty(), "no case has {text}");
    cases
}

/// Every one of the cases must fail, and say `reason`.
#[track_caller]
fn assert_caught(fault: Fault, rounding: Rounding, cases: &[Case], reason: &str) {
    for case in cases {
        let outcome = case.test(&Faulty(fault, rounding));
        assert!(
            matches!(&outcome, Outcome::Failed(why) if why.contains(reason)),
            "{fault:?}, {case}: {outcome:?}"
        );
    }
}

#[test]
fn the_wrapper_alone_passes() {
    let scenarios =
        ["steps=fork", "steps=resume", "steps=malformed"].map(|text| matching(Tier::Quick, text));
    for case in cases(Tier::Smoke, 0)
        .iter()
        .chain(scenarios.iter().flatten())
    {
        assert_eq!(
            case.test(&Faulty(Fault::None, Rounding::None)),
            Outcome::Ok(()),
            "{case}"
        );
    }
}

#[test]
fn one_wrong_number_or_one_skipped_write_fails_every_case() {
    let smoke = cases(Tier::Smoke, 0);
    assert_caught(Fault::OneNumber(1e-3), Rounding::None, &smoke, "row");
    assert_caught(Fault::SkippedWrite, Rounding::None, &smoke, "is NaN");
}

#[test]
fn a_kernel_that_does_not_compile_is_a_failure() {
    assert_caught(
        Fault::BrokenCompiler,
        Rounding::None,
        &cases(Tier::Smoke, 0),
        "a syntax error",
    );
}

#[test]
fn a_long_row_does_not_hide_a_number() {
    let wide = matching(Tier::Full, "type=F16 inputs=256 outputs=4099 tokens=1");
    assert_caught(Fault::OneNumber(1e-2), Rounding::F16, &wide, "column 4098");
}

#[test]
fn a_device_is_allowed_only_the_rounding_that_it_declares() {
    let (exact, inexact) = (
        "type=Q4_K inputs=512 outputs=37 tokens=7",
        "Q4_K inputs=512 outputs=37 inexact=yes tokens=7",
    );
    for (text, rounding, passes, fails) in [
        (exact, Rounding::None, 1e-5, 1e-4),
        (exact, Rounding::F16, 1e-3, 5e-3),
        (exact, Rounding::Int8, 1e-3, 5e-3),
        (inexact, Rounding::F16, 1e-3, 5e-3),
        (inexact, Rounding::Int8, 1e-2, 3e-2),
    ] {
        let cases = matching(Tier::Full, text);
        assert_eq!(
            cases[0].test(&Faulty(Fault::Drift(passes), rounding)),
            Outcome::Ok(())
        );
        assert_caught(Fault::Drift(fails), rounding, &cases, "relative error");
    }
}

#[test]
fn state_that_is_stale_or_was_not_moved_is_caught() {
    for op in ["CausalConv", "SsmScan", "DeltaNet", "Wkv", "Attention"] {
        assert_caught(
            Fault::StaleState,
            Rounding::None,
            &matching(Tier::Smoke, op)[..1],
            "is NaN",
        );
    }
    assert_caught(
        Fault::SkippedCopy,
        Rounding::None,
        &matching(Tier::Quick, "steps=fork"),
        "step 2",
    );
    assert_caught(
        Fault::SkippedRead,
        Rounding::None,
        &matching(Tier::Quick, "steps=resume"),
        "is NaN",
    );
}

#[test]
fn a_nan_must_be_blamed_on_its_own_span() {
    for fault in [Fault::SilentNan, Fault::BlamesEverySpan] {
        assert_caught(
            fault,
            Rounding::None,
            &matching(Tier::Full, "steps=spoilt"),
            "not finite",
        );
    }
}

#[test]
fn a_bad_batch_must_be_refused_and_a_changed_guard_fails() {
    let malformed = matching(Tier::Quick, "steps=malformed");
    assert_caught(
        Fault::AcceptsAnyBatch,
        Rounding::None,
        &malformed,
        "a span of no rows was not refused",
    );
    assert_caught(Fault::Overrun, Rounding::None, &malformed, "wrote outside");
}

#[test]
fn batch_invariance_needs_the_same_bits_and_the_tolerance_on_every_device() {
    let test = |fault| {
        test_batch_invariance(
            &[&Reference, &Faulty(fault, Rounding::None)],
            9,
            |builder| {
                builder.tolerance = Tolerance::StrictRows(1e-6);
                builder.input(5, -1.0, 1.0)
            },
        )
    };
    assert_eq!(test(Fault::None), Outcome::Ok(()));
    for (fault, reason) in [
        (Fault::DecodeDiffers, "changes the result"),
        (Fault::Drift(2e-6), "relative error"),
    ] {
        let outcome = test(fault);
        assert!(
            matches!(&outcome, Outcome::Failed(why) if why.contains(reason)),
            "{fault:?}: {outcome:?}"
        );
    }
}

fn run_smoke(fault: Fault, limit: Duration) -> (Vec<Option<Outcome>>, Counts) {
    let mut runner = Runner::new(Arc::new(Faulty(fault, Rounding::None)), limit);
    let cases = matching(Tier::Smoke, "MatMul(type=Q8_0");
    (
        cases
            .iter()
            .map(|case| runner.run(case, Case::test))
            .collect(),
        runner.counts(),
    )
}

#[test]
fn a_refusal_is_counted_apart_from_a_failure() {
    let (outcomes, counts) = run_smoke(Fault::NoExperts, Duration::MAX);
    assert_eq!(
        counts,
        Counts {
            ok: 3,
            failed: 0,
            unsupported: 2,
            not_run: 0
        }
    );
    assert_eq!(outcomes[4], Some(Outcome::Unsupported("no experts".into())));
}

#[test]
fn a_panic_fails_its_case_and_the_run_goes_on() {
    let (outcomes, counts) = run_smoke(Fault::Panic, Duration::MAX);
    assert_eq!(
        counts,
        Counts {
            failed: 5,
            ..Counts::default()
        }
    );
    assert_eq!(
        outcomes[0],
        Some(Outcome::Failed("panicked: planted".into()))
    );
}

#[test]
fn a_hang_fails_its_case_and_ends_the_run() {
    let (outcomes, counts) = run_smoke(Fault::Hang, Duration::from_millis(50));
    assert_eq!(
        counts,
        Counts {
            failed: 1,
            not_run: 4,
            ..Counts::default()
        }
    );
    assert_eq!(
        outcomes[..2],
        [Some(Outcome::Failed("no result within 50ms".into())), None]
    );
}
