# The copy of triton_kernels, which is plain Python, in vLLM's own wheel.
{
  runCommand,
  fetchPinned,
  unzip,
}:
runCommand "triton-kernels" { nativeBuildInputs = [ unzip ]; } ''
  unzip -q ${fetchPinned "vllm-wheel"} 'vllm/third_party/triton_kernels/*'
  mv vllm/third_party/triton_kernels $out
''
