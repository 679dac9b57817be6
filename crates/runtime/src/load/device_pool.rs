//! The devices that a server's models share, and that are opened again after one is lost.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use guanaco_gguf::Watch;
use guanaco_placement::Devices;

use super::error::LoadError;
use crate::health::{DeviceLoss, Health};
use crate::model::LoadedModel;
use crate::threads::lock;

/// A driver takes a while to reset a GPU, and the model should not settle on the CPU meanwhile.
const RESET_TIME: Duration = Duration::from_secs(60);

type Open<E> = Box<dyn Fn() -> Result<Devices, E> + Send + Sync>;

pub struct DevicePool<E> {
    open: Open<E>,
    state: Mutex<State>,
}

struct State {
    /// Empty while they cannot be opened again.
    current: Option<(Devices, DeviceLoss)>,
    /// The names of those that were open when one was lost, and when that was.
    awaited: Option<(Vec<String>, Instant)>,
}

impl<E: From<LoadError>> DevicePool<E> {
    /// Calls `open` now, and again after each loss.
    pub fn new(open: impl Fn() -> Result<Devices, E> + Send + Sync + 'static) -> Result<Self, E> {
        let state = State {
            current: Some((open()?, DeviceLoss::default())),
            awaited: None,
        };
        Ok(Self {
            open: Box::new(open),
            state: Mutex::new(state),
        })
    }

    pub fn devices(&self) -> Result<Devices, E> {
        Ok(self.current()?.0)
    }

    /// Runs `load`. The model gets a fault if any of the devices is lost, or any of its files
    /// changes.
    pub fn load(
        &self,
        load: impl FnOnce(&Devices) -> Result<LoadedModel, E>,
    ) -> Result<LoadedModel, E> {
        let (devices, loss) = self.current()?;
        let (loaded, files) = Watch::over(|| load(&devices));
        Ok(LoadedModel {
            health: Health::new(files, loss),
            ..loaded?
        })
    }

    fn current(&self) -> Result<(Devices, DeviceLoss), E> {
        let mut state = lock(&self.state);
        if let Some((lost, _)) = state.current.take_if(|(_, loss)| loss.get().is_some()) {
            let names = lost.all().iter().map(|device| device.name().into());
            state.awaited = Some((names.collect(), Instant::now()));
        }
        if let Some(current) = &state.current {
            return Ok(current.clone());
        }
        let devices = (self.open)()?;
        if let Some((names, since)) = &state.awaited
            && let Some(name) = names.iter().find(|name| devices.position(name).is_none())
            && since.elapsed() < RESET_TIME
        {
            return Err(LoadError::Device(format!("{name} has not come back yet").into()).into());
        }
        Ok(state
            .current
            .insert((devices, DeviceLoss::default()))
            .clone())
    }
}
