"""Installs each dependency of pyproject.toml in the oldest release series that it allows."""

import subprocess
import sys
import tomllib
from pathlib import Path

project = tomllib.loads((Path(__file__).parent.parent / "pyproject.toml").read_text())["project"]
required = project["dependencies"] + project["optional-dependencies"]["onnxruntime"]
floors = [f"{requirement.replace('>=', '==')}.*" for requirement in required]
# torchvision must follow torch.
subprocess.run([sys.executable, "-m", "pip", "install", *floors, "torchvision"], check=True)
