"""Stands in for the tuner's linker, and gives each candidate of the op `cube` a behaviour.

PLAN maps the numbers of candidates to names in BEHAVIOURS. Number 0 has the present knobs. The
kernels wait for far longer than they compute, so that no test depends on the machine's speed.
"""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

BEHAVIOURS = {
    "usual": "usleep(8000);",
    "slow": "usleep(40000);",
    "fast": "",
    "crash": "raise(SIGSEGV);",
    "hang": "pause();",
    "exit": "_exit(0);",
    "wrong": "return 0;",
    "wrong at other sizes": "if (*static_cast<int*>(arguments[1]) != 512) return 0;",
    "fast once": """static const bool is_first = mkdir(FOLDER "/ran", 0700) == 0;
                    if (!is_first) usleep(40000);""",
    "no link": "not C++",
}
WRAPPER = """
#include <signal.h>
#include <sys/stat.h>
#include <unistd.h>
#define FOLDER "{folder}"
static int planted(void** arguments) {{ {behaviour}; return kernels_0[0](arguments); }}
static const hg_kernel planted_kernels[] = {{planted}};
extern "C" const hg_kernel* const hg_candidate_cube = planted_kernels;
"""

source = next(Path(word) for word in sys.argv if word.endswith("cube.cpp"))
behaviour = BEHAVIOURS[json.loads(os.environ["PLAN"]).get(source.parent.name, "slow")]
text = re.sub(r"extern const hg_kernel\* const .*", "", source.read_text())
source.write_text(text + WRAPPER.format(folder=source.parent, behaviour=behaviour))
sys.exit(subprocess.call(sys.argv[1:]))
