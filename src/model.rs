//! The library's entry point.

use std::fmt;
use std::ops::ControlFlow;
use std::path::Path;

use guanaco_tokenizer::EncodeOptions;

use crate::generator::{Generator, Prompt};
use crate::report::collect_warnings;
use crate::source::HubModel;
use crate::{EmbedOptions, Error, ErrorKind, GenerateOptions, LoadOptions, Message, Piece, Reply, devices};

/// A language model, ready to run. Calls block until they are done.
///
/// It remembers the latest conversation, so a call that continues it reads only what is new.
pub struct Model {
    generator: Generator,
    warnings: Vec<String>,
}

impl Model {
    /// Loads a GGUF file, or a folder that holds a safetensors checkpoint.
    pub fn load(path: impl AsRef<Path>, options: &LoadOptions) -> Result<Self, Error> {
        Self::load_after(vec![], path.as_ref(), options)
    }

    /// Loads `owner/name` or `owner/name:QUANT` from the Hugging Face hub, through the local cache.
    ///
    /// Honours `HF_TOKEN`, `HF_ENDPOINT`, `HF_HOME` and `HF_HUB_OFFLINE`.
    pub fn from_hub(repository: &str, options: &LoadOptions) -> Result<Self, Error> {
        let mut model: HubModel =
            repository.parse().map_err(|error| Error::new(ErrorKind::InvalidInput, error))?;
        model.settings.offline |= options.offline;
        let (path, warnings) = collect_warnings(|| model.resolve(&mut ()));
        let path = path.map_err(|error| Error::new(ErrorKind::Download, error))?;
        Self::load_after(warnings, &path, options)
    }

    fn load_after(mut warnings: Vec<String>, path: &Path, options: &LoadOptions) -> Result<Self, Error> {
        let devices = devices::select(options.device.as_deref())?;
        let (generator, logged) =
            collect_warnings(|| Generator::load(path, &devices, &options.engine_settings()));
        let generator = generator?;
        warnings.extend(logged);
        warnings.extend(generator.template_warning().map(Into::into));
        Ok(Self { generator, warnings })
    }

    /// What the user should know about how the model was loaded, such as a fallback to slower code.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// The most tokens in a prompt and its reply together.
    pub fn context_length(&self) -> usize {
        self.generator.context_length()
    }

    /// Answers the last of `messages`, laid out by the model's own chat template. If the last is the
    /// assistant's, the reply continues it and holds only what is added.
    pub fn chat(&mut self, messages: &[Message], options: &GenerateOptions) -> Result<Reply, Error> {
        self.chat_streaming(messages, options, |_| ControlFlow::Continue(()))
    }

    /// Like [`chat`](Self::chat), and hands each piece of the reply to `on_piece`, which can break to end it.
    pub fn chat_streaming(
        &mut self,
        messages: &[Message],
        options: &GenerateOptions,
        on_piece: impl FnMut(Piece<'_>) -> ControlFlow<()>,
    ) -> Result<Reply, Error> {
        let convert = |turn: &Message| guanaco_chat::Message::text(turn.role.to_chat(), &turn.content);
        let messages = Vec::from_iter(messages.iter().map(convert));
        self.generate(self.generator.chat_prompt(&messages)?, options, on_piece)
    }

    /// Continues `prompt` as it stands, with no template. A control token that it spells is read as that
    /// token.
    pub fn complete(&mut self, prompt: &str, options: &GenerateOptions) -> Result<Reply, Error> {
        self.complete_streaming(prompt, options, |_| ControlFlow::Continue(()))
    }

    /// Like [`complete`](Self::complete), and hands each piece to `on_text`, which can break to end the
    /// reply.
    pub fn complete_streaming(
        &mut self,
        prompt: &str,
        options: &GenerateOptions,
        mut on_text: impl FnMut(&str) -> ControlFlow<()>,
    ) -> Result<Reply, Error> {
        self.generate(self.generator.raw_prompt(prompt)?, options, |piece| match piece {
            Piece::Text(text) | Piece::Reasoning(text) => on_text(text),
        })
    }

    /// A vector for each of `texts`, in their order. A text that is longer than the context is an error.
    pub fn embed(
        &mut self,
        texts: &[impl AsRef<str>],
        options: &EmbedOptions,
    ) -> Result<Vec<Vec<f32>>, Error> {
        let Generator { engine, pooling, .. } = &mut self.generator;
        crate::embedding::embed(engine, texts.iter().map(AsRef::as_ref), options, *pooling)
    }

    /// The ids of `text`, with nothing added. A control token that it spells is read as that token.
    pub fn tokenize(&self, text: &str) -> Vec<u32> {
        self.generator.tokenizer().encode(text, EncodeOptions { add_special: false, parse_special: true })
    }

    /// The text of `tokens`, with control tokens spelled out. An id outside the vocabulary is an error.
    pub fn detokenize(&self, tokens: &[u32]) -> Result<String, Error> {
        let tokenizer = self.generator.tokenizer();
        if let Some(id) = tokens.iter().find(|&&id| id as usize >= tokenizer.len()) {
            let message = format!("token id {id} is outside the model's vocabulary of {}", tokenizer.len());
            return Err(Error::new(ErrorKind::InvalidInput, message));
        }
        Ok(tokenizer.decode(tokens))
    }

    fn generate(
        &mut self,
        prompt: Prompt,
        options: &GenerateOptions,
        mut on_piece: impl FnMut(Piece<'_>) -> ControlFlow<()>,
    ) -> Result<Reply, Error> {
        let settings = options.reply_settings(self.generator.sampling());
        let on_step = |piece: Option<Piece<'_>>| piece.map_or(ControlFlow::Continue(()), &mut on_piece);
        Ok(self.generator.generate(prompt, &settings, on_step)?.reply)
    }
}

impl fmt::Debug for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Model").field("context_length", &self.context_length()).finish_non_exhaustive()
    }
}
