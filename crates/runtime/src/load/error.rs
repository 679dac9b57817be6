//! Why a model could not be loaded.

use guanaco_placement::PlacementError;

use crate::error::BoxError;

#[derive(Debug, thiserror::Error)]
pub enum LoadError {
    /// The model is missing, damaged, or of a kind that cannot be run.
    #[error(transparent)]
    Model(BoxError),
    /// The device is unknown, out of memory, or cannot run the model as asked.
    #[error(transparent)]
    Device(BoxError),
}

impl LoadError {
    pub(super) fn model(cause: impl Into<BoxError>) -> Self {
        Self::Model(cause.into())
    }

    pub(super) fn device(cause: impl Into<PlacementError>) -> Self {
        Self::Device(cause.into().into())
    }
}
