# The launcher with a systemd unit, for a Linux other than NixOS. It is installed into a Nix profile of its own,
# which keeps the build from the garbage collector. The unit names that profile, and so follows upgrades.
{
  lib,
  runCommand,
  launcher,
  onGpu,
  package,
  targets,
}:
let
  name = "vllm-gfx";
  profile = "/nix/var/nix/profiles/${name}";
  base = import ./module/unit.nix { inherit lib name onGpu; };

  unit = lib.generators.toINI { listsAsDuplicateKeys = true; } {
    Unit = {
      Description = "vLLM server";
      Wants = base.wants;
      After = base.after;
      RequiresMountsFor = profile;
      StartLimitIntervalSec = base.startLimitIntervalSec;
    };
    Service = base.serviceConfig // {
      Environment = lib.mapAttrsToList (key: value: "${key}=${value}") base.environment;
      EnvironmentFile = "-/etc/${name}.env";
      ExecStart = "${profile}/bin/vllm-gfx serve --start-timeout 3600 $FLAGS";
    };
    Install.WantedBy = base.wantedBy;
  };
in
runCommand "vllm-gfx-service-${lib.concatStringsSep "-" targets}"
  {
    inherit unit;
    user = "u ${name} - \"vLLM server\" /var/lib/${name}\n";
    folders = lib.optionalString onGpu "${(import ./module/cards.nix).rule}\n";
    meta = {
      description = "vllm-gfx with a systemd unit, for ${lib.concatStringsSep ", " targets}";
      mainProgram = "vllm-gfx";
    };
  }
  ''
    mkdir -p $out/bin $out/lib/systemd/system $out/lib/sysusers.d $out/lib/tmpfiles.d
    ln -s ${lib.getExe launcher} ${package}/bin/vllm $out/bin
    printf %s "$unit" > $out/lib/systemd/system/${name}.service
    printf %s "$user" > $out/lib/sysusers.d/${name}.conf
    printf %s "$folders" > $out/lib/tmpfiles.d/${name}.conf
  ''
