let
  inherit (import ./.) selectPatches words;
  extra = patch: targets: { inherit patch targets; };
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
      folder = /some/patches;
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
  "a mixed build gets what any of its targets needs, and knows which" = {
    expr = map (patch: toString patch.targets) (selectPatches {
      series = [
        (entry "a" [ { matrix = "none"; } ])
        (entry "b" [ "gfx942" ])
        (entry "c" [ "gfx950" ])
      ];
      targets = words "gfx906 gfx942";
    });
    expected = words "gfx906 gfx942";
  };
  "a user's patches come last, each for its own targets" = {
    expr = map (patch: patch.name) (selectPatches {
      inherit series;
      targets = [ "gfx906" ];
      without = [ "z" ];
      extra = [
        /some/all.patch
        (extra /some/ours.patch [ "gfx906" ])
        (extra /some/other.patch [ "gfx942" ])
        { patch = /some/plain.patch; }
      ];
    });
    expected = words "y all.patch ours.patch plain.patch";
  };
  "a misspelt attribute of a user's patch is refused" = {
    expr =
      (builtins.tryEval (selectPatches {
        targets = [ "gfx906" ];
        extra = [ (extra /some/a.patch "gpu" // { target = "gfx942"; }) ];
      })).success;
    expected = false;
  };
  "a patch is beside the series" = {
    expr = toString (builtins.head (select [ "gfx906" ])).diff;
    expected = "/some/patches/z.patch";
  };
}
