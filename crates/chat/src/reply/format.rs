//! How one model writes its replies: which format of calls, which markers around reasoning, and
//! which of those are control tokens.

use guanaco_tokenizer::{EncodeOptions, Tokenizer};

use super::formats::{CallFormat, FORMATS, GENERIC, Syntax};
use super::history::RenderedSample;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ReasoningStyle {
    pub open: &'static str,
    pub close: &'static str,
    /// What the model writes just inside each marker.
    pub padding: &'static str,
    pub before_answer: &'static str,
    /// The model was trained to write the markers even around nothing.
    pub is_always_written: bool,
}

impl ReasoningStyle {
    pub const fn unpadded(open: &'static str, close: &'static str) -> Self {
        Self {
            open,
            close,
            padding: "",
            before_answer: "",
            is_always_written: false,
        }
    }
}

const STYLES: [ReasoningStyle; 6] = [
    ReasoningStyle {
        padding: "\n",
        ..ReasoningStyle::unpadded("<|channel>thought", "<channel|>")
    },
    ReasoningStyle::unpadded("[THINK]", "[/THINK]"),
    ReasoningStyle::unpadded("<seed:think>", "</seed:think>"),
    ReasoningStyle::unpadded("<mm:think>", "</mm:think>"),
    ReasoningStyle::unpadded("<|START_THINKING|>", "<|END_THINKING|>"),
    ReasoningStyle {
        padding: "\n",
        before_answer: "\n\n",
        ..ReasoningStyle::unpadded("<think>", "</think>")
    },
];

/// What Granite 3's and Hunyuan's templates mention, and the tags around their answers.
const WRAPPERS: [(&str, &[&str]); 2] = [
    ("<response></response>", &["<response>", "</response>"]),
    ("split('<answer>')", &["<answer>", "</answer>"]),
];

/// What the model is about to write when the prompt ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReplyStart {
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
    pub(crate) calls: &'static dyn CallFormat,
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
        let own = FORMATS
            .iter()
            .copied()
            .find(|&format| (format.syntax().is_used_by)(&has) && sample.agrees_with(format));
        let calls = own.unwrap_or(&GENERIC);
        let reasoning = calls.syntax().reasoning.or_else(|| {
            let mut styles = STYLES.into_iter();
            let style = styles.find(|style| has(style.open) || has(style.close));
            style.map(|style| sample.refine(style))
        });
        let wrappers = WRAPPERS.into_iter().find(|(mention, _)| has(mention));
        let wrappers = wrappers.map_or(&[][..], |(_, tags)| tags);

        let mut markers = [&calls.syntax().markers(), wrappers].concat();
        markers.extend(
            reasoning
                .iter()
                .flat_map(|style| [first_marker(style.open), style.close]),
        );
        let controls = markers
            .into_iter()
            .filter_map(|text| Some((text, control_token(text, tokenizer)?)));
        Self {
            calls,
            is_generic: own.is_none(),
            reasoning,
            wrappers,
            controls: controls.collect(),
        }
    }

    /// The name of the tool-call format, for logs.
    pub fn name(&self) -> &'static str {
        self.syntax().name
    }

    pub fn has_reasoning(&self) -> bool {
        self.reasoning.is_some()
    }

    /// The control tokens whose text the parser must see.
    pub fn marker_tokens(&self) -> Vec<u32> {
        self.controls.iter().map(|&(_, id)| id).collect()
    }

    pub(crate) fn syntax(&self) -> &'static Syntax {
        self.calls.syntax()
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
        !self.syntax().closer.is_empty()
    }

    /// Whether a client's grammar provides for the end of reasoning itself, as text or as a token.
    pub(crate) fn is_handled_by_gbnf(&self, gbnf: &str, tokenizer: &Tokenizer) -> bool {
        let marker = match &self.syntax().channels {
            Some(channels) => channels.message,
            None => self.reasoning.map_or("", |style| style.close),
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
