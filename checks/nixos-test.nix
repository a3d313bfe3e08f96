# The NixOS module in a virtual machine, on the CPU engine. It needs KVM and 8 GiB.
{
  testers,
  module,
  smokeModel,
  tool,
}:
testers.runNixOSTest {
  name = "vllm-gfx";

  nodes.machine = {
    imports = [ module ];
    environment.systemPackages = [ tool ];
    virtualisation = {
      cores = 2;
      memorySize = 8192;
    };
    systemd.tmpfiles.rules = [ "f /run/api-key 0400 root root - mock-key" ];

    services.vllm-gfx.instances.test = {
      targets = "cpu";
      model = smokeModel;
      apiKeyFile = "/run/api-key";
      environment.HF_HUB_OFFLINE = "1";
      settings = {
        dtype = "float32";
        enforce-eager = true;
        kv-cache-memory-bytes = 500000000;
        max-model-len = 1024;
      };
    };
  };

  testScript = ''
    unit = "vllm-gfx-test.service"
    ask = "VLLM_API_KEY=mock-key vllm-gfx"

    with subtest("the boot does not wait for it, and it answers only with the key"):
        machine.wait_for_unit("multi-user.target")
        machine.succeed("systemctl start vllm-gfx-test.ready.service", timeout=1800)
        machine.succeed(f"{ask} smoke --url http://127.0.0.1:8000 --request-timeout 900")
        machine.fail("vllm-gfx ready")

    with subtest("the key is on no command line"):
        machine.fail("grep -a 'mock-ke[y]' /proc/*/cmdline")

    with subtest("it comes back when its engine dies, with its cache"):
        machine.succeed("touch /var/cache/vllm-gfx-test/kept")
        machine.succeed("pkill -KILL -u vllm-gfx-test -f VLLM::EngineCore")
        machine.wait_until_succeeds(f"test $(systemctl show -P NRestarts {unit}) = 1")
        machine.succeed(f"{ask} ready && test -e /var/cache/vllm-gfx-test/kept")
  '';
}
