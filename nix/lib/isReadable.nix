# Whether a file or folder can be read while evaluating: a path or a flake input, but not what a derivation makes.
value:
builtins.isPath value
|| !builtins.any (context: context ? outputs) (builtins.attrValues (builtins.getContext "${value}"))
