//! Writes OpenVINO's IR: layers and edges in XML, and their constants in one block of bytes.
//!
//! The runtime infers every shape and type, so ports have neither.

use std::collections::HashMap;
use std::fmt::{self, Write};

use xxhash_rust::xxh3::Xxh3;

use crate::runtime::Element;
use crate::weights::{Fit, Form, Loss, Packing};

const ALIGNMENT: usize = 64;

/// The end of a slice that runs to the end of its axis.
pub const END: i32 = i32::MAX;

/// An output of a layer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Port {
    layer: usize,
    port: usize,
}

impl Port {
    fn and_next(self) -> [Self; 2] {
        [
            self,
            Self {
                port: self.port + 1,
                ..self
            },
        ]
    }
}

/// `None` is known only when the model runs.
pub type Dim = Option<usize>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Opset {
    Public(u8),
    /// The plugins' own ops.
    Extension,
}

/// A matrix of weights.
pub struct Weights {
    pub values: Port,
    /// With [`Fit::Offset`], what `values` leaves out: a matrix with a number to add to each group,
    /// and the size of a group.
    pub offsets: Option<(Port, usize)>,
}

#[derive(Default)]
pub struct Ir {
    layers: String,
    edges: String,
    count: usize,
    small: Vec<(usize, Vec<u8>)>,
    integers: HashMap<(Vec<i32>, bool), Port>,
    pub weights: Vec<([usize; 3], Packing)>,
    /// Of all constants.
    pub bytes: usize,
    /// Whether the layers that follow stay in f32 on a device that works in f16.
    pub is_precise: bool,
}

fn type_name(element: Element) -> String {
    format!("{element:?}").to_lowercase()
}

fn list<T>(items: &[T], format: impl Fn(&T) -> String) -> String {
    items.iter().map(format).collect::<Vec<_>>().join(",")
}

fn format_dims(dims: &[Dim]) -> String {
    list(dims, |dim| dim.map_or("?".into(), |dim| dim.to_string()))
}

impl Ir {
    /// `data` holds the attributes, and `more` any other elements.
    fn layer(
        &mut self,
        kind: &str,
        opset: Opset,
        data: &str,
        inputs: &[Port],
        outputs: usize,
        more: &str,
    ) -> Port {
        let id = self.count;
        self.count += 1;
        let mut write = || -> fmt::Result {
            let xml = &mut self.layers;
            match opset {
                Opset::Public(number) => write!(xml, r#"<layer version="opset{number}""#)?,
                Opset::Extension => write!(xml, r#"<layer version="extension""#)?,
            }
            write!(
                xml,
                r#" id="{id}" name="{kind}_{id}" type="{kind}"><data {data}/>{more}"#
            )?;
            if self.is_precise && !more.starts_with("<rt_info>") && kind != "Result" {
                xml.push_str(r#"<rt_info><attribute name="precise" version="0"/></rt_info>"#);
            }
            xml.push_str("<input>");
            for (to, Port { layer, port }) in inputs.iter().enumerate() {
                write!(xml, r#"<port id="{to}"/>"#)?;
                write!(
                    self.edges,
                    r#"<edge from-layer="{layer}" from-port="{port}" to-layer="{id}" to-port="{to}"/>"#
                )?;
            }
            xml.push_str("</input><output>");
            for port in inputs.len()..inputs.len() + outputs {
                write!(xml, r#"<port id="{port}" precision="UNSPECIFIED"/>"#)?;
            }
            writeln!(xml, "</output></layer>")
        };
        write().expect("a string takes any text");
        Port {
            layer: id,
            port: inputs.len(),
        }
    }

    pub fn op(&mut self, kind: &str, opset: u8, data: &str, inputs: &[Port]) -> Port {
        self.layer(kind, Opset::Public(opset), data, inputs, 1, "")
    }

    pub fn op_with_two_outputs(
        &mut self,
        kind: &str,
        opset: Opset,
        data: &str,
        inputs: &[Port],
    ) -> [Port; 2] {
        self.layer(kind, opset, data, inputs, 2, "").and_next()
    }

    pub fn parameter(&mut self, element: Element, dims: &[Dim]) -> Port {
        self.op(
            "Parameter",
            1,
            &format!(
                r#"element_type="{}" shape="{}""#,
                type_name(element),
                format_dims(dims)
            ),
            &[],
        )
    }

    pub fn result(&mut self, x: Port) -> Port {
        self.layer("Result", Opset::Public(1), "", &[x], 0, "")
    }

    /// What the last inference of the same request assigned, and at first `initial`.
    pub fn read_variable(&mut self, name: &str, dims: &[Dim], initial: Port) -> Port {
        let data = format!(
            r#"variable_id="{name}" variable_type="f32" variable_shape="{}""#,
            format_dims(dims)
        );
        self.op("ReadValue", 6, &data, &[initial])
    }

    pub fn assign(&mut self, name: &str, x: Port) {
        self.op("Assign", 6, &format!(r#"variable_id="{name}""#), &[x]);
    }

    /// Runs `step` for each index along axis 1 of `sliced`, whose dimensions are given with that
    /// axis at 1. `step` takes the state and the slices, and gives the next state and a slice of
    /// the result. Returns the last state and the result.
    pub fn scan(
        &mut self,
        count: Port,
        state: (Port, &[Dim]),
        sliced: &[(Port, &[Dim])],
        step: impl FnOnce(&mut Self, Port, &[Port]) -> [Port; 2],
    ) -> [Port; 2] {
        const ALONG: &str = r#"axis="1" start="0" end="-1" stride="1" part_size="1""#;
        let outer = (
            std::mem::take(&mut self.layers),
            std::mem::take(&mut self.edges),
            std::mem::take(&mut self.integers),
        );
        let carried = self.parameter(Element::F32, state.1);
        let slices: Vec<_> = sliced
            .iter()
            .map(|(_, dims)| self.parameter(Element::F32, dims))
            .collect();
        let [next, slice] = step(self, carried, &slices);
        let always = self.boolean();
        let [next, slice, goes_on] = [next, slice, always].map(|x| self.result(x).layer);
        let link = |tag: &str, how: &str, port: isize, layer: usize| {
            format!(r#"<{tag} {how} external_port_id="{port}" internal_layer_id="{layer}"/>"#)
        };
        let first_output = 3 + sliced.len() as isize;
        let mut map = link("input", "", 2, carried.layer);
        map.extend(
            (3..)
                .zip(&slices)
                .map(|(port, slice)| link("input", ALONG, port, slice.layer)),
        );
        map += &link("output", "", first_output, next);
        map += &link("output", ALONG, first_output + 1, slice);
        map += &link("output", r#"purpose="execution_condition""#, -1, goes_on);
        let more = format!(
            r#"<port_map>{map}</port_map><back_edges><edge from-layer="{next}" to-layer="{}"/></back_edges><body>{}</body>"#,
            carried.layer,
            self.graph_xml()
        );
        (self.layers, self.edges, self.integers) = outer;
        let inputs: Vec<_> = [count, self.boolean(), state.0]
            .into_iter()
            .chain(sliced.iter().map(|x| x.0))
            .collect();
        self.layer("Loop", Opset::Public(5), "", &inputs, 2, &more)
            .and_next()
    }

    fn reserve(&mut self, bytes: usize) -> usize {
        let offset = self.bytes.next_multiple_of(ALIGNMENT);
        self.bytes = offset + bytes;
        offset
    }

    fn constant_at(&mut self, element: &str, dims: &[usize], offset: usize, size: usize) -> Port {
        let shape = list(dims, usize::to_string);
        self.op(
            "Const",
            1,
            &format!(r#"element_type="{element}" shape="{shape}" offset="{offset}" size="{size}""#),
            &[],
        )
    }

    fn constant(&mut self, element: &str, dims: &[usize], bytes: &[u8]) -> Port {
        let offset = self.reserve(bytes.len());
        self.small.push((offset, bytes.into()));
        self.constant_at(element, dims, offset, bytes.len())
    }

    fn boolean(&mut self) -> Port {
        self.constant("boolean", &[], &[1])
    }

    pub fn floats(&mut self, dims: &[usize], values: &[f32]) -> Port {
        self.constant("f32", dims, bytemuck::cast_slice(values))
    }

    pub fn float(&mut self, value: f32) -> Port {
        self.floats(&[], &[value])
    }

    pub fn ints(&mut self, values: &[i32]) -> Port {
        self.shared_integers(values, false)
    }

    pub fn int(&mut self, value: i32) -> Port {
        self.shared_integers(&[value], true)
    }

    /// `0..count`
    pub fn indices(&mut self, count: usize) -> Port {
        self.ints(&Vec::from_iter(0..count as i32))
    }

    /// The same, for a scalar that is known only when the model runs.
    pub fn range(&mut self, count: Port) -> Port {
        let inputs = [self.int(0), count, self.int(1)];
        self.op("Range", 4, r#"output_type="i32""#, &inputs)
    }

    fn shared_integers(&mut self, values: &[i32], is_scalar: bool) -> Port {
        let key = (values.to_vec(), is_scalar);
        let port = self.integers.get(&key).copied().unwrap_or_else(|| {
            let dims = [values.len()];
            self.constant(
                "i32",
                if is_scalar { &[] } else { &dims },
                bytemuck::cast_slice(values),
            )
        });
        *self.integers.entry(key).or_insert(port)
    }

    /// An f32 matrix of `dims`, in the pattern that the runtime recognises as compressed weights.
    pub fn matrix(&mut self, packing: Packing, dims: &[usize]) -> Weights {
        let (form, sizes) = (packing.form, packing.sizes());
        let offsets = sizes.map(|size| self.reserve(size));
        self.weights.push((offsets, packing));
        let part = |ir: &mut Self, index: usize, element, dims: &[usize]| {
            let stored = ir.constant_at(&type_name(element), dims, offsets[index], sizes[index]);
            match element {
                Element::F32 => stored,
                Element::F16 | Element::Bf16 => {
                    let mark =
                        r#"<rt_info><attribute name="decompression" version="0"/></rt_info>"#;
                    ir.layer(
                        "Convert",
                        Opset::Public(1),
                        r#"destination_type="f32""#,
                        &[stored],
                        1,
                        mark,
                    )
                }
                _ => ir.convert(stored, Element::F32),
            }
        };
        let mut group_offsets = None;
        let values = match form {
            Form::Float(element) => part(self, 0, element, dims),
            Form::Groups { code, group, fit } => {
                let (outer, groups) = (&dims[..dims.len() - 1], dims[dims.len() - 1] / group);
                let per_group = [outer, &[groups, 1]].concat();
                let mut x = part(self, 0, code, &[outer, &[groups, group]].concat());
                if matches!(fit, Fit::Offset(_)) {
                    let matrix = part(self, 2, Element::F32, &[outer, &[groups]].concat());
                    group_offsets = Some((matrix, group));
                } else if let Some(element) = form.zero_point() {
                    let zeros = part(self, 2, element, &per_group);
                    x = self.subtract(x, zeros);
                }
                let scales = part(self, 1, Element::F32, &per_group);
                let x = self.multiply(x, scales);
                self.reshape(x, &Vec::from_iter(dims.iter().map(|&dim| dim as i32)))
            }
        };
        Weights {
            values,
            offsets: group_offsets,
        }
    }

    fn graph_xml(&self) -> String {
        format!(
            "<layers>{}</layers><edges>{}</edges>",
            self.layers, self.edges
        )
    }

    pub fn xml(&self) -> String {
        format!(
            r#"<net name="guanaco" version="11">{}</net>"#,
            self.graph_xml()
        )
    }

    /// Covers the graph and every byte of its weights.
    pub fn hash(&self, hasher: &mut Xxh3) {
        hasher.update(self.xml().as_bytes());
        self.small
            .iter()
            .for_each(|(_, bytes)| hasher.update(bytes));
        self.weights
            .iter()
            .for_each(|(_, packing)| packing.hash(hasher));
    }

    /// `out` is at least [`bytes`](Self::bytes) long.
    pub fn write_constants(&self, out: &mut [u8]) -> Loss {
        self.small
            .iter()
            .for_each(|(offset, bytes)| out[*offset..][..bytes.len()].copy_from_slice(bytes));
        let losses = self.weights.iter().map(|(offsets, packing)| {
            let (sizes, (codes, rest)) = (
                packing.sizes(),
                out[offsets[0]..].split_at_mut(offsets[1] - offsets[0]),
            );
            let (scales, zeros) = rest.split_at_mut(offsets[2] - offsets[1]);
            packing.write([
                &mut codes[..sizes[0]],
                &mut scales[..sizes[1]],
                &mut zeros[..sizes[2]],
            ])
        });
        losses.fold(Loss::default(), Loss::plus)
    }
}

/// The standard ops that are used more than once.
impl Ir {
    pub fn unary(&mut self, kind: &str, x: Port) -> Port {
        self.op(kind, 1, "", &[x])
    }

    pub fn binary(&mut self, kind: &str, a: Port, b: Port) -> Port {
        self.op(kind, 1, r#"auto_broadcast="numpy""#, &[a, b])
    }

    pub fn with_number(&mut self, kind: &str, x: Port, number: f32) -> Port {
        let number = self.float(number);
        self.binary(kind, x, number)
    }

    pub fn add(&mut self, a: Port, b: Port) -> Port {
        self.binary("Add", a, b)
    }

    pub fn subtract(&mut self, a: Port, b: Port) -> Port {
        self.binary("Subtract", a, b)
    }

    pub fn multiply(&mut self, a: Port, b: Port) -> Port {
        self.binary("Multiply", a, b)
    }

    pub fn scale(&mut self, x: Port, factor: f32) -> Port {
        self.with_number("Multiply", x, factor)
    }

    pub fn select(&mut self, condition: Port, then: Port, otherwise: Port) -> Port {
        self.op(
            "Select",
            1,
            r#"auto_broadcast="numpy""#,
            &[condition, then, otherwise],
        )
    }

    pub fn is_nan(&mut self, x: Port) -> Port {
        self.op("IsNaN", 10, "", &[x])
    }

    /// `y`, but NaN wherever `x` is. The runtime's bounds, and the functions that use them, drop a
    /// NaN.
    pub fn keeping_nan(&mut self, x: Port, y: Port) -> Port {
        let is_nan = self.is_nan(x);
        self.select(is_nan, x, y)
    }

    /// With 0 for NaN.
    pub fn without_nan(&mut self, x: Port) -> Port {
        let (is_nan, zero) = (self.is_nan(x), self.float(0.0));
        self.select(is_nan, zero, x)
    }

    /// The `count` values of the last axis that are `max` or `min`, in order, and their indices. The
    /// lower index wins a tie.
    pub fn top_k(&mut self, x: Port, count: Port, mode: &str) -> [Port; 2] {
        let data = format!(
            r#"axis="-1" mode="{mode}" sort="value" stable="true" index_element_type="i32""#
        );
        self.op_with_two_outputs("TopK", Opset::Public(11), &data, &[x, count])
    }

    /// Zeros of `dims`, with 1 at `indices` along `axis`.
    pub fn marks(&mut self, dims: Port, indices: Port, axis: i32) -> Port {
        let (zero, one, count) = (self.float(0.0), self.float(1.0), self.shape_of(indices));
        let inputs = [
            self.broadcast(zero, dims),
            indices,
            self.broadcast(one, count),
            self.int(axis),
        ];
        self.op(
            "ScatterElementsUpdate",
            12,
            r#"reduction="none" use_init_val="true""#,
            &inputs,
        )
    }

    pub fn clamp(&mut self, x: Port, low: f32, high: f32) -> Port {
        let y = self.op(
            "Clamp",
            1,
            &format!(r#"min="{low:e}" max="{high:e}""#),
            &[x],
        );
        self.keeping_nan(x, y)
    }

    pub fn convert(&mut self, x: Port, to: Element) -> Port {
        self.op(
            "Convert",
            1,
            &format!(r#"destination_type="{}""#, type_name(to)),
            &[x],
        )
    }

    /// 0 keeps a dimension, and -1 takes what is left.
    pub fn reshape(&mut self, x: Port, dims: &[i32]) -> Port {
        let dims = self.ints(dims);
        self.reshape_to(x, dims)
    }

    pub fn reshape_to(&mut self, x: Port, dims: Port) -> Port {
        self.op("Reshape", 1, r#"special_zero="true""#, &[x, dims])
    }

    pub fn shape_of(&mut self, x: Port) -> Port {
        self.op("ShapeOf", 3, r#"output_type="i32""#, &[x])
    }

    /// An op whose second input is a list of integers.
    pub fn with_ints(&mut self, kind: &str, x: Port, values: &[i32]) -> Port {
        let values = self.ints(values);
        self.op(kind, 1, "", &[x, values])
    }

    pub fn transpose(&mut self, x: Port, order: &[i32]) -> Port {
        self.with_ints("Transpose", x, order)
    }

    pub fn concat(&mut self, parts: &[Port], axis: i32) -> Port {
        self.op("Concat", 1, &format!(r#"axis="{axis}""#), parts)
    }

    pub fn slice(&mut self, x: Port, axis: i32, start: i32, end: i32) -> Port {
        let [start, end, step, axis] = [start, end, 1, axis].map(|number| self.ints(&[number]));
        self.op("Slice", 8, "", &[x, start, end, step, axis])
    }

    pub fn gather(&mut self, x: Port, indices: Port, axis: i32) -> Port {
        let axis = self.int(axis);
        self.op("Gather", 8, r#"batch_dims="0""#, &[x, indices, axis])
    }

    pub fn reduce(&mut self, kind: &str, x: Port, axis: i32, keeps_axis: bool) -> Port {
        let axis = self.ints(&[axis]);
        self.op(kind, 1, &format!(r#"keep_dims="{keeps_axis}""#), &[x, axis])
    }

    /// With `transpose_b`, this is `a` times the transpose of `b`.
    pub fn matmul(&mut self, a: Port, b: Port, transpose_b: bool) -> Port {
        self.op(
            "MatMul",
            1,
            &format!(r#"transpose_a="false" transpose_b="{transpose_b}""#),
            &[a, b],
        )
    }

    pub fn softmax(&mut self, x: Port) -> Port {
        self.op("SoftMax", 8, r#"axis="-1""#, &[x])
    }

    pub fn broadcast(&mut self, x: Port, dims: Port) -> Port {
        self.op("Broadcast", 3, r#"mode="bidirectional""#, &[x, dims])
    }
}
