"""Every figure of docs/performance.md, beside its reference from the same run, as Markdown tables."""

import argparse
import compileall
import os
import platform
from pathlib import Path

import torch

import fpinv
from benchmarks import cameras, dpc, fleet, misfit, peers, scaling, sensor, series, solvers, tools

SECTIONS = {
    section.__name__.split(".")[1]: section
    for section in (dpc, sensor, fleet, peers, misfit, cameras, solvers, tools, scaling, series)
}
ON_ALL_CORES = ("dpc", "sensor")

parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
parser.add_argument("data", type=Path, help="the folder of benchmark images, with the peers' scripts in peers/")
parser.add_argument("sections", nargs="*", metavar="section", help=f"some of {', '.join(SECTIONS)}; all by default")
parser.add_argument("--peers", type=Path, help="the folder that holds ptylab-env and fpm-rs-env")
parser.add_argument("--sides", type=int, nargs="+", default=[512, 1024, 2048], help="of the sensor's frames")
arguments = parser.parse_args()
if unknown := set(arguments.sections) - set(SECTIONS):
    parser.error(f"no section is called {unknown.pop()}")

compileall.compile_dir(Path(fpinv.__file__).parent, quiet=1)  # as pip has done for the peers
device = torch.cuda.get_device_name() if torch.cuda.is_available() else f"{platform.machine()} CPU"
cores = torch.get_num_threads()
print(f"{device}, {cores} cores, PyTorch {torch.__version__}")
for name in arguments.sections or SECTIONS:
    torch.set_num_threads(threads := cores if name in ON_ALL_CORES else 1)
    os.environ["OMP_NUM_THREADS"] = str(threads)
    print(f"\n## {name}: {SECTIONS[name].__doc__.splitlines()[0]}", flush=True)
    SECTIONS[name].measure(arguments)
