"""Devices, precisions, and quicker forms of torch's operations."""
