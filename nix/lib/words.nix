# The words of a typed list, in lower case, whatever separates them.
text:
let
  letters = all: builtins.genList (i: builtins.substring i 1 all) 26;
  lower = builtins.replaceStrings (letters "ABCDEFGHIJKLMNOPQRSTUVWXYZ") (letters "abcdefghijklmnopqrstuvwxyz") text;
in
builtins.filter (word: builtins.isString word && word != "") (builtins.split "[,;[:space:]]" lower)
