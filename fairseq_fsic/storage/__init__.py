"""The versioned formats that users keep."""
