//! Cases that break other servers. Each runs on a tiny model, and those that suit one on a real
//! model too.

mod caching;
mod scheduling;
mod text;
mod tools;

use std::path::PathBuf;
use std::sync::LazyLock;

use crate::support::{fixture, guanaco, succeed};

/// Mamba-2 alone and with attention, Gated DeltaNet, and sliding windows.
fn stateful_models() -> impl Iterator<Item = PathBuf> {
    [
        "mamba2",
        "nemotron_h",
        "qwen35",
        "gemma3",
        "gemma4",
        "gpt_oss",
    ]
    .into_iter()
    .map(fixture)
}

pub static SMOL: LazyLock<PathBuf> =
    LazyLock::new(|| real_model("GUANACO_SMOL", "HuggingFaceTB/SmolLM2-135M-Instruct:Q8_0"));
pub static GRANITE: LazyLock<PathBuf> = LazyLock::new(|| {
    real_model(
        "GUANACO_GRANITE",
        "ibm-granite/granite-3.1-1b-a400m-instruct:Q8_0",
    )
});

/// The file that `variable` names, or else a download.
fn real_model(variable: &str, repository: &str) -> PathBuf {
    let pull = || {
        succeed(guanaco().args(["pull", repository]))
            .trim_end()
            .into()
    };
    std::env::var_os(variable).map_or_else(pull, Into::into)
}

/// Makes two tests of each function that takes a model.
macro_rules! cases {
    ($($module:ident::$case:ident on $($model:ident),+;)*) => {
        mod tiny_model {
            $(#[test]
            fn $case() {
                super::$module::$case(&crate::support::fixture("llama"));
            })*
        }

        mod real_models {
            $(#[test]
            #[ignore = "downloads a model"]
            fn $case() {
                $(super::$module::$case(&super::$model);)+
            })*
        }
    };
}

cases! {
    scheduling::staggered_copies_give_one_output on SMOL, GRANITE;
    scheduling::drafts_change_no_token on SMOL;
    scheduling::a_stream_advances_in_every_step_of_a_long_prompt on SMOL;
    scheduling::a_client_that_leaves_frees_its_work on SMOL;
    tools::a_named_tool_is_called_whatever_is_asked on GRANITE;
    tools::empty_huge_and_many_tools_can_be_called on GRANITE;
    tools::a_schema_is_enforced_in_either_place on SMOL;
    text::a_control_token_in_a_message_stays_text on SMOL;
    text::an_echo_scores_the_whole_prompt_every_time on SMOL;
}
