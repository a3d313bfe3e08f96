"""The real model that the tests ask. It is pinned, so that a push to its repository changes no test."""

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
REVISION = "12fd25f77366fa6b3b4b768ec3050bf629380bac"


def download(folder: str | None = None) -> str:
    """Returns where its files are: in the Hub's cache, or as plain files in `folder`."""
    from huggingface_hub import snapshot_download

    files = ["*.json", "model.safetensors"]
    return snapshot_download(
        NAME, revision=REVISION, allow_patterns=files, ignore_patterns=["*/*"], local_dir=folder
    )
