//! What the commands do with a model that has opened.

use std::ops::ControlFlow;

use guanaco_convert::Plan;
use guanaco_engine::{Engine, Limits, Request, RequestError, Task};
use guanaco_gguf::Contents;
use guanaco_graph::{PlanOptions, Reference};

use super::{Outcome, refusal};

/// Plans a conversion, and computes the logits of one token.
pub fn convert_and_run(contents: &Contents) -> Outcome {
    let plan = Plan::convert(contents.clone(), "Q4_K_M".parse().unwrap());
    let _ = plan.map(|plan| plan.bytes()).map_err(refusal);

    let model = guanaco_models::build(contents).map_err(refusal)?;
    let (graph, options) = (
        &model.graph,
        PlanOptions {
            max_tokens: 1,
            ..PlanOptions::default()
        },
    );
    let limits = Limits::new(graph, &options, model.context_length);
    let mut engine = Engine::new(&Reference, graph, &options, limits).map_err(refusal)?;
    let last = graph.vocab_size().saturating_sub(1) as u32;
    let request = Request {
        logits_from: Some(0),
        ..Request::new(vec![last], Task::Prefill)
    };
    match engine.run(request, |_| ControlFlow::Continue(())) {
        // Zeros for weights can mean a division by zero.
        Ok(_) | Err(RequestError::NonFinite { .. }) => Ok(()),
        Err(error) => Err(refusal(error)),
    }
}
