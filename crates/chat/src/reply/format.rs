//! How each family of models writes reasoning and tool calls.

use guanaco_tokenizer::{EncodeOptions, Tokenizer};

use super::history::RenderedSample;

pub(crate) mod harmony {
    pub const START: &str = "<|start|>";
    pub const CHANNEL: &str = "<|channel|>";
    pub const CONSTRAIN: &str = "<|constrain|>";
    pub const MESSAGE: &str = "<|message|>";
    pub const END: &str = "<|end|>";
    pub const NEXT: &str = "<|start|>assistant";
    pub const FINAL: &str = "<|channel|>final<|message|>";
    /// Any of these ends the text of a message.
    pub const BREAKS: &[&str] = &[END, "<|call|>", "<|return|>", START, CHANNEL];
}

pub(crate) mod xml {
    pub const FUNCTION: &str = "<function=";
    pub const END_FUNCTION: &str = "</function>";
    pub const PARAMETER: &str = "<parameter=";
    pub const END_PARAMETER: &str = "</parameter>";
    /// The most white space between `</parameter>` and the tag that shows it to end a value.
    pub const MAX_GAP: usize = 16;
    /// Within a value, this starts a call that is only text, up to its `</function>`.
    pub const QUOTED_CALL: &str = "<tool_call>\n<function=";
}

pub(crate) const GEMMA_QUOTE: &str = "<|\"|>";
/// [`GEMMA_QUOTE`] ends a string only before one of these.
pub(crate) const GEMMA_STRING_ENDS: [&str; 3] = [",", "}", "]"];
pub(crate) const MISTRAL_CALLS: &str = "[TOOL_CALLS]";
const GRANITE_CALLS: &str = "<|tool_call|>";
pub(crate) const PYTHON_TAG: &str = "<|python_tag|>";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum CallSyntax {
    /// `<tool_call><function=f><parameter=k>v</parameter></function></tool_call>`
    Xml,
    /// `<|tool_call>call:f{k:<|"|>v<|"|>}<tool_call|>`
    Gemma,
    /// `{"name": "f", "arguments": {}}`, or a list of those, between two markers.
    Json {
        open: &'static str,
        close: &'static str,
        list: bool,
    },
    /// `{"name": "f", "parameters": {}}` as the whole reply.
    Bare,
    /// `[TOOL_CALLS]f[CALL_ID]abcdefghi[ARGS]{}`
    Mistral,
    /// `<|channel|>commentary to=functions.f<|message|>{}`
    Harmony,
}

const TAGGED_JSON: CallSyntax = CallSyntax::Json {
    open: "<tool_call>",
    close: "</tool_call>",
    list: false,
};

impl CallSyntax {
    /// The marker that starts a call within text.
    pub fn opener(self) -> Option<&'static str> {
        match self {
            Self::Xml => Some("<tool_call>"),
            Self::Gemma => Some("<|tool_call>"),
            Self::Json { open, .. } => Some(open),
            Self::Mistral => Some(MISTRAL_CALLS),
            Self::Bare | Self::Harmony => None,
        }
    }

    /// All the markers that start a call. Granite 3.1 often writes Hermes's tag in place of its
    /// own.
    pub fn openers(self) -> Vec<&'static str> {
        let other = (self.opener() == Some(GRANITE_CALLS)).then_some("<tool_call>");
        self.opener().into_iter().chain(other).collect()
    }

    /// What a call starts with when a model leaves out the opener. Mistral's starts with the tool's
    /// name.
    pub fn bare_starts(self) -> &'static [&'static str] {
        match self {
            Self::Xml => &[xml::FUNCTION],
            Self::Gemma => &["call:"],
            Self::Json { .. } => &["{", "["],
            Self::Mistral | Self::Bare | Self::Harmony => &[],
        }
    }

    pub fn closer(self) -> &'static str {
        match self {
            Self::Xml => "</tool_call>",
            Self::Gemma => "<tool_call|>",
            Self::Json { close, .. } => close,
            Self::Bare | Self::Mistral | Self::Harmony => "",
        }
    }

    pub fn markers(self) -> Vec<&'static str> {
        use harmony::{CHANNEL, CONSTRAIN, END, MESSAGE, START};
        let inner: &[&str] = match self {
            Self::Gemma => &[GEMMA_QUOTE],
            Self::Mistral => &["[CALL_ID]", "[ARGS]"],
            Self::Harmony => &[START, CHANNEL, CONSTRAIN, MESSAGE, END],
            Self::Bare => &[PYTHON_TAG],
            Self::Xml | Self::Json { .. } => &[],
        };
        [&self.openers()[..], &[self.closer()], inner].concat()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct ReasoningStyle {
    pub open: &'static str,
    pub close: &'static str,
    /// What the model writes just inside each marker.
    pub padding: &'static str,
    pub before_answer: &'static str,
}

const THINK: ReasoningStyle = ReasoningStyle {
    open: "<think>",
    close: "</think>",
    padding: "\n",
    before_answer: "\n\n",
};
const THOUGHT: ReasoningStyle = ReasoningStyle {
    open: "<|channel>thought",
    close: "<channel|>",
    padding: "\n",
    before_answer: "",
};
const ANALYSIS: ReasoningStyle = ReasoningStyle {
    open: "<|channel|>analysis<|message|>",
    close: harmony::END,
    padding: "",
    before_answer: harmony::NEXT,
};

const STYLES: [ReasoningStyle; 6] = [
    THOUGHT,
    unpadded("[THINK]", "[/THINK]"),
    unpadded("<seed:think>", "</seed:think>"),
    unpadded("<mm:think>", "</mm:think>"),
    unpadded("<|START_THINKING|>", "<|END_THINKING|>"),
    THINK,
];

const fn unpadded(open: &'static str, close: &'static str) -> ReasoningStyle {
    ReasoningStyle {
        open,
        close,
        padding: "",
        before_answer: "",
    }
}

/// What the model is about to write when the prompt ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ReplyStart {
    /// It may reason first.
    Undecided,
    Reasoning,
    /// At the start of the answer, with any reasoning over.
    Answer,
    MidContent,
}

/// How a model writes its replies, as its template shows.
#[derive(Clone, Debug)]
pub struct ReplyFormat {
    name: &'static str,
    pub(crate) calls: CallSyntax,
    /// The template has no tool format that we know, so the prompt teaches the model one.
    pub(crate) is_generic: bool,
    pub(crate) reasoning: Option<ReasoningStyle>,
    /// Tags around the answer that are no part of it.
    pub(crate) wrappers: &'static [&'static str],
    /// The markers that are control tokens in this vocabulary. The others are ordinary text.
    pub(crate) controls: Vec<(&'static str, u32)>,
}

impl ReplyFormat {
    pub(crate) fn detect(source: &str, sample: &RenderedSample, tokenizer: &Tokenizer) -> Self {
        let has = |text: &str| source.contains(text) || sample.text.contains(text);
        let list = |open, close| CallSyntax::Json {
            open,
            close,
            list: true,
        };
        let families = [
            (
                has(harmony::CHANNEL) && has(harmony::MESSAGE),
                "gpt-oss",
                CallSyntax::Harmony,
            ),
            (has("<|tool_call>call:"), "Gemma 4", CallSyntax::Gemma),
            (
                has("<tool_call>") && has("<function=") && has("<parameter="),
                "XML",
                CallSyntax::Xml,
            ),
            (
                has(MISTRAL_CALLS) && has("[ARGS]"),
                "Mistral",
                CallSyntax::Mistral,
            ),
            (has(MISTRAL_CALLS), "Mistral Nemo", list(MISTRAL_CALLS, "")),
            (
                has("<TOOLCALL>"),
                "Nemotron Nano v2",
                list("<TOOLCALL>", "</TOOLCALL>"),
            ),
            (
                has(GRANITE_CALLS) && has("<|start_of_role|>"),
                "Granite 3",
                list(GRANITE_CALLS, ""),
            ),
            (
                has("<tool_call>") && has("\"name\""),
                "tagged JSON",
                TAGGED_JSON,
            ),
            (
                has("ipython") && has("\"parameters\"") && !has("<tool_call"),
                "Llama 3",
                CallSyntax::Bare,
            ),
        ];
        let family = families.into_iter().find_map(|(found, name, calls)| {
            (found && sample.agrees_with(calls)).then_some((name, calls))
        });
        let (name, calls) = family.unwrap_or(("generic JSON", TAGGED_JSON));
        let reasoning = match calls {
            CallSyntax::Harmony => Some(ANALYSIS),
            _ => STYLES
                .into_iter()
                .find(|style| has(style.open) || has(style.close)),
        };
        let wrappers: &[&str] = if has("<response></response>") {
            &["<response>", "</response>"]
        } else {
            &[]
        };

        let mut markers = [&calls.markers(), wrappers].concat();
        markers.extend(
            reasoning
                .iter()
                .flat_map(|style| [first_marker(style.open), style.close]),
        );
        let controls = markers
            .into_iter()
            .filter_map(|text| Some((text, control_token(text, tokenizer)?)));
        Self {
            name,
            calls,
            is_generic: family.is_none(),
            reasoning,
            wrappers,
            controls: controls.collect(),
        }
    }

    /// The name of the tool-call format, for logs.
    pub fn name(&self) -> &'static str {
        self.name
    }

    pub fn has_reasoning(&self) -> bool {
        self.reasoning.is_some()
    }

    /// The control tokens whose text the parser must see.
    pub fn marker_tokens(&self) -> Vec<u32> {
        self.controls.iter().map(|&(_, id)| id).collect()
    }

    pub(crate) fn has_short_ids(&self) -> bool {
        self.calls.opener() == Some(MISTRAL_CALLS)
    }

    pub(crate) fn control(&self, marker: &str) -> Option<u32> {
        self.controls
            .iter()
            .find(|(text, _)| *text == marker)
            .map(|&(_, id)| id)
    }

    pub(crate) fn reply_start_after(&self, prompt: &str) -> ReplyStart {
        match self.reasoning {
            Some(style) if prompt.trim_end().ends_with(style.open) => ReplyStart::Reasoning,
            Some(style) if !prompt.trim_end().ends_with(style.close) => ReplyStart::Undecided,
            _ => ReplyStart::Answer,
        }
    }

    /// Whether a reply may end with calls and never close its reasoning. Only a closer shows that
    /// they are whole.
    pub(crate) fn calls_from_reasoning(&self) -> bool {
        !self.calls.closer().is_empty()
    }

    /// Whether a client's grammar provides for the end of reasoning itself, as text or as a token.
    pub(crate) fn is_handled_by_gbnf(&self, gbnf: &str, tokenizer: &Tokenizer) -> bool {
        let marker = match self.calls {
            CallSyntax::Harmony => harmony::MESSAGE,
            _ => self.reasoning.map_or("", |style| style.close),
        };
        gbnf.contains(marker)
            || single_token(marker, tokenizer).is_some_and(|id| gbnf.contains(&format!("<[{id}]>")))
    }
}

/// `<|channel>` of `<|channel>thought`.
fn first_marker(text: &str) -> &str {
    text.split_inclusive('>').next().unwrap_or(text)
}

pub(crate) fn single_token(text: &str, tokenizer: &Tokenizer) -> Option<u32> {
    match tokenizer.encode(
        text,
        EncodeOptions {
            add_special: false,
            parse_special: true,
        },
    )[..]
    {
        [id] => Some(id),
        _ => None,
    }
}

fn control_token(text: &str, tokenizer: &Tokenizer) -> Option<u32> {
    single_token(text, tokenizer)
        .filter(|&id| tokenizer.encode(text, EncodeOptions::default()) != [id])
}
