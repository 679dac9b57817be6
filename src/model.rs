//! The library's entry point.

use std::fmt;
use std::ops::ControlFlow;
use std::path::Path;

use guanaco_runtime::load::source::HubModel;
use guanaco_runtime::load::{OpenModel, select_devices};
use guanaco_runtime::report::collect_warnings;
use guanaco_runtime::{Input, LoadedModel, Runtime, block_on, with_large_stack};
use guanaco_tokenizer::EncodeOptions;

use crate::conversation::Message;
use crate::embedding::{self, EmbedOptions};
use crate::error::{Error, ErrorKind};
use crate::options::{GenerateOptions, LoadOptions, ResponseFormat};
use crate::reply::{Piece, Reply};
use crate::tool::ToolChoice;

/// A language model, ready to run. Calls block until they are done.
///
/// Any number of threads may call it at once, and their requests are batched together. Clones share
/// the model, which is freed when the last is dropped.
///
/// It caches the latest conversation, so a call that continues it needs prefill only for what is
/// new.
#[derive(Clone)]
pub struct Model {
    runtime: Runtime,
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
        let mut model: HubModel = repository
            .parse()
            .map_err(|error| Error::new(ErrorKind::InvalidInput, error))?;
        model.settings.offline |= options.offline;
        let (path, warnings) = collect_warnings(|| model.resolve(&mut ()));
        let path = path.map_err(|error| Error::new(ErrorKind::Download, error))?;
        Self::load_after(warnings, &path, options)
    }

    fn load_after(
        mut warnings: Vec<String>,
        path: &Path,
        options: &LoadOptions,
    ) -> Result<Self, Error> {
        let (loaded, logged) = collect_warnings(|| {
            let devices = select_devices(options.device.as_deref())?;
            let (model, contents) = OpenModel::open(path)?;
            let settings = options.engine_settings(&model);
            LoadedModel::load(&model, contents, &devices, &settings)
        });
        let loaded = loaded.map_err(Error::load)?;
        warnings.extend(logged);
        warnings.extend(loaded.template_warning().map(Into::into));
        let runtime =
            Runtime::start(loaded).map_err(|error| Error::new(ErrorKind::Device, error))?;
        Ok(Self { runtime, warnings })
    }

    /// What the user should know about how the model was loaded, such as a fallback to slower code.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// The most tokens in a prompt and its reply together.
    pub fn context_length(&self) -> usize {
        self.runtime.model().context
    }

    /// Answers the last of `messages`, laid out by the model's own chat template. If the last is
    /// the assistant's, the reply continues it and holds only what is added.
    pub fn chat(&self, messages: &[Message], options: &GenerateOptions) -> Result<Reply, Error> {
        self.chat_streaming(messages, options, |_| ControlFlow::Continue(()))
    }

    /// Like [`chat`](Self::chat), and hands each piece of the reply to `on_piece`, which can break
    /// to end it.
    pub fn chat_streaming(
        &self,
        messages: &[Message],
        options: &GenerateOptions,
        on_piece: impl FnMut(Piece<'_>) -> ControlFlow<()>,
    ) -> Result<Reply, Error> {
        if messages.is_empty() {
            return Err(Error::new(
                ErrorKind::InvalidInput,
                "a chat needs at least one message",
            ));
        }
        let input = || Ok(Input::Chat(Box::new(options.chat_request(messages)?)));
        self.generate(input, options, on_piece)
    }

    /// Continues `prompt` as it stands, with no template. A control token that it spells is read as
    /// that token.
    pub fn complete(&self, prompt: &str, options: &GenerateOptions) -> Result<Reply, Error> {
        self.complete_streaming(prompt, options, |_| ControlFlow::Continue(()))
    }

    /// Like [`complete`](Self::complete), and hands each piece to `on_text`, which can break to end
    /// the reply.
    pub fn complete_streaming(
        &self,
        prompt: &str,
        options: &GenerateOptions,
        mut on_text: impl FnMut(&str) -> ControlFlow<()>,
    ) -> Result<Reply, Error> {
        let needs_call = !matches!(options.tool_choice, ToolChoice::Auto | ToolChoice::None);
        if needs_call || !options.tools.is_empty() {
            return Err(Error::new(
                ErrorKind::InvalidInput,
                "tools: can be called only in a chat",
            ));
        }
        let input = || {
            let (format, model) = (options.response_format.to_chat()?, self.runtime.model());
            Ok(Input::text(prompt, format, ResponseFormat::FIELD, model))
        };
        self.generate(input, options, |piece| match piece {
            Piece::Text(text) => on_text(text),
            _ => ControlFlow::Continue(()),
        })
    }

    /// A vector for each of `texts`, in their order. A text that is longer than the context is an
    /// error.
    pub fn embed(
        &self,
        texts: &[impl AsRef<str>],
        options: &EmbedOptions,
    ) -> Result<Vec<Vec<f32>>, Error> {
        embedding::embed(&self.runtime, texts.iter().map(AsRef::as_ref), options)
    }

    /// The ids of `text`, with nothing added. A control token that it spells is read as that token.
    pub fn tokenize(&self, text: &str) -> Vec<u32> {
        self.runtime.model().tokenizer.encode(
            text,
            EncodeOptions {
                add_special: false,
                parse_special: true,
            },
        )
    }

    /// The text of `tokens`, with control tokens spelled out. An id outside the vocabulary is an
    /// error.
    pub fn detokenize(&self, tokens: &[u32]) -> Result<String, Error> {
        let tokenizer = &self.runtime.model().tokenizer;
        if let Some(id) = tokens.iter().find(|&&id| id as usize >= tokenizer.len()) {
            let message = format!(
                "token id {id} is outside the model's vocabulary of {}",
                tokenizer.len()
            );
            return Err(Error::new(ErrorKind::InvalidInput, message));
        }
        Ok(tokenizer.decode(tokens))
    }

    /// `input` parses schemas by recursion, so it too runs on the large stack.
    fn generate(
        &self,
        input: impl FnOnce() -> Result<Input, Error> + Send,
        options: &GenerateOptions,
        on_piece: impl FnMut(Piece<'_>) -> ControlFlow<()>,
    ) -> Result<Reply, Error> {
        let options = options.to_runtime(self.runtime.model());
        let prepare = |input| {
            self.runtime
                .prepare(input, &options)
                .map_err(Error::request)
        };
        let mut request =
            with_large_stack(|| Ok(input().and_then(prepare))).map_err(Error::request)??;
        let warnings = std::mem::take(&mut request.warnings);
        let generation = block_on(self.runtime.submit(request)).map_err(Error::request)?;
        Reply::collect(generation, warnings, on_piece)
    }
}

impl fmt::Debug for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Model")
            .field("context_length", &self.context_length())
            .finish_non_exhaustive()
    }
}
