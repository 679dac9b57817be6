use guanaco_gguf::Metadata;
use guanaco_tokenizer::Tokenizer;
use minijinja::Value;

use crate::inputs::normalised;
use crate::jinja::{Program, from_json};
use crate::reply::format::single_token;
use crate::{Error, TemplateInputs, builtin, escape};

const TEMPLATE_KEY: &str = "tokenizer.chat_template";
const TOOL_TEMPLATE_KEY: &str = "tokenizer.chat_template.tool_use";

/// A compiled chat template.
#[derive(Clone, Debug)]
pub struct ChatTemplate {
    program: Program,
    /// Some models have a second template for conversations with tools.
    tool_program: Option<Program>,
    source: String,
    is_fallback: bool,
}

impl ChatTemplate {
    /// The model's own template or, if it has none, ChatML: see [`is_fallback`](Self::is_fallback).
    pub fn from_metadata(metadata: &Metadata) -> Result<Self, Error> {
        let for_tools = metadata.optional::<&str>(TOOL_TEMPLATE_KEY)?;
        let own = metadata
            .optional::<&str>(TEMPLATE_KEY)?
            .filter(|source| !source.trim().is_empty())
            .or(for_tools);
        Ok(Self {
            tool_program: for_tools.map(Program::compile).transpose()?,
            is_fallback: own.is_none(),
            ..Self::from_source(own.unwrap_or(builtin::CHATML))?
        })
    }

    /// Takes Jinja source, or a name such as `chatml` or `rwkv-world`.
    pub fn from_source(source: &str) -> Result<Self, Error> {
        let (program, source) = if builtin::is_name(source) {
            (
                Program::compile(&builtin::source(source.trim())?)?,
                source.trim(),
            )
        } else {
            (Program::compile(source)?, source)
        };
        Ok(Self {
            program,
            tool_program: None,
            source: source.into(),
            is_fallback: false,
        })
    }

    /// Replaces the name of a built-in template with its source, for a file that other programs
    /// will read: they would render the name itself as the prompt.
    pub fn spell_out(metadata: &mut Metadata) {
        if let Some(source) = Self::equivalent_source(metadata) {
            metadata.set(TEMPLATE_KEY, source);
        }
    }

    /// There is none if the format's replies end at text, which only its name can say.
    fn equivalent_source(metadata: &Metadata) -> Option<String> {
        let name = metadata.optional::<&str>(TEMPLATE_KEY).ok()??.trim();
        let source = builtin::source(name).ok()?;
        let tokenizer = Tokenizer::from_metadata(metadata).ok()?;
        if let Some(stop) = builtin::stop_string(name)
            && !tokenizer.is_end_of_generation(single_token(stop, &tokenizer)?)
        {
            return None;
        }
        let question = [serde_json::json!({"role": "user", "content": "Q"})];
        let prompt = |source: &str| {
            let template = Self::from_source(source).ok()?;
            template
                .encode(&TemplateInputs::new(&question), &tokenizer)
                .ok()
        };
        // Source must write the BOS that a name leaves to the tokenizer.
        let (expected, with_bos) = (prompt(name)?, format!("{{{{ bos_token }}}}{source}"));
        [source, with_bos]
            .into_iter()
            .find(|source| prompt(source).as_ref() == Some(&expected))
    }

    /// The Jinja source, or the name of a built-in template.
    pub fn source(&self) -> &str {
        &self.source
    }

    /// Whether the model has no template and ChatML stands in. The user should be told.
    pub fn is_fallback(&self) -> bool {
        self.is_fallback
    }

    /// Text that ends a reply, for a built-in format whose end of turn the model may have no token
    /// for.
    pub fn stop_string(&self) -> Option<&'static str> {
        builtin::stop_string(&self.source)
    }

    /// The prompt as text, for display. To feed a model, use [`encode`](Self::encode).
    pub fn render(
        &self,
        conversation: &TemplateInputs<'_>,
        tokenizer: &Tokenizer,
    ) -> Result<String, Error> {
        self.render_with(conversation, tokenizer, |text, _| text.into())
    }

    /// The prompt's token ids. Only the template can write control tokens: text in the conversation
    /// stays text. As in transformers, the template also decides whether there is a BOS.
    pub fn encode(
        &self,
        conversation: &TemplateInputs<'_>,
        tokenizer: &Tokenizer,
    ) -> Result<Vec<u32>, Error> {
        let marked = self.render_with(conversation, tokenizer, |text, message| {
            let is_assistant = message.is_some_and(|message| message["role"] == "assistant");
            escape::escape(text, tokenizer, is_assistant)
        })?;
        let (text, literals) = escape::unescape(&marked);
        Ok(self.with_bos(tokenizer.encode_with_literals(&text, &literals), tokenizer))
    }

    /// The prompt with control-token text still [escaped](escape), from messages that are escaped
    /// already.
    pub(crate) fn render_escaped(
        &self,
        conversation: &TemplateInputs<'_>,
        tokenizer: &Tokenizer,
    ) -> Result<String, Error> {
        self.render_with(conversation, tokenizer, |text, message| match message {
            Some(_) => text.into(),
            None => escape::escape(text, tokenizer, false),
        })
    }

    /// A built-in template serves many models, so it leaves BOS to the tokenizer.
    pub(crate) fn with_bos(&self, mut ids: Vec<u32>, tokenizer: &Tokenizer) -> Vec<u32> {
        if let Some(bos) = tokenizer
            .bos()
            .filter(|_| builtin::is_name(&self.source) && tokenizer.adds_bos())
            && ids.first() != Some(&bos)
        {
            ids.insert(0, bos);
        }
        ids
    }

    /// `prepare` is given every string in the conversation, and the message that it is in, if any.
    fn render_with(
        &self,
        conversation: &TemplateInputs<'_>,
        tokenizer: &Tokenizer,
        prepare: impl Fn(&str, Option<&serde_json::Value>) -> String,
    ) -> Result<String, Error> {
        let mut input_bytes = 0;
        let mut convert = |json: &serde_json::Value, is_message: bool| {
            from_json(json, &mut |text| {
                input_bytes += text.len();
                prepare(text, is_message.then_some(json))
            })
        };

        let mut variables = vec![("documents", Value::from(()))];
        for (name, id) in [
            ("bos_token", tokenizer.bos()),
            ("eos_token", tokenizer.eos()),
            ("unk_token", tokenizer.unknown()),
            ("pad_token", tokenizer.padding()),
        ] {
            variables.extend(id.map(|id| {
                (
                    name,
                    Value::from(String::from_utf8_lossy(tokenizer.piece(id))),
                )
            }));
        }
        let kwargs = conversation.kwargs.into_iter().flatten();
        variables.extend(kwargs.map(|(name, json)| (name.as_str(), convert(json, false))));
        let messages = conversation.messages.iter().map(normalised);
        let messages: Vec<Value> = messages.map(|message| convert(&message, true)).collect();
        let tools = conversation.tools.map(|tools| {
            tools
                .iter()
                .map(|tool| convert(tool, false))
                .collect::<Vec<_>>()
        });
        variables.extend([
            ("messages", messages.into()),
            ("tools", tools.into()),
            (
                "add_generation_prompt",
                conversation.add_generation_prompt.into(),
            ),
        ]);

        let for_tools = self
            .tool_program
            .as_ref()
            .filter(|_| conversation.tools.is_some());
        let fuel = fuel_for(conversation.messages.len(), input_bytes);
        for_tools
            .unwrap_or(&self.program)
            .run(Value::from_pairs(variables), fuel)
    }
}

/// One unit of fuel pays for an instruction or for 64 bytes of data. Published templates copy each
/// text a few times, and some look through all earlier messages for each message.
fn fuel_for(messages: usize, input_bytes: usize) -> u64 {
    const BASE: usize = 2 << 20;
    const MAX: usize = 64 << 20;
    let for_messages = messages.saturating_mul(messages.saturating_mul(64).saturating_add(4096));
    BASE.saturating_add(for_messages)
        .saturating_add(input_bytes.saturating_mul(8))
        .min(MAX) as u64
}
