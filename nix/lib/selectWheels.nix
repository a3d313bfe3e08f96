# The locked wheels for one Python that are in `group` and in none of the groups `less`.
{
  python,
  group,
  less ? [ ],
  lock ? builtins.fromJSON (builtins.readFile ../../pkgs/wheels/wheels.json),
}:
let
  inherit (builtins) any elem filter;
  forPython = filter (wheel: elem python wheel.pythons) lock;
  inGroup = filter (wheel: elem group wheel.groups) forPython;
in
if forPython == [ ] then
  throw "vllm-gfx: the wheel lock has nothing for Python ${python}; add it to pkgs/wheels/groups.toml and run scripts/lock"
else if inGroup == [ ] then
  throw "vllm-gfx: the wheel lock has no group ${group}; see pkgs/wheels/groups.toml"
else
  filter (wheel: !(any (other: elem other wheel.groups) less)) inGroup
