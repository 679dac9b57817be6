//! A plan's buffers on the device, and its kernels bound to them.

use std::sync::Arc;

use guanaco_graph::DeviceError;

use crate::lower::{Program, Resource, Shard};
use crate::{Device, Download, Upload};

/// How much of a tensor is on its way to the device at once.
const UPLOAD_BYTES: usize = 16 << 20;

pub struct OwnedBuffer<D: Device> {
    pub resource: Resource,
    pub buffer: D::Buffer,
    pub words: usize,
}

pub struct Memory<D: Device> {
    /// Empty if binding failed, until the next step. Declared first, to be dropped before the
    /// buffers.
    bound: Vec<D::Bound>,
    pipelines: Vec<Arc<D::Pipeline>>,
    /// Each shard's buffer, and where the shard starts in it.
    weights: Vec<(D::Buffer, u32)>,
    owned: Vec<OwnedBuffer<D>>,
    pub device: Arc<D>,
    pub binding_words: usize,
}

impl<D: Device> Memory<D> {
    pub fn new(
        device: Arc<D>,
        program: &Program,
        pipelines: Vec<Arc<D::Pipeline>>,
        binding_bytes: u64,
        guarded: bool,
    ) -> Result<Self, DeviceError> {
        let binding_words = (binding_bytes / 16 * 4) as usize;
        let mut memory = Self {
            bound: vec![],
            pipelines,
            weights: vec![],
            owned: vec![],
            device,
            binding_words,
        };
        let states = program
            .state_buffers
            .iter()
            .flatten()
            .map(|store| (store.resource, 0));
        let fixed = [
            (Resource::Metadata, 0),
            (Resource::Activations, program.arenas[0]),
            (Resource::MatMulInputs, program.arenas[1]),
            (Resource::Constants, program.constants.len()),
            (Resource::Flags, program.capacity.tokens),
        ];
        for (resource, words) in fixed.into_iter().chain(states) {
            let owned = memory.allocate(resource, words)?;
            memory.owned.push(owned);
        }
        memory.write(Resource::Constants, 0, &program.constants)?;
        let mut rows = vec![];
        for shard in &program.shards {
            // Tests start weights where mapped ones may start, which is not at 0.
            let start = if guarded {
                16 + shard.packing.alignment() % 16 / 4 * 4
            } else {
                0
            };
            let weights = memory
                .map(shard)
                .map_or_else(|| memory.upload(shard, start, &mut rows), Ok)?;
            memory.weights.push(weights);
        }
        Ok(memory)
    }

    fn allocate(&self, resource: Resource, words: usize) -> Result<OwnedBuffer<D>, DeviceError> {
        let what = match resource {
            Resource::Cache(..) => "the cache",
            Resource::State(_) => "recurrent state",
            Resource::Constants | Resource::Weights(_) => "the weights",
            Resource::Metadata
            | Resource::Activations
            | Resource::MatMulInputs
            | Resource::Flags => "a step's activations",
        };
        let words = words.max(1).next_multiple_of(4);
        if words > self.binding_words {
            return Err(DeviceError::OutOfMemory {
                device: self.device.name().into(),
                what,
                bytes: 4 * words,
            });
        }
        Ok(OwnedBuffer {
            resource,
            buffer: self.device.allocate(4 * words as u64, what)?,
            words,
        })
    }

    fn map(&self, shard: &Shard) -> Option<(D::Buffer, u32)> {
        let address = shard.tensor.mapped()?.as_ptr().addr() + shard.file_bytes().start;
        (!shard.packing.is_packed && address.is_multiple_of(shard.packing.alignment()))
            .then(|| self.device.map(&shard.tensor, shard.file_bytes()))?
    }

    fn upload(
        &self,
        shard: &Shard,
        start: usize,
        bytes: &mut Vec<u8>,
    ) -> Result<(D::Buffer, u32), DeviceError> {
        let words = (start + shard.device_bytes()).div_ceil(4);
        let buffer = self.allocate(Resource::Weights(0), words)?.buffer;
        let (bundles, bundle_bytes) = (shard.bundles(), shard.packing.bundle_bytes);
        // Four bundles are always whole words.
        let at_once = (UPLOAD_BYTES / bundle_bytes).max(1).next_multiple_of(4);
        for first in (0..bundles).step_by(at_once) {
            let rows = shard.pack(first..bundles.min(first + at_once), bytes);
            bytes.resize(bytes.len().next_multiple_of(4), 0);
            self.device.write(Upload {
                buffer: &buffer,
                offset: (start + first * bundle_bytes) as u64,
                bytes,
            })?;
            shard.tensor.release(rows);
        }
        Ok((buffer, start as u32))
    }

    fn index(&self, resource: Resource) -> usize {
        self.owned
            .iter()
            .position(|owned| owned.resource == resource)
            .expect("a plan holds all that it binds")
    }

    pub fn words(&self, resource: Resource) -> usize {
        self.owned[self.index(resource)].words
    }

    pub fn buffer(&self, resource: Resource) -> &D::Buffer {
        match resource {
            Resource::Weights(shard) => &self.weights[shard].0,
            _ => &self.owned[self.index(resource)].buffer,
        }
    }

    pub fn write(&self, resource: Resource, at: usize, words: &[u32]) -> Result<(), DeviceError> {
        let bytes = bytemuck::cast_slice(words);
        self.device.write(Upload {
            buffer: self.buffer(resource),
            offset: 4 * at as u64,
            bytes,
        })
    }

    pub fn download<'a>(
        &'a self,
        resource: Resource,
        at: usize,
        out: &'a mut [u32],
    ) -> Download<'a, D::Buffer> {
        Download {
            buffer: self.buffer(resource),
            offset: 4 * at as u64,
            bytes: bytemuck::cast_slice_mut(out),
        }
    }

    /// Makes a buffer hold at least `words`, and keeps what is in it.
    pub fn reserve(
        &mut self,
        program: &Program,
        resource: Resource,
        words: usize,
    ) -> Result<(), DeviceError> {
        let index = self.index(resource);
        let old = &self.owned[index];
        if words <= old.words {
            return Ok(());
        }
        let new = self.allocate(resource, words)?;
        self.device
            .copy(&old.buffer, 0..4 * old.words as u64, &new.buffer, 0)?;
        let _old = std::mem::replace(&mut self.owned[index], new);
        let mut bound = std::mem::take(&mut self.bound);
        for (index, bound) in bound.iter_mut().enumerate() {
            if program.dispatches[index].buffers.contains(&resource) {
                *bound = self.bind(program, index)?;
            }
        }
        self.bound = bound;
        Ok(())
    }

    fn bind(&self, program: &Program, index: usize) -> Result<D::Bound, DeviceError> {
        let dispatch = &program.dispatches[index];
        let mut args = dispatch.args.clone();
        dispatch
            .shard_offsets
            .iter()
            .for_each(|&(arg, shard)| args[arg] = self.weights[shard].1);
        let buffers: Vec<_> = dispatch
            .buffers
            .iter()
            .map(|&resource| self.buffer(resource))
            .collect();
        self.device.bind(&self.pipelines[index], &args, &buffers)
    }

    pub fn bind_all(&mut self, program: &Program) -> Result<(), DeviceError> {
        if self.bound.is_empty() {
            self.bound = (0..program.dispatches.len())
                .map(|dispatch| self.bind(program, dispatch))
                .collect::<Result<_, _>>()?;
        }
        Ok(())
    }

    pub fn bound(&self) -> &[D::Bound] {
        &self.bound
    }
}
