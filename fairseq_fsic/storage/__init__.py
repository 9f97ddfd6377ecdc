"""The versioned formats that users keep, and writing that loses nothing."""
