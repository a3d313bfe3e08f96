# The patched engine, built for the CPU, gives right answers from a real model.
{
  runCommand,
  launcher,
  smokeModel,
}:
runCommand "smoke-serve-cpu" { nativeBuildInputs = [ launcher ]; } ''
  export HOME=$NIX_BUILD_TOP HF_HUB_OFFLINE=1 VLLM_NO_USAGE_STATS=1 OMP_NUM_THREADS=$NIX_BUILD_CORES
  mkdir $out
  # Many builders emulate bf16, slowly.
  vllm-gfx smoke ${smokeModel} --dtype float32 --max-model-len 1024 --enforce-eager \
    --kv-cache-memory-bytes 500000000 --request-timeout 900 --log $out/server.log
''
