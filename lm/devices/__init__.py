"""What depends on the hardware: the memory, placing arrays on devices, and the GPU's attention kernel."""
