//! A backend that passes each matmul's input activations to a [`Collector`].

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use guanaco_convert::Collector;
use guanaco_graph::{
    Backend, Batch, DeviceError, Fallback, Graph, Observer, Plan, PlanOptions, StepOutput, Wanted,
};

/// Wraps a backend, and then each plan that it compiles.
pub struct Observed<T: ?Sized> {
    inner: Box<T>,
    collector: Arc<Mutex<Collector>>,
}

impl Observed<dyn Backend> {
    pub fn new(inner: Box<dyn Backend>, collector: Collector) -> Self {
        Self { inner, collector: Arc::new(collector.into()) }
    }

    pub fn collector(&self) -> MutexGuard<'_, Collector> {
        self.collector.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Backend for Observed<dyn Backend> {
    fn name(&self) -> &str {
        self.inner.name()
    }

    fn description(&self) -> String {
        self.inner.description()
    }

    fn compile(&self, graph: &Graph, options: &PlanOptions) -> Result<Box<dyn Plan>, DeviceError> {
        Ok(Box::new(Observed {
            inner: self.inner.compile(graph, options)?,
            collector: self.collector.clone(),
        }))
    }
}

type Done = Result<(), DeviceError>;

impl Plan for Observed<dyn Plan> {
    fn run(
        &mut self,
        batch: &Batch,
        wanted: Wanted,
        _: Option<Observer>,
    ) -> Result<StepOutput<'_>, DeviceError> {
        let mut collector = self.collector.lock().unwrap_or_else(PoisonError::into_inner);
        self.inner.run(batch, wanted, Some(&mut |weight, expert, row| collector.observe(weight, expert, row)))
    }

    fn copy_page(&mut self, pool: usize, from: u32, to: u32) -> Done {
        self.inner.copy_page(pool, from, to)
    }

    fn copy_slot(&mut self, from: u32, to: u32) -> Done {
        self.inner.copy_slot(from, to)
    }

    fn read_position(&mut self, pool: usize, page: u32, position: usize, out: &mut [f32]) -> Done {
        self.inner.read_position(pool, page, position, out)
    }

    fn write_position(&mut self, pool: usize, page: u32, position: usize, values: &[f32]) -> Done {
        self.inner.write_position(pool, page, position, values)
    }

    fn read_slot(&mut self, slot: u32, out: &mut [f32]) -> Done {
        self.inner.read_slot(slot, out)
    }

    fn write_slot(&mut self, slot: u32, values: &[f32]) -> Done {
        self.inner.write_slot(slot, values)
    }

    fn page_bytes(&self, pool: usize) -> usize {
        self.inner.page_bytes(pool)
    }

    fn slot_bytes(&self) -> usize {
        self.inner.slot_bytes()
    }

    fn threads(&self) -> usize {
        self.inner.threads()
    }

    fn fallbacks(&self) -> &[Fallback] {
        self.inner.fallbacks()
    }
}
