//! The error for a setting that is out of range.

#[derive(Clone, Debug, thiserror::Error)]
#[error("{field} must be {expected}, not {value}")]
pub struct SettingError {
    pub field: &'static str,
    pub expected: String,
    pub value: String,
}
