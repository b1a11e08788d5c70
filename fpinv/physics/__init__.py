"""One physics for both instruments: crop windows from a spectrum, apply a pupil, transform back.

    field[w] = ifft2(pupil[w] * spectrum[window w])
    intensity[frame] = the sum of |field[w]|^2 over the frame's windows, plus a background

Objects are (batch, channel, rows, columns). Spectra are centred, and scaled so that a field has the object's unit.
"""
