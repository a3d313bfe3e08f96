let
  inherit (import ./.) readDiff;
  file = old: new: "--- ${old}\n+++ ${new}\n@@ -1 +1 @@\n--- a/csrc/only-a-removed-line\n+b\n";
  case = text: strip: compiles: {
    expr = readDiff text;
    expected = { inherit strip compiles; };
  };
  python = file "a/vllm/a.py" "b/vllm/a.py";
  date = "\t2026-01-02 03:04:05.000000000 +0000";
in
{
  "git diff" = case "diff --git a/vllm/a.py b/vllm/a.py\n${python}" 1 false;
  "diff -ru orig new" = case (file "orig/vllm/a.py${date}" "new/vllm/a.py${date}") 1 false;
  "a checkout named vllm" = case (file "vllm.orig/csrc/a.cu" "vllm/csrc/a.cu") 1 true;
  "no prefix" = case (file "vllm/v1/a.py.orig" "vllm/v1/a.py") 0 false;
  "absolute paths" = case (file "/src/vllm/old/vllm/a.py" "/src/vllm/new/vllm/a.py") 4 false;
  "a new file with a quoted name" = case (file "/dev/null" "\"b/vllm/a b.json\"") 1 false;
  "Windows line ends" = case (builtins.replaceStrings [ "\n" ] [ "\r\n" ] python) 1 false;
  "docs and tests" = case (file "a/README.md" "b/README.md" + file "a/tests/a.py" "b/tests/a.py") 1 false;
  "Python and a kernel" = case (python + file "a/csrc/a.cu" "b/csrc/a.cu") 1 true;
  "a deleted kernel" = case (file "a/csrc/a.cu" "/dev/null") 1 true;
  "a renamed kernel" = case "${python}rename from csrc/a.cu\nrename to csrc/b.cu\n" 1 true;
  "a folder that we do not know" = case (file "a/kernels/a.cu" "b/kernels/a.cu") 1 true;
  "another format" = case "1c1\n< a\n---\n> b\n" 1 true;
}
