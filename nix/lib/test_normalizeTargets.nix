let
  inherit (import ./.) normalizeTargets;
  refused = typed: {
    expr = (builtins.tryEval (normalizeTargets typed)).success;
    expected = false;
  };
in
{
  "order, repeats and case do not matter" = {
    expr = normalizeTargets [
      "GFX90A"
      "gfx1151"
      "gfx90a"
    ];
    expected = [
      "gfx1151"
      "gfx90a"
    ];
  };
  "one string can hold several" = {
    expr = normalizeTargets " gfx942;cpu, Gfx906\r\n";
    expected = [
      "cpu"
      "gfx906"
      "gfx942"
    ];
  };
  "an unknown name is refused" = refused "gfx906,gfx803";
  "an empty list is refused" = refused [ ];
  "a list of blanks is refused" = refused [ " " ];
  "a number is refused" = refused [ 906 ];
}
