let
  inherit (import ./.) selectWheels;
  wheel = name: python: groups: {
    inherit name groups;
    pythons = [ python ];
  };
  lock = [
    (wheel "both" "3.13" [
      "engine"
      "ray"
    ])
    (wheel "only-ray" "3.13" [ "ray" ])
    (wheel "newer" "3.14" [ "ray" ])
  ];
  names =
    python: group: less:
    toString (
      map (each: each.name) (selectWheels {
        inherit lock python;
        inherit group less;
      })
    );
  refused = value: {
    expr = (builtins.tryEval value).success;
    expected = false;
  };
in
{
  "a group for one Python" = {
    expr = names "3.13" "ray" [ ];
    expected = "both only-ray";
  };
  "less another group" = {
    expr = names "3.13" "ray" [ "engine" ];
    expected = "only-ray";
  };
  "a Python that is not locked is refused" = refused (names "3.9" "ray" [ ]);
  "an unknown group is refused" = refused (names "3.13" "rays" [ ]);
}
