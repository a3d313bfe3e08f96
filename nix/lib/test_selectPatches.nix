let
  inherit (import ./.) selectPatches;
  entry = name: targets: { inherit name targets; };
  series = [
    (entry "z" [ "gpu" ])
    (entry "y" [
      "cpu"
      "gpu"
    ])
    (entry "x" [ "cpu" ])
  ];
  select =
    targets:
    selectPatches {
      inherit series targets;
      folder = /made-up/patches;
    };
  names = targets: toString (map (patch: patch.name) (select targets));
in
{
  "a GPU gets the patches for GPUs, in the series' order" = {
    expr = names [ "gfx906" ];
    expected = "z y";
  };
  "cpu is no GPU" = {
    expr = names [ "cpu" ];
    expected = "y x";
  };
  "a patch is beside the series" = {
    expr = toString (builtins.head (select [ "gfx906" ])).diff;
    expected = "/made-up/patches/z.patch";
  };
}
