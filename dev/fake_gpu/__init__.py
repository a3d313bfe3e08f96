"""The trial's fake GPU (vllm_gfx.trial.fake_gpu) in a checkout, with other ways to treat its kernels.

They are skipped (checkout.py), compiled (compiled.py), interpreted (interpreted.py) or run on NVIDIA (nvidia/).
"""
