"""Describes the public surface of the installed opconform. As a script, it prints it as JSON."""

import inspect
import json
import re
import subprocess
import sys

import opconform
import opconform.contract

COMMANDS = ["", "run", "replay", "list", "merge", "cmake-dir"]
COMMANDS += ["golden verify", "golden update", "golden add"]


def plain(value):
    """A default as JSON has it. Only the presence of any other kind is recorded."""
    if isinstance(value, tuple | list):
        return list(map(plain, value))
    return value if isinstance(value, bool | int | float | str | None) else "..."


def parameters(function):
    return [
        {"name": p.name, "kind": p.kind.name}
        | ({} if p.default is p.empty else {"default": plain(p.default)})
        for p in inspect.signature(function).parameters.values()
    ]


def members(kind, constructed=True):
    """Parameters by public method, and None for a field or a property."""
    found = dict.fromkeys(getattr(kind, "__dataclass_fields__", ()))
    for name in [*dir(kind), *getattr(kind, "__annotations__", ())]:
        if not name.startswith("_") or (name == "__init__" and constructed):
            member = getattr(kind, name, None)
            found[name] = parameters(member) if inspect.isfunction(member) else None
    return found


def names():
    found = {name: getattr(opconform, name) for name in opconform.__all__}
    return found | {"contract.AdapterContract": opconform.contract.AdapterContract}


def flags(*command):
    printed = subprocess.check_output([sys.executable, "-m", *command, "--help"], text=True)
    return sorted(set(re.findall(r"^  (--?[a-z][\w-]*)", printed, re.MULTILINE)))


def surface():
    # Users are handed a Draw, and make none. An adapter's own constructor is the protocol's.
    unconstructed = ("Draw", "Adapter", "OnnxAdapter", "contract.AdapterContract")
    return {
        "names": sorted(names()),
        "functions": {n: parameters(x) for n, x in names().items() if inspect.isfunction(x)},
        "classes": {
            name: members(kind, name not in unconstructed)
            for name, kind in names().items()
            if inspect.isclass(kind) and kind.__module__.startswith("opconform")
        },
        "commands": {command: flags("opconform", *command.split()) for command in COMMANDS},
        "pytest": [flag for flag in flags("pytest") if flag.startswith("--conform")],
    }


if __name__ == "__main__":
    print(json.dumps(surface(), indent=1))
