# The functions of nixpkgs' `lib` that our apps' recipes call. When a recipe calls a new one, add it here.
with builtins;
let
  fix = f: let self = f self; in self;
  isUnder = folder: path: substring 0 (stringLength folder + 1) "${path}/" == "${folder}/";
  # A file set is a test of a file's path.
  fileSet = set: if isFunction set then set else isUnder (toString set);
in
builtins
// rec {
  inherit fix;
  assertMsg = holds: message: holds || throw message;
  assertOneOf = name: value: values: assertMsg (elem value values) "${name} is not allowed";
  warnIf = holds: message: if holds then warn message else value: value;
  importTOML = file: fromTOML (readFile file);
  licenses = { asl20 = { }; bsd2 = { }; mit = { }; };
  versions.majorMinor = version: head (match "([0-9]+[.][0-9]+).*" version);

  optional = holds: value: optionals holds [ value ];
  optionals = holds: values: if holds then values else [ ];
  optionalAttrs = holds: attrs: if holds then attrs else { };
  optionalString = holds: text: if holds then text else "";

  findFirst = test: default: values: head (filter test values ++ [ default ]);
  intersectLists = some: filter (value: elem value some);
  subtractLists = some: filter (value: !elem value some);
  unique = foldl' (seen: value: seen ++ subtractLists seen [ value ]) [ ];

  nameValuePair = name: value: { inherit name value; };
  mapAttrsToList = f: attrs: attrValues (mapAttrs f attrs);
  mapAttrs' = f: attrs: listToAttrs (mapAttrsToList f attrs);
  genAttrs = names: f: listToAttrs (map (name: nameValuePair name (f name)) names);
  getAttrs = names: attrs: genAttrs names (name: attrs.${name});

  concatMapStrings = f: values: concatStringsSep "" (map f values);
  concatMapStringsSep = between: f: values: concatStringsSep between (map f values);
  remove = value: filter (other: other != value);
  concatLines = concatMapStrings (line: "${line}\n");
  escapeShellArg = word: "'${replaceStrings [ "'" ] [ "'\\''" ] (toString word)}'";
  escapeShellArgs = words: toString (map escapeShellArg words);
  makeSearchPath = folder: packages: concatStringsSep ":" (map (package: "${package}/${folder}") packages);
  makeBinPath = makeSearchPath "bin";
  getExe = package: "${package}/bin/${package.meta.mainProgram}";

  extends = overlay: f: final: f final // overlay final (f final);
  composeManyExtensions = overlays: final: prev: foldl' (sum: overlay: sum // overlay final sum) prev overlays;
  callPackageWith =
    known: file: given:
    let
      made = import file (intersectAttrs (functionArgs (import file)) known // given);
    in
    if isAttrs made then made // { override = more: callPackageWith known file (given // more); } else made;

  fileset = {
    unions = sets: file: any (set: fileSet set file) sets;
    difference = set: less: file: fileSet set file && !fileSet less file;
    fileFilter = test: set: file: fileSet set file && test { name = baseNameOf file; hasExt = ext: match ".*[.]${ext}" file != null; };
    toSource =
      { root, fileset }:
      let
        holds = file: type: if type == "directory" then any (each: each) (mapAttrsToList (name: holds "${file}/${name}") (readDir file)) else fileSet fileset file;
      in
      path { name = "source"; path = root; filter = holds; };
  };
}
