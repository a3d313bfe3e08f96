# nixpkgs' AITER, able to compile its templates at run time. It merges header folders with shutil, which copies the
# store's read-only modes, so that the second copy fails for anyone but root.
aiter:
aiter.overrideAttrs (old: {
  postPatch = (old.postPatch or "") + ''
    copy='subprocess.check_call(["cp", "-rfL", "--no-preserve=mode"'
    substituteInPlace csrc/cpp_itfs/utils.py \
      --replace-fail 'shutil.copytree(include, include_dir, dirs_exist_ok=True)' "$copy, include + '/.', include_dir])" \
      --replace-fail 'shutil.copy(include, include_dir)' "$copy, include, include_dir])"
  '';
})
