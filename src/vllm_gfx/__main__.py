import atexit
import gc


def run() -> None:
    """Collecting garbage among the imports, and again at exit, would slow every plan."""
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    from vllm_gfx.cli import main

    main(prog_name="vllm-gfx")


if __name__ == "__main__":
    run()
