//! A compiled graph: how to run it, where it keeps sequence state, and what it reports.

use std::sync::Arc;
use std::time::Duration;

use guanaco_quant::Tensor;

use crate::{Batch, DeviceError, Fallback, Stage};

/// A graph compiled for a device, with its weights, KV cache and recurrent state.
pub trait Plan: Forward + StateStore + Reporting + Send {}

impl<T: Forward + StateStore + Reporting + Send> Plan for T {}

/// Gets a matmul's weight, the index of the expert, and one row of input activations.
pub type ActivationHook = Arc<dyn Fn(&Tensor, usize, &[f32]) + Send + Sync>;

/// Runs forward passes.
pub trait Forward {
    /// Starts a forward pass and returns without waiting for it. Any error may come either from
    /// here or from [`PendingStep::wait`].
    fn submit<'plan: 'batch, 'batch>(
        &'plan mut self,
        batch: &'batch Batch,
    ) -> Result<PendingStep<'plan, 'batch>, DeviceError>;

    /// Submits and waits.
    fn step(&mut self, batch: &Batch) -> Result<StepOutput<'_>, DeviceError> {
        self.submit(batch)?.wait()
    }

    /// Whether a step of `batch` can keep its logits on the device, and return their
    /// [shortlists](Batch::wants_shortlists). For a subgraph, that is of the section with the logits.
    fn can_shortlist(&self, _batch: &Batch) -> bool {
        false
    }

    /// Reads the logits of the `index`-th output row, after a step that returned shortlists.
    fn read_logits(&mut self, _index: usize, _out: &mut [f32]) -> Result<(), DeviceError> {
        Err(unsupported("reading logits after their step"))
    }

    /// Runs one of [`Graph::sections`](crate::Graph::sections) to its end, and returns what
    /// [`StepOutput::non_finite`] would hold for it.
    ///
    /// A port holds rows without padding. A routing row is `expert as f32, weight` for each choice.
    /// A step runs its sections in order with one batch, and may leave out the last ones.
    fn run_section(
        &mut self,
        _batch: &Batch,
        _section: usize,
        _ports: &mut [Vec<f32>],
    ) -> Result<&[Option<Stage>], DeviceError> {
        Err(unsupported("a part of a model"))
    }

    /// Shows `hook` the input of every matmul in all later steps.
    fn hook_activations(&mut self, _hook: ActivationHook) -> Result<(), DeviceError> {
        Err(unsupported(
            "imatrix, which needs each matmul's input activations on the host",
        ))
    }
}

fn unsupported(what: &str) -> DeviceError {
    DeviceError::Unsupported {
        device: "this device".into(),
        what: what.into(),
    }
}

type Wait<'plan, 'batch> = Box<dyn FnOnce() -> Result<StepOutput<'plan>, DeviceError> + 'batch>;

/// A submitted step. It borrows the plan, so nothing else can touch the state that it changes.
///
/// Dropping it leaves the plan usable, and the state of the batch's sequences undefined.
#[must_use]
pub struct PendingStep<'plan, 'batch> {
    /// `None` only once it has been called.
    wait: Option<Wait<'plan, 'batch>>,
    is_running: bool,
}

impl<'plan, 'batch> PendingStep<'plan, 'batch> {
    /// A step that a device is working on. `wait` blocks until it ends, and reads its results.
    pub fn running(wait: impl FnOnce() -> Result<StepOutput<'plan>, DeviceError> + 'batch) -> Self {
        Self {
            wait: Some(Box::new(wait)),
            is_running: true,
        }
    }

    /// A step that needs the calling thread, and so does not start until it is waited for.
    pub fn deferred(run: impl FnOnce() -> Result<StepOutput<'plan>, DeviceError> + 'batch) -> Self {
        Self {
            wait: Some(Box::new(run)),
            is_running: false,
        }
    }

    /// Whether work that the caller does before [`wait`](Self::wait) overlaps the forward pass.
    pub fn is_running(&self) -> bool {
        self.is_running
    }

    /// The same step, with `then` applied to its output.
    pub fn and_then(
        mut self,
        then: impl FnOnce(StepOutput<'plan>) -> Result<StepOutput<'plan>, DeviceError> + 'batch,
    ) -> Self
    where
        'plan: 'batch,
    {
        let wait = self.take();
        Self {
            wait: Some(Box::new(|| then(wait()?))),
            is_running: self.is_running,
        }
    }

    pub fn wait(mut self) -> Result<StepOutput<'plan>, DeviceError> {
        self.take()()
    }

    fn take(&mut self) -> Wait<'plan, 'batch> {
        self.wait
            .take()
            .expect("only methods that consume the step take this")
    }
}

impl Drop for PendingStep<'_, '_> {
    fn drop(&mut self) {
        // The next step reuses this one's staging memory.
        if let Some(wait) = self.wait.take().filter(|_| self.is_running) {
            let _ = wait();
        }
    }
}

pub struct StepOutput<'a> {
    /// For each of [`Batch::output_kinds`], one row per entry of [`Batch::output_rows`]. Samplers
    /// may change them in place.
    pub values: Vec<&'a mut [f32]>,
    /// Per span, the first stage that gave it a NaN or an infinity. Other spans are unaffected.
    pub non_finite: &'a [Option<Stage>],
}

impl<'a> StepOutput<'a> {
    /// `indices` has a different port for each output.
    pub fn from_ports(
        ports: &'a mut [Vec<f32>],
        indices: impl IntoIterator<Item = usize>,
        non_finite: &'a [Option<Stage>],
    ) -> Self {
        let mut ports: Vec<&mut [f32]> = ports.iter_mut().map(Vec::as_mut_slice).collect();
        let values = indices
            .into_iter()
            .map(|index| std::mem::take(&mut ports[index]));
        Self {
            values: values.collect(),
            non_finite,
        }
    }
}

/// The KV cache's pages, and the recurrent state of each sequence.
///
/// The caller numbers both. Each takes memory from its first use on, so numbers should be reused
/// and kept small.
pub trait StateStore {
    /// Allocates the first `pages[pool]` pages of each pool and the first `recurrent` recurrent
    /// states, so that no step fails for want of them. A device that shares its memory with the
    /// rest of the process also leaves `spare` bytes free. A failure changes no state.
    fn reserve(
        &mut self,
        _pages: &[usize],
        _recurrent: usize,
        _spare: u64,
    ) -> Result<(), DeviceError> {
        Ok(())
    }

    fn copy_page(&mut self, pool: usize, from: u32, to: u32) -> Result<(), DeviceError>;

    fn copy_recurrent(&mut self, from: u32, to: u32) -> Result<(), DeviceError>;

    /// Decodes the keys and values at `position`, counted within the page, into
    /// [`Graph::position_width`](crate::Graph::position_width) numbers. They mean the same on every
    /// device, and writing them back loses nothing.
    fn read_position(
        &mut self,
        pool: usize,
        page: u32,
        position: usize,
        out: &mut [f32],
    ) -> Result<(), DeviceError>;

    fn write_position(
        &mut self,
        pool: usize,
        page: u32,
        position: usize,
        values: &[f32],
    ) -> Result<(), DeviceError>;

    /// All of [`Graph::states`](crate::Graph::states), one after another.
    fn read_recurrent(&mut self, index: u32, out: &mut [f32]) -> Result<(), DeviceError>;

    fn write_recurrent(&mut self, index: u32, values: &[f32]) -> Result<(), DeviceError>;

    fn page_bytes(&self, pool: usize) -> usize;

    /// Of one sequence.
    fn recurrent_bytes(&self) -> usize;

    /// The most bytes of all state that the device can address, if that may be less than it has.
    fn state_limit(&self) -> Option<usize> {
        None
    }
}

/// What a plan tells about itself.
pub trait Reporting {
    /// The host threads that a step keeps busy.
    fn threads(&self) -> usize {
        1
    }

    /// A step may add to them.
    fn fallbacks(&self) -> &[Fallback] {
        &[]
    }

    /// Starts timing ops afresh, on devices that can.
    fn start_profile(&mut self) {}

    /// Stops timing, and returns what was measured.
    fn take_profile(&mut self) -> Vec<OpTime> {
        vec![]
    }

    fn traffic(&self) -> Option<Traffic> {
        None
    }
}

/// The time that all steps so far spent on one kind of op.
#[derive(Clone, Debug)]
pub struct OpTime {
    pub name: String,
    pub calls: u64,
    pub time: Duration,
    /// Multiply-adds of matmuls; 0 for other ops.
    pub multiplies: u64,
    pub weight_bytes: u64,
}

/// An accelerator's dispatches and transfers, over all steps so far.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Traffic {
    pub dispatches: u64,
    /// Without those of the embedding, the choice of output rows and the head.
    pub layer_dispatches: u64,
    pub submissions: u64,
    pub uploaded_bytes: u64,
    pub downloaded_bytes: u64,
}
