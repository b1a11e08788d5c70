"""A small version of the published comparison. Run it again and it repeats nothing that it has finished."""

import fpinv
from fpinv import samples

table = fpinv.compare(
    {"astronaut": samples.photographs(64)["astronaut"]},  # or a folder of your own images
    methods={"IERA": "iera", "CoPRAM": "copram@basis=fourier", "Gerchberg-Saxton": "gs"},
    ratios=[0.02, 0.1],
    noises=[0.05],
    repeats=2,  # each with its own masks and noise, for error bars
    output="baselines",  # gets scores.csv, table.md, table.tex, curves.png and grid.png
)
print(table)
