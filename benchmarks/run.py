"""Runs one measurement of this folder by its name, after installing what only it needs."""

import ast
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).parent
NEEDS = {
    # A release that is installed already stays.
    "triton_libraries": ["--no-deps", "liger-kernel", "fla-core", "einops"],
    "models": ["transformers", "polygraphy", "psutil"],
    "large_model": ["psutil"],
}


def main() -> int:
    scripts = {x.stem: x for x in sorted(HERE.glob("*.py")) if x.stem != "run"}
    name, *arguments = sys.argv[1:] or [""]
    if (name := name.replace("-", "_")) not in scripts:
        print("Name a measurement. Its own options follow the name.", file=sys.stderr)
        for known, script in scripts.items():
            summary = str(ast.get_docstring(ast.parse(script.read_bytes()))).splitlines()[0]
            print(f"  {known:20} {summary}", file=sys.stderr)
        return 2
    if name in NEEDS:
        subprocess.run([sys.executable, "-m", "pip", "install", *NEEDS[name]], check=True)
    return subprocess.run([sys.executable, scripts[name], *arguments]).returncode


if __name__ == "__main__":
    sys.exit(main())
