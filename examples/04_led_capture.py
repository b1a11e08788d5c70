"""From a folder of frames to OME-TIFF.

python 04_led_capture.py FOLDER

FOLDER holds one image for each LED, and a setup.toml. Without it, a misaligned capture is simulated.
"""

import sys

import fpinv
from fpinv import samples

if sys.argv[1:]:
    capture = fpinv.load(sys.argv[1])
else:
    stated = fpinv.Setup.of(
        {
            "frames": {"values": "intensity"},
            "optics": {"wavelength_nm": 530, "na": 0.055, "magnification": 2, "pixel_um": 6.5},
            "leds": {"height_mm": 200, "grid": [7, 7], "pitch_mm": 6},
        }
    )
    actual = stated.changed(optics={"defocus_um": 120}, leds={"offset_mm": [0.4, -0.3], "rotation_deg": 3})
    pictures = samples.photographs(288)
    frames = fpinv.simulate(0.3 + 0.7 * pictures["astronaut"], actual, pictures["cat"] / 5, photons=20_000).frames
    capture = fpinv.load(frames, stated)

# A second or two here catches a wrong order or unit, which no solver can mend.
print(fpinv.inspect(capture))

# Cleaning and calibration happen by default.
result = fpinv.solve(capture)
print(result.summary["calibration"])

# amplitude.ome.tif, phase.ome.tif, the corrected setup.toml and report.png.
result.save("led_capture", overwrite=True)
