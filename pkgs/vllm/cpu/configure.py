"""Writes build.ninja for vLLM's CPU extension into the current folder, a copy of vLLM's source.

Usage: configure.py COMPILER TORCH_FOLDER

The flake and scripts/serve both build with it. vLLM's own CMake would clone and compile oneDNN, and build the
kernels three times over. This builds them once, for AVX2, and leaves matrix products to torch.
"""

import re
import runpy
import shlex
import shutil
import sys
from pathlib import Path

LIBRARY = "_C_AVX2.abi3.so"
HEADER = "include/torch/all.h"
FLAGS = (
    "-std=gnu++20 -O2 -w -fPIC -fopenmp -mavx2 -mf16c -DNDEBUG -Iinclude -Icsrc"
    " -DVLLM_CPU_EXTENSION -DVLLM_NUMA_DISABLED -DVLLM_ONEDNN_DISABLED -DVLLM_STANDALONE_CPU_MRV2"
)
# CMake leaves these out on x86, where vLLM expects triton-cpu to do their work.
RUNNER_SOURCES = ["csrc/cpu/block_table.cpp", "csrc/cpu/input_batch.cpp"]
SLOWEST = "csrc/cpu/cpu_attn.cpp"


def sources(cmake: str) -> list[str]:
    """What vLLM's CMake compiles for AVX2, less oneDNN's part. The slowest is first, so that it starts first."""
    found = re.search(r"set\(VLLM_EXT_SRC_AVX2\b([^)]*)\)", cmake)
    if not found:
        sys.exit("cmake/cpu_extension.cmake does not list VLLM_EXT_SRC_AVX2")
    listed = [path for path in re.findall(r'"(\S+\.cpp)"', found[1]) if "dnnl" not in path]
    return list(dict.fromkeys([SLOWEST, *listed, *RUNNER_SOURCES]))


def rules(compiler: list[str], torch: Path, files: list[str]) -> str:
    def words(*arguments: str | Path) -> str:
        return shlex.join(map(str, arguments)).replace("$", "$$")

    headers = words("-isystem", torch / "include", "-isystem", torch / "include/torch/csrc/api/include")
    libraries = words("-L", torch / "lib", "-ltorch_cpu", "-lc10")
    return f"""\
rule header
  command = {words(*compiler)} {FLAGS} {headers} -MD -x c++-header -c $in -o $out
  description = torch's headers
rule compile
  command = {words(*compiler)} {FLAGS} {headers} -MD -fpch-deps -include {HEADER} -c $in -o $out
  description = $in
rule link
  command = {words(*compiler)} -shared -fopenmp -Wl,--no-undefined $in {libraries} -o $out
  description = $out
build {HEADER}.gch: header {HEADER}
build {LIBRARY}: link {" ".join(f"{file}.o" for file in files)}
""" + "".join(f"build {file}.o: compile {file} | {HEADER}.gch\n" for file in files)


def main(compiler: str, torch: str) -> None:
    here = Path(__file__).parent
    for header in here.glob("include/*/*.h"):
        (copy := header.relative_to(here)).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(header, copy)
    runpy.run_path("csrc/cpu/generate_cpu_attn_dispatch.py", run_name="__main__")
    files = sources(Path("cmake/cpu_extension.cmake").read_text())
    Path("build.ninja").write_text(rules(shlex.split(compiler), Path(torch), files))


if __name__ == "__main__":
    main(*sys.argv[1:])
