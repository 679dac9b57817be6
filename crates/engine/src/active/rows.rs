//! A step's output rows, which may be on the host or, but for their shortlists, on the device.

use std::sync::Arc;

use guanaco_graph::{DeviceError, Plan, SHORTLIST_WIDTH};

use crate::engine::note_loss;
use crate::request::RequestError;

pub(crate) enum OutputRows<'a> {
    Whole { values: &'a mut [f32], width: usize },
    Shortlisted(KeptLogits<'a>),
}

/// Logits that stay on the device until a request turns out to need them.
pub(crate) struct KeptLogits<'a> {
    shortlists: Vec<f32>,
    plan: &'a mut dyn Plan,
    loss: &'a mut Option<Arc<DeviceError>>,
    width: usize,
    /// The row that was read last, and its index.
    logits: Vec<f32>,
    index: Option<usize>,
}

impl<'a> OutputRows<'a> {
    pub fn shortlisted(
        shortlists: Vec<f32>,
        width: usize,
        plan: &'a mut dyn Plan,
        loss: &'a mut Option<Arc<DeviceError>>,
    ) -> Self {
        Self::Shortlisted(KeptLogits {
            shortlists,
            plan,
            loss,
            width,
            logits: vec![],
            index: None,
        })
    }

    /// `None` once the whole row is on the host, where an observer may have changed it.
    pub(super) fn shortlist(&self, index: usize) -> Option<&[f32]> {
        match self {
            Self::Shortlisted(kept) if kept.index != Some(index) => {
                kept.shortlists.chunks_exact(SHORTLIST_WIDTH).nth(index)
            }
            _ => None,
        }
    }

    pub(super) fn whole(&mut self, index: usize) -> Result<&mut [f32], RequestError> {
        match self {
            Self::Whole { values, width } => Ok(&mut values[index * *width..][..*width]),
            Self::Shortlisted(kept) => kept.read(index),
        }
    }
}

impl KeptLogits<'_> {
    fn read(&mut self, index: usize) -> Result<&mut [f32], RequestError> {
        if self.index.take() != Some(index) {
            self.logits.resize(self.width, 0.0);
            self.plan
                .read_logits(index, &mut self.logits)
                .map_err(|error| RequestError::Device(note_loss(self.loss, error)))?;
        }
        self.index = Some(index);
        Ok(&mut self.logits)
    }
}
