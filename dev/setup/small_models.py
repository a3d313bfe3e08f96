"""The real models that the tests ask. They are pinned, so that a push to their repositories changes no test."""

CHAT = "HuggingFaceTB/SmolLM2-135M-Instruct"
EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"
RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
SPEECH = "openai/whisper-tiny"
REVISIONS = {
    CHAT: "12fd25f77366fa6b3b4b768ec3050bf629380bac",
    EMBEDDER: "1110a243fdf4706b3f48f1d95db1a4f5529b4d41",
    RERANKER: "233902d25c440f23af6f7d6e94d2946bac0bee0a",
    SPEECH: "169d4a4341b33bc18d8881c4b69c2e104e1cc0af",
}


def download(folder: str | None = None) -> str:
    """Returns where the chat model's files are: in the Hub's cache, or as plain files in `folder`."""
    from huggingface_hub import snapshot_download

    files = ["*.json", "model.safetensors"]
    return snapshot_download(
        CHAT, revision=REVISIONS[CHAT], allow_patterns=files, ignore_patterns=["*/*"], local_dir=folder
    )
