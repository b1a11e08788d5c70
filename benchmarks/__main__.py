"""Every figure of docs/performance.md, beside its reference from the same run, as Markdown tables."""

import argparse
import platform
from pathlib import Path

import torch

from benchmarks import cameras, dpc, fleet, misfit, peers, scaling, sensor, series, solvers, tools

SECTIONS = {
    section.__name__.split(".")[1]: section
    for section in (fleet, peers, dpc, misfit, cameras, solvers, tools, scaling, sensor, series)
}

parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
parser.add_argument("data", type=Path, help="the folder of benchmark images, with the peers' scripts in peers/")
parser.add_argument("sections", nargs="*", metavar="section", help=f"some of {', '.join(SECTIONS)}; all by default")
parser.add_argument("--peers", type=Path, help="the folder that holds ptylab-env and fpm-rs-env")
parser.add_argument("--sides", type=int, nargs="+", default=[512, 1024, 2048], help="of the sensor's frames")
arguments = parser.parse_args()
if unknown := set(arguments.sections) - set(SECTIONS):
    parser.error(f"no section is called {unknown.pop()}")

device = torch.cuda.get_device_name() if torch.cuda.is_available() else f"{platform.machine()} CPU"
print(f"{device}, {torch.get_num_threads()} threads, PyTorch {torch.__version__}")
for name in arguments.sections or SECTIONS:
    print(f"\n## {name}: {SECTIONS[name].__doc__.splitlines()[0]}", flush=True)
    SECTIONS[name].measure(arguments)
