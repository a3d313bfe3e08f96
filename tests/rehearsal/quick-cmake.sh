#!/usr/bin/env bash
# CMake, except that of vLLM's modules for a GPU it compiles one source each, and installs them empty.
set -e
case "${name:-} $1" in
  "vllm-kernels-gfx"*" --build")
    mapfile -t objects < <(ninja -C "$2" -t targets all | grep -oP '^CMakeFiles/\w+\.dir/\S+\.o(?=:)' |
      sort -t/ -k2,2 -s -u)
    ninja -C "$2" -j "$4" "${objects[@]}"
    ;;
  "vllm-kernels-gfx"*" --install") install -D /dev/null "$4/vllm/$6.py" ;;
  *) exec @cmake@ "$@" ;;
esac
