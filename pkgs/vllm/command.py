from vllm_gfx.launch import entry

if __name__ == "__main__":
    entry.vllm()
