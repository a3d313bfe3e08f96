let
  inherit (import ./.) kernelPatches;
  patch = name: {
    inherit name;
    diff = ./samples + "/${name}.diff";
  };
  python = patch "python";
  after = other: toString (map (each: each.name) (kernelPatches ([ python ] ++ other)));
in
{
  "a Python patch is left out" = {
    expr = after [ (patch "compiled") ];
    expected = "compiled";
  };
  "a patch of both kinds keeps those that it may build on" = {
    expr = after [ (patch "mixed") ];
    expected = "python mixed";
  };
  "a fetched patch is not read" = {
    expr = after [ (patch "fetched" // { diff = "/nix/store/not-built-yet"; }) ];
    expected = "python fetched";
  };
}
