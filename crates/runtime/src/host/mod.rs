//! Keeps a server's models loaded while they are wanted: it puts idle ones to sleep, wakes them on
//! demand, and reloads them after a fault. It needs a tokio runtime.

mod options;
mod registry;
mod resident;
mod single;

use std::pin::Pin;
use std::sync::Arc;

pub use options::HostOptions;
pub use registry::{ModelSource, Registry, RegistryOptions};
use single::{Load, Single};

use crate::error::{Result, StartError};
use crate::runtime::Runtime;

/// What a host is to offer.
pub enum Models {
    One(Load),
    Many(RegistryOptions),
}

#[derive(Clone)]
pub enum Host {
    /// It answers to any name.
    One(Arc<Single>),
    Many(Arc<Registry>),
}

/// Loads and unloads models for as long as it is polled. It ends only if the first load fails.
pub type Maintenance = Pin<Box<dyn Future<Output = StartError>>>;

impl Host {
    pub fn new(models: Models, options: HostOptions) -> (Self, Maintenance) {
        match models {
            Models::One(load) => {
                let single = Arc::new(Single::new(load, options));
                (
                    Self::One(single.clone()),
                    Box::pin(async move { single.maintain().await }),
                )
            }
            Models::Many(models) => {
                let registry = Arc::new(Registry::new(models, options));
                (
                    Self::Many(registry.clone()),
                    Box::pin(async move { match registry.maintain().await {} }),
                )
            }
        }
    }

    /// The model stays in memory while the handle is held, and while it has tasks.
    pub async fn get(&self, name: Option<&str>) -> Result<Runtime> {
        match self {
            Self::One(single) => single.get().await,
            Self::Many(registry) => registry.get(name).await,
        }
    }

    /// For describing a model. Unlike [`get`](Self::get), it does not wake a server's only model.
    pub async fn peek(&self, name: Option<&str>) -> Result<Runtime> {
        match self {
            Self::One(single) => single.latest(),
            Self::Many(registry) => registry.get(name).await,
        }
    }

    /// A fault in one of several models does not make the host unhealthy.
    pub fn health(&self) -> Result<()> {
        if let Self::One(single) = self {
            single.health()
        } else {
            Ok(())
        }
    }

    /// The models in memory, which may be none. Loads nothing.
    pub fn loaded(&self) -> Result<Vec<Runtime>> {
        match self {
            Self::One(single) => single.latest().map(|runtime| vec![runtime]),
            Self::Many(registry) => Ok(registry.loaded()),
        }
    }

    /// How many replies can be in progress at once.
    pub fn slots(&self) -> Result<usize> {
        match self {
            Self::One(single) => single.latest().map(|runtime| runtime.model().slots),
            Self::Many(registry) => Ok(registry.slots()),
        }
    }

    /// Ends every request with an error, including those that wait for a model.
    pub fn abort_requests(&self) {
        if let Self::Many(registry) = self {
            registry.close();
        }
        self.loaded()
            .iter()
            .flatten()
            .for_each(|runtime| runtime.worker().abort_all());
    }

    pub fn registry(&self) -> Option<&Arc<Registry>> {
        if let Self::Many(registry) = self {
            Some(registry)
        } else {
            None
        }
    }
}
