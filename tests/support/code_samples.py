"""Source text for accuracy tests."""

import argparse
import inspect
import json
import textwrap
from pathlib import Path

import torch

# Real code that is on every machine: two modules of the standard library, and a C++ header of torch's.
CODE = [
    inspect.getsource(argparse.HelpFormatter),
    inspect.getsource(textwrap.dedent) + inspect.getsource(json.JSONEncoder.iterencode),
    (Path(torch.__file__).parent / "include/c10/util/SmallVector.h").read_text()[8000:],
]
