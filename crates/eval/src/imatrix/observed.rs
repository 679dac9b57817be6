//! A backend that passes each matmul's input activations to a [`Collector`].

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use guanaco_convert::Collector;
use guanaco_graph::{Backend, DeviceError, Graph, Plan, PlanOptions, Value};

pub struct Observed {
    inner: Box<dyn Backend>,
    collector: Arc<Mutex<Collector>>,
}

impl Observed {
    pub fn new(inner: Box<dyn Backend>, collector: Collector) -> Self {
        Self {
            inner,
            collector: Arc::new(collector.into()),
        }
    }

    pub fn collector(&self) -> MutexGuard<'_, Collector> {
        self.collector
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
    }
}

impl Backend for Observed {
    fn name(&self) -> &str {
        self.inner.name()
    }

    fn description(&self) -> String {
        self.inner.description()
    }

    fn refusal(&self, graph: &Graph, node: Value, options: &PlanOptions) -> Option<String> {
        self.inner.refusal(graph, node, options)
    }

    fn compile(&self, graph: &Graph, options: &PlanOptions) -> Result<Box<dyn Plan>, DeviceError> {
        let (mut plan, collector) = (self.inner.compile(graph, options)?, self.collector.clone());
        plan.hook_activations(Arc::new(move |weight, expert, row| {
            collector
                .lock()
                .unwrap_or_else(PoisonError::into_inner)
                .observe(weight, expert, row);
        }))?;
        Ok(plan)
    }
}
