"""What depends on the hardware: placing arrays on devices, the GPU's attention kernel, and the CPU's tiled loops."""
