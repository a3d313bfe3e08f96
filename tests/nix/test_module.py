"""The NixOS module, in real NixOS configurations. tests/rehearsal runs its commands."""

import json
import re
import subprocess
from functools import partial

import pytest
import yaml

from dev.setup import debian
from dev.setup.workspace import Failure, run
from nix.sandbox import RENDER, Sandbox
from vllm_gfx.card import identity
from vllm_gfx.launch import request

TEXT = "50% of $HOME; 'quoted' `id`"
INSTANCES = {
    "chat": {
        "targets": "GFX906",
        "model": "mock/chat",
        "gpus": ["renderD129", "0000:0A:00.0"],
        "apiKeyFile": "/run/secrets/100% key",
        "hfTokenFile": "/run/secrets/token",
        "environment": {"GREETING": TEXT},
        "settings": {"max-model-len": 4096},
    },
    "small": {
        "targets": ["cpu"],
        "model": "mock/small",
        "host": "::",
        "port": 8001,
        "openFirewall": True,
        "allowNoApiKey": True,
    },
    "worker": {
        "targets": "gfx906",
        "model": "mock/big",
        "cluster": {
            "nodes": 2,
            "rank": 1,
            "head": "192.0.2.1",
            "executor": "ray",
            "rayTokenFile": "/run/ray",
        },
    },
    "off": {"enable": False},
}


def configure(evaluate, instances, expression):
    return evaluate(f"with nixos (builtins.fromJSON {json.dumps(json.dumps(instances))}); {expression}")


@pytest.fixture(scope="module", autouse=True)
def needs_nixos(evaluate):
    try:
        evaluate("(pkgs.nixos { }).config.networking.hostName")
    except Failure as error:
        pytest.skip(f"THE MODULE WAS NOT EVALUATED: NixOS alone fails in this nixpkgs: {str(error)[-400:]}")


@pytest.fixture(scope="module")
def system(evaluate):
    wanted = """
        let
          inherit (pkgs) lib;
          ours = lib.filterAttrs (name: _: lib.hasPrefix "vllm-gfx" name);
        in {
          toplevel = system.build.toplevel.drvPath;
          units = lib.mapAttrs (_: unit: unit.text) (ours systemd.units);
          scripts = lib.mapAttrs (_: service: service.serviceConfig.ExecStart.text) (ours systemd.services);
          users = lib.attrNames (ours users.users);
          ports = networking.firewall.allowedTCPPorts;
        }"""
    return configure(evaluate, INSTANCES, wanted)


def values(system, instance, key):
    return re.findall(f"(?m)^{key}=(.*)$", system["units"][f"vllm-gfx-{instance}.service"])


def test_each_instance_has_its_own_user_and_only_its_devices(system):
    assert system["users"] == ["vllm-gfx-chat", "vllm-gfx-small", "vllm-gfx-worker"]
    assert values(system, "chat", "User") == ["vllm-gfx-chat"]
    assert values(system, "chat", "DeviceAllow") == [
        *("/dev/kfd rw", "/dev/dri/renderD129 rw", "/dev/dri/by-path/pci-0000:0a:00.0-render rw")
    ]
    assert values(system, "small", "DeviceAllow") == []
    assert values(system, "small", "PrivateDevices") == ["true"]


def test_the_firewall_opens_only_where_asked(system):
    assert system["ports"] == [8001]


def test_only_the_instance_that_asks_may_go_without_a_key(system):
    allowed = [name for name, script in system["scripts"].items() if " --allow-no-api-key" in script]
    assert allowed == ["vllm-gfx-small"]


def test_no_boot_or_switch_waits_for_a_model_and_other_units_can(system):
    for name in ("chat", "worker"):
        assert (values(system, name, "Type"), values(system, name, "ExecStartPost")) == (["exec"], [])
        assert "--start-timeout 3600" in system["scripts"][f"vllm-gfx-{name}"]
    assert values(system, "chat.ready", "Type") == ["oneshot"] and not values(
        system, "chat.ready", "WantedBy"
    )
    assert " ready --url " in system["scripts"]["vllm-gfx-chat.ready"]
    assert "vllm-gfx-worker.ready.service" not in system["units"]


def test_a_crash_leaves_no_dump_and_is_always_followed_by_the_same_delay(system):
    assert values(system, "chat", "LimitCORE") == ["0"]
    assert '"HSA_DISABLE_COREDUMP_ON_EXCEPTION=1"' in values(system, "chat", "Environment")
    assert values(system, "chat", r"Restart(?:Sec|Steps|MaxDelaySec)") == ["15"]


def test_settings_reach_vllm_as_they_were_written(evaluate, tmp_path):
    settings = {
        "hf-overrides": {"rms_norm_eps": 0.00001, "text": "1e-05"},
        "gpu-memory-utilization": 0.00002,
        "lora-modules": [{"name": "a", "path": "b"}],
        "shutdown-timeout": 600,
    }
    instance = {"targets": "cpu", "model": "mock/model", "settings": settings}
    script, patience = evaluate(f"""
        let service = (pkgs.nixos {{
          imports = [ flake.nixosModules.default ];
          services.vllm-gfx.pkgs = pkgs // {{ writeText = _: text: "@@${{text}}@@"; }};
          services.vllm-gfx.instances.a = builtins.fromJSON {json.dumps(json.dumps(instance))} // {{
            package = pkgs.writeShellScriptBin "vllm-gfx" "";
          }};
        }}).config.systemd.services.vllm-gfx-a.serviceConfig;
        in [ service.ExecStart.text service.TimeoutStopSec ]""")
    (tmp_path / "a.yaml").write_text(script.split("@@")[1])
    asked = request.parse(["--config", str(tmp_path / "a.yaml")], {})
    assert asked.mapping("--hf-overrides") == settings["hf-overrides"]
    assert asked.real("--gpu-memory-utilization", 1) == 0.00002
    assert [json.loads(asked.text("--lora-modules"))] == settings["lora-modules"] and patience > 600


def start(system, tmp_path, key, instance="chat"):
    """Runs the start script, with `env` in the launcher's place."""
    (tmp_path / "apiKeyFile").write_bytes(key)
    (tmp_path / "hfTokenFile").write_text("mock-token\n")
    script = re.sub(r"(?m)^exec .*", "exec env", system["scripts"][f"vllm-gfx-{instance}"])
    return subprocess.run(
        ["bash", "-c", script], env={"CREDENTIALS_DIRECTORY": tmp_path}, capture_output=True, text=True
    )


@pytest.mark.parametrize("key", [b"a$key", b"a$key\n", b"\xef\xbb\xbf a$key \r\n\r\n"])
def test_secrets_and_text_reach_the_launcher_as_they_were_meant(system, tmp_path, key):
    assert {"VLLM_API_KEY=a$key", "HF_TOKEN=mock-token", f"GREETING={TEXT}"} <= set(
        start(system, tmp_path, key).stdout.split("\n")
    )
    assert "apiKeyFile:/run/secrets/100%% key" in values(system, "chat", "LoadCredential")


def test_rays_token_is_a_credential(system, tmp_path):
    (tmp_path / "rayTokenFile").write_bytes(b"mock\r\n")
    assert "RAY_AUTH_TOKEN=mock" in start(system, tmp_path, b"", "worker").stdout.split("\n")
    assert values(system, "worker", "LoadCredential") == ["rayTokenFile:/run/ray"]


@pytest.mark.parametrize("key", [b"", b"\n", b"two\nkeys\n"])
def test_a_key_file_without_one_key_stops_the_start(system, tmp_path, key):
    done = start(system, tmp_path, key)
    assert (done.returncode, done.stdout, done.stderr) == (2, "", "apiKeyFile must hold one word\n")


@pytest.fixture(scope="module")
def standalone(evaluate):
    return evaluate("flake.packages.x86_64-linux.service-gfx906.unit")


def test_the_unit_for_another_linux_has_the_modules_settings_and_no_store_path(system, standalone):
    def lines(text):
        pattern = (
            r"(?m)^(?!Exec|Environment|Description|LoadCredential|DeviceAllow|After|Wants|Requires)\w+=.*"
        )
        return set(re.findall(pattern, text.replace("vllm-gfx-chat", "vllm-gfx")))

    assert (
        lines(standalone) == lines(system["units"]["vllm-gfx-chat.service"]) and len(lines(standalone)) > 40
    )
    assert "ExecStart=/nix/var/nix/profiles/vllm-gfx/bin/vllm-gfx serve " in standalone
    assert "/nix/store" not in standalone


@pytest.mark.parametrize("instance", ["chat", "chat.ready", "small", "worker", "standalone"])
def test_systemd_accepts_the_unit_and_finds_it_hardened(system, standalone, tmp_path, instance):
    root = debian.unpack("systemd", ["systemd"], ["usr/bin/systemd-analyze"])
    unit = tmp_path / f"vllm-gfx-{instance}.service"
    text = standalone if instance == "standalone" else system["units"][unit.name]
    # Nothing is built, so another program takes the scripts' place.
    unit.write_text(re.sub(r"(?m)^(ExecStart\w*)=.*", r"\1=/bin/sh", text))
    analyze = [root / "usr/bin/systemd-analyze", "--man=no"]
    units = {
        "SYSTEMD_UNIT_PATH": str(root / "usr/lib/systemd/system"),
        "LD_LIBRARY_PATH": str(root / debian.LIBRARIES / "systemd"),
    }
    verified = subprocess.run(
        [*analyze, "verify", "--recursive-errors=no", unit], env=units, capture_output=True
    )
    assert (verified.returncode, verified.stderr) == (0, b"")
    report = run(*analyze, "security", "--offline=yes", "--threshold=20", unit, env=units)
    assert "Overall exposure level" in report


MISTAKES = {
    "port 8000 is also used by twin": {"port": 8000, "host": "0.0.0.0"},
    "host is ::, beyond loopback, so set apiKeyFile": {"host": "::"},
    "host is 127.example, beyond loopback": {"host": "127.example"},
    "not both": {"targets": "cpu gfx906"},
    "the model is in a home": {"model": "/home/someone/model"},
    "settings.chat-template is in a home": {"settings": {"chat-template": "/root/a.jinja"}},
    "memoryShare is set": {"memoryShare": 0.5},
    "add up to too much": {"targets": "gfx1100", "memoryShare": 0.6},
    "at most 0.95 together": {"targets": "gfx1100", "settings": {"gpu_memory_utilization": 0.4}},
    "gpus is set": {"gpus": ["renderD128"]},
    "openFirewall does nothing": {"openFirewall": True},
    "settings.api-key: use apiKeyFile": {"settings": {"api_key": "mock"}},
    "environment.HF_TOKEN: use hfTokenFile": {"environment": {"HF_TOKEN": "mock"}},
    "not a variable's name": {"environment": {"A B": ""}},
    "no - in front": {"settings": {"--dtype": "half"}},
    "cluster.rank must be below": {"cluster": {"rank": 1}},
    "the address and the key are set in services.llama-swap": {"llamaSwap": True},
    "cluster.head is needed": {"cluster": {"nodes": 2}},
    "needs cluster.rayTokenFile": {
        "targets": "gfx906",
        "cluster": {"nodes": 2, "rank": 1, "executor": "ray"},
    },
}


def test_mistakes_fail_the_evaluation(evaluate):
    fine = {"targets": "cpu", "model": "mock/model"}
    instances = {f"n{i}": {**fine, "port": 9000 + i, **wrong} for i, wrong in enumerate(MISTAKES.values())}
    with pytest.raises(Failure) as error:
        configure(
            evaluate,
            {**instances, "twin": fine, "a name": {**fine, "port": 9999}},
            "system.build.toplevel.drvPath",
        )
    for i, message in enumerate(MISTAKES):
        assert re.search(f"instances.n{i}: .*{re.escape(message)}", str(error.value))
    assert "instances.a name: the name must be" in str(error.value)


def test_instances_on_one_gpu_share_its_memory_and_start_in_turn(evaluate):
    differences = {
        "a": {"gpus": ["0000:0A:00.0"], "memoryShare": 0.7},
        "b": {"gpus": ["0000:0a:00.0"]},
        "c": {"gpus": ["0000:0a:00.0", "0000:0b:00.0"]},
        "alone": {"gpus": ["0000:0c:00.0"], "settings": {"hf-overrides": {"eps": 1e-5}}},
        "e": {"targets": "gfx1100"},
        "f": {"targets": "gfx1100"},
        "masked0": {"targets": "gfx942", "environment": {"HIP_VISIBLE_DEVICES": "0"}},
        "masked1": {"targets": "gfx942", "environment": {"HIP_VISIBLE_DEVICES": "1, 2"}},
    }
    instances = {
        name: {"targets": "gfx906", "model": "mock/model", "port": 9000 + i, **own}
        for i, (name, own) in enumerate(differences.items())
    }
    found = evaluate(f"""
        with (pkgs.nixos {{
          imports = [ flake.nixosModules.default ];
          services.vllm-gfx.pkgs = pkgs // {{ writeText = _: text: "@@${{text}}@@"; }};
          services.vllm-gfx.instances = pkgs.lib.mapAttrs (_: each: each // {{ package = pkgs.hello; }})
            (builtins.fromJSON {json.dumps(json.dumps(instances))});
        }}).config; {{
          failed = map (each: each.message) (builtins.filter (each: !each.assertion) assertions);
          units = pkgs.lib.genAttrs (builtins.attrNames services.vllm-gfx.instances) (name:
            with systemd.services."vllm-gfx-${{name}}"; {{ inherit after; script = serviceConfig.ExecStart.text; }});
        }}""")
    settings = {name: yaml.safe_load(unit["script"].split("@@")[1]) for name, unit in found["units"].items()}
    shares = {name: each["gpu-memory-utilization"] for name, each in settings.items() if len(name) == 1}
    assert shares == {"a": 0.7, "b": 0.11, "c": 0.11, "e": 0.46, "f": 0.46}
    assert not any("gpu-memory-utilization" in settings[name] for name in ("alone", "masked0", "masked1"))
    turns = {
        name: re.findall(r"vllm-gfx-(\w+)", " ".join(unit["after"])) for name, unit in found["units"].items()
    }
    assert {name: before for name, before in turns.items() if before} == {
        "b": ["a"],
        "c": ["a", "b"],
        "f": ["e"],
    }
    assert not any("vllm-gfx" in message for message in found["failed"])
    assert json.loads(settings["alone"]["hf-overrides"]) == {"eps": 1e-5}


def module(evaluate, instances, wanted, more="{ }"):
    """Evaluates with no engine. A script's settings stand in it, between two @@."""
    return evaluate(f"""
        with (pkgs.nixos {{
          imports = [ flake.nixosModules.default ({more}) ];
          services.vllm-gfx.pkgs = pkgs // {{ writeText = _: text: "@@${{text}}@@"; }};
          services.vllm-gfx.instances = pkgs.lib.mapAttrs (_: each: each // {{ package = pkgs.hello; model = "a/b"; }})
            (builtins.fromJSON {json.dumps(json.dumps(instances))});
        }}).config;
        let script = name: systemd.services."vllm-gfx-${{name}}".serviceConfig.ExecStart.text; in {wanted}""")


def test_instances_on_an_integrated_gpu_get_a_ceiling_and_one_lock(evaluate):
    instances = {"a": {"targets": "gfx1151"}, "b": {"targets": "gfx1151", "port": 8001}}
    first, second, rules = module(evaluate, instances, '[ (script "a") (script "b") systemd.tmpfiles.rules ]')
    assert "--max-memory-share 0.46" in first and "gpu-memory-utilization" not in first
    (lock,) = re.findall(r"--start-lock (\S+)", first)
    assert f"--start-lock {lock} " in second and f"f {lock} 0440 root render" in rules


def test_the_servers_on_gpus_share_the_folder_of_the_cards_results(evaluate):
    wanted = "[ systemd.services.vllm-gfx-a.serviceConfig.ReadWritePaths systemd.tmpfiles.rules ]"
    paths, rules = module(evaluate, {"a": {"targets": "gfx906"}}, wanted)
    assert paths == [f"-/{identity.SHARED}"] and f"d /{identity.SHARED} 2770 root render" in rules


def test_fast_is_off_unless_it_is_asked_for(evaluate):
    instances = {"a": {"targets": "gfx906", "fast": True}, "b": {"targets": "gfx906", "port": 8001}}
    scripts = module(evaluate, instances, '[ (script "a") (script "b") ]')
    assert ["--fast" in each.split() for each in scripts] == [True, False]


FIREWALLS = {
    "{ }": True,
    "{ networking.nftables.enable = true; }": True,
    "{ networking.firewall.enable = false; }": False,
    '{ networking.firewall.trustedInterfaces = [ "eth0" ]; }': False,
    "{ networking.firewall.interfaces.eth0.allowedTCPPortRanges = [ { from = 1; to = 65535; } ]; }": False,
}


@pytest.mark.parametrize(
    "firewall",
    [pytest.param(each, marks=[pytest.mark.slow] * (i % 3 > 0)) for i, each in enumerate(FIREWALLS)],
)
def test_a_group_counts_as_private_if_the_firewall_admits_only_its_nodes(evaluate, firewall):
    cluster = {"nodes": 3, "head": "192.0.2.1", "peers": ["192.0.2.2", "2001:db8::3"]}
    wanted = '[ (script "a") (with networking.firewall; extraCommands + extraInputRules) warnings ]'
    script, rules, warnings = module(
        evaluate, {"a": {"targets": "cpu", "cluster": cluster}}, wanted, firewall
    )
    assert ("--private-network" in script) == FIREWALLS[firewall] != ("cluster.peers" in str(warnings))
    assert re.search(r"ip6.* 2001:db8::3 .*accept", rules) and " 192.0.2.2 " in rules


def test_llama_swap_runs_its_instances_one_at_a_time_beside_the_others(evaluate):
    swapped = {"targets": "gfx906", "llamaSwap": True}
    instances = {"big": swapped | {"hfTokenFile": "/run/token"}, "code": swapped}
    instances["embed"] = {"targets": "gfx906", "memoryShare": 0.1}
    wanted = """{
      inherit (services.llama-swap.settings) models;
      unit = systemd.units."llama-swap.service".text;
      ours = builtins.filter (pkgs.lib.hasPrefix "vllm-gfx") (builtins.attrNames systemd.services);
      failed = map (each: each.message) (builtins.filter (each: !each.assertion) assertions);
    }"""
    # The scripts' text takes the place of their paths.
    scripts = """{ lib, ... }: { services.vllm-gfx.pkgs = lib.mkForce (pkgs // {
      writeShellScript = _: text: text; writeText = _: text: "@@${text}@@"; }); }"""
    found = module(evaluate, instances, wanted, scripts)
    assert found["ours"] == ["vllm-gfx-embed", "vllm-gfx-embed.ready"] and "vllm-gfx" not in str(
        found["failed"]
    )
    for name, model in found["models"].items():
        assert json.loads(model["cmd"].split("@@")[1]) == {
            "gpu-memory-utilization": 0.82,
            "served-model-name": name,
        }
        assert model["cmd"].endswith('"$@"\n --port ${PORT}') and model["proxy"] == "http://127.0.0.1:${PORT}"
    assert "$CREDENTIALS_DIRECTORY/big-hfTokenFile" in found["models"]["big"]["cmd"]
    needed = {
        "MemoryDenyWriteExecute=false",
        "DynamicUser=false",
        "SupplementaryGroups=render",
        "LimitCORE=0",
    }
    assert needed | {"LoadCredential=big-hfTokenFile:/run/token"} <= set(found["unit"].splitlines())


@pytest.fixture(scope="module")
def image(evaluate):
    return evaluate("""
        let
          dockerTools = pkgs.dockerTools // { buildLayeredImage = arguments: { inherit arguments; }; };
          inherit ((stack { targets = "gfx906"; }).image.override { inherit dockerTools; }) arguments;
        in arguments // { contents = map (each: each.name) arguments.contents; }""")


def test_the_image_has_no_dumps_and_real_files_of_users(image):
    assert "HSA_DISABLE_COREDUMP_ON_EXCEPTION=1" in image["config"]["Env"]
    assert "fake-nss" not in image["contents"] and "/etc/{passwd,group," in image["extraCommands"]


def test_the_cards_check_is_kept_in_the_images_volume_for_any_user(image, tmp_path):
    sandbox, config = Sandbox(tmp_path), image["config"]
    for volume in config["Volumes"]:
        sandbox.folder(volume, 0o1777)
    env = dict(each.split("=", 1) for each in config["Env"])
    assert ["check  " in sandbox.serve(64001, env, config["WorkingDir"]) for _ in "ab"] == [True, False]


def test_a_service_checks_the_card_for_the_next_one_too(system, tmp_path):
    sandbox, has_checked = Sandbox(tmp_path), []
    for user, instance in enumerate(("chat", "worker"), 64001):
        unit = partial(values, system, instance)
        sandbox.writable.clear()
        for key, parent in (("StateDirectory", "/var/lib"), ("CacheDirectory", "/var/cache")):
            sandbox.folder(f"{parent}/{unit(key)[0]}", int(unit(f"{key}Mode")[0], 8), user, user)
        for path in unit("ReadWritePaths"):
            sandbox.folder(path.removeprefix("-"), 0o2770, group=RENDER)
        env = dict(each.strip('"').split("=", 1) for each in unit("Environment"))
        has_checked.append("check  " in sandbox.serve(user, env, *unit("WorkingDirectory"), *unit("UMask")))
    assert has_checked == [True, False]


def test_a_user_with_a_closed_home_is_served_all_the_same(tmp_path):
    (sandbox := Sandbox(tmp_path)).folder("/home/other", 0o700)
    assert "Every start will check GPU 0 again" in sandbox.serve(64001, {"HOME": "/home/other"}, "/")


def test_a_secret_in_the_store_is_refused(evaluate):
    with pytest.raises(Failure, match="outside the Nix store"):
        configure(
            evaluate, {"a": {"apiKeyFile": "/nix/store/mock"}}, "services.vllm-gfx.instances.a.apiKeyFile"
        )


def test_the_vm_test_evaluates(evaluate):
    assert evaluate("flake.legacyPackages.x86_64-linux.nixosTest.drvPath").endswith("-run-vllm-gfx.drv")
