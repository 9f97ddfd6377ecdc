"""Data sets: preparing them, their stored formats, and the streams that training reads."""
