let
  inherit (import ./.) wheelAddress;
in
{
  "a pure wheel is filed under its Python tag" = {
    expr = wheelAddress "typing_extensions-4.15.0-py3-none-any.whl";
    expected = {
      format = "wheel";
      pname = "typing_extensions";
      version = "4.15.0";
      python = "py3";
      dist = "py3";
      abi = "none";
      platform = "any";
    };
  };
  "a build tag stays in the name" = {
    expr = (wheelAddress "made_up-1.0-2-cp313-abi3-manylinux2014_x86_64.whl").version;
    expected = "1.0-2";
  };
}
