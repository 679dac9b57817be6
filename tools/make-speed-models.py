#!/usr/bin/env python3
"""Writes the benchmark's GGUF models, whose weights are random. They are for timing: their text is noise.

Needs `pip install gguf numpy`. The files load in guanaco and in llama.cpp.

  deltanet-Q8_0.gguf  0.6 GB  Qwen3.5's layout: 18 Gated DeltaNet layers and 6 of attention
  bolt-slice.gguf     2.2 GB  an eighth of Nemotron 3.5 Bolt: 5 Mamba-2 layers, 5 of experts and 1 of attention
  qwen4exp-cut.gguf   3.6 GB  4 layers of Qwen3.8-Flash-Next, with half its experts and a small n-gram table
  deepseek2-cut.gguf  2.0 GB  6 layers of GLM-4.7-Flash, the first of them dense
  lfm2moe-cut.gguf    1.6 GB  8 layers of LFM2-8B-A1B, the first of them dense

The cuts have their models' widths, and weight types like Q4_K_M's.
"""

import argparse
import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice, product
from pathlib import Path

import gguf
import numpy as np
from gguf import GGMLQuantizationType as WeightType
from numpy.typing import NDArray

VOCAB_SIZE = 50257
TINY_VOCAB_SIZE = 320
CONTEXT = 262144
CONV_KERNEL = 4
ATTENTION_INTERVAL = 4
E4M3_ONE = 0x38

# Each layer adds little to the residual stream. Otherwise all tokens grow alike and are routed to the same few experts,
# which stay in the CPU's cache and flatter the speed.
OUTPUT_GAIN = 0.15

# A list is an array of int32, and a tuple one of uint64.
Metadata = dict[str, bool | int | float | list[int] | tuple[int, ...]]


@dataclass(frozen=True)
class Tensor:
    """The shape is in numpy's order: a matrix is (outputs, inputs)."""

    name: str
    shape: tuple[int, ...]
    std: float
    mean: float = 0.0
    type: WeightType = WeightType.F32


def norm(name: str, *shape: int) -> Tensor:
    return Tensor(f"{name}.weight", shape, std=0.02, mean=1.0)


def matrix(name: str, *shape: int, type: WeightType = WeightType.Q8_0, gain: float = 1.0) -> Tensor:
    """Turns inputs of variance 1 into outputs whose standard deviation is `gain`."""
    return Tensor(f"{name}.weight", shape, std=gain / math.sqrt(shape[-1]), type=type)


def q4(name: str, *shape: int, gain: float = 1.0) -> Tensor:
    """Rows that do not divide into Q4_K's blocks are Q5_0, as llama.cpp makes them."""
    return matrix(name, *shape, type=WeightType.Q5_0 if shape[-1] % 256 else WeightType.Q4_K, gain=gain)


def untied(vocab_size: int, width: int, gain: float = 1.0) -> Iterator[Tensor]:
    yield Tensor("token_embd.weight", (vocab_size, width), std=1.0, type=WeightType.Q4_K)
    yield matrix("output", vocab_size, width, type=WeightType.Q6_K, gain=gain)


def swiglu(suffix: str, width: int, inner: int, *experts: int) -> Iterator[Tensor]:
    yield from (q4(f"ffn_{name}{suffix}", *experts, inner, width) for name in ("gate", "up"))
    yield q4(f"ffn_down{suffix}", *experts, width, inner, gain=OUTPUT_GAIN)


def routed(width: int, inner: int, experts: int, *, biased: bool) -> Iterator[Tensor]:
    yield matrix("ffn_gate_inp", experts, width, type=WeightType.F32)
    if biased:
        yield Tensor("exp_probs_b.bias", (experts,), std=0.001)
    yield from swiglu("_exps", width, inner, experts)


def delta_net_keys(key_heads: int, value_heads: int, head_size: int) -> Metadata:
    """What Qwen3.5 and Qwen3.8-Flash-Next share."""
    return {
        "full_attention_interval": ATTENTION_INTERVAL,
        "attention.layer_norm_rms_epsilon": 1e-6,
        "rope.freq_base": 1e7,
        "rope.dimension_count": 64,
        "rope.dimension_sections": [11, 11, 10, 0],
        "ssm.conv_kernel": CONV_KERNEL,
        "ssm.inner_size": value_heads * head_size,
        "ssm.state_size": head_size,
        "ssm.group_count": key_heads,
        "ssm.time_step_rank": value_heads,
    }


def recurrence(channels: int, decay_shape: tuple[int, ...]) -> Iterator[Tensor]:
    """The convolution and decay that Mamba-2 and DeltaNet share. A negative `ssm_a` keeps the state bounded."""
    yield matrix("ssm_conv1d", channels, CONV_KERNEL, type=WeightType.F32)
    yield Tensor("ssm_dt.bias", decay_shape[:1], std=0.1, mean=-3.0)
    yield Tensor("ssm_a", decay_shape, std=0.1, mean=-1.0)


@dataclass(frozen=True)
class DeltaNet:
    architecture = "qwen35"

    layers: int = 24
    width: int = 1024
    ffn_width: int = 3584
    heads: int = 8
    kv_heads: int = 2
    head_size: int = 256
    delta_heads: int = 16
    delta_head_size: int = 128

    def metadata(self) -> Metadata:
        return delta_net_keys(self.delta_heads, self.delta_heads, self.delta_head_size) | {
            "feed_forward_length": self.ffn_width,
            "attention.head_count_kv": self.kv_heads,
        }

    def ends(self, vocab_size: int) -> Iterator[Tensor]:
        # Tied: the embeddings are the output matrix too.
        yield matrix("token_embd", vocab_size, self.width)
        yield norm("output_norm", self.width)

    def layer(self, index: int) -> Iterator[Tensor]:
        yield norm("attn_norm", self.width)
        if (index + 1) % ATTENTION_INTERVAL == 0:
            queries = self.heads * self.head_size
            # The query projection holds the output gate too.
            yield matrix("attn_q", 2 * queries, self.width)
            yield from (matrix(name, self.kv_heads * self.head_size, self.width) for name in ("attn_k", "attn_v"))
            yield from (norm(name, self.head_size) for name in ("attn_q_norm", "attn_k_norm"))
            yield matrix("attn_output", self.width, queries)
        else:
            inner = self.delta_heads * self.delta_head_size
            yield matrix("attn_qkv", 3 * inner, self.width)
            yield matrix("attn_gate", inner, self.width)
            yield from (matrix(name, self.delta_heads, self.width) for name in ("ssm_alpha", "ssm_beta"))
            yield from recurrence(3 * inner, (self.delta_heads,))
            yield norm("ssm_norm", self.delta_head_size)
            yield matrix("ssm_out", self.width, inner)
        yield norm("post_attention_norm", self.width)
        yield from (matrix(name, self.ffn_width, self.width) for name in ("ffn_gate", "ffn_up"))
        yield matrix("ffn_down", self.width, self.ffn_width)


@dataclass(frozen=True)
class BoltSlice:
    """Unlike in Bolt, every MoE layer has the same expert count, so that any llama.cpp with Nemotron-H loads it."""

    architecture = "nemotron_h_moe"
    top_k = 9

    pattern: str = "MEMEM*EMEME"  # Mamba-2, experts, or attention
    width: int = 4096
    heads: int = 32
    kv_heads: int = 2
    head_size: int = 128
    mamba_heads: int = 128
    mamba_head_size: int = 64
    mamba_groups: int = 8
    state_size: int = 128
    experts: int = 240
    expert_width: int = 2048
    shared_expert_width: int = 5376
    latent_width: int = 1024

    @property
    def layers(self) -> int:
        return len(self.pattern)

    def metadata(self) -> Metadata:
        return {
            # These two arrays tell a loader each layer's kind.
            "attention.head_count_kv": [self.kv_heads if kind == "*" else 0 for kind in self.pattern],
            "feed_forward_length": [self.expert_width if kind == "E" else 0 for kind in self.pattern],
            "attention.layer_norm_rms_epsilon": 1e-5,
            "attention.layer_norm_epsilon": 1e-5,
            "rope.dimension_count": self.head_size,
            "ssm.conv_kernel": CONV_KERNEL,
            "ssm.inner_size": self.mamba_heads * self.mamba_head_size,
            "ssm.state_size": self.state_size,
            "ssm.group_count": self.mamba_groups,
            "ssm.time_step_rank": self.mamba_heads,
            "moe_latent_size": self.latent_width,
            "expert_count": self.experts,
            "expert_used_count": self.top_k,
            "expert_feed_forward_length": self.expert_width,
            "expert_shared_count": 1,
            "expert_shared_feed_forward_length": self.shared_expert_width,
            "expert_gating_func": int(gguf.ExpertGatingFuncType.SIGMOID),
            "expert_weights_norm": True,
            "expert_weights_scale": 5.0,
        }

    def ends(self, vocab_size: int) -> Iterator[Tensor]:
        yield Tensor("token_embd.weight", (vocab_size, self.width), std=1.0, type=WeightType.Q8_0)
        yield norm("output_norm", self.width)
        yield matrix("output", vocab_size, self.width)

    def layer(self, index: int) -> Iterator[Tensor]:
        yield norm("attn_norm", self.width)
        yield from {"M": self.mamba, "E": self.moe, "*": self.attention}[self.pattern[index]]()

    def mamba(self) -> Iterator[Tensor]:
        inner = self.mamba_heads * self.mamba_head_size
        channels = inner + 2 * self.mamba_groups * self.state_size
        yield matrix("ssm_in", inner + channels + self.mamba_heads, self.width, type=WeightType.NVFP4)
        yield from recurrence(channels, (self.mamba_heads, 1))
        yield Tensor("ssm_conv1d.bias", (channels,), std=0.02)
        yield Tensor("ssm_d", (self.mamba_heads, 1), std=0.02, mean=1.0)
        yield norm("ssm_norm", self.mamba_groups, inner // self.mamba_groups)
        yield matrix("ssm_out", self.width, inner, type=WeightType.NVFP4, gain=OUTPUT_GAIN)

    def moe(self) -> Iterator[Tensor]:
        two_bit, gain = WeightType.IQ2_XXS, OUTPUT_GAIN
        yield matrix("ffn_gate_inp", self.experts, self.width, type=WeightType.F32)
        yield Tensor("exp_probs_b.bias", (self.experts,), std=0.001)
        yield matrix("ffn_latent_down", self.latent_width, self.width)
        yield matrix("ffn_up_exps", self.experts, self.expert_width, self.latent_width, type=two_bit)
        yield matrix("ffn_down_exps", self.experts, self.latent_width, self.expert_width, type=two_bit, gain=gain)
        yield matrix("ffn_latent_up", self.width, self.latent_width, gain=gain)
        yield matrix("ffn_up_shexp", self.shared_expert_width, self.width, type=two_bit)
        yield matrix("ffn_down_shexp", self.width, self.shared_expert_width, type=two_bit, gain=gain)

    def attention(self) -> Iterator[Tensor]:
        queries = self.heads * self.head_size
        yield matrix("attn_q", queries, self.width)
        yield from (matrix(name, self.kv_heads * self.head_size, self.width) for name in ("attn_k", "attn_v"))
        yield matrix("attn_output", self.width, queries, gain=OUTPUT_GAIN)


@dataclass(frozen=True)
class Qwen4Exp:
    architecture = "qwen4exp"
    streams = 4
    top_k = 10
    index_heads = 4
    index_head_size = 128
    index_block = 4
    ngram_layer = 1
    ngram_multipliers = (23703573157769, 20109073645365, 8052911324071)
    ngram_heads = 16

    layers: int = 4
    width: int = 2560
    low_rank: int = 320
    heads: int = 24
    kv_heads: int = 2
    head_size: int = 256
    index_budget: int = 2048
    delta_key_heads: int = 16
    delta_heads: int = 48
    delta_head_size: int = 128
    experts: int = 256
    expert_width: int = 640
    ngram_rows: int = 50021  # for each head

    def has_attention(self, index: int) -> bool:
        return (index + 1) % ATTENTION_INTERVAL == 0

    def metadata(self) -> Metadata:
        return delta_net_keys(self.delta_key_heads, self.delta_heads, self.delta_head_size) | {
            "attention.head_count_kv": self.kv_heads,
            "attention.indexer.head_count": self.index_heads,
            "attention.indexer.key_length": self.index_head_size,
            "attention.indexer.top_k": self.index_budget,
            "attention.compress_ratios": [self.index_block * self.has_attention(n) for n in range(self.layers)],
            "hyper_connection.count": self.streams,
            "hyper_connection.low_rank": self.low_rank,
            "expert_count": self.experts,
            "expert_used_count": self.top_k,
            "expert_feed_forward_length": self.expert_width,
            "expert_shared_feed_forward_length": self.expert_width,
            "embedding_length_per_layer_input": self.width // self.ngram_heads,
            "ple.layers": [self.ngram_layer],
            "ple.ngram_size": len(self.ngram_multipliers),
            "ple.heads_per_ngram": self.ngram_heads // (len(self.ngram_multipliers) - 1),
            "ple.conv_kernel": CONV_KERNEL,
            "ple.eos_token_id": 0,
            "ple.layer_multipliers": self.ngram_multipliers,
            "ple.head_offsets": tuple(head * self.ngram_rows for head in range(self.ngram_heads)),
            "ple.head_vocab_sizes": (self.ngram_rows,) * self.ngram_heads,
        }

    def ends(self, vocab_size: int) -> Iterator[Tensor]:
        # The last mix of the streams halves them.
        yield from untied(vocab_size, self.width, gain=2.0)
        yield from self.mixer("output_hc", "down", self.low_rank)
        shape = (self.ngram_heads * self.ngram_rows, self.width // self.ngram_heads)
        yield Tensor("per_layer_token_embd.weight", shape, std=1.0, type=WeightType.Q8_0)

    def mixer(self, stem: str, down: str, outputs: int) -> Iterator[Tensor]:
        yield norm(f"{stem}_norm", self.streams * self.width)
        yield q4(f"{stem}_{down}", outputs, self.streams * self.width)
        yield q4(f"{stem}_up", self.streams * self.width, self.low_rank)

    def layer(self, index: int) -> Iterator[Tensor]:
        for stem in ("hc_attn", "hc_ffn"):
            yield from self.mixer(stem, "down_inject", self.low_rank + self.streams)
        if index == self.ngram_layer:
            yield from self.ngrams()
        yield from self.attention() if self.has_attention(index) else self.delta_net()
        yield from routed(self.width, self.expert_width, self.experts, biased=False)
        yield matrix("ffn_gate_inp_shexp", self.width, type=WeightType.F32)
        yield from swiglu("_shexp", self.width, self.expert_width)

    def ngrams(self) -> Iterator[Tensor]:
        wide = self.streams * self.width
        yield q4("ple_key", wide, self.width)
        yield q4("ple_value", self.width, self.width, gain=OUTPUT_GAIN)
        yield from (norm(f"ple_norm_{name}", wide) for name in ("key", "query", "conv"))
        yield matrix("ple_conv1d", wide, CONV_KERNEL, type=WeightType.F32, gain=OUTPUT_GAIN)

    def attention(self) -> Iterator[Tensor]:
        queries = self.heads * self.head_size
        yield q4("attn_q", 2 * queries, self.width)
        yield from (q4(name, self.kv_heads * self.head_size, self.width) for name in ("attn_k", "attn_v"))
        yield from (norm(name, self.head_size) for name in ("attn_q_norm", "attn_k_norm"))
        yield q4("attn_output", self.width, queries, gain=OUTPUT_GAIN)
        yield q4("indexer.q_proj", self.index_heads * self.index_head_size, self.width)
        yield q4("indexer.k_proj", self.index_head_size, self.width)
        yield from (norm(name, self.index_head_size) for name in ("indexer.q_norm", "indexer.k_norm"))

    def delta_net(self) -> Iterator[Tensor]:
        inner = self.delta_heads * self.delta_head_size
        channels = 2 * self.delta_key_heads * self.delta_head_size + inner
        yield q4("attn_qkv_gate", channels + inner, self.width)
        yield q4("ssm_beta_alpha", 2 * self.delta_heads, self.width)
        yield from recurrence(channels, (self.delta_heads,))
        yield norm("ssm_norm", self.delta_head_size)
        yield q4("ssm_out", self.width, inner, gain=OUTPUT_GAIN)


@dataclass(frozen=True)
class DeepSeek2:
    architecture = "deepseek2"
    rope_size = 64

    layers: int = 6
    width: int = 2048
    ffn_width: int = 10240
    heads: int = 20
    head_size: int = 256
    query_rank: int = 768
    latent_size: int = 512
    experts: int = 64
    expert_width: int = 1536

    def metadata(self) -> Metadata:
        return sigmoid_router_keys(self) | {
            "attention.head_count_kv": 1,
            "attention.key_length": self.latent_size + self.rope_size,
            "attention.value_length": self.latent_size,
            "attention.key_length_mla": self.head_size,
            "attention.value_length_mla": self.head_size,
            "attention.q_lora_rank": self.query_rank,
            "attention.kv_lora_rank": self.latent_size,
            "rope.dimension_count": self.rope_size,
            "expert_shared_count": 1,
            "expert_weights_norm": True,
            "expert_weights_scale": 1.8,
        }

    def ends(self, vocab_size: int) -> Iterator[Tensor]:
        yield from untied(vocab_size, self.width)
        yield norm("output_norm", self.width)

    def layer(self, index: int) -> Iterator[Tensor]:
        yield from (norm(name, self.width) for name in ("attn_norm", "ffn_norm"))
        yield q4("attn_q_a", self.query_rank, self.width)
        yield norm("attn_q_a_norm", self.query_rank)
        yield q4("attn_q_b", self.heads * self.head_size, self.query_rank)
        yield q4("attn_kv_a_mqa", self.latent_size + self.rope_size, self.width)
        yield norm("attn_kv_a_norm", self.latent_size)
        yield q4("attn_k_b", self.heads, self.latent_size, self.head_size - self.rope_size)
        yield q4("attn_v_b", self.heads, self.head_size, self.latent_size)
        yield q4("attn_output", self.width, self.heads * self.head_size, gain=OUTPUT_GAIN)
        yield from dense_then_routed(self, index)
        if index > 0:
            yield from swiglu("_shexp", self.width, self.expert_width)


@dataclass(frozen=True)
class Lfm2Moe:
    architecture = "lfm2moe"
    head_size = 64
    conv_taps = 3

    pattern: str = "CC*CCC*C"  # convolution or attention
    width: int = 2048
    ffn_width: int = 7168
    kv_heads: int = 8
    experts: int = 32
    expert_width: int = 1792

    @property
    def layers(self) -> int:
        return len(self.pattern)

    @property
    def heads(self) -> int:
        return self.width // self.head_size

    def metadata(self) -> Metadata:
        return sigmoid_router_keys(self) | {
            "attention.head_count_kv": [self.kv_heads if kind == "*" else 0 for kind in self.pattern],
            "shortconv.l_cache": self.conv_taps,
        }

    def ends(self, vocab_size: int) -> Iterator[Tensor]:
        yield from untied(vocab_size, self.width)
        # Despite its name, this is the output norm.
        yield norm("token_embd_norm", self.width)

    def layer(self, index: int) -> Iterator[Tensor]:
        yield from (norm(name, self.width) for name in ("attn_norm", "ffn_norm"))
        if self.pattern[index] == "*":
            yield q4("attn_q", self.width, self.width)
            yield from (q4(name, self.kv_heads * self.head_size, self.width) for name in ("attn_k", "attn_v"))
            yield from (norm(name, self.head_size) for name in ("attn_q_norm", "attn_k_norm"))
            yield q4("attn_output", self.width, self.width, gain=OUTPUT_GAIN)
        else:
            yield q4("shortconv.in_proj", 3 * self.width, self.width)
            yield matrix("shortconv.conv", self.width, self.conv_taps, type=WeightType.F32)
            yield q4("shortconv.out_proj", self.width, self.width, gain=OUTPUT_GAIN)
        yield from dense_then_routed(self, index)


def sigmoid_router_keys(shape: DeepSeek2 | Lfm2Moe) -> Metadata:
    """What GLM-4.7-Flash and LFM2-8B-A1B share."""
    return {
        "attention.layer_norm_rms_epsilon": 1e-5,
        "rope.freq_base": 1e6,
        "feed_forward_length": shape.ffn_width,
        "leading_dense_block_count": 1,
        "expert_count": shape.experts,
        "expert_used_count": 4,
        "expert_feed_forward_length": shape.expert_width,
        "expert_gating_func": int(gguf.ExpertGatingFuncType.SIGMOID),
    }


def dense_then_routed(shape: DeepSeek2 | Lfm2Moe, index: int) -> Iterator[Tensor]:
    if index == 0:
        return swiglu("", shape.width, shape.ffn_width)
    return routed(shape.width, shape.expert_width, shape.experts, biased=True)


Shape = DeltaNet | BoltSlice | Qwen4Exp | DeepSeek2 | Lfm2Moe

FULL: dict[str, Shape] = {
    "deltanet-Q8_0": DeltaNet(),
    "bolt-slice": BoltSlice(),
    "qwen4exp-cut": Qwen4Exp(),
    "deepseek2-cut": DeepSeek2(),
    "lfm2moe-cut": Lfm2Moe(),
}
TINY: dict[str, Shape] = {
    "deltanet-Q8_0": DeltaNet(layers=4, width=128, ffn_width=256, heads=2, kv_heads=1, delta_heads=2),
    "bolt-slice": BoltSlice(
        pattern="ME*",
        width=256,
        heads=2,
        mamba_heads=8,
        mamba_groups=2,
        experts=12,
        expert_width=256,
        shared_expert_width=256,
        latent_width=256,
    ),
    "qwen4exp-cut": Qwen4Exp(
        width=512,
        low_rank=32,
        heads=2,
        kv_heads=1,
        index_budget=16,
        delta_key_heads=1,
        delta_heads=2,
        experts=12,
        expert_width=32,
        ngram_rows=101,
    ),
    "deepseek2-cut": DeepSeek2(layers=2, width=256, ffn_width=256, heads=2, query_rank=64, experts=6, expert_width=64),
    "lfm2moe-cut": Lfm2Moe(pattern="C*C", width=256, ffn_width=256, kv_heads=2, experts=6, expert_width=64),
}


def random_blocks(rng: np.random.Generator, type: WeightType, count: int, scale: float) -> NDArray[np.uint8]:
    """Any bytes are valid codes, so nothing needs quantising. Only a block's scales must be set."""
    blocks = rng.integers(0, 256, (count, gguf.GGML_QUANT_SIZES[type][1]), dtype=np.uint8)
    if type == WeightType.Q8_0:
        # No quantiser writes -128, and kernels that negate codes get it wrong.
        codes = blocks.view(np.int8)
        np.maximum(codes, -127, out=codes)
    if type == WeightType.NVFP4:
        blocks[:, :4] = E4M3_ONE
    elif type == WeightType.Q4_K:
        # The second factor is that of the minimums, which then cancel the mean code of 7.5.
        blocks[:, :4] = np.array([scale, 7.5 * scale], "<f2").view(np.uint8)
    elif type == WeightType.Q6_K:
        blocks[:, -2:] = np.array([scale], "<f2").view(np.uint8)
    else:
        blocks[:, :2] = np.array([scale], "<f2").view(np.uint8)
    return blocks


def scale_of(tensor: Tensor) -> float:
    """The scale that gives random codes the tensor's standard deviation."""
    sample = random_blocks(np.random.default_rng(0), tensor.type, 256, scale=1.0)
    return tensor.std / float(gguf.dequantize(sample, tensor.type).std())


def values(rng: np.random.Generator, tensor: Tensor) -> NDArray[np.float32] | NDArray[np.uint8]:
    if tensor.type == WeightType.F32:
        return rng.normal(tensor.mean, tensor.std, tensor.shape).astype(np.float32)
    count = math.prod(tensor.shape) // gguf.GGML_QUANT_SIZES[tensor.type][0]
    return random_blocks(rng, tensor.type, count, scale_of(tensor))


def named_tensors(shape: Shape, vocab_size: int) -> Iterator[tuple[str, Tensor]]:
    yield from ((tensor.name, tensor) for tensor in shape.ends(vocab_size))
    for index in range(shape.layers):
        for tensor in shape.layer(index):
            yield f"blk.{index}.{tensor.name}", tensor
            if tensor.type == WeightType.NVFP4:
                # Its blocks' scales are 8-bit floats, too coarse for small weights. The scale is a tensor instead.
                scale = Tensor(tensor.name.removesuffix("weight") + "scale", (1,), std=0.0, mean=scale_of(tensor))
                yield f"blk.{index}.{scale.name}", scale


def add_tokenizer(writer: gguf.GGUFWriter, vocab_size: int) -> None:
    """Byte-level BPE: every byte, as many pairs of bytes as fit, and an end token."""
    visible = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
    # Such a vocabulary spells the other bytes with the code points from 256 up.
    alphabet = [chr(code) for code in [*visible, *range(256, 512 - len(visible))]]
    pairs = list(islice(product(alphabet, repeat=2), vocab_size - len(alphabet) - 1))
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("gpt-2")
    writer.add_token_list([*alphabet, *map("".join, pairs), "<|endoftext|>"])
    writer.add_token_types([gguf.TokenType.NORMAL] * (vocab_size - 1) + [gguf.TokenType.CONTROL])
    writer.add_token_merges([" ".join(pair) for pair in pairs])
    writer.add_bos_token_id(vocab_size - 1)
    writer.add_eos_token_id(vocab_size - 1)


def add_metadata(writer: gguf.GGUFWriter, shape: Shape) -> None:
    common: Metadata = {
        "block_count": shape.layers,
        "context_length": CONTEXT,
        "embedding_length": shape.width,
        "attention.head_count": shape.heads,
        "attention.key_length": shape.head_size,
        "attention.value_length": shape.head_size,
    }
    adders = {bool: writer.add_bool, int: writer.add_uint32, float: writer.add_float32, list: writer.add_array}
    for name, value in (common | shape.metadata()).items():
        key = f"{shape.architecture}.{name}"
        if isinstance(value, tuple):
            writer.add_key_value(key, list(value), gguf.GGUFValueType.ARRAY, gguf.GGUFValueType.UINT64)
        else:
            adders[type(value)](key, value)


def write(path: Path, shape: Shape, vocab_size: int) -> None:
    """Writes the header and then one tensor at a time, so that the model is never in memory whole."""
    writer = gguf.GGUFWriter(path, shape.architecture)
    add_metadata(writer, shape)
    add_tokenizer(writer, vocab_size)
    tensors = dict(named_tensors(shape, vocab_size))
    for name, tensor in tensors.items():
        size = math.prod(gguf.quant_shape_to_byte_shape(tensor.shape, tensor.type))
        writer.add_tensor_info(name, tensor.shape, np.dtype(np.float32), size, raw_dtype=tensor.type)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    rng = np.random.default_rng(0)
    for tensor in tensors.values():
        writer.write_tensor_data(values(rng, tensor))
    writer.close()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, help="where to write the files")
    parser.add_argument("--only", choices=FULL, help="write this model alone")
    parser.add_argument("--tiny", action="store_true", help="the same layouts in a few MB, for tests")
    args = parser.parse_args()

    shapes, vocab_size = (TINY, TINY_VOCAB_SIZE) if args.tiny else (FULL, VOCAB_SIZE)
    try:
        args.folder.mkdir(parents=True, exist_ok=True)
        for name in [args.only] if args.only else shapes:
            path = args.folder / f"{name}.gguf"
            write(path, shapes[name], vocab_size)
            print(path)
    except OSError as error:
        parser.exit(1, f"cannot write to {args.folder}: {error}\n")


if __name__ == "__main__":
    main()
