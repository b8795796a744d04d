"""manylinux wheels for Arm: cross-compiled in an image that poses as an Arm machine, and tested under qemu."""
