//! Finds a placement that the devices have room for.

use guanaco_graph::{Backend, DeviceKind, Fallback, Graph, Partition, Reference};

use crate::assign::{Assigner, Assignment, Offload};
use crate::report::format_layers;
use crate::{Devices, Layers, PlacementError, Requirements, Share, Size};

/// One offload setting, with its assignment and memory.
pub struct Candidate {
    pub offload: Offload,
    pub assignment: Assignment,
    /// `None` if one device has the whole model.
    pub partition: Option<Partition>,
    /// Of the devices that have any work, each with its index.
    pub shares: Vec<(usize, Share)>,
}

pub struct Fitter<'a> {
    graph: &'a Graph,
    devices: &'a Devices,
    requirements: &'a Requirements,
    assigner: Assigner<'a>,
    free_bytes: &'a [Option<u64>],
    /// What state is reserved for.
    pub tokens: usize,
}

type Fitted<T> = Result<T, PlacementError>;

impl<'a> Fitter<'a> {
    pub fn new(
        graph: &'a Graph,
        devices: &'a Devices,
        requirements: &'a Requirements,
        free_bytes: &'a [Option<u64>],
    ) -> Self {
        let most = if requirements.context_is_given {
            usize::MAX
        } else {
            devices.options.fit_context
        };
        let assigner = Assigner::new(graph, devices, &requirements.options, free_bytes);
        Self {
            graph,
            devices,
            requirements,
            assigner,
            free_bytes,
            tokens: requirements.context.min(most),
        }
    }

    pub fn fit(&self) -> Fitted<(Candidate, Option<Fallback>)> {
        let (options, units) = (&self.devices.options, self.assigner.layer_count + 1);
        let layers = if let Layers::Count(count) = options.layers {
            count.min(units)
        } else {
            units
        };
        let asked = Offload {
            layers,
            cpu_experts: options.cpu_experts,
            cpu_tables: false,
            only: None,
        };
        let is_free = options.allows_fitting();
        if is_free && let Some(candidate) = self.on_the_largest_alone(asked)? {
            return Ok((candidate, None));
        }
        let candidate = self.attempt(asked, self.tokens)?;
        let Some((device, needed, free)) = self.shortfall(&candidate, is_free) else {
            return Ok((candidate, None));
        };
        let name = self.devices.all()[device].name();

        // llama.cpp never moves the tables off the CPU, so flags that were tuned for it leave no
        // room for them.
        let smaller = self.attempt(
            Offload {
                cpu_tables: true,
                ..asked
            },
            self.tokens,
        )?;
        let found = match self.shortfall(&smaller, is_free) {
            None => smaller,
            Some((device, needed, free)) => match self
                .first_that_fits(&self.smaller_offloads(asked))?
            {
                Some(found) if is_free => found,
                found => {
                    let (device, tokens) = (self.devices.all()[device].name().into(), self.tokens);
                    let remedy = self.remedy(smaller.offload, found.map(|found| found.offload))?;
                    return Err(PlacementError::DoesNotFit {
                        device,
                        needed,
                        tokens,
                        free,
                        remedy,
                    });
                }
            },
        };
        let margin = match is_free {
            true => format!(
                ", of which {} is left unused",
                Size(options.margin(device, free).min(free))
            ),
            false => String::new(),
        };
        let (needed, tokens, free) = (Size(needed), self.tokens, Size(free));
        let reason = format!(
            "{name} would need {needed} with {tokens} tokens of context, and has {free} free{margin}"
        );
        let fallback = Fallback {
            what: self.describe_fallback(asked, found.offload),
            reason,
        };
        Ok((found, Some(fallback)))
    }

    /// The flags for half of what `offload` puts on the devices, for one that ran out of memory
    /// although it was to fit.
    pub fn smaller_offload_flags(&self, offload: Offload) -> String {
        let smaller_offloads = self.smaller_offloads(offload);
        let halfway = smaller_offloads.get(smaller_offloads.len().saturating_sub(1) / 2);
        halfway.map_or("-dev CPU".into(), |&smaller| self.flags(smaller))
    }

    /// Crossing between devices takes time, so a model that one of those found can hold, with all
    /// its context, stays on that one.
    fn on_the_largest_alone(&self, asked: Offload) -> Fitted<Option<Candidate>> {
        let targets = self.devices.targets().len();
        if self.devices.are_named || targets == 1 {
            return Ok(None);
        }
        let only = (0..targets)
            .rev()
            .max_by_key(|&device| self.free_bytes[device]);
        let offload = Offload { only, ..asked };
        let fits = self
            .shortfall(&self.attempt(offload, self.requirements.context)?, true)
            .is_none();
        fits.then(|| self.attempt(offload, self.tokens)).transpose()
    }

    fn attempt(&self, offload: Offload, tokens: usize) -> Fitted<Candidate> {
        let assignment = self.assigner.assign(offload);
        let owners = &assignment.owners;
        let is_whole = owners.iter().all(|&owner| owner == owners[0]);
        let partition = (!is_whole)
            .then(|| self.graph.partition(owners))
            .transpose()?;
        let used = self
            .devices
            .all()
            .iter()
            .enumerate()
            .filter(|(index, _)| owners.contains(index));
        let shares = used.map(|(index, device)| {
            let (graph, options) = (
                partition
                    .as_ref()
                    .map_or(self.graph, |partition| &partition.subgraphs[index]),
                &self.requirements.options,
            );
            // The plain sizes are the best guess for a device that gives none.
            let footprint = device
                .footprint(graph, options)
                .or_else(|| Reference.footprint(graph, options));
            let footprint = footprint.unwrap_or_default();
            let share = Share {
                device: device.name().into(),
                description: device.description(),
                kind: device.kind(),
                weights: footprint.weights,
                scratch: footprint.scratch,
                state: self.requirements.state_bytes(graph, &footprint, tokens),
                free: self.free_bytes[index],
            };
            (index, share)
        });
        Ok(Candidate {
            offload,
            shares: shares.collect(),
            assignment,
            partition,
        })
    }

    /// An accelerator that is too small, with what it needs and has. The CPU can always work from
    /// the file.
    fn shortfall(&self, candidate: &Candidate, with_margin: bool) -> Option<(usize, u64, u64)> {
        let accelerated = candidate
            .shares
            .iter()
            .filter(|(_, share)| share.kind != DeviceKind::Host);
        accelerated
            .filter_map(|(device, share)| Some((*device, share.bytes(), share.free?)))
            .find(|&(device, needed, free)| {
                needed.saturating_add(if with_margin {
                    self.devices.options.margin(device, free)
                } else {
                    0
                }) > free
            })
    }

    /// Each puts more on the CPU than the last: first the experts, of which a token reads only a
    /// few, and then whole layers.
    fn smaller_offloads(&self, from: Offload) -> Vec<Offload> {
        let mut last = Offload {
            cpu_tables: true,
            ..from
        };
        let mut offloads = vec![];
        for layer in self
            .assigner
            .routed_layers()
            .into_iter()
            .filter(|&layer| layer >= from.cpu_experts)
        {
            last.cpu_experts = layer + 1;
            offloads.push(last);
        }
        offloads.extend(
            (0..from.layers)
                .rev()
                .map(|layers| Offload { layers, ..last }),
        );
        offloads
    }

    fn first_that_fits(&self, mut offloads: &[Offload]) -> Fitted<Option<Candidate>> {
        let mut found = None;
        while !offloads.is_empty() {
            let middle = offloads.len() / 2;
            let candidate = self.attempt(offloads[middle], self.tokens)?;
            match self.shortfall(&candidate, true) {
                None => (found, offloads) = (Some(candidate), &offloads[..middle]),
                Some(_) => offloads = &offloads[middle + 1..],
            }
        }
        Ok(found)
    }

    fn remedy(&self, asked: Offload, found: Option<Offload>) -> Fitted<String> {
        let flags = found.map_or("-dev CPU".into(), |found| self.flags(found));
        // Halving finds a context that fits, if not the very longest.
        for tokens in std::iter::successors(Some(self.tokens / 2), |tokens| Some(tokens / 2))
            .take_while(|&n| n >= 512)
        {
            if self
                .shortfall(&self.attempt(asked, tokens)?, true)
                .is_none()
            {
                return Ok(format!("it would fit with {flags}, or with -c {tokens}"));
            }
        }
        Ok(format!("it would fit with {flags}"))
    }

    fn flags(&self, offload: Offload) -> String {
        let experts = match self.assigner.routed_layers().last() {
            Some(&last) if offload.cpu_experts > last => Some("-cmoe".into()),
            Some(_) if offload.cpu_experts > 0 => Some(format!("-ncmoe {}", offload.cpu_experts)),
            _ => None,
        };
        let layers = (offload.layers <= self.assigner.layer_count)
            .then(|| format!("-ngl {}", offload.layers));
        experts
            .into_iter()
            .chain(layers)
            .collect::<Vec<_>>()
            .join(" ")
    }

    fn describe_fallback(&self, asked: Offload, found: Offload) -> String {
        if found
            == (Offload {
                cpu_tables: true,
                ..asked
            })
        {
            return "the embedding tables stay on the CPU".into();
        } else if found.layers == 0 {
            return "the whole model runs on the CPU".into();
        }
        let whole: Vec<_> = (0..self.assigner.layer_count + 1 - found.layers).collect();
        let mut routed = self.assigner.routed_layers();
        routed.retain(|layer| (whole.len()..found.cpu_experts).contains(layer));
        let moved = [("", whole), ("the experts of ", routed)]
            .into_iter()
            .filter(|(_, layers)| !layers.is_empty());
        let moved: Vec<_> = moved
            .map(|(part, layers)| format!("{part}{}", format_layers(&layers)))
            .collect();
        format!(
            "the CPU runs {}, as with {}",
            moved.join(" and "),
            self.flags(found)
        )
    }
}
