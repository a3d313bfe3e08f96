"""Mock tokenizers for real chat templates."""

import json
import re

from tokenizers import AddedToken, Tokenizer, decoders, models, pre_tokenizers

MARKERS = r"<\|[^<>\s]{1,30}>|<[^<>\s]{1,30}\|>|<｜[^<>]{1,30}>|</?(?:think|tool_call)>|\[/?[A-Z_]{4,20}\]"  # noqa: RUF001


def files(template, stop="<|im_end|>"):
    """It has a token for each byte, and one for each marker in the template. As usual, those with bars are special."""
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    made = Tokenizer(models.BPE({byte: number for number, byte in enumerate(alphabet)}, []))
    made.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    made.decoder = decoders.ByteLevel()
    markers = dict.fromkeys(
        [stop, *re.findall(MARKERS, json.dumps(template, ensure_ascii=False).replace('\\"', '"'))]
    )
    made.add_tokens([AddedToken(each, special=each == stop or "|" in each) for each in markers])
    own = {
        "tokenizer_class": "TokenizersBackend",
        "eos_token": stop,
        "bos_token": stop,
        "chat_template": template,
    }
    return {
        "tokenizer.json": made.to_str(),
        "tokenizer_config.json": own,
        "generation_config.json": {"eos_token_id": made.token_to_id(stop)},
    }
