from vllm_gfx.cli import main

main(prog_name="vllm-gfx")
