import json

from packaging.utils import parse_wheel_filename

from dev.setup import wheels


def test_each_address_ends_in_the_files_name_under_its_python_tag(evaluate):
    addresses = evaluate(
        """
        let made = stack { targets = [ "cpu" ]; }; in
        map (file: lib.head file.urls)
          (made.installWheels { name = "every"; wheels = lib.importJSON lock; }).files""".replace(
            " lock;", f" {json.dumps(str(wheels.LOCK))};"
        )
    )
    for wheel, address in zip(json.loads(wheels.LOCK.read_text()), addresses, strict=True):
        tag, initial, project, file = address.split("/")[-4:]
        assert file == wheel["file"]
        assert set(tag.split(".")) == {each.interpreter for each in parse_wheel_filename(file)[3]}
        assert (initial, project) == (file[0], file.split("-")[0])
