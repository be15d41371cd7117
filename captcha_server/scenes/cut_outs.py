"""The format of a cut-out, which is one object's picture without colours or background.

It has four channels of 8 bits:

0. Shade. 128 leaves a colour as it is; less darkens it and more lightens it.
1. How much of the pixel is the model's trim.
2. How much of the pixel is the model's marks. What is neither trim nor marks is its body.
3. The distance to the outline, above 127.5 inside the object. It gives a sharp edge and rim at any size.
"""

CUT_OUT_SIDE = 128
MARGIN = 5  # Pixels left free on every side, for the rim.
DISTANCE_LEVELS = 8  # Levels of the last channel for each pixel of distance.
