//! What a user chooses about how a model runs.

use std::path::PathBuf;
use std::str::FromStr;
use std::sync::Arc;

use guanaco_graph::DeviceKind;

use crate::error::{Error, Result};
use crate::{Device, Profile};

/// Receives notices for the user.
pub type Listener = Arc<dyn Fn(&str) + Send + Sync>;

/// A 4-bit form that quantised weights are rounded to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Requant {
    pub(crate) is_symmetric: bool,
    pub(crate) group: usize,
    /// Also the types that would take 4 bits anyway, in smaller groups.
    pub(crate) takes_all: bool,
}

impl FromStr for Requant {
    type Err = String;

    fn from_str(text: &str) -> std::result::Result<Self, String> {
        let form = text.strip_suffix("_all");
        let (is_symmetric, group) = match form.unwrap_or(text) {
            "q4_asym64" => (false, 64),
            "q4_sym128" => (true, 128),
            _ => {
                return Err("expected q4_asym64, q4_sym128, q4_asym64_all or q4_sym128_all".into());
            }
        };
        Ok(Self {
            is_symmetric,
            group,
            takes_all: form.is_some(),
        })
    }
}

#[derive(Clone)]
pub struct Settings {
    pub is_stateful: bool,
    pub fuses_experts: bool,
    /// Whether 4-bit experts are rounded to 8 bits where a GPU's fused kernel cannot take them as
    /// they are.
    pub widens_experts: bool,
    pub requant: Option<Requant>,
    /// Whether an NPU compiles a language model in parts, through the layer that OpenVINO has for
    /// that.
    pub uses_npuw: bool,
    /// The folder for compiled models.
    pub cache: Option<PathBuf>,
    pub listener: Option<Listener>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            is_stateful: false,
            fuses_experts: true,
            widens_experts: false,
            requant: None,
            uses_npuw: true,
            cache: None,
            listener: None,
        }
    }
}

impl Settings {
    /// As llama.cpp's variables, and one of ours, have them. `suits_stateful` says that
    /// sequences will run one at a time, and seldom go back.
    pub fn from_environment(device: &Device, suits_stateful: bool) -> Result<Self> {
        let prefers_stateful = prefers_stateful(device.kind, device.profile, suits_stateful);
        Self::from_variables(prefers_stateful, |name| std::env::var(name).ok())
    }

    /// These settings, and then others to try if the self-check fails, each with what it does
    /// without.
    pub fn fallback_chain(&self, device: &Device) -> Vec<(String, Device, Self)> {
        type Change = fn(&mut Device, &mut Settings);
        let profile = device.profile;
        let changes: [(bool, &str, Change); 5] = [
            (
                profile.needs_uniform_experts && self.fuses_experts && !self.widens_experts,
                "4-bit experts",
                |_, settings| settings.widens_experts = true,
            ),
            (self.uses_npuw && device.is_npu(), "NPUW", |_, settings| {
                settings.uses_npuw = false
            }),
            (
                profile.computes_in_f16 && profile.supports_f32,
                "f16",
                |device, _| device.profile.computes_in_f16 = false,
            ),
            (
                self.is_stateful && !profile.needs_static_shapes,
                "stateful execution",
                |_, settings| {
                    settings.is_stateful = false;
                },
            ),
            (self.fuses_experts, "fused experts", |_, settings| {
                settings.fuses_experts = false
            }),
        ];
        let changes: Vec<_> = changes.into_iter().filter(|change| change.0).collect();
        let with = |changes: &[(bool, &str, Change)]| {
            let (mut device, mut settings) = (device.clone(), self.clone());
            changes
                .iter()
                .for_each(|change| change.2(&mut device, &mut settings));
            (
                Vec::from_iter(changes.iter().map(|change| change.1)).join(" or "),
                device,
                settings,
            )
        };
        let all = (changes.len() > 1).then_some(&changes[..]);
        [&[][..]]
            .into_iter()
            .chain(changes.chunks(1))
            .chain(all)
            .map(with)
            .collect()
    }

    fn from_variables(
        prefers_stateful: bool,
        get: impl Fn(&str) -> Option<String>,
    ) -> Result<Self> {
        fn read<T>(
            get: impl Fn(&str) -> Option<String>,
            variable: &'static str,
            parse: fn(&str) -> std::result::Result<T, String>,
        ) -> Result<Option<T>> {
            let value = get(variable).filter(|value| !value.is_empty());
            let parsed = |value: String| {
                parse(&value).map_err(|problem| Error::Variable {
                    variable,
                    value,
                    problem,
                })
            };
            value.map(parsed).transpose()
        }
        let switch = |text: &str| {
            text.parse()
                .map(|on: i64| on != 0)
                .map_err(|_| "expected 0 or 1".into())
        };
        let requant = |text: &str| {
            if text == "native" {
                Ok(None)
            } else {
                text.parse().map(Some)
            }
        };
        Ok(Self {
            is_stateful: read(&get, "GGML_OPENVINO_STATEFUL_EXECUTION", switch)?
                .unwrap_or(prefers_stateful),
            fuses_experts: read(&get, "GGML_OPENVINO_MOE_OP", switch)?.unwrap_or(true),
            widens_experts: read(&get, "GUANACO_OPENVINO_WIDEN_EXPERTS", switch)?.unwrap_or(false),
            requant: read(&get, "GGML_OPENVINO_REQUANT_KQUANT", requant)?.flatten(),
            ..Self::default()
        })
    }
}

/// A stateless step gathers the whole KV cache, and the GPU plugin first copies it to a discrete
/// card. A stateful one does neither, but cannot batch sequences.
fn prefers_stateful(kind: DeviceKind, profile: Profile, suits_stateful: bool) -> bool {
    !profile.needs_static_shapes && (suits_stateful || kind == DeviceKind::Discrete)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with(suffix: &str, value: &str) -> Result<Settings> {
        Settings::from_variables(false, |name| name.ends_with(suffix).then(|| value.into()))
    }

    #[test]
    fn a_discrete_card_or_one_sequence_is_stateful_unless_told_otherwise() {
        for (kind, profile, expected) in [
            (DeviceKind::Discrete, Profile::GPU, [true, true]),
            (DeviceKind::Integrated, Profile::GPU, [false, true]),
            (DeviceKind::Integrated, Profile::NPU, [false, false]),
        ] {
            let preferred = [false, true].map(|suits| prefers_stateful(kind, profile, suits));
            assert_eq!(preferred, expected, "{kind:?} {profile:?}");
        }
        let is_stateful = |value: Option<&str>| {
            let get = |name: &str| {
                value
                    .filter(|_| name.ends_with("EXECUTION"))
                    .map(Into::into)
            };
            Settings::from_variables(true, get).unwrap().is_stateful
        };
        assert_eq!([None, Some("0")].map(is_stateful), [true, false]);
    }

    #[test]
    fn variables_are_read_or_refused_by_name() {
        assert!(
            with("EXECUTION", "1").unwrap().is_stateful
                && !with("EXECUTION", "").unwrap().is_stateful
        );
        assert!(
            !with("MOE_OP", "0").unwrap().fuses_experts
                && with("EXECUTION", "0").unwrap().fuses_experts
        );
        assert!(with("WIDEN_EXPERTS", "1").unwrap().widens_experts);
        assert_eq!(with("KQUANT", "native").unwrap().requant, None);
        let all = Requant {
            is_symmetric: false,
            group: 64,
            takes_all: true,
        };
        assert_eq!(with("KQUANT", "q4_asym64_all").unwrap().requant, Some(all));
        let error = with("KQUANT", "q3").err().unwrap().to_string();
        assert!(
            error.starts_with("GGML_OPENVINO_REQUANT_KQUANT is q3: expected q4_asym64"),
            "{error}"
        );
    }
}
