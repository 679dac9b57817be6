//! Fixtures rewritten as Ollama's converter writes them, which must give the same logits and token
//! ids.

use guanaco_gguf::{Contents, Metadata, Value};
use guanaco_models::{build, open};
use guanaco_tokenizer::{EncodeOptions, Tokenizer};

use crate::support::{add, contents, fixtures, logits, remove};

fn reopened(contents: &Contents) -> Contents {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("model.gguf");
    contents.write(&path).unwrap();
    open(path).unwrap()
}

/// The file that llama.cpp's converter made of a fixture.
fn converted(case: &str) -> Contents {
    open(fixtures().join(format!("../converted/{case}.gguf"))).unwrap()
}

fn rename_key(contents: &mut Contents, usual: &str, own: &str) {
    let value = contents.metadata.remove(usual).unwrap();
    contents.metadata.set(own, value);
}

fn rename_tensors(contents: &mut Contents, usual: &str, own: &str) {
    let names = contents
        .tensors
        .iter()
        .map(|tensor| tensor.name().to_owned());
    let names: Vec<_> = names.filter(|name| name.ends_with(usual)).collect();
    assert!(!names.is_empty());
    for name in names {
        let tensor = remove(contents, &name);
        add(
            contents,
            &name.replace(usual, own),
            tensor.dims(),
            &tensor.to_f32(),
        );
    }
}

fn rename_architecture(contents: &mut Contents, usual: &str, own: &str) {
    let keys = contents.metadata.iter();
    contents.metadata = keys
        .map(|(key, value)| (key.replacen(usual, own, 1), value.clone()))
        .collect();
    contents.metadata.set("general.architecture", own);
}

/// Opens a file that has only a tokenizer.
fn ids(
    architecture: &str,
    keys: &[(&str, &str)],
    tokens: &[(&str, i32)],
    merges: &[&str],
    text: &str,
) -> Vec<u32> {
    let mut metadata = Metadata::from_iter([("general.architecture", architecture)]);
    metadata.extend(
        keys.iter()
            .map(|&(key, value)| (format!("tokenizer.ggml.{key}"), value)),
    );
    let (texts, types): (Vec<_>, Vec<_>) = tokens.iter().copied().unzip();
    metadata.set("tokenizer.ggml.tokens", texts);
    metadata.set("tokenizer.ggml.token_type", types);
    metadata.set("tokenizer.ggml.merges", merges.to_vec());
    metadata.set("tokenizer.ggml.bos_token_id", 0u32);
    metadata.set("tokenizer.ggml.add_padding_token", false);
    if architecture == "gemma4" {
        metadata.set("tokenizer.ggml.add_bos_token", false);
    }
    let tokenizer = Tokenizer::from_metadata(
        &reopened(&Contents {
            metadata,
            tensors: vec![],
        })
        .metadata,
    )
    .unwrap();
    assert_eq!(tokenizer.warning(), None);
    tokenizer.encode(
        text,
        EncodeOptions {
            add_special: true,
            parse_special: true,
        },
    )
}

#[test]
fn gemma3_has_its_own_rope_keys() {
    let mut own = contents("gemma3");
    own.metadata.extend([
        ("gemma3.rope.freq_base", 300f32),
        ("gemma3.rope.freq_base_swa", 20.0),
    ]);
    let expected = logits(&own);
    rename_key(
        &mut own,
        "gemma3.rope.freq_base",
        "gemma3.rope.global.freq_base",
    );
    rename_key(
        &mut own,
        "gemma3.rope.freq_base_swa",
        "gemma3.rope.local.freq_base",
    );
    assert_eq!(logits(&reopened(&own)), expected);
}

#[test]
fn the_larger_gemma3_leaves_out_its_settings_and_has_a_token_too_many() {
    let settings = [
        ("rope.freq_base", 1e6f32),
        ("rope.scaling.factor", 8.0),
        ("attention.layer_norm_rms_epsilon", 1e-6),
    ];
    let settings = settings.map(|(name, value)| (format!("gemma3.{name}"), value));
    let mut own = contents("gemma3");
    own.metadata.extend(settings.clone());
    own.metadata.set("gemma3.rope.scaling.type", "linear");
    own.metadata.set("gemma3.context_length", 131_072u32);
    let expected = logits(&own);

    for key in settings
        .iter()
        .map(|(key, _)| key.as_str())
        .chain(["gemma3.rope.scaling.type"])
    {
        own.metadata.remove(key);
    }
    own.metadata.set("gemma3.mm.tokens_per_image", 256u32);
    let tokens = own
        .metadata
        .required::<&[String]>("tokenizer.ggml.tokens")
        .unwrap();
    own.metadata.set(
        "tokenizer.ggml.tokens",
        [tokens, &["<image_soft_token>".into()]].concat(),
    );
    assert_eq!(logits(&reopened(&own)), expected);
}

#[test]
fn the_smallest_gemma3_has_no_cap_on_its_logits() {
    const CAP: &str = "gemma3.final_logit_softcapping";
    let mut own = contents("gemma3");
    own.metadata.set("gemma3.block_count", 26u32);
    own.metadata.set(CAP, 30f32);
    assert!(reopened(&own).metadata.contains(CAP));
    own.metadata.set("tokenizer.ggml.add_padding_token", false);
    assert!(!reopened(&own).metadata.contains(CAP));
}

#[test]
fn tensors_have_other_names() {
    for (case, usual, name) in [
        (
            "gemma4_moe",
            "ffn_down_exps.scale",
            "ffn_gate_inp.per_expert_scale",
        ),
        ("qwen35", "ssm_dt.bias", "ssm_dt"),
        ("qwen3next", "ssm_dt.bias", "ssm_dt"),
    ] {
        let mut own = contents(case);
        rename_tensors(&mut own, usual, name);
        assert_eq!(logits(&reopened(&own)), logits(&contents(case)));
    }
}

#[test]
fn gpt_oss_has_another_name_and_at_first_alternated_its_experts_outputs() {
    let mut own = contents("gpt_oss");
    let expected = logits(&own);
    rename_architecture(&mut own, "gpt-oss", "gptoss");
    for name in ["rope.scaling.type", "expert_feed_forward_length"] {
        own.metadata.remove(&format!("gptoss.{name}")).unwrap();
    }
    for (usual, name) in [
        ("attn_output.weight", "attn_out.weight"),
        ("attn_output.bias", "attn_out.bias"),
        ("attn_sinks.weight", "attn_sinks"),
        ("post_attention_norm.weight", "ffn_norm.weight"),
    ] {
        rename_tensors(&mut own, usual, name);
    }
    assert_eq!(logits(&reopened(&own)), expected);

    for (part, axis) in [("weight", 1), ("bias", 0)] {
        let [gate, up] =
            ["gate", "up"].map(|role| remove(&mut own, &format!("blk.0.ffn_{role}_exps.{part}")));
        let mut dims = gate.dims().to_vec();
        let run = dims[..axis].iter().product();
        dims[axis] *= 2;
        let (gate, up) = (gate.to_f32(), up.to_f32());
        let pairs = gate.chunks(run).zip(up.chunks(run));
        let values: Vec<_> = pairs.flat_map(|(gate, up)| [gate, up].concat()).collect();
        add(
            &mut own,
            &format!("blk.0.ffn_gate_up_exps.{part}"),
            &dims,
            &values,
        );
    }
    assert_eq!(logits(&reopened(&own)), expected);
}

#[test]
fn nemotron_has_other_latent_projections_and_an_omni_name() {
    let mut own = contents("nemotron_bolt");
    let expected = logits(&own);
    rename_tensors(&mut own, "latent_down.weight", "latent_in.weight");
    rename_tensors(&mut own, "latent_up.weight", "latent_out.weight");
    own.metadata
        .remove("nemotron_h_moe.moe_latent_size")
        .unwrap();
    add(
        &mut own,
        "mtp.layers.0.mixer.experts.0.up_proj.weight",
        &[1],
        &[1.0],
    );
    assert_eq!(logits(&reopened(&own)), expected);

    rename_architecture(&mut own, "nemotron_h_moe", "nemotron_h_omni");
    own.metadata.set("nemotron_h_omni.audio.block_count", 2u32);
    add(&mut own, "a.blk.0.attn_q.weight", &[1], &[1.0]);
    assert_eq!(logits(&reopened(&own)), expected);
}

#[test]
fn glm_flash_has_another_name_and_swaps_its_sizes() {
    let mut own = converted("glm4_moe_lite");
    let expected = logits(&own);
    rename_architecture(&mut own, "deepseek2", "glm4moelite");
    for part in ["key", "value"] {
        let plain = format!("glm4moelite.attention.{part}_length");
        let latent = format!("{plain}_mla");
        let size = own.metadata.remove(&plain).unwrap();
        rename_key(&mut own, &latent, &plain);
        own.metadata.set(latent, size);
    }
    let own = reopened(&own);
    assert_eq!(logits(&own), expected);
    assert_eq!(own.metadata.required("tokenizer.ggml.pre"), Ok("glm4"));
}

#[test]
fn laguna_has_its_own_gate_and_rope_keys() {
    let mut own = converted("laguna");
    let expected = logits(&own);
    rename_tensors(&mut own, "attn_gate.weight", "attn_g.weight");
    for (usual, name) in [
        ("freq_base_swa", "swa.freq_base"),
        ("dimension_count_swa", "swa.dimension_count"),
        ("scaling.yarn_attn_factor", "scaling.attn_factor"),
    ] {
        rename_key(
            &mut own,
            &format!("laguna.rope.{usual}"),
            &format!("laguna.rope.{name}"),
        );
    }
    let layers: u32 = own.metadata.required("laguna.block_count").unwrap();
    let kinds: Vec<_> = (0..layers).map(|layer| u32::from(layer % 4 > 0)).collect();
    let keys: [(_, Value); 10] = [
        ("attention.layer_types", kinds.into()),
        ("attention.sink_enabled", false.into()),
        ("attention.gating_type", 1u32.into()),
        ("attention.qk_norm", true.into()),
        ("decoder_sparse_step", 1u32.into()),
        ("dense_layers", vec![0u32].into()),
        ("rope.partial_rotary_factor", 0.5f32.into()),
        ("rope.swa.partial_rotary_factor", 1f32.into()),
        ("rope.swa.scaling.type", "linear".into()),
        ("rope.swa.scaling.factor", 1f32.into()),
    ];
    own.metadata
        .extend(keys.map(|(name, value)| (format!("laguna.{name}"), value)));
    assert_eq!(logits(&reopened(&own)), expected);
}

#[test]
fn lfm2_misstates_its_width() {
    let mut own = converted("lfm2");
    let expected = logits(&own);
    rename_tensors(&mut own, "token_embd_norm.weight", "output_norm.weight");
    own.metadata.set("lfm2.feed_forward_length", 12_288u32);
    own.metadata.set("tokenizer.ggml.pre", "default");
    let own = reopened(&own);
    assert_eq!(logits(&own), expected);
    assert_eq!(own.metadata.required("tokenizer.ggml.pre"), Ok("lfm2"));
}

#[test]
fn mistral3_has_its_own_scaling_keys() {
    let mut own = converted("mistral3");
    let expected = logits(&own);
    for (usual, name) in [
        (
            "rope.scaling.yarn_log_multiplier",
            "rope.scaling.mscale_all_dim",
        ),
        ("attention.temperature_scale", "rope.scaling_beta"),
    ] {
        rename_key(
            &mut own,
            &format!("mistral3.{usual}"),
            &format!("mistral3.{name}"),
        );
    }
    own.metadata.set("mistral3.rope.scaling.mscale", 1f32);
    own.metadata.set("mistral3.image_token_index", 10u32);
    own.metadata.set("mistral3.spatial_merge_size", 2u32);
    own.metadata.set("tokenizer.ggml.pre", "default");
    add(&mut own, "mm.norm.weight", &[1], &[1.0]);
    let own = reopened(&own);
    assert_eq!(logits(&own), expected);
    assert_eq!(own.metadata.required("tokenizer.ggml.pre"), Ok("tekken"));
}

#[test]
fn embedding_gemma_is_called_gemma3() {
    let mut own = converted("gemma_embedding");
    let expected = logits(&own);
    rename_architecture(&mut own, "gemma-embedding", "gemma3");
    own.metadata.remove("gemma3.attention.causal");
    for (usual, name) in [
        ("dense_2", "dense.0"),
        ("dense_3", "dense.1"),
        ("output_norm", "norm"),
    ] {
        let tensor = remove(&mut own, &format!("{usual}.weight"));
        own.tensors.push(tensor.renamed(format!("{name}.weight")));
        for end in ["in", "out"] {
            own.metadata.remove(&format!("gemma3.{usual}_feat_{end}"));
        }
    }
    assert_eq!(logits(&reopened(&own)), expected);
}

#[test]
fn a_character_map_may_be_in_base64() {
    const KEY: &str = "tokenizer.ggml.precompiled_charsmap";
    let mut own = Contents::default();
    own.metadata.set("general.architecture", "bert");
    own.metadata.set(KEY, vec!["A", "P", "8", "="]);
    assert_eq!(reopened(&own).metadata.required(KEY), Ok(vec![0u8, 255]));
}

#[test]
fn experts_may_go_without_renormalising() {
    let mut own = contents("qwen3moe");
    own.metadata.set("qwen3moe.expert_weights_norm", false);
    let expected = logits(&own);
    rename_key(
        &mut own,
        "qwen3moe.expert_weights_norm",
        "qwen3moe.norm_top_k_prob",
    );
    assert_eq!(build(&own).unwrap().warnings.len(), 1);
    assert_eq!(logits(&reopened(&own)), expected);
}

#[test]
fn gemma_gets_a_bos_and_no_space() {
    let tokens = [("<bos>", 3), ("a", 1), ("▁", 1), ("▁a", 1)];
    for (architecture, pre) in [("gemma3", "default"), ("gemma4", "gemma4")] {
        assert_eq!(
            ids(
                architecture,
                &[("model", "llama"), ("pre", pre)],
                &tokens,
                &["▁ a"],
                "a a"
            ),
            [0, 1, 3]
        );
    }
}

#[test]
fn early_llama3_gets_its_pre_tokenizer() {
    let tokens = [
        ("<|begin_of_text|>", 3),
        ("<|start_header_id|>", 3),
        ("<|eot_id|>", 3),
        (".", 1),
        ("a", 1),
        (".a", 1),
    ];
    // Only Llama 3's pattern lets a word start with punctuation.
    for keys in [
        &[("model", "gpt2")][..],
        &[("model", "gpt2"), ("pre", "default")],
    ] {
        assert_eq!(ids("llama", keys, &tokens, &[". a"], ".a"), [0, 5]);
    }
}

#[test]
fn a_file_without_a_template_gets_its_familys() {
    const KEY: &str = "tokenizer.chat_template";
    for (architecture, layers, tokens, expected) in [
        ("qwen35moe", 40u32, "<tool_call>", Some("qwen3.5")),
        ("qwen35", 40, "a", None),
        ("qwen3next", 48, "<tool_call>", Some("qwen3")),
        ("nemotron_h_omni", 52, "<tool_call>", Some("nemotron3")),
        ("nemotron_h", 56, "<SPECIAL_10>", None),
        ("glm4moelite", 47, "[gMASK]", Some("glm-4.7")),
        ("lfm2moe", 24, "<|tool_call_start|>", Some("lfm2.5")),
        ("laguna", 40, "</assistant>", Some("laguna-xs")),
        ("laguna", 48, "</assistant>", Some("laguna-s")),
        ("mistral3", 40, "[SYSTEM_PROMPT]", Some("mistral-v7-tekken")),
        (
            "mistral3",
            40,
            "[SYSTEM_PROMPT] [ARGS]",
            Some("mistral-v11-tekken"),
        ),
        ("mistral3", 40, "[ARGS] [THINK]", Some("mistral-v13-tekken")),
    ] {
        let mut metadata = Metadata::from_iter([("general.architecture", architecture)]);
        metadata.set(format!("{architecture}.block_count"), layers);
        metadata.set("tokenizer.ggml.tokens", Vec::from_iter(tokens.split(' ')));
        let mut file = Contents {
            metadata,
            tensors: vec![],
        };
        assert_eq!(
            reopened(&file).metadata.optional(KEY).unwrap(),
            expected,
            "{architecture}"
        );
        file.metadata.set(KEY, "{{ 1 }}");
        assert_eq!(
            reopened(&file).metadata.optional(KEY).unwrap(),
            Some("{{ 1 }}")
        );
    }
}
