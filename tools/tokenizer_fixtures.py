"""Writes crates/tokenizer/tests/fixtures: tiny tokenizers, and the ids that their own libraries give.

Needs the packages `tokenizers`, `sentencepiece` and `tiktoken`. The byte-level cases share a vocabulary that was
trained on the test texts without splitting them. Its merges cross every kind of boundary, so a missing cut changes
the ids as surely as an extra one.
"""

import argparse
import base64
import io
import json
import random
import tempfile
from pathlib import Path
from typing import Any

import sentencepiece
import tiktoken
from sentencepiece.sentencepiece_model_pb2 import ModelProto
from tokenizers import Regex, Tokenizer, models, normalizers, pre_tokenizers, processors, trainers

Json = dict[str, Any]

FIXTURES = Path(__file__).resolve().parent.parent / "crates/tokenizer/tests/fixtures"
SPECIAL = ["<unk>", "<s>", "<|im_end|>"]

TEXTS = [
    "",
    " ",
    "The herd's at the river; they'LL cross, I'M sure. We've 1234567 steps, 3.14 km and ½ a day²!",
    "  fn parseHTTPBody(x: &str) -> u8 {\r\n\t\treturn a//b + `c` | $d;\n\n  \n}/\n/  12  \n   ",
    "Über naïve Straßen, cafe\u0301 et Vie\u0302\u0323t; ǅungla it'ſ İstanbul",
    "Гуанако пьёт воду. Το νερό ΕΙΝΑΙ κρύο. الماء بارد، ١٢٣٤ המים קרים",
    "पानी ठंडा है। น้ำเย็นมาก தண்ணீர் 물이 차갑다 \u1112\u1161\u11ab",
    "河水很冷，１２３个人。川のミズは冷たい！\u3000\u3000日A本b",
    "🦙👩\u200d🔬 🇨🇱\ufe0f a\u00a0\u00a0b\u2028\u0085c\x00\x1f\ufffd\u00ad ▁x",
    "a  \r\r\n\r\n  b.\n\n c \n12345 1234,12 The's漢字Ab \x1f \u0085",
    "<s>one <|im_end|> two<|im_end|><|im_end <tool> x<tool>y" + " long" + "a" * 101,
]
ATOMS = [
    *"aZéßЖ日の물पि\u0301ǅʰ19½١'.,/!$`(。🦙\t\r\u00a0\u3000",
    " ",
    " ",
    "  ",
    "\n",
    "\n",
    "'s",
    "'RE",
    "The",
    "123",
]

CONTRACTIONS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
SPACES = r"|\s*[\r\n]+|\s+(?!\S)|\s+"
UPPER = r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]"
LOWER = r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
WORDS = CONTRACTIONS + r"|[^\r\n\p{L}\p{N}]?\p{L}+"
LLAMA3 = WORDS + r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*" + SPACES
QWEN2 = WORDS + r"|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*" + SPACES
QWEN35 = CONTRACTIONS + r"|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*" + SPACES
MINICPM5 = WORDS + r"|\p{N}+| ?[^\s\p{L}\p{N}]+[\r\n]*" + SPACES
SEED_CODER = WORDS + r"|\p{N}{1}| ?[^\s\p{L}\p{N}\r\n]+" + SPACES
TEKKEN = rf"{UPPER}*{LOWER}+|{UPPER}+{LOWER}*" + r"|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*" + SPACES
GPT4O = (
    rf"{UPPER}*{LOWER}+{CONTRACTIONS}?|{UPPER}+{LOWER}*{CONTRACTIONS}?"
    r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*" + SPACES
)
TEKKEN_NUM3 = TEKKEN.replace(r"|\p{N}|", r"|\p{N}{1,3}(?=(?:\p{N}{3})*(?!\p{N}))|\p{N}{1,2}|")
KIMI = r"[\p{Han}]+|" + GPT4O.replace(r"\p{M}]", r"\p{M}&&[^\p{Han}]]").replace(r"[\r\n/]", r"[\r\n]")
LFM2 = (
    r"'(?i:[sdmt]|ll|ve|re)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]|\s+(?!\S)|\s"
)
# A few rules of each shape that SentencePiece's own character maps have.
CHARACTER_MAP = {
    **dict.fromkeys("\t\n\r\u00a0\u3000\u200d\ufffd▁", " "),
    **{"\x1f": "", "½": "1\u20442", "²": "2", "１": "1", "，": ",", "ǅ": "Dž", "ſ": "s", "ʰ": "h"},
    **{"e\u0301": "é", "e\u0302": "ê", "e\u0302\u0323": "ệ", "\u1112\u1161\u11ab": "한"},
}
BAILING = (
    r"'(?i:[sdmt]|ll|ve|re)|[^\r\n\p{L}\p{N}]?+\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]++[\r\n]*"
    r"|\s*[\r\n]|\s+(?!\S)|\s+"
)
BLOOM = r" ?[^(\s|[.,!?…。，、।۔،])]+"
DEEPSEEK_V3 = (
    r"""[!"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+"""
    r"| ?[\p{P}\p{S}]+[\r\n]*" + SPACES
)
DEEPSEEK_CJK = "[\u4e00-\u9fa5\u0800-\u4e00\uac00-\ud7ff]+"
DEEPSEEK_PUNCTUATION = "\\s?[!-/:-~\uff01-\uff0f\uff1a-\uff5e\u2018-\u201f\u3000-\u3002]+"
DEEPSEEK_CASED = (
    "A-Za-z\u00b5\u00c0-\u00d6\u00d8-\u00f6\u00f8-\u01ba\u01bc-\u01bf\u01c4-\u0293\u0295-\u02af"
    "\u0370-\u0373\u0376\u0377\u037b-\u037d\u037f\u0386\u0388-\u038a\u038c\u038e-\u03a1\u03a3-\u03f5"
    "\u03f7-\u0481\u048a-\u052f\u0531-\u0556\u10a0-\u10c5\u13a0-\u13f5\u13f8-\u13fd\u1c90-\u1cba"
    "\u1cbd-\u1cbf\u1d00-\u1d2b\u1d6b-\u1d77\u1d79-\u1d9a\u1e00-\u1f15\u1f18-\u1f1d\u1f20-\u1f45"
    "\u1f48-\u1f4d\u1f50-\u1f57\u1f59\u1f5b\u1f5d\u1f5f-\u1f7d\u1f80-\u1fb4\u1fb6-\u1fbc\u1fbe"
    "\u1fc2-\u1fc4\u1fc6-\u1fcc\u1fd0-\u1fd3\u1fd6-\u1fdb\u1fe0-\u1fec\u1ff2-\u1ff4\u1ff6-\u1ffc\u2102"
    "\u2107\u210a-\u2113\u2115\u2119-\u211d\u2124\u2126\u2128\u212a-\u212d\u212f-\u2134\u2139"
    "\u213c-\u213f\u2145-\u2149\u214e\u2183\u2184\u2c00-\u2c7b\u2c7e-\u2ce4\u2ceb-\u2cee\u2cf2\u2cf3"
    "\ua640-\ua66d\ua680-\ua69b\ua722-\ua76f\ua771-\ua787\ua78b-\ua78e\uab70-\uabbf\ufb00-\ufb06"
    "\ufb13-\ufb17\uff21-\uff3a\uff41-\uff5a\U00010400-\U0001044f\U000104b0-\U000104d3"
    "\U000104d8-\U000104fb\U00010c80-\U00010cb2\U00010cc0-\U00010cf2\U000118a0-\U000118df"
    "\U0001e900-\U0001e943"
)


def splits(*patterns: str) -> list[Any]:
    """The given patterns, then the mapping to bytes."""
    steps = [pre_tokenizers.Split(Regex(pattern), "isolated") for pattern in patterns]
    return [*steps, pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)]


def byte_level_presets() -> dict[str, tuple[list[Any], set[str]]]:
    """Each pre-tokenizer's steps and options."""
    gpt2 = pre_tokenizers.ByteLevel(add_prefix_space=False)
    digit = pre_tokenizers.Digits(individual_digits=True)
    falcon = [pre_tokenizers.Punctuation("contiguous"), gpt2, pre_tokenizers.Digits()]
    lines = pre_tokenizers.Split(Regex(r"(?:\r?\n)+(?!\r?\n)"), "merged_with_next")
    cased = rf"\s?[{DEEPSEEK_CASED}]+"
    return {
        "gpt-2": ([gpt2], set()),
        "olmo": ([gpt2], {"nfc"}),
        "smollm": ([digit, gpt2], set()),
        "command-r": ([digit, gpt2], {"nfc"}),
        "llama-bpe": (splits(LLAMA3), {"ignore_merges"}),
        "dbrx": ([pre_tokenizers.Split(Regex(LLAMA3), "removed", invert=True), *splits()], set()),
        "qwen2": (splits(QWEN2), {"nfc"}),
        "stablelm2": (splits(BAILING), set()),
        "qwen35": (splits(QWEN35), {"nfc"}),
        "tekken": (splits(TEKKEN), {"ignore_merges"}),
        "tekken-num3": (splits(TEKKEN_NUM3), {"ignore_merges"}),
        "kimi-k2": (splits(KIMI), {"ignore_merges"}),
        "laguna": ([lines, *splits(QWEN2)], set()),
        "dbrx, as LFM spells it": (splits(LFM2), set()),
        "gpt-4o": (splits(GPT4O), {"ignore_merges"}),
        "minicpm5": (splits(r"\p{N}{1,3}", MINICPM5), {"ignore_merges"}),
        "seed-coder": (splits(SEED_CODER), {"nfc"}),
        "bloom": (splits(BLOOM), set()),
        "viking": (splits(BLOOM, r"\p{N}"), set()),
        "deepseek-coder": (splits("[\r\n]", r"\s?\p{L}+", r"\s?\p{P}+", DEEPSEEK_CJK, r"\p{N}"), set()),
        "deepseek-llm": (splits("[\r\n]", cased, DEEPSEEK_PUNCTUATION, r"\s+$", DEEPSEEK_CJK, r"\p{N}"), set()),
        "deepseek-v3": (splits(r"\p{N}{1,3}", "[\u4e00-\u9fa5\u3040-\u309f\u30a0-\u30ff]+", DEEPSEEK_V3), set()),
        "falcon": ([*falcon, pre_tokenizers.Split(Regex("[0-9][0-9][0-9]"), "isolated")], set()),
    }


class Suite:
    """Collects tokenizers with their ids, storing each distinct model once."""

    def __init__(self, texts: list[str]) -> None:
        self.texts = texts
        self.corpus = [text.replace("<", "") for text in texts]
        self.models: list[Json] = []
        self.cases: list[Json] = []

    def add(self, name: str, tokenizer: Tokenizer, **expected: str) -> None:
        tokenizer.add_special_tokens(SPECIAL)
        description = json.loads(tokenizer.to_str())
        model = description.pop("model")
        description["model"] = {"ignore_merges": model.pop("ignore_merges", False)}
        if model not in self.models:
            self.models.append(model)
        ids = [tokenizer.encode(text).ids for text in self.texts]
        case = {"name": name, "model": self.models.index(model), "tokenizer": description, "ids": ids}
        self.cases.append(case | expected)

    def train_bpe(self, tokenizer: Tokenizer, corpus: list[str], **options: Any) -> Tokenizer:
        trainer = trainers.BpeTrainer(vocab_size=len(self.texts) * 25, show_progress=False, **options)
        tokenizer.train_from_iterator(corpus, trainer)
        return tokenizer

    def train_byte_level(self, steps: list[Any]) -> Tokenizer:
        tokenizer = Tokenizer(models.BPE())
        tokenizer.pre_tokenizer = pre_tokenizers.Sequence(steps)
        alphabet = pre_tokenizers.ByteLevel.alphabet()
        return self.train_bpe(tokenizer, self.corpus, initial_alphabet=alphabet, max_token_length=8)

    def add_byte_level(self) -> None:
        unsplit = json.loads(self.train_byte_level(splits()).to_str())
        # No merge forms this word, so only ignore_merges finds it.
        unsplit["model"]["vocab"].setdefault("ĠStraÃŁen", len(unsplit["model"]["vocab"]))
        for name, (steps, options) in byte_level_presets().items():
            # Falcon has a step that guanaco skips because no merge trained with it crosses its cuts.
            tokenizer = self.train_byte_level(steps) if name == "falcon" else Tokenizer.from_str(json.dumps(unsplit))
            tokenizer.pre_tokenizer = pre_tokenizers.Sequence(steps)
            tokenizer.model.ignore_merges = "ignore_merges" in options
            if "nfc" in options:
                tokenizer.normalizer = normalizers.NFC()
            tokenizer.add_tokens(["<tool>"])
            self.add(name, tokenizer, pre=name.split(",")[0])

    def add_space_marked(self) -> None:
        mark = normalizers.Replace(" ", "▁")
        trained = Tokenizer(models.BPE(unk_token="<unk>", byte_fallback=True))
        trained.normalizer = mark
        fallback = [f"<0x{byte:02X}>" for byte in range(256)]
        # Rare characters are left out, to go through the fallback.
        corpus = self.corpus[:5] + self.corpus[len(TEXTS) :]
        self.train_bpe(trained, corpus, special_tokens=SPECIAL + fallback, max_token_length=4)
        source = json.dumps(json.loads(trained.to_str()) | {"added_tokens": [], "normalizer": None})
        for name, normalizer, pre_tokenizer in [
            ("gemma4", mark, pre_tokenizers.Split(" ", "merged_with_previous")),
            ("prepend", normalizers.Sequence([normalizers.Prepend("▁"), mark]), None),
            ("metaspace-first", None, pre_tokenizers.Metaspace(prepend_scheme="first", split=False)),
            ("metaspace-always", None, pre_tokenizers.Metaspace(prepend_scheme="always", split=False)),
            ("metaspace-split", None, pre_tokenizers.Metaspace(prepend_scheme="always", split=True)),
        ]:
            tokenizer = Tokenizer.from_str(source)
            tokenizer.normalizer, tokenizer.pre_tokenizer = normalizer, pre_tokenizer
            tokenizer.post_processor = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 1)])
            self.add(name, tokenizer, model_type=name)

    def add_wordpiece(self) -> None:
        # WordPiece's trainer is not deterministic, so the vocabulary is some letters and word parts.
        words = " ".join(self.corpus[:8]).lower().split()
        parts = sorted({word[start:end] for word in words for start, end in [(0, 3), (3, 6)]} | set("".join(words)))
        tokens = SPECIAL + [prefix + part for part in [*parts, "T", "Z"] if part for prefix in ["", "##"]]
        for lowercase in [True, False]:
            tokenizer = Tokenizer(models.WordPiece({token: id for id, token in enumerate(tokens)}, unk_token="<unk>"))
            tokenizer.normalizer = normalizers.BertNormalizer(lowercase=lowercase)
            tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
            tokenizer.post_processor = processors.BertProcessing(("<|im_end|>", 2), ("<s>", 1))
            self.add("bert-uncased" if lowercase else "bert-cased", tokenizer)

    def add_unigram(self, proto: bytes) -> None:
        model = ModelProto.FromString(proto)
        # With a token that spans two words, which only a pre-tokenizer that does not split can use.
        pieces = [(piece.piece, piece.score) for piece in model.pieces] + [("s▁at", -1.0)]
        mapped = normalizers.Precompiled(model.normalizer_spec.precompiled_charsmap)
        runs, metaspace = Regex(" {2,}"), pre_tokenizers.Metaspace
        trimmed = [mapped, normalizers.Strip(left=False), normalizers.Replace(runs, "▁")]
        for name, steps, splitters in [
            ("unigram", [mapped], [pre_tokenizers.WhitespaceSplit(), metaspace()]),
            ("unigram-collapse", [mapped, normalizers.Replace(runs, " ")], [metaspace()]),
            ("unigram-trim", trimmed, [metaspace()]),
            ("unigram-first", [normalizers.NFC(), mapped], [metaspace(prepend_scheme="first", split=False)]),
            ("unigram-never", [], [metaspace(prepend_scheme="never")]),
        ]:
            tokenizer = Tokenizer(models.Unigram(pieces, unk_id=0))
            tokenizer.normalizer = normalizers.Sequence(steps)
            tokenizer.pre_tokenizer = pre_tokenizers.Sequence(splitters)
            tokenizer.post_processor = processors.RobertaProcessing(("<|im_end|>", 2), ("<s>", 1))
            self.add(name, tokenizer)

    def train_unigram(self) -> bytes:
        def codes(text: str) -> str:
            return " ".join(f"{ord(c):X}" for c in text)

        model = io.BytesIO()
        with tempfile.NamedTemporaryFile("w") as rules:
            rules.writelines(f"{codes(old)}\t{codes(new)}\n" for old, new in CHARACTER_MAP.items())
            rules.flush()
            sentencepiece.SentencePieceTrainer.train(
                sentence_iterator=iter(self.corpus[:7] + self.corpus[len(TEXTS) - 1 :]),
                model_writer=model,
                vocab_size=260,
                hard_vocab_limit=False,
                eos_piece="<|im_end|>",
                normalization_rule_tsv=rules.name,
                num_threads=1,
                minloglevel=2,
            )
        proto = ModelProto.FromString(model.getvalue())
        proto.normalizer_spec.ClearField("normalization_rule_tsv")
        return bytes(proto.SerializeToString())

    def tiktoken_case(self) -> Json:
        """A vocabulary as ranks, with its ids under Kimi's pattern and under Tekken's."""
        printable = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
        others = sorted(set(range(256)) - set(printable))
        byte_of = {chr(byte): byte for byte in printable} | {chr(256 + n): byte for n, byte in enumerate(others)}
        ranks = {bytes(map(byte_of.__getitem__, token)): rank for token, rank in self.models[0]["vocab"].items()}
        case: Json = {"tokens": [base64.b64encode(token).decode() for token in sorted(ranks, key=ranks.__getitem__)]}
        for name, pattern in [("kimi", KIMI), ("tekken", TEKKEN_NUM3)]:
            encoding = tiktoken.Encoding(name, pat_str=pattern, mergeable_ranks=ranks, special_tokens={})
            case[f"{name}_ids"] = [encoding.encode(text) for text in self.texts]
        return case | {"tekken_pattern": TEKKEN_NUM3}

    def train_sentencepiece(self) -> bytes:
        model = io.BytesIO()
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(self.corpus[:8]),
            model_writer=model,
            model_type="bpe",
            vocab_size=520,
            byte_fallback=True,
            normalization_rule_name="identity",
            remove_extra_whitespaces=False,
            minloglevel=2,
        )
        return model.getvalue()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=FIXTURES)
    parser.add_argument("--random-texts", type=int, default=20)
    args = parser.parse_args()

    generator = random.Random(1)
    suite = Suite(TEXTS + ["".join(generator.choices(ATOMS, k=24)) for _ in range(args.random_texts)])
    suite.add_byte_level()
    suite.add_space_marked()
    suite.add_wordpiece()
    unigram = suite.train_unigram()
    suite.add_unigram(unigram)
    proto = suite.train_sentencepiece()
    processor = sentencepiece.SentencePieceProcessor(model_proto=proto)
    fixture = {
        "texts": suite.texts,
        "models": suite.models,
        "cases": suite.cases,
        "sentencepiece_ids": processor.encode(suite.texts),
        "tiktoken": suite.tiktoken_case(),
    }
    args.out.mkdir(parents=True, exist_ok=True)
    (args.out / "tokenizer.model").write_bytes(proto)
    (args.out / "unigram.model").write_bytes(unigram)
    text = json.dumps(fixture, ensure_ascii=False, separators=(",", ":"))
    (args.out / "tokenizers.json").write_text(text + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
