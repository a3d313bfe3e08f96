"""python -m dev.whole_model.convert JOBS: run llama.cpp's converter, once for each list of its arguments in the JSON.

It is a process of its own because the converter brings its own `gguf` library.
"""

import importlib
import json
import sys

from dev.setup import llama_cpp

SPLITS = "llama_cpp_splits"
"""A key of config.json. The converter knows real tokenizers by their hashes, so a tiny model names its own kind."""

if __name__ == "__main__":
    sys.path[:0] = [str(llama_cpp.source()), str(llama_cpp.source() / "gguf-py")]
    text_model = importlib.import_module("conversion.base").TextModel
    by_hash = text_model.get_vocab_base_pre
    text_model.get_vocab_base_pre = lambda self, words: self.hparams.get(SPLITS) or by_hash(self, words)
    qwen35 = importlib.import_module("conversion.qwen").Qwen3_5TextModel
    merges = qwen35._SHARED_INPUT_MERGES
    for arguments in json.loads(sys.argv[1]):
        # Debian's llama.cpp cannot load a delta net's fused projections yet.
        qwen35._SHARED_INPUT_MERGES = merges if "--fuse-qkv" in arguments else ()
        sys.argv[1:] = arguments
        importlib.import_module("convert_hf_to_gguf").main()
