# `package`, if its version is at least `from` and below `below`.
{
  name,
  from,
  below,
}:
package:
let
  isBelow = bound: builtins.compareVersions package.version bound < 0;
in
if !(isBelow from) && isBelow below then
  package
else
  throw ''
    vllm-gfx needs ${name} from ${from} and below ${below}, and this nixpkgs has ${package.version}.
    Use the nixpkgs that vllm-gfx locks: remove `inputs.vllm-gfx.inputs.nixpkgs.follows` or `--override-input`,
    and give mkStack `pkgs = vllm-gfx.inputs.nixpkgs.legacyPackages.x86_64-linux`.''
