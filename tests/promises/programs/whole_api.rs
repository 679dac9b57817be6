// Uses every item, field, variant and trait impl in the reference of the first release.

use std::fmt::{Debug, Display};
use std::ops::ControlFlow;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::path::Path;

use guanaco::{
    EmbedOptions, Error, ErrorKind, FinishReason, GenerateOptions, LoadOptions, Message, Model, Piece,
    Pooling, Reply, Role,
};

fn is_data<T: Clone + Debug + Send + Sync + Unpin + UnwindSafe + RefUnwindSafe + 'static>() {}
fn is_copy<T: Copy>() {}
fn is_eq<T: Eq>() {}
fn is_partial_eq<T: PartialEq>() {}
fn is_error<T: std::error::Error + Debug + Display + Send + Sync + Unpin + 'static>() {}
fn is_movable<T: Debug + Send + Unpin + 'static>() {}

/// `path` and `repository` hold a model that always replies "It is Paris.".
fn main(path: &Path, repository: &str) -> Result<(), Error> {
    is_data::<(LoadOptions, GenerateOptions, EmbedOptions, Pooling, ErrorKind)>();
    is_data::<(Message, Role, Reply, FinishReason, Piece<'static>)>();
    is_copy::<(Pooling, ErrorKind, Role, FinishReason, Piece<'static>)>();
    is_eq::<(Pooling, ErrorKind, Role, FinishReason, Message)>();
    is_partial_eq::<(Reply, Piece<'static>)>();
    is_error::<Error>();
    is_movable::<Model>();

    let mut load = LoadOptions::default();
    load.device = Some(String::from("CPU"));
    load.context_length = Some(256usize);
    load.threads = Some(1usize);
    load.strict = true;
    load.offline = true;
    let from_hub: Model = Model::from_hub(repository, &load)?;
    let mut model: Model = Model::load(path, &load)?;
    let warnings: &[String] = model.warnings();
    assert_eq!(warnings, from_hub.warnings());
    assert_eq!(model.context_length(), 256usize);

    let tokens: Vec<u32> = model.tokenize("Hello");
    let text: String = model.detokenize(&tokens)?;
    assert_eq!(text, "Hello");

    let mut options = GenerateOptions::default();
    options.max_tokens = Some(20usize);
    options.temperature = Some(0.5f32);
    options.top_k = Some(1usize);
    options.top_p = Some(0.9f32);
    options.min_p = Some(0.1f32);
    options.repeat_penalty = Some(1f32);
    options.seed = Some(1u64);

    let messages = [
        Message::system("Be brief."),
        Message::user(String::from("Hi")),
        Message::assistant("Hello"),
        Message::user("Which city?"),
    ];
    let roles: Vec<Role> = messages.iter().map(|message| message.role).collect();
    assert_eq!(roles, [Role::System, Role::User, Role::Assistant, Role::User]);
    let content: &String = &messages[1].content;
    assert_eq!(content, "Hi");

    let Reply { text, reasoning, finish_reason, prompt_tokens, cached_tokens, generated_tokens, .. } =
        model.chat(&messages, &options)?;
    let (texts, counts): ([String; 2], [usize; 2]) = ([text, reasoning], [cached_tokens, generated_tokens]);
    assert_eq!(texts, ["It is Paris.", ""]);
    assert_eq!((counts, finish_reason), ([0, 4], FinishReason::Stop));
    assert!(prompt_tokens > 4usize);

    // The callbacks borrow, and are neither `Send` nor `'static`.
    let (mut streamed, not_send) = (String::new(), std::rc::Rc::new(ControlFlow::Continue(())));
    model.chat_streaming(&messages, &options, |piece: Piece<'_>| {
        if let Piece::Text(text) | Piece::Reasoning(text) = piece {
            streamed += text;
        }
        *not_send
    })?;
    assert_eq!(streamed, "It is Paris.");
    let not_send = std::rc::Rc::new(ControlFlow::Break(()));
    let cancelled = model.complete_streaming("Hi", &options, |text: &str| {
        streamed = text.into();
        *not_send
    })?;
    assert_eq!((streamed.as_str(), cancelled.finish_reason), ("It is", FinishReason::Cancelled));

    options.stop = vec![String::from(" Paris")];
    assert_eq!(model.complete("Hi", &options)?.text, "It is");
    options.stop.clear();
    options.max_tokens = Some(1);
    assert_eq!(model.complete("Hi", &options)?.finish_reason, FinishReason::Length);

    let mut embed = EmbedOptions::default();
    assert!(embed.normalize);
    embed.normalize = false;
    for pooling in [Pooling::Mean, Pooling::Cls, Pooling::Last] {
        embed.pooling = Some(pooling);
        let vectors: Vec<Vec<f32>> = model.embed(&["one", "two"], &embed)?;
        assert_eq!((vectors.len(), vectors[0].len()), (2, 32));
        assert_eq!(model.embed(&[String::from("one")], &embed)?, vectors[..1]);
    }

    let kind = |error: Error| -> ErrorKind { error.kind() };
    assert_eq!(Model::from_hub("no/such", &load).map_err(kind).err(), Some(ErrorKind::Download));
    assert_eq!(Model::load("no-such.gguf", &load).map_err(kind).err(), Some(ErrorKind::Model));
    assert_eq!(model.detokenize(&[u32::MAX]).map_err(kind), Err(ErrorKind::InvalidInput));
    assert_eq!(model.complete(&"x ".repeat(300), &options).map_err(kind), Err(ErrorKind::PromptTooLong));
    load.device = Some("abacus".into());
    assert_eq!(Model::load(path, &load).map_err(kind).err(), Some(ErrorKind::Device));
    assert_eq!(format!("{:?}", ErrorKind::Template), "Template");
    Ok(())
}
