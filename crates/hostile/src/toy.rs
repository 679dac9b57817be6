//! The smallest model that has each kind of state, and a template for each format of replies.

use guanaco_chat::ChatTemplate;
use guanaco_engine::{Engine, Limits, Random};
use guanaco_gguf::Metadata;
use guanaco_graph::{
    Attention, Builder, CausalConv, Graph, KvCache, PlanOptions, Recurrence, Reference, Stage,
};
use guanaco_quant::Tensor;
use guanaco_tokenizer::Tokenizer;

const WIDTH: usize = 2;
pub const MARKERS: &str = "<think> </think> [THINK] [/THINK] <tool_call> </tool_call> <|tool_call|> <TOOLCALL> \
    </TOOLCALL> <|tool_call> <tool_call|> <|\"|> <|channel> <channel|> [TOOL_CALLS] [CALL_ID] [ARGS] \
    <|python_tag|> <|start|> <|channel|> <|constrain|> <|message|> <|end|> <|call|> <|return|> <|fim_prefix|> \
    <|fim_suffix|> <|fim_middle|>";

/// What a template says of its format, and a reply with reasoning and a call of `f`.
pub const FORMATS: [(&str, &str); 9] = [
    (
        "<think></think><tool_call><function=f><parameter=k>",
        "<think>a</think>\n<tool_call>\n<function=f>\n<parameter=n>\n[2]\n</parameter>\n<parameter=s>\n7\n\
         </parameter>\n</function>\n</tool_call>",
    ),
    (
        "<think></think><tool_call>{\"name\": f}",
        "<think>\na\n</think>\n\nb<tool_call>\n{\"name\": \"f\", \"arguments\": {\"s\": \"\\u00e9\"}}\n</tool_call>",
    ),
    (
        "<|start_of_role|><|tool_call|><think></think><response></response>",
        r#"<think>a</think><|tool_call|>[{"name": "f", "arguments": {"n": [-1.5e3, None]}}, {"name": "g"}]"#,
    ),
    (
        "<|channel|>final<|message|>",
        "<|channel|>analysis<|message|>a<|end|><|start|>assistant<|channel|>commentary to=functions.f \
         <|constrain|>json<|message|>{\"s\":\"7\"}",
    ),
    (
        "ipython {\"parameters\": {}}",
        r#"{"name": "f", "parameters": "{\"n\": true}"}"#,
    ),
    (
        "[THINK][/THINK][TOOL_CALLS]f[ARGS]",
        r#"[THINK]a[/THINK][TOOL_CALLS]f[CALL_ID]abc123XYZ[ARGS]{"n": {}}"#,
    ),
    (
        "<|channel>thought<channel|><|tool_call>call:f",
        "<|channel>thought\na\n<channel|><|tool_call>call:f{n:2,s:<|\"|>7<|\"|>}<tool_call|>",
    ),
    (
        "<TOOLCALL>",
        r#"a<TOOLCALL>[{"name": "f", "arguments": {"s": ""}}]</TOOLCALL>"#,
    ),
    (
        "[TOOL_CALLS]",
        r#"[TOOL_CALLS][{"name": "f", "arguments": {}, "id": "abc123XYZ"}]"#,
    ),
];

pub fn template(format: usize) -> ChatTemplate {
    let turns =
        "{{ tools | tojson }}{% for m in messages %}({{ m.role }}){{ m.content }}{% endfor %}";
    ChatTemplate::from_source(&format!(
        "{{% raw %}}{}{{% endraw %}}{turns}(assistant)",
        FORMATS[format].0
    ))
    .unwrap()
}

/// A token for each byte, an end token, and the [`MARKERS`].
pub fn tokenizer() -> Tokenizer {
    let controls: Vec<_> = ["</s>"]
        .into_iter()
        .chain(MARKERS.split(' '))
        .map(String::from)
        .collect();
    let mut metadata = Metadata::new();
    metadata.set("tokenizer.ggml.model", "rwkv");
    metadata.set(
        "tokenizer.ggml.token_type",
        [vec![1; 256], vec![3; controls.len()]].concat(),
    );
    let bytes = (0..256).map(|byte| format!("\\x{byte:02x}"));
    metadata.set(
        "tokenizer.ggml.tokens",
        bytes.chain(controls).collect::<Vec<_>>(),
    );
    metadata.set("tokenizer.ggml.eos_token_id", 256u32);
    Tokenizer::from_metadata(&metadata).unwrap()
}

/// A convolution, and then attention with each of `windows`.
pub fn graph(vocab_size: usize, windows: &[Option<usize>]) -> Graph {
    let mut random = Random::new(1);
    let mut values = |count| {
        (0..count)
            .map(|_| random.fraction() as f32 - 0.5)
            .collect::<Vec<_>>()
    };
    let table = Tensor::from_f32(
        "table",
        vec![WIDTH, vocab_size],
        &values(WIDTH * vocab_size),
    )
    .unwrap();
    let mut builder = Builder::default();
    let mut x = builder.embed(table.clone());
    builder.begin_stage(Stage::Layer(0), x);
    let convolution = CausalConv {
        x,
        taps: 2,
        weight: values(WIDTH * 2).into(),
        bias: None,
    };
    x = builder.recurrent(Recurrence::CausalConv(convolution));
    for &window in windows {
        let cache = builder.cache(KvCache {
            heads: 1,
            key_size: WIDTH,
            value_size: WIDTH,
            window,
        });
        let (store, softcap, sinks) = (Some([x, x]), None, None);
        let attention = Attention {
            query: x,
            store,
            cache,
            scale: 1.0,
            softcap,
            sinks,
            bidirectional: false,
            latent_query: None,
            picks: None,
        };
        x = builder.attention(attention);
    }
    builder.begin_stage(Stage::Output, x);
    builder.mark_hidden(x);
    let logits = builder.matmul(x, table.into());
    builder.finish(logits).unwrap()
}

pub fn engine(graph: &Graph, context: usize) -> Engine {
    let options = PlanOptions::default();
    let mut engine = Engine::new(
        &Reference,
        graph,
        &options,
        Limits::new(graph, &options, context),
    )
    .unwrap();
    engine.set_slots(2);
    engine
}
