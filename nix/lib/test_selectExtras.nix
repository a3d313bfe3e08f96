let
  inherit (import ./.) selectExtras;
  package = pname: propagatedBuildInputs: {
    inherit pname propagatedBuildInputs;
    outPath = "/${pname}";
    pythonModule = true;
  };
  torch = package "torch" [ (package "only-for-torch" [ ]) ];
  helper = package "helper" [
    (package "Typing_Extensions" [ ])
    (package "deep" [ ])
    { outPath = "/a-c-library"; }
  ];
  selected = selectExtras {
    packages = [
      (package "plugin" [
        torch
        helper
      ])
      torch
    ];
    provided = [
      "torch"
      "typing-extensions"
    ];
  };
in
{
  "a package comes with the Python that it needs and we lack" = {
    expr = toString (selected.named ++ selected.dependencies);
    expected = "/plugin /helper /deep";
  };
  "one that we have is reported" = {
    expr = selected.ignored;
    expected = [ "torch" ];
  };
}
