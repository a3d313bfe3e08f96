"""A model's tokenizer and chat template, from its GGUF header, in the form of Hugging Face's files."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from vllm_gfx.gguf.header import Header, Unknown

NORMAL, UNKNOWN, CONTROL, USER_DEFINED = 1, 2, 3, 4
SPACE, TEMPLATE = "▁", "tokenizer.chat_template"
CONTRACTION, BLANK = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)", r"\s*[\r\n]+|\s+(?!\S)|\s+"
LEAD, UPPER, LOWER = r"[^\r\n\p{L}\p{N}]?", r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
SIGNS = r" ?[^\s\p{L}\p{N}]+"
QWEN2 = [rf"{CONTRACTION}|{LEAD}\p{{L}}+|\p{{N}}|{SIGNS}[\r\n]*|{BLANK}"]
QWEN35 = [rf"{CONTRACTION}|{LEAD}[\p{{L}}\p{{M}}]+|\p{{N}}| ?[^\s\p{{L}}\p{{M}}\p{{N}}]+[\r\n]*|{BLANK}"]
CASED = f"{LEAD}{UPPER}*{LOWER}+", f"{LEAD}{UPPER}+{LOWER}*"
SPLITS = {
    "llama-bpe": [rf"{CONTRACTION}|{LEAD}\p{{L}}+|\p{{N}}{{1,3}}|{SIGNS}[\r\n]*|{BLANK}"],
    "qwen2": QWEN2,
    "deepseek-r1-qwen": QWEN2,
    "qwen35": QWEN35,
    "gpt-4o": [rf"{CASED[0]}{CONTRACTION}?|{CASED[1]}{CONTRACTION}?|\p{{N}}{{1,3}}|{SIGNS}[\r\n/]*|{BLANK}"],
    "smollm": [r"\p{N}", rf"'s|'t|'re|'ve|'m|'ll|'d| ?\p{{L}}+| ?\p{{N}}+|{SIGNS}|\s+(?!\S)|\s+"],
    "tekken": [rf"{CASED[0]}|{CASED[1]}|\p{{N}}|{SIGNS}[\r\n/]*|{BLANK}"],
}
"""How each kind of byte-level tokenizer cuts a text into words. A file has only the kind's name."""
WITH_BOS = ("llama-bpe", "tekken")
TIKTOKEN = (*WITH_BOS, "gpt-4o")
"""These look a whole word up before they merge."""
ENDS = {
    "<|eot_id|>",
    "<|eom_id|>",
    "<|end_of_text|>",
    "<|im_end|>",
    "<|endoftext|>",
    "<|return|>",
    "<|call|>",
}
ENDS |= {"<end_of_turn>", "<eos>", "<turn|>", "<|tool_response>"}
"""A model may end with any of these, though a file names only one."""
SAMPLING = {"temp": "temperature", "top_k": "top_k", "top_p": "top_p", "min_p": "min_p"}


def merges(ids: Mapping[str, int], scores: Sequence[float], kinds: Sequence[int]) -> list[tuple[str, str]]:
    """SentencePiece joins the two neighbours that make the token with the highest score."""
    ranked = sorted(
        (token for token in ids if kinds[ids[token]] == NORMAL), key=lambda token: -scores[ids[token]]
    )
    cuts = ((token[:at], token[at:]) for token in ranked for at in range(1, len(token)))
    return [(left, right) for left, right in cuts if left in ids and right in ids]


class Tokenizer:
    def __init__(self, header: Header) -> None:
        self.header = header
        self.tokens, self.kinds = self.get("tokens"), self.get("token_type")
        self.is_sentencepiece = self.get("model") in ("llama", "gemma4")
        self.has_merges = self.get("model") != "llama"
        if not (isinstance(self.tokens, list) and self.has_numbers("token_type")):
            raise Unknown("it has no tokenizer")
        is_byte_level = self.get("model") == "gpt2" and str(self.get("pre")) in SPLITS
        if not (self.is_sentencepiece or is_byte_level):
            raise Unknown(
                f"we do not know its kind of tokenizer, {str(self.get('pre') or self.get('model'))!r}"
            )
        if not (isinstance(self.get("merges"), list) if self.has_merges else self.has_numbers("scores")):
            raise Unknown("its tokenizer has no merges")

    def get(self, key: str, default: object = None) -> Any:
        return self.header.values.get(f"tokenizer.ggml.{key}", default)

    def has_numbers(self, key: str) -> bool:
        return isinstance(self.get(key), tuple) and len(self.get(key)) == len(self.tokens)

    def valid(self, index: object) -> int | None:
        return index if isinstance(index, int) and 0 <= index < len(self.tokens) else None

    def id_of(self, role: str) -> int | None:
        return self.valid(self.get(f"{role}_token_id"))

    def added(self, role: str) -> dict[str, int]:
        """The token that goes before or after a text, if any does. Gemma 4 needs its first, whatever a file says."""
        is_first, index = role == "bos", self.id_of(role)
        is_usual = is_first and (self.is_sentencepiece or self.get("pre") in WITH_BOS)
        is_added = self.get(f"add_{role}_token", is_usual) or (is_first and self.get("model") == "gemma4")
        return {self.tokens[index]: index} if is_added and index is not None else {}

    def template(self, key: str) -> str | None:
        """llama.cpp puts the first token before a chat, and vLLM does not. So Unsloth takes it out of a fine-tune's."""
        if not (isinstance(text := self.header.values.get(key), str) and text):
            return None
        is_missing = any(first not in text and "bos_token" not in text for first in self.added("bos"))
        return "{{ bos_token }}" * is_missing + text

    def ids(self) -> dict[str, Any]:
        """For config.json and generation_config.json."""
        listed = self.get("eos_token_ids") if isinstance(self.get("eos_token_ids"), tuple) else ()
        named = [*map(self.id_of, ("eos", "eot", "eom")), *map(self.valid, listed)]
        known = (n for n, token in enumerate(self.tokens) if token in ENDS and self.kinds[n] != NORMAL)
        ends = [each for each in dict.fromkeys([*named, *known]) if each is not None]
        return {"bos_token_id": self.id_of("bos"), "eos_token_id": ends or None}

    def generation_config(self) -> dict[str, Any]:
        advised = {name: self.header.values.get(f"general.sampling.{key}") for key, name in SAMPLING.items()}
        numbers = {name: round(each, 6) for name, each in advised.items() if isinstance(each, int | float)}
        banned = self.get("suppress_tokens")
        never = {"suppress_tokens": banned} if isinstance(banned, tuple) else {}
        return self.ids() | numbers | never | ({"do_sample": True} if numbers else {})

    def tokenizer_config(self) -> dict[str, Any]:
        """A token with a role is left out of every answer, and some files pad with an ordinary one, such as "!"."""
        roles = {"bos": "bos", "eos": "eos", "unk": "unknown", "pad": "padding"}
        found = {
            f"{name}_token": self.tokens[n]
            for name, role in roles.items()
            if (n := self.id_of(role)) is not None
            and (self.kinds[n] != NORMAL or re.fullmatch("<.+>", self.tokens[n]) or self.added(role))
        }
        template: Any = self.template(TEMPLATE)
        if with_tools := self.template(f"{TEMPLATE}.tool_use"):
            template = [
                {"name": "default", "template": template},
                {"name": "tool_use", "template": with_tools},
            ]
        return found | {"tokenizer_class": "PreTrainedTokenizerFast", "chat_template": template}

    def sentencepiece(self, ids: Mapping[str, int]) -> dict[str, Any]:
        has_prefix, unknown = bool(self.get("add_space_prefix", not self.has_merges)), self.id_of("unknown")
        marking: list[Any] = [{"type": "Prepend", "prepend": SPACE}] * has_prefix
        marking.append({"type": "Replace", "pattern": {"String": " "}, "content": SPACE})
        decoders: list[Any] = [{"type": "Replace", "pattern": {"String": SPACE}, "content": " "}]
        decoders += [{"type": "ByteFallback"}, {"type": "Fuse"}]
        decoders += [{"type": "Strip", "content": " ", "start": 1, "stop": 0}] * has_prefix
        pairs = self.get("merges") if self.has_merges else merges(ids, self.get("scores"), self.kinds)
        model = {"merges": pairs, "byte_fallback": True}
        return {
            "normalizer": {"type": "Sequence", "normalizers": marking},
            "decoder": {"type": "Sequence", "decoders": decoders},
            "model": model | {"unk_token": None if unknown is None else self.tokens[unknown]},
        }

    def byte_level(self) -> dict[str, Any]:
        cuts = SPLITS[self.get("pre")]
        steps = [
            {"type": "Split", "pattern": {"Regex": each}, "behavior": "Isolated", "invert": False}
            for each in cuts
        ]
        as_bytes = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": False}
        return {
            "normalizer": {"type": "NFC"} if cuts in (QWEN2, QWEN35) else None,
            "pre_tokenizer": {"type": "Sequence", "pretokenizers": [*steps, as_bytes]},
            "decoder": as_bytes,
            "model": {"merges": self.get("merges"), "ignore_merges": self.get("pre") in TIKTOKEN},
        }

    def framing(self) -> dict[str, Any]:
        """The tokens that go around a text."""

        def framed(name: str) -> list[Any]:
            first, last = (
                [{"SpecialToken": {"id": text, "type_id": 0}} for text in each] for each in (before, after)
            )
            return [*first, {"Sequence": {"id": name, "type_id": 0}}, *last]

        before, after = self.added("bos"), self.added("eos")
        used = {text: {"id": text, "ids": [n], "tokens": [text]} for text, n in (before | after).items()}
        return {
            "type": "TemplateProcessing",
            "single": framed("A"),
            "pair": framed("A") + framed("B"),
            "special_tokens": used,
        }

    def number(self, token: str) -> int:
        """Gemma 3's token for a part of an image comes after the file's last."""
        return int(self.tokens.index(token)) if token in self.tokens else len(self.tokens)

    def document(self) -> dict[str, Any]:
        """tokenizer.json"""
        ids = {token: index for index, token in reversed(list(enumerate(self.tokens)))}
        plain = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
        added = [
            {"id": index, "content": token, "special": kind != USER_DEFINED, **plain}
            for index, (token, kind) in enumerate(zip(self.tokens, self.kinds, strict=True))
            if kind in (UNKNOWN, CONTROL, USER_DEFINED)
        ]
        made = self.sentencepiece(ids) if self.is_sentencepiece else self.byte_level()
        model = {"type": "BPE", "vocab": ids, **made["model"]}
        return made | {
            "version": "1.0",
            "added_tokens": added,
            "post_processor": self.framing(),
            "model": model,
        }
