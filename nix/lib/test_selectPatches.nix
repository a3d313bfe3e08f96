let
  inherit (import ./.) selectPatches;
  entry = name: target: {
    inherit name;
    targets = [ target ];
    vllm = [ "1.0" ];
  };
  series = [
    (entry "z" "gfx906" // { files = [ "csrc/new.cu" ]; })
    (entry "y" "gpu")
    (entry "x" "cpu")
  ];
  select =
    version: targets:
    selectPatches {
      inherit series targets version;
      folder = /made-up/patches;
    };
  names = version: targets: toString (map (patch: patch.name) (select version targets));
in
{
  "a target gets its own and those for every GPU, in the series' order" = {
    expr = names "1.0" [ "gfx906" ];
    expected = "z y";
  };
  "another target's patch is left out" = {
    expr = names "1.0" [ "gfx942" ];
    expected = "y";
  };
  "cpu is no GPU" = {
    expr = names "1.0" [ "cpu" ];
    expected = "x";
  };
  "whole files are beside the patches" = {
    expr = map (file: toString file.source) (builtins.head (select "1.0" [ "gfx906" ])).files;
    expected = [ "/made-up/files/csrc/new.cu" ];
  };
  "a patch for another vLLM is refused" = {
    expr = (builtins.tryEval (names "2.0" [ "cpu" ])).success;
    expected = false;
  };
}
