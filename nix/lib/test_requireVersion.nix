let
  require = (import ./.).requireVersion {
    name = "torch";
    from = "2.11";
    below = "3";
  };
  case = version: expected: {
    expr = (builtins.tryEval (require { inherit version; })).success;
    inherit expected;
  };
in
{
  "the lower bound is in" = case "2.11.0" true;
  "versions compare as numbers" = case "2.9.1" false;
  "the upper bound is out" = case "3.0.0" false;
}
