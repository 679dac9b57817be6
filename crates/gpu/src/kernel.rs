//! A kernel is a template in `kernels/` and the template parameters that specialise it.

use std::sync::LazyLock;

use minijinja::syntax::SyntaxConfig;
use minijinja::{AutoEscape, Environment, UndefinedBehavior, Value};

use crate::Source;
use crate::native::{Gemm, NativeKernels};

/// A value that is fixed when the kernel is compiled.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum TemplateParam {
    Number(usize),
    Flag(bool),
    Text(String),
    List(Vec<TemplateParam>),
    Map(TemplateParams),
    /// The template finds the name undefined.
    Absent,
}

pub type TemplateParams = Vec<(&'static str, TemplateParam)>;

/// `params! { width, threads: 64 }`
#[macro_export]
macro_rules! params {
    (@value $name:ident) => { $name };
    (@value $name:ident $value:expr) => { $value };
    ($($name:ident $(: $value:expr)?),* $(,)?) => {
        vec![$((stringify!($name), $crate::TemplateParam::from($crate::params!(@value $name $($value)?)))),*]
    };
}
pub(crate) use params;

macro_rules! param_from {
    ($($source:ty => $make:expr,)*) => {$(
        impl From<$source> for TemplateParam {
            fn from(source: $source) -> Self {
                $make(source)
            }
        }
    )*};
}

param_from! {
    usize => Self::Number,
    bool => Self::Flag,
    String => Self::Text,
    &str => |text: &str| Self::Text(text.into()),
    TemplateParams => Self::Map,
    Vec<TemplateParam> => Self::List,
    Vec<TemplateParams> => |maps: Vec<TemplateParams>| Self::List(maps.into_iter().map(Self::Map).collect()),
}

impl<T: Into<Self>> From<Option<T>> for TemplateParam {
    fn from(option: Option<T>) -> Self {
        option.map_or(Self::Absent, Into::into)
    }
}

impl TemplateParam {
    fn value(&self) -> Value {
        match self {
            Self::Number(number) => (*number).into(),
            Self::Flag(flag) => (*flag).into(),
            Self::Text(text) => text.as_str().into(),
            Self::List(items) => items.iter().map(Self::value).collect::<Vec<_>>().into(),
            Self::Map(params) => context(params),
            Self::Absent => Value::UNDEFINED,
        }
    }
}

fn context(params: &TemplateParams) -> Value {
    Value::from_pairs(params.iter().map(|(name, param)| (*name, param.value())))
}

macro_rules! templates {
    ($($name:literal)*) => { [$((concat!($name, ".wgsl"), include_str!(concat!("kernels/", $name, ".wgsl")))),*] };
}

static TEMPLATES: LazyLock<Result<Environment<'static>, String>> = LazyLock::new(|| {
    let load = || {
        let mut environment = Environment::new();
        environment.set_auto_escape_callback(|_| AutoEscape::None);
        environment.set_undefined_behavior(UndefinedBehavior::Strict);
        environment.set_syntax(
            SyntaxConfig::builder()
                .trim_blocks(true)
                .keep_trailing_newline(true)
                .build()?,
        );
        let templates = templates! {
            "activations"
            "attention"
            "attention_coopmat"
            "attention_prefill"
            "attention_prologue"
            "conv1d"
            "convert_f16"
            "delta_chunk_scan"
            "delta_chunk_solve"
            "dequantise_f16"
            "embed"
            "entry"
            "f16_scale"
            "finish_gemm"
            "formats/decoders"
            "formats/fields"
            "formats/float"
            "formats/four_bit"
            "formats/grid"
            "formats/k_quants"
            "formats/linear"
            "fused"
            "fused_bodies"
            "fused_ops"
            "group_by_expert"
            "hadamard"
            "header"
            "kv_cache"
            "matmul_common"
            "matmul_input"
            "matmul_tile"
            "matmul_tile_coopmat"
            "matmul_tiling"
            "matvec"
            "matvec_fused"
            "matvec_rows"
            "merge_sort"
            "merge_splits"
            "pick_blocks"
            "reduce"
            "route"
            "scan"
            "scans/delta_chunk"
            "scans/delta_net"
            "scans/sequential"
            "scans/ssm"
            "scans/wkv"
            "shortlist"
            "shortlist_cells"
            "shortlist_common"
            "span_blocks"
            "sparse"
            "ssm_chunk_scan"
            "top_entries"
            "vector_access"
        };
        templates
            .into_iter()
            .try_for_each(|(name, text)| environment.add_template(name, text))?;
        Ok(environment)
    };
    load().map_err(|error: minijinja::Error| format!("{error:#}"))
});

/// Layers of one shape have equal kernels, since addresses and factors are run-time arguments and
/// not template parameters.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Kernel {
    /// Its first word names the template.
    pub name: String,
    pub params: TemplateParams,
    pub args: usize,
    pub writes: Vec<bool>,
    /// The device layer's, whose templates join the portable ones.
    pub native: Option<&'static dyn NativeKernels>,
}

impl Kernel {
    pub fn source(&self) -> Result<Source, String> {
        let (mut templates, context) = (TEMPLATES.as_ref()?.clone(), context(&self.params));
        for (name, text) in self.native.iter().flat_map(|native| native.templates()) {
            templates
                .add_template(name, text)
                .map_err(|error| format!("{error:#}"))?;
        }
        let render = |name| {
            templates
                .get_template(&format!("{name}.wgsl"))?
                .render(context.clone())
        };
        let template = self.name.split(' ').next().unwrap_or_default();
        let parts: &[&str] = match template {
            Gemm::NAME => &[],
            _ => &["header", template, "entry"],
        };
        let wgsl: Result<String, _> = parts.iter().map(render).collect();
        Ok(Source {
            name: self.name.clone(),
            wgsl: wgsl.map_err(|error| format!("{error:#}"))?,
            args: self.args,
            writes: self.writes.clone(),
        })
    }
}
