"""Getting the most out of the machine: devices, precision, matrix products and memory."""
