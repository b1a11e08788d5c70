"""A small version of the published comparison. Run it again and it repeats nothing that it has finished."""

import fpinv
from fpinv import samples

table = fpinv.compare(
    {"astronaut": samples.photographs(64)["astronaut"]},  # or a folder of your own images
    methods=["iera", "copram@basis=dct", "none", "tv"],
    ratios=[0.02, 0.1],
    noises=[0.025, 0.1],
    output="baselines",  # gets scores.csv, table.md, curves.png and grid.png
)
print(table)
