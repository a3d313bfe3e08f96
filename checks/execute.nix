# gfx906 machine code, run in the interpreter against float64.
{ runPytest }:
runPytest {
  name = "execute-gfx906";
  arguments = [
    "tests/gguf_files"
    "tests/gpu_kernels"
    "tests/interpreter"
    "tests/whole_model"
  ];
  files = [
    ../tests/gguf_files
    ../tests/gpu_kernels
    ../tests/interpreter
    ../tests/whole_model
  ];
}
