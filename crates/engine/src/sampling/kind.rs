//! The samplers, under llama.cpp's names.

use std::str::FromStr;

use super::error::SettingError;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SamplerKind {
    Penalties,
    Dry,
    TopNSigma,
    TopK,
    TypicalP,
    TopP,
    MinP,
    Xtc,
    Temperature,
    /// Draws the token, so it comes last wherever it is listed.
    AdaptiveP,
    Infill,
}

use SamplerKind::{
    AdaptiveP, Dry, Infill, MinP, Penalties, Temperature, TopK, TopNSigma, TopP, TypicalP, Xtc,
};

impl SamplerKind {
    /// In their default order.
    pub const ALL: [Self; 11] = [
        Penalties,
        Dry,
        TopNSigma,
        TopK,
        TypicalP,
        TopP,
        MinP,
        Xtc,
        Infill,
        Temperature,
        AdaptiveP,
    ];

    /// All that have a setting to turn them on and off.
    pub(super) fn default_chain() -> Vec<Self> {
        Self::ALL
            .into_iter()
            .filter(|&kind| kind != Infill)
            .collect()
    }

    pub fn name(self) -> &'static str {
        self.spellings().1[0]
    }

    /// Reads names with `;` or `,` between them.
    pub fn list(names: &str) -> Result<Vec<Self>, SettingError> {
        names
            .split([';', ','])
            .map(str::trim)
            .filter(|name| !name.is_empty())
            .map(str::parse)
            .collect()
    }

    /// Reads one letter for each, as in `kpt`.
    pub fn from_letters(letters: &str) -> Result<Vec<Self>, SettingError> {
        let find = |letter| {
            Self::ALL
                .into_iter()
                .find(|kind| kind.spellings().0 == letter)
        };
        let error = |letter: char| SettingError {
            field: "samplers",
            expected: format!(
                "among the letters {}",
                String::from_iter(Self::ALL.map(|kind| kind.spellings().0))
            ),
            value: letter.into(),
        };
        letters
            .chars()
            .map(|letter| find(letter).ok_or_else(|| error(letter)))
            .collect()
    }

    fn spellings(self) -> (char, &'static [&'static str]) {
        match self {
            Penalties => ('e', &["penalties"]),
            Dry => ('d', &["dry"]),
            TopNSigma => ('s', &["top_n_sigma"]),
            TopK => ('k', &["top_k"]),
            TypicalP => ('y', &["typ_p", "typical_p", "typical", "typ"]),
            TopP => ('p', &["top_p", "nucleus"]),
            MinP => ('m', &["min_p"]),
            Xtc => ('x', &["xtc"]),
            Temperature => ('t', &["temperature", "temp"]),
            AdaptiveP => ('a', &["adaptive_p"]),
            Infill => ('i', &["infill"]),
        }
    }
}

impl FromStr for SamplerKind {
    type Err = SettingError;

    fn from_str(name: &str) -> Result<Self, SettingError> {
        let bare = |name: &str| name.replace(['-', '_'], "").to_ascii_lowercase();
        let spelling = bare(name);
        let found = Self::ALL.into_iter().find(|kind| {
            kind.spellings()
                .1
                .iter()
                .any(|known| bare(known) == spelling)
        });
        found.ok_or_else(|| SettingError {
            field: "samplers",
            expected: format!("among {}", Self::ALL.map(Self::name).join(", ")),
            value: name.into(),
        })
    }
}
