# What the text of a unified diff of vLLM's source says of itself:
#
# strip     how many leading folders of its paths `patch` must drop
# compiles  whether it may change the compiled extensions. Leaving the others out of their source is what keeps a
#           change to vLLM's Python from recompiling them.
{ uncompiled }:
text:
let
  inherit (builtins)
    all
    any
    concatLists
    concatMap
    elem
    filter
    genList
    head
    isList
    isString
    length
    match
    split
    ;

  matches = pattern: filter isList (split pattern "\n${text}");
  path = "\"?([^\"\t\r\n]+)[^\n]*";
  # The two names of each changed file, or the one name of a file that is new or deleted.
  files = map (filter (name: name != "/dev/null")) (matches "\n--- ${path}\n[+][+][+] ${path}\n@@ ");
  # Git names these with no prefix.
  moved = concatLists (matches "\nrename from ${path}\nrename to ${path}");

  parts = name: filter (part: isString part && part != "") (split "/" name);
  drop =
    count: name:
    let
      # `patch` counts the slash of an absolute path as a folder.
      each = (if match "/.*" name == null then [ ] else [ "" ]) ++ parts name;
    in
    if length each <= count then [ "" ] else genList (index: builtins.elemAt each (index + count)) (length each - count);

  isUncompiled = inTree: match uncompiled (head inTree) != null;
  isInTree = inTree: isUncompiled inTree || elem (head inTree) [ "CMakeLists.txt" "cmake" "csrc" ];
  fits = count: all (all (name: isInTree (drop count name))) files;
  agrees = count: all (names: all (name: drop count name == drop count (head names)) names) files;
  likely = filter fits ([ 1 0 ] ++ genList (count: count + 2) 20);
  strip = head (filter agrees likely ++ likely ++ [ 1 ]);
in
{
  inherit strip;
  compiles = files == [ ] || any (inTree: !isUncompiled inTree) (concatMap (map (drop strip)) files ++ map parts moved);
}
